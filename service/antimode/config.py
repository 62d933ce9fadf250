"""The configuration file. Each package owns the model of its own section."""

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PrivateAttr, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from antimode.errors import InputError
from antimode.events.event import digest
from antimode.events.otlp.config import OtlpConfig
from antimode.events.plans import Fields
from antimode.events.prices import PricesConfig
from antimode.events.slices import TOPIC, Slicer, Slices
from antimode.guard.config import GuardConfig
from antimode.guard.plan import Plan
from antimode.hooks.config import Hooks
from antimode.isolation.function import source_files
from antimode.monitor.distribution import Metric, metrics_of
from antimode.monitor.drift.config import DriftConfig
from antimode.monitor.examples_config import ExamplesConfig, LinksConfig
from antimode.monitor.limits.config import AlertsConfig, Limit
from antimode.rubric.judge.settings import JudgingConfig
from antimode.rubric.labelling import LabelQuestion, ReviewConfig
from antimode.rubric.rubric import Rubric, RubricConfig
from antimode.schema import PLAIN_NAME, PositiveDuration, Section, plain_errors
from antimode.topics.topic import DiscoveryConfig, Encoder, load_topic, path_of

_MAX_BYTES = 1 << 20


class Limits(Section):
    slice_values: int = Field(default=100, ge=1, le=1000)
    """Values of one attribute that get a slice each. The rest share the slice `NAME=(other)`."""
    resend_window: PositiveDuration = 3600
    """How long an event's id is remembered, so that a resend counts once."""
    unit_memory: PositiveDuration = 30 * 86400
    """How long after its last event a unit is still recognised when it returns."""
    ids: int = Field(default=3_000_000, ge=1000)
    """How many event ids are remembered, and how many units. The oldest go first."""
    late_window: PositiveDuration = 86400
    """How long an event and its late score wait for each other. It is raised to twice the longest
    `wait`."""
    late_events: int = Field(default=500_000, ge=1000)
    """How many events and late scores may wait for each other."""
    history: PositiveDuration = 8 * 86400
    """How long hourly counts are kept. Alerts need 8 days to learn a weekly cycle."""
    backlog_mb: int = Field(default=1024, ge=1)
    """Megabytes of events that may wait to be scored. Past it, senders get a 503. It does not apply
    on Kafka."""
    max_lag: PositiveDuration = 30
    """When the service is further behind than this, it raises an alert and stops rollouts."""


class Source(NamedTuple):
    """What tells one file, and each section in it, from its other versions."""

    file: str
    sha256: str
    sections: dict[str, str]


