"""The bounded sample of rows on which the search runs, and how it reads any other rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from ..._data import Block, Dataset, Whitening
from ..._data.design.copies import originals
from ..._data.encoding.columns import Encoding
from ..._data.encoding.moments import Moments, centre
from ..._data.reading.response import Labels, Response
from .. import settings
from ..families.base import Family
from ..families.targets import Targets, learn_targets
from ..prior import Pool
from .gaps import GapWeights
from .outliers import Bounds, Outlying

CLEARLY_DISTINCT = 1e3  # a column's spread, over what earlier columns leave of it
RARE_SHARE = 0.2  # of the sample, that rare responses get between them


@dataclass(frozen=True)
class Reading:
    """From the data's blocks to the model's rows. It holds none, so that workers can have it."""

    bounds: Bounds
    whitening: Whitening  # of the rows within the bounds
    columns: Array  # those in the model: the kept ones, and every level of a factor
    scale: Array  # on which their loadings are alike a priori
    class_codes: Array | None  # from the data's codes to the sample's, or -1 if it has none
    evidence: float  # the independent observations in one unit of the data's weight
    worth: float  # the share of that evidence which the rows would have, were none a copy
    has_counts: bool  # whether the data's weights count observations
    gaps: GapWeights | None = None
    pools: tuple[Pool, ...] = ()  # if the columns were chosen from many more

    def standardize(self, X: Array) -> Array:
        X = X if len(self.columns) == X.shape[1] else X.take(self.columns, axis=1)
        X = centre(X, self.whitening.mean[self.columns])
        X /= self.scale
        return X

    def __call__(self, block: Block) -> tuple[Array, Array, Array, Outlying]:
        """The block's X, y and weights, and its outlying rows."""
        X, y, discount = self.bounds.apply(block.X, block.y)
        w, outlying = block.w * self.evidence, Outlying(0, ())
        if discount is not None:
            w, outlying = w * discount, Outlying.of(block.index[discount < 1])
        if self.gaps and block.missing is not None:
            w = w * self.gaps(block.missing)
        if self.class_codes is not None:
            y = self.class_codes[y]
            w = w * (y >= 0)  # a model knows nothing of a class that the sample missed
        return self.standardize(X), y, w, outlying

    @cached_property
    def root(self) -> Array:
        """(p, rank): the model's columns from the whitened coordinates."""
        return self.whitening.root[self.columns] / self.scale[:, None]

    @cached_property
    def matrix(self) -> Array:
        """(p, rank): from a whitened direction to loadings of the model's columns."""
        return self.whitening.matrix[self.columns] * self.scale[:, None]

    def origin(self, B: Array) -> Array:
        """A row of the data's columns at which these loadings give zero."""
        return self.whitening.mean

    def to_original(self, B: Array) -> Array:
        """Loadings of the model's columns, as coefficients of the data's."""
        directions = np.zeros((len(self.whitening.mean), B.shape[1]))
        directions[self.columns] = B / self.scale[:, None]
        return directions


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in a random order that does not depend on the caller's order or units."""

    X: Array  # standardised by `reading`
    y: Array  # numeric columns, or class codes in order of first appearance
    w: Array  # scaled so that their sum is the effective number of observations
    positions: Array  # of the rows in `block`
    block: Block
    reading: Reading
    targets: Targets
    encoding: Encoding
    outlying: Outlying
    is_complete: bool  # whether it stands for every row exactly
    _encoded: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def n(self) -> float:
        return float(self.w.sum())

    @cached_property
    def Z(self) -> Array:
        """The whitened predictors."""
        return kernels().project(self.X, np.zeros(self.X.shape[1]), self.reading.matrix)

    @cached_property
    def T(self) -> Array:
        """The features of y."""
        return self.targets(self.y)

    @cached_property
    def units(self) -> Array | None:
        units = self.block.units
        return None if units is None else units[self.positions]

    @property
    def unit_codes(self) -> Array:
        """The same, numbered from 0, for a sample that has units."""
        assert self.units is not None
        return np.unique(self.units, return_inverse=True)[1]

    def deflated(self, scores: Array) -> "Sample":
        """With weights divided by the factor by which the units inflate these scores' variance."""
        pulls = scores * self.w
        between = np.square(np.bincount(self.unit_codes, pulls)).sum()
        effect = max(between / (pulls @ pulls + 1e-300), 1)
        reading = replace(self.reading, evidence=self.reading.evidence / effect)
        return replace(self, w=self.w / effect, reading=reading)

    @cached_property
    def restraint(self) -> Array:
        """A prior precision on B that keeps the indices of high-leverage rows within reason.

        Without it, a curved link lets a direction run off after the few rows of a rare level.
        """
        leverage = np.einsum("ij,ij->i", self.Z, self.Z) * self.w / self.n
        excess = np.minimum(leverage, 1) - settings.HIGH_LEVERAGE * leverage.mean()
        rows = self.X[excess > 0]
        return kernels().gram(rows, rows, excess[excess > 0])

    def covariance(self, B: Array) -> Array:
        """Of the indices that B gives."""
        whitened = self.reading.root.T @ B
        return whitened.T @ whitened

    def encoded(self, family: Family) -> Any:
        key = family.encoding_key
        if key not in self._encoded:
            self._encoded[key] = family.encode(self.y)
        return self._encoded[key]

    def take(self, rows: slice) -> "Sample":
        X, y, w, positions = (each[rows] for each in (self.X, self.y, self.w, self.positions))
        return replace(self, X=X, y=y, w=w, positions=positions, _encoded={})

    def reweighted(self, w: Array) -> "Sample":
        """The same rows under weights that are too alike to call for another restraint."""
        twin = replace(self, w=w)
        vars(twin).update(Z=self.Z, T=self.T, restraint=self.restraint)
        return twin


