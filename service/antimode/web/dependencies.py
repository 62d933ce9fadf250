"""What routes are handed."""

from typing import Annotated

from fastapi import Depends, Request

from antimode.runtime.service import Service
from antimode.web.addressing import address_of
from antimode.web.bodies import plain_body


async def _service(request: Request) -> Service:
    return address_of(request).service


TheService = Annotated[Service, Depends(_service)]
RawBody = Annotated[bytes, Depends(plain_body)]
