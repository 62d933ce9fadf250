"""The kinds of alert state that the captured stores of format 2 happen not to hold."""

from antimode.backends.memory import MemoryStore
from antimode.backends.store import transact
from antimode.backends.table import Table
from antimode.migrations.alerts import upgrade_stored, upgrade_watch
from antimode.monitor.alerting import Alerting, AlertState
from antimode.monitor.drift.history import DAY, HOUR
from antimode.monitor.drift.reference import Hold
from antimode.schema import moment
from antimode.state.tables import ALERTS, HEALTH
from benchmarks.deploys import BROKEN, serving
from benchmarks.drift_days import GATE
from benchmarks.drift_traffic import CONFIG, Source, Stream, passes


def alert(name, kind, variant, **fields):
    where = {"variant": variant, "slice": "all", "time": moment(9 * HOUR).isoformat()}
    return {"id": name, "kind": kind, "summary": "", **where, **fields}


def upgraded(stream, **parts):
    flow = {"first_seen": 0, "looks": 40, "mean": 600, "square": 360_600}
    traffic = {
        "flows": {"v2": {"all": flow | parts.pop("flow", {})}},
        "alerts": parts.pop("silences", []),
    }
    old = {"incidents": [], "references": {}, "dormant": {}, "traffic": traffic, **parts}
    state = upgrade_watch({"alerts": old | {"last_look": stream.now}})
    stream.alerting = Alerting(CONFIG, AlertState(**state))
    return stream


def story(stream):
    return [(alert.id, alert.state) for alert in stream.changes]


def test_a_broken_gate_goes_on_firing_and_an_accepted_one_stays_quiet():
    def gated(share):
        return {(name, "all"): Source(passes(share), 600, GATE) for name in ("v2", "other")}

    counts = {"violations": 60, "counted_to": 10 * HOUR, "last_violation": 10 * HOUR}
    breaches = [
        {
            "alert": alert(name, "gate", name, metric=GATE.name),
            "accepted": name == "other",
            **counts,
        }
        for name in ("v2", "other")
    ]
    stream = upgraded(Stream(0).fill(gated(0.9), 10), gates={"breaches": breaches})
    assert [alert.id for alert in stream.run(gated(0.9), 2).alerting.state.firing] == ["v2"]
    assert story(stream.run(gated(1), 2)) == [("v2", "resolved")]


def test_a_silence_ends_and_the_reference_from_before_it_is_used():
    stream = Stream(0).fill(serving("v2"), 8)
    [slices] = [{s.slice: seen} for s, seen in stream.read(0, stream.now, "faithful").items()]
    hold = Hold.of(slices, "before the silence", 9 * HOUR).model_dump()
    upgraded(
        stream.fill({}, 48),
        flow={"alerted": True, "empty_since": 9 * HOUR},
        silences=[alert("quiet", "no_data", "v2")],
        dormant={"kept": [{"subject": ["v2", "faithful"], "hold": hold, "since": 9 * HOUR}]},
    )
    ended, fall = stream.run(serving("v2", BROKEN), 1).changes
    assert (ended.id, ended.state) == ("quiet", "resolved")
    assert fall.reference_source == "before the silence"


def test_a_variants_ancestors_stay_its_history():
    stream = Stream(0).fill(serving("v0"), 5).fill(serving("v1"), 5)
    ancestors = {
        "v1": {"variants": ["v0"], "until": DAY},
        "v2": {"variants": ["v1", "v0"], "until": DAY},
    }
    lines = upgraded(stream, references={"ancestors": ancestors}).alerting.state.lines
    assert lines.members == {"v0": "v2", "v1": "v2"}
    assert [alert.variant for alert in stream.run(serving("v2", BROKEN), 1).changes] == ["v2"]


def test_the_services_own_troubles_and_what_was_accepted_survive():
    store, raw = MemoryStore(), [Table(t.name, dict, "json") for t in (ALERTS, HEALTH.table)]
    known = alert("a", "service", "all", state="resolved", resolution="Accepted by ann: known")
    troubles = {"loop": known, "backlog": alert("b", "service", "all")}
    health = {"troubles": {cause: {"alert": a, "until": 5} for cause, a in troubles.items()}}
    transact(store, lambda change: raw[0].put(change, "a", known))
    transact(store, lambda change: raw[1].put(change, HEALTH.key, health))
    transact(store, lambda change: upgrade_stored(store, change))
    health = HEALTH.read(store)
    assert ([alert.id for alert in health.alerts.firing], health.until["backlog"]) == (["b"], 5)
    assert (health.alerts.open["loop"].accepted, ALERTS.read(store)["a"].status) == (
        True,
        "accepted",
    )
