"""Which service's version a span counts under, where a trace passes through several."""

import re
from collections import defaultdict
from typing import Any

from antimode.events.event import attribute_text
from antimode.events.otlp.conventions import Span

_GATEWAY = re.compile("gateway|proxy|litellm|envoy|kong|portkey|bifrost", re.IGNORECASE)

_Service = tuple[str | None, str | None]
"""Its name and its version."""


def versions_of(spans: list[Span]) -> dict[Span, str | None]:
    """For each GenAI span, the version of the outermost application that it is part of.

    A gateway's span goes with the application that it serves, and is left out if it serves several.
    """
    genai = [span for span in spans if span.kind is not None]
    services = {span: _service(span) for span in genai}
    if len(set(services.values())) == 1:
        return {span: version for span, (_, version) in services.items()}
    services = {span: _service(span) for span in spans}
    applications = _applications(genai, services)
    everywhere = {version for _, version in applications}
    versions = {}
    for span in genai:
        if line := [s for s in (span, *span.above) if services[s] in applications]:
            outermost = next((s for s in reversed(line) if s.kind is not None), line[0])
            versions[span] = services[outermost][1]
        elif len(everywhere) == 1:
            (versions[span],) = everywhere
    return versions


def _service(span: Span) -> _Service:
    return label(span.attributes.get("service.name")), label(span.attributes.get("service.version"))


def _applications(genai: list[Span], services: dict[Span, _Service]) -> set[_Service]:
    """All but the gateways: those named as one, and those that only pass a request on."""
    own: dict[_Service, list[Span]] = defaultdict(list)
    for span in genai:
        own[services[span]].append(span)
    others = {service for service in own if not _GATEWAY.search(service[0] or "")}
    answering = {service for service in others if any(span.answers for span in own[service])}
    callers = {
        services[parent]
        for span in genai
        for parent in span.above
        if services[span] in answering and services[parent] != services[span]
    }
    idle = {service for service in callers & answering if not any(map(_does_work, own[service]))}
    return answering - idle or set(own)


def _does_work(span: Span) -> bool:
    return span.calls_a_model or span.output(dumps_too=True) is not None


def label(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return value.strip() or None
    return attribute_text(value) if isinstance(value, int | float) else None
