"""What the client serves when the service is away, or its own build lacks a variant."""

import os
import time
from contextlib import suppress

import pytest

from tests.servers.server import wait_until

LIVE = {"weight": 1.0, "running": False, "config": {"v2": {"stop": ["END"]}}}


def ask(client, function=lambda call: "ok", **options):
    return client.run("new", function, **{"default": "v0"} | options).variant


def aged(folder, seconds):
    (saved,) = folder.iterdir()
    os.utime(saved, (time.time() - seconds,) * 2)


@pytest.mark.parametrize(
    ("flag", "seconds", "variant", "fallback"),
    [
        (LIVE, 1e7, "v2", False),
        ({"weight": 1.0}, 280, "v2", False),
        ({"weight": 1.0}, 320, "v1", True),
    ],
)
def test_a_process_that_starts_in_an_outage(service, saved_flags, flag, seconds, variant, fallback):
    service.flag |= flag
    service.client().close()
    aged(saved_flags, seconds)
    service.status = 503
    with service.client() as client:
        assert ask(client) == variant
        service.status = 200
    assert service.events[0]["rollout"]["fallback"] == fallback


@pytest.mark.parametrize("spoil", ["folder", "file", "text", "shape"])
def test_a_copy_that_others_could_write_or_that_is_damaged_is_not_served(
    service, saved_flags, spoil
):
    service.flag |= LIVE
    service.client().close()
    (saved,) = saved_flags.iterdir()
    assert [path.stat().st_mode & 0o777 for path in (saved_flags, saved)] == [0o700, 0o600]
    {
        "folder": lambda: saved_flags.chmod(0o777),
        "file": lambda: saved.chmod(0o666),
        "text": lambda: saved.write_text('{"flags": {"new'),
        "shape": lambda: saved.write_text('{"flags": {"new": 3}, "reverted": 4}'),
    }[spoil]()
    service.status = 503
    with service.client() as client:
        assert ask(client) == "v0"
        service.status = 200
        wait_until(lambda: ask(client) == "v2")


@pytest.mark.parametrize("comes_back_as", [{"weight": 1.0}, LIVE])
def test_an_attempt_that_was_seen_reverted_is_never_served_again(service, comes_back_as):
    before = service.flag
    service.flag = before | {"running": False, "reverted": ["r1"]}
    service.client().close()
    service.flag = before | comes_back_as
    with service.client() as client:
        assert ask(client) == "v1"
        service.flag = service.flag | {"id": "r2"}
        wait_until(lambda: ask(client) == "v2")


@pytest.mark.parametrize(
    ("flag", "variants", "variant"),
    [
        ({"weight": 1.0}, ["v1"], "v1"),
        ({"weight": 0.0}, ["v1"], "v1"),
        ({"weight": 1.0}, ["v0", "v2"], "v0"),
        ({"mirror": 1.0}, ["v1"], "v1"),
        (LIVE, ["v0", "v1"], "v0"),
    ],
)
def test_a_build_falls_back_from_a_variant_that_it_lacks(service, flag, variants, variant):
    service.flag |= flag
    with service.client() as client:
        assert ask(client, variants=variants, mirror=True) == variant
    assert [(e["rollout"]["fallback"], "pair" in e) for e in service.events] == [(True, False)]


@pytest.mark.parametrize(("weight", "variants"), [(0.0, ["v1", "v0", "v0"]), (1.0, ["v2"] * 3)])
def test_a_baseline_that_is_never_found_gives_way_but_a_canary_does_not(service, weight, variants):
    service.flag["weight"] = weight
    with service.client() as client:
        for _ in variants:
            with suppress(KeyError):
                ask(client, lambda call: {"v0": "ok"}[call.variant])
    assert [event["variant"] for event in service.events] == variants


def test_each_call_gets_a_copy_of_its_own_arms_payload(service):
    service.flag |= {"mirror": 1.0, "config": LIVE["config"]}
    seen = []

    def answer(call):
        seen.append((call.variant, call.config.get("stop", [None]).pop()))
        return "ok"

    with service.client() as client:
        for _ in range(2):
            ask(client, answer, mirror=True)
    assert sorted(seen) == [("v1", None)] * 2 + [("v2", "END")] * 2


def test_an_excepted_audience_is_not_mirrored(service):
    service.flag |= {"mirror": 1.0, "excepted": ["tenant=acme"]}
    with service.client() as client:
        ask(client, mirror=True, tenant="Acme")
    assert [(event["variant"], "pair" in event) for event in service.events] == [("v1", False)]
