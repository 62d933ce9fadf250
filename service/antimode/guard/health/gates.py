"""Hard gates. They are rules, outside alpha, and see every event that can be read."""

import math
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from antimode.events.slices import ALL
from antimode.guard.cause import Cause, Kind, Objection
from antimode.guard.decision import Check, Gate
from antimode.guard.intake.arms import BASELINE, CANARY, NO_REQUEST, Arms, Exclusion
from antimode.rubric.score import Scale
from antimode.rubric.scored import ERRORS
from antimode.stats.arrays import Floats
from antimode.stats.bounds import share_upper_bound
from antimode.stats.imbalance import EXPECTED, TRIALS, Rates

SCORED, BROKEN, UNREAD, READ_LATE, MISDATED = range(5)
"""What a gate counts. The last are violations in events that are dated before the start."""
_CONFIRMED, _SUSPECTED = math.log(100), math.log(5)
"""The log e-values at which the canary's rate is higher, and at which it may be."""
_UNREAD_BY_CHANCE = 0.04
"""While only the canary has answers that a gate cannot read, they stop it once this unlikely."""


class Breach(msgspec.Struct):
    criterion: str
    event: str | None
    reason: str


class GateEvents(msgspec.Struct):
    """What one gate saw of one batch. All but `breach` is by arm."""

    counts: Floats
    units: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    broken: list[list[int]] = []
    unread: list[list[int]] = []
    """The units that broke the gate, and those with an answer that it could not read."""
    breach: Breach | None = None
    """The canary's first violation."""

    @property
    def is_broken(self) -> bool:
        return bool(self.counts[CANARY, [BROKEN, MISDATED]].any())


def gate_events(arms: Arms, scales: Sequence[Scale], late: bool = False) -> dict[str, GateEvents]:
    """`late` says that the rows are scores for earlier events."""
    gates = {column: scale for column, scale in enumerate(scales) if scale.gate_at is not None}
    if not gates:
        return {}
    batch, found = arms.batch, {}
    seen = ~np.isin(arms.cause, (*NO_REQUEST, Exclusion.BEFORE_START))
    dated = seen & (arms.cause != Exclusion.MISDATED)
    units = np.array([len(arm) * (not late) for arm in arms.units(seen)], float)
    for column, scale in gates.items():
        scores = batch.values[:, column]
        scored, broken = dated & np.isfinite(scores), scale.breaks_gate(scores)
        # A failed request has nothing to read, and a score that is awaited is missed only later.
        awaited = (arms.cause < Exclusion.REFUSED) & (scale.wait > 0)
        unread = seen & np.isnan(scores) & (batch.values[:, ERRORS] != 1) & ~awaited
        kinds = (
            scored,
            dated & broken,
            unread,
            scored & (late and not scale.wait),
            seen & ~dated & broken,
        )
        counts = np.column_stack([arms.by_arm(kind) for kind in kinds])
        breach = Breach(scale.name, None, "") if counts[CANARY, BROKEN] else None
        if breach and batch.records:
            record = batch.records[batch.source[np.argmax(kinds[BROKEN] & arms.canary)]]
            breach = Breach(scale.name, record.id or record.pair_label, record.reasons[column])
        found[scale.name] = GateEvents(
            counts, units, arms.units(kinds[BROKEN]), arms.units(unread), breach
        )
    return found


def _log_e_value(rates: Rates) -> float:
    return float(rates.evidence()[0][0])


