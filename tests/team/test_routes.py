"""Every route, with every kind of caller."""

import re

import pytest

from tests.team.support import TOKEN, bearer, client_of, staged, token_for

OPERATOR = {"operator", "shared"}
REVIEWER = OPERATOR | {"reviewer"}
VIEWER = REVIEWER | {"viewer"}
INGEST = OPERATOR | {"ingest"}
ANYONE = VIEWER | {"ingest", "controller", "metrics", "stranger", "revoked"}
FLAGGER = {"shared", "controller"}
ADMITTED = {
    "GET /": VIEWER,
    "GET /alerts/{alert_id}": VIEWER,
    "GET /apps/{name}": VIEWER,
    "GET /audit": OPERATOR,
    "GET /calibration": VIEWER,
    "GET /distributions": VIEWER,
    "GET /examples": REVIEWER,
    "GET /healthz": ANYONE,
    "GET /metrics": VIEWER | {"metrics"},
    "GET /openapi.json": VIEWER,
    "GET /readyz": ANYONE,
    "GET /review": REVIEWER,
    "GET /rollouts": VIEWER,
    "GET /rollouts/{name}": VIEWER,
    "GET /sign-in": ANYONE,
    "GET /static/{name}": ANYONE,
    "GET /v1/alerts": VIEWER,
    "GET /v1/alerts/{alert_id}": VIEWER,
    "GET /v1/alerts/{alert_id}/topics": REVIEWER,
    "GET /v1/apps": VIEWER,
    "GET /v1/audit": OPERATOR,
    "GET /v1/calibration": VIEWER,
    "GET /v1/deliveries": VIEWER,
    "GET /v1/discover": REVIEWER,
    "GET /v1/discover/topics": REVIEWER,
    "GET /v1/examples": REVIEWER,
    "GET /v1/examples/{event_id:path}": REVIEWER,
    "GET /v1/flags": INGEST,
    "GET /v1/labels": REVIEWER,
    "GET /v1/profile": VIEWER,
    "GET /v1/references": VIEWER,
    "GET /v1/review/next": REVIEWER,
    "GET /v1/rollouts": VIEWER,
    "GET /v1/rollouts/{name}": VIEWER,
    "GET /v1/rollouts/{name}/audit": VIEWER,
    "GET /v1/rollouts/{name}/report": VIEWER,
    "GET /v1/status": VIEWER,
    "GET /v1/tokens": OPERATOR,
    "POST /ofrep/v1/evaluate/flags/{key}": INGEST,
    "POST /rollouts": OPERATOR,
    "POST /rollouts/preview": OPERATOR,
    "POST /rollouts/{name}/forget": OPERATOR,
    "POST /rollouts/{name}/restart": OPERATOR,
    "POST /rollouts/{name}/rollback": OPERATOR,
    "POST /rollouts/{name}/{action}": OPERATOR,
    "POST /sign-in": VIEWER,
    "POST /sign-out": ANYONE,
    "POST /v1/alerts/{alert_id}/accept": OPERATOR,
    "POST /v1/argo": OPERATOR | {"controller"},
    "POST /v1/backup": OPERATOR,
    "POST /v1/config/check": VIEWER,
    "POST /v1/deliveries/{delivery_id}/retry": OPERATOR,
    "POST /v1/events": INGEST,
    "POST /v1/examples/erase": OPERATOR,
    "POST /v1/flagger/confirm-promotion": FLAGGER,
    "POST /v1/flagger/confirm-rollout": FLAGGER,
    "POST /v1/flagger/confirm-traffic-increase": FLAGGER,
    "POST /v1/flagger/event": FLAGGER,
    "POST /v1/flagger/post-rollout": FLAGGER,
    "POST /v1/flagger/rollback": FLAGGER,
    "POST /v1/logs": INGEST,
    "POST /v1/references/pin": OPERATOR,
    "POST /v1/references/unpin": OPERATOR,
    "POST /v1/review/{ticket}": REVIEWER,
    "POST /v1/review/{ticket}/skip": REVIEWER,
    "POST /v1/review/{ticket}/undo": REVIEWER,
    "POST /v1/rollouts": OPERATOR,
    "POST /v1/rollouts/{name}/forget": OPERATOR,
    "POST /v1/rollouts/{name}/restart": OPERATOR,
    "POST /v1/rollouts/{name}/rollback": OPERATOR,
    "POST /v1/rollouts/{name}/weight": OPERATOR,
    "POST /v1/rollouts/{name}/{action}": OPERATOR,
    "POST /v1/scores": INGEST,
    "POST /v1/tokens": OPERATOR,
    "POST /v1/tokens/{name}/revoke": OPERATOR,
    "POST /v1/traces": INGEST,
}


@pytest.fixture(scope="module")
def site():
    with pytest.MonkeyPatch.context() as patch, staged() as stage:
        patch.setenv("ANTIMODE_CONTROLLER_TOKEN", "controller")
        patch.setenv("ANTIMODE_METRICS_TOKEN", "metrics")
        api = client_of(stage.service, ingest_token="ingest")
        callers = {role: token_for(api, role, role) for role in ("viewer", "reviewer", "operator")}
        callers["revoked"] = token_for(api, "gone", "operator")
        api.post("/v1/tokens/gone/revoke").raise_for_status()
        callers |= {name: bearer(name) for name in ("ingest", "controller", "metrics", "stranger")}
        yield api, callers | {"shared": bearer(TOKEN)}


def routes_of(router):
    for route in router.routes:
        if inner := getattr(route, "original_router", None):
            yield from routes_of(inner)
        else:
            yield from (f"{method} {route.path}" for method in route.methods - {"HEAD"})


def test_the_table_has_every_route(site):
    assert sorted(routes_of(site[0].app)) == sorted(ADMITTED)


@pytest.mark.parametrize("route", ADMITTED)
def test_a_route_admits_only_its_own_callers(site, route):
    (api, callers), (method, path) = site, route.split()
    statuses = {}
    for name, headers in callers.items():
        token = headers["Authorization"].split()[1]
        body = {"json": {"metadata": {"token": token}}} if "flagger" in path else {}
        body = {"data": {"token": token}} if route == "POST /sign-in" else body
        reply = api.request(method, re.sub(r"\{.*?\}", "x", path), headers=headers, **body)
        statuses[name] = reply.status_code
        api.cookies.clear()
    assert {name for name in callers if statuses[name] not in (401, 403)} == ADMITTED[route]
    assert max(statuses.values()) < 500
    if ADMITTED[route] != FLAGGER:
        assert all(statuses[name] == 403 for name in VIEWER - ADMITTED[route])


@pytest.mark.parametrize("path", ["/examples/", "//examples", "/v1/examples/x/y", "/v1/new"])
@pytest.mark.parametrize("prefix", ["", "/apps/shop"])
def test_no_other_spelling_of_a_path_lets_a_viewer_in(site, prefix, path):
    api, callers = site
    reply = api.get(f"http://localhost{prefix}{path}", headers=callers["viewer"])
    assert reply.status_code == 403
