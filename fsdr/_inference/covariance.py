"""The sampling covariance of a candidate matrix, from each row's influence on it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._candidates import Influence
from .._core.reports import Report, TableCells
from .._core.typing import Array
from .._data import Block, Dataset, ScoreSums
from .._estimators.base import Estimator
from .._estimators.candidate import is_published
from .inputs import prepared
from .resampling import MIN_UNITS

MAX_COLUMNS = 50  # the covariance then has 2,500 rows and columns


def _score_sums(parts: tuple[Influence, ...], block: Block) -> ScoreSums:
    values = np.sum([part(block) for part in parts], axis=0)
    return ScoreSums.of(block, values.swapaxes(0, 1).reshape(len(block), -1))


def influence_covariance(data: Dataset, size: int, *parts: Influence) -> tuple[Array, float]:
    """The covariance of `size` statistics whose influence is the sum of the parts, and its df."""
    sums = data.sum(partial(_score_sums, parts), size)
    return sums.covariance() / data.n**2, sums.df


@dataclass(frozen=True, eq=False)
class CovarianceResult(Report):
    """What :func:`candidate_covariance` finds.

    Attributes
    ----------
    matrix : ndarray of shape (p, p)
    covariance : ndarray of shape (p * p, p * p)
        The estimated covariance of vec(matrix). Times n, it is the Sigma of the theorems.
    standard_errors : ndarray of shape (p, p)
    feature_names : tuple of str
    """

    matrix: Array
    covariance: Array
    standard_errors: Array
    feature_names: tuple[str, ...]

    def _title(self) -> str:
        return "Entries of the candidate matrix"

    def _columns(self) -> TableCells:
        rows, columns = np.triu_indices(len(self.matrix))
        names = self.feature_names
        return {
            "entry": [f"{names[i]}, {names[j]}" for i, j in zip(rows, columns, strict=True)],
            "estimate": self.matrix[rows, columns],
            "standard_error": self.standard_errors[rows, columns],
        }


def _frame_influence(
    axes: Array, mixing: Array, matrix: Array, frame: Array, block: Block
) -> Array:
    """How a row turns F M F' by changing F to F (I + E), for E = mixing * dS along `axes`."""
    t, plain, pulled = block.Z @ axes, frame @ axes, frame @ matrix @ axes
    half = ((t * pulled[:, None]) @ mixing.T * t) @ plain.T
    return half + half.swapaxes(0, 2)


def candidate_covariance(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    whitened: bool = True,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> CovarianceResult:
    """A published estimator's candidate matrix, with the asymptotic covariance of its entries.

    For FC and FM these are Theorems 1 and 2 of Zhu and Zeng (2006), with the share added that
    comes from estimating the mean and covariance of X and y. It holds for any distribution of X
    with enough moments.

    Parameters
    ----------
    estimator : FC, FM, SIR, SAVE, DR, PHD or IHT
        Fitted or not; it is not changed. FC and FM must have ``density="normal"``.
    X, y : array-like or DataFrame
        At most 50 predictors. :func:`wald_test` has no such limit.
    whitened : bool
        True gives the papers' M, for X whitened by the symmetric root of its covariance S. False
        gives S^-1/2 M S^-1/2, whose columns are directions in the units of X.
    groups, sample_weight, n_jobs
        As in :func:`bootstrap`.

    Returns
    -------
    CovarianceResult

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_quadrants()
    >>> result = fsdr.candidate_covariance(fsdr.SIR(), X, y)
    >>> result.matrix.shape, result.covariance.shape
    ((10, 10), (100, 100))
    """
    with prepared(estimator, X, y, sample_weight, n_jobs, streams=True, groups=groups) as data:
        if not is_published(estimator):
            raise TypeError(f"{type(estimator).__name__} has no candidate matrix. Use bootstrap.")
        if not estimator.has_influence:
            raise ValueError(
                "The covariance is known for density='normal' only. Use bootstrap or wald_test."
            )
        data.design.check_units(MIN_UNITS, "The covariance")
        p = data.source.width
        if p > MAX_COLUMNS:
            raise ValueError(
                f"X has {p} columns, and the limit is {MAX_COLUMNS} because the covariance has p^4 "
                "entries. wald_test does not form it."
            )
        if whitened:  # the symmetric root turns as the covariance changes
            U, sizes, axes = np.linalg.svd(data.whitening.root, full_matrices=False)
            frame, axes, mixing = U @ axes, axes.T, 0.5 - sizes / (sizes + sizes[:, None])
        else:
            frame, axes = data.whitening.matrix, np.eye(data.rank)
            mixing = np.full_like(axes, -0.5)
        left = np.broadcast_to(frame.T, (p, data.rank, p))
        influence = estimator.influence(data, left, frame[:, :, None])
        matrix = estimator.candidate_matrix(data)
        turning = partial(_frame_influence, axes, mixing, matrix, frame)
        covariance = influence_covariance(data, p * p, influence, turning)[0]
    errors = np.sqrt(np.abs(covariance.diagonal())).reshape(p, p)
    return CovarianceResult(frame @ matrix @ frame.T, covariance, errors, data.names)
