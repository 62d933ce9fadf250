"""What a person needs to know of a hook: did it hear, is it on its way, or is it in trouble."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from antimode.hooks.outbox import Delivery
from antimode.web.page.words import counted

_NEWS = timedelta(days=1)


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
    groups = ("delivered",), ("sending",), ("failing", "failed", "overdue")
    return Told(*([d for d in latest.values() if d.condition(now) in group] for group in groups))


def hook_troubles(newest_first: Iterable[Delivery], now: datetime) -> list[str]:
    """A sentence for each hook that has missed something in the last day."""
    by_hook: dict[str, list[Delivery]] = {}
    for delivery in told(newest_first, now).missed:
        if now - (delivery.last_attempt_at or delivery.created_at) < _NEWS:
            by_hook.setdefault(delivery.hook, []).append(delivery)
    return [
        f"The hook {hook} has not taken {counted(len(missed), 'message')}: "
        f"{', '.join(dict.fromkeys(d.event for d in missed))} "
        f"({missed[0].last_error or 'nothing has tried to send it'})."
        for hook, missed in by_hook.items()
    ]
