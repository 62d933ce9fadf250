"""Alerts through deploys, from single events, so that ids and thin traffic count."""

import random

import pytest

import antimode

START, HOUR = 1_767_225_600, 3600
CONFIG = {"rubric": {"ok": {"type": "provided"}}}


def traffic(seed, deploys, first, last, rate=lambda hour, variant: 400, errors=False):
    """`deploys` gives, by the hour at which each begins, its variant and how often it fails."""
    rng, hour = random.Random(seed), first
    while (hour := hour + rng.expovariate(400)) < last:
        variant, fails = deploys[max(start for start in deploys if start <= hour)]
        if 400 * rng.random() < rate(hour, variant):
            failed = rng.random() < fails
            outcome = {"error": failed, "ok": 1} if errors else {"ok": int(not failed)}
            yield {
                "id": f"{variant} {hour}",
                "time": START + hour * HOUR,
                "variant": variant,
            } | outcome


def alerts_of(events, **config):
    return antimode.replay([*events], antimode.Config.parse(CONFIG | config)).alerts


def thin_nights(hour, variant):
    return 400 if 7 < hour % 24 < 22 else 8


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_harmless_deploys_at_night_are_no_outage(seed):
    deploys = {0: ("v1", 0.03), 25: ("v2", 0.03), 26: ("v3", 0.03), 27.5: ("v4", 0.03)}
    assert not alerts_of(traffic(seed, deploys, 7, 33, thin_nights))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_a_bad_deploy_just_before_the_morning_is_compared_with_the_day_before(seed):
    [alert] = alerts_of(traffic(seed, {0: ("v1", 0.03), 30.5: ("v2", 0.4)}, 7, 33, thin_nights))
    assert (alert.variant, alert.metric) == ("v2", "ok")


def test_a_deploy_that_leaves_a_trickle_of_the_days_traffic_is_an_outage():
    deploys = {0: ("v1", 0.03), 6: ("v2", 0.03)}
    events = traffic(0, deploys, 0, 8, lambda hour, variant: 400 if variant == "v1" else 8)
    assert [alert.kind for alert in alerts_of(events)] == ["no_data"]


@pytest.mark.parametrize("seed", range(3))
def test_a_limit_is_not_blamed_on_a_variant_that_kept_it(seed):
    events = traffic(seed, {0: ("good", 0.003), 3: ("bad", 0.15)}, 0, 4, errors=True)
    alerts = alerts_of(events, alerts={"limits": {"errors": {"max": "2%"}}})
    assert [alert.variant for alert in alerts if alert.kind == "limit"] == ["bad"]


def test_after_a_rollback_the_ids_are_still_the_bad_variants():
    [alert] = alerts_of(traffic(0, {0: ("v1", 0.04), 4: ("v2", 0.4), 4.4: ("v1", 0.04)}, 0, 6))
    assert [name.split()[0] for name in alert.examples] == ["v2"] * 10


@pytest.mark.slow
@pytest.mark.parametrize("first_bad", ["v3", "v4"])
def test_a_fault_at_night_is_traced_to_the_deploy_that_brought_it(first_bad):
    names = {0: "v1", 25: "v2", 26.5: "v3", 28: "v4"}
    deploys = {hour: (name, 0.4 if name >= first_bad else 0.03) for hour, name in names.items()}
    runs = [alerts_of(traffic(seed, deploys, 7, 32, thin_nights)) for seed in range(8)]
    named = [[alert.deploy and alert.deploy.variant for alert in alerts] for alerts in runs]
    # A dozen events at 40% hold fewer than three failures in one run of twelve.
    assert named.count([first_bad]) >= 7
