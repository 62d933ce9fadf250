"""What routes are handed."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from antimode.runtime.service import Service
from antimode.team.people import GUARD, Person, Role
from antimode.web.addressing import Address, address_of
from antimode.web.bodies import plain_body


@dataclass
class _Actor:
    """The person who calls a route that changes something."""

    person: Person
    address: Address

    @property
    def name(self) -> str:
        return self.person.name

    def in_trail(self, typed: str) -> str:
        """Their name in a rollout's or an alert's record, where "guard" means the evidence."""
        if self.person.is_named:
            return self.name
        return f"{typed} (by hand)" if typed.lower() == GUARD else typed

    def did(self, action: str, subject: str, detail: str = "") -> None:
        """Put it in the audit log."""
        self.address.service.audit.record(self.name, action, subject, detail)


async def _service(request: Request) -> Service:
    return address_of(request).service


async def _actor(request: Request) -> _Actor:
    address = address_of(request)
    assert address.person, "no machine's token opens a route that acts in someone's name"
    return _Actor(address.person, address)


def reads_text(request: Request) -> bool:
    """Whether the caller may see what users wrote."""
    return address_of(request).allows(Role.reviewer)


TheService = Annotated[Service, Depends(_service)]
Actor = Annotated[_Actor, Depends(_actor)]
RawBody = Annotated[bytes, Depends(plain_body)]
