"""An arm's payload, as a person has written it."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from antimode.config import parse_yaml
from antimode.errors import InputError
from antimode.guard.spec import MAX_PAYLOAD_BYTES, as_payload
from antimode.rubric.rubric import TYPES

_MAX_FILE_BYTES = 16 * MAX_PAYLOAD_BYTES
"""Comments and indentation do not count toward a payload's size."""


def read_payload(path: Path) -> dict[str, Any] | None:
    """None for Antimode's own configuration, which every command takes as `--config`.

    As a payload, it would send the addresses of the hooks to every application.
    """
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_PAYLOAD_BYTES >> 10} KiB")
        given = parse_payload(data, is_json=path.suffix.lower() == ".json")
        return None if _is_configuration(given) else as_payload(given)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None


def parse_payload(data: bytes, is_json: bool) -> Any:
    """YAML would read most JSON, but not an emoji that is written as an escape."""
    try:
        return json.loads(data, object_pairs_hook=_each_once) if is_json else parse_yaml(data)
    except (ValueError, RecursionError) as error:
        raise InputError(str(error)) from None


def _each_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, times in Counter(key for key, _ in pairs).items():
        if times > 1:
            raise ValueError(f"the key '{key}' is given twice")
    return dict(pairs)


def _is_configuration(given: Any) -> bool:
    criteria = isinstance(given, dict) and given.get("rubric")
    return isinstance(criteria, dict) and any(
        isinstance(criterion, dict) and str(criterion.get("type")) in TYPES
        for criterion in criteria.values()
    )