def _lift(response: Response, y: Array) -> Array:
    """A factor on each row's chance, so that rare classes and large values reach the sample."""
    if isinstance(response, Labels):
        return np.maximum(RARE_SHARE * response.totals.mean() / response.totals, 1)[y]
    return np.maximum(RARE_SHARE * np.square(response.standardize(y)).mean(axis=1), 1)


def _observations(data: Dataset, block: Block, size: int) -> tuple[Array, Array, float, bool]:
    """The block's independent observations: rows, weights, what copies leave of their worth, and
    whether each count was spelt out."""
    rows, w, is_spelt_out = np.arange(len(block)), block.w, True
    if data.design.weight_kind == "counts":
        repeats = np.ceil(w * min(1, size / w.sum())).astype(np.intp)
        is_spelt_out, rows, w = w.sum() <= size, rows.repeat(repeats), (w / repeats).repeat(repeats)
    copied = originals(block.X[rows], block.y[rows])
    if copied is None:
        return rows, w, 1.0, is_spelt_out
    merged = np.bincount(copied, w / w.max(), len(rows))
    worth = np.square(w / w.max()).sum() / (merged @ merged)
    is_few = len(np.unique(rows[merged > 0])) == np.count_nonzero(merged)
    if not is_spelt_out and is_few:  # the counts were copies, each of them
        worth, is_spelt_out = worth * len(rows) / block.w.sum(), True
    return rows[merged > 0], merged[merged > 0] * w.max(), worth, is_spelt_out


def _bulk_whitening(data: Dataset, X: Array, w: Array) -> Whitening:
    """Whiten the rows within the bounds, on the same columns as the whole of the data."""
    moments, everything = Moments.of(X, w), data.whitening
    covariance = moments.scatter / moments.total
    if data.rank < np.count_nonzero(everything.scale):
        # A row that dwarfs the rest in several columns makes those columns look collinear.
        bulk = Whitening.of(moments.mean, covariance, data.tolerance)
        distinct = bulk.kept[bulk.inflation() < CLEARLY_DISTINCT**2]
        masked = np.setdiff1d(distinct, everything.kept)
        if len(distinct) > data.rank and (everything.scale > 1e3 * bulk.scale)[masked].any():
            raise ValueError(
                f"Some rows are so far out in column {data.names[masked[0]]!r} and others that the "
                "rest of those columns is lost to rounding. If they hold a code for missing "
                "values, make it NaN."
            )
    kept = everything.kept
    own = covariance[np.ix_(kept, kept)]
    whitening = Whitening.of(moments.mean[kept], own)
    if whitening.rank < data.rank:  # such as a rare dummy that the sample missed
        unseen = np.setdiff1d(np.arange(data.rank), whitening.kept)
        own[unseen, unseen] += np.where(
            own[unseen, unseen] > 0, 1e-6 * own[unseen, unseen], everything.scale[kept[unseen]] ** 2
        )
        whitening = Whitening.of(moments.mean[kept], own)
    matrix = np.zeros((len(covariance), whitening.rank))
    matrix[kept] = whitening.matrix
    root, scale = (
        covariance @ matrix,
        np.sqrt(np.abs(covariance.diagonal())) * (everything.scale > 0),
    )
    root[kept], scale[kept] = whitening.root, whitening.scale
    return replace(
        whitening,
        mean=moments.mean,
        scale=scale,
        matrix=matrix,
        root=root,
        kept=kept[whitening.kept],
    )


