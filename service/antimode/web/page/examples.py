"""Kept requests for a person to read: in groups, each beside the other answer of its pair."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from pydantic import Field

from antimode.examples.example import Example
from antimode.examples.job import Selection, span_of
from antimode.examples.store import ExampleIndex, quoted_sample
from antimode.monitor.discovery.discover import discover_in
from antimode.monitor.discovery.findings import Discovery, FoundSlice
from antimode.rollouts.status import RolloutStatus
from antimode.runtime.service import Service

PAGE_SIZE = 50


class Asked(Selection):
    page: int = Field(default=1, ge=1, le=10_000)

    def address(self, page: int) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True) | {"page": page}


@dataclass
class Group:
    title: str
    requests: list[list[Example]]
    """Each one's answers, with the one that was asked for last."""
    found: FoundSlice | None = None
    is_excerpt: bool = False
    """Its requests, and more like them, are in the list that follows."""


@dataclass
class ExamplesView:
    metric: str | None
    first: int
    last: int
    """The numbers of the requests on this page, among all that were asked for."""
    has_more: bool
    groups: list[Group] = field(default_factory=list)


def examples_view(service: Service, wanted: Asked) -> ExamplesView:
    index, skipped = service.examples.index(), (wanted.page - 1) * PAGE_SIZE
    listed = list(islice(service.examples.find(index, wanted), skipped, skipped + PAGE_SIZE + 1))
    listed, more = listed[:PAGE_SIZE], listed[PAGE_SIZE:]
    view = ExamplesView(wanted.metric, skipped + 1, skipped + len(listed), bool(more))

    def group(
        title: str, examples: Iterable[Example], found: FoundSlice | None = None, some: bool = False
    ) -> None:
        if requests := _with_mates(index, list(examples)):
            view.groups.append(Group(title, requests, found, some))

    if wanted.alert:
        alert = service.alerts.get(wanted.alert, with_values=True)
        view.metric, causes = alert.metric, [*map(service.examples.causes(alert), listed)]
        for found in (*(alert.discovery.causes if alert.discovery else ()), None):
            own = (example for example, its in zip(listed, causes, strict=True) if its is found)
            group(found.rule if found else "The latest", own, found)
    elif wanted.rollout:
        rollout = service.rollouts.get(wanted.rollout, wanted.attempt)
        view.metric = wanted.metric or _harmed(rollout, service)
        discovery = view.metric and not skipped and _discover(service, index, rollout, view.metric)

        def named(ids: list[str]) -> Iterable[Example]:
            return (e for e in index.read(index.named(ids)) if e.variant == rollout.canary)

        for found in discovery.slices if discovery else ():
            group(found.rule, named(found.examples), found, some=True)
        if discovery and view.groups:
            group("In no topic or rule", named(discovery.unexplained_examples), some=True)
        group("The worst, then the latest", listed)
    else:
        group("The latest", listed)
    return view


def _harmed(rollout: RolloutStatus, service: Service) -> str | None:
    """The criterion of the failed check, or else of the worst case."""
    failed = [check.metric.partition(".")[0] for check in rollout.checks if check.state == "fail"]
    known = {metric.name for metric in service.config.metrics}
    return next((m for m in (*failed, *(c.metric for c in rollout.cases)) if m in known), None)


def _discover(
    service: Service, index: ExampleIndex, rollout: RolloutStatus, metric: str
) -> Discovery:
    config = service.config
    sample = quoted_sample(index, config, *span_of(rollout), rollout.canary)
    return discover_in(
        sample, config.metrics, metric, config.slices, ignored=["hour"], encoder=config.encoder
    )


def _with_mates(index: ExampleIndex, examples: list[Example]) -> list[list[Example]]:
    mates = list(index.read(index.named(pairs=[example.pair for example in examples])))
    requests: dict[tuple[str | None, ...], list[Example]] = {}
    for own in examples:
        others = [m for m in mates if own.pair and m.pair == own.pair and m.variant != own.variant]
        requests.setdefault((own.pair,) if others else (own.id, own.variant), [*others[:1], own])
    return list(requests.values())
