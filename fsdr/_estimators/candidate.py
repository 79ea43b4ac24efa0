"""The base of the published estimators, whose directions are eigenvectors of one matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._core.checks import check_count
from .._core.typing import Array
from .._data import Block, Dataset
from .base import Estimate, Estimator, check_within_rank

# Rows -> each row's influence on some entries of a matrix, with shape (q, rows, m).
Influence = Callable[[Block], Array]

# A direction is weak unless its eigenvalue is this many times the next one left out.
CLEAR_GAP = 1.5
NEGLIGIBLE = 1e-12  # an eigenvalue or a gap this far below the largest is rounding error


def whitening_share(Z: Array, matrix: Array, left: Array, right: Array) -> Array:
    """How a row moves left' M right through the covariance, for an M that is linear in zz'."""
    return -((Z @ left) * (Z @ (matrix @ right)) + (Z @ (matrix @ left)) * (Z @ right)) / 2


class CandidateEstimator(Estimator):
    """A method supplies `_candidate_matrix`, and gets fitting and resampling from here."""

    n_components: int | None
    eigenvalues_: Array

    @property
    def _assumption(self) -> str | None:
        """What X must be for the directions to lie in that subspace: normal or elliptical."""
        return "normal"

    @property
    def _has_influence(self) -> bool:
        return True

    def _check_params(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)

    def _candidate_matrix(self, data: Dataset) -> Array:
        """A symmetric (rank, rank) matrix in whitened coordinates."""
        raise NotImplementedError

    def _influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        """How each row moves left' M right.

        `left` has shape (q, rank, m) and `right` (q, rank, 1). The influence is n times the
        derivative in the row's weight, up to a constant that all rows share. It includes the
        change in the whitening, z -> (I - dS / 2)(z - dm) for changes dm and dS in the mean and
        covariance of z.
        """
        raise NotImplementedError

    def _dimension_tests(self, data: Dataset) -> tuple[Array, Array] | None:
        """Chi-square statistics and degrees of freedom for dimension 0, 1, ..., if known."""
        return None

    def _noise_level(self, data: Dataset) -> float:
        """A size that the largest eigenvalue seldom exceeds when y is independent of X."""
        return 0.0

    def _eigen(self, matrices: Array) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors (columns) of one matrix or a stack, leading ones first."""
        values, vectors = np.linalg.eigh(matrices)
        return values[..., ::-1], vectors[..., ::-1]

    def estimate(self, data: Dataset) -> Estimate:
        check_within_rank(self.n_components or 0, data)
        return self._decompose(self._candidate_matrix(data), self._noise_level(data))

    def _decompose(self, matrix: Array, noise_level: float, **attributes: Any) -> Estimate:
        values, vectors = self._eigen(matrix)
        q, sizes = self.n_components or len(values), np.abs(values).tolist()
        floor = max(noise_level, CLEAR_GAP * sizes[q] if q < len(sizes) else NEGLIGIBLE * sizes[0])
        weak = tuple(k for k in range(q) if sizes[k] <= floor)
        return Estimate(vectors[:, :q], {"eigenvalues_": values.copy(), **attributes}, weak=weak)

    def _resampled_eigen(self, data: Dataset, counts: Array) -> tuple[Array, Array]:
        """Refit under each row of `counts`, which weights the rows of `data.whole`.

        Each resample is whitened afresh. Returns eigenvalues (B, rank) and directions
        (B, rank, rank) as columns in the whitened coordinates of `data`, where they are not
        orthonormal. A resample of lower rank is padded with zeros, and one that cannot be fitted
        is all zeros.
        """
        values = np.zeros((len(counts), data.rank))
        directions = np.zeros((len(counts), data.rank, data.rank))
        for b, weights in enumerate(counts):
            try:
                resample = data.reweighted(weights)
                found, vectors = self._eigen(self._candidate_matrix(resample))
            except ValueError:  # it drew a constant y, or too few distinct rows
                continue
            rank = min(resample.rank, data.rank)
            values[b, :rank] = found[:rank]
            directions[b, :, :rank] = data.whitening.to_whitened(
                resample.whitening.to_original(vectors[:, :rank])
            )
        return values, directions
