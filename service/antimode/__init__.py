"""A production monitor and rollout guard for LLM applications."""

from antimode.config import Config, load_config
from antimode.errors import AntimodeError, InputError
from antimode.pipeline.calibrate import calibrate
from antimode.pipeline.discover import discover
from antimode.pipeline.files import FileEvents, compare, profile, score
from antimode.pipeline.replay import replay
from antimode.pipeline.sizing import plan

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
