"""The `drift` section of the configuration."""

from typing import Self

from pydantic import Field, model_validator

from antimode.schema import PositiveDuration, Section


class DriftConfig(Section):
    window: PositiveDuration = 3600.0
    """The recent span that is judged."""
    reference: PositiveDuration = 86400.0
    """The span before the window that it is judged against."""
    min_share: float = Field(default=0.02, gt=0, lt=1)
    """The least growth that matters in a low mode or in a share that fails, errs or escalates."""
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

    @model_validator(mode="after")
    def _reference_covers_a_window(self) -> Self:
        if self.reference < self.window:
            raise ValueError("reference must be at least as long as window")
        return self
