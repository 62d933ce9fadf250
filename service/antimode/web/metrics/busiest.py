"""Which series of traffic are exported, so that labels stay bounded."""

import numpy as np

from antimode.events.slices import ALL
from antimode.monitor.counts import ids_in
from antimode.monitor.distribution import Series
from antimode.monitor.labels import ID_BITS
from antimode.runtime.service import Service
from antimode.state.counts.counters import read_sizes
from antimode.state.tables import LABELS

MAX_VARIANTS = 10
_HOUR = 3600


class Busiest:
    """Variants go by their recent traffic, and a slice by its share of all that its variant had."""

    def __init__(self, service: Service) -> None:
        now, sizes = service.store.now(), read_sizes(service.store)
        labels = LABELS.read(service.store)
        # A variant that has been idle for an hour while another served has been retired.
        latest = max(map(labels.last_seen().__getitem__, labels.variants()), default=now)
        self._variants, self._slices = labels.variants(latest - _HOUR), labels.slices()
        self._metrics = labels.metrics(service.config.metrics)
        last_seen = {0: now} | labels.last_seen()
        ids = ids_in(sizes.keys)
        known = np.isin(ids, [*last_seen]).all(axis=0) & np.isin(ids[2], [*self._metrics])
        known &= np.isin(ids[0], [*self._variants])
        self.count = int(known.sum())

        # Whole hours, which are one table each.
        hours = (now - _HOUR / 4) // _HOUR * _HOUR, (now // _HOUR + 1) * _HOUR
        found = service.windows.read(*hours, now, slice=ALL, metric="errors")
        recent = {series.variant: seen.n for series, seen in found.items()}
        events = {number: recent.get(name, 0) for number, name in self._variants.items()}
        weight = np.zeros(2**ID_BITS)
        for number in sorted(events, key=lambda n: (-events[n], -last_seen[n]))[:MAX_VARIANTS]:
            weight[number] = events[number] + 1
        known &= weight[ids[0]] > 0
        keys, ids, size = sizes.keys[known], ids[:, known], sizes.values[known]
        share = size / np.bincount(ids[0], size * (ids[1] == 0)).clip(1)[ids[0]]
        since = now - max(2 * _HOUR, service.config.drift.window + _HOUR)
        idle = np.isin(ids[1], [number for number, seen in last_seen.items() if seen < since])
        order = np.lexsort((-share * weight[ids[0]], idle))
        self._keys, self._ids = keys[order], ids[:, order]

    def series(self, most_slices: int, kind: str | None = None) -> dict[Series, int]:
        """With their keys: all series of whole variants, and the largest of slices."""
        metrics = [number for number, m in self._metrics.items() if kind in (None, m.kind)]
        wanted, whole = np.isin(self._ids[2], metrics), self._ids[1] == 0
        at = np.append(
            np.flatnonzero(wanted & whole), np.flatnonzero(wanted & ~whole)[:most_slices]
        )
        return {
            Series(self._variants[variant], self._slices[slice], self._metrics[metric].name): key
            for key, (variant, slice, metric) in zip(
                self._keys[at].tolist(), self._ids[:, at].T.tolist(), strict=True
            )
        }
