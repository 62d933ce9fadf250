"""The tables and values in the store that several features read, each with its type.

`examples`, `hooks`, `judging`, `late_scores` and `traces` declare their own, under the same rules.
A new field needs a default. Any other change needs a step in `migrations/`. A name that ends in
`@` and a format version was moved by that version's migration, to shut older replicas out.
"""

import math

import msgspec
from pydantic import BaseModel

from antimode.backends.log import Cursor
from antimode.backends.table import StoredValue, Table
from antimode.guard.decision import Decision, Snapshot, VariantNotes
from antimode.guard.inference.labels import ArmLabel
from antimode.guard.intake.arrivals import Arrivals, OtherRubric
from antimode.guard.release import Release
from antimode.guard.rollout import Rollout
from antimode.guard.spec import Payloads
from antimode.guard.trial_state import TrialState
from antimode.monitor.alert import Alert
from antimode.monitor.alerting import AlertState
from antimode.monitor.labels import Labels
from antimode.monitor.lifecycle import Lifecycle
from antimode.state.counts.blocks import BlockTable, Run
from antimode.state.positions import Position

_MAX_HANDOVERS = 256


class Attachments(BaseModel):
    variants: VariantNotes = {}
    """Whatever should be on record about each variant: model, prompt, decoding, corpus."""
    offline: Decision | None = None
    """The result of `compare` on the same rubric."""
    config: Payloads = Payloads()


class StoredEvidence(msgspec.Struct):
    trial: TrialState
    admitted: dict[int, int]
    """By shard: the last feed entry that the trial has counted."""
    history: list[Snapshot]


class FeedEntry(msgspec.Struct):
    arrivals: Arrivals | None = None
    other_rubric: OtherRubric | None = None


class TraceState(msgspec.Struct):
    floors: dict[str, Cursor] = {}
    """Where a new reader begins, so that it gets every piece that is held."""
    in_use: bool = False
    read_through: float = -math.inf
    held_since: float = math.inf
    handovers: list[tuple[float, float]] = []
    """For each batch of events: when it reached the log, and when its first trace last grew."""
    generation: int = 0
    generation_began: float = 0.0
    generation_size: int = 0
    status: dict[str, int | str] = {}
    loss: tuple[float, str] | None = None
    """When spans were last found to be lost, and how."""

    def hand_over(self, logged: float, arrived: float) -> None:
        if len(self.handovers) >= _MAX_HANDOVERS:
            arrived = min(arrived, self.handovers.pop()[1])
        self.handovers.append((logged, arrived))


class Health(msgspec.Struct):
    alerts: Lifecycle = msgspec.field(default_factory=Lifecycle)
    until: dict[str, float] = {}
    """For each trouble, when it counts as over unless a replica sees it again."""
    beat: float = 0.0
    outage: str = ""
    """The id of the next alert that the store is away."""
    last_loss: float = 0.0
    dropped_exports: dict[int, int] = {}
    """How many refused OTLP requests have been alerted on, by HTTP status."""
    setups: dict[str, tuple[float, dict[str, list[str]]]] = {}
    """By replica: when it was last heard of, and the topics and hooks that it uses."""


FORMAT = StoredValue(Table("service", int, "json"), "format")
LEASES = Table("leases@3", tuple[str, float], "json")
"""By job: who holds it, and until when."""
POSITIONS = Table("positions@3", Position)
TOPIC_STARTS = Table("topics", dict[str, int], "json")
INGESTED = StoredValue(Table("service", dict[str, int], "json"), "ingested")
HEALTH = StoredValue(Table("service", Health, "json"), "health")
SESSIONS = Table("sessions", float, "json")
"""One for each session of the page: by the hash of the token that began it, when it ends."""

RUBRICS = StoredValue(Table("service", dict[str, list[str]], "json"), "rubrics")
LABELS = StoredValue(Table("service", Labels, "json"), "labels")
COUNTS = BlockTable("counts", Run)
"""One for each width and bucket of time."""
COUNTERS = BlockTable("counters", Run)
IDS, UNITS = Table("ids", Run), Table("units", Run)
RESTORED = "restored"
"""The part of `IDS` that every shard reads, since a backup's ids may now belong to any of them."""
WATCH = StoredValue(Table("service", AlertState), "alerts")
ALERTS = Table("alerts@3", Alert, "json")

ATTEMPTS = Table("attempts@3", Rollout, "json")
DECISIONS, ATTACHMENTS = Table("decisions", Decision), Table("attachments", Attachments)
EVIDENCE, FEED = Table("evidence", StoredEvidence), Table("feed", FeedEntry)
ARM_LABELS = Table("arm labels", ArmLabel)
"""One for each running attempt, by ticket."""
# These hold an attempt's id as text, a token, or only their keys.
NAMES, RUNNING, LOOKS, BREACHES = "names@3", "running@3", "looks", "breaches"
LAST_START = "service", "starts"
RELEASES = Table("releases", Release, "json")
"""By name. A record is never deleted, so a replica can tell that the store has lost one."""
RELEASES_STAMP = StoredValue(Table("service", str, "json"), "releases")
"""It changes with any of them."""
FLAG_USES = StoredValue(Table("service", dict[str, dict[str, float]], "json"), "flag uses")
"""By name and by the default that an application gave for it: when that was last heard."""
UNEXPOSED = Table("unexposed", bool, "json")
"""By a rollout's name: its controller has announced a deploy that has no traffic yet."""

# The watermark waits for these two, so they are declared below their features.
LATE_INBOX_NAME = "late/inbox@3"
TRACES = StoredValue(Table("service", TraceState, "msgpack"), "otlp")
