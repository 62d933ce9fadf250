"""All that is stored of one attempt's evidence."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from antimode.guard.audience import AudienceEvidence
from antimode.guard.cause import Objection
from antimode.guard.decision import Case
from antimode.guard.forecast import Pace
from antimode.guard.health.absence import Absence
from antimode.guard.health.gates import GateRecord
from antimode.guard.health.missing import Missing
from antimode.guard.health.routing import Routing
from antimode.guard.inference.checkpoints import Checkpoints
from antimode.guard.inference.evidence import Evidence
from antimode.guard.inference.hidden import TraitSample
from antimode.guard.inference.labels import LabelEvidence
from antimode.guard.inference.slices import SliceTable
from antimode.guard.inference.totals import Totals
from antimode.guard.intake.arrivals import Arrivals
from antimode.guard.intake.pending import Progress
from antimode.guard.plan import Plan
from antimode.stats.arrays import Floats


class View(msgspec.Struct, frozen=True):
    """What is known of the stream at one look."""

    clock: float
    """The watermark: everything that reached the log before this has been admitted."""
    now: float
    stale: bool = False
    loss: str | None = None
    """Why events of this rollout may be gone for good."""
    variants: Sequence[str] = ()
    mostly_resends: bool = False
    ended: bool = False
    """Nothing more will ever come, so nothing needs to wait."""


class TrialState(msgspec.Struct):
    slices: SliceTable
    evidence: Evidence
    totals: Totals
    gates: dict[str, GateRecord]
    ranged: Floats
    """By criterion: the numbers given for it, and those outside its range."""
    progress: Progress
    checkpoints: Checkpoints = msgspec.field(default_factory=Checkpoints)
    missing: Missing = msgspec.field(default_factory=Missing)
    absence: Absence = msgspec.field(default_factory=Absence)
    routing: Routing = msgspec.field(default_factory=Routing)
    traits: TraitSample = msgspec.field(default_factory=TraitSample)
    audience: AudienceEvidence = msgspec.field(default_factory=AudienceEvidence)
    labels: dict[str, LabelEvidence] = {}
    """People's labels, by the name of their check. A replay has none."""
    audiences_seen: set[str] = set()
    hidden: list[Objection] = []
    """The harm that the latest searches have confirmed: in hidden slices, or in long units."""
    pace: Pace | None = None
    """The baseline's traffic before the start, for the first forecast."""
    suspect: Floats | None = None
    """Sums over the events that are no evidence but may hide harm, such as late ones."""
    changed: list[str] = []
    other_rubric: str | None = None
    cases: list[Case] = []
    digest: int = 0
    units: int = 0
    """The units of both arms, in all steps."""
    paired_units: int = 0
    has_units: bool = False
    lists_tools: bool = False
    serves_returning: bool = False
    """The canary has served a unit that the baseline had before."""
    shadow_requests: Floats = msgspec.field(default_factory=lambda: np.zeros(2))
    """By arm: the requests that had come when the shadow step ended."""
    view: View | None = None
    """What was known of the stream at the latest look."""

    def note(self, arrivals: Arrivals) -> None:
        """Keeps what a batch tells at once, without waiting for its events to settle."""
        for name, events in arrivals.gates.items():
            self.gates.setdefault(name, GateRecord()).add(events)
        self.ranged += arrivals.ranged
        self.changed = sorted({*self.changed, *arrivals.changed})
        self.has_units |= bool(arrivals.rows.has_unit.any())
        self.lists_tools |= arrivals.lists_tools
        self.audiences_seen.update(arrivals.audiences)

    def forget_units(self) -> None:
        """Call it once the attempt has ended: an audit needs only the last checkpoint's tests."""
        self.totals.thin(np.zeros(2))
        self.traits = TraitSample()

    @classmethod
    def empty(cls, plan: Plan) -> "TrialState":
        return cls(
            SliceTable.empty(plan),
            Evidence.empty(plan),
            Totals.empty(plan),
            {plan.scales[column].name: GateRecord() for column in plan.gates},
            np.zeros((len(plan.scales), 2)),
            Progress([-math.inf] * len(plan.waits)),
        )
