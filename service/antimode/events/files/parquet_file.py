"""Parquet, which needs the `parquet` extra. Its values have types, and are read as JSON's are."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from antimode.errors import InputError

_BATCH_ROWS = 1024


def read_parquet(stream: IO[bytes]) -> Iterator[tuple[str, dict[str, Any]]]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InputError("as a whole: to read Parquet, install 'antimode[parquet]'") from None

    number = 0
    # Its index is at its end, and a stream cannot go back from there.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        try:
            for batch in ParquetFile(copy).iter_batches(_BATCH_ROWS):
                # Python's datetime has no nanoseconds, which pandas writes.
                schema = pyarrow.schema(
                    field.with_type(pyarrow.timestamp("us", field.type.tz))
                    if pyarrow.types.is_timestamp(field.type)
                    else field
                    for field in batch.schema
                )
                for record in batch.cast(schema, safe=False).to_pylist(maps_as_pydicts="lossy"):
                    number += 1
                    yield f"row {number}", {name: _text(value) for name, value in record.items()}
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
            raise InputError(f"after row {number}: not Parquet, or cut short or damaged") from None


def _text(value: Any) -> Any:
    """Some writers do not mark their strings as such."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value
