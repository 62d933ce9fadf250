"""Kept requests for a person to read: in groups, each beside the other answer of its pair."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from antimode.jobs.examples import Selection, span_of
from antimode.monitor.discovery.findings import Discovery, FoundSlice
from antimode.monitor.discovery.sample import discover_in
from antimode.monitor.examples.example import Example
from antimode.runtime.service import Service
from antimode.state.examples import ExampleIndex, quoted_sample
from antimode.state.rollout_status import RolloutStatus

MAX_SHOWN = 50


@dataclass
class Group:
    title: str
    requests: list[list[Example]]
    """Each one's answers, with the one that was asked for last."""
    found: FoundSlice | None = None


@dataclass
class ExamplesView:
    metric: str | None
    groups: list[Group] = field(default_factory=list)


def examples_view(service: Service, wanted: Selection) -> ExamplesView:
    index, view = service.examples.index(), ExamplesView(wanted.metric)
    listed = list(islice(service.examples.find(index, wanted), MAX_SHOWN))
    discovery, variant = None, None
    if wanted.alert:
        alert = service.alerts.get(wanted.alert)
        view.metric, discovery, variant = alert.metric, alert.discovery, alert.variant
    elif wanted.rollout:
        rollout = service.rollouts.get(wanted.rollout, wanted.attempt)
        view.metric, variant = wanted.metric or _harmed(rollout, service), rollout.canary
        discovery = _discover(service, index, rollout, view.metric) if view.metric else None

    def group(title: str, examples: Iterable[Example], found: FoundSlice | None = None) -> None:
        if requests := _with_mates(index, list(examples)):
            view.groups.append(Group(title, requests, found))

    def named(ids: list[str]) -> Iterable[Example]:
        return (example for example in index.read(index.named(ids)) if example.variant == variant)

    for found in discovery.slices if discovery else ():
        group(found.rule, named(found.examples), found)
    if discovery and view.groups:
        group("In no topic or rule", named(discovery.unexplained_examples))
    if wanted.rollout or not view.groups:
        group("The worst, then the latest" if wanted.rollout else "The latest", listed)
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
