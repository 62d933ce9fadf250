"""The service's engine on a file, with event time for its clock."""

import math
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count, product

from pydantic import ValidationError

from antimode.backends.memory import MemoryStore
from antimode.backends.store import Change
from antimode.config import Config
from antimode.engine.fold import Fold
from antimode.engine.sampler import Sampler
from antimode.errors import InputError
from antimode.garbage import collecting_seldom
from antimode.guard.decision import Decision, Transition, VariantNotes
from antimode.guard.rollout import Control, Rollout, RolloutSpec
from antimode.monitor.alert import Alert
from antimode.offline.alerts import ReplayWatch
from antimode.offline.files import Events, Source
from antimode.offline.playback import Playback
from antimode.offline.spool import Spool, batches
from antimode.rubric.batch import columns_of
from antimode.schema import explain


class Replay(Decision):
    transitions: list[Transition] = []
    alerts: list[Alert] = []
    events: int = 0
    """Counted, so without resends."""
    resends: int = 0


@collecting_seldom()
def replay(
    events: Events,
    config: Config,
    baseline: str | None = None,
    canary: str | None = None,
    *,
    weight: float | None = None,
    mirror: float | None = None,
    deadline: float | str | None = None,
    variants: VariantNotes | None = None,
) -> Replay:
    """Verdicts and alerts as the service would have reached them."""
    spec = _spec(baseline, canary, weight=weight, mirror=mirror, deadline=deadline)
    source = Source(events, config)
    sampler, rows = Sampler(config), count()
    scored = source.scored(lambda event: sampler.features(event, event.time or next(rows)))
    with closing(Spool(scored)) as spool:
        now = min(spool.first_seen.values())
        store = MemoryStore(lambda: now)
        fold, watch = Fold(store, config, store.now), ReplayWatch(store, config, now)
        playbacks = [*_playbacks(spec, config, spool)]
        rollouts = [playback.trial.rollout for playback in playbacks]
        counted = resends = violations = 0
        for number, records in enumerate(batches(spool)):
            change, read = Change(), columns_of(records, str(number))
            now, ended = (read.time + read.duration)[[0, -1]].tolist()
            running = [rollout for rollout in rollouts if not rollout.final][:1]
            folded = fold.add(change, number, read, ended, running)
            store.commit(change)
            batch = folded.counted.batch
            counted, resends = counted + len(batch), resends + len(read) - len(batch)
            violations += sum(int(first.violations(batch).sum()) for first in playbacks[:1])
            for playback, arms in product(playbacks, folded.arms):
                playback.feed(arms)
            watch.feed(batch, rollouts[:1])
    alerts = watch.finish(rollouts[:1])
    if not playbacks:
        reason = f"Replayed {counted:,} events with no rollout."
        return Replay(verdict=None, reason=reason, alerts=alerts, events=counted, resends=resends)
    for playback in playbacks:
        playback.end(ended, sorted(spool.first_seen), resends > counted)
    playback, decision = playbacks[0], playbacks[0].decision()
    if decision.verdict == "promote":
        at_the_end = playbacks[-1].decision()
        if at_the_end.verdict in ("stop", "revert") or at_the_end.holds:
            playback, decision = playbacks[-1], at_the_end
    if violations and decision.verdict == "promote":
        decision.reason += (
            f" But after that, a hard gate was broken by {violations:,} of its events. "
            "`antimode compare` judges the whole file."
        )
    decision.add_to_manifest(variants, source.data_hash)
    transitions = playback.trial.rollout.trail[1:]
    return Replay(
        **dict(decision), transitions=transitions, alerts=alerts, events=counted, resends=resends
    )


def _spec(baseline: str | None, canary: str | None, **declared: object) -> RolloutSpec | None:
    if baseline is None and canary is None:
        return None
    if baseline is None or canary is None:
        raise InputError("give both a baseline and a canary, or neither")
    try:
        return RolloutSpec.model_validate(
            {"name": "replay", "baseline": baseline, "canary": canary, **declared}
        )
    except ValidationError as error:
        raise InputError(explain(error.errors())) from None


def _playbacks(spec: RolloutSpec | None, config: Config, spool: Spool) -> Iterator[Playback]:
    """The rollout starts just before the canary's first event, since a log may reach further back.

    Rows without times may be sorted by topic. A second rollout then sees them all, under a
    controller that never promotes, and a promotion stands only if it finds nothing against it.
    """
    if spec is None:
        return
    first_seen, untimed = spool.first_seen, 2 * spool.untimed > spool.events
    plan = config.plan.untimed() if untimed else config.plan
    appeared = first_seen.get(spec.canary, -math.inf) - config.guard.lateness
    begin = partial(Rollout.begin, "replay", spec, plan, max(min(first_seen.values()), appeared))
    yield Playback(begin())
    if untimed:
        whole = begin()
        whole.control = Control(controller="replay", revision="")
        yield Playback(whole, growth=0.2)
