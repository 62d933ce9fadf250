"""The configuration files that a service was given, and what they may not have in common."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from antimode.config import Config
from antimode.errors import InputError

Stamp = tuple[int, int, int] | None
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
    """Changes with the file, or with where its links lead."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def variable_name(application: str) -> str:
    """As it is written in the name of an environment variable."""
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
