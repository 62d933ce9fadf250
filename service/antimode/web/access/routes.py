"""Who may call each route. One that is not listed needs an operator, so none is open by mistake."""

import re

from antimode.team.people import Role
from antimode.web.access.machines import Job
from antimode.web.bodies import INGEST_PATHS


class Routes:
    """Each is a method and a path. `*` stands for one part of the path, and `**` for any."""

    def __init__(self, *routes: str) -> None:
        patterns = (re.escape(r).replace(r"\*\*", ".*").replace(r"\*", "[^/]+") for r in routes)
        self._pattern = re.compile("|".join(patterns), re.DOTALL)

    def has(self, method: str, path: str) -> bool:
        # The router redirects a path that ends in a slash.
        route = f"{'GET' if method == 'HEAD' else method} {path.rstrip('/') or '/'}"
        return self._pattern.fullmatch(route) is not None


PROBES = Routes("GET /healthz", "GET /readyz")
WITHOUT_A_TOKEN = Routes(
    "GET /sign-in",
    "POST /sign-in",
    "POST /sign-out",
    "GET /static/*",
    # Flagger cannot send a header, so its router finds the token in the body.
    "POST /v1/flagger/*",
)
OF_MACHINES: dict[Job, tuple[Routes, str]] = {
    "ingest": (
        Routes(
            *(f"POST {path}" for path in INGEST_PATHS),
            "GET /v1/flags",
            "POST /ofrep/v1/evaluate/flags/**",
        ),
        "the ingest token may only send events",
    ),
    "controller": (Routes("POST /v1/argo"), "this token is only for /v1/argo"),
    "metrics": (Routes("GET /metrics"), "this token is only for /metrics"),
}
"""Each job's routes, and the refusal of any other."""
_OF_PEOPLE = {
    Role.viewer: Routes(
        "GET /",
        "GET /apps/*",
        "GET /alerts/*",
        "GET /calibration",
        "GET /distributions",
        "GET /rollouts",
        "GET /rollouts/*",
        "GET /metrics",
        "GET /openapi.json",
        "GET /v1/alerts",
        "GET /v1/alerts/*",
        "GET /v1/apps",
        "GET /v1/calibration",
        "GET /v1/deliveries",
        "GET /v1/profile",
        "GET /v1/references",
        "GET /v1/rollouts",
        "GET /v1/rollouts/*",
        "GET /v1/rollouts/*/audit",
        "GET /v1/rollouts/*/report",
        "GET /v1/status",
        "POST /v1/config/check",
    ),
    Role.reviewer: Routes(
        "GET /examples",
        "GET /review",
        "GET /v1/alerts/*/topics",
        "GET /v1/discover",
        "GET /v1/discover/topics",
        "GET /v1/examples",
        "GET /v1/examples/**",
        "GET /v1/labels",
        "GET /v1/review/next",
        "POST /v1/review/**",
    ),
}


def least_role(method: str, path: str) -> Role:
    listed = (role for role, routes in _OF_PEOPLE.items() if routes.has(method, path))
    return next(listed, Role.operator)
