"""A topic: a frozen linear test on a request's text, and the JSON file that holds it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from antimode.errors import InputError
from antimode.schema import Section, explain
from antimode.stats.arrays import Flags, Floats, Ints
from antimode.topics.embeddings import embedder
from antimode.topics.ngrams import BITS, ngrams

FOLDER = "topics"
FIRST_EMBEDDED, COLUMNS = 1 << BITS, 2 << BITS
_MAX_FILE_BYTES = 16 << 20
TEXTS_AT_ONCE = 200


class DiscoveryConfig(Section):
    embeddings: Annotated[str, Field(min_length=1, max_length=1024)] | None = None
    """A sentence-embedding model for finding topics: its name on the Hugging Face Hub, or its
    folder."""


class Encoder(NamedTuple):
    """How text becomes numbers: its n-grams and, in the columns after those, its embedding."""

    embeddings: str | None = None
    base_dir: Path | None = None

    def __call__(self, texts: Sequence[str]) -> tuple[Ints, Ints, Floats]:
        """A sparse matrix as rows, columns and values."""
        if self.embeddings is None:
            return ngrams(texts)
        vectors = embedder(self.embeddings, self.base_dir)(texts)
        rows, columns = np.indices(vectors.shape).reshape(2, -1)
        lexical = ngrams(texts)
        return (
            np.concatenate([lexical[0], rows]),
            np.concatenate([lexical[1], FIRST_EMBEDDED + columns]),
            np.concatenate([lexical[2], vectors.ravel()]),
        )


NGRAMS = Encoder()


class Topic(BaseModel):
    """A text belongs if each row of `weights`, applied to it, exceeds its threshold."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    format: Literal[1] = 1
    phrases: list[str] = []
    embeddings: str | None = None
    thresholds: Annotated[list[float], Field(min_length=1, max_length=8)]
    columns: Annotated[list[Annotated[int, Field(ge=0, lt=COLUMNS)]], Field(min_length=1)]
    weights: list[list[float]]

    @model_validator(mode="after")
    def _has_one_shape(self) -> Self:
        if [len(row) for row in self.weights] != [len(self.columns)] * len(self.thresholds):
            raise ValueError("expected a row of weights a threshold, and a weight a column")
        if self.columns != sorted(set(self.columns)):
            raise ValueError("expected the columns in rising order")
        return self

    @cached_property
    def _arrays(self) -> tuple[Ints, Floats]:
        return np.array(self.columns), np.array(self.weights)

    def holds(self, encoded: tuple[Ints, Ints, Floats], count: int) -> Flags:
        (rows, columns, values), (known, weights) = encoded, self._arrays
        place = np.minimum(np.searchsorted(known, columns), len(known) - 1)
        values = values * (known[place] == columns)
        scores = np.array([np.bincount(rows, row[place] * values, count) for row in weights])
        return np.asarray((self.thresholds < scores.T).all(axis=1))


def members(topics: Sequence[Topic], texts: Sequence[str], encoder: Encoder) -> Flags:
    """For each topic, which texts belong to it. An empty text belongs to none."""
    inside = np.zeros((len(topics), len(texts)), dtype=bool)
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = texts[start : start + TEXTS_AT_ONCE]
        encoded = encoder(some)
        inside[:, start : start + len(some)] = [topic.holds(encoded, len(some)) for topic in topics]
    inside[:, [not text for text in texts]] = False
    return inside


def path_of(name: str, base_dir: Path | None) -> Path:
    return (base_dir or Path()) / FOLDER / f"{name}.json"


def load_topic(name: str, base_dir: Path | None) -> Callable[[str], bool]:
    """The saved topic of that name, as a test of one text."""
    path = path_of(name, base_dir)
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of 16 MiB")
        topic = Topic.model_validate_json(path.read_bytes().decode("utf-8-sig", "replace"))
    except OSError as error:
        raise InputError(
            f"slices: topic:{name} needs {path} ({error.strerror}); "
            "`antimode discover --save` writes it"
        ) from None
    except ValidationError as error:
        raise InputError(f"{path}: not a topic: {explain(error.errors())}") from None
    encoder = Encoder(topic.embeddings, base_dir)
    # A model that cannot be loaded is an error in the configuration, not in the first event.
    encoder([name])
    return lambda text: bool(topic.holds(encoder([text]), 1)[0])


def save_topic(name: str, topic: Topic, base_dir: Path | None) -> Path:
    """Never over another topic: the slice would change its meaning and keep its history."""
    path, content = path_of(name, base_dir), topic.model_dump_json().encode()
    try:
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} holds another topic; rename or delete it first")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    return path
