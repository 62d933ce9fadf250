"""Topics among failing requests: learn failure from the text, then group what that finds.

Ridge regression stands in for a classifier, because one run of conjugate gradients then fits every
fold of the cross-validation at once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from antimode.monitor.discovery.columns import MIN_ROWS
from antimode.stats.arrays import Flags, Floats, Hashes, Ints
from antimode.stats.proportions import excess_z, share
from antimode.topics.topic import COLUMNS, FIRST_EMBEDDED, TEXTS_AT_ONCE, Encoder, Topic, members

MAX_TOPICS = 3
_MAX_ROWS, _MAX_EMBEDDED = 5000, 2500
_MAX_COLUMNS = 40_000
_FOLDS, _PENALTY, _STEPS = 7, 1.5, 12
_EMBEDDING_WEIGHT = 0.75
"""Against that of the n-grams. The two together do better than either."""
_MIN_GROUP, _MAX_GROUPED = 30, 600
_APART = -0.03
"""Groups are separate topics if their likeness to each other, as a share of their own, is below
this. At zero they are as alike as any two requests."""
_DIGITS = 5


class TextModel:
    """Fitted on the searched half. `inside` is the rows that it picks without having seen them."""

    def __init__(self, texts: Sequence[str], low: Flags, units: Hashes, encoder: Encoder) -> None:
        self._embeddings = encoder.embeddings
        self.inside = np.zeros(len(texts), dtype=bool)
        rows, weight = _training_rows(
            np.array([bool(text) for text in texts], dtype=bool),
            low,
            _MAX_EMBEDDED if encoder.embeddings else _MAX_ROWS,
        )
        low = low[rows]
        if min(low.sum(), (~low).sum()) < MIN_ROWS:
            return
        self._matrix, self._columns, self._scale = _matrix([texts[row] for row in rows], encoder)
        if not len(self._columns):
            return
        # Folds are by unit, or a conversation would predict itself.
        fold = (units[rows] >> np.uint64(24)).astype(np.int64) % _FOLDS
        fits = _ridge(self._matrix, low, fold[:, None] != np.arange(_FOLDS + 1))
        unseen = (self._matrix @ fits)[np.arange(len(rows)), fold]
        self._weights, self._threshold = fits[:, -1], _threshold(unseen, low, weight)
        self.inside[rows] = picked = unseen > self._threshold
        self._failures = np.flatnonzero(picked & low)
        if len(self._failures) < MIN_ROWS:
            self.inside[:] = False
        elif len(others := np.setdiff1d(np.flatnonzero(list(map(bool, texts))), rows)):
            topic = self._frozen([self._weights], [self._threshold])
            self.inside[others] = members([topic], [texts[row] for row in others], encoder)[0]

    def topics(self) -> list[Topic]:
        """They share out the picked requests, each going to the group that it is most like."""
        failures = self._matrix[self._failures[:: len(self._failures) // _MAX_GROUPED + 1]]
        usual = _mean_row(self._matrix)
        centres = [failures[group].mean(axis=0) - usual for group in _groups(failures, usual)]
        centres = [centre / max(np.linalg.norm(centre), 1e-12) for centre in centres]
        topics = []
        for own in centres:
            borders = [own - other for other in centres if other is not own]
            thresholds = [self._threshold, *(border @ usual for border in borders)]
            topics.append(self._frozen([self._weights, *borders], thresholds))
        return topics

    def _frozen(self, weights: Sequence[Floats], thresholds: Sequence[float]) -> Topic:
        return Topic(
            embeddings=self._embeddings,
            thresholds=list(thresholds),
            columns=self._columns.tolist(),
            weights=(np.array(weights, float) * self._scale).round(_DIGITS).tolist(),
        )


def _training_rows(usable: Flags, low: Flags, limit: int) -> tuple[Ints, Floats]:
    """Where there are too many, failures get up to half of the places. Weights undo that."""
    bad, fine = np.flatnonzero(usable & low), np.flatnonzero(usable & ~low)
    rng = np.random.default_rng(0)
    some_bad = rng.permutation(bad)[: max(limit // 2, limit - len(fine))]
    some_fine = rng.permutation(fine)[: limit - len(some_bad)]
    rows = np.sort(np.concatenate([some_bad, some_fine]))
    shares = len(bad) / max(len(some_bad), 1), len(fine) / max(len(some_fine), 1)
    return rows, np.where(low[rows], *shares)


def _matrix(texts: Sequence[str], encoder: Encoder) -> tuple[Any, Ints, Floats]:
    """The texts over the columns that recur, those columns, and what each was multiplied by."""
    # In parts until the end, since each step on the whole would copy it.
    parts: list[Any] = []
    counts = np.zeros(COLUMNS, np.int32)
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = texts[start : start + TEXTS_AT_ONCE]
        rows, columns, values = encoder(some)
        cells = rows.astype(np.int32), columns.astype(np.int32)
        parts.append(sparse.csr_array((values.astype(np.float32), cells), (len(some), COLUMNS)))
        np.add.at(counts, columns, np.int32(1))
    recurring = np.flatnonzero(counts > 1)
    columns = np.sort(recurring[np.argsort(-counts[recurring], kind="stable")[:_MAX_COLUMNS]])
    squares = np.zeros(len(columns))
    for place in range(len(parts)):
        parts[place] = part = parts[place][:, columns]
        squares += np.bincount(part.indices, part.data**2, len(columns)) / len(texts)
    # Inverse document frequency. It also silences a template that every prompt shares.
    scale, lexical = np.log(len(texts) / counts[columns]), columns < FIRST_EMBEDDED
    scale[~lexical] = _EMBEDDING_WEIGHT * np.sqrt((squares * scale**2)[lexical].sum())
    # So that the penalty means the same for any text, a row's length is one on average.
    scale /= max(np.sqrt(squares @ scale**2), 1e-12)
    for part in parts:
        part.data *= scale[part.indices]
    return sparse.vstack(parts, format="csr"), columns, scale


def _mean_row(matrix: Any) -> Any:
    """The matrix's own `mean` would copy it."""
    return matrix.T @ np.full(matrix.shape[0], 1 / matrix.shape[0], np.float32)


