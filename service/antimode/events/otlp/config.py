"""The `otlp` section of the configuration."""

from antimode.schema import PositiveDuration, Section


class OtlpConfig(Section):
    settle: PositiveDuration = 10
    """Quiet after which a trace that looks whole is. SDKs export every five seconds."""
    patience: PositiveDuration = 300
    """Quiet after which a trace is given up on, though a parent span is still missing."""
    services: list[str] = []
    """Among several applications: the values of `service.name`, besides `name`, that it gets."""
