"""What is refused because it would move users by surprise, or be at odds with what hooks do."""

import difflib
from collections.abc import Collection, Sequence

from antimode.errors import ConflictError
from antimode.events.owners import hashes_sought
from antimode.guard.release import Release
from antimode.guard.report.wording import listed
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads, RolloutSpec
from antimode.hooks.config import Hooks
from antimode.hooks.outbox import Delivery
from antimode.monitor.discovery.sample import Sampled

FORCE = "`--force` starts it anyway"


class ForceableError(ConflictError):
    """A refusal that `force` overrules."""


class RevertUnderWayError(ForceableError):
    """The last attempt's revert is on its way to a hook, and nothing has failed yet."""


def other_baseline(
    spec: RolloutSpec,
    payloads: Payloads,
    release: Release,
    defaults: list[str] | None,
    seen: Sequence[str],
) -> str | None:
    """How the baseline differs from what users get now, if it is known to.

    `defaults` are what applications serve without the flag. `seen` are recent events' variants.
    """
    if live := release.live:
        if live.variant != spec.baseline:
            return (
                f"{live.variant} is live, and everyone would leave it for {spec.baseline} at once"
            )
        if live.config and payloads.baseline != live.config:
            return (
                f"{live.variant} is live with another payload, which everyone would leave at once"
            )
    elif defaults and spec.baseline not in defaults:
        return f"the application serves {' and '.join(defaults)}, not {spec.baseline}"
    elif defaults == [] and seen and spec.baseline not in seen:
        return f"recent events have the variants {listed(seen, 10)}, and none has {spec.baseline}"
    return None


def refuse_misspelt(audiences: Sequence[str], attributes: Collection[str]) -> None:
    """`attributes` are those of recent events. One that is unlike them all may be yet to come."""
    known = {name.casefold() for name in (*attributes, "unit")}
    for audience in audiences:
        name = audience.partition("=")[0].casefold()
        if name not in known and (near := difflib.get_close_matches(name, known, 1, 0.75)):
            raise ForceableError(
                f"{audience}: no recent event has the attribute '{name}', and some have "
                f"'{near[0]}'. {FORCE}"
            )


def unmet_audiences(rollout: Rollout, sample: Sequence[Sampled]) -> list[str]:
    """Those that no sampled event is in. Its hashes also tell of values too private to keep."""
    seen = {owner for event in sample for owner in event.fingerprints}
    named = [*rollout.spec.invited, *rollout.spec.excepted]
    return [
        audience
        for audience, clear in zip(named, rollout.in_clear(named), strict=True)
        if sample and seen.isdisjoint(hashes_sought(*clear.split("=", 1)))
    ]


def refuse_shared_undo(spec: RolloutSpec, others: Sequence[Rollout], hooks: Hooks) -> None:
    """`others` are the running rollouts of other names."""
    for hook in hooks:
        if hook.type == "command" and "revert" in hook.events and not hook.rollouts:
            heard = [
                s for s in (spec, *(r.spec for r in others)) if hook.observed or not s.observe_only
            ]
            if spec in heard[:1] and heard[1:]:
                raise ConflictError(
                    f"rollout '{heard[1].name}' is running, and the command hook {hook.identity} "
                    "would run on a revert of either. Give that hook `rollouts: [NAME]`, or "
                    "`rollouts: ['*']` if it is meant for all"
                )


def refuse_undelivered_revert(deliveries: Sequence[Delivery], hooks: Hooks) -> None:
    """`deliveries` are the last attempt's. Its revert could still come, and undo the new deploy."""
    for delivery in _undelivered_reverts(deliveries, hooks):
        refusal = ForceableError if delivery.last_error else RevertUnderWayError
        raise refusal(
            f"the last attempt's revert has not reached the hook {delivery.hook}, and could "
            f"still undo this one. See `antimode hooks list`; {FORCE}"
        )


def refuse_waiting_withdrawal(deliveries: Sequence[Delivery], hooks: Hooks) -> None:
    """`deliveries` are a stopped attempt's, for which only a restore sends a revert."""
    for delivery in _undelivered_reverts(deliveries, hooks):
        if delivery.state != "failed":
            raise ConflictError(
                f"the restore's revert has not reached the hook {delivery.hook}, and could still "
                "undo a new attempt. See `antimode hooks list`"
            )


def one_way_hooks(rollout: Rollout, action: str, hooks: Hooks) -> list[str]:
    """Those that took a withdrawn canary's traffic, and would not hear this action give it back."""
    if not (rollout.withdrawn and rollout.hooks_move_traffic and action in ("resume", "promote")):
        return []
    return [
        h.identity for h in hooks if h.undoes_without(action) and h.follows([rollout.spec.name])
    ]


def refuse_untold_return(rollout: Rollout, action: str, hooks: Hooks) -> None:
    """The record would claim traffic that the canary lacks. A new attempt awaits its deploy."""
    if untold := one_way_hooks(rollout, action, hooks):
        raise ConflictError(
            f"after the restore, {listed(untold)} was told to take the canary's traffic away, and "
            f"does not hear `{action}`. Run `antimode rollout restart {rollout.spec.name}`, and "
            f"deploy {rollout.spec.canary} as at a first start"
        )


def _undelivered_reverts(deliveries: Sequence[Delivery], hooks: Hooks) -> list[Delivery]:
    acting = {hook.identity for hook in hooks if hook.type in ("webhook", "command")}
    return [
        d for d in deliveries if d.event == "revert" and d.hook in acting and not d.delivered_at
    ]
