"""The shard that a key belongs to, by the hash of Kafka's Java producer (MurmurHash2).

With the same hash, a topic keyed by unit already has its events where they belong. kafka-python
has it too, but in pure Python and a key at a time, and this runs for every event.
"""

from collections.abc import Sequence

import numpy as np

_SEED, _MULTIPLIER = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)
_KEYS_AT_ONCE = 4096
"""Each is padded to the longest of them."""


def shards_of(keys: Sequence[str | None], shards: int, keyless: int) -> list[int]:
    found: list[int] = []
    for start in range(0, len(keys), _KEYS_AT_ONCE):
        some = [key.encode() if key else b"" for key in keys[start : start + _KEYS_AT_ONCE]]
        sizes = np.fromiter(map(len, some), np.uint32, len(some))
        whole_words = sizes // 4
        padded = np.array(some, f"S{4 * (whole_words.max() + 1)}")
        words = padded.view("<u4").reshape(len(some), -1)
        mixed = words * _MULTIPLIER
        mixed = (mixed ^ (mixed >> 24)) * _MULTIPLIER
        state = sizes ^ _SEED
        for column in range(words.shape[1] - 1):
            state = np.where(column < whole_words, (state * _MULTIPLIER) ^ mixed[:, column], state)
        rest = words[np.arange(len(some)), whole_words]
        state = np.where(sizes % 4, (state ^ rest) * _MULTIPLIER, state)
        state = (state ^ (state >> 13)) * _MULTIPLIER
        positive = (state ^ (state >> 15)) & 0x7FFFFFFF
        found += np.where(sizes, positive % shards, keyless).tolist()
    return found
