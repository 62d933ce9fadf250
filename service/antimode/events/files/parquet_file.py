"""Parquet, which needs the `parquet` extra. Its values have types, and are read as JSON's are."""

import shutil
import tempfile
from collections.abc import Iterator
from typing import IO, Any

from antimode.errors import InputError
from antimode.events.files.chunks import Chunk, numbered

_BATCH_ROWS = 256


def read_parquet(stream: IO[bytes]) -> Iterator[Chunk]:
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
                columns = [_values(column) for column in batch.columns]
                names, rows = batch.schema.names, zip(*columns, strict=True)
                if records := [dict(zip(names, row, strict=True)) for row in rows]:
                    yield Chunk(records, numbered("row", number + 1))
                number += len(records)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
            raise InputError(f"after row {number}: not Parquet, or cut short or damaged") from None


def _values(column: Any) -> list[Any]:
    """Some writers do not mark their strings as such. Binary ids that differ must still differ."""
    # Asking for dicts makes pyarrow convert every column the slow way.
    maps = "lossy" if "map<" in str(column.type) else None
    found: list[Any] = _as_written(column).to_pylist(maps_as_pydicts=maps)
    if bytes not in set(map(type, found)):
        return found
    return [None if value is None else value.decode(errors="backslashreplace") for value in found]


def _as_written(column: Any) -> Any:
    """Widened as it is, a float32 of 0.7 becomes 0.699999988, and breaks a gate at 0.7."""
    import pyarrow

    original = column.type
    for short_floats in (pyarrow.string(), pyarrow.float64()):
        if (wanted := _readable(original, short_floats)) != original:
            column = column.cast(wanted, safe=False)
    return column


def _readable(kind: Any, short_floats: Any) -> Any:
    """The type with another for its float32s, and without nanoseconds, which Python lacks."""
    import pyarrow
    from pyarrow import types

    def inner(field: Any) -> Any:
        return field.with_type(_readable(field.type, short_floats))

    if types.is_timestamp(kind):
        return pyarrow.timestamp("us", kind.tz)
    if types.is_duration(kind):
        return pyarrow.duration("us")
    if types.is_struct(kind):
        return pyarrow.struct([inner(field) for field in kind])
    if types.is_map(kind):
        return pyarrow.map_(kind.key_field, inner(kind.item_field))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        item = inner(kind.value_field)
        return kind if item == kind.value_field else pyarrow.large_list(item)
    return short_floats if types.is_float32(kind) else kind
