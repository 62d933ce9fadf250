"""A message to a Slack incoming webhook."""

from html import escape
from typing import Literal

from pydantic_core import to_json

from antimode.hooks.http import HttpReceiver
from antimode.hooks.message import Event, Message
from antimode.hooks.receiver import Variable


class SlackHook(HttpReceiver):
    type: Literal["slack"] = "slack"
    url_env: Variable
    events: tuple[Event, ...] = ("stop", "revert", "promote", "resume", "alert", "resolved")
    observed: bool = True
    test: bool = True

    async def send(self, message: Message, seconds: float) -> None:
        lines = filter(None, (message.headline, message.text, message.link))
        text = escape("\n".join(lines), quote=False)
        # Without these, a slice's name could have Slack fetch a URL.
        body = {"text": text, "unfurl_links": False, "unfurl_media": False}
        await self.post(self.addresses()[0], to_json(body), seconds)
