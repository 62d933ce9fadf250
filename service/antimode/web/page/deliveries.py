"""What a person needs to know of a hook: did it hear, is it on its way, or is it in trouble."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from antimode.hooks.outbox import Delivery

_OVERDUE_SECONDS = 120


def condition(delivery: Delivery, now: datetime) -> str:
    if delivery.state in ("delivered", "failed", "superseded"):
        return delivery.state
    if delivery.last_error and delivery.state != "firing":
        return "failing"
    # Alertmanager is told again and again for as long as something fires.
    if delivery.delivered_at:
        return "delivered"
    waited = (now - delivery.created_at).total_seconds()
    return "overdue" if not delivery.attempts and waited > _OVERDUE_SECONDS else "sending"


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
    return Told(*([d for d in latest.values() if condition(d, now) in group] for group in groups))
