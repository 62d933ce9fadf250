"""The configuration files that a service was given, and what they may not have in common."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from antimode.config import Config, read_yaml
from antimode.errors import InputError

_FileStamp = tuple[int, int, int] | None
Stamp = tuple[_FileStamp, ...]
_ENDINGS = ".yaml", ".yml"


def files_in(paths: Sequence[Path]) -> list[Path]:
    """A folder stands for its YAML files, but not hidden ones, such as editors and mounts make."""
    found: list[Path] = []
    for path in paths:
        if not path.is_dir():
            found.append(path)
            continue
        inside = [f for f in path.iterdir() if f.name[0] != "." and f.suffix.lower() in _ENDINGS]
        if not inside:
            raise InputError(f"{path}: this folder has no .yaml file")
        found += sorted(inside)
    return list(dict.fromkeys(found))


def stamp(path: Path) -> Stamp:
    """Changes with a configuration file, and with each file that it names."""
    own = _file_stamp(path)
    return own, *map(_file_stamp, _named_by(path, own))


@lru_cache(1024)
def _named_by(path: Path, _version: _FileStamp) -> list[Path]:
    """Nothing is built, so a file that was refused for a missing scorer still names it."""
    try:
        return Config.model_validate(read_yaml(path)).files(path.resolve().parent)
    except (InputError, ValueError):
        return []


def _file_stamp(path: Path) -> _FileStamp:
    """Changes with the file, or with where its links lead, as when Kubernetes swaps a ConfigMap.

    A watcher such as watchfiles would save no code: it reports the folder's `..data` link and not
    the file, and a reload must still know which files have changed.
    """
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def variable_name(application: str) -> str:
    """The application's name as it is written in an environment variable's."""
    return re.sub(r"[^A-Z0-9]", "_", application.upper())


def check_apart(configs: Mapping[Path, Config]) -> None:
    """Names that differ only in case or punctuation would share a token, a folder or a topic."""
    claimed: dict[tuple[str, str], Path] = {}
    for path, config in configs.items():
        if (other := claimed.setdefault(("name", variable_name(config.name)), path)) != path:
            raise InputError(
                f"{path}: name: {other} is already named '{configs[other].name}'; "
                "give each application a `name` of its own"
            )
        for service in config.otlp_services:
            if (other := claimed.setdefault(("service", service), path)) != path:
                raise InputError(f"{path}: otlp.services: '{service}' already belongs to {other}")
