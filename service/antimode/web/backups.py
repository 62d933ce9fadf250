"""A backup of one application, sent while it is made."""

from itertools import chain

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from antimode.backups.file import backup_of
from antimode.web.dependencies import Actor, TheService

router = APIRouter(prefix="/v1")


@router.post("/backup", response_class=StreamingResponse)
def back_up(service: TheService, actor: Actor) -> StreamingResponse:
    """The file that `antimode restore` takes. It holds users' text, if the service keeps any."""
    parts = backup_of(service.store, service.config.name)
    # Before the status is sent, so that a store which cannot be copied gives an error.
    first = next(parts)
    actor.did("backup", service.config.name)
    return StreamingResponse(
        chain([first], parts),
        media_type="application/octet-stream",
        headers={"Cache-Control": "no-store"},
    )
