"""Starting an attempt at a rollout."""

import uuid
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from antimode.backends.store import Change, Store, transact
from antimode.config import Config
from antimode.errors import ConflictError, InputError
from antimode.events.features import DERIVED
from antimode.guard.decision import Decision
from antimode.guard.release import Version
from antimode.guard.report.wording import expected
from antimode.guard.rollout import Control, Rollout
from antimode.guard.spec import Payloads, RolloutSpec
from antimode.guard.trial import Trial
from antimode.guard.trial_state import View
from antimode.hooks.outbox import Outbox
from antimode.monitor.discovery.sample import Sampled
from antimode.rollouts import admission
from antimode.rollouts.history import ReadSample, begin_trial
from antimode.rollouts.releases import ANY_NAME
from antimode.rollouts.status import RolloutStatus, subject_of
from antimode.rollouts.store import MAX_RUNNING, Rollouts
from antimode.rollouts.withheld import withhold_audiences
from antimode.state.tables import EVIDENCE, LABELS, Attachments, StoredEvidence


class Restart(NamedTuple):
    """Who asked for a new attempt in place of a stopped one, and why."""

    stopped_id: str
    reason: str
    by: str

    @property
    def sentence(self) -> str:
        return f"Restart by {self.by}" + f": {self.reason.rstrip('.')}" * bool(self.reason) + "."


