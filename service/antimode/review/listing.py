"""When a label may be listed. Its row tells the answer's variant and score, and so its match's arm.

Labelling stays blind by one rule. An answer and its match are listed only once nobody is still to
be asked about either, and from then on neither is handed out, labelled or undone.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.review.draw import DAY, DAYS_BACK
from antimode.review.queue import Queue
from antimode.review.tickets import HOLD_SECONDS, Ticket
from antimode.rubric.score import Scale

_WAIT_FOR_ANOTHER = DAY
"""How long an answer that was skipped, or set aside for a second opinion, waits for a colleague."""


def list_finished(store: Store, config: Config, scale: Scale, reader: str) -> Queue:
    """The queue, after the tickets that `reader` may now be shown have been stored as listed."""

    def mark(change: Change) -> Queue:
        queue = Queue(store, config)
        ours = [ticket for ticket in queue.tickets if ticket.criterion == scale.name]
        current = [ticket for ticket in ours if ticket.fingerprint == scale.fingerprint]
        unfinished = {ticket.group for ticket in _unfinished(current, reader, queue.now)}
        finished = {ticket.group for ticket in ours if ticket.given} - unfinished
        for ticket in ours:
            if ticket.group in finished and not ticket.is_listed:
                ticket.is_listed = True
                queue.save(change, ticket)
        return queue

    return transact(store, mark)


def _unfinished(tickets: Sequence[Ticket], reader: str, now: float) -> Iterator[Ticket]:
    latest = defaultdict[str, float](float)
    for label in (label for ticket in tickets for label in ticket.labels):
        latest[label.reviewer] = max(latest[label.reviewer], label.time)
    team = {name for name, time in latest.items() if time > now - DAYS_BACK * DAY}
    for ticket in tickets:
        # Only a reviewer's own look at the results costs them the undoing of their last label.
        may_be_undone = any(
            label.reviewer != reader and label.time == latest[label.reviewer]
            for label in ticket.labels
            if now <= label.time + HOLD_SECONDS
        )
        awaits_another = (ticket.is_open or ticket.wants_second_opinion) and any(
            team - {label.reviewer} and now < label.time + _WAIT_FOR_ANOTHER
            for label in ticket.labels
        )
        if not ticket.labels or ticket.holder_at(now) or may_be_undone or awaits_another:
            yield ticket
