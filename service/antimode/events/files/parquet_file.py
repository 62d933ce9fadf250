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
                columns = [_as_written(column) for column in batch.columns]
                plain = pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)
                for record in plain.to_pylist(maps_as_pydicts="lossy"):
                    number += 1
                    yield f"row {number}", {name: _text(value) for name, value in record.items()}
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
            raise InputError(f"after row {number}: not Parquet, or cut short or damaged") from None


def _as_written(column: Any) -> Any:
    import pyarrow

    if pyarrow.types.is_timestamp(column.type):
        # Python's datetime has no nanoseconds, which pandas writes.
        return column.cast(pyarrow.timestamp("us", column.type.tz), safe=False)
    if pyarrow.types.is_float32(column.type):
        # Widened as it is, 0.7 becomes 0.699999988, and breaks a gate at 0.7.
        return column.cast(pyarrow.string()).cast(pyarrow.float64())
    if pyarrow.types.is_struct(column.type) and column.type.num_fields:
        fields, names = map(_as_written, column.flatten()), [field.name for field in column.type]
        return pyarrow.StructArray.from_arrays([*fields], names, mask=column.is_null())
    return column


def _text(value: Any) -> Any:
    """Some writers do not mark their strings as such. Binary ids that differ must still differ."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
