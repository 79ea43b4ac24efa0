"""SIR, SAVE and DR: how the mean and the covariance of X change from one slice of y to another."""

from collections.abc import Iterable
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import ClassVar

import numpy as np

from .._candidates import Influence
from .._candidates.slicing import SliceMoments, excesses, slice_moments
from .._core.checks import check_count
from .._core.typing import Array
from .._data import Block, Dataset
from .._data.reading.response import MAX_CLASSES
from .base import Estimate, check_within_rank
from .candidate import (
    CandidateEstimator,
    DimensionTests,
    evidence,
    kurtosis_inflation,
    whitening_share,
)


def _between(slices: SliceMoments) -> Array:
    """The covariance of the slice means."""
    return (slices.means.T * slices.shares).dot(slices.means)


def _mean_square(batches: Iterable[tuple[Array, Array]]) -> Array:
    """The sum of share times matrix squared."""
    total = np.zeros(())
    for shares, matrices in batches:
        stacked = (matrices * np.sqrt(shares)[:, None, None]).reshape(-1, matrices.shape[2])
        total = total + stacked.T @ stacked
    return total


def _between_influence(slices: SliceMoments, left: Array, right: Array, block: Block) -> Array:
    Z, means = block.Z, slices.means[slices.of(block)]
    direct = (Z @ left) * (means @ right) + (means @ left) * ((Z - means) @ right)
    return direct + whitening_share(Z, _between(slices), left, right)


def _mean_square_influence(
    slices: SliceMoments,
    batches: list[tuple[Array, Array]],
    centred: bool,
    left: Array,
    right: Array,
    block: Block,
) -> Array:
    Z, own = block.Z, slices.of(block)
    pulled = _mean_square(batches) + 2 * sum(np.tensordot(*batch, 1) for batch in batches)
    total, excess = whitening_share(Z, pulled, left, right), chain(*(K for _, K in batches))
    for h, (share, mean, K) in enumerate(zip(slices.shares, slices.means, excess, strict=True)):
        K_left, K_right, rows = K @ left, K @ right, own == h
        total -= share * (Z @ K_left) * (Z @ K_right)
        if not centred:  # a raw moment also moves with the mean of X
            for a, b in ((left, K_right), (K_left, right)):
                total -= share * ((Z @ a) * (mean[None] @ b) + (mean[None] @ a) * (Z @ b))
        inside = Z[rows] - mean * centred
        total[:, rows] += (inside @ left) * (inside @ K_right)
        total[:, rows] += (inside @ K_left) * (inside @ right)
        total[:, rows] -= (K_right + 2 * right).swapaxes(1, 2) @ K_left
    return total


def _directional_influence(
    slices: SliceMoments,
    batches: list[tuple[Array, Array]],
    left: Array,
    right: Array,
    block: Block,
) -> Array:
    N, Z, means = _between(slices), block.Z, slices.means[slices.of(block)]
    of_trace = ((2 * Z - means) * means - (Z @ N) * Z).sum(axis=1, keepdims=True)
    return 2 * (
        _mean_square_influence(slices, batches, False, left, right, block)
        + _between_influence(slices, left, N @ right + N.trace() * right, block)
        + _between_influence(slices, N @ left, right, block)
        + of_trace * (right.swapaxes(1, 2) @ N @ left)
    )


def _largest_null_eigenvalue(rank: int, width: float, n: float) -> float:
    """The edge of the spectrum of A A' / n for standard normal A of shape (rank, width)."""
    return (rank**0.5 + width**0.5 + 0.5) ** 2 / n  # the half covers its spread


class SlicedEstimator(CandidateEstimator):
    """A method supplies `_matrix`, a function of the slices' moments."""

    _needs_squares: ClassVar[bool] = True
    n_slices_: int

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_slices: int = 10,
        response: str = "auto",
        weight_kind: str = "auto",
        row_order: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_slices = n_slices
        self.response = response
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        super()._check_params()
        check_count("n_slices", self.n_slices, low=2, high=MAX_CLASSES)

    def _slices(self, data: Dataset) -> SliceMoments:
        return slice_moments(data, int(self.n_slices), self._needs_squares)

    def _matrix(self, data: Dataset, slices: SliceMoments) -> Array:
        raise NotImplementedError

    def _null_width(self, n_slices: int, rank: int) -> tuple[float, float]:
        """(m, c) such that n M is about c times a Wishart matrix on m degrees of freedom."""
        raise NotImplementedError

    def candidate_matrix(self, data: Dataset) -> Array:
        return self._matrix(data, self._slices(data))

    def estimate(self, data: Dataset) -> Estimate:
        check_within_rank(self.n_components or 0, data)
        slices = self._slices(data)
        width, factor = self._null_width(len(slices.shares), data.rank)
        noise_level = factor * _largest_null_eigenvalue(data.rank, width, evidence(data))
        return self._decompose(
            self._matrix(data, slices), noise_level, n_slices_=len(slices.shares)
        )


