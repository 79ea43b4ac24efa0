"""The bounded sample of independent rows on which FourierSDR makes its choices."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._backend import kernels
from .._core.linalg import distinct_rows
from .._core.typing import Array
from .._data import Block, Dataset, Whitening
from .._data.moments import Moments
from .._data.response import Labels
from .weighting import Fence, Outlying, Tilt

SAMPLE_ROWS = 16_384
ROWS_PER_COLUMN = 16  # a very wide table needs more than SAMPLE_ROWS
# Repeats count as separate observations when chance alone gives a typical row this many.
CHANCE_REPEATS = 5
CLEARLY_DISTINCT = 1e3  # a column's spread, over what earlier columns leave of it


@dataclass(frozen=True)
class Sample:
    """Independent rows in a random order that does not depend on the caller's order or units."""

    Z: Array  # whitened by `whitening`
    y: Array  # numeric columns, or class codes in order of first appearance
    w: Array  # scaled so that their sum is the effective number of observations
    whitening: Whitening  # of the rows within the fence
    spacing: Array  # the least gap between each kept column's standardised values
    fence: Fence
    tilt: Tilt | None
    class_codes: Array | None  # from the dataset's codes to this sample's, or -1 if it has none
    outlying: Outlying
    is_complete: bool  # whether it stands for every row exactly
    observations_per_weight: float  # converts the source's weights to independent observations

    @cached_property
    def n(self) -> float:
        return float(self.w.sum())

    @cached_property
    def columns(self) -> Array:
        """Unit rows that read the standardised columns off the whitened coordinates."""
        kept = self.whitening.kept
        return self.whitening.root[kept] / self.whitening.scale[kept, None]

    @cached_property
    def loadings(self) -> Array:
        """The inverse map: from a whitened direction to the loadings of those columns."""
        kept = self.whitening.kept
        return self.whitening.matrix[kept] * self.whitening.scale[kept, None]

    @cached_property
    def restraint(self) -> Array:
        """A prior precision on B that keeps the indices of high-leverage rows within reason.

        Without it a direction can run off after the few rows that have some rare dummy.
        """
        leverage = np.einsum("ij,ij->i", self.Z, self.Z) * self.w / self.n
        return kernels().gram(self.Z, self.Z, leverage * self.w)

    def read(self, block: Block) -> tuple[Array, Array, Array, Array]:
        """Any rows of the data in this sample's terms: Z, y, weights, and their factor.

        The weights count independent observations, times that factor from the fence and the tilt.
        """
        factor = self.fence.discount(block.X, block.y)
        X, y = self.fence.clip(block.X, block.y) if factor.min() < 1 else (block.X, block.y)
        if self.tilt:
            factor *= self.tilt(y)
        if self.class_codes is not None:
            y = self.class_codes[y]
            factor *= y >= 0  # a model knows nothing of a class that the sample missed
        return self.whitening(X), y, block.w * factor * self.observations_per_weight, factor

    def part(self, rows: slice) -> "Sample":
        return replace(self, Z=self.Z[rows].copy(), y=self.y[rows], w=self.w[rows].copy())


def _merge_copies(X: Array, y: Array, w: Array) -> tuple[Array, Array]:
    """The first position and the total weight of each distinct row."""
    first, group = distinct_rows(np.column_stack([X, y]))
    order = first.argsort()
    return first[order], np.bincount(group, w)[order]


def _others_alike(keys: Array, counts: Array) -> Array:
    """The weight of the other distinct rows that share each row's key."""
    group = np.unique(keys, return_inverse=True, axis=0)[1].ravel()
    return np.bincount(group, counts)[group] - counts


def _repeats_are_chance(X: Array, y: Array, counts: Array) -> bool:
    """Tell the counts of a contingency table from copies, which add no information."""
    total = counts.sum()
    if total < 2 * len(counts):
        return False
    same_y = _others_alike(y, counts) / total
    if counts @ (same_y > 0) < total / 2:
        return False
    independent = total * np.prod([_others_alike(x, counts) / total for x in X.T], axis=0)
    expected = np.maximum(independent, _others_alike(X, counts)) * same_y
    return bool(counts @ (expected >= CHANCE_REPEATS) >= total / 2)


def _whiten(X: Array, w: Array, everything: Whitening) -> Whitening:
    """Whiten the sample, on the same columns as the whole of the data."""
    moments = Moments.of(X, w)
    used = np.zeros(X.shape[1])
    used[everything.kept] = 1
    covariance = moments.scatter / moments.total * used * used[:, None]
    whitening = Whitening.of(moments.mean, covariance)
    if whitening.rank < everything.rank:  # such as a rare dummy that the sample missed
        unseen = np.setdiff1d(everything.kept, whitening.kept)
        covariance[unseen, unseen] += everything.scale[unseen] ** 2
        whitening = Whitening.of(moments.mean, covariance)
    return whitening


