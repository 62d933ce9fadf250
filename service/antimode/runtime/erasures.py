"""Erasing a person's data. This is the one list of the tables that can hold any."""

import uuid
from collections.abc import Sequence
from functools import partial

import msgspec

from antimode.backends.store import Change, Store, transact
from antimode.backends.table import Table
from antimode.config import Config
from antimode.errors import InputError
from antimode.events.features import fingerprint
from antimode.events.owners import hashes_sought, holds_text
from antimode.examples.erasure import Erasure, values_of
from antimode.examples.retention import tag
from antimode.examples.sample import sample_tables, score_tables
from antimode.examples.store import ExampleIndex
from antimode.judging.questions import all_queues
from antimode.judging.tables import Question
from antimode.late_scores.tables import LATE_TALLY, LateTally
from antimode.monitor.alerting import AlertState
from antimode.monitor.discovery.findings import FoundSlice
from antimode.monitor.discovery.sample import Quoted, Sampled
from antimode.rollouts.store import Rollouts
from antimode.rollouts.withheld import erase_values, kept_values
from antimode.state.lease import Lease
from antimode.state.tables import ALERTS, WATCH
from antimode.state.topics import delete_topics
from antimode.state.watermark import read_watermark

ERASURES = Table("erasures", Erasure)
"""Those that are still to be repeated."""
_CLOCKS_DIFFER = 5.0
"""Seconds by which the log's clock may be ahead of a replica's."""


