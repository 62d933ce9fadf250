"""Whether an empty window is an outage, a usual lull, or traffic that went elsewhere."""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from itertools import groupby

from pydantic import BaseModel

from antimode.events.slices import ALL
from antimode.monitor.alert import Alert, silence_alert
from antimode.monitor.drift.cause import family
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.drift.succession import Newcomer

_SILENCE_ALPHA = 1e-7
_FEW_LOOKS = 32
_ESTABLISHED = 4  # windows, before a variant has traffic that another could take over
_MEMORY_SECONDS = 8 * 86400  # a week's rhythm, and a day to spare
_RECENT = 1.75  # windows before an empty one, in which bursts are looked for


def _hour(window_end: float) -> int:
    return math.ceil(window_end / 3600)


class Flow(BaseModel):
    """The events a window of one variant and slice usually has."""

    first_seen: float
    looks: int = 0
    mean: float = 0.0
    square: float = 0.0
    hourly: dict[int, int] = {}
    """A window's events at each hour of the last day, by the hour's number."""
    empty_since: float | None = None
    passed: float = 0.0
    """The variant's other events during this silence."""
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
        """An empty window, in which the variant had that many other events."""
        if self.empty_since is None:
            self.empty_since, self.passed = now, others
        else:
            self.passed += others * config.step / config.window

    def time_pauses(
        self, has_events: Callable[[float, float], bool], now: float, config: DriftConfig
    ) -> None:
        """A few windows' counts cannot tell bursts from a steady stream, but their minutes can."""
        span, end = min(5 * config.tick, config.step), now - config.window
        start = max(end - _RECENT * config.window, self.first_seen, self.resumed)
        ends = (end - n * span for n in range(int((end - start) // span)))
        runs = [(busy, len([*run])) for busy, run in groupby(has_events(e - span, e) for e in ends)]
        if runs and not runs[0][0]:
            del runs[0]  # This silence's own beginning.
        pauses = [length for busy, length in runs if not busy]
        if pauses and 2 * sum(pauses) >= sum(length for _, length in runs):
            self.usual_pause = span * sum(pauses) / len(pauses)

    def silence(self, now: float, config: DriftConfig) -> float:
        return 0.0 if self.empty_since is None else config.window + now - self.empty_since

    def is_overdue(
        self, now: float, history: float, config: DriftConfig, whole: "Flow | None" = None
    ) -> bool:
        """Too long for chance, with window counts taken as negative binomial.

        A slice is missed only as far as its `whole` variant went on without it.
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


class Traffic(BaseModel):
    flows: dict[str, dict[str, Flow]] = {}
    """By variant and slice. Traffic that has ended for good has no entry."""
    newcomers: dict[str, Newcomer] = {}
    """Variants first seen within the last `reference`."""
    alerts: list[Alert] = []

    def look(
        self,
        counts: Mapping[tuple[str, str], int],
        now: float,
        retired: Collection[str],
        blind: bool,
        config: DriftConfig,
        has_events: Callable[[str, float, float], bool] | None = None,
    ) -> list[Alert]:
        """The `no_data` alerts that start or end, from the window's events by variant and slice.

        `retired` names the variants whose traffic is expected to stop. `blind` says that an empty
        window may be the monitor's own fault, and so means nothing. `has_events` says whether a
        variant had any between two times.
        """
        for (variant, name), count in counts.items():
            if count:
                if variant not in self.flows:
                    self._welcome(variant, now, config)
                flows = self.flows.setdefault(variant, {})
                if name not in flows:
                    flows[name] = Flow(first_seen=now)
                flows[name].observe(count, now, config)
        empty = {
            variant: [name for name in flows if not (blind or counts.get((variant, name)))]
            for variant, flows in self.flows.items()
        }
        for variant, silent in empty.items():
            for name in silent:
                flow = self.flows[variant][name]
                is_young = now - flow.first_seen < config.reference
                if has_events and name == ALL and is_young and flow.empty_since is None:
                    flow.time_pauses(partial(has_events, variant), now, config)
                flow.miss(counts.get((variant, ALL), 0), now, config)
        self._follow_newcomers(counts, now, retired, config)
        started = []
        for variant, silent in empty.items():
            flows = self.flows[variant]
            for name in silent:
                forgotten = flows[name].silence(now, config) > max(
                    _MEMORY_SECONDS, config.reference
                )
                if forgotten or variant in retired or self._replaced(variant, name, counts, config):
                    del flows[name]
            if ALL not in flows:
                del self.flows[variant]
            elif silent and (alert := self._start(variant, now, config)):
                started.append(alert)
        ended = [ending for alert in list(self.alerts) if (ending := self._end(alert, now))]
        self.alerts += started
        return [*ended, *started]

    def accept(self, alert: Alert) -> None:
        self.alerts.remove(alert)
        for flow in self.flows.get(alert.variant, {}).values():
            flow.accepted = flow.alerted

    def _welcome(self, variant: str, now: float, config: DriftConfig) -> None:
        usual = {
            other: flows[ALL].mean
            for other, flows in self.flows.items()
            if ALL in flows and now > flows[ALL].first_seen + _ESTABLISHED * config.window
        }
        self.newcomers[variant] = Newcomer.among(usual, now)

    def _follow_newcomers(
        self,
        counts: Mapping[tuple[str, str], int],
        now: float,
        retired: Collection[str],
        config: DriftConfig,
    ) -> None:
        wholes = {v: flows[ALL] for v, flows in self.flows.items() if ALL in flows}
        totals = {v: counts.get((v, ALL), 0) for v in wholes if v not in retired}
        gone = {
            v for v, flow in wholes.items() if flow.silence(now, config) > 2 * flow.longest_lull
        }
        for variant, newcomer in list(self.newcomers.items()):
            newcomer.observe(totals.get(variant, 0), totals, gone)
            if not newcomer.older or now - newcomer.since > config.reference:
                del self.newcomers[variant]

    def _replaced(
        self, variant: str, name: str, counts: Mapping[tuple[str, str], int], config: DriftConfig
    ) -> bool:
        """Whether another variant, or another value of the attribute, took over the traffic."""
        own = self.flows[variant][name]
        if name == ALL:
            peers = {(other, ALL): flows.get(ALL) for other, flows in self.flows.items()}
        else:
            peers = {
                (variant, other): flow
                for other, flow in self.flows[variant].items()
                if family(other) == family(name)
            }
        usual = gained = 0.0
        for key, peer in peers.items():
            if peer is None or peer is own:
                continue
            if peer.first_seen > own.first_seen + config.window:
                if counts.get(key, 0) >= own.mean / 4:
                    return True
            else:
                usual, gained = usual + peer.mean, gained + counts.get(key, 0) - peer.mean
        # A small share is lost in the others' own rise and fall.
        return not own.alerted and gained >= max(own.mean, usual) / 2

    def _start(self, variant: str, now: float, config: DriftConfig) -> Alert | None:
        flows = self.flows[variant]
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
            return None
        first = flows[due[0]]
        for flow in flows.values():
            # Whatever fell silent with it is the same outage.
            if flow.empty_since and (
                due == [ALL] or abs(flow.empty_since - (first.empty_since or 0)) <= config.window
            ):
                flow.alerted = True
        for name in due:
            flows[name].alerted = True
        return silence_alert(variant, due, first.mean, first.silence(now, config), now)

    def _end(self, alert: Alert, now: float) -> Alert | None:
        flow = self.flows.get(alert.variant, {}).get(alert.slice)
        if flow is not None and flow.alerted:
            return None
        self.alerts.remove(alert)
        return alert.resolved(now, "Events arrive again." if flow else "Its traffic has ended.")
