"""The sample of a wide table: its rows are drawn once, and its columns change."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset, Whitening, sparse
from ..._data.encoding import Encoding
from ..._data.gaps import GapModel
from ..._data.moments import Moments
from ..._data.rows import Rows, join, value_codes
from ..._data.sources.table import Held
from ..outliers import Bounds, Outlying
from ..prior import Pool
from ..sample import Reading, Sample, draw_sample
from .passes import Passes
from .ridge import Ridge

MOST_ROWS = 1 << 18  # of a longer table, a sample of this size is fitted
LEAST_ROWS = 6
NEAR_COPY = 1e-4  # a column stays out if those before it leave less of its variance than this
FEW_CELLS = 3  # rows with no more cells than this that are not zero repeat by chance


def _outline(whitening: Whitening, rows: Rows) -> list[Rows]:
    """The rows with two numbers in place of X: a code for their cells, and their distance."""
    X, inverse = rows.X, 1 / np.where(whitening.scale > 0, whitening.scale, np.inf)
    if sparse.is_sparse(X):
        cells, means = X.data * inverse[X.indices], whitening.mean * inverse  # type: ignore[attr-defined]
        terms = sparse.with_entries(X, cells * (cells - 2 * means[X.indices]))  # type: ignore[attr-defined]
        distance = terms.sum(axis=1) + means @ means
    else:
        z = X - whitening.mean
        z *= inverse
        distance = np.einsum("ij,ij->i", z, z)
    is_common = (X != 0).sum(axis=1) <= FEW_CELLS
    codes = (value_codes(X, 1) >> np.uint64(12)) + is_common * rows.index
    outline = np.column_stack([codes, distance.round(5)])
    return [Rows(outline, rows.y.copy(), rows.w.copy(), rows.index, rows.groups)]


def draw_rows(data: Dataset, is_mean: bool, rng: np.random.Generator) -> tuple[Sample, Passes]:
    """A sample whose one column only orders the rows and shows copies, and passes to match."""
    rows = join(data.source.sum(partial(_outline, data.whitening)))
    # Ranks, so that no row is outlying; and their roots, so that none tie about the mean.
    ranks = np.unique(rows.X[:, ::-1], axis=0, return_inverse=True)[1].reshape(-1, 1)
    if ranks.max() + 1 < LEAST_ROWS:
        raise ValueError(
            f"Too few rows: X has {ranks.max() + 1} distinct sample(s) of positive weight, and a "
            f"fit on {data.source.width:,} columns needs at least {LEAST_ROWS}."
        )
    rows = rows._replace(X=np.sqrt(ranks + 0.5))
    moments = Moments.of(rows.X, rows.w)
    outline = replace(
        data,
        source=Held(rows, data.response.kind),
        whitening=Whitening.of(moments.mean, moments.scatter / moments.total),
        encoding=Encoding(1, None, {}, (), GapModel(moments.mean, np.ones(1))),
    )
    sample = draw_sample(outline, is_mean, rng, MOST_ROWS)
    positions = rows.index.searchsorted(sample.block.index[sample.positions])
    return replace(sample, encoding=data.encoding), Passes(data, rows.index, positions, sample.w)


@dataclass(frozen=True)
class WideReading(Reading):
    """Its bounds and whitening are those of the working table: chosen columns, then ridge fits."""

    chosen: Array = field(kw_only=True)
    ridges: Array = field(kw_only=True)  # (p, d) coefficients of the data's columns
    intercepts: Array = field(kw_only=True)

    def __call__(self, block: Block) -> tuple[Array, Array, Array, Outlying]:
        working = copy.copy(block)
        fitted = block.X @ self.ridges + self.intercepts
        working.X = np.column_stack([sparse.dense(block.X[:, self.chosen]), fitted])
        return super().__call__(working)

    def to_original(self, B: Array) -> Array:
        chosen, fitted = np.split(B / self.scale[:, None], [len(self.chosen)])
        directions = self.ridges @ fitted
        directions[self.chosen] += chosen
        return directions


def working_sample(
    base: Sample, passes: Passes, chosen: Array, ridges: Sequence[Ridge], related: Array
) -> tuple[Sample, Array]:
    """The sample with these columns, and which of them it kept: those that add to the earlier."""
    X = np.column_stack([passes.take(chosen), *(ridge.held_out for ridge in ridges)])
    bounds, w, outlying = Bounds.around(X, None), base.w, base.outlying
    X, _, discount = bounds.apply(X, base.y)
    if discount is not None:
        w = w * discount
        outlying += Outlying.of(np.unique(base.block.index[base.positions[discount < 1]]))
    moments = Moments.of(X, w)
    whitening = Whitening.of(moments.mean, moments.scatter / moments.total, NEAR_COPY)
    kept, k = whitening.kept, len(chosen)
    parts = (each[kept] for each in (moments.mean, whitening.scale, whitening.matrix, whitening.root))
    whitening = Whitening(*parts, kept=np.arange(len(kept)))  # type: ignore[misc]
    coef = np.array([ridges[j - k].coef for j in kept[kept >= k]]).reshape(-1, len(passes.mean)).T
    chosen, size = chosen[kept[kept < k]], int(np.count_nonzero(related))
    pools = [
        Pool(np.flatnonzero(related[chosen]), size),
        Pool(np.flatnonzero(~related[chosen]), passes.n_columns - size),
    ]
    of_y = base.reading.bounds
    reading = WideReading(
        Bounds(np.append(bounds.low[kept], of_y.low[1:]), np.append(bounds.high[kept], of_y.high[1:])),
        whitening,
        whitening.kept,
        whitening.scale,
        base.reading.class_codes,
        base.reading.evidence,
        base.reading.worth,
        base.reading.has_counts,
        pools=tuple(pool for pool in pools if len(pool.columns)),
        chosen=chosen,
        ridges=coef,
        intercepts=-passes.mean @ coef,
    )
    sample = replace(base, X=reading.standardize(X[:, kept]), w=w, reading=reading, outlying=outlying)
    vars(sample).update(T=base.T)
    return sample, kept