class Erasures:
    """Each is done at once, and again when all that was then in the log has been counted."""

    def __init__(self, store: Store, config: Config, rollouts: Rollouts) -> None:
        self._store, self._config, self._rollouts = store, config, rollouts
        self._lease = Lease(store, "erasures")

    def erase(
        self,
        event_id: str | None = None,
        unit: str | None = None,
        where: tuple[str, str] | None = None,
    ) -> int:
        """Counts the examples that it erases or, where there are none, the sampled requests."""
        if where:
            self._refuse_text(where[0])
        erasure = Erasure.of(event_id, unit, where)
        if where:
            # A verdict may outlast the sample, and knows a value by its exact spelling.
            spellings = (v for v in kept_values(self._store) if erasure.withholds(where[0], v))
            erasure.values |= {fingerprint(where[0], value) for value in spellings}
            # An audience may name the person under a misspelt attribute.
            erasure.values |= {
                fingerprint(attribute, value)
                for attribute, value in self._named_audiences()
                if erasure.withholds(where[0], value)
            }
        index, sampled = self._search(erasure)
        # It is stored before anything is deleted, so that a crash cannot leave it half done.
        pending = msgspec.structs.replace(erasure, until=self._store.now())
        transact(self._store, lambda change: ERASURES.put(change, uuid.uuid4().hex, pending))
        return self._delete(erasure, index) or sampled

    def _refuse_text(self, attribute: str) -> None:
        config = self._config
        mapped = {field.removeprefix("attributes.") for field in config.fields if "." in field}
        named = config.slicer.attributes | config.criteria.attributes | mapped
        if holds_text(attribute) and attribute not in named:
            raise InputError(
                f"where: '{attribute}' holds text, by which no request can be found, so nothing "
                "was erased; give another attribute, a unit or an id"
            )

    def run_once(self) -> None:
        if not (pending := ERASURES.read(self._store)) or not self._lease.hold():
            return
        counted, change = read_watermark(self._store).counted, Change(ends_erasure=True)
        due = {k: e for k, e in pending.items() if max(e.until, e.grew) + _CLOCKS_DIFFER < counted}
        if due:
            erasure = Erasure.joined([*due.values()])
            known = len(erasure.tags)
            self._delete(erasure, self._search(erasure)[0])
            for key in due:
                change.delete(ERASURES.name, key)
            if len(erasure.tags) > known:
                # A judge's words on the requests that it has only now found may be in the log.
                erasure.grew = self._store.now()
                ERASURES.put(change, uuid.uuid4().hex, erasure)
            self._store.commit(change)

    def _search(self, erasure: Erasure) -> tuple[ExampleIndex, int]:
        """Adds what it finds to the erasure, and counts the sampled requests among that."""
        store, config = self._store, self._config
        index, tables = ExampleIndex(store, config, store.now()), sample_tables(store, config)
        sample = [e for table in tables for events in table.read(store).values() for e in events]
        # The other turns of a person's conversation may lack the attribute that names them.
        erasure.units |= {
            e.unit
            for e in (*index.sampled.values(), *sample)
            if e.unit and erasure.is_of_an_owner(e)
        }
        erasure.tags |= {tag(event.id) for event in sample if event.id and erasure.covers(event)}
        erased: list[Sampled] = []
        left: list[Sampled] = []
        index.search(erasure)
        for event in (*index.sampled.values(), *sample):
            (erased if erasure.covers(event) else left).append(event)
        erasure.values |= self._only_in(erased, left) | self._audiences(erasure, erased, left)
        return index, sum(not isinstance(event, Quoted) for event in erased)

    def _only_in(self, erased: Sequence[Sampled], left: Sequence[Sampled]) -> set[int]:
        """The fingerprints of the values, and of the alerts' phrases, that nobody else has."""
        values = {value for event in erased for value in values_of(event)}
        for event in left:
            if not values:
                break
            values.difference_update(values_of(event))
        theirs, others = (
            "\n".join(event.text.lower() for event in events if isinstance(event, Quoted))
            for events in (erased, left)
        )
        found = [alert.discovery for alert in ALERTS.read(self._store).values() if alert.discovery]
        phrases = {phrase for each in found for part in each.slices for phrase in part.phrases}
        return values | {
            fingerprint("input", p) for p in phrases if p in theirs and p not in others
        }

    def _audiences(
        self, erasure: Erasure, erased: Sequence[Sampled], left: Sequence[Sampled]
    ) -> set[int]:
        """The fingerprints of the audiences that it names, or that nobody else's request is in."""
        theirs = {owner for event in erased for owner in event.fingerprints}
        theirs = theirs.difference(*(event.fingerprints for event in left)) | erasure.owners
        return {fingerprint(*a) for a in self._named_audiences() if theirs & hashes_sought(*a)}

    def _named_audiences(self) -> list[list[str]]:
        """Each as its attribute and value."""
        return [a.split("=", 1) for r in self._rollouts.attempts() for a in r.withheld.values()]

    def _delete(self, erasure: Erasure, index: ExampleIndex) -> int:
        store, config = self._store, self._config

        def unasked(question: Question) -> Question | None:
            covered = erasure.names(question.id) or erasure.owns(
                question.fingerprints, question.time
            )
            return None if covered else question

        def unlisted(tally: LateTally, _: Change) -> None:
            tally.recent_unmatched = [s for s in tally.recent_unmatched if not erasure.names(s.id)]

        examples = transact(store, lambda change: index.erase(change, erasure))
        for queue in all_queues(store, config):
            queue.rewrite(store, unasked)
        for events in sample_tables(store, config):
            events.rewrite(store, lambda some: [e for e in some if not erasure.covers(e)] or None)
        for scores in score_tables(store, config):
            scores.rewrite(
                store, lambda some: [s for s in some if not erasure.names(s.subject)] or None
            )
        LATE_TALLY.update(store, unlisted)
        erase_values(store, erasure.values)
        transact(store, lambda change: self._rollouts.erase_audiences(change, erasure.values))
        WATCH.update(store, partial(self._withhold, erasure))
        return examples

    def _withhold(self, erasure: Erasure, state: AlertState, change: Change) -> None:
        """An alert stays, but without the values and phrases that have been erased."""

        def quotes_erased(found: FoundSlice) -> bool:
            return any(erasure.withholds(*value) for value in found.values)

        stored = ALERTS.read(self._store)
        for alert in (*stored.values(), *state.alerts.open.values(), *state.alerts.worst.values()):
            found = alert.discovery
            if found and any(map(quotes_erased, found.slices)):
                alert.discovery = found.withheld(self._config.slices, quotes_erased)
                # The topics are stored with a copy of the whole discovery.
                delete_topics(change, alert)
                if stored.get(alert.id) is alert:
                    ALERTS.put(change, alert.id, alert)
