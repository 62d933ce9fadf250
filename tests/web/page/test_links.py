"""Every link of every view, with alerts and rollouts in every state."""

import html
import random
import re
from collections import Counter
from urllib.parse import parse_qsl, urldefrag, urljoin, urlsplit

import pytest
from fastapi.testclient import TestClient

from antimode import Config
from antimode.guard.spec import RolloutSpec
from antimode.web.app import create_app
from antimode.web.settings import ServerSettings
from tests.stage import Stage
from tests.web.page.test_views import text_of

pytestmark = pytest.mark.slow

CONFIG = {
    "name": "shop",
    "rubric": {"good": {"type": "provided"}, "safe": {"type": "provided", "gate": True}},
    "slices": ["tenant"],
    "limits": {"slice_values": 2},
    "examples": {"keep": "1d"},
    "alerts": {"limits": {"errors": {"max": "2%"}}},
}
HOME = "http://localhost/apps/shop/"
_OF_A_KIND = 2
"""Addresses that differ only in their values, such as a chart's bars, are many."""


def serve(stage, minutes, *variants, broken=False):
    """While `broken`, the last tenant is slow and wrong, and others fail or go unscored."""
    draw = random.Random(stage.now)
    for _ in range(0, minutes, 10):
        stage.now += 600
        events = []
        for n in range(120):
            hit = broken and n % 4 == 3
            event = {"id": f"{stage.now}-{n}", "time": stage.now - 600 + 5 * n, "input": "hello"}
            event |= {"variant": draw.choice(variants), "tenant": f"t{n % 4}", "good": int(not hit)}
            event |= {"latency_ms": draw.uniform(500, 900) * (1 + 7 * hit), "safe": 1}
            odd = {0: {"error": "500"}, 1: {"good": None}, 2: {"safe": 0}} if broken else {}
            events.append(event | odd.get(n % 12, {}))
        stage.send(events)
        stage.wait(0)


@pytest.fixture(scope="module")
def site():
    stage = Stage(Config.parse(CONFIG))
    rollouts, alerts = stage.service.rollouts, stage.service.alerts
    serve(stage, 150, "v1")
    serve(stage, 30, "v2", broken=True)
    serve(stage, 120, "v3")
    stage.wait(2 * 3600)
    for action in ("stop", "revert", "promote", None):
        stage.service.starts.start(
            RolloutSpec(name=f"to-{action}", baseline="v3", canary=f"after-{action}")
        )
        if action:
            rollouts.override(f"to-{action}", action, "by hand", "ann")
    serve(stage, 70, "after-promote", broken=True)
    firing = [alert for alert in alerts.all() if alert.metric == "safe"]
    alerts.accept(firing[0].id, "known", "ann")
    return stage.service, TestClient(create_app(stage.service, ServerSettings()), base_url=HOME)


def links_in(reply):
    found = re.findall(r'<(?:a|link|script)\b[^>]*?(?:href|src)="([^"]*)"', reply.text)
    whole = (urldefrag(urljoin(str(reply.url), html.unescape(link))).url for link in found)
    return [link for link in whole if not link.startswith("data:")]


def test_every_link_leads_to_a_view(site):
    service, api = site
    alerts = service.alerts.all()
    assert {alert.status for alert in alerts} >= {"firing", "resolved", "accepted"}
    assert {a.kind for a in alerts} >= {"bimodal_drift", "shift", "gate", "limit", "no_data"}
    waiting, seen, kinds = [(HOME, "")], {HOME}, Counter()
    while waiting:
        address, source = waiting.pop()
        reply = api.get(address)
        assert (reply.status_code, address.startswith(HOME)) == (200, True), (address, source)
        for link in links_in(reply):
            parts = urlsplit(link)
            origin = urlsplit(address).path if "/alerts/" in address else ""
            kind = origin, parts.path, tuple(name for name, _ in parse_qsl(parts.query))
            if link not in seen and kinds[kind] < _OF_A_KIND:
                kinds[kind] += 1
                seen.add(link)
                waiting.append((link, address))
    assert {f"{HOME}alerts/{alert.id}" for alert in alerts} <= seen
    assert sum("/rollouts/to-" in link for link in seen) >= 4


def test_a_slice_past_the_cap_leads_to_its_requests(site):
    service, api = site
    slow = next(alert for alert in service.alerts.all() if alert.metric == "latency_ms")
    assert (slow.slice, slow.title.split(", ")[-1]) == ("tenant=(other)", "tenant=t3")
    assert "To whom tenant=t3" in text_of(api.get(f"{HOME}alerts/{slow.id}").text)
    kept = api.get(f"{HOME}v1/examples", params={"alert": slow.id}).json()["examples"]
    assert {tuple(example["slices"]) for example in kept} == {("tenant=t3",)}
    bar = {"metric": "good", "slice": "tenant=(other)", "low": 0.5, "limit": 1000}
    kept = api.get(f"{HOME}v1/examples", params=bar).json()["examples"]
    assert {example["slices"][0] for example in kept} == {"tenant=t2", "tenant=t3"}


def test_a_range_holds_both_of_its_ends(site):
    def scores(**ends):
        query = {"metric": "good", "limit": 1000, **ends}
        return {
            e["scores"]["good"] for e in site[1].get("v1/examples", params=query).json()["examples"]
        }

    assert [scores(low=0, high=1), scores(low=0, below=1), scores(high=0)] == [{0, 1}, {0}, {0}]


def test_examples_come_a_page_at_a_time(site):
    _, api = site
    query = {"metric": "good", "variant": "v2"}
    ids, reply = [], api.get(f"{HOME}examples", params=query)
    assert "Requests 1 to 50. More are kept" in text_of(reply.text)
    while reply:
        ids += re.findall(r"<small><code>(.*?)</code>", reply.text)
        following = re.search(r'href="([^"]*)" rel="next"', reply.text)
        reply = following and api.get(urljoin(str(reply.url), html.unescape(following[1])))
    kept = api.get(f"{HOME}v1/examples", params=query | {"limit": 1000}).json()["examples"]
    assert ids == [example["id"] for example in kept]


def test_a_chart_spans_variants_and_shows_where_they_changed(site):
    reply = site[1].get(f"{HOME}distributions", params={"variant": "(all)", "window": "24h"})
    text = text_of(reply.text)
    assert reply.text.count('class="marker change"') == 2 * 3
    assert "v2 took over from v1" in text
    assert "The rollout to-promote promoted after-promote" in text
    assert f"{37 * 120 - 10 * 10:,} events" in text


def test_a_trailing_slash_keeps_the_application(site):
    for path in ("distributions/?metric=good", "rollouts/to-stop/", "v1/status/"):
        reply = site[1].get(HOME + path)
        assert (reply.status_code, str(reply.url)) == (200, HOME + re.sub(r"/+(\?|$)", r"\1", path))


def test_dates_before_the_history_are_shown_as_asked(site):
    dates = {"start": "2020-01-01T00:00Z", "end": "2020-01-02T00:00Z"}
    text = text_of(site[1].get(f"{HOME}distributions", params=dates).text)
    assert "from Jan 01 00:00 UTC to Jan 02 00:00 UTC" in text
    assert "Counts are kept for 8d" in text
