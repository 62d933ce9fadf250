"""Every name's flag, for clients that choose each unit's arm themselves."""

from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel

from antimode.errors import InputError
from antimode.events.event import MAX_LABEL_CHARS
from antimode.guard.flag import Flag
from antimode.rollouts.releases import ANY_NAME
from antimode.web.dependencies import TheService

router = APIRouter(prefix="/v1")


class FlagList(BaseModel):
    flags: dict[str, Flag]
    version: str


@router.get("/flags", response_model=FlagList)
async def get_flags(
    service: TheService,
    defaults: Annotated[str | None, Query(max_length=20_000)] = None,
    unless: str | None = None,
) -> Response:
    """By name. Of one that is not listed, serve your default.

    `defaults` is a JSON object of the names in use, each with that default. If `unless` is the
    present `version`, the answer is 304.
    """
    try:
        used = msgspec.json.decode(defaults, type=dict[str, str]) if defaults else {ANY_NAME: ""}
    except msgspec.DecodeError:
        raise InputError("defaults: expected a JSON object of names and variants") from None
    used = {name[:200]: default[:MAX_LABEL_CHARS] for name, default in used.items()}
    if service.flags.is_due(used):
        await run_in_threadpool(service.flags.refresh, used)
    served = service.flags.served
    if unless == served.version:
        return Response(status_code=304)
    listing = {"flags": served.flags, "version": served.version}
    return Response(msgspec.json.encode(listing), media_type="application/json")
