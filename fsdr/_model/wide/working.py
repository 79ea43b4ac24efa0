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
from ..families.targets import ClassTargets
from ..prior import Pool
from ..rows.outliers import Bounds, Outlying
from ..rows.reading import Layout, ModelRows, Reading
from ..rows.sample import Sample, draw_sample, moments_of
from ..settings import settings
from ..terms.columns import Columns
from .passes import Passes
from .ridge import Ridge

LEAST_ROWS = 6


def is_screened(data: Dataset) -> bool:
    """Whether a search among all the columns at once would be lost, or cannot be made."""
    n = data.n if data.design.weight_kind == "counts" else data.n_rows
    if (
        data.is_wide
        or data.encoding.formed is not None
        or n >= settings.wide_rows_per_column * data.rank
    ):
        return data.is_wide
    # A smooth spectrum has many columns, but few that differ from those before them.
    distinct = np.count_nonzero(data.whitening.inflation() < settings.distinct_inflation)
    return bool(distinct > settings.unscreened_columns)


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
    is_common = (X != 0).sum(axis=1) <= settings.few_cells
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
    sample = draw_sample(outline, is_mean, rng, settings.wide_rows)
    if data.is_labels and (classes := sample.y.max() + 1) > settings.most_contrasts + 1:
        # Contrasts that were chosen by so many columns would hold every row's own class.
        scores = rng.standard_normal((classes, settings.most_contrasts))
        sample = replace(sample, targets=ClassTargets(None, scores).whitened(sample.y, sample.w))
    positions = rows.index.searchsorted(sample.block.index[sample.positions])
    return replace(sample, reading=replace(sample.reading, encoding=data.encoding)), Passes(
        data, rows.index, positions, sample.w
    )


class _WorkingBlock(Block):
    """The sample's block. Its X, if read, is the working table with its ridge fits held out."""


def _with_columns(block: Block, X: Array) -> Block:
    working = object.__new__(_WorkingBlock)
    vars(working).update(vars(block), X=X, missing=None, codes=None)
    return working


@dataclass(frozen=True, kw_only=True)
class WideReading(Reading):
    """Its bounds and whitening are those of the working table: chosen columns, then ridge fits."""

    chosen: Array
    ridges: Array  # (p, d) coefficients of the data's centred columns
    mean: Array  # of the data's columns

    def __call__(self, block: Block) -> ModelRows:
        if not isinstance(block, _WorkingBlock):
            fitted = block.X @ self.ridges - self.mean @ self.ridges
            X = np.column_stack([sparse.dense(block.X[:, self.chosen]), fitted])
            block = _with_columns(block, X)
        return super().__call__(block)

    def to_original(self, B: Array) -> tuple[Array, Array]:
        coef = B / self.layout.scale[:, None]
        chosen, fitted = np.split(coef, [len(self.chosen)])
        directions = self.ridges @ fitted
        constant = -self.mean @ directions - self.whitening.mean @ coef
        directions[self.chosen] += chosen
        return directions, constant

    def _scales(self, data: Dataset) -> Array:
        scale = data.whitening.scale.copy()
        scale[self.chosen] = self.layout.scale[: len(self.chosen)]
        return scale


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
    whole = Whitening.of(moments.mean, moments.scatter / moments.total, settings.near_copy)
    kept, k, of_y = whole.kept, len(chosen), base.reading.bounds
    columns, scale = np.arange(len(kept)), whole.scale[kept]
    chosen, ridges = chosen[kept[kept < k]], [ridges[j - k] for j in kept[kept >= k]]
    size = int(np.count_nonzero(related))
    kinds = (related, size), (~related, max(passes.n_columns - size, len(chosen)))
    pools = tuple(
        Pool(np.flatnonzero(own[chosen]), count) for own, count in kinds if own[chosen].any()
    )
    reading = WideReading(
        Bounds(*np.hstack([[bounds.low[kept], bounds.high[kept]], [of_y.low[1:], of_y.high[1:]]])),
        Whitening(whole.mean[kept], scale, whole.matrix[kept], whole.root[kept], columns),
        Layout(columns, scale, columns, columns, np.zeros(1, int), pools),
        base.reading.encoding,
        base.reading.class_codes,
        base.reading.evidence,
        base.reading.worth,
        base.reading.has_counts,
        chosen=chosen,
        ridges=np.reshape([ridge.coef for ridge in ridges], (-1, len(passes.mean))).T,
        mean=passes.mean,
    )
    X, block = reading.standardize(X[:, kept]), _with_columns(base.block, base.block.X)
    if outlying.count:  # a predictor will read those rows again, as they were
        block.X = np.tile(whole.mean[kept], (len(base.block), 1))  # for rows merged into a copy
        block.X[base.positions] = raw[:, kept]
    sample = replace(base, X=X, columns=Columns(X), w=w, moments=moments_of(Columns(X), w))
    sample = replace(sample, block=block, reading=reading, outlying=outlying)
    vars(sample).update(T=base.T)
    return Working(sample, chosen, ridges, related)
