"""The bounded sample of rows on which the search runs."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset, Whitening
from ..._data.design.copies import originals
from ..._data.encoding.moments import Moments
from ..._data.reading.response import Labels, Response
from ..._data.reading.rows import with_codes
from ..families.base import Family
from ..families.targets import Targets, learn_targets
from ..settings import settings
from ..terms.columns import Columns, CrossProducts
from ..terms.products import gram, leverages, project
from .outliers import Bounds, Outlying
from .reading import Layout, Reading


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows in a random order that does not depend on the caller's order or units."""

    X: Array  # as in `ModelRows`
    columns: Columns
    y: Array  # numeric columns, or class codes in order of first appearance
    w: Array  # scaled so that their sum is the effective number of observations
    moments: CrossProducts  # the columns' mean squares and products, which normalise the indices
    positions: Array  # of the rows in `block`
    block: Block
    reading: Reading
    targets: Targets
    outlying: Outlying
    is_complete: bool  # whether it stands for every row exactly
    _encoded: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def n(self) -> float:
        return float(self.w.sum())

    @property
    def rank(self) -> int:
        return self.reading.matrix.shape[1]

    @cached_property
    def Z(self) -> Array:
        """X, whitened."""
        return project(self.X, None, self.reading.matrix)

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
        weighted = scores * self.w
        between = np.square(np.bincount(self.unit_codes, weighted)).sum()
        effect = max(between / (weighted @ weighted + 1e-300), 1)
        reading = replace(self.reading, evidence=self.reading.evidence / effect)
        return replace(self, w=self.w / effect, reading=reading)

    @cached_property
    def leverage_penalty(self) -> tuple[Array, Array]:
        """Prior precisions on the numbers' loadings, and on each level's, that keep the indices of
        high-leverage rows within reason. Without them, a curved link lets a direction run off
        after a few rows, such as those of a rare level."""
        leverage = leverages(self.X, self.reading.matrix.T) * self.w / self.n
        high = settings.high_leverage * leverage.mean()
        excess = np.minimum(leverage, 1) - high
        rows, sizes = self.columns.numbers[excess > 0], self.moments.totals[0] * len(self.w)
        return gram(rows, rows, excess[excess > 0]), np.maximum(1 - high * (sizes + 1e-9), 0)

    def restrained(
        self, B: Array, gradient: Array, hessian: CrossProducts
    ) -> tuple[Array, CrossProducts]:
        """The directions' gradient and Hessian under that penalty."""
        numbers, levels = self.leverage_penalty
        pull = np.concatenate([numbers @ B[: len(numbers)], levels[:, None] * B[len(numbers) :]])
        return gradient - pull.T, CrossProducts(
            hessian.numbers + numbers, hessian.totals + levels, hessian.cross
        )

    def centred(self, B: Array) -> Array:
        """With the constant, if there is one, that gives indices of mean zero."""
        if self.columns.codes is None:
            return B
        d, B = self.columns.numbers.shape[1], B.copy()
        B[d] -= self.moments.cross[0, 0, :d] @ B[:d] + self.moments.totals[0] @ B[d:]
        return B

    def covariance_with(self, B: Array) -> Array:
        """Of each column with the indices that B gives, as (p, q)."""
        if self.columns.codes is None:
            return self.moments.numbers[0] @ B
        return self.moments.times(self.centred(B).T).T

    def with_constant(self, B: Array, span: Array) -> tuple[Array, Array]:
        """Loadings and their covariances with the columns, followed by those of the constant if
        there is one: itself, and the columns' means."""
        if self.columns.codes is None:
            return B, span
        d = self.columns.numbers.shape[1]
        means = np.append(self.moments.cross[0, 0, :d], self.moments.totals[0])
        return np.column_stack([B, np.arange(len(B)) == d]), np.column_stack([span, means])

    def covariance(self, B: Array) -> Array:
        """Of those indices."""
        return B.T @ self.covariance_with(B)

    def normalised(self, B: Array) -> tuple[Array, Array]:
        """Loadings of uncorrelated standard indices, and the least turn that gives them."""
        covariance = self.covariance(B)
        if len(covariance) == 1:
            turn = 1 / np.sqrt(covariance)
        else:
            values, vectors = np.linalg.eigh(covariance)
            turn = vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1])) @ vectors.T
        return self.centred(B) @ turn, turn

    def from_whitened(self, directions: Array) -> Array:
        """The loadings of some orthonormal directions in Z."""
        return self.normalised(self.reading.loadings(self.reading.matrix @ directions))[0]

    def appended(self, B: Array, direction: Array) -> Array:
        """Normalised loadings, followed by what another direction adds to them."""
        with_known, size = self.covariance_with(B), self.covariance(direction[:, None]).item()
        new = direction - B @ (direction @ with_known)
        if not self.covariance(new[:, None]).item() > 1e-10 * size:  # nothing, so any will do
            new = np.cos(np.arange(1, len(B) + 1) ** 2)
            new -= B @ (new @ with_known)
        return np.column_stack([B, self.normalised(new[:, None])[0]])

    def encoded(self, family: Family) -> Any:
        key = family.encoding_key
        if key not in self._encoded:
            self._encoded[key] = family.encode(self.y)
        return self._encoded[key]

    def take(self, rows: slice) -> "Sample":
        X, y, w, positions = (each[rows] for each in (self.X, self.y, self.w, self.positions))
        columns = self.columns.take(rows)
        return replace(self, X=X, columns=columns, y=y, w=w, positions=positions, _encoded={})

    def part(self, size: int) -> tuple["Sample", Array]:
        """The first rows, for a search of their own, and which of the loadings it has."""
        part = self.take(slice(size))
        layout, columns, kept = self.reading.layout.without_rare(part.columns)
        if len(kept) < len(self.reading.layout.encoded):
            reading, moments = replace(self.reading, layout=layout), moments_of(columns, part.w)
            part = replace(part, columns=columns, moments=moments, reading=reading)
        return part, kept

    def reweighted(self, w: Array) -> "Sample":
        """The same rows under weights that are too alike to call for another leverage penalty."""
        twin = replace(self, w=w)
        vars(twin).update(T=self.T, leverage_penalty=self.leverage_penalty)
        return twin


