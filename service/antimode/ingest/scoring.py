"""From a user's record to a scored event. Files and live traffic both go through here."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

from antimode.config import Config
from antimode.errors import InputError
from antimode.events.decode import decode_objects, decode_record
from antimode.events.event import Event
from antimode.events.mapping import Dropped, EventParser
from antimode.events.paths import follow
from antimode.events.prices import Prices
from antimode.events.values import structure
from antimode.guard.flag import audiences_of
from antimode.late_scores.score import LateScore, late_scores_among, read_late_score
from antimode.rubric.score import SKIPPED, Score
from antimode.rubric.scored import Scored

Result = TypeVar("Result")
_NOT_ATTRIBUTES = {*Event.__struct_fields__, "rollout"}
"""An outcome, such as a score, must not take an event out of the evidence."""


class Scorer:
    """With `quote`, reasons may quote the event's text, so they must not be stored or sent."""

    def __init__(self, config: Config, quote: bool = False) -> None:
        self._rubric, self._slicer, self._quote = config.criteria, config.slicer, quote
        attributes = self._rubric.attributes | self._slicer.attributes
        self._parser = EventParser(
            config.fields, self._rubric.provided, attributes, self._slicer.spellings
        )
        self.parse, self._group = self._parser.parse, config.fields.get("attributes", "attributes")
        self._read_score = partial(read_late_score, scales=config.plan.scales)
        self._cost = Prices(config.prices).cost
        self.audiences: Collection[str] = ()
        """Those that rollouts name. An event's attributes are gone once it is scored."""

    def parse_all(
        self, records: Sequence[Any], dropped: Dropped | None = None
    ) -> list[Event | InputError]:
        events = self._parser.parse_all(records, dropped)
        for event, record in zip(events, records, strict=True) if self.audiences else ():
            if isinstance(event, Event):
                event.in_audiences = self._audiences_of(event, record)
        return events

    def read(
        self, records: Sequence[bytes], dropped: Dropped
    ) -> list[Event | LateScore | InputError]:
        """Records as they are sent and logged. A field that cannot be read goes to `dropped`."""
        decoded: list[Any] = decode_objects(records) or [_tried(decode_record, r) for r in records]
        others = {row: item for row, item in enumerate(decoded) if isinstance(item, InputError)}
        late = {row: _tried(self._read_score, decoded[row]) for row in late_scores_among(decoded)}
        for row in (*others, *late):
            decoded[row] = {}
        items: list[Event | LateScore | InputError] = [*self.parse_all(decoded, dropped)]
        for row, item in (*others.items(), *late.items()):
            items[row] = item
        return items

    def read_scores(
        self, records: Sequence[bytes], _: Dropped
    ) -> list[Event | LateScore | InputError]:
        """Records that are late scores, whether or not they say so."""
        return [_tried(lambda r: self._read_score(decode_record(r)), record) for record in records]

    def score(self, event: Event) -> Scored:
        return self.score_all([event])[0]

    def score_all(
        self, events: Sequence[Event], known: Sequence[Mapping[int, Score]] = ()
    ) -> list[Scored]:
        """`known` has, for each event and by column, what judges and users' functions said."""
        columns = self._rubric.score(events, known)
        values = [[score.value for score in column] for column in columns]
        if self._quote:
            reasons = [[score.detail or score.reason for score in column] for column in columns]
        else:
            reasons = [[score.reason for score in column] for column in columns]
        rows = zip(
            events,
            _rows(self._slicer.labels(events)),
            _rows(values + self._operational(events)),
            _rows(reasons),
            strict=False,
        )
        records = [
            Scored(
                event.id,
                event.time,
                event.variant,
                event.pair,
                event.unit,
                slices,
                own_values,
                own_reasons,
                (event.latency_ms or 0.0) / 1000,
                pair_is_input=event.pair == event.input.strip()
                if event.pair and event.input
                else False,
                shadow=event.shadow,
                lists_tools=_lists_tools(event),
                assigned_by=event.assigned_by,
                audiences=event.in_audiences,
            )
            for event, slices, own_values, own_reasons in rows
        ]
        for column, scores in enumerate(columns):
            for row in [row for row, score in enumerate(scores) if score.outside]:
                records[row].outside += (column,)
        return records

    def _operational(self, events: Sequence[Event]) -> list[list[float]]:
        """The columns that follow the criteria's."""
        # A quick failure must not flatter the latency. The error rate answers for it.
        latency = [math.nan if e.latency_ms is None or e.error else e.latency_ms for e in events]
        cost = [self._cost(e) if e.cost_usd is None else e.cost_usd for e in events]
        escalation = [1.0 if event.escalated else 0.0 for event in events]
        errors = [1.0 if event.error else 0.0 for event in events]
        for row in [row for row, e in enumerate(events) if e.abandoned and not e.error]:
            latency[row] = cost[row] = SKIPPED
            # No user can leave a shadow call: its process was frozen or ended.
            errors[row] = SKIPPED if events[row].shadow else 0.0
        return [latency, cost, escalation, errors]

    def _audiences_of(self, event: Event, record: Mapping[Any, Any]) -> tuple[str, ...]:
        """By the flag's own rule, on the objects and lists that the event itself leaves out."""
        nested: dict[str, object] = {
            key: value
            for key, value in record.items()
            if isinstance(value, dict | list) and key not in _NOT_ATTRIBUTES
        }
        with suppress(ValueError):
            nested["attributes"] = self._group and structure(follow(record, self._group))
        found = audiences_of({"unit": event.unit, **event.attributes, **nested}, self.audiences)
        told = event.assigned_by.audiences if event.assigned_by else ()
        return tuple(a for a in self.audiences if a in found or a in told)


def _tried(read: Callable[[Any], Result], record: Any) -> Result | InputError:
    try:
        return read(record)
    except InputError as error:
        return error


def _rows(columns: Sequence[Sequence[Any]]) -> Iterable[tuple[Any, ...]]:
    return zip(*columns, strict=True) if columns else repeat(())


def routing_key(event: Event | Scored) -> str | None:
    """Events that must meet in one shard share this: a unit's, a pair's, and a resend."""
    return event.unit or event.pair or event.id


def _lists_tools(event: Event) -> bool:
    """A call without a name only says that something went unseen."""
    if (calls := event.tool_calls) is None:
        return "tool_calls" in event.attributes
    return not calls or any(call.name for call in calls)
