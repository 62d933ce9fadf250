"""An arm's payload, from a file."""

import json
from pathlib import Path
from typing import Any

from antimode.config import Config, parse_yaml
from antimode.errors import InputError
from antimode.guard.spec import MAX_PAYLOAD_BYTES, as_payload

_MAX_FILE_BYTES = 16 * MAX_PAYLOAD_BYTES
"""Comments and indentation do not count toward a payload's size."""


def read_payload(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
        if len(data) > _MAX_FILE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_PAYLOAD_BYTES >> 10} KiB")
        payload = as_payload((json.loads if path.suffix.lower() == ".json" else parse_yaml)(data))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None
    # Every application would be sent its hooks' addresses.
    if "rubric" in payload and payload.keys() <= Config.model_fields.keys():
        raise InputError(f"{path}: this is Antimode's own configuration, and no payload")
    return payload
