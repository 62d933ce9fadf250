"""An event that is refused still counts against its variant, or it would hide what it broke."""

import math
import re

from antimode.config import Config
from antimode.events.event import printable, shorten
from antimode.rubric.scored import Scored

_MARK = b"\0refused\0"


class Refusals:
    def __init__(self, config: Config) -> None:
        key = re.escape(config.fields.get("variant", "variant").rpartition(".")[2].encode())
        # The record may not be JSON at all, or too large to decode.
        self._variant = re.compile(rb'(?i)[{,.]\s*"?' + key + rb'"\s*:\s*"?([^",{}\[]{1,256})')
        self._dimensions, self._criteria = len(config.plan.dimensions), len(config.plan.scales)

    def mark(self, record: bytes) -> bytes | None:
        """What goes on the log in its place. None unless it names a variant."""
        found = b'"late_score"' not in record and self._variant.search(record)
        return _MARK + found[1] if found else None

    def stand_in(self, mark: bytes, arrived: float) -> Scored | None:
        """None for a record that is no mark."""
        if not mark.startswith(_MARK):
            return None
        variant = shorten(printable(mark.removeprefix(_MARK).decode(errors="replace")))
        values = [*[math.nan] * (self._criteria + 2), 0.0, 0.0]
        slices, reasons = [None] * self._dimensions, ["it was refused"] * self._criteria
        return Scored(
            None, arrived, variant, None, None, [*slices], values, reasons, 0, refused=True
        )