def _ridge(matrix: Any, low: Flags, used: Flags) -> Floats:
    """A column of weights for each column of `used`, which says what rows to learn from."""
    mask, usual = used.astype(np.float32), _mean_row(matrix)

    def back(errors: Any) -> Any:
        return matrix.T @ errors - np.outer(usual, errors.sum(axis=0))

    residual = back((low - low.mean()).astype(np.float32)[:, None] * mask)
    weights, direction, size = np.zeros_like(residual), residual, (residual**2).sum(axis=0)
    for _ in range(_STEPS):
        change = back((matrix @ direction - usual @ direction) * mask) + _PENALTY * direction
        step = size / ((direction * change).sum(axis=0) + 1e-20)
        weights, residual = weights + step * direction, residual - step * change
        size, before = (residual**2).sum(axis=0), size
        direction = residual + size / (before + 1e-20) * direction
    return np.asarray(weights)


def _threshold(scores: Floats, low: Flags, weight: Floats) -> float:
    """Between the cut that separates the failures best, and one that fits the topic's size.

    The first alone is noisy, since many cuts are nearly as good.
    """
    order = np.argsort(-scores)
    scores, weight = scores[order], weight[order] / weight.mean()
    bad, total = np.cumsum(weight * low[order]), np.cumsum(weight)
    gain = excess_z(bad, total, bad[-1] - bad, total[-1] - total)[:-1] ** 2
    first, last = np.flatnonzero(gain >= 0.98 * gain.max())[[0, -1]]
    best = float(scores[first] + scores[last + 1]) / 2
    # The failure rates well inside and well outside say how many requests the topic must have.
    count = (first + last) // 2
    core, edge = count // 2, min(3 * count, (count + len(low)) // 2)
    inside, outside = bad[core] / total[core], share(bad[-1] - bad[edge], total[-1] - total[edge])
    size = share(bad[-1] - outside * total[-1], inside - outside)
    fitting = np.clip(np.searchsorted(total, size), core, edge)
    return (best + float(scores[fitting])) / 2


def _groups(failures: Any, usual: Floats) -> list[Ints]:
    """Split in two for as long as the parts are less like each other than like any request."""
    toward = failures @ usual
    alike = (failures @ failures.T).toarray() - toward[:, None] - toward + usual @ usual
    whole: list[Ints] = []
    unsplit = [np.arange(len(alike))]
    while unsplit:
        group = unsplit.pop(0)
        parts = _halves(alike[np.ix_(group, group)])
        if parts and len(whole) + len(unsplit) + 2 <= MAX_TOPICS:
            unsplit += [group[part] for part in parts]
        else:
            whole.append(group)
    return whole


def _halves(alike: Floats) -> tuple[Flags, Flags] | None:
    """Kernel 2-means from each of the first principal components: the most distinct result."""
    if len(alike) < 2 * _MIN_GROUP:
        return None
    centred = alike - alike.mean(axis=0) - alike.mean(axis=1)[:, None] + alike.mean()
    others = alike - np.diag(np.diag(alike))
    best, halves = 0.0, None
    for side in (np.linalg.eigh(centred)[1][:, -4:] > 0).T:
        for _ in range(10):
            side = others @ side / max(side.sum(), 1) > others @ ~side / max((~side).sum(), 1)
        if min(side.sum(), (~side).sum()) < max(_MIN_GROUP, len(side) / 5):
            continue
        within = [others[np.ix_(part, part)].mean() for part in (side, ~side)]
        between = others[np.ix_(side, ~side)].mean()
        if (distinct := _APART * min(within) - between) > best:
            best, halves = distinct, (side, ~side)
    return halves
