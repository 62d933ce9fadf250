"""What each step must show: small steps rule out gross harm, and the whole proof is given once.

After Xu, Duan and Huang, "SQR: Balancing Speed, Quality and Risk in Online Experiments" (2018).
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
from pydantic import AfterValidator, PlainValidator, TypeAdapter, ValidationError

from antimode.guard.config import GuardConfig, Share
from antimode.guard.plan import Plan, Rule
from antimode.schema import Duration
from antimode.stats.arrays import Flags

HALF = 0.5
"""A canary gets no more of the traffic than this before the whole proof."""
_LIVE_SLACK = 2.0
"""After a shadow step, live traffic must by itself rule out this many times the tolerance."""
_AUDIENCE_UNITS = 30
"""The most that a step asks of an audience, which may be a handful of people."""
_AUDIENCE_LASTS = re.compile(r"(.*?)(?::\s*((?:[\d.]+ *(?:ms|[smhd]) *)+))?", re.I | re.S)
"""Only a duration with its unit is taken off, since a value may hold a colon."""


class RampStep(NamedTuple):
    weight: float
    """Zero for a shadow step, and for an audience."""
    least: float | None
    """The least seconds that it must last, if the step gives its own."""
    audience: str | None = None

    @property
    def is_shadow(self) -> bool:
        return not (self.weight or self.audience)


def _read_audience(written: str) -> str:
    attribute, _, value = (part.strip() for part in written.partition("="))
    is_plain = attribute and value and written.isprintable() and len(written) <= 200
    if not is_plain or attribute[-1] in "!<>" or value[0] == "=":
        raise ValueError("expected an audience as ATTRIBUTE=VALUE, such as plan=staff")
    if "," in written:
        raise ValueError("an audience is one ATTRIBUTE=VALUE, with no comma: give each by itself")
    return f"{attribute}={value}"


Audience = Annotated[str, AfterValidator(_read_audience)]


@lru_cache(maxsize=1024)
def read_step(written: float | str) -> RampStep:
    if "=" in str(written) and (found := _AUDIENCE_LASTS.fullmatch(str(written))):
        lasting = TypeAdapter(Duration).validate_python(found[2]) if found[2] else None
        return RampStep(0.0, lasting, _read_audience(found[1]))
    share, colon, lasts = (part.strip() for part in str(written).lower().partition(":"))
    try:
        weight = 0.0 if share == "shadow" else TypeAdapter(Share).validate_python(share) or None
        least = TypeAdapter(Duration).validate_python(lasts) if colon else None
    except ValidationError:
        weight = None
    if weight is None:
        raise ValueError(
            "expected shadow, or a share over 0 such as 0.05 or 5%, or 95%:1d, or an audience such "
            "as plan=staff"
        )
    if weight == 1 and colon:
        raise ValueError("100% is the promotion itself; give the duration to a step before it")
    return RampStep(weight, least)


def _as_stored(given: Any) -> float | str:
    weight, least, audience = read_step(str(given))
    if least is None:
        return audience or weight or "shadow"
    share = audience or (f"{100 * weight:g}%" if weight else "shadow")
    return f"{share}:{given.rpartition(':')[2].strip()}"


WrittenStep = Annotated[float | str, PlainValidator(_as_stored, json_schema_input_type=float | str)]


class Need(NamedTuple):
    """Some evidence must rule out `slack` times each overall tolerance."""

    slack: float = 1.0
    in_slices: bool = False
    """Each large slice must pass too."""
    live_only: bool = False
    """A shadow step's evidence does not count."""


class Stage(NamedTuple):
    """A step, with all that it must show: its least seconds and units, and its needs."""

    weight: float
    least: float
    is_shadow: bool
    needs: tuple[Need, ...]
    least_units: int
    audience: str | None = None

    @property
    def needs_slices(self) -> bool:
        return any(need.in_slices for need in self.needs)

    @property
    def is_proof(self) -> bool:
        return self.needs_slices and not self.is_shadow

    @property
    def slack(self) -> float:
        """How many times its tolerance each overall check must rule out."""
        return self.needs[0].slack if self.needs else 1.0

    def asks(self, plan: Plan, rule: Rule) -> bool:
        """Cost harms no user, so it waits for the whole proof."""
        if self.is_shadow:
            return plan.shows_unseen(rule)
        return self.is_proof or rule.kind != "cost"

    def asked(self, plan: Plan, rules: Sequence[Rule]) -> Flags:
        return np.array([self.asks(plan, rule) for rule in rules], bool)


def stages_of(
    steps: Sequence[RampStep], settings: GuardConfig, shadowed: bool, proven: bool
) -> list[Stage]:
    """A pass on the last step promotes. If `shadowed`, a weight of zero is the shadow step."""
    stages = []
    for (weight, least, audience), goal in zip(
        steps, [*(s.weight for s in steps[1:]), 1.0], strict=True
    ):
        is_shadow = shadowed and not (weight or audience)
        units = min(settings.min_units, _AUDIENCE_UNITS) if audience else settings.min_units
        if audience or proven:
            needs: tuple[Need, ...] = ()
        elif is_shadow:
            needs = (Need(in_slices=goal > HALF),)
        elif goal <= HALF:
            # Harm to users as a whole then stays within the tolerance at the next weight.
            needs = (Need(1 / goal, live_only=True),)
        else:
            live = [Need(_LIVE_SLACK, live_only=True)] if shadowed else []
            needs, proven = (Need(in_slices=True), *live), True
        seconds = settings.min_duration if least is None else least
        stages.append(Stage(weight, seconds, is_shadow, needs, units, audience))
    return stages
