"""What a person needs to know of a hook: did it hear, is it on its way, or is it in trouble."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from antimode.hooks.outbox import Delivery
from antimode.web.page.words import counted

_NEWS = timedelta(days=1)
_STILL_OWED = "failing", "held up", "overdue"


@dataclass
class Told:
    """Each hook's latest delivery on each subject."""

    delivered: list[Delivery]
    sending: list[Delivery]
    missed: list[Delivery]


def told(newest_first: Iterable[Delivery], now: datetime, event: str | None = None) -> Told:
    latest: dict[tuple[str, str], Delivery] = {}
    for delivery in newest_first:
        if event in (None, delivery.event):
            latest.setdefault((delivery.hook, delivery.subject), delivery)
    groups = ("delivered",), ("sending",), (*_STILL_OWED, "failed")
    return Told(*([d for d in latest.values() if d.condition(now) in group] for group in groups))


def hook_troubles(newest_first: Sequence[Delivery], now: datetime) -> list[str]:
    """A sentence for each hook that has missed something in the last day."""
    last_words = {delivery.id for delivery in told(newest_first, now).missed}
    by_hook: dict[str, list[Delivery]] = {}
    for delivery in newest_first:
        is_missed = delivery.id in last_words or delivery.condition(now) in _STILL_OWED
        if is_missed and now - (delivery.last_attempt_at or delivery.created_at) < _NEWS:
            by_hook.setdefault(delivery.hook, []).append(delivery)
    return [_trouble(hook, missed) for hook, missed in by_hook.items()]


def _trouble(hook: str, missed: list[Delivery]) -> str:
    events = ", ".join(dict.fromkeys(delivery.event for delivery in reversed(missed)))
    why = next((d.last_error for d in missed if d.last_error), "nothing has tried to send it")
    return f"The hook {hook} has not taken {counted(len(missed), 'message')}: {events} ({why})."