def _model_columns(data: Dataset, whitening: Whitening, X: Array) -> tuple[Array, Array]:
    """The columns in the model, and the scale of each."""
    is_used = np.zeros(X.shape[1], bool)
    is_used[whitening.kept] = True
    for _, levels, is_factor in data.predictors:
        if is_factor and len(levels) > 2:
            is_used[list(levels)] = True
    columns = np.flatnonzero(is_used & (whitening.scale > 0))
    scale, cells = whitening.scale[columns], X.T[columns]
    low, high = cells.min(axis=1, keepdims=True), cells.max(axis=1, keepdims=True)
    # A rare flag is expected to move y no more than a common one.
    is_flag = ((cells == low) | (cells == high)).all(axis=1)
    return columns, np.maximum(scale, is_flag * (high - low)[:, 0] / 2)


def _own_order(Z: Array, y: Array, w: Array) -> Array:
    """By distance from the mean, which no affine map changes. Ties go by the rest of the row."""
    distance = np.einsum("ij,ij->i", Z, Z).round(9)
    order = distance.argsort()
    if np.diff(distance[order]).all():
        return order
    side = (Z @ np.cos(np.arange(Z.shape[1]))).round(9)
    # Classes go by size first, so that their names seldom matter.
    keys = [y, np.bincount(y)[y]] if y.ndim == 1 else y.T
    return np.lexsort([w, *keys, side, distance])


def draw_sample(
    data: Dataset, is_mean: bool, rng: np.random.Generator, least_rows: int = 0
) -> Sample:
    """Draw, merge copies, discount outlying rows, standardise and shuffle."""
    size = max(settings.SAMPLE_ROWS, least_rows, settings.ROWS_PER_COLUMN * data.rank)
    block = data.sample(size, int(rng.integers(2**32)), partial(_lift, data.response))
    rows, w, worth, is_spelt_out = _observations(data, block, size)
    X, y, kind = block.X[rows], block.y[rows], data.response.kind
    if len(w) <= data.rank + 1:
        raise ValueError(
            f"Too few rows to whiten X: only {len(w)} are distinct, and more than rank + 1 = "
            f"{data.rank + 1} are needed."
        )
    bounds = Bounds.around(
        X, y if is_mean and kind == "numeric" else None, int(len(w) * data.n_rows / len(block))
    )
    X, y, discount = bounds.apply(X, y)
    whitening, outlying, w = data.whitening, Outlying(0, ()), w / w.max()
    if discount is not None:
        outlying = Outlying.of(block.index[bounds.apply(block.X, block.y)[2] < 1])  # type: ignore[operator]
        w = w * discount
        whitening = _bulk_whitening(data, X, w)
    Z = whitening(X)
    order = _own_order(Z, y, w)[rng.permutation(len(w))]
    X, Z, y, w, codes = X[order], Z[order], y[order], w[order], None
    if isinstance(data.response, Labels):
        seen, first = np.unique(y, return_index=True)
        codes = np.full(len(data.response.totals), -1)
        codes[seen] = first.argsort().argsort()
        y = codes[y]
    w *= w.sum() / (w @ w)
    targets = learn_targets(kind, y, w, Z, is_mean, rng)
    T = targets(y)
    # Unequal weights cost evidence where they fall on the rows whose responses say most.
    sizes = w * np.einsum("ij,ij->i", T[:, :1], T[:, :1]) + 1e-6 * w
    w *= sizes.sum() / (sizes @ w)
    totals = data.design.weights.totals
    has_counts = data.design.weight_kind == "counts"
    observed = data.n if has_counts else (totals.total / totals.norm) ** 2
    columns, scale = _model_columns(data, whitening, X)
    reading = Reading(
        bounds, whitening, columns, scale, codes, worth * observed / data.n, worth, has_counts
    )
    is_complete = len(block) == data.n_rows and is_spelt_out
    sample = Sample(
        reading.standardize(X),
        y,
        w,
        rows[order],
        block,
        reading,
        targets,
        data.encoding,
        outlying,
        is_complete,
    )
    vars(sample).update(Z=Z, T=T)
    return sample
