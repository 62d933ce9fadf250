"""The OpenFeature Remote Evaluation Protocol: a rollout is a flag whose value is a unit's arm."""

import json
from typing import Any

import msgspec
from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from antimode.web.dependencies import RawBody, TheService

router = APIRouter(prefix="/ofrep/v1")


class _Evaluation(msgspec.Struct):
    context: dict[str, Any] = {}


@router.post("/evaluate/flags/{key}")
async def evaluate(service: TheService, key: str, body: RawBody) -> JSONResponse:
    """The variant that should answer the unit named by `context.targetingKey`.

    The context's other keys are the request's attributes, by which audiences are told.
    """

    def error(status: int, code: str, details: str) -> JSONResponse:
        return JSONResponse({"key": key, "errorCode": code, "errorDetails": details}, status)

    try:
        context = msgspec.json.decode(body, type=_Evaluation).context
        unit = msgspec.convert(context.get("targetingKey"), str | int | None)
    except msgspec.ValidationError as problem:
        return error(400, "INVALID_CONTEXT", str(problem))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return error(400, "PARSE_ERROR", "the body is not JSON")
    if unit in (None, ""):
        return error(400, "TARGETING_KEY_MISSING", "send the event's `unit` as targetingKey")
    if service.flags.is_due(used := {key[:200]: ""}):
        await run_in_threadpool(service.flags.refresh, used)
    served, attributes = service.flags.served, {"unit": unit, **context}
    if not (flag := served.flags.get(key)):
        return error(404, "FLAG_NOT_FOUND", "that name has no running rollout and no live variant")
    audiences = flag.audiences_with(attributes)
    arm, mirror = flag.arm_of(str(unit), audiences), flag.mirror * flag.mirrors(audiences)
    weight = 0.0 if flag.unguarded else flag.weight
    metadata = {
        "attempt": served.attempts.get(key, 0),
        "weight": weight,
        "mirror": mirror,
        "shadow": bool(mirror) and flag.is_drawn_to_mirror(str(unit)),
        "canary": flag.canary,
        # As text, since OpenFeature's metadata holds no objects.
        "rollout": json.dumps(flag.origin(key, audiences, flag.unguarded)),
        "config": json.dumps(flag.config.get(arm, {})),
    }
    if metadata["shadow"]:
        metadata["canary_config"] = json.dumps(flag.config.get(flag.canary, {}))
    reason = "SPLIT" if 0 < weight < 1 else "STATIC"
    if audiences:
        reason = "TARGETING_MATCH"
    return JSONResponse(
        {"key": key, "value": arm, "variant": arm, "reason": reason, "metadata": metadata}
    )
