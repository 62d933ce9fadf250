"""The service's engine on a file, with event time for its clock."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, product
from typing import Any

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.config import Config
from antimode.errors import InputError
from antimode.garbage import collecting_seldom
from antimode.guard.decision import Decision, Transition, VariantNotes
from antimode.guard.intake.arms import Arms
from antimode.guard.rollout import Rollout
from antimode.guard.spec import RolloutSpec
from antimode.guard.trial import Trial
from antimode.monitor.alert import Alert
from antimode.offline.alerts import ReplayWatch
from antimode.offline.files import DataHash, Events, ScoredSource
from antimode.offline.playback import Playback
from antimode.offline.quotes import QuotingSampler
from antimode.offline.spool import RowShelf, Spool
from antimode.rubric.batch import Batch
from antimode.rubric.scored import Scored
from antimode.schema import plain_errors
from antimode.worker.fold import Fold
from antimode.worker.seen import Seen


class Replay(Decision):
    transitions: list[Transition] = []
    alerts: list[Alert] = []
    events: int = 0
    """Counted, so without resends."""
    resends: int = 0
    redated: int = 0
    """Rows that were dated far from all others, and were filed at the nearer end of the file."""


@collecting_seldom()
def replay(
    events: Events,
    config: Config,
    baseline: str | None = None,
    canary: str | None = None,
    *,
    weight: float | None = None,
    mirror: float | None = None,
    steps: Sequence[float | str] | None = None,
    deadline: float | str | None = None,
    variants: VariantNotes | None = None,
) -> Replay:
    """Verdicts and alerts as the service would have reached them.

    With `steps`, both variants must have answered each request, and the guard sees only what the
    flag would have served.
    """
    declared = {"weight": weight, "mirror": mirror, "deadline": deadline, "steps": steps or []}
    spec = spec_of(baseline, canary, **declared) if baseline or canary or steps else None
    source = ScoredSource(events, config)
    source.scorer.audiences = spec.invited if spec else ()
    with closing(RowShelf()) as shelf:
        spool = Spool(shelf, _sampled(source, config, data_hash := DataHash()))
        now = min(spool.first_seen.values())
        store = MemoryStore(lambda: now)
        fold = Fold(store, config, Seen(None, config.limits, floor=store.now))
        watch = ReplayWatch(store, config, now)
        replayed = _ReplayedRollout(spec, config, spool) if spec else None
        rollouts = [replayed.playback.trial.rollout] if replayed else []
        counted = resends = 0
        reads = spool.in_order()
        served = chain.from_iterable(map(replayed.playback.serve, reads)) if replayed else reads
        for number, read in enumerate(filter(len, served)):
            change = Change()
            now, ended = (read.time + read.duration)[[0, -1]].tolist()
            folded = fold.add(change, number, read, ended, replayed.running() if replayed else [])
            store.commit(change)
            batch = folded.counted.batch
            counted, resends = counted + len(batch), resends + len(read) - len(batch)
            if replayed:
                replayed.feed(batch, folded.arms)
            watch.feed(batch, rollouts)
    found: dict[str, Any] = {"alerts": watch.finish(rollouts), "events": counted}
    found |= {"resends": resends, "redated": spool.redated}
    if not replayed:
        reason = f"Replayed {counted:,} events with no rollout."
        return Replay(verdict=None, reason=reason, **found)
    decision, transitions = replayed.end(ended, sorted(spool.first_seen), resends > counted)
    decision.add_to_manifest(variants, str(data_hash))
    return Replay(**dict(decision), transitions=transitions, **found)


def _sampled(source: ScoredSource, config: Config, data_hash: DataHash) -> Iterator[list[Scored]]:
    sampler = QuotingSampler(config)
    for events, records in source.with_records():
        data_hash.add(events)
        sampler.add_features(events, records)
        yield records


def spec_of(baseline: str | None, canary: str | None, **declared: object) -> RolloutSpec:
    if baseline is None or canary is None:
        raise InputError("give both a baseline and a canary, or neither")
    with plain_errors():
        return RolloutSpec.model_validate(
            {"name": "replay", "baseline": baseline, "canary": canary, **declared}
        )


class _ReplayedRollout:
    """It starts just before the canary's first event, since a log may reach further back.

    Rows without times may be sorted by topic. A second trial then reads them to the end, and a
    promotion stands only if that one finds nothing against it.
    """

    def __init__(self, spec: RolloutSpec, config: Config, spool: Spool) -> None:
        first_seen, untimed = spool.first_seen, 2 * spool.untimed > spool.events
        if spec.steps and untimed:
            raise InputError("steps: a ramp needs each event's `time`")
        if spec.steps and not {spec.baseline, spec.canary} <= spool.paired:
            raise InputError(
                "steps: both variants must have answered each request, under the same `pair`. "
                "For traffic that was already split, give its weight instead"
            )
        plan = config.plan.untimed() if untimed else config.plan
        appeared = first_seen.get(spec.canary, -math.inf) - config.guard.lateness
        start = max(min(first_seen.values()), appeared)
        begin = partial(Rollout.begin, "replay", spec, plan, start)
        self.playback, self._violations = Playback(Trial(begin())), 0
        self._to_the_end = Playback(Trial(begin(), promotes=False), growth=0.2) if untimed else None
        self._both = [playback for playback in (self.playback, self._to_the_end) if playback]

    def running(self) -> list[Rollout]:
        """They are one attempt, so either stands for both."""
        return [each.trial.rollout for each in self._both if not each.trial.rollout.final][:1]

    def feed(self, batch: Batch, selected: Iterable[Arms]) -> None:
        self._violations += int(self.playback.violations(batch).sum())
        for playback, arms in product(self._both, selected):
            playback.feed(arms)

    def end(
        self, clock: float, variants: list[str], mostly_resends: bool
    ) -> tuple[Decision, list[Transition]]:
        for playback in self._both:
            playback.end(clock, variants, mostly_resends)
        deciding, decision = self.playback, self.playback.decision()
        if decision.verdict == "promote" and self._to_the_end:
            at_the_end = self._to_the_end.decision()
            if at_the_end.verdict in ("stop", "revert") or at_the_end.holds:
                deciding, decision = self._to_the_end, at_the_end
        if self._to_the_end:
            decision.eta = decision.monthly_cost = None
        if self._violations and decision.verdict == "promote":
            decision.reason += (
                f" But after that, a hard gate was broken by {self._violations:,} of its events. "
                "`antimode compare` judges the whole file."
            )
        return decision, deciding.trial.rollout.trail[1:]
