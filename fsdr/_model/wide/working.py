"""The sample of a wide table: its rows are drawn once, and its columns change."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset, Whitening
from ..._data.encoding.columns import Encoding
from ..._data.encoding.gaps import GapModel
from ..._data.encoding.moments import Moments
from ..._data.reading import sparse
from ..._data.reading.rows import Rows, join, value_codes
from ..._data.sources.table import Held
from .. import settings
from ..families.targets import ClassTargets
from ..prior import Pool
from ..rows.outliers import Bounds, Outlying
from ..rows.sample import Reading, Sample, draw_sample
from .passes import Passes
from .ridge import Ridge

MOST_ROWS = 1 << 18  # of a longer table, a sample of this size is fitted
LEAST_ROWS = 6
ROWS_PER_COLUMN = 3  # the least in a table whose columns are all searched
SEARCHED_COLUMNS = 50  # so few are fitted better all at once, if they can be whitened
DISTINCT_INFLATION = 1e3  # a column's variance over what earlier ones leave, if it is to count
NEAR_COPY = 1e-4  # a column stays out if those before it leave less of its variance than this
FEW_CELLS = 3  # rows with no more cells than this that are not zero repeat by chance


def is_screened(data: Dataset) -> bool:
    """Whether a search among all the columns at once would be lost, or cannot be made."""
    n = data.n if data.design.weight_kind == "counts" else data.n_rows
    if data.is_wide or n >= ROWS_PER_COLUMN * data.rank:
        return data.is_wide
    # A smooth spectrum has many columns, but few that differ from those before them.
    return int((data.whitening.inflation() < DISTINCT_INFLATION).sum()) > SEARCHED_COLUMNS


def _outline(whitening: Whitening, rows: Rows) -> list[Rows]:
    """The rows with two numbers in place of X: a code for their cells, and their distance."""
    X: Any = rows.X
    inverse = 1 / np.where(whitening.scale > 0, whitening.scale, np.inf)
    if sparse.is_sparse(X):
        cells, means = X.data * inverse[X.indices], whitening.mean * inverse
        terms = sparse.with_entries(X, cells * (cells - 2 * means[X.indices]))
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
    if data.is_labels and (classes := sample.y.max() + 1) > settings.MOST_CONTRASTS + 1:
        # Contrasts that were chosen by so many columns would hold every row's own class.
        scores = rng.standard_normal((classes, settings.MOST_CONTRASTS))
        sample = replace(sample, targets=ClassTargets(None, scores).whitened(sample.y, sample.w))
    positions = rows.index.searchsorted(sample.block.index[sample.positions])
    return replace(sample, encoding=data.encoding), Passes(data, rows.index, positions, sample.w)


class _WorkingBlock(Block):
    """The sample's block. Its X is the working table, whose ridge fits are held out."""


def _with_columns(block: Block, X: Array) -> Block:
    working = object.__new__(_WorkingBlock)
    vars(working).update(vars(block), X=X, missing=None)
    return working


@dataclass(frozen=True, kw_only=True)
class WideReading(Reading):
    """Its bounds and whitening are those of the working table: chosen columns, then ridge fits."""

    chosen: Array
    ridges: Array  # (p, d) coefficients of the data's centred columns
    mean: Array  # of the data's columns

    def __call__(self, block: Block) -> tuple[Array, Array, Array, Outlying]:
        if not isinstance(block, _WorkingBlock):
            fitted = block.X @ self.ridges - self.mean @ self.ridges
            X = np.column_stack([sparse.dense(block.X[:, self.chosen]), fitted])
            block = _with_columns(block, X)
        return super().__call__(block)

    def to_original(self, B: Array) -> Array:
        chosen, fitted = np.split(B / self.scale[:, None], [len(self.chosen)])
        directions = self.ridges @ fitted
        directions[self.chosen] += chosen
        return directions

    def origin(self, B: Array) -> Array:
        at_mean = np.append(self.mean[self.chosen], np.zeros(self.ridges.shape[1]))
        indices = self.standardize(at_mean[None])[0] @ B
        return self.mean - np.linalg.lstsq(self.to_original(B).T, indices, rcond=None)[0]

    def _cross_sums(self, B: Array, block: Block) -> tuple[Array, Array]:
        X, _, w, _ = self(block)
        z = np.column_stack([np.ones(len(w)), X @ B])
        return (z.T * w) @ z, (z.T * w) @ block.X

    def along(self, data: Dataset, B: Array) -> Whitening:
        """The data's columns, with the indices that B gives as their only coordinates."""
        squares, cross = data.sum(partial(self._cross_sums, B))
        mean, centre = cross[0] / squares[0, 0], squares[0, 1:] / squares[0, 0]
        spread = np.sqrt(squares.diagonal()[1:] / squares[0, 0] - centre**2)
        root = (cross[1:].T / squares[0, 0] - mean[:, None] * centre) / spread
        scale = data.whitening.scale.copy()
        scale[self.chosen] = self.scale[: len(self.chosen)]
        root = root.clip(-scale[:, None], scale[:, None])
        return Whitening(mean, scale, self.to_original(B) / spread, root, data.whitening.kept)


class Working(NamedTuple):
    """A working table."""

    sample: Sample
    chosen: Array
    ridges: list[Ridge]
    related: Array  # which of the data's columns are correlated with another that is in use


def working_table(
    base: Sample, passes: Passes, chosen: Array, ridges: list[Ridge], related: Array
) -> Working:
    """The sample with those of these columns that add to the earlier ones."""
    raw = np.column_stack([passes.take(chosen), *(ridge.held_out for ridge in ridges)])
    bounds, w, outlying = Bounds.around(raw, None), base.w, base.outlying
    X, _, discount = bounds.apply(raw, base.y)
    if discount is not None:
        w = w * discount
        outlying += Outlying.of(np.unique(base.block.index[base.positions[discount < 1]]))
    moments = Moments.of(X, w)
    whole = Whitening.of(moments.mean, moments.scatter / moments.total, NEAR_COPY)
    kept, k, of_y = whole.kept, len(chosen), base.reading.bounds
    columns, scale = np.arange(len(kept)), whole.scale[kept]
    chosen, ridges = chosen[kept[kept < k]], [ridges[j - k] for j in kept[kept >= k]]
    size = int(np.count_nonzero(related))
    pools = [
        Pool(np.flatnonzero(related[chosen]), size),
        Pool(np.flatnonzero(~related[chosen]), max(passes.n_columns - size, len(chosen))),
    ]
    reading = WideReading(
        Bounds(*np.hstack([[bounds.low[kept], bounds.high[kept]], [of_y.low[1:], of_y.high[1:]]])),
        Whitening(whole.mean[kept], scale, whole.matrix[kept], whole.root[kept], columns),
        columns,
        scale,
        base.reading.class_codes,
        base.reading.evidence,
        base.reading.worth,
        base.reading.has_counts,
        pools=tuple(pool for pool in pools if len(pool.columns)),
        chosen=chosen,
        ridges=np.reshape([ridge.coef for ridge in ridges], (-1, len(passes.mean))).T,
        mean=passes.mean,
    )
    cells = np.tile(whole.mean[kept], (len(base.block), 1))  # for rows merged into a copy
    cells[base.positions] = raw[:, kept]
    X, block = reading.standardize(X[:, kept]), _with_columns(base.block, cells)
    sample = replace(base, X=X, w=w, block=block, reading=reading, outlying=outlying)
    vars(sample).update(T=base.T)
    return Working(sample, chosen, ridges, related)
