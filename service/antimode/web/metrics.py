"""The service's state for Prometheus, read from the store at each scrape."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from antimode.guard.decision import Verdict
from antimode.pipeline.service import Service

_OUTCOMES = ("accepted", "rejected", "counted", "resends", "unscored", "dead_letters")


class ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        status = self._service.status()
        events = CounterMetricFamily("antimode_events", "Events by outcome.", labels=["outcome"])
        for outcome in _OUTCOMES:
            events.add_metric([outcome], getattr(status, outcome))
        yield events
        yield GaugeMetricFamily("antimode_backlog_events", "Not yet scored.", status.backlog)
        verdicts = GaugeMetricFamily(
            "antimode_rollout_verdict", "1 for the present verdict.", labels=["rollout", "verdict"]
        )
        for rollout in self._service.rollouts.summaries():
            for verdict in get_args(Verdict):
                verdicts.add_metric([rollout.name, verdict], float(rollout.verdict == verdict))
        yield verdicts
