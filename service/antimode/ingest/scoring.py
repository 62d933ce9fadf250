"""From a user's record to a scored event. Files and live traffic both go through here."""

import math
from collections.abc import Collection

from antimode.config import Config
from antimode.events.event import Event
from antimode.events.mapping import EventParser
from antimode.events.prices import Prices
from antimode.guard.flag import audiences_of
from antimode.rubric.score import SKIPPED, Score
from antimode.rubric.scored import COST, ERRORS, LATENCY, Scored


class Scorer:
    """With `quote`, reasons may quote the event's text, so they must not be stored or sent."""

    def __init__(self, config: Config, quote: bool = False) -> None:
        self._rubric, self._slicer, self._quote = config.criteria, config.slicer, quote
        attributes = self._rubric.attributes | self._slicer.attributes
        self.parse = EventParser(
            config.fields, self._rubric.provided, attributes, self._slicer.spellings
        ).parse
        self._cost = Prices(config.prices).cost
        self.judgements: dict[int, Score] = {}
        """By column, for the event that is scored next. Live, they come as late scores instead."""
        self.audiences: Collection[str] = ()
        """Those that rollouts name. An event's attributes are gone once it is scored."""

    def score(self, event: Event, known: dict[int, Score] | None = None) -> Scored:
        scores = self._rubric.score(event, known or self.judgements)
        latency, cost = event.latency_ms, event.cost_usd
        values = [score.value for score in scores]
        outside: tuple[int, ...] = ()
        if math.isnan(sum(values)):
            outside = tuple([column for column, score in enumerate(scores) if score.outside])
        # A quick failure must not flatter the latency. The error rate answers for it.
        values += (
            math.nan if latency is None or event.error else latency,
            self._cost(event) if cost is None else cost,
            float(event.escalated),
            float(event.error),
        )
        if event.abandoned and not event.error:
            values[LATENCY] = values[COST] = SKIPPED
            # No user can leave a shadow call: its process was frozen or ended.
            values[ERRORS] = SKIPPED if event.shadow else 0.0
        return Scored(
            event.id,
            event.time,
            event.variant,
            event.pair,
            event.unit,
            self._slicer.labels(event),
            values,
            [s.detail or s.reason for s in scores] if self._quote else [s.reason for s in scores],
            (latency or 0.0) / 1000,
            outside=outside,
            shadow=event.shadow,
            lists_tools=event.tool_calls is not None or "tool_calls" in event.attributes,
            pair_is_input=bool(event.pair and event.input and event.pair == event.input.strip()),
            assigned_by=event.assigned_by,
            audiences=self._audiences_of(event) if self.audiences else (),
        )

    def _audiences_of(self, event: Event) -> tuple[str, ...]:
        found = audiences_of({"unit": event.unit, **event.attributes}, self.audiences)
        told = event.assigned_by.audiences if event.assigned_by else ()
        return tuple(a for a in self.audiences if a in found or a in told)


def routing_key(event: Event | Scored) -> str | None:
    """Events that must meet in one shard share this: a unit's, a pair's, and a resend."""
    return event.unit or event.pair or event.id
