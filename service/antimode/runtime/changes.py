"""What a change of configuration would disturb in a running application."""

from pydantic import BaseModel

from antimode.guard.plan import Plan
from antimode.runtime.service import Service


class RolloutEffect(BaseModel):
    name: str
    stopped_by: list[str]
    """The criteria and slices that it checks, and that are changed or gone."""
    new_gates: list[str]


class AlertEffect(BaseModel):
    id: str
    title: str
    lost: str
    """Its criterion or its slice, which is changed or gone."""


class Effects(BaseModel):
    name: str
    rollouts: list[RolloutEffect] = []
    alerts: list[AlertEffect] = []
    relearned: list[str] = []
    """Changed criteria, whose history no longer serves as a reference for alerts."""


def effects_of(plan: Plan, service: Service) -> Effects:
    present, effects = service.config.plan, Effects(name=service.config.name)
    gates = {plan.scales[c].name for c in plan.gates} - {
        present.scales[c].name for c in present.gates
    }
    for rollout in service.rollouts.running():
        stopped_by = rollout.plan.lacking_in(plan)
        if stopped_by or gates:
            name = rollout.spec.name
            effects.rollouts.append(
                RolloutEffect(name=name, stopped_by=stopped_by, new_gates=sorted(gates))
            )
    kept = zip(present.scales, present.columns_in(plan), strict=True)
    criteria = [scale.name for scale, column in kept if column is None]
    effects.relearned = [scale.name for scale in plan.scales if scale.name in criteria]
    dimensions = [name for name in present.dimensions if name not in plan.dimensions]
    for alert in service.alerts.all():
        lost = [name for name in criteria if name == (alert.metric or "").partition(".")[0]]
        lost += [name for name in dimensions if name == alert.slice.partition("=")[0]]
        if lost and alert.state == "firing":
            effects.alerts.append(AlertEffect(id=alert.id, title=alert.title, lost=lost[0]))
    return effects
