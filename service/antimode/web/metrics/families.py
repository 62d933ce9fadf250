"""A short way to a gauge, and a quick way from families to Prometheus's text format."""

from collections.abc import Iterable
from functools import cache

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.utils import floatToGoString


def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"antimode_{name}", meaning, labels=labels)


def exposition(families: Iterable[Metric]) -> bytes:
    """As `generate_latest`, which would check and escape every name anew for each sample."""

    @cache
    def label(pair: tuple[str, str]) -> str:
        escaped = pair[1].replace("\\", r"\\").replace("\n", r"\n").replace('"', r"\"")
        return f'{pair[0]}="{escaped}"'

    number, lines = cache(floatToGoString), []
    for family in families:
        name = family.name + "_total" * (family.type == "counter")
        lines += [f"# HELP {name} {family.documentation}\n", f"# TYPE {name} {family.type}\n"]
        for sample in family.samples:
            labels = ",".join(map(label, sorted(sample.labels.items())))
            lines.append(f"{sample.name}{labels and f'{{{labels}}}'} {number(sample.value)}\n")
    return "".join(lines).encode()
