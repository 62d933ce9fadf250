"""Which parts of the service a process runs."""

from typing import Literal, NamedTuple, get_args

from antimode.errors import InputError
from antimode.schema import suggest

Role = Literal["api", "worker", "jobs"]
ROLES: frozenset[Role] = frozenset(get_args(Role))


class Duties(NamedTuple):
    roles: frozenset[Role] = ROLES
    workers: int = 0
    """Processes that score for an application. With none, its worker's own thread does."""


def roles_in(given: str) -> frozenset[Role]:
    names = {name.lower() for name in given.replace(",", " ").split()} or {"all"}
    names = {"worker" if name == "workers" else name for name in names}
    for name in names - {*ROLES, "all"}:
        raise InputError(f"--role: unknown role '{name}'; {suggest(name, [*sorted(ROLES), 'all'])}")
    return frozenset(role for role in ROLES if names & {role, "all"})
