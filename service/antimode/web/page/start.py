"""The form that starts a rollout, and what it says beforehand."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastapi import APIRouter, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict

from antimode.errors import InputError
from antimode.guard.health.absence import NOT_MIRRORED
from antimode.guard.report.wording import expected, listed
from antimode.guard.rollout import Rollout
from antimode.guard.trial_state import View
from antimode.rollouts.admission import FORCE, ForceableError
from antimode.rollouts.payloads import parse_payload
from antimode.runtime.service import Service
from antimode.schema import format_duration, plain_errors
from antimode.web.dependencies import Actor, TheService
from antimode.web.page.responses import PageRoute
from antimode.web.page.standing import name_of
from antimode.web.page.words import percent
from antimode.web.rollouts import StartRequest, spec_of, start_rollout

USUAL_STEPS = "shadow, 50%, 95%:1d, 100%"
_JSON = re.compile(r'\{\s*"')
_BARE_NUMBER = re.compile(r"\d+\.?\d*|\.\d+")
_SPACE_BETWEEN_STEPS = re.compile(r"(?:(?<=%)|(?<=shadow))\s+(?=\d)")

views = APIRouter(route_class=PageRoute)


class StartForm(BaseModel):
    """The fields as they were typed."""

    model_config = ConfigDict(str_strip_whitespace=True, extra="forbid")

    name: str = ""
    baseline: str = ""
    canary: str = ""
    steps: str = ""
    weight: str = ""
    excepted: str = ""
    deadline: str = ""
    baseline_payload: str = ""
    canary_payload: str = ""
    auto_revert: bool = True
    observe_only: bool = False
    force: bool = False

    def given(self) -> dict[str, Any]:
        """The form's fields, as the API takes them."""
        if self.steps and self.weight:
            raise InputError("give steps or one weight: clear the other")
        payloads = {"baseline": self.baseline_payload, "canary": self.canary_payload}
        typed = self.model_dump(include={"name", "baseline", "canary"}) | {
            "steps": [*_steps_in(self.steps)],
            "weight": _as_share("weight", self.weight),
            "except": _parts(self.excepted),
            "deadline": _as_duration("deadline", self.deadline),
            "config": {arm: _payload(arm, text) for arm, text in payloads.items() if text},
        }
        choices = self.model_dump(include={"auto_revert", "observe_only", "force"})
        return {field: value for field, value in typed.items() if value} | choices


def _parts(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def _steps_in(text: str) -> Iterator[str]:
    for part in _parts(text):
        if "=" in part:
            yield part
            continue
        for step in _SPACE_BETWEEN_STEPS.split(part):
            share, _, lasts = step.partition(":")
            _as_share("steps", share.strip())
            _as_duration("steps", lasts.strip())
            yield step


def _as_share(field: str, text: str) -> str:
    if _BARE_NUMBER.fullmatch(text) and float(text) > 1:
        raise InputError(f"{field}: {text} needs its unit, as in {text}%")
    return text


def _as_duration(field: str, text: str) -> str:
    """The API would take a bare number for seconds, which nobody means here."""
    if _BARE_NUMBER.fullmatch(text):
        raise InputError(f"{field}: {text} needs its unit, as in {text}m, {text}h or {text}d")
    return text


def _payload(arm: str, text: str) -> Any:
    with plain_errors(f"the {arm}'s payload"):
        return parse_payload(text.encode(errors="replace"), is_json=bool(_JSON.match(text)))


def _request(given: dict[str, Any]) -> StartRequest:
    with plain_errors():
        return StartRequest.model_validate(given)


class Line(NamedTuple):
    text: str
    warns: bool = False


@views.post("/rollouts", status_code=201)
def start(service: TheService, actor: Actor, form: StartForm) -> Response:
    try:
        started = start_rollout(service, actor, _request(form.given()))
    except ForceableError as error:
        # A button takes the place of the command's option.
        detail = str(error).removesuffix(FORCE).rstrip(".; ")
        return JSONResponse({"detail": detail, "forceable": True}, 409)
    return JSONResponse({"view": f"rollouts/{started.name}?attempt={started.attempt}"}, 201)


@views.post("/rollouts/preview")
def preview(service: TheService, form: StartForm) -> dict[str, list[Line]]:
    """It stores nothing. A form that is still being typed is no bad request."""
    try:
        given = form.given()
        lines = [*_outlook(service, _request(given))] if form.name and form.canary else []
    except InputError as error:
        lines = [Line(f"{error}.", warns=True)]
    return {"lines": lines}


def _outlook(service: Service, request: StartRequest) -> Iterator[Line]:
    spec, now = spec_of(service, request), service.store.now()
    rollout = Rollout.begin("preview", spec, service.config.plan, now)
    yield from _traffic(rollout)
    live = service.rollouts.releases.get(spec.name).live
    if (request.config.baseline or (live and live.config)) and not request.config.canary:
        yield Line(f"{spec.baseline} has a payload, and {spec.canary} would get none.", warns=True)

    trial = service.starts.trial_of(rollout)
    for name, gate in trial.state.gates.items():
        if warning := gate.warning(name, spec.baseline):
            yield Line(warning.strip(), warns=True)
    eta = trial.decision(View(now, now)).eta
    takes = eta.timestamp() - now if eta else None
    least = sum(stage.least for stage in rollout.stages)
    unknown = f"Recent traffic from {spec.baseline} is too little for a forecast."
    at_least = f" It takes at least {format_duration(least)}." * bool(least)
    yield Line(expected(takes) if takes else unknown + at_least)
    if rollout.deadline is not None:
        yield _deadline(rollout.deadline - now, least, takes)


def _traffic(rollout: Rollout) -> Iterator[Line]:
    spec = rollout.spec
    shares = [name_of(step) for step in spec.ramp] or [percent(spec.weight)] * bool(spec.weight)
    if shares:
        yield Line(f"{spec.canary} against {spec.baseline}: {', then '.join(shares)}.")
    else:
        yield Line(
            f"With no steps and no weight, Antimode never serves {spec.canary}. Only a router of "
            f"your own can give it traffic beside {spec.baseline}.",
            warns=True,
        )
    if spec.has_shadow:
        yield Line(f"{NOT_MIRRORED}.")
    if spec.excepted:
        yield Line(f"On {spec.baseline} until the promotion: {listed(spec.excepted)}.")


def _deadline(allowed: float, least: float, takes: float | None) -> Line:
    deadline = f"The deadline, in {format_duration(allowed)},"
    if allowed <= least:
        lasts = format_duration(least)
        return Line(f"{deadline} cannot be met: the steps take at least {lasts}.", warns=True)
    if takes and allowed < takes:
        return Line(f"{deadline} will probably stop it before then.", warns=True)
    return Line(f"{deadline} stops it if it is still undecided.")
