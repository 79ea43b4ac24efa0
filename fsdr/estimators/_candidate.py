"""The base of the published estimators, whose directions are eigenvectors of one matrix."""

import numpy as np

from .._checks import check_count
from .._data import Dataset
from .._typing import Array
from ._base import Estimate, Estimator, check_within_rank


class CandidateEstimator(Estimator):
    """A method supplies `_candidate_matrix`, and gets fitting and resampling from here."""

    n_components: int | None
    eigenvalues_: Array

    def _check_params(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)

    def _candidate_matrix(self, data: Dataset) -> Array:
        """A symmetric (rank, rank) matrix in whitened coordinates."""
        raise NotImplementedError

    def _eigen(self, matrices: Array) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors (columns) of one matrix or a stack, leading ones first."""
        values, vectors = np.linalg.eigh(matrices)
        return values[..., ::-1], vectors[..., ::-1]

    def _estimate(self, data: Dataset) -> Estimate:
        q = self.n_components or data.rank
        check_within_rank(q, data)
        values, vectors = self._eigen(self._candidate_matrix(data))
        return Estimate(vectors[:, :q], {"eigenvalues_": values.copy()})

    def _resampled_eigen(self, data: Dataset, counts: Array) -> tuple[Array, Array]:
        """Refit under each row of `counts`, which weights the rows of `data.whole`.

        Each resample is whitened afresh. Returns eigenvalues (B, rank) and directions
        (B, rank, rank) as columns in the whitened coordinates of `data`, where they are not
        orthonormal. A resample of lower rank is padded with zeros.
        """
        values = np.zeros((len(counts), data.rank))
        directions = np.zeros((len(counts), data.rank, data.rank))
        for b, weights in enumerate(counts):
            resample = data.reweighted(weights)
            values[b, : resample.rank], vectors = self._eigen(self._candidate_matrix(resample))
            directions[b, :, : resample.rank] = data.whitening.to_whitened(
                resample.whitening.to_original(vectors)
            )
        return values, directions
