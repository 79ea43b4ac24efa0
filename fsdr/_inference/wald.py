"""Bura and Pfeiffer's Wald test, on the directions of a published estimator."""

import warnings
from dataclasses import dataclass
from typing import Any

from scipy.special import chdtrc

from .._core.checks import check_seed
from .._core.progress import Progress
from .._core.reports import Report, TableCells
from .._data import Dataset
from .._estimators.base import Estimator, check_within_rank
from .._estimators.candidate import CandidateEstimator, is_published
from .assumptions import breaks_assumption
from .hypothesis import of_contrast, of_features
from .inputs import prepared
from .resampling import MIN_UNITS, check_resamples
from .wald_statistic import corrected_statistic, plug_in_statistic, resampled_statistic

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
    notes : tuple of str
        How the weights, the groups and the order of the rows were read.
    """

    statistic: float
    df: int
    pvalue: float
    null: str
    caution: str | None
    notes: tuple[str, ...]

    def _title(self) -> str:
        return "Wald test"

    def _columns(self) -> TableCells:
        return {
            "test": ["chi-square"],
            "statistic": [self.statistic],
            "df": [self.df],
            "pvalue": [self.pvalue],
        }

    def _notes(self) -> list[str]:
        return [f"Null hypothesis: {self.null}", *filter(None, [self.caution]), *self.notes]


def _check_estimator(estimator: Estimator) -> None:
    if not is_published(estimator):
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
    if not breaks_assumption(data, estimator.assumption):
        return None
    return (
        f"The predictors are clearly not {estimator.assumption}, so {type(estimator).__name__}'s "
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
    corrected: bool = True,
    n_resamples: int = 200,
    groups: Any = None,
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
        Test that these columns, together, have zero loading in every direction. A factor stands
        for all its levels.
    contrast : array-like of shape (p,) or (r, p)
        In place of `features`, test that c'b = 0 for each row c and every direction b, in the
        units of X. Rows of length p q act on the q directions laid end to end, and are accepted
        if the hypothesis is the same for every basis.
    corrected : bool
        Take the covariance under the hypothesis, and calibrate the statistic by permutations.
        False gives the published statistic, which is faster and not random, but needs thousands
        of rows to hold its level on several predictors.
    n_resamples : int
        The most permutations: fewer where the p-value is large or the test is, and at least 20.
        FC and FM with a density other than ``"normal"`` take their covariance from `n_resamples`
        bootstrap resamples, with no correction.
    groups, sample_weight, random_state, n_jobs, progress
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
    if (features is None) == (contrast is None):
        raise ValueError("Give either features or contrast, to say what to test.")
    check_resamples(n_resamples)
    seed = check_seed(random_state)
    with prepared(estimator, X, y, sample_weight, n_jobs, streams=True, groups=groups) as data:
        _check_estimator(estimator)
        q = estimator.n_components or 0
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
        if df > MAX_DF:
            raise ValueError(
                f"The test has {df:,} degrees of freedom, and the limit is {MAX_DF:,}. Test fewer "
                "predictors."
            )
        data.design.check_units(max(MIN_UNITS, df + 2), f"A test on {df} degrees of freedom")
        test, draws = (estimator, data, contrasts, q), (n_resamples, seed, progress)
        if not estimator.has_influence:
            statistic = resampled_statistic(*test, *draws)
        elif corrected:
            statistic = corrected_statistic(*test, *draws)
        else:
            statistic = plug_in_statistic(*test, at_null=False)
        caution = _caution(estimator, data)
    if caution:
        warnings.warn(caution, stacklevel=2)
    null = f"In the population, {type(estimator).__name__}'s first {q} direction(s) {claim}."
    return WaldResult(statistic, df, float(chdtrc(df, statistic)), null, caution, data.design.notes)
