"""Starting, reading and overriding rollouts, and the hook deliveries that follow from them."""

import time
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BeforeValidator, Field, StringConstraints

from antimode.guard.audit import Audit
from antimode.guard.config import Share
from antimode.guard.decision import Decision, VariantNotes
from antimode.guard.ramp import Audience
from antimode.guard.report.markdown import report
from antimode.guard.rollout import Override
from antimode.guard.spec import Payloads, RolloutSpec, Variant
from antimode.hooks.outbox import Delivery, DeliveryList
from antimode.rollouts.admission import RevertUnderWayError
from antimode.rollouts.status import Forgotten, RolloutList, RolloutStatus
from antimode.schema import Section, listed, plain_errors
from antimode.state.tables import Attachments
from antimode.web.dependencies import Actor, TheService
from antimode.web.readers import TheReader

router = APIRouter(prefix="/v1")
_WAITS_FOR_A_HOOK = 12
TypedName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
"""It counts only where the caller has no name of their own."""


class StartRequest(RolloutSpec):
    baseline: Variant = ""
    """Unless given, it is what the name's users get now."""
    excepted: Annotated[list[Audience], BeforeValidator(listed)] = Field(
        [], alias="except", max_length=100
    )
    config: Payloads = Payloads()
    force: bool = False
    variants: VariantNotes = {}
    offline: Decision | None = None


class ActorRequest(Section):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, max_length=1000)] = ""
    by: TypedName = "user"


class OverrideRequest(ActorRequest):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]


class WeightRequest(Section):
    weight: Annotated[Share, Field(lt=1)]
    by: TypedName = "user"


def spec_of(service: TheService, request: StartRequest) -> RolloutSpec:
    baseline = request.baseline or service.rollouts.releases.served(request.name)
    given = request.model_dump(include=set(RolloutSpec.model_fields)) | {"baseline": baseline}
    with plain_errors():
        return RolloutSpec(**given)


@router.post("/rollouts", status_code=201)
def start_rollout(service: TheService, actor: Actor, request: StartRequest) -> RolloutStatus:
    started = _start(service, request, actor.in_trail("user"))
    actor.did("start", started.name, started.arms + " It was forced." * request.force)
    return _for_an_operator(service, started)


def _for_an_operator(service: TheService, status: RolloutStatus) -> RolloutStatus:
    return service.rollouts.revealed(status)


def _start(service: TheService, request: StartRequest, by: str) -> RolloutStatus:
    spec = spec_of(service, request)
    notes = {variant or spec.baseline: notes for variant, notes in request.variants.items()}
    attached = Attachments(variants=notes, offline=request.offline, config=request.config)
    # A script that reverts and starts again must not fail because it was quicker than a hook.
    for _ in range(_WAITS_FOR_A_HOOK):
        with suppress(RevertUnderWayError):
            return service.starts.start(spec, attached, force=request.force, by=by)
        time.sleep(0.25)
    return service.starts.start(spec, attached, force=request.force, by=by)


@router.get("/rollouts")
def list_rollouts(service: TheService, reader: TheReader) -> RolloutList:
    return RolloutList(rollouts=reader.rollouts(), live=service.rollouts.live())


@router.get("/rollouts/{name}")
def get_rollout(
    service: TheService, reader: TheReader, name: str, attempt: int | None = None
) -> RolloutStatus:
    return reader.rollout(service.rollouts.get(name, attempt))


@router.get("/rollouts/{name}/report", response_class=PlainTextResponse)
def get_report(
    service: TheService, reader: TheReader, name: str, attempt: int | None = None
) -> str:
    """The decision report, in Markdown."""
    status = reader.rollout(service.rollouts.get(name, attempt))
    return report(status, status.transitions, status.offline)


@router.get("/rollouts/{name}/audit")
def get_audit(service: TheService, name: str, attempt: int | None = None) -> Audit:
    """The verdict, worked out again from the stored evidence."""
    return service.rollouts.audit(name, attempt)


@router.post("/rollouts/{name}/weight")
def declare_weight(
    service: TheService, actor: Actor, name: str, request: WeightRequest
) -> RolloutStatus:
    """Tell the guard that the canary's share of traffic has been changed."""
    status = service.rollouts.declare_weight(name, request.weight, actor.in_trail(request.by))
    actor.did("weight", name, f"{request.weight:.1%}")
    return _for_an_operator(service, status)


@router.post("/rollouts/{name}/restart", status_code=201)
def restart_rollout(
    service: TheService, actor: Actor, name: str, request: ActorRequest | None = None
) -> RolloutStatus:
    """A new attempt in place of a stopped one, from the weight that it has."""
    request = request or ActorRequest()
    started = service.starts.restart(name, request.reason, actor.in_trail(request.by))
    actor.did("restart", name, request.reason)
    return _for_an_operator(service, started)


@router.post("/rollouts/{name}/rollback")
def roll_back(
    service: TheService,
    actor: Actor,
    name: str,
    request: OverrideRequest,
    attempt: int | None = None,
) -> RolloutStatus:
    """Make the variant before the last promotion live again. Gives that promotion's attempt.

    With `attempt`, it is refused if the last promotion is another's.
    """
    undone = service.rollbacks.roll_back(name, request.reason, actor.in_trail(request.by), attempt)
    actor.did("rollback", name, request.reason)
    return _for_an_operator(service, service.rollouts.get(name, undone))


@router.post("/rollouts/{name}/forget")
def forget(
    service: TheService, actor: Actor, name: str, request: ActorRequest | None = None
) -> Forgotten:
    """Hand the choice of a variant back to the application."""
    request = request or ActorRequest()
    service.rollbacks.forget(name, request.reason, actor.in_trail(request.by))
    actor.did("forget", name, request.reason)
    return Forgotten(name=name)


@router.post("/rollouts/{name}/{action}")
def override(
    service: TheService, actor: Actor, name: str, action: Override, request: OverrideRequest
) -> RolloutStatus:
    status = service.rollouts.override(name, action, request.reason, actor.in_trail(request.by))
    actor.did(action, name, request.reason)
    return _for_an_operator(service, status)


@router.get("/deliveries")
def list_deliveries(service: TheService, subject: str | None = None) -> DeliveryList:
    return DeliveryList(deliveries=service.outbox.deliveries(subject))


@router.post("/deliveries/{delivery_id}/retry")
def retry_delivery(service: TheService, actor: Actor, delivery_id: str) -> Delivery:
    delivery = service.outbox.retry(delivery_id)
    service.wake_hooks()
    actor.did("retry", delivery.id, f"{delivery.event} to {delivery.hook}")
    return delivery
