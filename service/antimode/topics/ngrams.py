"""Text as hashed character n-grams, which need no model, no language and no spaces."""

import unicodedata
from collections.abc import Sequence

import numpy as np

from antimode.stats.arrays import Floats, Ints, run_starts

BITS = 20
_LONGEST = 5
_START_CHARS, _END_CHARS = 200, 300
_FIRST_WORD_SIGN = 0x2E80
"""From here on, as in Chinese, one character can be a word."""
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def excerpt(text: str) -> str:
    """What a topic is told by. A long prompt has its question at one end or the other."""
    if len(text) <= _START_CHARS + _END_CHARS + 1:
        return text
    return f"{text[:_START_CHARS]}\n{text[-_END_CHARS:]}"


def ngrams(texts: Sequence[str]) -> tuple[Ints, Ints, Floats]:
    """A sparse matrix as rows, columns and values, in which each row has length one."""
    plain = [unicodedata.normalize("NFKC", excerpt(text)).casefold().split() for text in texts]
    padded = [f" {' '.join(words)} " for words in plain]
    encoded = "".join(padded).encode("utf-32-le", "surrogatepass")
    letters = np.frombuffer(encoded, "<u4").astype(np.uint64)
    row = np.repeat(np.arange(len(texts)), [len(text) for text in padded])
    hashes, found = np.zeros(len(letters), np.uint64), []
    for extra in range(min(_LONGEST, len(letters))):
        count = len(letters) - extra
        hashes = (hashes[:count] ^ hashes[:count] >> np.uint64(29) ^ letters[extra:]) * _MIXER
        wanted = row[:count] == row[extra:] if extra else letters >= _FIRST_WORD_SIGN
        found.append((row[:count] << BITS | (hashes >> np.uint64(64 - BITS)).astype(int))[wanted])
    cells = np.sort(np.concatenate(found))
    cells = cells[run_starts(cells)]
    rows = cells >> BITS
    return rows, cells & (1 << BITS) - 1, np.bincount(rows)[rows] ** -0.5
