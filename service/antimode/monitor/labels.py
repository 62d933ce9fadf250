"""Small numbers for the names in rolling counts, and the caps that keep those names few."""

from collections.abc import Sequence

import msgspec

from antimode.events.slices import ALL
from antimode.monitor.distribution import Metric
from antimode.rubric.batch import OVERFLOW, overflow_slice

ID_BITS = 17
MAX_VARIANTS = 100
"""That serve at a time. One that has had no event for an hour gives up its place."""
_IDLE_SECONDS, _MAX_KEPT_VARIANTS = 3600, 1000
_REFRESH_SECONDS = 600
_VARIANTS, _METRICS, _SLICES = "variants", "metrics", "slices:"


class Labels(msgspec.Struct):
    """By kind and name: the name's id, and roughly when it was last seen."""

    kinds: dict[str, dict[str, tuple[int, float]]] = {}
    last_id: int = 0

    def variant_ids(self, names: Sequence[str], now: float) -> list[int]:
        known = self.kinds.setdefault(_VARIANTS, {})
        idle: list[str] = []
        if not known.keys() >= {*names}:
            idle = [
                n for n, (_, seen) in known.items() if seen < now - _IDLE_SECONDS and n not in names
            ]
            idle.sort(key=lambda name: known[name][1], reverse=True)
        while len(idle) > _MAX_KEPT_VARIANTS - MAX_VARIANTS:
            del known[idle.pop()]
        return self._ids(_VARIANTS, names, now, MAX_VARIANTS + len(idle), OVERFLOW)

    def slice_ids(self, dimension: str, names: Sequence[str], now: float, cap: int) -> list[int]:
        return self._ids(_SLICES + dimension, names, now, cap, overflow_slice(dimension))

    def metric_ids(self, metrics: Sequence[Metric], now: float) -> list[int]:
        """A criterion whose definition changes is a new series, so that scales never mix."""
        return self._ids(_METRICS, [_metric_key(m) for m in metrics], now, 2**ID_BITS, OVERFLOW)

    def _ids(
        self, kind: str, names: Sequence[str], now: float, cap: int, overflow: str
    ) -> list[int]:
        known = self.kinds.setdefault(kind, {})
        ids = []
        for given in names:
            name = given if given in known or len(known) < cap else overflow
            number, seen = known.get(name) or (self._free_id(), -float("inf"))
            if now - seen >= _REFRESH_SECONDS:
                known[name] = number, now
            ids.append(number)
        return ids

    def _free_id(self) -> int:
        taken = {number for known in self.kinds.values() for number, _ in known.values()}
        while True:
            self.last_id = self.last_id % ((1 << ID_BITS) - 1) + 1
            if self.last_id not in taken:
                return self.last_id

    def forget(self, unseen_since: float) -> None:
        """Free the places of names whose counts have all expired."""
        for known in self.kinds.values():
            for name in [
                n for n, (_, seen) in known.items() if seen + _REFRESH_SECONDS < unseen_since
            ]:
                del known[name]

    def last_seen(self) -> dict[int, float]:
        return dict(entry for known in self.kinds.values() for entry in known.values())

    def variants(self, since: float = -float("inf")) -> dict[int, str]:
        known = self.kinds.get(_VARIANTS, {}).items()
        return {number: name for name, (number, seen) in known if seen + _REFRESH_SECONDS >= since}

    def slices(self) -> dict[int, str]:
        dimensions = [known for kind, known in self.kinds.items() if kind.startswith(_SLICES)]
        return {0: ALL} | {number: n for known in dimensions for n, (number, _) in known.items()}

    def metrics(self, current: Sequence[Metric]) -> dict[int, Metric]:
        known = self.kinds.get(_METRICS, {})
        return {
            known[key][0]: metric for metric in current if (key := _metric_key(metric)) in known
        }


def _metric_key(metric: Metric) -> str:
    return f"{metric.name}@{metric.fingerprint}"
