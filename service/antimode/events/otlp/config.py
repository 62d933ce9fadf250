"""The `otlp` section of the configuration."""

from antimode.schema import PositiveDuration, Section


class OtlpConfig(Section):
    settle: PositiveDuration = 10
    """A complete trace is scored after this long with no new span. Keep it above your exporters'
    batch delay."""
    patience: PositiveDuration = 300
    """A trace that still lacks a parent span is scored after this long with no new span. Keep it
    above your slowest single step."""
    services: list[str] = []
    """With several applications, the values of `service.name` that belong to this one, besides its
    `name`."""