def moments_of(columns: Columns, w: Array) -> CrossProducts:
    shares = (w / w.sum())[None]
    return columns.sums(shares, shares)[1]


def _lift(response: Response, y: Array) -> Array:
    """A factor on each row's chance, so that rare classes and large values reach the sample."""
    if isinstance(response, Labels):
        return np.maximum(settings.rare_share * response.totals.mean() / response.totals, 1)[y]
    return np.maximum(settings.rare_share * np.square(response.standardize(y)).mean(axis=1), 1)


def _observations(data: Dataset, block: Block, size: int) -> tuple[Array, Array, float, bool]:
    """The block's independent observations: rows, weights, what copies leave of their worth, and
    whether each count was spelt out."""
    rows, w, is_spelt_out = np.arange(len(block)), block.w, True
    if data.design.weight_kind == "counts":
        repeats = np.ceil(w * min(1, size / w.sum())).astype(np.intp)
        is_spelt_out, rows, w = w.sum() <= size, rows.repeat(repeats), (w / repeats).repeat(repeats)
    copied = originals(with_codes(block.X, block.codes)[rows], block.y[rows])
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
        distinct = bulk.kept[bulk.inflation() < settings.clearly_distinct**2]
        masked = np.setdiff1d(distinct, everything.kept)
        if len(distinct) > data.rank and (everything.scale > 1e3 * bulk.scale)[masked].any():
            name = data.encoding.formed_names[masked[0]]
            raise ValueError(
                f"Some rows are so far out in column {name!r} and others that the rest of those "
                "columns is lost to rounding. If they hold a code for missing values, make it NaN."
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
    root = covariance @ matrix
    scale = np.sqrt(np.abs(covariance.diagonal())) * (everything.scale > 0)
    root[kept], scale[kept] = whitening.root, whitening.scale
    return replace(
        whitening,
        mean=moments.mean,
        scale=scale,
        matrix=matrix,
        root=root,
        kept=kept[whitening.kept],
    )


def _own_order(Z: Array, codes: Array | None, y: Array, w: Array) -> Array:
    """By distance from the mean, which no affine map changes. Ties go by the rest of the row."""
    distance = np.einsum("ij,ij->i", Z, Z).round(9)
    order = distance.argsort()
    if np.diff(distance[order]).all():
        return order
    side = (Z @ np.cos(np.arange(Z.shape[1]))).round(9)
    # Classes go by size first, so that their names seldom matter.
    keys = [y, np.bincount(y)[y]] if y.ndim == 1 else y.T
    levels = [] if codes is None else [*codes.T, *(np.bincount(each)[each] for each in codes.T)]
    return np.lexsort([*levels, w, *keys, side, distance])


def _sample_size(data: Dataset) -> int:
    per_column = settings.sample_rows_per_column
    for_levels = min(per_column * data.encoding.width, settings.most_rows_for_levels)
    size = max(settings.sample_rows, per_column * data.rank, for_levels)
    return max(size, settings.held_rows) if data.n_rows <= settings.held_rows else size


def draw_sample(
    data: Dataset, is_mean: bool, rng: np.random.Generator, least_rows: int = 0
) -> Sample:
    """Draw, merge copies, discount outlying rows, standardise and shuffle."""
    size = max(_sample_size(data), least_rows)
    block = data.sample(size, int(rng.integers(2**32)), partial(_lift, data.response))
    rows, w, worth, is_spelt_out = _observations(data, block, size)
    X, y, kind = block.X[rows], block.y[rows], data.response.kind
    if len(w) <= data.rank + 1:
        raise ValueError(
            f"Too few rows to whiten X: only {len(w)} are distinct, and more than rank + 1 = "
            f"{data.rank + 1} are needed."
        )
    is_number, stands_for = data.encoding.is_number, int(len(w) * data.n_rows / len(block))
    of_y = y if is_mean and kind == "numeric" else None
    bounds = Bounds.around(X[:, is_number], of_y, stands_for).among(is_number)
    X, y, discount = bounds.apply(X, y)
    whitening, outlying, w = data.whitening, Outlying(0, ()), w / w.max()
    if discount is not None:
        outlying = Outlying.of(block.index[bounds.apply(block.X, block.y)[2] < 1])  # type: ignore[operator]
        w = w * discount
        whitening = _bulk_whitening(data, X, w)
    Z = whitening(X)
    levels = None if block.codes is None else block.codes[rows]
    order = _own_order(Z, levels, y, w)[rng.permutation(len(w))]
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
    layout, evidence = Layout.of(data.encoding, whitening, X), worth * observed / data.n
    reading = Reading(bounds, whitening, layout, data.encoding, codes, evidence, worth, has_counts)
    X = reading.standardize(X)
    columns = layout.columns(X, None if levels is None else levels[order])
    sample = Sample(
        X=X,
        columns=columns,
        y=y,
        w=w,
        moments=moments_of(columns, w),
        positions=rows[order],
        block=block,
        reading=reading,
        targets=targets,
        outlying=outlying,
        is_complete=len(block) == data.n_rows and is_spelt_out,
    )
    vars(sample).update(T=T)
    return sample
