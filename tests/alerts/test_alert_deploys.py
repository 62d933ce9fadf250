"""Deploys in the real service, on a clock of the test's own."""

import random

import pytest

import antimode
from antimode import Config
from antimode.monitor import labels
from antimode.runtime.reports import profile_of
from antimode.schema import moment
from tests.metrics import registry_of
from tests.stage import START, Stage

CONFIG = Config.parse({"rubric": {"good": {"type": "provided"}}})


def traffic(variant, start, minutes, fails=0.03):
    draw = random.Random(start)
    return [
        {"id": time, "time": time, "variant": variant, "good": int(draw.random() >= fails)}
        for time in range(int(start), int(start) + 60 * minutes, 6)
    ]


def serve(stage, variant, minutes, fails=0.03, every=15):
    for _ in range(minutes // every):
        stage.now += 60 * every
        stage.send(traffic(variant, stage.now - 60 * every, every, fails))
        stage.wait(0)
    return [alert for alert in stage.service.alerts.all() if alert.kind != "service"]


def three_deploys(minutes=30):
    good = traffic("v1", START, 600) + traffic("v2", START + 36_000, 127)
    return good + traffic("v3", START + 43_620, minutes, 0.4)


def test_a_replay_names_the_bad_deploy():
    [alert] = antimode.replay(three_deploys(), CONFIG).alerts
    assert alert.time.timestamp() - START - 43_620 <= 900
    assert (alert.variant, alert.previous_variant) == ("v3", "v2")
    assert "the deploy of v3 in place of v2, at 10:07 UTC" in alert.explanation
    assert all(int(name) >= START + 43_620 for name in alert.examples)


@pytest.mark.parametrize("minutes", [10, 30, 70])
def test_deploys_are_found_in_events_that_are_sent_all_at_once(minutes):
    stage = Stage(CONFIG)
    stage.now += 43_620 + 60 * minutes
    stage.send(three_deploys(minutes))
    stage.wait(0)
    [alert] = stage.service.alerts.all()
    assert (alert.variant, alert.previous_variant) == ("v3", "v2")
    assert [deploy.variant for deploy in stage.service.alerts.deploys()] == ["v2", "v3"]


def test_the_history_follows_traffic_that_goes_back_after_a_promotion():
    stage = Stage(CONFIG)
    serve(stage, "old", 180)
    stage.start()
    stage.service.rollouts.override("r", "promote", "looks fine", "ann")
    [alert] = serve(stage, "new", 30, 0.4, every=5)
    assert (alert.variant, alert.rollout, alert.previous_variant) == ("new", "r", "old")
    stage.service.rollbacks.roll_back("r", "it is worse", "ann")
    stage.restart(CONFIG)
    [ended] = serve(stage, "old", 120)
    assert (ended.state, ended.later_variants) == ("resolved", ["old"])
    again, _ = serve(stage, "old", 15, 0.4, every=5)
    assert (again.variant, again.state, again.rollout) == ("old", "firing", None)


def test_a_pinned_period_may_be_that_of_an_earlier_variant():
    stage = Stage(CONFIG)
    serve(stage, "v1", 120)
    serve(stage, "v2", 30)
    stage.service.alerts.pin_period("v2", "v2", moment(START), moment(START + 3600))
    serve(stage, "v3", 30)
    assert {(r.variant, r.n) for r in stage.service.alerts.references()} == {("v3", 600)}
    stage.service.alerts.unpin("v3")
    assert not stage.service.alerts.references()


def test_retired_variants_give_up_their_places(monkeypatch):
    monkeypatch.setattr(labels, "MAX_VARIANTS", 3)
    stage = Stage(CONFIG)
    for number in range(8):
        assert not serve(stage, f"v{number}", 90, every=30)
    assert {row.variant for row in profile_of(stage.service, 600).rows} == {"v7"}
    samples = [
        sample for family in registry_of(stage.service).collect() for sample in family.samples
    ]
    assert {sample.labels.get("variant") for sample in samples} <= {None, "v6", "v7"}


SLICED = CONFIG.varied(slices=["tenant"])


def tenants(variant_of, fails=lambda variant: 0.03, hours=29):
    """A request every 15 seconds, from five tenants. `variant_of` gets the hour and the tenant."""
    draw, events = random.Random(0), []
    for second in range(0, 3600 * hours, 15):
        variant = variant_of(second / 3600, tenant := draw.choice("abcde"), draw.random())
        event = {"id": second, "time": START + second, "variant": variant, "tenant": tenant}
        events.append(event | {"good": int(draw.random() >= fails(variant))})
    return antimode.replay(events, SLICED).alerts


@pytest.mark.parametrize("bad", [False, True])
@pytest.mark.slow
def test_a_deploy_to_one_tenant_alerts_only_if_it_is_broken(bad):
    alerts = tenants(
        lambda hour, tenant, _: "v2" if hour > 26 and tenant == "a" else "v1",
        lambda variant: 0.9 if bad and variant == "v2" else 0.03,
    )
    assert [(alert.variant, alert.metric) for alert in alerts] == [("v2", "good")] * bad


def test_a_small_canary_that_only_fails_alerts_without_a_rollout():
    events = traffic("v1", START, 420)
    for event in events[3000::7]:
        event |= {"variant": "v2", "error": True, "good": None}
    [alert] = antimode.replay(events, CONFIG).alerts
    assert (alert.variant, alert.metric) == ("v2", "errors")


def test_two_services_that_deploy_together_keep_their_own_histories():
    [alert] = tenants(
        lambda hour, tenant, _: f"{'search' if tenant in 'ab' else 'chat'}-{1 + (hour > 6)}",
        lambda variant: 0.4 if variant == "search-2" else 0.03,
        hours=8,
    )
    assert (alert.variant, alert.previous_variant) == ("search-2", "search-1")
    assert "search-2's answers" in alert.summary


def test_figures_that_include_other_variants_say_so():
    [alert] = tenants(
        lambda hour, _, draw: "v2" if hour > 6 and draw < 0.55 else "v1",
        lambda variant: 0.25 if variant == "v2" else 0.01,
        hours=9,
    )
    assert "v2's and other variants' answers" in alert.summary


def test_going_back_is_not_advised_once_it_has_not_helped():
    events = traffic("v1", START, 300) + traffic("v2", START + 18_000, 60, 0.4)
    [alert] = antimode.replay(events + traffic("v1", START + 21_600, 60, 0.4), CONFIG).alerts
    assert (alert.previous_variant, alert.suggests_going_back) == ("v1", False)


def test_a_promotion_is_not_blamed_for_a_limit_that_has_nothing_to_judge():
    stage = Stage(CONFIG.varied(alerts={"limits": {"cost": {"max": 0.02}}}))
    serve(stage, "old", 15)
    stage.start()
    stage.service.rollouts.override("r", "promote", "looks fine", "ann")
    [alert] = serve(stage, "new", 180)
    assert (alert.kind, alert.variant, alert.rollout) == ("no_data", "new", None)


def test_a_promotion_is_not_blamed_for_a_fault_that_came_before_it():
    stage = Stage(CONFIG)
    serve(stage, "old", 300)
    assert not serve(stage, "old", 15, 0.1, every=5)
    stage.start()
    stage.service.rollouts.override("r", "promote", "looks fine", "ann")
    [alert] = serve(stage, "new", 90, 0.1, every=5)
    assert (alert.variant, alert.later_variants, alert.rollout) == ("old", ["new"], None)
