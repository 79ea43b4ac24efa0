"""The base of the published estimators, whose directions are eigenvectors of one matrix."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeGuard

import numpy as np

from .._candidates import Influence
from .._core.checks import check_count
from .._core.typing import Array
from .._data import Block, Dataset, Source, Table
from .._data.surveying import reweighted
from .base import Estimate, Estimator, check_within_rank

# A direction is weak unless its eigenvalue is this many times the next one left out.
CLEAR_GAP = 1.5
SMALL_WORK = 1 << 18  # multiply-adds: OpenBLAS threads no such product of a table with itself
NEGLIGIBLE = 1e-12  # an eigenvalue or a gap this far below the largest is rounding error


def whitening_share(Z: Array, matrix: Array, left: Array, right: Array) -> Array:
    """How a row moves left' M right through the covariance, for an M that is linear in zz'."""
    return -((Z @ left) * (Z @ (matrix @ right)) + (Z @ (matrix @ left)) * (Z @ right)) / 2


class DimensionTests(NamedTuple):
    """Tests that the dimension is 0, 1, ...: statistic / inflation is chi-square on df."""

    statistic: Array
    df: Array
    inflation: Array | float = 1.0


class CandidateEstimator(Estimator):
    """A method supplies `candidate_matrix`, and gets fitting and resampling from here.

    The members with no underscore are what inference may use.
    """

    has_candidate_matrix = True
    least_level_rows = 30  # the second moments of a rarer indicator would pass for a direction
    # What X must be for a sequential test of dimension to hold its level past the first step.
    test_assumption: ClassVar[str | None] = "normal"
    prefers_permutation: ClassVar[bool] = False  # to cross-validation, as a rule for the dimension
    n_components: int | None
    eigenvalues_: Array

    @property
    def assumption(self) -> str | None:
        """What X must be for the directions to lie in that subspace: normal or elliptical."""
        return "normal"

    @property
    def has_influence(self) -> bool:
        """Whether `influence` is known."""
        return True

    def _check_params(self) -> None:
        if self.n_components is not None:
            check_count("n_components", self.n_components)

    def _is_small(self, source: Source) -> bool:
        return (
            isinstance(source, Table)
            and source.length * source.width * max(source.width, 8) <= SMALL_WORK
        )

    def candidate_matrix(self, data: Dataset) -> Array:
        """A symmetric (rank, rank) matrix in whitened coordinates."""
        raise NotImplementedError

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        """How each row moves left' M right.

        `left` has shape (q, rank, m) and `right` (q, rank, 1). The influence is n times the
        derivative in the row's weight, up to a constant that all rows share. It includes the
        change in the whitening, z -> (I - dS / 2)(z - dm) for changes dm and dS in the mean and
        covariance of z.
        """
        raise NotImplementedError

    def dimension_tests(self, data: Dataset) -> DimensionTests | None:
        """The method's asymptotic tests, if it has any."""
        return None

    def sizes(self, data: Dataset) -> Array:
        """The evidence for each direction in turn, which a permutation test compares."""
        return np.abs(self.eigen(self.candidate_matrix(data))[0])

    def eigen(self, matrices: Array) -> tuple[Array, Array]:
        """Eigenvalues and eigenvectors (columns) of one matrix or a stack, leading ones first."""
        values, vectors = np.linalg.eigh(matrices)
        return values[..., ::-1], vectors[..., ::-1]

    def estimate(self, data: Dataset) -> Estimate:
        check_within_rank(self.n_components or 0, data)
        return self._decompose(self.candidate_matrix(data), 0.0)

    def _decompose(self, matrix: Array, noise_level: float, **attributes: Any) -> Estimate:
        """`noise_level` is a size that the largest eigenvalue seldom exceeds by chance."""
        values, vectors = self.eigen(matrix)
        q, sizes = self.n_components or len(values), np.abs(values).tolist()
        floor = max(noise_level, CLEAR_GAP * sizes[q] if q < len(sizes) else NEGLIGIBLE * sizes[0])
        weak = tuple(k for k in range(q) if sizes[k] <= floor)
        return Estimate(vectors[:, :q], {"eigenvalues_": values.copy(), **attributes}, weak=weak)

    def resampler(self, data: Dataset, q: int) -> Callable[[Array], Array]:
        """A function from a batch of resamples' weights to their directions."""
        return partial(self.resampled_bases, data, q=q)

    def resampled_bases(self, data: Dataset, counts: Array, q: int) -> Array:
        """Refit under each row of `counts`, which weights the rows of `data.whole`.

        Each resample is whitened afresh. Returns directions (B, rank, q) as columns in the
        whitened coordinates of `data`, where they are not orthonormal. A resample of lower rank
        is padded with zeros, and one that cannot be fitted is all zeros.
        """
        directions = np.zeros((len(counts), data.rank, q))
        for b, weights in enumerate(counts):
            try:
                resample = reweighted(data, weights)
                vectors = self.eigen(self.candidate_matrix(resample))[1][:, :q]
            except ValueError:  # it drew a constant y, or too few distinct rows
                continue
            directions[b, :, : vectors.shape[1]] = data.whitening.to_whitened(
                resample.whitening.to_original(vectors)
            )
        return directions


def evidence(data: Dataset) -> float:
    """The number of rows that sets a noise level. Plain fits are spared the search for copies."""
    return data.design.effective_n if data.design.weights.are_given else data.n


def is_published(estimator: Estimator) -> TypeGuard[CandidateEstimator]:
    return estimator.has_candidate_matrix


def kurtosis_inflation(data: Dataset, vectors: Array, emphasis: Callable[[Block], Array]) -> Array:
    """How much more zz' varies than for normal rows, on the last rank, rank - 1, ... `vectors`.

    A statistic that sums its squares grows by this factor (Satorra and Bentler 1994), and with
    hundreds of degrees of freedom a few percent would break the level. `emphasis` is each row's
    weight in that sum. Where the factor is below one, the published test stands.
    """
    total, spread = data.sum(partial(_fourth_moments, vectors, emphasis))
    rest = np.arange(data.rank, 0, -1)
    return np.maximum((spread / (total or 1) + rest) / (rest * (rest + 1)), 1)


def _fourth_moments(
    vectors: Array, emphasis: Callable[[Block], Array], block: Block
) -> tuple[float, Array]:
    weights = emphasis(block)
    squares = ((block.Z @ vectors[:, ::-1]) ** 2).cumsum(axis=1)[:, ::-1]
    return weights.sum(), weights @ (squares * (squares - 2))
