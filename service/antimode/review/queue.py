"""The review queue at one moment: which answer a reviewer gets next."""

import secrets
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

from antimode.backends.store import Change, Store
from antimode.config import Config
from antimode.events.event import Assignment
from antimode.examples.example import StoredExample
from antimode.examples.retention import ExampleKey, recent, tag
from antimode.examples.store import ExampleIndex
from antimode.guard.intake.arms import BASELINE, CANARY
from antimode.guard.intake.eligibility import is_comparable
from antimode.guard.rollout import Rollout
from antimode.review import draw
from antimode.review.tickets import CANDIDATES, TICKETS, Draw, Match, Ticket, answer_key
from antimode.rubric.score import Scale
from antimode.state.rubrics import rubrics_with

_SECOND_OPINIONS = 10
"""One in so many of a reviewer's answers is shared with another, to show how far people agree."""
_READ_AT_ONCE = 20


def pool_of(store: Store, index: ExampleIndex) -> list[ExampleKey]:
    """The fair examples, latest first. An older one that is kept because it failed is not."""
    candidates, latest = set(CANDIDATES.read(store)), set(recent(index.entries))
    since = store.now() - draw.DAYS_BACK * draw.DAY
    return [
        entry
        for entry in index.entries
        if entry.arrived >= since and (entry in latest or answer_key(entry) in candidates)
    ]


