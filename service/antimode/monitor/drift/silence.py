"""Whether an empty window is an outage, a usual lull, or traffic that went elsewhere."""

import math
from collections.abc import Collection, Iterator, Mapping
from itertools import groupby

from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.alert import Alert
from antimode.monitor.distribution import Series
from antimode.monitor.drift.cause import family
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.providers import Past
from antimode.monitor.drift.reference import events_in
from antimode.monitor.lifecycle import Cleared, Condition, Report
from antimode.schema import format_duration

_SILENCE_ALPHA = 1e-7
_FEW_LOOKS = 32
_MEMORY_SECONDS = 8 * 86400  # a week's rhythm, and a day to spare
_RECENT = 1.75  # windows before an empty one, in which bursts are looked for


def _hour(window_end: float) -> int:
    return math.ceil(window_end / 3600)


class Flow(BaseModel):
    """The events a window of one line and slice usually has."""

    first_seen: float
    looks: int = 0
    mean: float = 0.0
    square: float = 0.0
    hourly: dict[int, int] = {}
    """A window's events at each hour of the last day, by the hour's number."""
    empty_since: float | None = None
    passed: float = 0.0
    """The line's other events during this silence."""
    longest_lull: float = 0.0
    lull_ended: float = 0.0
    resumed: float = 0.0
    """When its last outage ended."""
    usual_pause: float = 0.0
    """Seconds between the bursts that came before this silence, if it came in bursts."""
    alerted: bool = False
    accepted: bool = False

    def observe(self, count: int, now: float, config: DriftConfig) -> None:
        if now - self.lull_ended > max(_MEMORY_SECONDS, config.reference):
            self.longest_lull = 0.0
        # An outage teaches nothing about what is usual, unless a person says that it was none.
        if self.empty_since is not None and (self.accepted or not self.alerted):
            lull = self.silence(now, config) - config.step
            if lull >= self.longest_lull:
                self.longest_lull, self.lull_ended = lull, now
        self._note_hour(count, _hour(now))
        self.resumed, self.usual_pause = now if self.alerted else self.resumed, 0.0
        self.empty_since, self.alerted, self.accepted = None, False, False
        self.looks += 1
        weight = max(1 / self.looks, config.step / config.reference)
        self.mean += weight * (count - self.mean)
        self.square += weight * (count**2 - self.square)

    def _note_hour(self, count: int, hour: int) -> None:
        last = max(self.hourly, default=hour)
        if not self.alerted:
            # Hours go by without a look only where traffic is thin.
            for skipped in range(max(last + 1, hour - 24), hour):
                self.hourly[skipped] = min(count, self.hourly[last])
        self.hourly[hour] = count
        if hour > last:
            self.hourly = {h: n for h, n in self.hourly.items() if h >= hour - 24}

    def miss(self, others: int, now: float, config: DriftConfig) -> None:
        """An empty window, in which the line had that many other events."""
        if self.empty_since is None:
            self.empty_since, self.passed = now, others
        else:
            self.passed += others * config.step / config.window

    def time_pauses(self, past: Past, line: str, now: float, config: DriftConfig) -> None:
        """A few windows' counts cannot tell bursts from a steady stream, but their minutes can."""
        span, end = min(5 * config.tick, config.step), now - config.window
        start = max(end - _RECENT * config.window, self.first_seen, self.resumed)
        ends = (end - n * span for n in range(int((end - start) // span)))
        spans = (_requests(past, line, end - span, end) > 0 for end in ends)
        runs = [(busy, len([*run])) for busy, run in groupby(spans)]
        if runs and not runs[0][0]:
            del runs[0]  # The latest pause is the start of this very silence.
        pauses = [length for busy, length in runs if not busy]
        if pauses and 2 * sum(pauses) >= sum(length for _, length in runs):
            self.usual_pause = span * sum(pauses) / len(pauses)

    def silence(self, now: float, config: DriftConfig) -> float:
        return 0.0 if self.empty_since is None else config.window + now - self.empty_since

    def is_overdue(
        self, now: float, history: float, config: DriftConfig, whole: "Flow | None" = None
    ) -> bool:
        """Too long for chance, with window counts taken as negative binomial.

        A slice is missed only as far as its `whole` line went on without it.
        """
        silence = self.silence(now, config)
        if not silence or (self.empty_since or 0.0) - self.first_seen < history:
            return False
        excess = max((self.square - self.mean**2) / self.mean - 1, 1e-9)
        excess *= 1 + _FEW_LOOKS / self.looks  # The first hours rarely hold the widest swings.
        expected = self.mean * silence / config.window
        if whole:
            share = min(self.mean / whole.mean, 0.99)
            expected = min(expected, -self.passed * math.log1p(-share))
        surprise = expected * math.log1p(excess) / excess
        # No more is expected than came at this time yesterday.
        yesterday = self.hourly.get(_hour(now) - 24, math.inf)
        surprise = min(surprise, yesterday * silence / config.window)
        if self.usual_pause:
            surprise = min(surprise, silence / self.usual_pause)
        return surprise > -math.log(_SILENCE_ALPHA) and silence > 2 * self.longest_lull


class Flows(BaseModel):
    flows: dict[str, dict[str, Flow]] = {}
    """By line and slice. Traffic that has ended for good has no entry."""
    outages: dict[str, tuple[str, str]] = {}
    """By the key of each one's alert: its line and slice."""

    def has(self, line: str, name: str) -> bool:
        return name in self.flows.get(line, {})

    def known_since(self, time: float) -> set[str]:
        return {line for line, own in self.flows.items() if own[ALL].first_seen <= time}

    def rates(self, now: float, config: DriftConfig) -> dict[str, float]:
        """The events a second that each line should have at this time of day."""
        return {
            line: min(flow.mean, flow.hourly.get(_hour(now) - 24, math.inf)) / config.window
            for line, flows in self.flows.items()
            if (flow := flows.get(ALL))
        }

    def look(
        self,
        past: Past,
        counts: Mapping[tuple[str, str], int],
        halted: Collection[str],
        blind: bool,
    ) -> Iterator[Report]:
        """From the window's events by line and slice.

        The traffic of a `halted` variant is expected to stop. `blind` says that an empty window
        may be the monitor's own fault, and so means nothing.
        """
        config, now, lines = past.config, past.now, past.lines
        for (line, name), count in counts.items():
            if count:
                flows = self.flows.setdefault(line, {})
                flows[name] = flows.get(name) or Flow(first_seen=now)
                flows[name].observe(count, now, config)
        for line, flows in list(self.flows.items()):
            silent = [name for name in flows if not (blind or counts.get((line, name)))]
            moved = set()
            for name in silent:
                flow = flows[name]
                is_young = now - flow.first_seen < config.reference
                if name == ALL and is_young and flow.empty_since is None:
                    flow.time_pauses(past, line, now, config)
                flow.miss(counts.get((line, ALL), 0), now, config)
                forgotten = flow.silence(now, config) > max(_MEMORY_SECONDS, config.reference)
                is_retired = line in halted and line not in lines.members.values()
                if self._replaced(line, name, counts, past):
                    # The variant that took over may yet join this line, so keep its flow.
                    moved.add(name)
                    forgotten |= name != ALL or flow.silence(now, config) > 3 * config.window
                if forgotten or is_retired:
                    del flows[name]
            if ALL not in flows:
                del self.flows[line]
            elif silent and ALL not in moved:
                yield from self._start(line, lines.head(line), now, config)
        for key, (line, name) in list(self.outages.items()):
            if not (known := self.flows.get(line, {}).get(name)) or not known.alerted:
                del self.outages[key]
                yield Cleared(key, "Events arrive again." if known else "Its traffic has ended.")

    def accept(self, key: str) -> None:
        if key in self.outages:
            for flow in self.flows.get(self.outages[key][0], {}).values():
                flow.accepted = flow.alerted

    def merge(self, line: str, older: str) -> None:
        if flows := self.flows.pop(line, None):
            self.flows.setdefault(older, flows)

    def _replaced(
        self, line: str, name: str, counts: Mapping[tuple[str, str], int], past: Past
    ) -> bool:
        """Whether another line, or another value of the attribute, took over the traffic."""
        own, siblings, config = self.flows[line][name], self.flows[line].items(), past.config
        peers = {(line, other): flow for other, flow in siblings if family(other) == family(name)}
        # One tenant may also be given a variant of its own.
        elsewhere = {
            (other, name): flows[name] for other, flows in self.flows.items() if name in flows
        }
        peers = elsewhere if name == ALL else peers | elsewhere
        # Where traffic was thin already, as at night, any successor's events are enough.
        born = [peer.first_seen for key, peer in peers.items() if counts.get(key)]
        end = (own.empty_since or 0) - config.window
        is_succeeded = name == ALL and born and min(born) >= end
        if is_succeeded and _requests(past, line, end - config.window, end) < own.mean / 2:
            return True
        usual = gained = 0.0
        for key, peer in peers.items():
            if peer is own:
                continue
            if peer.first_seen > own.first_seen + config.window:
                if counts.get(key, 0) >= own.mean / 4:
                    return True
            else:
                usual, gained = usual + peer.mean, gained + counts.get(key, 0) - peer.mean
        # A gain that is small beside the others' usual traffic may be their own variation.
        return not own.alerted and gained >= max(own.mean, usual) / 2

    def _start(self, line: str, variant: str, now: float, config: DriftConfig) -> Iterator[Report]:
        flows = self.flows[line]
        if flows[ALL].empty_since is not None:
            due = [ALL] if flows[ALL].is_overdue(now, 2 * config.window, config) else []
        else:
            # A slice, such as a language, may sleep for part of each day, so see a whole one first.
            history = config.reference + config.window
            due = [
                name
                for name, flow in flows.items()
                if flow.is_overdue(now, history, config, flows[ALL])
            ]
        due = sorted((n for n in due if not flows[n].alerted), key=lambda n: -flows[n].mean)
        if not due:
            return
        first = flows[due[0]]
        for flow in flows.values():
            # Whatever fell silent with it is the same outage.
            if flow.empty_since and (
                due == [ALL] or abs(flow.empty_since - (first.empty_since or 0)) <= config.window
            ):
                flow.alerted = True
        for name in due:
            flows[name].alerted = True
        span, series = first.silence(now, config), Series(variant, due[0], "")
        summary = (
            f"No events for {format_duration(span)}, where a window had about {first.mean:,.0f}."
        )
        alert = Alert.about(
            series, "no_data", now - span, now, metric=None, summary=summary, also_in=due[1:]
        )
        self.outages[alert.id] = line, due[0]
        yield Condition(alert.id, alert)


def _requests(past: Past, line: str, start: float, end: float) -> int:
    return events_in(past.history.of((line, "errors"), start, end))