class GateRecord(msgspec.Struct):
    counts: Floats = msgspec.field(default_factory=lambda: np.zeros((2, 5)))
    day_before: Floats = msgspec.field(default_factory=lambda: np.zeros(5))
    """The baseline's counts in the day before the start."""
    breaks: Rates = msgspec.field(default_factory=Rates)
    misses: Rates = msgspec.field(default_factory=Rates)
    breach: Breach | None = None

    def add(self, events: GateEvents) -> None:
        self.counts += events.counts
        self.breaks.compare_units(events.broken or [[], []], events.units)
        self.misses.compare_units(events.unread or [[], []], events.units)
        self.breach = self.breach or events.breach

    def miss(self, events: Floats, served: list[list[int]], unread: list[list[int]]) -> None:
        """Counts answers whose score never came, with all units served and those left unread."""
        self.counts[:, UNREAD] += events
        self.misses.compare_units(unread, np.array([*map(len, served)], float))

    @property
    def _baseline(self) -> Floats:
        known: Floats = self.counts[BASELINE] + self.day_before
        return known

    @property
    def is_shared(self) -> bool:
        """The baseline is known to break it too, so one violation says little of the canary."""
        return bool(self._baseline[BROKEN] + self._baseline[MISDATED])

    @property
    def failure(self) -> Breach | None:
        return None if self.is_shared and _log_e_value(self.breaks) < _CONFIRMED else self.breach

    def _is_within_bound(self, broken: float) -> bool:
        """Whether so many of the canary's are within the upper bound on the baseline's rate."""
        ours, theirs = (c[SCORED] + c[UNREAD] for c in (self.counts[CANARY], self._baseline))
        return bool(broken <= ours * share_upper_bound(self._baseline[BROKEN], theirs, 0.05))

    def warning(self, name: str, baseline: str) -> str:
        broken, scored = self.day_before[BROKEN], self.day_before[SCORED]
        if not broken:
            return ""
        return (
            f" Warning: {baseline} broke the hard gate {name} on {broken:,.0f} of {scored:,.0f} "
            "events in the last day. So a violation will stop the canary once, and revert it only "
            "if its rate is shown to be higher."
        )

    def objections(self, name: str, arms: tuple[str, str]) -> Iterator[Objection]:
        baseline, canary = arms
        ours, theirs = self.counts[CANARY], self._baseline
        broken, gate = ours[BROKEN] + ours[MISDATED], f"the hard gate {name}"
        rates = f"{broken:,.0f} of {max(ours[SCORED], broken):,.0f} events"
        if broken and self.is_shared:
            yield Objection(
                Cause(Kind.GATE_SHARED, name),
                f"it broke {gate} on {rates}, and {baseline} breaks it too, on "
                f"{theirs[BROKEN] + theirs[MISDATED]:,.0f} of {theirs[SCORED]:,.0f} events. It is "
                "reverted if its rate is shown to be higher",
            )
            if not self._is_within_bound(broken):
                sentence = f"{canary} breaks {gate} on {rates}, more often than {baseline} can be"
                yield Objection(Cause(Kind.GATE_RATE, name), f"{sentence} taken to", stops=False)
        elif ours[MISDATED]:
            yield Objection(
                Cause(Kind.GATE_MISDATED, name, occasion=int(ours[MISDATED])),
                f"it broke {gate} on {ours[MISDATED]:,.0f} events that arrived during this attempt "
                "but are dated before it. Check the clock of their sender",
            )
        if (unread := ours[UNREAD] - ours[READ_LATE]) > 0:
            counts, evidence = self.misses.totals[0], _log_e_value(self.misses)
            by_chance = (counts[EXPECTED] / max(counts[TRIALS], 1)) ** self.misses.hits[CANARY]
            if not theirs[UNREAD] or evidence >= _SUSPECTED:
                yield Objection(
                    Cause(Kind.GATE_UNREAD, name),
                    f"{gate} could not read {unread:,.0f} of the answers of {canary}, against "
                    f"{theirs[UNREAD]:,.0f} for {baseline}. They were refused, had no output, or "
                    "their scorer failed: see `/v1/status`",
                    evidence >= _CONFIRMED
                    or (not theirs[UNREAD] and by_chance < _UNREAD_BY_CHANCE),
                )

    def gate(self, name: str, canary_units: int) -> Gate:
        (n_baseline, baseline), (n_canary, canary) = self.counts[:, :2].astype(int).tolist()
        trials = min(n_canary, canary_units)
        return Gate(
            criterion=name,
            n_baseline=n_baseline,
            n_canary=n_canary,
            baseline_violations=baseline,
            canary_violations=canary,
            upper_bound=share_upper_bound(0, trials, 0.05) if trials and not canary else None,
        )

    def check(self, name: str) -> Check:
        scored, broken = self.counts[:, :2].T
        baseline, canary = (b / n if n else None for b, n in zip(broken, scored, strict=True))
        passed = scored[CANARY] and self._is_within_bound(broken[CANARY])
        return Check(
            metric=f"{name}.gate",
            slice=ALL,
            state="fail" if self.failure else "pass" if passed else "open",
            baseline=baseline,
            canary=canary,
            difference=None if baseline is None or canary is None else canary - baseline,
            interval=None,
            n_baseline=int(scored[BASELINE]),
            n_canary=int(scored[CANARY]),
            tolerance=None,
            lower_is_better=True,
            blocking=bool(self.failure or not passed),
            e_value=math.exp(min(_log_e_value(self.breaks), 700)) if self.is_shared else None,
            threshold=round(math.exp(_CONFIRMED)) if self.is_shared else None,
        )