class Queue:
    """Changes to its tickets are made in memory, and `save` adds them to a conditional commit."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store, self._config, self.now = store, config, store.now()
        self._stored = store.read(TICKETS.name)
        self.index = ExampleIndex(store, config, self.now)
        self.entries = {answer_key(entry): entry for entry in self.index.entries}
        self._examples: dict[ExampleKey, StoredExample] = {}
        found = map(TICKETS.decode, self._stored.values())
        self.tickets = sorted((t for t in found if t.answer in self.entries), key=_oldest_first)

    def examples_of(self, tickets: Sequence[Ticket]) -> Iterator[tuple[Ticket, StoredExample]]:
        """But for any that has just been erased."""
        entries = [self.entries[ticket.answer] for ticket in tickets]
        self._read(entries)
        for ticket, entry in zip(tickets, entries, strict=True):
            if example := self._examples.get(entry):
                yield ticket, example

    def save(self, change: Change, *tickets: Ticket) -> None:
        assert self._config.examples
        for ticket in tickets:
            change.expect(TICKETS.name, ticket.key, self._stored.get(ticket.key))
            TICKETS.put(change, ticket.key, ticket)
        # For when no replica is left to prune them.
        change.expire(TICKETS.name, self._config.examples.keep)

    def mate_of(self, ticket: Ticket) -> Ticket | None:
        return next((t for t in self.tickets if t.group == ticket.group and t is not ticket), None)

    def is_turn_to_share(self, criterion: str, reviewer: str) -> bool:
        """Their next label is a second opinion or, where none is wanted, is set aside for one."""
        done = sum(bool(t.label_of(reviewer)) for t in self.tickets if t.criterion == criterion)
        return (done + 1) % _SECOND_OPINIONS == 0

    def next(
        self, scale: Scale, reviewer: str, rollouts: Sequence[Rollout], resume: bool
    ) -> Ticket | None:
        """With `resume`, one that the reviewer holds and has not labelled comes again."""
        ours = [ticket for ticket in self.tickets if ticket.criterion == scale.name]
        unseen = [
            t for t in ours if t.fingerprint == scale.fingerprint and not t.label_of(reviewer)
        ]
        held = [ticket for ticket in unseen if ticket.holder_at(self.now) == reviewer]
        free = [ticket for ticket in unseen if not ticket.holder_at(self.now)]
        waiting = [ticket for ticket in held if resume or not ticket.is_served]
        if self.is_turn_to_share(scale.name, reviewer) and not any(t.given for t in held):
            waiting += [ticket for ticket in free if ticket.wants_second_opinion]
        waiting += [ticket for ticket in free if ticket.is_open]
        if waiting:
            return waiting[0]
        self.tickets += (drawn := sorted(self._draw(scale, ours, rollouts), key=_oldest_first))
        return drawn[0] if drawn else None

    def _draw(self, scale: Scale, ours: list[Ticket], rollouts: Sequence[Rollout]) -> list[Ticket]:
        assert self._config.review
        today = Counter(ticket.variant for ticket in ours if ticket.drawn > self.now - draw.DAY)
        full = {name for name, drawn in today.items() if drawn >= self._config.review.per_day}
        taken = {ticket.answer for ticket in ours}
        pool = draw.in_order(entry for entry in self._pool if answer_key(entry) not in taken)
        every = [entry for key, entry in self.entries.items() if key not in taken]
        rubrics = rubrics_with(self._store, scale)
        for rollout in sorted(rollouts, key=lambda rollout: today[tag(rollout.spec.canary)]):
            suitable = partial(self._suitable, scale, rubrics, rollout)
            if tag(rollout.spec.canary) not in full:
                for arms in draw.matches(rollout, pool, every, suitable):
                    return self._matched(scale, rollout, arms, ours)
        # A canary's answer that was drawn alone would be no evidence for its rollout.
        closed = full | {tag(rollout.spec.canary) for rollout in rollouts}
        alone = self._suitable(scale, rubrics, None, (e for e in pool if e.variant not in closed))
        since = self.now - draw.DAYS_BACK * draw.DAY
        return [self._ticket(scale, e, Draw(since, self.now, e.priority)) for e in islice(alone, 1)]

    @cached_property
    def _pool(self) -> list[ExampleKey]:
        return pool_of(self._store, self.index)

    def _suitable(
        self,
        scale: Scale,
        rubrics: set[str],
        rollout: Rollout | None,
        entries: Iterable[ExampleKey],
    ) -> Iterator[ExampleKey]:
        """Answers to which the criterion, as it now is, applies. Unscored ones are among them."""
        entries = iter(entries)
        while some := [*islice(entries, _READ_AT_ONCE)]:
            self._read(some)
            for entry in some:
                example = self._examples.get(entry)
                if not example or not example.is_answer or scale.name not in example.scores:
                    continue
                by = Assignment(*example.assigned_by) if example.assigned_by else None
                is_evidence = not rollout or is_comparable(
                    rollout, entry.time, by, example.fingerprints, example.shadow
                )
                if is_evidence and example.rubric in ("", *rubrics):
                    yield entry

    def _matched(
        self,
        scale: Scale,
        rollout: Rollout,
        arms: tuple[ExampleKey, ExampleKey],
        earlier: list[Ticket],
    ) -> list[Ticket]:
        units = {t.unit for t in earlier if t.match and t.match.rollout == rollout.id} - {""}
        counts, identity = units.isdisjoint(entry.unit for entry in arms), secrets.token_hex(8)
        is_pair = bool(arms[CANARY].pair) and arms[BASELINE].pair == arms[CANARY].pair
        since = max(rollout.started, self.now - draw.DAYS_BACK * draw.DAY)
        draws = [Draw(since, self.now, arms[CANARY].priority)] * 2
        if not is_pair:
            start, end = draw.block_of(arms[BASELINE], rollout)
            draws[BASELINE] = Draw(start, min(end, self.now), arms[BASELINE].priority)
        elif rollout.spec.has_shadow and rollout.rises:
            draws[BASELINE] = Draw(since, rollout.rises[0], arms[CANARY].priority)
        return [
            self._ticket(
                scale, arms[arm], draws[arm], Match(identity, rollout.id, arm, counts, is_pair)
            )
            for arm in (BASELINE, CANARY)
        ]

    def _ticket(
        self, scale: Scale, entry: ExampleKey, how: Draw, match: Match | None = None
    ) -> Ticket:
        about = answer_key(entry), scale.name, scale.fingerprint, entry.variant, entry.unit
        return Ticket(secrets.token_hex(12), *about, self.now, how, match)

    def _read(self, entries: Sequence[ExampleKey]) -> None:
        self._examples.update(self.index.by_entry(e for e in entries if e not in self._examples))


def _oldest_first(ticket: Ticket) -> tuple[float, str, str]:
    """Ids are random, so the two arms of a match come in either order."""
    return ticket.drawn, ticket.match.id if ticket.match else "", ticket.id
