"""Flagger's webhooks. It reads only the status, and takes a success for a yes to what it asked."""

import re
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field, SecretStr

from antimode.errors import InputError
from antimode.guard.control import NO_EVIDENCE, Answer, Call, Deploy, deploy_spec
from antimode.guard.spec import Name, Variant
from antimode.schema import Section, plain_errors
from antimode.web.dependencies import TheService

_MAX_BYTES = 64 << 10
_AT_ZERO = "Starting canary analysis for "
_ADVANCED = re.compile(r"Advance \S+ canary weight ([1-9]\d?)")


class _Credentials(BaseModel):
    token: SecretStr = SecretStr("")


class _Envelope(BaseModel):
    metadata: _Credentials = _Credentials()


class Metadata(Section):
    token: SecretStr | None = None
    baseline: Variant | None = None
    canary: Variant | None = None
    observe_only: bool = False
    check_weight: bool = True
    # Flagger adds these to an event.
    message: str = Field(default="", alias="eventMessage")
    severity: str = Field(default="", alias="eventType")
    timestamp: str = ""


class Payload(BaseModel):
    name: Name
    namespace: Name
    phase: str = ""
    checksum: Annotated[str, Field(min_length=1, max_length=100)]
    metadata: Metadata = Metadata()

    def deploy(self) -> Deploy:
        given = self.metadata
        spec = deploy_spec(
            self.namespace,
            self.name,
            baseline=given.baseline or f"{self.name}-primary",
            canary=given.canary or self.name,
            observe_only=given.observe_only,
        )
        return Deploy("Flagger", spec, self.checksum)


async def _payload(request: Request) -> Payload:
    """Flagger cannot send a header, so this body is read before its sender is known."""
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MAX_BYTES:
            raise HTTPException(413, f"the body is larger than {_MAX_BYTES >> 10} KiB")
    with plain_errors():
        given = _Envelope.model_validate_json(body).metadata.token.get_secret_value()
        if not request.app.state.credentials.admits_controller(given):
            raise HTTPException(401, "put the controller token in the webhook's metadata.token")
        return Payload.model_validate_json(body)


ThePayload = Annotated[Payload, Depends(_payload)]
# On the router, so that no route here can be left without the check of its token.
router = APIRouter(prefix="/v1/flagger", dependencies=[Depends(_payload)])


def _reply(answer: Answer, yes: Literal["promote", "revert"]) -> JSONResponse:
    return JSONResponse(answer.model_dump(), 200 if answer.verdict == yes else 409)


def _gated(payload: Payload) -> Deploy:
    if payload.metadata.observe_only:
        raise InputError("an observed rollout opens no gate: remove the confirm-* webhooks")
    return payload.deploy()


@router.post("/confirm-rollout")
def confirm_rollout(service: TheService, payload: ThePayload) -> Answer:
    """Starts no attempt, since the checksum here is still the last deploy's."""
    service.deploys.announce(_gated(payload))
    return Answer(verdict="promote", reason="A new attempt begins with the first traffic.")


@router.post("/confirm-traffic-increase")
def confirm_traffic_increase(service: TheService, payload: ThePayload) -> JSONResponse:
    def gate(call: Call) -> Answer:
        call.arrive(None)
        return call.ask(last=False)

    deploy = _gated(payload)
    if not (answer := service.deploys.call(deploy, gate)) and service.deploys.begin(deploy):
        answer = Answer(verdict="promote", reason="Evidence needs the first step's traffic.")
    return _reply(answer or NO_EVIDENCE, "promote")


@router.post("/confirm-promotion")
def confirm_promotion(service: TheService, payload: ThePayload) -> JSONResponse:
    deploy = _gated(payload)
    if not (answer := service.deploys.call(deploy, lambda call: call.ask(last=True))):
        service.deploys.begin(deploy)
    return _reply(answer or NO_EVIDENCE, "promote")


@router.post("/rollback")
def rollback(service: TheService, payload: ThePayload) -> JSONResponse:
    return _reply(service.deploys.call(payload.deploy(), Call.verdict) or NO_EVIDENCE, "revert")


@router.post("/post-rollout", status_code=202)
def post_rollout(service: TheService, payload: ThePayload) -> None:
    promoted = payload.phase == "Succeeded"
    why = "Flagger promoted it by itself." if promoted else "Flagger rolled it back by itself."
    service.deploys.call(payload.deploy(), lambda call: call.end(why, promoted))


@router.post("/event", status_code=202)
def event(service: TheService, payload: ThePayload) -> None:
    """Only events tell the weight. One that is lost costs time, and never grants a step."""
    deploy, given = payload.deploy(), payload.metadata
    if given.message.startswith(_AT_ZERO):
        service.deploys.announce(deploy)
    elif advanced := _ADVANCED.fullmatch(given.message):
        weight = int(advanced[1]) / 100 if given.check_weight else None
        if not service.deploys.begun(deploy):
            service.deploys.begin(deploy)
        service.deploys.call(deploy, lambda call: call.arrive(weight))
