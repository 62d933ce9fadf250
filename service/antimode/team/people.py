"""Who is calling, and what each role may do."""

from enum import StrEnum
from typing import NamedTuple, Self


class Role(StrEnum):
    """Each may do all that the ones before it may."""

    viewer = "viewer"
    reviewer = "reviewer"
    operator = "operator"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        return cls.__members__.get(str(value).strip().lower())

    @property
    def rank(self) -> int:
        return list(Role).index(self)


class Person(NamedTuple):
    name: str
    role: Role
    application: str | None = None
    """The only one that they may see, if they are limited to one."""

    def may(self, least: Role) -> bool:
        return self.role.rank >= least.rank

    @property
    def is_named(self) -> bool:
        return self not in (SHARED_TOKEN, LOCALHOST)


SHARED_TOKEN = Person("ANTIMODE_TOKEN", Role.operator)
LOCALHOST = Person("localhost", Role.operator)
"""Every caller of a service that has no token."""
GUARD, SERVICE = "guard", "service"
"""The names under which Antimode itself acts."""


def is_reserved(name: str) -> bool:
    """A person with such a name would pass for someone else in the records."""
    return name.lower() in (GUARD, SERVICE, SHARED_TOKEN.name.lower(), LOCALHOST.name)
