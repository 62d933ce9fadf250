"""What Argo Rollouts' `web` metric calls. Argo takes a reply without JSON for a success."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BeforeValidator, Field

from antimode.guard.control import NO_EVIDENCE, Answer, Call, Deploy, deploy_spec
from antimode.guard.spec import Name, Variant
from antimode.schema import Section
from antimode.web.dependencies import TheService

router = APIRouter(prefix="/v1")


def _unless_empty(given: Any) -> Any:
    """A template can leave an argument empty, but cannot leave it out."""
    return None if given == "" else given


class Measurement(Section):
    stage: Literal["start", "watch", "step", "last", "observe"]
    namespace: Name
    name: Name
    revision: Annotated[str, Field(max_length=100)]
    baseline: Variant
    canary: Variant
    step: Annotated[int, Field(ge=0)]
    weight: Annotated[
        Annotated[float, Field(gt=0, lt=100)] | None, BeforeValidator(_unless_empty)
    ] = None
    """In percent, as in `setWeight`."""


@router.post("/argo")
def measure(service: TheService, request: Measurement) -> Answer:
    stage, deploys = request.stage, service.deploys
    spec = deploy_spec(
        request.namespace,
        request.name,
        baseline=request.baseline,
        canary=request.canary,
        weight=request.weight and request.weight / 100,
        observe_only=stage == "observe",
    )
    gating = stage in ("step", "last")
    deploy = Deploy("Argo Rollouts", spec, request.revision, request.step if gating else None)
    if stage == "start":
        deploys.announce(deploy)
        return Answer(verdict="promote", reason="A new attempt begins at the first step.")

    def gate(call: Call) -> Answer:
        call.arrive(spec.weight, deploy.position)
        return call.ask(last=stage == "last")

    if answer := deploys.call(deploy, gate if gating else Call.verdict):
        return answer
    # Only a step knows that the canary has traffic. Before that, it would seem to be silent.
    if stage != "watch":
        deploys.begin(deploy)
    return NO_EVIDENCE
