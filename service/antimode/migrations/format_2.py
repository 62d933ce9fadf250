"""The guard's records of format 2, as format 3 has them."""

from typing import Any

import numpy as np

from antimode.guard.cause import Cause, Kind
from antimode.guard.health.absence import Absence, Gap
from antimode.guard.health.gates import SCORED
from antimode.guard.health.missing import (
    LEAST_ODDS,
    LEAST_ODDS_IN_A_SLICE,
    LOST_SHARE,
    MOST_ODDS,
    Missing,
    with_odds,
)
from antimode.guard.inference.evidence import Tally, winnings_of
from antimode.guard.inference.periods import Periods
from antimode.guard.inference.totals import BEGAN
from antimode.guard.intake.matching import WAITING
from antimode.guard.release import Release
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads
from antimode.migrations.format_1 import Raw, array_of
from antimode.stats import betting
from antimode.stats.arrays import Floats, ratio
from antimode.stats.imbalance import Imbalance, Rates

_NAMED = {
    "gate": Kind.GATE_SHARED,
    "rate": Kind.GATE_RATE,
    "unread": Kind.GATE_UNREAD,
    "range": Kind.OUT_OF_RANGE,
    "outage": Kind.UNSCORED,
    "ungated": Kind.UNSCORED,
    "heavy": Kind.HEAVY_UNITS,
}
_RUNAWAYS = {"latency": Kind.HANGS, "latency_p99": Kind.HANGS, "cost": Kind.RUNAWAY_COSTS}


def upgrade_attempt(attempt: Raw) -> None:
    corrections = sum(entry["action"] == "weight" for entry in attempt["trail"])
    for field in ("causes", "accepted"):
        written = attempt.get(field, [])
        attempt[field] = [cause for text in written for cause in _causes(text, corrections)]
    last = attempt["trail"][-1]
    # Format 2 gave the whole proof at every pass.
    by_the_guard = (last["action"], last["by"]) == ("promote", "guard")
    attempt["proven"] = by_the_guard or attempt.get("passing", False)


def releases_of(attempts: list[Rollout]) -> dict[str, Release]:
    """What its verdicts made live. Format 2 served only the latest attempt's."""
    releases: dict[str, Release] = {}
    for rollout in sorted(attempts, key=lambda rollout: (rollout.started, rollout.attempt)):
        started = rollout.model_copy(
            update={"trail": [rollout.trail[0].model_copy(update={"action": "start"})]}
        )
        release = releases.get(rollout.spec.name, Release()).following(started, Payloads())
        releases[rollout.spec.name] = release.following(rollout, Payloads())
    return releases


def _causes(text: str, corrections: int) -> list[Cause]:
    """Format 2 wrote a cause as text, in which some stood for two of today's."""
    match text.split(":"):
        case ["fail", "worse", subject, *where]:
            return [Cause(Kind.FAILED, subject, ":".join(where))]
        case ["worse", subject, *where]:
            return [Cause(Kind.WORSE, subject, ":".join(where))]
        case ["broken" | "misdated" as word, gate, count]:
            kind = Kind.GATE_BROKEN if word == "broken" else Kind.GATE_MISDATED
            return [Cause(kind, gate, occasion=int(count))]
        case ["silent", arm, heard]:
            return [Cause(Kind.SILENT, arm=int(arm), occasion=int(heard))]
        case ["late" | "misdated" | "refused" | "id_reused" as word, arm]:
            return [Cause(Kind(word), arm=int(arm))]
        case ["unanswered", *where] if where:
            return [Cause(k, slice=":".join(where)) for k in (Kind.UNANSWERED, Kind.DROPPED_SLICE)]
        case ["split", _]:
            return [Cause(kind, occasion=corrections) for kind in (Kind.TOO_FEW, Kind.TOO_MANY)]
        case ["one_arm", *name]:
            return [Cause(Kind.UNREPORTED, ":".join(name), arm=arm) for arm in (0, 1)]
        case ["runaway", what]:
            return [Cause(_RUNAWAYS[what])]
        case ["survivors", name]:
            return [Cause(Kind.SELDOM_SCORED, name, arm=0)]
    old, _, subject = text.partition(":")
    new = _NAMED.get(old, old)
    return [Cause(Kind(new), subject)] if new in [*Kind] else []


def upgrade_arrivals(arrivals: Raw) -> None:
    for rows in filter(None, (arrivals["rows"], arrivals.get("suspect"))):
        rows["traits"] = np.zeros((len(array_of(rows["time"])), 0), np.uint32)


