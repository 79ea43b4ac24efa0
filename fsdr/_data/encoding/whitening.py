"""Map predictors to uncorrelated coordinates of unit variance, setting redundant columns aside."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array

# A column whose spread is below this share of its mean varies by rounding alone.
CONSTANT_SPREAD = 1e-15
# A column is a combination of earlier ones when they leave less of its variance than this.
COLLINEAR_VARIANCE = 1e-11
# Rounding is looked for where they leave less than this.
NEARLY_COLLINEAR = 1e-2
# A relation is exact but for rounding if that explains this share of what the relation leaves.
ROUNDING_SHARE = 0.5
# A spectrum fades into its rounding by degrees. A column with this share is on the way there.
FADING_SHARE = 0.05
PANEL = 64  # columns that are factored between two matrix products


def spread(mean: Array, variance: Array) -> Array:
    """Standard deviations, exactly zero for constant columns."""
    scale = np.sqrt(np.abs(variance))
    return scale * (scale > CONSTANT_SPREAD * np.abs(mean))


def _panel_root(left: Array, tolerance: Array) -> tuple[Array, Array]:
    """The triangular root of a small matrix on the columns that add to the earlier ones."""
    left, kept = left.copy(), []
    for j in np.flatnonzero(left.diagonal() > tolerance).tolist():
        if left[j, j] > tolerance[j]:
            left[j:, j] /= np.sqrt(left[j, j])
            left[j + 1 :, j + 1 :] -= np.outer(left[j + 1 :, j], left[j + 1 :, j])
            kept.append(j)
    return np.tril(left[np.ix_(kept, kept)]), np.array(kept, dtype=np.intp)


def _ordered_cholesky(correlation: Array, tolerance: float | Array) -> tuple[Array, Array, Array]:
    """Factor as root @ root.T, with one column for each predictor that adds to the earlier ones.

    Returns the root, the matrix that whitens, and those predictors.
    """
    p = len(correlation)
    if p <= 4 * PANEL:
        with suppress(np.linalg.LinAlgError):
            matrix = kernels().inverse_root(correlation).T
            if not np.count_nonzero(np.square(matrix.diagonal()) * tolerance >= 1):
                return correlation.dot(matrix), matrix, np.arange(p)
    tolerance, kept = np.broadcast_to(tolerance, p), np.empty(0, np.intp)
    root, inverse = np.zeros((p, p)), np.zeros((p, p))  # the latter of root[kept]
    left_over = correlation.diagonal().copy()
    for start in range(0, p, PANEL):
        rank, panel = len(kept), slice(start, start + PANEL)
        if (left_over[panel] <= tolerance[panel]).all():
            continue
        left = correlation[start:, panel] - root[start:, :rank] @ root[panel, :rank].T
        triangle, found = _panel_root(left[:PANEL], tolerance[panel])
        new, undo = slice(rank, rank + len(found)), np.linalg.inv(triangle.T).T
        below = np.linalg.solve(triangle, left[:, found].T).T
        below[:PANEL] *= np.arange(len(below[:PANEL]))[:, None] >= found
        root[start:, new], inverse[new, new] = below, undo
        inverse[new, :rank] = -undo @ root[start + found, :rank] @ inverse[:rank, :rank]
        left_over[start:] -= np.einsum("ij,ij->i", below, below)
        kept = np.append(kept, start + found)
    rank = len(kept)
    matrix = np.zeros((p, rank))
    matrix[kept] = inverse[:rank, :rank].T
    return root[:, :rank], matrix, kept


@dataclass(frozen=True)
class Whitening:
    """z = (x - mean) @ matrix, and x = mean + root @ z."""

    mean: Array
    scale: Array  # zero for constant columns
    matrix: Array  # (p, rank), with zero rows for redundant columns
    root: Array  # (p, rank)
    kept: Array  # the columns that are neither constant nor combinations of earlier ones

    @classmethod
    def of(
        cls, mean: Array, covariance: Array, tolerance: float | Array = COLLINEAR_VARIANCE
    ) -> "Whitening":
        """Keep each column of whose variance the earlier ones leave more than `tolerance`.

        That is a share, for all columns or for each.
        """
        # Through the correlations, so that the columns' units cannot matter.
        scale = spread(mean, covariance.diagonal())
        inverse_scale = 1 / np.where(scale > 0, scale, np.inf)
        root, matrix, kept = _ordered_cholesky(
            covariance * inverse_scale * inverse_scale[:, None], tolerance
        )
        matrix = np.multiply(matrix, inverse_scale[:, None], order="C")
        return cls(mean, scale, matrix, root * scale[:, None], kept)

    @classmethod
    def of_wide(cls, mean: Array, variance: Array) -> "Whitening":
        """For a table that is too wide to whiten: no coordinates, and every column that varies."""
        scale, empty = spread(mean, variance), np.empty((len(mean), 0))
        return cls(mean, scale, empty, empty, np.flatnonzero(scale))

    @property
    def rank(self) -> int:
        return len(self.kept)

    def inflation(self) -> Array:
        """Each kept column's variance, over what the earlier ones leave of it."""
        kept = self.kept if self.rank < len(self.scale) else slice(None)
        return np.square(self.matrix[kept].diagonal() * self.scale[kept])

    @property
    def is_nearly_collinear(self) -> bool:
        return max(self.inflation().tolist(), default=0) > 1 / NEARLY_COLLINEAR

    def collinear_but_for(self, rounding: Array) -> Array:
        """The kept columns that earlier ones determine, but for errors of these variances."""
        sources = np.square(self.matrix[self.kept]) * rounding[self.kept, None]
        shares = sources.sum(axis=0)
        is_noise = (shares > ROUNDING_SHARE) & (self.inflation() > 1 / NEARLY_COLLINEAR)
        is_fading = (shares > FADING_SHARE) & (shares <= ROUNDING_SHARE)
        return self.kept[is_noise & (is_fading @ sources < FADING_SHARE * shares)]

    def __call__(self, X: Array) -> Array:
        return kernels().project(X, self.mean, self.matrix)

    def to_original(self, basis: Array) -> Array:
        """Directions (columns) in whitened coordinates, as coefficients of X's columns."""
        return self.matrix @ basis

    def to_whitened(self, directions: Array) -> Array:
        """Coefficients of X's columns, as directions in whitened coordinates."""
        return self.root.T @ directions
