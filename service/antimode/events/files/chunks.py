"""Records a few hundred at a time, which is how they are parsed and scored."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
_MOST_ITEMS, _MOST_BYTES = 256, 4 << 20
"""With more items, what is made of them no longer stays in the processor's cache."""
_LONGEST_WAIT = 0.1
"""Seconds. It keeps the results of a slow source coming."""


class Chunk(NamedTuple):
    records: Sequence[Any]
    place: Callable[[int], str]
    """Where the record with this index came from, such as `line 12`."""


def chunked(
    items: Iterable[Item], size: Callable[[Item], int] | None = None
) -> Iterator[list[Item]]:
    """If the source raises, what came before that is given first. `size` gives an item's bytes."""
    chunk: list[Item] = []
    held, due = 0, time.monotonic() + _LONGEST_WAIT
    try:
        for item in items:
            chunk.append(item)
            held += size(item) if size else 0
            if len(chunk) == _MOST_ITEMS or held > _MOST_BYTES or time.monotonic() > due:
                yield chunk
                chunk, held, due = [], 0, time.monotonic() + _LONGEST_WAIT
    except Exception:
        if chunk:
            yield chunk
        raise
    if chunk:
        yield chunk


def chunks_of(placed: Iterable[tuple[str, Any]]) -> Iterator[Chunk]:
    """From records that each come with their place."""
    for some in chunked(placed):
        places, records = zip(*some, strict=True)
        yield Chunk(records, places.__getitem__)


def numbered(noun: str, first: int) -> Callable[[int], str]:
    """The places of records that follow each other."""
    return lambda index: f"{noun} {first + index}"