class Config(Section):
    name: Annotated[str, Field(max_length=64), PLAIN_NAME] = "antimode"
    """The application's name in routes, messages, Redis keys and Kafka topics."""
    fields: Fields = {}
    """The dotted path of each event field in your own records, where the names differ."""
    rubric: RubricConfig
    """The criteria that score each answer, by name."""
    slices: Slices = []
    """The attributes, rules and topics by which traffic is broken down."""
    prices: PricesConfig = {}
    """Your own prices, by a model's name or a glob. They come before the built-in list."""
    otlp: OtlpConfig = OtlpConfig()
    """How OpenTelemetry spans are assembled into requests."""
    guard: GuardConfig = GuardConfig()
    """How rollouts are judged."""
    drift: DriftConfig = DriftConfig()
    """How large a change must be to raise an alert."""
    alerts: AlertsConfig = AlertsConfig()
    """Fixed limits, which raise an alert however things were before."""
    examples: ExamplesConfig | None = None
    """Keeps a sample of requests with their text. Without it, no text is kept."""
    review: ReviewConfig | None = None
    """Draws answers at random from the examples, for people to label."""
    links: LinksConfig = LinksConfig()
    """Links from the page to your own tools."""
    discovery: DiscoveryConfig = DiscoveryConfig()
    """How the cause of failures is searched for."""
    hooks: Hooks = ()
    """Where verdicts and alerts are sent."""
    judging: JudgingConfig = JudgingConfig()
    """Limits that all model judges share."""
    limits: Limits = Limits()
    """How much the service remembers, and how far behind it may fall."""
    _base_dir: Path | None = PrivateAttr(default=None)
    _source: Source | None = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def _empty_section_is_default(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}
        return given

    @property
    def base_dir(self) -> Path:
        """Where the files that it names are."""
        return self._base_dir or Path()

    @property
    def source(self) -> Source | None:
        """None unless it was read from a file."""
        return self._source

    @property
    def otlp_services(self) -> set[str]:
        """Among several applications, the values of `service.name` that are this one's."""
        return {self.name, *self.otlp.services}

    @cached_property
    def criteria(self) -> Rubric:
        """The rubric, ready to score."""
        return Rubric(self.rubric, self._base_dir)

    @cached_property
    def slicer(self) -> Slicer:
        topics = [name for name in self.slices if name.startswith(TOPIC)]
        return Slicer(
            self.slices, {t: load_topic(t.removeprefix(TOPIC), self._base_dir) for t in topics}
        )

    @cached_property
    def encoder(self) -> Encoder:
        """How discovery reads the requests' text."""
        return Encoder(self.discovery.embeddings, self._base_dir)

    @cached_property
    def metrics(self) -> list[Metric]:
        return metrics_of(self.criteria.scales)

    @cached_property
    def alert_limits(self) -> list[Limit]:
        return [*self.alerts.checked(self.metrics, self.slicer.dimensions)]

    @cached_property
    def plan(self) -> Plan:
        """The checks that a decision begun now would make."""
        rubric, dimensions, cap = self.criteria, self.slicer.dimensions, self.limits.slice_values
        labelled = [*self.questions]
        return Plan.of(self.guard, rubric.fingerprint, rubric.scales, dimensions, cap, labelled)

    @cached_property
    def questions(self) -> dict[str, LabelQuestion]:
        """What people are asked, for each criterion that they label."""
        if self.review and not self.examples:
            raise InputError("review: it draws from kept text, so add `examples: {keep: 7d}`")
        return self.review.asked(self.rubric, self.criteria.scales) if self.review else {}

    def files(self, base_dir: Path) -> list[Path]:
        """The scorers, schemas and topics that it names, whether or not they exist."""
        files = [file for settings in self.rubric.values() for file in settings.files(base_dir)]
        if self.examples and self.examples.redact:
            files += source_files(self.examples.redact, base_dir)
        topics = [name.removeprefix(TOPIC) for name in self.slices if name.startswith(TOPIC)]
        return files + [path_of(name, base_dir) for name in topics]

    def varied(self, **sections: object) -> Self:
        """A copy with these sections replaced. None stands for a section's default."""
        return self.parse(self.sections() | sections, self._base_dir)

    def sections(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in type(self).model_fields}

    @classmethod
    def parse(cls, given: object, base_dir: Path | None = None) -> Self:
        """From plain data, with every error that the rubric or the tolerances hold raised now."""
        with plain_errors():
            config = cls.model_validate(given)
        config._base_dir = base_dir
        _ = config.plan, config.alert_limits
        return config


def load_config(path: str | os.PathLike[str]) -> Config:
    """Read `antimode.yaml`. Schema files and Python scorers are looked for beside it."""
    with plain_errors(path):
        given = _settings_in(data := _read(Path(path)))
        config = Config.parse(given, Path(path).resolve().parent)
    sections = {name: digest(repr(section), 12) for name, section in given.items()}
    config._source = Source(Path(path).name, hashlib.sha256(data).hexdigest(), sections)
    return config


def read_yaml(path: Path) -> dict[str, Any]:
    return _settings_in(_read(path))


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise InputError("larger than the limit of 1 MiB")
        return path.read_bytes()
    except FileNotFoundError:
        raise InputError("no such file; `antimode init` writes a starter configuration") from None
    except OSError as error:
        raise InputError(str(error.strerror)) from None


def _settings_in(data: bytes) -> dict[str, Any]:
    if not isinstance(given := parse_yaml(data), dict):
        raise InputError("expected keys and values, such as `rubric:`")
    return given


def parse_yaml(data: bytes) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(data)
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(f"{line}{error.problem}") from None
    except (YAMLError, ValueError, RecursionError):
        raise InputError("not readable as YAML; save it as UTF-8 text") from None
