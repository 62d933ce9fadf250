"""A production monitor and rollout guard for LLM applications."""

from antimode.config import Config, load_config
from antimode.errors import AntimodeError, InputError
from antimode.offline.calibrate import calibrate
from antimode.offline.discover import discover
from antimode.offline.files import FileEvents, compare, profile, score
from antimode.offline.replay import replay
from antimode.offline.sizing import plan

__all__ = [
    "AntimodeError",
    "Config",
    "FileEvents",
    "InputError",
    "calibrate",
    "compare",
    "discover",
    "load_config",
    "plan",
    "profile",
    "replay",
    "score",
]
