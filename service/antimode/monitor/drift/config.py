"""The `drift` section of the configuration."""

import math
from functools import lru_cache
from typing import Self

from pydantic import Field, model_validator

from antimode.schema import PositiveDuration, Section

_GROSS_SHARE = 0.3
_GROSS_RATIO = 4.0


class DriftConfig(Section):
    window: PositiveDuration = 3600.0
    """The recent span that is judged. Shorter and longer spans are judged too, in proportion."""
    reference: PositiveDuration = 86400.0
    """The span before the window that it is compared with."""
    min_share: float = Field(default=0.02, gt=0, lt=1)
    """The least growth that matters in a low mode, or in a share that fails, errs or escalates."""
    min_shift: float = Field(default=0.03, gt=0, lt=1)
    """The least move that matters in a criterion's mean, as a share of its range."""
    min_ratio: float = Field(default=1.2, gt=1)
    """The least factor that matters in latency or cost."""

    @property
    def bucket(self) -> int:
        """A window ends on a multiple of this, so that it is made of whole buckets of counts."""
        return 3600 if self.window > 12 * 3600 else 60 if self.window >= 600 else 1

    @property
    def step(self) -> float:
        """Seconds between looks: about a quarter of the window."""
        return max(self.window // (4 * self.bucket), 1) * self.bucket

    @property
    def period(self) -> float:
        """Seconds between looks at the long spans: about a window."""
        return 4 * self.step

    @property
    def tick(self) -> float:
        """Seconds between looks at the shortest spans: a sixtieth of the window, or a minute."""
        return min(max(self.window // (60 * self.bucket) * self.bucket, self.bucket, 60), self.step)

    @property
    def short_spans(self) -> list[float]:
        spans = {self.tick, 5 * self.tick, self.step}
        return sorted(span for span in spans if 60 <= span < self.window)

    @property
    def long_spans(self) -> list[float]:
        spans = (periods * self.period for periods in (3, 6, 12))
        return [span for span in spans if self.window < span <= self.reference / 2]

    @property
    def gross(self) -> "DriftConfig":
        """The changes that matter however briefly they have lasted."""
        return _scaled(self, math.inf)

    def for_span(self, seconds: float) -> "DriftConfig":
        """A short span must be bad enough to matter for a whole window, or else be gross."""
        return self if seconds >= self.window else _scaled(self, self.window / seconds)

    @model_validator(mode="after")
    def _reference_covers_a_window(self) -> Self:
        if self.reference < self.window:
            raise ValueError("reference must be at least as long as window")
        return self


@lru_cache
def _scaled(config: DriftConfig, factor: float) -> DriftConfig:
    def scaled(least: float, gross: float) -> float:
        return max(least, min(least * factor, gross))

    ratio = math.exp(scaled(math.log(config.min_ratio), math.log(_GROSS_RATIO)))
    shares = {
        name: scaled(getattr(config, name), _GROSS_SHARE) for name in ("min_share", "min_shift")
    }
    return config.model_copy(update={**shares, "min_ratio": ratio})