def _refuse_masked_columns(data: Dataset, X: Array, w: Array) -> None:
    """A row that dwarfs the rest in several columns makes those columns look collinear."""
    moments = Moments.of(X, w)
    bulk = Whitening.of(moments.mean, moments.scatter / moments.total)
    inflation = bulk.matrix[bulk.kept, np.arange(bulk.rank)] * bulk.scale[bulk.kept]
    distinct = bulk.kept[np.abs(inflation) < CLEARLY_DISTINCT]
    if len(distinct) > data.rank:
        name = data.names[np.setdiff1d(distinct, data.whitening.kept)[0]]
        raise ValueError(
            f"Some rows are so far out in column {name!r} and others that the rest of those "
            "columns is lost to rounding. If they hold a code for missing values, drop them."
        )


def _draw_rows(data: Dataset, size: int, is_mean: bool, seed: int) -> tuple[Block, Tilt | None]:
    most = data.n_rows / size
    if most <= 1:
        return data.sample(size, seed), None
    if isinstance(data.response, Labels):
        tilt = Tilt.lifting(data.response.totals / data.n, most)
        return data.sample(size, seed, tilt), tilt
    block = data.sample(size, seed)
    commonest = np.median(block.y, axis=0)  # the median, if any value is held by most rows
    others = block.y[(block.y != commonest).any(axis=1)]
    share = (len(others) + 0.5) / (len(block) + 1)
    tilt = Tilt.lifting(np.array([0.5, share]), most, commonest)
    if tilt.factors.max() == 1 or (is_mean and (others != others[:1]).any()):
        return block, None
    return data.sample(size, seed, tilt), tilt


def draw_sample(data: Dataset, is_mean: bool, rng: np.random.Generator) -> Sample:
    """Draw, merge copies, discount outlying rows, whiten and shuffle."""
    size = max(SAMPLE_ROWS, ROWS_PER_COLUMN * data.rank)
    block, tilt = _draw_rows(data, size, is_mean, int(rng.integers(2**32)))
    if (block.y == block.y[0]).all():
        raise ValueError(
            f"y takes one value in all of a sample of {len(block):,} rows, so its other values "
            "are too rare to learn from. Pass it as class labels, or thin the common rows."
        )
    is_complete = len(block) == data.n_rows
    rows, w = _merge_copies(block.X, block.y, block.w * tilt(block.y) if tilt else block.w)
    X, y, kept, total = block.X[rows], block.y[rows], data.whitening.kept, w.sum()

    counts = w if is_complete else w * (len(block) / total)
    if (counts == np.round(counts)).all() and counts.max() < 2**53:
        counts = counts / np.gcd.reduce(counts.astype(np.int64))
    if _repeats_are_chance(X[:, kept], y, counts):
        observations = counts.sum() if is_complete else total
        is_complete &= counts.sum() <= size
        copies = np.ceil(counts * min(1, size / counts.sum())).astype(int)
        X, y, w = (np.repeat(column, copies, axis=0) for column in (X, y, w / copies))
    else:
        observations = data.n_rows / len(block) / np.square(w / total).sum()
    if len(w) <= data.rank + 1:
        raise ValueError(
            f"Too few rows to whiten X: only {len(w)} are distinct, and more than rank + 1 = "
            f"{data.rank + 1} are needed."
        )

    fence = Fence.around(X, y, guards_y=is_mean and not data.is_labels)
    discount = fence.discount(X, y)
    outlying = fence.outlying(block)
    w = w / w.max() * discount
    if data.rank < np.count_nonzero(data.whitening.scale):
        _refuse_masked_columns(data, X, w)
    X, y = fence.clip(X, y) if outlying.count else (X, y)
    whitening = _whiten(X, w, data.whitening)
    Z = whitening(X)
    # Distance from the mean orders rows in the same way under any affine map. Rounding it lets
    # exact ties keep the caller's order.
    order = np.einsum("ij,ij->i", Z, Z).round(9).argsort(kind="stable")
    order = order[rng.permutation(len(order))]
    Z, y, w = Z[order], y[order], w[order] * (w.sum() / (w @ w))
    gaps = np.diff(np.sort(X.T[whitening.kept]))
    spacing = gaps.min(axis=1, where=gaps > 0, initial=np.inf) / whitening.scale[whitening.kept]
    spacing[spacing == np.inf] = 1
    codes = None
    if isinstance(data.response, Labels):
        seen, first = np.unique(y, return_index=True)
        codes = np.full(len(data.response.totals), -1)
        codes[seen] = first.argsort().argsort()
        y = codes[y]
    return Sample(
        Z, y, w, whitening, spacing, fence, tilt, codes, outlying, is_complete, observations / total
    )
