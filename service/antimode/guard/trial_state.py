"""All that is stored of one attempt's evidence."""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

from antimode.guard.decision import Case
from antimode.guard.health.dropped_slices import SliceSplit
from antimode.guard.health.gates import GateRecord
from antimode.guard.health.outage import Supply
from antimode.guard.health.routing import Routing
from antimode.guard.health.runaways import Runaways
from antimode.guard.health.traffic import TrafficHealth
from antimode.guard.inference.checkpoints import Checkpoints
from antimode.guard.inference.evidence import Evidence
from antimode.guard.inference.slices import SliceTable
from antimode.guard.inference.totals import Totals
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
    progress: Progress
    checkpoints: Checkpoints = msgspec.field(default_factory=Checkpoints)
    health: TrafficHealth = msgspec.field(default_factory=TrafficHealth)
    routing: Routing = msgspec.field(default_factory=Routing)
    slice_split: SliceSplit = msgspec.field(default_factory=SliceSplit)
    runaways: dict[str, Runaways] = {}
    supplies: dict[str, Supply] = {}
    suspect: Floats | None = None
    """The sums of what was set aside for a cause that may hide harm."""
    changed: list[str] = []
    other_rubric: str | None = None
    cases: list[Case] = []
    digest: int = 0
    has_units: bool = False
    view: View | None = None
    """That of the latest look."""

    @classmethod
    def empty(cls, plan: Plan) -> "TrialState":
        return cls(
            SliceTable.empty(plan),
            Evidence.empty(plan),
            Totals.empty(plan, -math.inf),
            {plan.scales[column].name: GateRecord() for column in plan.gates},
            np.zeros((len(plan.scales), 2)),
            Progress([-math.inf] * len(plan.waits)),
        )
