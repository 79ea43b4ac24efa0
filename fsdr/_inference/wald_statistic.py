"""The Wald statistic for C'U = 0, and its correction for small samples.

C holds orthonormal contrasts and U the leading eigenvectors, both in whitened coordinates.
"""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, chdtri

from .._core.progress import Progress, track
from .._core.typing import Array
from .._data import Block, Dataset
from .._estimators.candidate import CandidateEstimator
from .covariance import influence_covariance
from .permutation import dataset_like, exchange_units
from .resampling import evenly_spaced, refits
from .singular import Perturbation

# The correction is measured on this many rows at most, or this many for each predictor.
CORRECTION_ROWS, ROWS_PER_PREDICTOR = 1_000, 10
MIN_PERMUTATIONS = 20
SMALL_TEST = 200  # predictors times df. Past it, each permutation is dear and fewer are drawn
TAIL = 0.1  # a p-value below this is worth all the permutations
NEGLIGIBLE_SHARE = 0.02  # of the rows: the correction would be a fiftieth of the sample's


def _quadratic_form(estimate: Array, covariance: Array) -> float:
    variances, axes = np.linalg.eigh(covariance)
    # A contrast that no row can move is known to rounding error, not left untested.
    return float(((estimate.ravel() @ axes) ** 2 / np.maximum(variances, 1e-24)).sum())


def _as_chi_square(statistic: float, df: int, denominator_df: float) -> float:
    """Map df times an F variate, as a noisy denominator makes, to a chi-square one."""
    return float((denominator_df + df / 2 - 1) * np.log1p(statistic / denominator_df))


def _hotelling(estimate: Array, covariance: Array, covariance_df: float) -> float:
    """The quadratic form on the chi-square scale, allowing for the covariance's own noise."""
    statistic, df = _quadratic_form(estimate, covariance), estimate.size
    if covariance_df == np.inf:
        return statistic
    rest = max(covariance_df - df + 1, 1)
    return _as_chi_square(statistic * rest / covariance_df, df, rest)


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
    return _hotelling(moves.left.T @ contrasts, *covariance)


class _Sample(NamedTuple):
    """The rows on which the correction is measured."""

    Z: Array
    y: Array
    w: Array
    units: Array | None  # numbered from 0
    share: float  # of the evidence in all the rows


def _correction_sample(data: Dataset, seed: int) -> _Sample:
    size, design = max(CORRECTION_ROWS, ROWS_PER_PREDICTOR * data.rank), data.design
    if design.weight_kind == "counts" and design.unit_kind == "rows":
        size, sample = min(size, round(data.n)), data.sample(2 * size, seed)
        rows = evenly_spaced(sample.w, size)
        return _Sample(sample.Z[rows], sample.y[rows], np.ones(size), None, size / data.n)
    sample = data.sample(size, seed)
    w, units = sample.w / sample.w.mean(), sample.units_with_copies
    if units is None:
        return _Sample(sample.Z, sample.y, w, None, w.sum() ** 2 / (w @ w) / design.effective_n)
    labels, units = np.unique(units, return_inverse=True)
    return _Sample(sample.Z, sample.y, w, units, len(labels) / design.n_units)


def _bartlett(statistic: float, draws: list[float], df: int, share: float) -> float:
    """Divide by the draws' mean per degree of freedom, and allow for that factor's noise.

    The factor tends to 1 as 1/n, which carries it from a sample to all the rows.
    """
    factor = float(1 + (np.mean(draws) / df - 1) * share) or 1
    return _as_chi_square(statistic / factor, df, len(draws) * df / share**2)


def _ranked(statistic: float, draws: list[float], df: int, share: float) -> float:
    """The chi-square whose tail area is the statistic's rank among the draws.

    A direction that some draws lose gives them a longer tail than their mean implies. That excess
    also falls as 1/n. Past the last draw only the chi-square's tail is left to go by.
    """
    scaled, factor = _bartlett(statistic, draws, df, share), np.mean(draws) / df
    exceedances = np.sum(np.multiply(draws, 1 + (factor - 1) * share) >= statistic * factor)
    pvalue = share * (exceedances + 1) / (len(draws) + 1) + (1 - share) * chdtrc(df, scaled)
    return max(float(chdtri(df, pvalue)), 0 if exceedances else scaled)


def corrected_statistic(
    estimator: CandidateEstimator,
    data: Dataset,
    contrasts: Array,
    q: int,
    n_resamples: int,
    seed: int,
    progress: Progress,
) -> float:
    """The statistic under the hypothesis, calibrated by shuffling C'z among the units."""
    statistic = plug_in_statistic(estimator, data, contrasts, q, at_null=True)
    (Z, y, w, units, share), df = _correction_sample(data, seed), q * contrasts.shape[1]
    if share < NEGLIGIBLE_SHARE:
        return statistic
    tested = Z @ contrasts @ contrasts.T
    rng, share = np.random.default_rng(seed), min(share, 1)
    draws: list[float] = []

    def draw(count: int) -> None:
        for _ in range(count):
            donors = rng.permutation(len(Z)) if units is None else exchange_units(units, None, rng)
            with suppress(ValueError):  # a sample that missed a rare outcome says nothing
                shuffled = dataset_like(data, Z - tested + tested[donors], y, w, units)
                own = np.linalg.qr(shuffled.whitening.matrix.T @ contrasts)[0]
                draws.append(plug_in_statistic(estimator, shuffled, own, q, True))
            advance(1)

    most = max(MIN_PERMUTATIONS, int(n_resamples * min(1, SMALL_TEST / (data.rank * df))))
    with track(progress, most, "permutations") as advance:
        draw(first := max(MIN_PERMUTATIONS, most // (2 * df)))
        if not draws:
            return statistic
        if chdtrc(df, scaled := _bartlett(statistic, draws, df, share)) > TAIL:
            return scaled
        draw(most - first)
    return _ranked(statistic, draws, df, share)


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
    covariance_df = 1 / (1 / (len(resampled) - 1) + 1 / (data.design.n_units - 1))
    return _hotelling(basis.T @ contrasts, np.atleast_2d(np.cov(resampled.T)), covariance_df)
