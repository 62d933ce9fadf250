"""What all kinds of hook share: common settings, one method to send, and one way to fail."""

import hashlib
import os
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from antimode.errors import InputError
from antimode.hooks.message import ANY_ROLLOUT, Event, Message
from antimode.schema import PositiveDuration, Section, listed, spelled, suggest

_SUBSCRIBABLE = [event for event in get_args(Event) if event != "test"]


@dataclass
class DeliveryError(Exception):
    """A failed attempt. Users can read the stored reason, so it quotes no URL, secret or reply."""

    reason: str
    retry_after: float = 0.0
    final: bool = False
    """The receiver wants no further attempt."""
    arrived: bool = False
    """Some replicas of the receiver took the message, which is enough."""


def _variable_name(name: str) -> str:
    if not (name.isascii() and name.isidentifier()) or name.startswith("whsec_"):
        raise ValueError("expected the name of an environment variable, not its value")
    return name


_HOOK_NAME = spelled(r"[\w.-]{1,64}", "up to 64 letters, digits or . _ -")
Variable = Annotated[str, AfterValidator(_variable_name)]


class Receiver(Section):
    type: str
    name: Annotated[str | None, _HOOK_NAME] = None
    """Its name in the list of deliveries. Unless set, it is the type and a hash of the address or
    command."""
    events: tuple[Event, ...]
    """The events that it is sent."""
    rollouts: Annotated[tuple[str, ...], Field(min_length=1), BeforeValidator(listed)] = ()
    """The rollouts that it hears of, by name or glob. Unless set, all of them. Set it on a hook
    that acts on one deploy."""
    observed: bool = False
    """Whether it also hears from observe-only rollouts."""
    test: bool = False
    """Whether `antimode hooks test` calls it. Leave it off for a receiver that acts on any call."""
    timeout: PositiveDuration = Field(10.0, le=600)
    """The limit for one attempt at a delivery."""

    @field_validator("events", mode="before")
    @classmethod
    def _known_events(cls, given: Any) -> Any:
        events = [given] if isinstance(given, str) else given
        if not isinstance(events, list | tuple) or not events:
            raise ValueError(f"expected a list of events from: {', '.join(_SUBSCRIBABLE)}")
        for event in events:
            if event not in _SUBSCRIBABLE:
                raise ValueError(f"unknown event '{event}'; {suggest(str(event), _SUBSCRIBABLE)}")
        return events

    @property
    def identity(self) -> str:
        """Its name in the outbox, which does not depend on its place in the list."""
        return self.name or f"{self.type}-{hashlib.sha256(self.target.encode()).hexdigest()[:8]}"

    @property
    @abstractmethod
    def target(self) -> str:
        """What tells it from other hooks of its type. It may hold a secret, so never print it."""

    @abstractmethod
    def check(self) -> None:
        """Raise InputError if this process lacks something that sending needs."""

    @abstractmethod
    async def send(self, message: Message, seconds: float) -> None:
        """Make one attempt that is over within `seconds`, or raise DeliveryError."""

    @property
    def drops_repeats(self) -> bool:
        """Whether the receiver ignores a message's second copy, so an attempt may be cut short."""
        return True

    def undoes_without(self, event: str) -> bool:
        """Whether it acts on a revert, and does not hear this event end a withdrawal."""
        return False

    def subscriptions(self) -> set[Event]:
        return set(self.events)

    def wants(self, message: Message) -> bool:
        if message.observe_only and not self.observed:
            return False
        if message.event == "alert" or not message.rollouts:
            return message.event in self.subscriptions()
        return message.event in self.subscriptions() and self.follows(message.rollouts)

    def follows(self, rollouts: Iterable[str]) -> bool:
        globs = self.rollouts or ("*",)
        return any(
            name == ANY_ROLLOUT or fnmatchcase(name, glob) for name in rollouts for glob in globs
        )

    def repeat_after(self, event: Event, age: float) -> float | None:
        """Seconds until a message of this age is sent again although it has arrived."""
        return None

    def secret(self, variable: str) -> str:
        if value := os.environ.get(variable, "").strip():
            return value
        raise InputError(f"hook {self.identity}: the environment variable {variable} is not set")
