"""What, besides a check, stands between a canary and its promotion."""

from typing import NamedTuple


class Concern(NamedTuple):
    cause: str
    sentence: str
    shown: bool = True
    """Enough to stop. Otherwise it only holds a promotion back until it clears or is shown."""
    waivable: bool = True
    """Once a person resumes, it no longer holds a promotion back."""
    blind: bool = True
    """It keeps the guard from seeing, and is no harm in itself."""
