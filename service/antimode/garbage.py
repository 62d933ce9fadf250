"""How the process gives memory back."""

import ctypes
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3
_REUSED_BYTES = 31 << 20
"""Just under the largest size that glibc will keep for reuse."""


def release_large_blocks(reads_kafka: bool) -> None:
    """Left to itself, glibc keeps freed request bodies of up to 32 MiB, in each thread's heap."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        # Kafka's replies must stay below both, with the copies that its client makes of each.
        # Otherwise their pages are faulted in afresh, which takes a tenth of a worker's time.
        mallopt(_MMAP_THRESHOLD, (8 if reads_kafka else 4) << 20)
        mallopt(_TRIM_THRESHOLD, (32 if reads_kafka else 8) << 20)


def keep_what_is_loaded() -> None:
    """A full collection stops every thread, and would spend most of its time on the imports."""
    gc.freeze()


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Keeps the cycle collector from scanning a batch again and again while it is built."""
    # Once glibc has freed a block, it keeps others up to that size for reuse. Otherwise it would
    # hand back each batch's arrays, and fault their pages in again. This one is never touched.
    bytes(_REUSED_BYTES)
    usual = gc.get_threshold()
    gc.set_threshold(100_000, 2, 2)
    try:
        yield
    finally:
        gc.set_threshold(*usual)
