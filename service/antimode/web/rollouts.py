"""Starting, reading and overriding rollouts, and the hook deliveries that follow from them."""

from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import AfterValidator, Field, StringConstraints

from antimode.guard.audit import Audit
from antimode.guard.config import Share
from antimode.guard.decision import Decision, VariantNotes
from antimode.guard.report.markdown import report
from antimode.guard.rollout import Override, RolloutSpec
from antimode.hooks.outbox import Delivery, DeliveryList
from antimode.schema import Section
from antimode.state.rollout_status import RolloutList, RolloutStatus
from antimode.state.tables import Attachments
from antimode.web.dependencies import TheService

router = APIRouter(prefix="/v1")
Actor = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1, max_length=100),
    # In the audit trail, "guard" means that the evidence decided.
    AfterValidator(lambda name: f"{name} (by hand)" if name.lower() == "guard" else name),
]


class StartRequest(RolloutSpec):
    variants: VariantNotes = {}
    offline: Decision | None = None


class OverrideRequest(Section):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    by: Actor = "user"


class WeightRequest(Section):
    weight: Annotated[Share, Field(lt=1)]
    by: Actor = "user"


@router.post("/rollouts", status_code=201)
def start_rollout(service: TheService, request: StartRequest) -> RolloutStatus:
    spec = RolloutSpec(**request.model_dump(include=set(RolloutSpec.model_fields)))
    attachments = Attachments(variants=request.variants, offline=request.offline)
    return service.rollouts.start(spec, attachments)


@router.get("/rollouts")
def list_rollouts(service: TheService) -> RolloutList:
    return RolloutList(rollouts=service.rollouts.summaries())


@router.get("/rollouts/{name}")
def get_rollout(service: TheService, name: str, attempt: int | None = None) -> RolloutStatus:
    return service.rollouts.get(name, attempt)


@router.get("/rollouts/{name}/report", response_class=PlainTextResponse)
def get_report(service: TheService, name: str, attempt: int | None = None) -> str:
    """The decision report, in Markdown."""
    status = service.rollouts.get(name, attempt)
    return report(status, status.transitions, status.offline)


@router.get("/rollouts/{name}/audit")
def get_audit(service: TheService, name: str, attempt: int | None = None) -> Audit:
    """The verdict, worked out again from the stored evidence."""
    return service.rollouts.audit(name, attempt)


@router.post("/rollouts/{name}/weight")
def declare_weight(service: TheService, name: str, request: WeightRequest) -> RolloutStatus:
    """Tell the guard that the canary's share of traffic has been changed."""
    return service.rollouts.declare_weight(name, request.weight, request.by)


@router.post("/rollouts/{name}/restart", status_code=201)
def restart_rollout(service: TheService, name: str) -> RolloutStatus:
    """A new attempt in place of a stopped one, from the weight that it has."""
    return service.rollouts.restart(name)


@router.post("/rollouts/{name}/{action}")
def override(
    service: TheService, name: str, action: Override, request: OverrideRequest
) -> RolloutStatus:
    return service.rollouts.override(name, action, request.reason, request.by)


@router.get("/deliveries")
def list_deliveries(service: TheService, subject: str | None = None) -> DeliveryList:
    return DeliveryList(deliveries=service.outbox.deliveries(subject))


@router.post("/deliveries/{delivery_id}/retry")
def retry_delivery(service: TheService, delivery_id: str) -> Delivery:
    delivery = service.outbox.retry(delivery_id)
    service.wake_hooks()
    return delivery
