"""The health of the service itself, and its alerts."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import get_args

from prometheus_client.core import CounterMetricFamily, Metric

from antimode.errors import UnavailableError
from antimode.hooks.records import State
from antimode.ingest.ingest import refusals_in
from antimode.judging.job import JudgeStatus
from antimode.runtime.service import Service
from antimode.state.positions import offsets, total_counts
from antimode.state.watermark import read_losses, read_positions, read_watermark
from antimode.web.metrics.families import gauge

MAX_ALERTS = 200
_VERSION = version("antimode")
_COUNTERS = {
    "accepted": "Events taken over HTTP.",
    "rejected": "Events refused over HTTP.",
    "counted": "Events scored and counted.",
    "resends": "Events dropped because they had been counted before.",
    "unscored": "Counted events with a criterion that could not be scored.",
    "dead_letters": "Records in the log that could not be read.",
}


def replica_metrics(service: Service) -> Iterator[Metric]:
    """Needs neither the store nor the log."""
    info = gauge("build_info", "This replica's release and rubric.", "version", "name", "rubric")
    info.add_metric([_VERSION, service.config.name, service.config.criteria.fingerprint], 1)
    loops = gauge("loop_up", "1 if the loop's last run on this replica succeeded.", "loop")
    for name, healthy in service.health.by_part().items():
        loops.add_metric([name.removeprefix("the ")], healthy)
    config = gauge("config_ok", "0 while this replica refuses its configuration files.")
    config.add_metric([], not (service.config_error or service.refused_files))
    yield from (info, loops, config)


def state_metrics(service: Service) -> Iterator[Metric]:
    lag = gauge("lag_seconds", "How far the slowest shard is behind the log.")
    lost = gauge("last_loss_timestamp_seconds", "When events or state were last found to be lost.")
    for loss in read_losses(service.store)[:1]:
        lost.add_metric([], loss.time.timestamp())
    lag.add_metric([], service.rest.lag(read_watermark(service.store)))
    about = "kind", "variant", "slice", "metric"
    firing = gauge("alert_firing", "1 while an alert fires.", *about)
    alerts = [alert for alert in service.alerts.all() if alert.state == "firing"]
    for labels in dict.fromkeys(
        (a.kind, a.variant, a.slice, a.metric or "") for a in alerts[:MAX_ALERTS]
    ):
        firing.add_metric(labels, 1)
    yield from (lag, lost, firing)


def count_metrics(service: Service) -> Iterator[Metric]:
    positions = read_positions(service.store)
    counts = total_counts(positions) + service.ingest.counts()
    for name, meaning in _COUNTERS.items():
        yield CounterMetricFamily(f"antimode_events_{name}", meaning, counts[name])
    refused = CounterMetricFamily(
        "antimode_requests_refused", "Ingest requests refused whole.", labels=["route", "status"]
    )
    for refusal in refusals_in(counts):
        refused.add_metric([refusal.route, str(refusal.status)], refusal.count)
    yield refused

    firing = gauge("alerts", "Alerts that are firing.")
    firing.add_metric([], sum(alert.state == "firing" for alert in service.alerts.all()))
    backlog = gauge("backlog_events", "Events in the log that are not yet scored.")
    with suppress(UnavailableError):
        backlog.add_metric([], service.log.backlog(offsets(positions)))
    yield from (firing, backlog)

    deliveries = service.outbox.deliveries()
    by_state = Counter((delivery.hook, delivery.state) for delivery in deliveries)
    kept = gauge("hook_deliveries", "Deliveries in the outbox.", "hook", "state")
    waited = gauge(
        "hook_wait_seconds", "How long the oldest undelivered message has waited.", "hook"
    )
    for hook in (hook.identity for hook in service.config.hooks):
        for state in get_args(State):
            kept.add_metric([hook, state], by_state[hook, state])
        waits = [
            service.store.now() - d.created_at.timestamp()
            for d in deliveries
            if d.hook == hook and d.state in ("pending", "sending") and not d.delivered_at
        ]
        waited.add_metric([hook], max(waits, default=0))
    yield from (kept, waited)
    if judge := service.judge and service.judge.status(counts):
        yield from _judge_metrics(judge)


def _judge_metrics(judge: JudgeStatus) -> Iterator[Metric]:
    unscored = sum(judge.unscored.values())
    yield CounterMetricFamily("antimode_judge_scored", "Questions that got a score.", judge.judged)
    yield CounterMetricFamily("antimode_judge_unscored", "Questions that got none.", unscored)
    for name, meaning, value in (
        ("waiting", "Questions in the queue.", judge.waiting),
        ("spent_dollars", "Spent on judging since midnight UTC.", judge.spent_usd),
        ("cap_dollars", "The most that may be spent in a day.", judge.daily_usd),
    ):
        family = gauge(f"judge_{name}", meaning)
        family.add_metric([], value)
        yield family