class Starts:
    def __init__(
        self,
        store: Store,
        config: Config,
        rollouts: Rollouts,
        outbox: Outbox,
        read_sample: ReadSample,
    ) -> None:
        self._store, self._config, self._rollouts, self._outbox = store, config, rollouts, outbox
        self._releases, self._read_sample = rollouts.releases, read_sample

    def trial_of(self, rollout: Rollout) -> Trial:
        """The trial with which it would begin. Nothing is stored."""
        return begin_trial(self._store, self._config, rollout, self._read_sample)

    def start(
        self,
        spec: RolloutSpec,
        attachments: Attachments | None = None,
        control: Control | None = None,
        restart: Restart | None = None,
        force: bool = False,
        by: str = "user",
    ) -> RolloutStatus:
        """A new attempt. One of that name that still runs must be one that it may replace."""
        attached, in_place_of = attachments or Attachments(), restart and restart.stopped_id
        self._check_offline(attached.offline)
        if attached.offline:
            # Its cases may quote answers, which the store must not hold.
            attached.offline.cases = []

        def attempt(change: Change) -> Rollout:
            self._rollouts.take_turn(change)
            attempts, now = self._rollouts.attempts(), self._store.now()
            earlier = [rollout for rollout in attempts if rollout.spec.name == spec.name]
            running = [rollout for rollout in earlier if not rollout.final]
            self._check_room(running, in_place_of)
            release, payloads = self._releases.held(change, spec.name), attached.config
            if release.live and release.live.variant == spec.baseline and not payloads.baseline:
                payloads = payloads.model_copy(update={"baseline": release.live.config or None})
            promoted = release.promotion.attempt if release.promotion else 0
            number = max([promoted, *(rollout.attempt for rollout in earlier)]) + 1
            identity = f"{spec.name}.{number}.{uuid.uuid4().hex[:12]}"
            rollout = Rollout.begin(identity, spec, self._config.plan, now, number)
            rollout.control = control
            seen = sorted(LABELS.read(self._store).variants(now - 3600).values())
            sample: Sequence[Sampled] = []
            if in_place_of:
                rollout.forced, rollout.inherited = running[0].forced, running[0].audiences
                rollout.withheld, rollout.erased = running[0].withheld, running[0].erased
            else:
                self._check_hooks(rollout, attempts, force)
                rollout.forced = not control and self._is_forced(spec, payloads, seen, force)
                if rollout.forced and not release.live:
                    self._keep_served(change, spec.name, seen)
                if rollout.named_audiences and not force:
                    sample = self._read_sample(now - 3600, now + 1)
                    attributes = {name for event in sample for name in event.features}
                    admission.refuse_misspelt(rollout.named_audiences, attributes - DERIVED.keys())
            withhold_audiences(rollout)
            start = rollout.trail[0]
            start.by = by
            for audience in admission.unmet_audiences(rollout, sample):
                start.reason += f" Warning: no sampled event is in {audience}. Check its spelling."
            if restart:
                start.by, start.reason = restart.by, f"{restart.sentence} {start.reason}"
            if running and admission.one_way_hooks(running[0], "resume", self._config.hooks):
                start.reason += f" Deploy {spec.canary} again: a hook undid it after the restore."
            decision = self._begin_evidence(change, rollout, seen)
            decision.add_to_manifest(attached.variants)
            # After the slow part: each look rewrites the old attempt, and would undo this change.
            for superseded in running:
                self._supersede(change, superseded.id, restart, rollout)
            # An observed attempt's flag outlasts its end, but not the next start.
            for observed in (each for each in earlier if each.final and each.erased):
                with self._rollouts.editing(change, observed.id) as (ended, _):
                    ended.drop_erased()
            kept = attached.model_copy(update={"config": payloads})
            self._rollouts.add(change, rollout, decision, kept)
            self._rollouts.delete_old(change, attempts)
            return rollout

        rollout = transact(self._store, attempt)
        self._rollouts.on_change()
        return self._rollouts.status(rollout)

    def restart(self, name: str, reason: str = "", by: str = "user") -> RolloutStatus:
        """A new attempt under today's rubric, at the weight of a stopped or unpromotable one."""
        stopped = self._rollouts.latest(name)
        stopped.must_be_running()
        if not stopped.can_restart:
            raise ConflictError(f"rollout '{name}' is not stopped")
        deliveries = self._outbox.deliveries(subject_of(stopped))
        admission.refuse_waiting_withdrawal(deliveries, self._config.hooks)
        attached = self._rollouts.attachments(stopped.id).model_copy(update={"offline": None})
        control = stopped.control and stopped.control.model_copy(update={"pass_taken": False})
        return self.start(stopped.remainder, attached, control, Restart(stopped.id, reason, by))

    def _begin_evidence(self, change: Change, rollout: Rollout, seen: list[str]) -> Decision:
        trial, now = self.trial_of(rollout), rollout.started
        decision = trial.decision(View(now, now, variants=seen))
        if decision.eta:
            rollout.trail[0].reason += f" {expected(decision.eta.timestamp() - now)}"
        EVIDENCE.put(change, rollout.id, StoredEvidence(trial.state, {}, []))
        return decision

    def _check_room(self, running: list[Rollout], in_place_of: str | None) -> None:
        """`running` are the attempts of the same name."""
        if in_place_of and [rollout.id for rollout in running] != [in_place_of]:
            raise ConflictError(f"attempt {in_place_of} has just ended")
        for rollout in running:
            _check_replaceable(rollout, asked=bool(in_place_of))
        if len(self._rollouts.running_ids()) - len(running) >= MAX_RUNNING:
            raise ConflictError(f"{MAX_RUNNING} rollouts are running, which is the limit")

    def _check_hooks(self, new: Rollout, attempts: list[Rollout], force: bool) -> None:
        spec, hooks = new.spec, self._config.hooks
        others = [r for r in attempts if not r.final and r.spec.name != spec.name]
        admission.refuse_shared_undo(spec, others, hooks)
        # A controller has deployed already, so a refusal would protect nothing.
        if not (force or new.control):
            ours = [rollout for rollout in attempts if rollout.spec.name == spec.name]
            for last in sorted(ours, key=lambda rollout: rollout.last_changed)[-1:]:
                admission.refuse_undelivered_revert(
                    self._outbox.deliveries(subject_of(last)), hooks
                )

    def _is_forced(
        self, spec: RolloutSpec, payloads: Payloads, seen: list[str], force: bool
    ) -> bool:
        """Where the flag moves the traffic, a baseline that is not being served needs `force`."""
        defaults, release = self._releases.defaults_of(spec.name), self._releases.get(spec.name)
        reads_flags = self._releases.defaults_of(ANY_NAME) is not None
        may_be_flag = spec.steps or payloads.baseline or payloads.canary or reads_flags
        if defaults is None and (release.by_controller or not may_be_flag):
            return False
        if (why := admission.other_baseline(spec, payloads, release, defaults, seen)) and not force:
            raise admission.ForceableError(f"baseline: {why}. {admission.FORCE}")
        return why is not None

    def _keep_served(self, change: Change, name: str, seen: list[str]) -> None:
        """What users had before a forced start is live, so that a rollback can go back to it."""
        if len(served := self._releases.defaults_of(name) or seen) == 1:
            release = self._releases.held(change, name)
            self._releases.put(change, name, replace(release, live=Version(served[0])))

    def _supersede(
        self, change: Change, rollout_id: str, restart: Restart | None, new: Rollout
    ) -> None:
        with self._rollouts.editing(change, rollout_id) as (rollout, decision):
            _check_replaceable(rollout, asked=bool(restart))
            rollout.superseded = True
            reason = "Replaced by a new attempt, which has taken over its traffic."
            if restart:
                reason += f" {restart.sentence}"
            # Hooks hear that the stop is lifted, and at which weight the traffic goes on.
            rollout.weights.append((now := self._store.now(), new.weight))
            rollout.record("revert", reason, now, new.trail[0].by, decision.canary_units)

    def _check_offline(self, offline: Decision | None) -> None:
        ours = self._config.plan.fingerprint
        theirs = offline.manifest.rubric if offline and offline.manifest else None
        if offline and theirs != ours:
            raise InputError(
                f"offline: that result was scored with rubric {theirs}, and the service scores "
                f"with {ours}. Run `antimode compare` again with the service's rubric"
            )


def _check_replaceable(rollout: Rollout, asked: bool) -> None:
    if rollout.final:
        raise ConflictError(f"attempt {rollout.id} has just ended")
    if not (rollout.needs_new_attempt or (asked and rollout.can_restart)):
        raise ConflictError(
            f"rollout '{rollout.spec.name}' is still running; revert or promote it first"
        )
