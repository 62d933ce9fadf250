"""A production monitor and rollout guard for LLM applications."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from antimode.errors import AntimodeError, InputError

if TYPE_CHECKING:
    from antimode.config import Config, load_config
    from antimode.offline.calibrate import calibrate
    from antimode.offline.discover import discover
    from antimode.offline.files import FileEvents, compare, profile, score
    from antimode.offline.regression.gate import check_regressions
    from antimode.offline.replay import replay
    from antimode.offline.sizing import plan

_HOMES = {
    "config": ("Config", "load_config"),
    "offline.calibrate": ("calibrate",),
    "offline.discover": ("discover",),
    "offline.files": ("FileEvents", "compare", "profile", "score"),
    "offline.regression.gate": ("check_regressions",),
    "offline.replay": ("replay",),
    "offline.sizing": ("plan",),
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a scorer's process starts without the numerical libraries."""
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


__all__ = [
    "AntimodeError",
    "Config",
    "FileEvents",
    "InputError",
    "calibrate",
    "check_regressions",
    "compare",
    "discover",
    "load_config",
    "plan",
    "profile",
    "replay",
    "score",
]
