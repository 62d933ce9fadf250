"""A POST that is signed to the Standard Webhooks specification."""

from datetime import UTC, datetime
from typing import Literal, Self
from urllib.parse import quote

from pydantic import Field, model_validator
from standardwebhooks.webhooks import EmptyWebhookSecretError, Webhook

from antimode.errors import InputError
from antimode.hooks.http import HttpReceiver, Url
from antimode.hooks.message import Event, Message
from antimode.hooks.receiver import Variable


class WebhookHook(HttpReceiver):
    type: Literal["webhook"] = "webhook"
    url: Url | None = Field(None, repr=False)
    """The address to post to. Give this or `url_env`."""
    secret_env: Variable | None = None
    """The environment variable that holds the signing secret. Without it, requests are not
    signed."""
    events: tuple[Event, ...] = ("stop", "revert")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if bool(self.url) == bool(self.url_env):
            raise ValueError("give either url or url_env")
        return self

    def written_urls(self) -> list[str]:
        return [self.url] if self.url else []

    def undoes_without(self, event: str) -> bool:
        return "revert" in self.events and {"stop", event}.isdisjoint(self.events)

    def wants(self, message: Message) -> bool:
        """A rollout that runs on unguarded needs a person as much as one that was stopped.

        A receiver that hears `stop` reads its messages, so it can be told to give traffic back.
        """
        gives_back = message.ends_withdrawal and message.event != "revert"
        goes_with_stop = message.event == "alert" or gives_back
        return super().wants(message) or (
            goes_with_stop and "stop" in self.events and self.follows(message.rollouts)
        )

    def check(self) -> None:
        super().check()
        self._signer()

    async def send(self, message: Message, seconds: float) -> None:
        body, now = message.payload(), datetime.now(UTC)
        webhook_id = quote(message.id, safe="/:")
        headers = {"webhook-id": webhook_id, "webhook-timestamp": str(int(now.timestamp()))}
        if signer := self._signer():
            headers["webhook-signature"] = signer.sign(webhook_id, now, body.decode())
        await self.post(self.addresses()[0], body, seconds, headers)

    def _signer(self) -> Webhook | None:
        if not self.secret_env:
            return None
        secret = self.secret(self.secret_env)
        try:
            return Webhook(secret)
        except (ValueError, EmptyWebhookSecretError):
            raise InputError(
                f"hook {self.identity}: {self.secret_env} must hold base64, as receivers expect; "
                'make a secret with: echo "whsec_$(openssl rand -base64 32)"'
            ) from None
