import ssl

import httpx
import pytest
from fastapi.testclient import TestClient

from antimode.backends.memory import MemoryStore
from antimode.runtime.service import Service
from antimode.web.access.session import COOKIE, LIFETIME, Sessions
from antimode.web.app import create_app
from antimode.web.server import Server
from antimode.web.settings import ServerSettings
from tests.servers.proxy import Proxy
from tests.servers.server import self_signed
from tests.web.page.support import INGEST_TOKEN, TOKEN, running

STOP = "/rollouts/r1/stop?attempt=1"
VIEWS = ["/", "/rollouts/r1", "/distributions", "/alerts/abc"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with running(tmp_path_factory.mktemp("site"), token=TOKEN, ingest_token=INGEST_TOKEN) as site:
        site.start()
        yield site


@pytest.fixture
def visitor(site):
    with httpx.Client(base_url=site.url, timeout=60, trust_env=False) as client:
        yield client


@pytest.mark.parametrize("view", VIEWS)
def test_no_view_is_given_without_a_session(visitor, view):
    assert visitor.get(view).status_code == 401
    assert visitor.get(view, headers={"Cookie": f"{COOKIE}={TOKEN}"}).status_code == 401
    assert visitor.get(view, headers={"Authorization": f"Bearer {INGEST_TOKEN}"}).status_code == 403
    form = visitor.get(view, headers={"Accept": "text/html"}, follow_redirects=True)
    assert form.url.path == "/sign-in"
    assert "shop" not in form.text


@pytest.mark.parametrize("token", [INGEST_TOKEN, "", TOKEN[:-1], "ünknown"])
def test_only_the_whole_token_signs_in(visitor, token):
    reply = visitor.post("/sign-in", data={"token": token})
    assert reply.status_code == 403
    assert not visitor.cookies


def test_a_session_holds_and_ends_on_both_replicas(site, visitor):
    other = Server(ServerSettings(port=0, token=TOKEN))
    with other.in_background(Service(site.service.config, site.service.log, site.service.store)):
        visitor.post("/sign-in", data={"token": TOKEN})
        as_before = {"Cookie": f"{COOKIE}={visitor.cookies[COOKIE]}"}
        assert visitor.get(f"{other.url}/rollouts").status_code == 200
        visitor.post(f"{other.url}/sign-out", headers={"Origin": other.url})
        assert visitor.get("/rollouts", headers=as_before).status_code == 401


def test_a_person_who_is_refused_gets_a_page_that_names_no_application(visitor):
    headers = {"Accept": "text/html", "Sec-Fetch-Site": "cross-site"}
    reply = visitor.post("/sign-out", headers=headers)
    assert (reply.status_code, "<h1>" in reply.text, "shop" in reply.text) == (403, True, False)


def test_a_large_form_is_refused(visitor):
    assert visitor.post("/sign-in", data={"token": TOKEN, "x": "x" * 9000}).status_code == 413


@pytest.mark.parametrize(
    "onward", ["//x.invalid", "https://x.invalid", "/\\x.invalid", "rollouts/../..", "\r\nA: b"]
)
def test_signing_in_leads_only_to_a_view(visitor, onward):
    reply = visitor.post("/sign-in", params={"next": onward}, data={"token": TOKEN})
    assert reply.headers["location"] == "./"


@pytest.mark.parametrize("sender", ["browser", "proxy"])
def test_the_cookie_is_secure_behind_a_tls_proxy(site, visitor, tmp_path, sender):
    certificate, key = self_signed(tmp_path)
    with Proxy(httpx.URL(site.url).port, tls=(certificate, key)) as proxy:
        url = f"https://{proxy.address}"
        says = {"Origin": url} if sender == "browser" else {"X-Forwarded-Proto": "https"}
        trust = ssl.create_default_context(cafile=certificate)
        with httpx.Client(base_url=url, verify=trust, trust_env=False) as client:
            reply = client.post("/sign-in", data={"token": TOKEN}, headers=says)
            assert "Secure" in reply.headers["set-cookie"]
            assert client.get("/").status_code == 200
    assert "Secure" not in visitor.post("/sign-in", data={"token": TOKEN}).headers["set-cookie"]


@pytest.mark.parametrize(
    "source",
    [{}, {"Origin": "http://x.invalid"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}],
)
@pytest.mark.parametrize("path", [STOP, "/v1/rollouts/r1/stop"])
def test_a_session_acts_only_from_the_page_itself(site, visitor, path, source):
    visitor.post("/sign-in", data={"token": TOKEN})
    assert visitor.get("/").status_code == 200
    assert visitor.post(path, json={"reason": "x"}, headers=source).status_code in (401, 403)
    assert site.rollout().verdict == "wait"


def test_a_session_ends_with_time_or_with_its_token():
    now = [0]
    store = MemoryStore(lambda: now[0])
    sessions = Sessions(TOKEN, lambda: {"shop": store})
    cookie = sessions.issue("a hash")
    assert Sessions(TOKEN, lambda: {"shop": store}).token_hash(cookie) == "a hash"
    assert Sessions("the-next-token", lambda: {"shop": store}).token_hash(cookie) is None
    assert cookie not in repr(vars(store))
    now[0] = LIFETIME + 2
    assert sessions.token_hash(cookie) is None


def test_signing_out_ends_that_session_on_every_replica(site, visitor):
    visitor.post("/sign-in", data={"token": TOKEN})
    stolen = {"Cookie": f"{COOKIE}={visitor.cookies[COOKIE]}", "Origin": "http://localhost"}
    app = create_app(site.service, ServerSettings(token=TOKEN))
    replica, colleague = (TestClient(app, base_url="http://localhost") for _ in range(2))
    colleague.post("/sign-in", data={"token": TOKEN})
    assert replica.get("/v1/rollouts", headers=stolen).status_code == 200

    assert visitor.post("/sign-out", headers={"Origin": site.url}).status_code == 303
    promotion = replica.post("/v1/rollouts/r1/promote", json={"reason": "x"}, headers=stolen)
    assert (promotion.status_code, site.rollout().verdict) == (401, "wait")
    assert colleague.get("/v1/rollouts").status_code == 200


@pytest.mark.parametrize("view", [*VIEWS, "/sign-in"])
def test_every_view_refuses_framing_and_inline_code(site, view):
    policy = site.api.get(view).headers["content-security-policy"]
    assert {"default-src 'none'", "script-src 'self'", "frame-ancestors 'none'"} <= set(
        policy.split("; ")
    )
    assert "unsafe" not in policy
