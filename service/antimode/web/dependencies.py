"""What routes are handed."""

from typing import Annotated

from fastapi import Depends, Request

from antimode.runtime.service import Service
from antimode.web.bodies import plain_body


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


TheService = Annotated[Service, Depends(_service)]
RawBody = Annotated[bytes, Depends(plain_body)]
