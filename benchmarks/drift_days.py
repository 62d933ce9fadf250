"""Days with nights, thin hours and slow decay. Each case says whether one seeded run was right.

A case that waits for an alert also gives the seconds that it took.
"""

import math
from dataclasses import replace
from functools import partial

from antimode.monitor.drift.history import DAY, HOUR
from benchmarks.drift_traffic import (
    COLLAPSED,
    ERRORS,
    HEALTHY,
    LATENCY,
    SCORE,
    Source,
    Stream,
    failures,
    is_night,
    passes,
    swinging_latency,
)

GATE = replace(SCORE, name="no_promise", gate_at=0.5)


def one(chances, events, metric=SCORE):
    return {("v", "all"): Source(chances, events, metric)}


def begun(seed, sources):
    """After one, three or nine days, so before and after cycles are learnt, at any minute."""
    stream = Stream(seed).fill(sources, 24 * (1, 3, 9)[seed % 3] + seed % 24).run(sources, 1)
    return stream.run_minutes(sources, seed % 15)


def one_alert(stream, since, limit):
    delays = [alert.time.timestamp() - since for alert in stream.started]
    right = len(stream.changes) == 1 and 0 < delays[0] <= limit
    return right, delays[0] if delays else math.inf


def sudden(before, after, metric, minutes, seed):
    stream = begun(seed, one(before, 3600, metric))
    # It begins within a minute, and the service waits ten seconds for stragglers.
    left = stream.rng.random()
    since = stream.now + 60 * (1 - left) - 10
    stream.run_minutes(one(before + left * (after - before), 3600, metric), 1)
    return one_alert(stream.run_minutes(one(after, 3600, metric), 20), since, 60 * minutes)


def thin(events, after, seed):
    stream = begun(seed, one(passes(0.85), events))
    since = stream.now
    stream.run_minutes(one(passes(after), events), 15 - seed % 15)
    return one_alert(stream.run(one(passes(after), events), 16), since, 12 * HOUR)


def creep(seed):
    """From the first day, or after nine steady ones."""
    stream = Stream(seed).fill(one(passes(0.92), 150), 9 * 24 * (seed % 2))
    since = stream.now
    sources = one(lambda time: passes(0.92 - 0.01 * (time - since) / DAY), 150)
    while not stream.changes and stream.now < since + 7 * DAY:
        stream.run(sources, 1)
    return one_alert(stream, since, 7 * DAY)


def quiet_from_the_third_day(stream):
    sent = [(a.worsened_at or a.time).timestamp() for a in stream.changes if a.state == "firing"]
    return all(time <= 2 * DAY for time in sent), None


def latency_swings(seed, days=7):
    sources = one(swinging_latency(seed * 5000), (150, 900, 20_000)[seed % 3], LATENCY)
    return quiet_from_the_third_day(Stream(seed).run(sources, days * 24))


def languages(events, german=0.7):
    """German is weaker. It is a tenth of the traffic by day, and 70% by night."""

    def share(time):
        return 0.7 if is_night(time) else 0.1

    return {
        ("v", "language=en"): Source(passes(0.92), lambda time: events * (1 - share(time))),
        ("v", "language=de"): Source(passes(german), lambda time: events * share(time)),
    }


def weak_nights(seed, days=7):
    sources = languages((150, 900, 20_000)[seed % 3])
    return quiet_from_the_third_day(Stream(seed).run(sources, days * 24))


def collapse_one_night(seed):
    """On the second night, when the nights themselves may be raising an alert, or a later one."""
    events, night = (150, 900, 20_000)[seed % 3], (2, 3, 5, 9)[seed % 4]
    stream = Stream(seed).fill(languages(events), 24 * night - 6).run(languages(events), 7)
    since, earlier = stream.now, len(stream.started)
    alerts = stream.run_minutes(languages(events, german=0.1), 60).started[earlier:]
    right = [(a.slice, a.cause) for a in alerts] == [("language=de", "slice_worse")]
    return right, alerts[0].time.timestamp() - since if alerts else math.inf


def errors_worsen(seed):
    stream = begun(seed, one(failures(0.005), 900, ERRORS))
    stream.run_minutes(one(failures(0.06), 900, ERRORS), 180)
    since = stream.now
    alerts = stream.run_minutes(one(failures(0.9), 900, ERRORS), 75).changes
    right = [(a.id, a.worsened) for a in alerts] == [(alerts[0].id, w) for w in (False, True)]
    return right, alerts[-1].worsened_at.timestamp() - since if right else math.inf


def gate_broken(seed):
    """By one answer in a thousand, a hundred or three, for six hours."""
    stream = begun(seed, one(passes(1), 900, GATE))
    broken = one(passes(1 - (0.001, 0.01, 0.3)[seed // 3 % 3]), 900, GATE)
    stream.run_minutes(broken, 15 - seed % 15).run(broken, 6).run(one(passes(1), 900, GATE), 26)
    story = [(alert.kind, alert.state) for alert in stream.changes]
    return story == [("gate", "firing"), ("gate", "resolved")], None


def uniform_failure(seed):
    """Right if it is raised, and if no slice is named then or later."""

    def sources(share):
        names = [f"channel={name}" for name in ("web", "ios", "android", "api", "mail")]
        events = (30, 200, 2000)[seed % 3]
        return {
            ("v", name): Source(passes(share), events * (5 - n) / 3) for n, name in enumerate(names)
        }

    stream = begun(seed, sources(0.9)).run_minutes(sources((0.6, 0.1)[seed % 2]), 120)
    return [alert.slice for alert in stream.alerting.state.firing] == ["all"], None


CASES = {
    "Scores collapse from 0.91 to 0.09, at one request a second: within 3 minutes": partial(
        sudden, HEALTHY, COLLAPSED, SCORE, 3
    ),
    "Errors go to 100%: within 2 minutes": partial(sudden, failures(0.01), failures(1), ERRORS, 2),
    "20 scores an hour, passes fall from 0.85 to 0.60: within 12 hours": partial(thin, 20, 0.6),
    "100 an hour, from 0.85 to 0.75: within 12 hours": partial(thin, 100, 0.75),
    "150 an hour, a point lost each day from 0.92: within 7 days": creep,
    "Latency swings 30% either way each day: none from the third day": latency_swings,
    "Nights are 70% a weaker language: none from the third day": weak_nights,
    "That language collapses one night: an alert that names it": collapse_one_night,
    "Errors rise to 6%, and later to 90%: sent again, once": errors_worsen,
    "A hard gate is broken: one alert, which ends": gate_broken,
    "Every slice fails alike: none is named": uniform_failure,
}
