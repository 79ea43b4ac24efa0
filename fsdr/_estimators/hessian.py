"""PHD and IHT: the mean subspace from the average slope and curvature of y."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .._backend import kernels
from .._candidates import Influence
from .._core.typing import Array
from .._data import Block, Dataset
from .._data.encoding.moments import centre
from .._data.reading.response import Labels
from .base import Estimate, check_within_rank
from .candidate import (
    CandidateEstimator,
    DimensionTests,
    evidence,
    kurtosis_inflation,
    whitening_share,
)


@dataclass(frozen=True)
class Target:
    """The centred response r, less a linear function of X if `trend` is given."""

    centre: float
    mean: Array  # of X
    trend: Array | None = None  # in the units of X

    def of(self, block: Block, centred: Array | None = None) -> Array:
        r = block.y.reshape(-1) - self.centre
        if self.trend is not None:
            r -= (block.X - self.mean if centred is None else centred) @ self.trend
        return r

    def weighted_squares(self, block: Block) -> Array:
        return block.w * self.of(block) ** 2


@dataclass(frozen=True)
class Curvature:
    target: Target
    variance: float  # E[r^2]
    slope: Array  # E[r z]
    hessian: Array  # E[r zz']


def _sums(target: Target, block: Block) -> tuple[float, Array, Array]:
    X = centre(block.X, target.mean)
    r = target.of(block, X)
    weighted = r * block.w
    return weighted @ r, weighted @ X, kernels().gram(X, X, weighted)


def _curvature(data: Dataset, target: Target) -> Curvature:
    square, slope, hessian = data.sum(partial(_sums, target))
    W = data.whitening.matrix
    return Curvature(target, square / data.n, slope @ W / data.n, W.T @ (hessian / data.n) @ W)


def _one_response(name: str, data: Dataset) -> Target:
    """The response as one number a row, which for two classes is the second's indicator."""
    if isinstance(data.response, Labels):
        if len(data.response.classes) > 2:
            raise ValueError(
                f"{name} needs a numeric response or two classes, and y has "
                f"{len(data.response.classes)} classes. Use FourierSDR, FC, SIR, SAVE or DR."
            )
        return Target(data.response.totals[1] / data.n, data.whitening.mean)
    if len(data.response.mean) > 1:
        raise ValueError(
            f"{name} takes one response column, and y has {len(data.response.mean)}. Fit each in "
            "turn, or use FourierSDR or FM."
        )
    return Target(data.response.mean[0], data.whitening.mean)


def _hessian_influence(curvature: Curvature, left: Array, right: Array, block: Block) -> Array:
    Z, r, slope = block.Z, curvature.target.of(block)[:, None], curvature.slope[None]
    on_left, on_right = Z @ left, Z @ right
    direct = r * (on_left * on_right - right.swapaxes(1, 2) @ left)
    recentring = on_left * (slope @ right) + (slope @ left) * on_right
    return direct - recentring + whitening_share(Z, curvature.hessian, left, right)


def _third_moments(left: Array, right: Array, block: Block) -> Array:
    return (block.Z.T * block.w) @ ((block.Z @ left) * (block.Z @ right))


def _residual_influence(
    curvature: Curvature, third: Array, left: Array, right: Array, block: Block
) -> Array:
    """A row also moves the least-squares fit that the residuals come from."""
    refit = curvature.target.of(block)[:, None] * (block.Z @ third)
    return _hessian_influence(curvature, left, right, block) - refit


