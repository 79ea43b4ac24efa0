"""Products with a wide table, each a sum over blocks of rows that keeps sparse ones sparse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset
from ..._data.reading import sparse
from ..._data.sources.table import BLOCK_CELLS
from ..settings import settings

HELD_CELLS = 1 << 22  # a table up to this size is read once, and its features are kept

Feature = Callable[[Array], Array]  # of a standardised cell


def clipped(z: Array) -> Array:
    return z.clip(-settings.score_clip, settings.score_clip)


def folded(z: Array) -> Array:
    """What a symmetric link depends on."""
    z = z * z
    return np.minimum(z, settings.score_clip**2 / 2, out=z)


def _wave(phase: float, z: Array) -> Array:
    return np.cos(settings.frequency * z + np.float32(phase))


WAVES = partial(_wave, 0.0), partial(_wave, np.pi / 2)


def unit_rows(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-30)


@dataclass(frozen=True)
class Cells:
    """A block of rows. Scores only rank columns, so its features are in single precision."""

    X: Any
    centre: Array
    inverse_scale: Array
    kept: dict[Any, Any] | None = None

    def _standardized(self) -> Array:
        if sparse.is_sparse(self.X):
            columns = self.X.indices
            z = (self.X.data - self.centre[columns]) * self.inverse_scale[columns]
            return z.clip(-1e6, 1e6, out=z).astype(np.float32)
        z, size = np.empty(self.X.shape, np.float32), 1 + BLOCK_CELLS // self.X.shape[1]
        for rows in (slice(start, start + size) for start in range(0, len(z), size)):
            np.clip((self.X[rows] - self.centre) * self.inverse_scale, -1e6, 1e6, out=z[rows])
        return z

    def _feature(self, feature: Feature, z: Array) -> tuple[Any, Array | None]:
        """Its values. Those of sparse rows are less their value at zero, which comes second."""
        if not sparse.is_sparse(self.X):
            return feature(z), None
        at_zero = feature((-self.centre * self.inverse_scale).astype(np.float32))
        return sparse.with_entries(self.X, feature(z) - at_zero[self.X.indices]), at_zero

    def sums(self, jobs: Sequence[tuple[Feature, Array]]) -> tuple[Array, ...]:
        """For each feature and its (m, n) vectors, their (m, p) products."""
        kept, found = {} if self.kept is None else self.kept, []
        if None not in kept:
            kept[None] = self._standardized()
        for feature, vectors in jobs:
            values, at_zero = kept.get(feature) or self._feature(feature, kept[None])
            if self.kept is not None and feature in (clipped, folded):
                kept[feature] = values, at_zero
            found.append(vectors @ values)
            if at_zero is not None:
                found[-1] += vectors.sum(axis=1)[:, None] * at_zero
        return tuple(found)


def _visit(function: Callable[[Any, Array], Any], index: Array, block: Block) -> Any:
    return function(block.X, index.searchsorted(block.index))


def _feature_sums(cells: Cells, jobs: Sequence[Any], X: Any, rows: Any) -> tuple[Array, ...]:
    jobs = [(feature, each[:, rows]) for feature, each in jobs]
    if cells.kept is not None or sparse.is_sparse(X):
        return replace(cells, X=X).sums(jobs)
    # A strip of columns at a time, whose features stay in the cache.
    found = tuple(np.empty((len(each), X.shape[1]), np.float32) for _, each in jobs)
    size = 1 + BLOCK_CELLS // len(X)
    for strip in (slice(start, start + size) for start in range(0, X.shape[1], size)):
        part = Cells(X[:, strip], cells.centre[strip], cells.inverse_scale[strip])
        for whole, sums in zip(found, part.sums(jobs), strict=True):
            whole[:, strip] = sums
    return found


def _cross(vectors: Array, X: Any, rows: Any) -> Array:
    return vectors[:, rows] @ X


def _times(coef: Array, X: Any, rows: Any) -> list[Array]:
    return [X @ coef]


def _take(columns: Array, X: Any, rows: Any) -> list[Array]:
    return [sparse.dense(X[:, columns])]


def _take_few(columns: Array, is_read: Array, X: Any, rows: Any) -> list[Array]:
    return _take(columns, X[np.flatnonzero(is_read[rows])], rows)


def _power(feature: Feature, power: int, z: Array) -> Array:
    return feature(z) ** power


def _near_square(reach: float, z: Array) -> Array:
    z = z * z
    return (z < reach**2) * z


class Passes:
    """The table's columns against vectors that have an entry for each row of a sample."""

    def __init__(self, data: Dataset, index: Array, positions: Array, w: Array) -> None:
        """`index` has every row of the data, and the sample's rows are at `positions` in it."""
        self._data, self._index, self._positions, self._w = data, index, positions, w / w.sum()
        self.mean, scale = data.whitening.mean, data.whitening.scale
        self.inverse_scale = 1 / np.where(scale > 0, scale, np.inf)
        self.n_columns = int(np.count_nonzero(scale))
        source, self._held = data.source, None
        is_small = data.n_rows * source.width <= HELD_CELLS
        if data.in_memory and (source.is_sparse or source.encodes_sparse or is_small):
            self._held = data.whole.X
        elif is_small:
            self._held = np.concatenate(self._sum(partial(_take, np.arange(source.width))))
        self._cells = Cells(None, self.mean, self.inverse_scale)
        self._cells = Cells(None, *self._bulk(), None if self._held is None else {})
        powers = [partial(_power, f, k) for f in (clipped, folded) for k in (1, 2)]
        first, second = np.reshape(self._means(powers), (2, 2, -1)).swapaxes(0, 1)
        variances = np.where(second - first**2 > 1e-4 * second, second - first**2, np.inf)
        spreads = np.sqrt(variances)
        self._spreads: dict[Feature, Array] = {clipped: spreads[0], folded: spreads[1]}
        self._spreads |= dict.fromkeys(WAVES, np.array(0.5**0.5))
        # A column with far cells may hold farther ones in new rows, which a faint loading would
        # follow. But a rare flag is expected to move y as much as a common one.
        shares = np.square(self.inverse_scale / (self._cells.inverse_scale + 1e-300))
        shares = np.minimum((second - first**2)[0].clip(0) * shares, 1)
        self.prior_variances = np.maximum(shares**4, shares / 4)  # of standardised loadings

    def _means(self, features: Sequence[Feature]) -> list[Array]:
        jobs = [(feature, self._w[None]) for feature in features]
        return [each[0].astype(float) for each in self._sums(jobs)]

    def _bulk(self) -> tuple[Array, Array]:
        """Centres and inverse scales that a mistyped cell has not distorted."""
        reach = min(settings.far_cell, 0.8 * len(self._w) ** 0.5)
        (near,) = self._means([partial(_near_square, reach)])
        suspects = np.flatnonzero((near < 0.25) & (self.inverse_scale > 0))
        centre, inverse = self.mean.copy(), self.inverse_scale.copy()
        if len(suspects):
            is_read = np.isin(
                np.arange(len(self._index)), self._positions[: settings.quartile_rows]
            )
            cells = np.concatenate(self._sum(partial(_take_few, suspects, is_read)))
            cells.sort(axis=0)
            low, middle, high = cells[np.arange(1, 4) * len(cells) // 4]
            is_spoilt = (low < middle) & (middle < high)  # which a rare flag is not
            centre[suspects[is_spoilt]] = middle[is_spoilt]
            inverse[suspects[is_spoilt]] = 1.35 / (high - low)[is_spoilt]
        return centre, np.maximum(inverse, self.inverse_scale)

    def _sum(self, function: Callable[[Any, Any], Any]) -> Any:
        if self._held is not None:
            return function(self._held, slice(None))
        found = self._data.sum(partial(_visit, function, self._index))
        if not self._data.source.keeps_order:
            raise ValueError(
                "The rows came in another order on a later pass, and a wide table must keep one. "
                "Sort the rows, or call persist() on a Dask collection."
            )
        return found

    def _spread_out(self, vectors: Array, dtype: Any) -> Array:
        """From the sample's rows to the data's, among which a counted row stands only once."""
        found = [np.bincount(self._positions, each, len(self._index)) for each in vectors]
        return np.array(found, dtype)

    def _sums(self, jobs: Sequence[tuple[Feature, Array]]) -> tuple[Array, ...]:
        jobs = [(feature, self._spread_out(vectors, np.float32)) for feature, vectors in jobs]
        return self._sum(partial(_feature_sums, self._cells, jobs))

    def scores(self, *jobs: tuple[Feature, Array]) -> tuple[Array, ...]:
        """For each feature and its (m, n) vectors, their products with the standardised feature.

        A vector of unit length that does not depend on X gets standard normal scores.
        """
        sums = self._sums([(f, v - v.sum(axis=1)[:, None] * self._w) for f, v in jobs])
        for (feature, _), each in zip(jobs, sums, strict=True):
            each /= self._spreads[feature]
        return sums

    def cross(self, vectors: Array) -> Array:
        """The (m, p) products of (m, n) vectors that sum to zero with the standardised columns."""
        sums = self._sum(partial(_cross, self._spread_out(vectors, float)))
        sums *= self.inverse_scale
        return sums

    def times(self, coef: Array) -> Array:
        """The (n, m) products of the centred columns with (p, m) coefficients."""
        return np.concatenate(self._sum(partial(_times, coef)))[self._positions] - self.mean @ coef

    def standardized(self, columns: Array) -> Array:
        """Some columns as the scores read them."""
        centre, inverse = self._cells.centre[columns], self._cells.inverse_scale[columns]
        return clipped((self.take(columns) - centre) * inverse).astype(np.float32)

    def take(self, columns: Array) -> Array:
        """Some columns, in their own units."""
        return np.concatenate(self._sum(partial(_take, columns)))[self._positions]
