"""Verdicts and checks of the rollouts that run, and of those that ended lately."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import Metric

from antimode.events.slices import ALL
from antimode.guard.cause import BLINDING
from antimode.guard.decision import Decision, State, Verdict
from antimode.guard.rollout import Rollout
from antimode.rollouts.store import MAX_RUNNING, Rollouts
from antimode.web.metrics.families import gauge

MAX_SLICE_CHECKS = 40
_EXPORTED_AFTER_END = 3600
_GAUGES = {
    "weight_ratio": "The share of units that the canary should be getting.",
    "step": "Steps passed in this attempt.",
    "canary_units": "Canary units that are evidence.",
    "blind": "1 while events are missing or unusable, so that the guard cannot judge the rollout.",
    "last_look_timestamp_seconds": "When the guard last looked at a running rollout.",
}
_CHECK_GAUGES = {
    "baseline": "The baseline's value, in the metric's own units.",
    "canary": "The canary's value.",
    "difference": "Canary minus baseline.",
    "interval_low": "The lower end of the difference's interval.",
    "interval_high": "The upper end of the difference's interval.",
    "tolerance": "The difference at which harm stops being acceptable.",
}


def rollout_metrics(rollouts: Rollouts, now: float) -> Iterator[Metric]:
    ranked = sorted(rollouts.current(), key=lambda r: (r.final, -r.last_changed))
    since = now - _EXPORTED_AFTER_END
    exported = [
        (rollout, rollouts.decision(rollout.id))
        for rollout in ranked[: 2 * MAX_RUNNING]
        if not rollout.final or rollout.last_changed > since
    ]
    yield from _verdicts(exported)
    yield from _checks(exported)


def _verdicts(exported: list[tuple[Rollout, Decision]]) -> list[Metric]:
    about = "baseline", "canary", "observe_only"
    info = gauge("rollout_info", "The arms of the latest attempt.", "rollout", *about)
    verdicts = gauge("rollout_verdict", "1 for the present verdict.", "rollout", "verdict")
    gauges = {name: gauge(f"rollout_{name}", text, "rollout") for name, text in _GAUGES.items()}
    for rollout, decision in exported:
        spec, running = rollout.spec, not rollout.final
        info.add_metric([spec.name, spec.baseline, spec.canary, str(spec.observe_only).lower()], 1)
        for verdict in get_args(Verdict):
            verdicts.add_metric([spec.name, verdict], rollout.verdict == verdict)
        blinding = {cause for cause in rollout.causes if cause.kind in BLINDING}
        values = {
            "weight_ratio": rollout.weights[-1][1] if spec.observe_only else rollout.weight,
            "step": rollout.step,
            "canary_units": decision.canary_units,
            "blind": bool(running and (rollout.interruption or blinding - set(rollout.accepted))),
            "last_look_timestamp_seconds": (rollout.looked or rollout.started) if running else None,
        }
        for name, value in values.items():
            if value is not None:
                gauges[name].add_metric([spec.name], value)
    return [info, verdicts, *gauges.values()]


def _checks(exported: list[tuple[Rollout, Decision]]) -> list[Metric]:
    about = "rollout", "metric", "slice"
    tally = gauge("rollout_checks", "Checks in each state, over all slices.", "rollout", "state")
    states = gauge("check_state", "1 for the check's present state.", *about, "state")
    gauges = {name: gauge(f"check_{name}", text, *about) for name, text in _CHECK_GAUGES.items()}
    for rollout, decision in exported:
        counted = Counter(check.state for check in decision.checks)
        for state in get_args(State):
            tally.add_metric([rollout.spec.name, state], counted[state])
        overall = [check for check in decision.checks if check.slice == ALL]
        worst = [check for check in decision.checks if check.slice != ALL][:MAX_SLICE_CHECKS]
        for check in overall + worst:
            labels = [rollout.spec.name, check.metric, check.slice]
            states.add_metric([*labels, check.state], 1)
            low, high = check.interval or (None, None)
            values = dict(check) | {"interval_low": low, "interval_high": high}
            for name, family in gauges.items():
                if (value := values[name]) is not None:
                    family.add_metric(labels, value)
    return [tally, states, *gauges.values()]