class SIR(SlicedEstimator):
    """Sliced inverse regression: the directions along which the mean of X moves with y.

    It needs elliptical predictors, finds at most one direction fewer than it has slices, and
    cannot see a direction in which y is symmetric.

    Parameters
    ----------
    n_components : int or None
        The number of directions. None keeps them all.
    n_slices : int
        The most slices that y is cut into, of about equal weight. Ties are never split, and a
        slice that is too small joins its neighbour. Each class of a labelled y is a slice. With
        k response columns, each is cut into about ``n_slices ** (1 / k)`` and the cuts are crossed.
    response : {"auto", "numeric", "labels"}
        How to read y. ``"auto"`` takes strings, booleans and categoricals as labels.
    weight_kind : {"auto", "counts", "sampling"}
        Whether weights count observations, or are any positive numbers whose scale says nothing.
    row_order : {"auto", "independent", "series"}
        Whether inference takes neighbouring rows to depend on each other.
    n_jobs : int or None
        The most threads to use. None means all usable cores.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Unit-length directions in the units of X.
    eigenvalues_ : ndarray of shape (rank,)
    n_slices_ : int
        The number of slices used.

    References
    ----------
    Li (1991), Sliced inverse regression for dimension reduction, JASA 86, 316-342.

    Examples
    --------
    >>> import fsdr
    >>> X, y, basis = fsdr.datasets.make_quadrants()
    >>> fsdr.subspace_distance(fsdr.SIR(2).fit(X, y), basis) < 0.02
    True
    """

    least_level_rows = 4  # it uses no second moments
    _needs_squares = False
    test_assumption = None  # means, unlike second moments, barely feel the shape of X

    @property
    def assumption(self) -> str:
        return "elliptical"

    def _matrix(self, data: Dataset, slices: SliceMoments) -> Array:
        return _between(slices)

    def _null_width(self, n_slices: int, rank: int) -> tuple[float, float]:
        return n_slices - 1, 1

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        return partial(_between_influence, self._slices(data), left, right)

    def dimension_tests(self, data: Dataset) -> DimensionTests:
        slices = self._slices(data)
        q = np.arange(min(data.rank, len(slices.shares) - 1))
        tails = np.linalg.eigvalsh(self._matrix(data, slices)).cumsum()[::-1]
        return DimensionTests(data.n * tails[q], (data.rank - q) * (len(slices.shares) - 1 - q))


class SAVE(SlicedEstimator):
    """Sliced average variance estimation: the directions along which X's covariance moves with y.

    It needs normal predictors. It sees symmetric dependence that :class:`SIR` misses, but needs
    many more rows for a monotone one. Parameters and attributes are those of :class:`SIR`.

    References
    ----------
    Cook and Weisberg (1991), Discussion of Li (1991), JASA 86, 328-332.

    Examples
    --------
    >>> import fsdr
    >>> X, _, basis = fsdr.datasets.make_ratio()
    >>> fsdr.subspace_distance(fsdr.SAVE(1).fit(X, (X @ basis[0]) ** 2), basis[0]) < 0.02
    True
    """

    def _matrix(self, data: Dataset, slices: SliceMoments) -> Array:
        return _mean_square(excesses(data, slices, centred=True))

    def _null_width(self, n_slices: int, rank: int) -> tuple[float, float]:
        return (n_slices - 1) * (rank + 1) / 2, 2

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        slices = self._slices(data)
        batches = list(excesses(data, slices, centred=True))
        return partial(_mean_square_influence, slices, batches, True, left, right)

    def dimension_tests(self, data: Dataset) -> DimensionTests:
        """The test of Shao, Cook and Weisberg (2007), for normal predictors."""
        slices = self._slices(data)
        vectors = np.linalg.eigh(self._matrix(data, slices))[1]
        squares = sum(
            np.tensordot(shares, (vectors.T @ excess @ vectors) ** 2, 1)
            for shares, excess in excesses(data, slices, centred=True)
        )
        tails = np.cumsum(squares, axis=0).cumsum(axis=1).diagonal()[::-1]
        rest = np.arange(data.rank, 0, -1)
        df = (len(slices.shares) - 1) * rest * (rest + 1) // 2
        inflation = kurtosis_inflation(data, vectors[:, ::-1], attrgetter("w"))
        return DimensionTests(data.n / 2 * tails, df, inflation)


class DR(SlicedEstimator):
    """Directional regression: the first two moments of X given y, in one matrix.

    It needs normal predictors. It sees what :class:`SAVE` sees, and is usually more accurate.
    Parameters and attributes are those of :class:`SIR`.

    References
    ----------
    Li and Wang (2007), On directional regression for dimension reduction, JASA 102, 997-1008.

    Examples
    --------
    >>> import fsdr
    >>> X, y, basis = fsdr.datasets.make_ratio(2000)
    >>> fsdr.subspace_distance(fsdr.DR(2).fit(X, y), basis) < 0.05
    True
    """

    def _matrix(self, data: Dataset, slices: SliceMoments) -> Array:
        N, squares = _between(slices), _mean_square(excesses(data, slices, centred=False))
        return 2 * (squares + N @ N + N.trace() * N)

    def _null_width(self, n_slices: int, rank: int) -> tuple[float, float]:
        return (n_slices - 1) * (rank + 1) / 2, 4

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        slices = self._slices(data)
        batches = list(excesses(data, slices, centred=False))
        return partial(_directional_influence, slices, batches, left, right)
