"""Map predictors to uncorrelated coordinates of unit variance, setting redundant columns aside."""

from dataclasses import dataclass

import numpy as np

from .._backend import kernels
from .._core.typing import Array

# A column whose spread is below this share of its mean varies by rounding alone.
CONSTANT_SPREAD = 1e-15
# A column is a combination of earlier ones when they leave less of its variance than this.
COLLINEAR_VARIANCE = 1e-11


def spread(mean: Array, variance: Array) -> Array:
    """Standard deviations, exactly zero for constant columns."""
    scale = np.sqrt(np.abs(variance))
    return scale * (scale > CONSTANT_SPREAD * np.abs(mean))


def _ordered_cholesky(correlation: Array) -> tuple[Array, Array, Array]:
    """Factor as root @ root.T, with one column for each predictor that adds to the earlier ones.

    Returns the root, the matrix that whitens, and those predictors.
    """
    p = len(correlation)
    try:
        matrix = kernels().inverse_root(correlation).T
        if matrix.diagonal().max() ** 2 < 1 / COLLINEAR_VARIANCE:
            return correlation.dot(matrix), matrix, np.arange(p)
    except np.linalg.LinAlgError:
        pass
    root = np.zeros((p, p))
    kept: list[int] = []
    for j in range(p):
        rank = len(kept)
        left = correlation[j:, j] - root[j:, :rank] @ root[j, :rank]
        if left[0] > COLLINEAR_VARIANCE:
            root[j:, rank] = left / np.sqrt(left[0])
            kept.append(j)
    root, matrix = root[:, : len(kept)], np.zeros((p, len(kept)))
    matrix[kept] = np.linalg.inv(root[kept]).T
    return root, matrix, np.array(kept, dtype=np.intp)


@dataclass(frozen=True)
class Whitening:
    """z = (x - mean) @ matrix, and x = mean + root @ z."""

    mean: Array
    scale: Array  # zero for constant columns
    matrix: Array  # (p, rank), with zero rows for redundant columns
    root: Array  # (p, rank)
    kept: Array  # the columns that are neither constant nor combinations of earlier ones

    @classmethod
    def of(cls, mean: Array, covariance: Array) -> "Whitening":
        # Through the correlations, so that the columns' units cannot matter.
        scale = spread(mean, covariance.diagonal())
        inverse_scale = 1 / np.where(scale > 0, scale, np.inf)
        root, matrix, kept = _ordered_cholesky(covariance * inverse_scale * inverse_scale[:, None])
        matrix = np.multiply(matrix, inverse_scale[:, None], order="C")
        return cls(mean, scale, matrix, root * scale[:, None], kept)

    @property
    def rank(self) -> int:
        return len(self.kept)

    def __call__(self, X: Array) -> Array:
        return kernels().project(X, self.mean, self.matrix)

    def to_original(self, basis: Array) -> Array:
        """Directions (columns) in whitened coordinates, as coefficients of X's columns."""
        return self.matrix @ basis

    def to_whitened(self, directions: Array) -> Array:
        """Coefficients of X's columns, as directions in whitened coordinates."""
        return self.root.T @ directions
