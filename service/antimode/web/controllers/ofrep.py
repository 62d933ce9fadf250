"""The OpenFeature Remote Evaluation Protocol: a rollout is a flag whose value is a unit's arm."""

import msgspec
from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from antimode.guard.assignment import arm_of, is_mirrored, served_weight
from antimode.web.dependencies import RawBody, TheService

router = APIRouter(prefix="/ofrep/v1")


class _Context(msgspec.Struct, rename="camel"):
    targeting_key: str | int | None = None


class _Evaluation(msgspec.Struct):
    context: _Context = msgspec.field(default_factory=_Context)


@router.post("/evaluate/flags/{key}")
async def evaluate(service: TheService, key: str, body: RawBody) -> JSONResponse:
    """The variant that should answer the unit named by `context.targetingKey`."""

    def error(status: int, code: str, details: str) -> JSONResponse:
        return JSONResponse({"key": key, "errorCode": code, "errorDetails": details}, status)

    try:
        unit = msgspec.json.decode(body, type=_Evaluation).context.targeting_key
    except msgspec.ValidationError as problem:
        return error(400, "INVALID_CONTEXT", str(problem))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return error(400, "PARSE_ERROR", "the body is not JSON")
    if unit in (None, ""):
        return error(400, "TARGETING_KEY_MISSING", "send the event's `unit` as targetingKey")
    if service.flags.due:
        await run_in_threadpool(service.flags.refresh)
    if not (rollout := service.flags.get(key)):
        return error(404, "FLAG_NOT_FOUND", "no rollout of that name was started by hand")
    arm, weight = arm_of(rollout, str(unit)), served_weight(rollout)
    return JSONResponse(
        {
            "key": key,
            "value": arm,
            "variant": arm,
            "reason": "SPLIT" if 0 < weight < 1 else "STATIC",
            "metadata": {
                "attempt": rollout.attempt,
                "weight": weight,
                "mirror": rollout.mirroring,
                "shadow": is_mirrored(rollout, str(unit)),
                "canary": rollout.spec.canary,
            },
        }
    )