def upgrade_trial(trial: Raw, rollout: Rollout) -> None:
    plan, evidence, health = rollout.plan, trial["evidence"], trial.pop("health")
    harms, rules = array_of(evidence["whole"]["harms"]), len(plan.rules)
    evidence["periods"] = evidence["step"].pop("periods", Periods.empty(plan))
    evidence["shadow"] = Tally.empty(*harms.shape[:2])
    evidence["ruled_out"] = np.zeros((len(harms), rules))
    places = [(0, 0)] * 3 + [(0, WAITING - 1), (0, 0)]
    evidence["leftovers"] = [
        np.pad(array_of(h)[..., None, :], places) for h in evidence["leftovers"]
    ]
    # `worse` was bet against no harm at all. The histograms give the bet against a part of it.
    wealth, won = array_of(evidence["bets"]["log_wealth"]), winnings_of(plan, harms)
    afresh = won[0][:, rules:] + betting.LOG_SHARES + np.log(1 - betting.DEFERRED)
    wealth[:, rules:] = np.maximum(wealth[:, :rules], afresh)
    evidence["bets"]["log_wealth"] = wealth

    progress = trial["progress"]
    progress.setdefault("set_aside", {})["late"] = progress.pop("late", np.zeros(2))

    facts = array_of(trial["totals"]["facts"])
    trial["totals"]["facts"] = np.column_stack([facts[:, :3], facts[:, BEGAN]])
    checkpoints = trial.setdefault("checkpoints", {})
    chances = checkpoints.get("chances", 0)
    checkpoints["could_pass"], checkpoints["unspent"] = bool(chances) or rollout.final, {}
    for test in checkpoints.get("tests", []):
        rule = plan.total_rules[test["rule"]]
        test["rule"], test["pass_margin"] = rule, test["margin"]
        checkpoints["unspent"][rule.kind, rule.column, test["scope"]] = 4 / (4 + chances)
    for gate in trial["gates"].values():
        for name in gate.keys() & {"breaks", "misses"}:
            gate[name] = _rates(gate[name], array_of(gate["counts"])[:, SCORED])

    trial["missing"], trial["absence"] = _missing(trial, health, rollout), _absence(trial, health)
    trial |= {name: health.get(name, 0) for name in ("units", "paired_units")}
    trial["serves_returning"] = health.get("serves_returning", False)
    routed = trial.get("routing", {}).get("units", {})
    for attribute in plan.outcomes & routed.keys():
        del routed[attribute]


def _rates(stored: Raw, events: Floats) -> Rates:
    rates = Rates()
    rates.compare_units(stored["counted"], events)
    return rates


def _absence(trial: Raw, health: Raw) -> Absence:
    heard, last, unheard, overdue = (
        array_of(health[name]).tolist() for name in ("heard", "last_heard", "unheard", "overdue")
    )
    arms = [
        Gap(int(heard[arm]), health["units"], int(unheard[arm]), overdue[arm], last[arm], max(last))
        for arm in (0, 1)
    ]
    scores = {}
    for name, supply in trial.get("supplies", {}).items():
        scored, events, since, at = (
            supply.get(k, 0) for k in ("scored", "events", "since_last", "latest")
        )
        scores[name] = Gap(scored, events, since, since * scored / max(events - since, 1), at, at)
    return Absence(arms, scores)


def _missing(trial: Raw, health: Raw, rollout: Rollout) -> Missing:
    """The rows that follow running totals catch up by themselves, at the next look."""
    missing, occasion = Missing(), rollout.corrections

    def put(kind: Kind, hits: Any, trials: Any, expected: Any, allowed: Any, at: int = 0) -> None:
        counts = np.column_stack([hits, trials, trials * expected, trials * allowed])
        missing.shares[Cause(kind, occasion=at)] = Imbalance(counts, np.zeros_like(counts))

    sums, seen = array_of(health["totals"]), array_of(health["bets"]["seen"])[0]
    weight, mirror = np.array([health["expected"] / max(seen[1], 1)]), rollout.spec.mirror or 1
    put(
        Kind.TOO_FEW,
        seen[1] - sums[1],
        seen[1],
        1 - weight,
        1 - with_odds(weight, LEAST_ODDS),
        occasion,
    )
    put(Kind.TOO_MANY, sums[1], seen[1], weight, with_odds(weight, MOST_ODDS), occasion)
    put(Kind.NOT_STICKY, sums[3], seen[3], 0, 0.1)
    asked, dropped = (
        array_of(health["mirrored"]).T if "mirrored" in health else (seen[:1], sums[:1])
    )
    allowed = np.where(np.arange(len(asked)), 0.1, LOST_SHARE)
    put(Kind.UNANSWERED, dropped, asked, 1 - mirror, 1 - mirror * (1 - allowed))
    if split := trial.get("slice_split"):
        units, due, served = array_of(split["units"]).T
        share = np.nan_to_num(ratio(due, units))
        least = with_odds(share, LEAST_ODDS_IN_A_SLICE)
        put(Kind.DROPPED_SLICE, units - served, units, 1 - share, 1 - least)
        missing.surplus.add(
            np.column_stack(
                [served, units, due, units * (served < units) + due * (served == units)]
            )
        )
        missing.recent = array_of(split["recent"])
    for metric, runaways in trial.get("runaways", {}).items():
        events, _, excess = array_of(runaways["counts"])
        missing.rates[Cause(_RUNAWAYS[metric])] = _rates(runaways["ratio"], events)
        missing.overspent += excess * (metric == "cost")
    return missing