class PHD(CandidateEstimator):
    """Principal Hessian directions: those along which the mean of y curves most.

    It needs normal predictors, and cannot see a direction in which the mean is linear.

    Parameters
    ----------
    n_components : int or None
        The number of directions. None keeps them all.
    residuals : bool
        Use the residuals of a linear fit in place of y. This removes the noise that a linear
        trend adds.
    response : {"auto", "numeric", "labels"}
        How to read y, which must be one numeric column or two classes.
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
        Signed, in the units of y, by decreasing magnitude.

    References
    ----------
    Li (1992), On principal Hessian directions for data visualization and dimension reduction,
    JASA 87, 1025-1039.

    Examples
    --------
    >>> import fsdr
    >>> X, _, basis = fsdr.datasets.make_ratio()
    >>> fsdr.subspace_distance(fsdr.PHD(1).fit(X, (X @ basis[0]) ** 2), basis[0]) < 0.02
    True
    """

    targets_mean = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        residuals: bool = False,
        response: str = "auto",
        weight_kind: str = "auto",
        row_order: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.residuals = residuals
        self.response = response
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.n_jobs = n_jobs

    def _check_params(self) -> None:
        super()._check_params()
        if not isinstance(self.residuals, bool | np.bool_):
            raise TypeError(f"residuals must be True or False; got {self.residuals!r}.")

    def _curvature(self, data: Dataset) -> Curvature:
        target, W = _one_response("PHD", data), data.whitening.matrix
        if self.residuals:
            if data.is_labels:
                slope = _curvature(data, target).slope
            else:  # the survey has it already
                slope = data.moments.scatter[-1, :-1] @ W / data.n
            target = Target(target.centre, target.mean, W @ slope)
        return _curvature(data, target)

    def candidate_matrix(self, data: Dataset) -> Array:
        return self._curvature(data).hessian

    def eigen(self, matrices: Array) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(matrices)
        order = (-np.abs(values)).argsort()
        return values[order], vectors[:, order]

    def estimate(self, data: Dataset) -> Estimate:
        check_within_rank(self.n_components or 0, data)
        curvature = self._curvature(data)
        edge = 2 * data.rank**0.5 + 1  # of the spectrum of a symmetric normal matrix
        return self._decompose(
            curvature.hessian, edge * (curvature.variance / evidence(data)) ** 0.5
        )

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        curvature = self._curvature(data)
        if not self.residuals:
            return partial(_hessian_influence, curvature, left, right)
        third = data.sum(partial(_third_moments, left, right), left[:, 0].size) / data.n
        return partial(_residual_influence, curvature, third, left, right)

    def dimension_tests(self, data: Dataset) -> DimensionTests:
        curvature, rest = self._curvature(data), np.arange(data.rank, 0, -1)
        values, vectors = self.eigen(curvature.hessian)
        tails = (values[::-1] ** 2).cumsum()[::-1]
        return DimensionTests(
            (data.n - 1) * tails / (2 * curvature.variance or 1),
            rest * (rest + 1) // 2,
            kurtosis_inflation(data, vectors, curvature.target.weighted_squares),
        )


def _iterates(curvature: Curvature) -> tuple[Array, Array]:
    """The slope b and H b, H H b, ... as rows of unit length, and the divisor of each step."""
    rows, sizes = np.empty_like(curvature.hessian), np.empty_like(curvature.slope)
    vector = curvature.slope
    for k in range(len(rows)):
        sizes[k] = np.sqrt(vector @ vector) or 1
        rows[k] = vector / sizes[k]
        vector = curvature.hessian @ rows[k]
    return rows, sizes


def _iterated_influence(curvature: Curvature, left: Array, right: Array, block: Block) -> Array:
    """The chain rule, run back from the last iterate to the slope."""
    rows, sizes = _iterates(curvature)
    total, gradient = np.zeros((len(left), len(block), left.shape[2])), np.zeros(left.shape)
    for k in reversed(range(len(rows))):
        b = rows[k, :, None]
        gradient = curvature.hessian @ gradient + left * (b.T @ right) + right * (b.T @ left)
        gradient = (gradient - b * (b.T @ gradient)) / sizes[k]
        if k:
            total += _hessian_influence(curvature, gradient, rows[None, k - 1, :, None], block)
    pull = curvature.target.of(block) - block.Z @ curvature.slope / 2
    return total + pull[:, None] * (block.Z @ gradient)


class IHT(CandidateEstimator):
    """Iterative Hessian transformation: the least-squares slope, and where the curvature maps it.

    It estimates the mean subspace, needs elliptical predictors, and needs y to have some linear
    trend. Each iterate is scaled to unit length, so the units of y do not matter. Parameters and
    attributes are those of :class:`PHD`, without ``residuals``.

    References
    ----------
    Cook and Li (2002), Dimension reduction for the conditional mean in regression, Annals of
    Statistics 30, 455-474.

    Examples
    --------
    >>> import fsdr
    >>> X, y, basis = fsdr.datasets.make_ratio(2000)
    >>> fsdr.subspace_distance(fsdr.IHT(2).fit(X, y), basis) < 0.05
    True
    """

    targets_mean = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        response: str = "auto",
        weight_kind: str = "auto",
        row_order: str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.response = response
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.n_jobs = n_jobs

    @property
    def assumption(self) -> str:
        return "elliptical"

    def _curvature(self, data: Dataset) -> Curvature:
        return _curvature(data, _one_response("IHT", data))

    def candidate_matrix(self, data: Dataset) -> Array:
        rows = _iterates(self._curvature(data))[0]
        return rows.T @ rows

    def sizes(self, data: Dataset) -> Array:
        """The iterates have unit length, so only the slope's size tells a trend from noise."""
        return super().sizes(data) * np.square(self._curvature(data).slope).sum()

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        return partial(_iterated_influence, self._curvature(data), left, right)
