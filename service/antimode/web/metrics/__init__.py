"""/metrics. The state is shared, so every replica reports states and just one reports counts.

That keeps `sum()` right for whatever adds, and lets any replica raise the alarm.
"""

import threading
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from antimode.errors import UnavailableError
from antimode.runtime.service import Service
from antimode.web.metrics import pipeline
from antimode.web.metrics.busiest import Busiest
from antimode.web.metrics.histograms import traffic_metrics
from antimode.web.metrics.rollouts import rollout_metrics
from antimode.web.metrics.shapes import Shapes


class Scrapes:
    """Keeps each application's collector from one scrape to the next, until it is reloaded."""

    def __init__(self) -> None:
        self._collectors: dict[Service, _ServiceCollector] = {}
        self._lock = threading.Lock()

    def registry(self, wanted: Iterable[str], every: Mapping[str, Service]) -> CollectorRegistry:
        with self._lock:
            known = self._collectors
            self._collectors = {s: known.get(s) or _ServiceCollector(s) for s in every.values()}
            chosen = {name: self._collectors[every[name]] for name in wanted}
        registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Labelled(chosen) if len(every) > 1 else next(iter(chosen.values())))
        return registry


class _Labelled(Collector):
    """One family for each name, whose series say which application they are of."""

    def __init__(self, collectors: Mapping[str, Collector]) -> None:
        self._collectors = collectors

    def collect(self) -> Iterable[Metric]:
        families: dict[str, Metric] = {}
        for name, collector in self._collectors.items():
            for own in collector.collect():
                blank = Metric(own.name, own.documentation, own.type)
                families.setdefault(own.name, blank).samples += [
                    s._replace(labels=s.labels | {"application": name}) for s in own.samples
                ]
        return families.values()


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._shapes = Shapes(service)
        self._counting = threading.Lock()

    def collect(self) -> Iterable[Metric]:
        try:
            shared = list(self._shared())
        except UnavailableError:
            shared = []
        up = GaugeMetricFamily("antimode_store_up", "1 if the store answered.", float(bool(shared)))
        return [*pipeline.replica_metrics(self._service), up, *shared]

    def _shared(self) -> Iterator[Metric]:
        service = self._service
        yield from pipeline.state_metrics(service)
        yield from rollout_metrics(service.rollouts, service.store.now())
        if service.reports_counts:
            yield from pipeline.count_metrics(service)
            with self._counting:
                busiest = Busiest(service)
                yield from traffic_metrics(service, busiest)
                yield from self._shapes.collect(busiest)
