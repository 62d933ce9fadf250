"""Every rollout's split, for clients that choose each unit's arm themselves."""

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from antimode.guard.assignment import served_weight
from antimode.web.dependencies import TheService

router = APIRouter(prefix="/v1")


class Flag(BaseModel):
    id: str
    """The attempt's, which is hashed with the unit."""
    baseline: str
    canary: str
    weight: float
    mirror: float


class FlagList(BaseModel):
    flags: dict[str, Flag]


@router.get("/flags")
async def get_flags(service: TheService) -> FlagList:
    """By the rollout's name. Of one that is not listed, serve your default."""
    if service.flags.due:
        await run_in_threadpool(service.flags.refresh)
    flags = {
        rollout.spec.name: Flag(
            id=rollout.id,
            baseline=rollout.spec.baseline,
            canary=rollout.spec.canary,
            weight=served_weight(rollout),
            mirror=rollout.mirroring,
        )
        for rollout in service.flags.all()
    }
    return FlagList(flags=flags)
