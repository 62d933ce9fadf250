"""The shape of each criterion's scores over the drift window."""

import time

from prometheus_client.core import Metric

from antimode.monitor.profile import profile_row
from antimode.runtime.service import Service
from antimode.web.metrics.busiest import Busiest
from antimode.web.metrics.families import gauge

MAX_SLICE_SERIES = 300
_REST_FACTOR, _LONGEST_REST = 50, 300
"""Shapes are slow to find and slow to change, so they get about a fiftieth of a core."""
_LABELS = "variant", "criterion", "slice"


class Shapes:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._families: list[Metric] = []
        self._due = 0.0

    def collect(self, busiest: Busiest) -> list[Metric]:
        if time.monotonic() >= self._due:
            began = time.thread_time()
            self._families = self._measure(busiest)
            rest = min(_REST_FACTOR * (time.thread_time() - began), _LONGEST_REST)
            self._due = time.monotonic() + rest
        return self._families

    def _measure(self, busiest: Busiest) -> list[Metric]:
        shape = gauge("score_shape", "1 for the present shape.", *_LABELS, "shape")
        modes = gauge("score_low_mode_ratio", "Share in the worst of two or more modes.", *_LABELS)
        middle = gauge("score_middle_mass_ratio", "Share in the middle third.", *_LABELS)
        dip = gauge("score_dip_p_value", "Hartigan's dip test of one mode.", *_LABELS)
        missing = gauge("score_missing_ratio", "Share that has no score.", *_LABELS)
        now = self._service.store.now()
        start = now - self._service.config.drift.window
        chosen = busiest.series(MAX_SLICE_SERIES, "score")
        for series, seen in self._service.windows.read_series(start, now, now, chosen).items():
            if not (size := seen.n + seen.missing):
                continue
            row = profile_row(series, seen)
            labels = [series.variant, series.metric, series.slice]
            shape.add_metric([*labels, row.shape], 1)
            missing.add_metric(labels, row.missing / size)
            worst = None
            if row.shape == "unimodal":
                worst = 0.0
            elif row.shape == "bimodal":
                pick = max if seen.metric.lower_is_better else min
                worst = pick(row.modes, key=lambda mode: mode.center).share
            for family, value in ((modes, worst), (middle, row.middle_mass), (dip, row.dip_p)):
                if value is not None:
                    family.add_metric(labels, value)
        return [shape, modes, middle, dip, missing]
