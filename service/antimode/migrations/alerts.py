"""The alerts' state of format 2, as format 3 has it.

Format 2 kept each alert inside its detector's record, and a history for each variant.
"""

from datetime import datetime
from typing import Any

from antimode.backends.store import Change, Store
from antimode.backends.table import Table
from antimode.state import tables

Raw = dict[str, Any]
_DORMANT_SECONDS = 90 * 86400


def upgrade_stored(store: Store, change: Change) -> list[Raw]:
    """Rewrite the alerts and the service's own troubles. Gives the alerts."""
    alerts, service = (Table(t.name, Raw, "json") for t in (tables.ALERTS, tables.HEALTH.table))
    stored = alerts.read(store)
    for key, alert in stored.items():
        alerts.put(change, key, _alert(alert))
    for key, health in service.get(store, [tables.HEALTH.key]).items():
        troubles = health.pop("troubles", {})
        health["alerts"] = {"open": {cause: _alert(t["alert"]) for cause, t in troubles.items()}}
        health["until"] = {cause: trouble["until"] for cause, trouble in troubles.items()}
        service.put(change, key, health)
    return [*stored.values()]


def upgrade_watch(watch: Raw) -> Raw:
    old, opened = watch["alerts"], dict[str, Raw]()
    references, traffic = old["references"], old["traffic"]
    members = _members(references.pop("ancestors", {}), old)
    worst = {i["alert"]["id"]: i["worst"] for i in old["incidents"] if i.get("worst")}

    def followed(record: Raw) -> Raw:
        alert = record.pop("alert")
        opened[alert["id"]] = alert
        since = _seconds(alert.get("since") or alert["time"])
        sent = _seconds(alert.get("worsened_at") or alert["time"])
        if record.get("accepted"):
            alert |= {"state": "resolved", "accepted": True}
        return record | {
            "key": alert["id"],
            "line": alert["variant"],
            "series": record.get("series") or [alert["variant"], alert["slice"], alert["metric"]],
            "since": since,
            "sent": sent,
            "level_since": record.get("level_since") or since,
        }

    incidents = [followed(incident) for incident in old["incidents"]]
    gates = [followed(breach) for breach in old.get("gates", {}).get("breaches", [])]
    outages = {a["id"]: [a["variant"], a["slice"]] for a in traffic["alerts"]}
    opened |= {alert["id"]: alert for alert in traffic["alerts"]}
    for kept in old["dormant"].get("kept", []):
        (variant, metric), since = kept["subject"], kept["since"]
        dormant = kept["hold"] | {"since": since, "until": since + _DORMANT_SECONDS}
        references.setdefault("dormant", {}).setdefault(variant, {})[metric] = dormant
    return {
        "alerts": {"open": opened, "worst": worst},
        "lines": {"members": members},
        "references": references,
        "incidents": incidents,
        "gates": gates,
        "traffic": {"flows": traffic["flows"], "outages": outages},
        "series": old.get("series", 0),
        "window_events": watch.get("window_events", 0),
        "last_look": old["last_look"],
    }


def _members(ancestors: dict[str, Raw], old: Raw) -> dict[str, str]:
    """A replaced variant joins the line of its last heir, unless it still has traffic."""
    replaced = {name for ancestry in ancestors.values() for name in ancestry["variants"]}
    return {
        name: heir
        for heir in ancestors.keys() - replaced
        for name in ancestors[heir]["variants"]
        if name not in old["traffic"]["flows"]
    }


def _alert(alert: Raw) -> Raw:
    """Earlier formats told an acceptance only by its sentence."""
    alert["accepted"] = (alert.get("resolution") or "").startswith("Accepted")
    return alert


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()
