"""Bura and Pfeiffer's Wald test, on the directions of a published estimator."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import chdtrc

from .._data import Block, Dataset
from .._progress import Progress, track
from .._seed import check_seed
from .._tables import Columns, Report
from .._typing import Array
from ..estimators._base import Estimator, check_within_rank
from ..estimators._candidate import CandidateEstimator
from ._assumptions import breaks_assumption
from ._covariance import influence_covariance
from ._hypothesis import of_contrast, of_features
from ._inputs import prepared
from ._resampling import check_resamples, refits
from ._singular import Perturbation

MAX_DF = 2_000


@dataclass(frozen=True, eq=False)
class WaldResult(Report):
    """What :func:`wald_test` finds.

    Attributes
    ----------
    statistic, pvalue : float
    df : int
        The number of independent contrasts, times the dimension.
    null : str
        The hypothesis, in words.
    caution : str or None
        Set where the predictors clearly break the estimator's assumption.
    """

    statistic: float
    df: int
    pvalue: float
    null: str
    caution: str | None

    def _title(self) -> str:
        return "Wald test"

    def _columns(self) -> Columns:
        return {
            "test": ["chi-square"],
            "statistic": [self.statistic],
            "df": [self.df],
            "pvalue": [self.pvalue],
        }

    def _notes(self) -> list[str]:
        return [f"Null hypothesis: {self.null}", *filter(None, [self.caution])]


def _unwhitening(contrasts: Array, right: Array, block: Block) -> Array:
    """Directions return to the units of X through the covariance, which a row moves too."""
    return -(block.Z @ contrasts) * (block.Z @ right) / 2


def _plug_in_covariance(
    estimator: CandidateEstimator, data: Dataset, moves: Perturbation, contrasts: Array
) -> Array | None:
    """The covariance of U'C, with each row's influence projected so that V is never formed."""
    signs, left = np.sign((moves.left * moves.right).sum(axis=0)), []
    for a, sign in enumerate(signs):  # M and dM are symmetric, so r = +-u and the two terms join
        through_right, through_left = moves.factors(a)
        left.append((sign * through_right + through_left).T @ contrasts)
    right = moves.left.T[:, :, None]
    influence = estimator._influence(data, np.array(left), right)
    if influence is None:
        return None
    size = len(signs) * contrasts.shape[1]
    return influence_covariance(data, size, influence, partial(_unwhitening, contrasts, right))


def _resampled_covariance(
    estimator: CandidateEstimator,
    data: Dataset,
    basis: Array,
    contrasts: Array,
    n_resamples: int,
    seed: int,
    progress: Progress,
) -> Array:
    if not data.in_memory:
        raise ValueError("With this density the test resamples, which needs the rows in memory.")
    size = basis.shape[1] * contrasts.shape[1]
    if n_resamples < 10 * size:
        raise ValueError(f"A test on {size} degrees of freedom needs n_resamples >= {10 * size}.")
    with track(progress, n_resamples, "bootstrap") as advance:
        draws = [
            (basis.T @ bases @ bases.swapaxes(1, 2) @ contrasts).reshape(-1, size)
            for _, bases in refits(estimator, data, basis.shape[1], n_resamples, seed, advance)
        ]
    return np.atleast_2d(np.cov(np.concatenate(draws), rowvar=False))


def _check_estimator(estimator: Estimator) -> None:
    if not isinstance(estimator, CandidateEstimator):
        raise TypeError(
            "wald_test takes a published estimator (FC, FM, SIR, SAVE, DR, PHD or IHT), and would "
            f"not hold its level on {type(estimator).__name__}. Use feature_tests."
        )
    if estimator.n_components is None:
        raise ValueError(
            "wald_test needs the dimension. Set the estimator's n_components, for example from "
            "select_dimension."
        )


def _caution(estimator: CandidateEstimator, data: Dataset) -> str | None:
    if not breaks_assumption(data, estimator._assumption):
        return None
    return (
        f"The predictors are clearly not {estimator._assumption}, so {type(estimator).__name__}'s "
        "directions can involve a predictor that y does not depend on. To ask which predictors "
        "matter, use feature_tests."
    )


def wald_test(
    estimator: CandidateEstimator,
    X: Any,
    y: Any,
    *,
    features: Any = None,
    contrast: Any = None,
    n_resamples: int = 200,
    sample_weight: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> WaldResult:
    """Test whether an estimator's own directions involve some predictors.

    The p-value holds for that question whatever the distribution of X. It is the question of
    whether y depends on the predictors only if X meets the estimator's assumption, and the test
    warns where X clearly does not. :func:`feature_tests` needs no such assumption.

    Parameters
    ----------
    estimator : FC, FM, SIR, SAVE, DR, PHD or IHT
        With ``n_components`` set. Fitted or not; it is not changed.
    X, y : array-like or DataFrame
    features : name, position, or a list of them
        Test that these columns, together, have zero loading in every direction.
    contrast : array-like of shape (p,) or (r, p)
        In place of `features`, test that c'b = 0 for each row c and every direction b, in the
        units of X. Rows of length p q act on the q directions laid end to end, and are accepted
        if the hypothesis is the same for every basis.
    n_resamples : int
        For FC and FM with a density other than ``"normal"``, the covariance comes from this many
        bootstrap resamples. Otherwise it comes from a formula, and nothing is random.
    sample_weight, random_state, n_jobs, progress
        As in :func:`bootstrap`.

    Returns
    -------
    WaldResult

    References
    ----------
    Bura and Pfeiffer (2008), Theorem 2; see :func:`singular_vector_covariance`.

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_quadrants()
    >>> fsdr.wald_test(fsdr.SIR(2), X, y, features=0).pvalue < 1e-6
    True
    >>> fsdr.wald_test(fsdr.SIR(2), X, y, features=[4, 5]).df
    4
    """
    _check_estimator(estimator)
    if (features is None) == (contrast is None):
        raise ValueError("Give either features or contrast, to say what to test.")
    check_resamples(n_resamples)
    seed, q = check_seed(random_state), estimator.n_components or 0
    with prepared(estimator, X, y, sample_weight, n_jobs, streams=True) as data:
        check_within_rank(q, data)
        contrasts, claim = (
            of_features(data, features) if contrast is None else of_contrast(data, contrast, q)
        )
        df = q * contrasts.shape[1]
        if contrasts.shape[1] > data.rank - q:
            raise ValueError(
                f"The hypothesis cannot be true: {contrasts.shape[1]} constraint(s) leave no room "
                f"for {q} direction(s) in X, whose rank is {data.rank}."
            )
        if df > min(MAX_DF, data.n_rows - 2):
            raise ValueError(
                f"The test has {df:,} degrees of freedom, and needs fewer than {MAX_DF:,} and than "
                "the number of rows. Test fewer predictors."
            )
        moves = Perturbation.of(estimator._candidate_matrix(data), q)
        covariance = _plug_in_covariance(estimator, data, moves, contrasts)
        if covariance is None:
            covariance = _resampled_covariance(
                estimator, data, moves.left, contrasts, n_resamples, seed, progress
            )
        variances, axes = np.linalg.eigh(covariance)
        scores = (moves.left.T @ contrasts).ravel() @ axes
        # A contrast that no row can move is known to rounding error, not left untested.
        statistic = float((scores**2 / np.maximum(variances, 1e-24)).sum())
        caution = _caution(estimator, data)
    if caution:
        warnings.warn(caution, stacklevel=2)
    null = f"In the population, {type(estimator).__name__}'s first {q} direction(s) {claim}."
    return WaldResult(statistic, df, float(chdtrc(df, statistic)), null, caution)
