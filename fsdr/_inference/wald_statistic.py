"""The Wald statistic for C'U = 0, and its correction for small samples.

C holds orthonormal contrasts and U the leading eigenvectors, both in whitened coordinates.
"""

from functools import partial

import numpy as np

from .._core.progress import Progress, track
from .._core.typing import Array
from .._data import Block, Dataset, Table, survey
from .._estimators.candidate import CandidateEstimator
from .covariance import influence_covariance
from .resampling import refits
from .singular import Perturbation

# The correction is measured on this many rows at most, or this many for each predictor.
CORRECTION_ROWS, ROWS_PER_PREDICTOR = 1_000, 10
MIN_PERMUTATIONS = 10
NARROW = 20  # with more predictors than this, each permutation is dear and fewer are drawn
NEGLIGIBLE_SHARE = 0.02  # of the rows: the correction would be a fiftieth of the sample's


def _quadratic_form(estimate: Array, covariance: Array) -> float:
    variances, axes = np.linalg.eigh(covariance)
    # A contrast that no row can move is known to rounding error, not left untested.
    return float(((estimate.ravel() @ axes) ** 2 / np.maximum(variances, 1e-24)).sum())


def _as_chi_square(statistic: float, df: int, freedom: float) -> float:
    """Map df times an F(df, freedom) variate, as a noisy denominator makes, to a chi-square one."""
    return float((freedom + df / 2 - 1) * np.log1p(statistic / freedom))


def _orthogonal_to(vectors: Array, others: Array) -> Array:
    """The orthonormal columns nearest to `vectors` among those orthogonal to `others`."""
    U, _, Vt = np.linalg.svd(vectors - others @ (others.T @ vectors), full_matrices=False)
    return U @ Vt


def _unwhitening(contrasts: Array, right: Array, block: Block) -> Array:
    """Directions return to the units of X through the covariance, which a row moves too."""
    return -(block.Z @ contrasts) * (block.Z @ right) / 2


def plug_in_statistic(
    estimator: CandidateEstimator, data: Dataset, contrasts: Array, q: int, at_null: bool
) -> float:
    """Each row's influence is projected on the contrasts, so that V is never formed.

    The fit leans toward its most influential rows, which hides their influence. `at_null` undoes
    that by turning the matrix until the hypothesis holds.
    """
    moves = Perturbation.of(estimator.candidate_matrix(data), q)
    basis, rest = moves.left, moves.left_rest
    if at_null:
        basis = _orthogonal_to(basis, contrasts)
        rest = _orthogonal_to(rest, basis)
    turned, left = moves.left_rest @ (rest.T @ contrasts), []
    # M and dM are symmetric, so r = +-u and the two terms of the perturbation join.
    for a, sign in enumerate(np.sign((moves.left * moves.right).sum(axis=0))):
        through_right, through_left = moves.factors(a)
        left.append(rest @ moves.left_rest.T @ (sign * through_right + through_left).T @ turned)
    right = basis.T[:, :, None]
    influence = estimator.influence(data, np.array(left), right)
    covariance = influence_covariance(
        data, q * contrasts.shape[1], influence, partial(_unwhitening, contrasts, right)
    )
    return _quadratic_form(moves.left.T @ contrasts, covariance)


def corrected_statistic(
    estimator: CandidateEstimator,
    data: Dataset,
    contrasts: Array,
    q: int,
    n_resamples: int,
    seed: int,
    progress: Progress,
) -> float:
    """A Bartlett correction: divide by the mean of statistic / df when C'z is shuffled.

    That factor tends to 1 as 1/n, which carries it from a sample to all the rows.
    """
    statistic = plug_in_statistic(estimator, data, contrasts, q, at_null=True)
    size = min(round(data.n), max(CORRECTION_ROWS, ROWS_PER_PREDICTOR * data.rank))
    if size < NEGLIGIBLE_SHARE * data.n:
        return statistic
    sample, df = data.sample(2 * size, seed), q * contrasts.shape[1]
    below = sample.w.cumsum()
    rows = below.searchsorted((np.arange(size) + 0.5) * (below[-1] / size))
    tested = sample.Z[rows] @ contrasts @ contrasts.T
    kept, y, kind = (
        sample.Z[rows] - tested,
        sample.y[rows],
        "labels" if data.is_labels else "numeric",
    )
    count = max(MIN_PERMUTATIONS, int(n_resamples / df * min(1, NARROW / data.rank)))
    rng, draws = np.random.default_rng(seed), []
    with track(progress, count, "permutations") as advance:
        for _ in range(count):
            try:
                shuffled = survey(Table(kept + rng.permutation(tested), y, None, kind), data.ddof)
                own = np.linalg.qr(shuffled.whitening.matrix.T @ contrasts)[0]
                draws.append(plug_in_statistic(estimator, shuffled, own, q, True) / df)
            except ValueError:  # the sample missed a rare outcome, and says nothing
                draws.append(1.0)
            advance(1)
    share = size / data.n
    statistic /= float(1 + (np.mean(draws) - 1) * share) or 1
    return _as_chi_square(statistic, df, count * df / share**2)


def resampled_statistic(
    estimator: CandidateEstimator,
    data: Dataset,
    contrasts: Array,
    q: int,
    n_resamples: int,
    seed: int,
    progress: Progress,
) -> float:
    """With the covariance from the bootstrap, for a matrix that has no influence function."""
    if not data.in_memory:
        raise ValueError("With this density the test resamples, which needs the rows in memory.")
    df = q * contrasts.shape[1]
    if n_resamples < 10 * df:
        raise ValueError(f"A test on {df} degrees of freedom needs n_resamples >= {10 * df}.")
    basis = Perturbation.of(estimator.candidate_matrix(data), q).left
    with track(progress, n_resamples, "bootstrap") as advance:
        draws = [
            (basis.T @ bases @ bases.swapaxes(1, 2) @ contrasts).reshape(-1, df)
            for _, bases in refits(estimator, data, q, n_resamples, seed, advance)
        ]
    resampled = np.concatenate(draws)
    statistic = _quadratic_form(basis.T @ contrasts, np.atleast_2d(np.cov(resampled.T)))
    freedom = len(resampled) - df
    return _as_chi_square(statistic * freedom / (len(resampled) - 1), df, freedom)  # Hotelling
