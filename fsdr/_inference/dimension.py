"""Choose the number of directions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import chdtrc

from .._core.checks import check_choice, check_count, check_probability, check_seed
from .._core.progress import Progress, track
from .._core.reports import Report, TableCells
from .._core.typing import Array
from .._data import Dataset
from .._estimators.base import Estimate, Estimator
from .._estimators.candidate import is_published
from .assumptions import breaks_assumption
from .inputs import prepared
from .permutation import has_sampling_weights, permutation_test
from .resampling import MIN_UNITS, check_resamples, fit_all, fit_quietly
from .validation import Folds
from .variability import (
    ladle,
    ladle_choice,
    ladle_reach,
    nested_variability,
    refitted_variability,
    valley,
)

# Each method's name for its criterion, and how it chooses.
METHODS = {
    "asymptotic": ("pvalue", "the first that a chi-square test does not reject"),
    "bootstrap": ("variability", "the valley before the peak of the bootstrap variability"),
    "criterion": ("criterion", "the least value of the estimator's own criterion"),
    "cv": ("loss", "the fewest whose held-out loss is not clearly beaten by more"),
    "ladle": ("ladle", "the least sum of the next eigenvalue and the bootstrap variability"),
    "permutation": ("pvalue", "the first that a permutation test does not reject"),
}
REFITTED_DIMENSIONS = 5  # the bootstrap rule's default reach, where each costs its own bootstrap
MAX_AUTO_PERMUTED_ROWS = 2_000
PATIENCE = 2  # cross-validation stops after this many dimensions that bring no gain


@dataclass(frozen=True, eq=False)
class DimensionResult(Report):
    """What :func:`select_dimension` finds.

    Attributes
    ----------
    n_components : int
    method : str
        The method that ran, never ``"auto"``.
    dimensions, criterion : ndarray
        The candidates, and each one's p-value (for the tests), variability, ladle value,
        held-out loss, or value of the estimator's own criterion.
    statistic, df : ndarray or None
        For the tests. Permutation tests have no degrees of freedom.
    score : ndarray or None
        For ``"cv"``, the held-out R^2 of y from a smoother on each number of directions. Labels
        and censored times are scored on features of y, as the loss is.
    linear_score : float or None
        For ``"cv"``, the held-out R^2 of a linear fit on all the predictors.
    notes : tuple of str
        How the weights, the groups and the order of the rows were read.
    """

    n_components: int
    method: str
    dimensions: Array
    criterion: Array
    statistic: Array | None = None
    df: Array | None = None
    score: Array | None = None
    linear_score: float | None = None
    notes: tuple[str, ...] = ()

    def _title(self) -> str:
        return f"Dimension {self.n_components}, by method {self.method!r}"

    def _columns(self) -> TableCells:
        columns = {
            "dimension": self.dimensions,
            "statistic": self.statistic,
            "df": self.df,
            METHODS[self.method][0]: self.criterion,
            "score": self.score,
        }
        return {heading: cells for heading, cells in columns.items() if cells is not None}

    def _notes(self) -> list[str]:
        notes = [f"The dimension is {METHODS[self.method][1]}."]
        if self.n_components == 0 and self.method in ("bootstrap", "cv", "ladle"):
            notes = ["The dimension is 0, as no direction clearly predicts held-out rows."]
        if self.linear_score is not None:
            notes.append(
                "The score is the held-out R^2 of y. A linear fit on all the predictors scores "
                f"{self.linear_score:.4f}."
            )
        return [*notes, *self.notes]


@dataclass(frozen=True)
class DimensionRules:
    """The settings of one choice of dimension."""

    estimator: Any
    data: Dataset
    most: int | None = None
    n_resamples: int = 200
    alpha: float = 0.05
    seed: int = 0
    progress: Progress = False
    cv: Any = 5
    given: tuple[Any, Any, Any] = (None, None, None)  # the caller's X, y and groups

    def run(self, method: str) -> DimensionResult:
        return replace(getattr(self, f"_{method}")(), notes=self.data.design.notes)

    def _within(self, reach: int) -> int:
        return min(reach, self.data.rank, self.most or reach)

    def _check_predictors(self, what: str) -> None:
        assumption = self.estimator.test_assumption
        if breaks_assumption(self.data, assumption):
            raise ValueError(
                f"The predictors are clearly not {assumption}, so the {what} would find directions "
                "that y does not depend on. Use FourierSDR for the dimension, or method='cv' for "
                "the number of this estimator's directions that help to predict y."
            )

    def _sequence(self, method: str, pvalues: Array, **columns: Any) -> DimensionResult:
        chosen = int(np.append(pvalues > self.alpha, True).argmax())
        return DimensionResult(chosen, method, np.arange(len(pvalues)), pvalues, **columns)

    def _asymptotic(self) -> DimensionResult:
        tests = self.estimator.dimension_tests(self.data)
        if tests is None:
            raise ValueError(
                f"{type(self.estimator).__name__} has no asymptotic test of dimension, as SIR, "
                "SAVE and PHD do. Use method='permutation'."
            )
        design = self.data.design
        if design.unit_kind != "rows" or has_sampling_weights(self.data):
            raise ValueError(
                "The asymptotic test needs independent rows of equal weight, or counts of them. "
                f"{' '.join(design.notes)} Use method='cv'."
            )
        self._check_predictors("asymptotic test")
        statistic = tests.statistic * (design.effective_n / self.data.n)
        pvalues = chdtrc(tests.df, np.maximum(statistic, 0) / tests.inflation)
        shown = slice(self.most)
        return self._sequence(
            "asymptotic", pvalues[shown], statistic=statistic[shown], df=tests.df[shown]
        )

    def _permutation(self) -> DimensionResult:
        if (self.n_resamples + 1) * self.alpha < 1:
            raise ValueError(
                f"{self.n_resamples} permutations cannot give a p-value as low as "
                f"alpha={self.alpha}. Raise n_resamples."
            )
        self.data.design.check_units(MIN_UNITS, "A permutation test")
        vectors, rng = fit_all(self.estimator, self.data).basis, np.random.default_rng(self.seed)
        reach, tests = self._within(self.data.rank), []
        with track(self.progress, reach, "permutation tests") as advance:
            for q in range(reach):
                tests.append(
                    permutation_test(self.estimator, self.data, vectors, q, self.n_resamples, rng)
                )
                accepted = tests[-1][1] > self.alpha
                advance(1)
                if accepted:
                    break
                if q == 1:  # the test of dimension 0 is exact for any X
                    self._check_predictors("permutation test, past the first direction,")
        statistic, pvalues = np.transpose(tests)
        return self._sequence("permutation", pvalues, statistic=statistic)

    def _has_direction(self) -> bool:
        return replace(self, progress=False)._cv().n_components > 0

    def _resample(self, reach: int) -> tuple[Estimate, Array, Array]:
        fit = fit_all(self.estimator, self.data)
        with track(self.progress, self.n_resamples, "bootstrap") as advance:
            return fit, *nested_variability(
                self.estimator, self.data, fit.basis, self.n_resamples, self.seed, advance, reach
            )

    def _ladle(self) -> DimensionResult:
        reach = min(self.most or ladle_reach(self.data.rank), self.data.rank - 1)
        fit, _, determinants = self._resample(reach)
        criterion = ladle(fit, determinants)
        chosen = ladle_choice(criterion) if self._has_direction() else 0
        return DimensionResult(chosen, "ladle", np.arange(reach + 1), criterion)

    def _bootstrap(self) -> DimensionResult:
        if is_published(self.estimator):
            curve = self._resample(0)[1]
        else:
            reach = self._within(self.most + 1 if self.most else REFITTED_DIMENSIONS)
            with track(self.progress, reach * self.n_resamples, "bootstrap") as advance:
                settings = self.n_resamples, self.seed, advance
                curve = np.array(
                    [
                        refitted_variability(self.estimator, self.data, q, *settings)[0][-1]
                        for q in range(1, reach + 1)
                    ]
                )
        chosen = self._within(valley(curve, self.data.rank)) if self._has_direction() else 0
        return DimensionResult(chosen, "bootstrap", np.arange(1, len(curve) + 1), curve)

    def _criterion(self) -> DimensionResult:
        reach = {"max_components": self.most} if self.most else {}
        estimate = fit_quietly(self.estimator, self.data, n_components="auto", **reach)
        criterion = np.asarray(estimate.attributes["dimension_criterion_"])
        return DimensionResult(
            estimate.basis.shape[1], "criterion", np.arange(len(criterion)), criterion
        )

    def _cv(self) -> DimensionResult:
        folds = Folds(self.estimator, self.data, self.seed, self.cv, self.given)
        reach, losses, best = self._within(self.data.rank), [folds.null], 0
        nested = folds.bases(self.estimator, reach) if is_published(self.estimator) else []
        # A spare direction lets the smoother mend the error in the others, which costs each of
        # them about p / n of the loss. A real one must gain more than that.
        charge, charged = self.data.rank / self.data.design.effective_n, [folds.null]
        with track(self.progress, reach, "cross-validation") as advance:
            for q in range(1, reach + 1):
                bases = nested or folds.bases(self.estimator, q)
                losses.append(folds.losses([basis[:, :q] for basis in bases]))
                charged.append(replace(losses[q], target=losses[q].target * (1 + (q - 1) * charge)))
                if folds.is_worse(charged[best], charged[q], margin=0):
                    best = q
                advance(1)
                if not self.most and q >= best + PATIENCE:
                    break
        least = min(charged[1:], key=lambda own: folds.weights @ own.target)
        close = (q for q, own in enumerate(charged) if q and not folds.is_worse(own, least, 2))
        chosen = next(close) if folds.predicts(least) else 0
        score, explained = np.transpose([folds.explained(own) for own in losses])
        linear_score = folds.explained(folds.losses(None))[0]
        return DimensionResult(
            chosen, "cv", np.arange(len(losses)), 1 - explained, None, None, score, linear_score
        )


def _suits_permutation(estimator: Estimator, data: Dataset) -> bool:
    """The tests are dear, and can beat cross-validation only on plain rows of normal predictors."""
    return (
        is_published(estimator)
        and estimator.prefers_permutation
        and data.n_rows <= MAX_AUTO_PERMUTED_ROWS
        and data.design.n_units == data.n_rows
        and not has_sampling_weights(data)
        and not breaks_assumption(data, estimator.test_assumption)
    )


def resolve_method(
    estimator: Estimator, data: Dataset, method: str, argument: str = "method"
) -> str:
    check_choice(argument, method, ("auto", *METHODS))
    has_matrix = is_published(estimator)
    if method == "auto":
        if _suits_permutation(estimator, data):
            return "permutation"
        return "cv" if has_matrix else "criterion"
    if method == "criterion" and has_matrix:
        raise ValueError(f"{argument}='criterion' is FourierSDR's own. Use {argument}='auto'.")
    if method in ("asymptotic", "ladle", "permutation") and not has_matrix:
        raise ValueError(
            f"{argument}={method!r} needs a candidate matrix, which {type(estimator).__name__} "
            "does not have. Use 'criterion', 'cv' or 'bootstrap'."
        )
    return method


def select_dimension(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    method: str = "auto",
    max_components: int | None = None,
    n_resamples: int = 200,
    alpha: float = 0.05,
    cv: Any = None,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> DimensionResult:
    """Choose how many directions to keep.

    Parameters
    ----------
    estimator : fsdr estimator
        Fitted or not; it is not changed, and its ``n_components`` is ignored.
    X, y : array-like or DataFrame
    method : str
        - ``"auto"``: ``"criterion"`` for ``FourierSDR``, and ``"permutation"`` for ``FM`` on up
          to 2,000 independent rows of normal X. Otherwise, or if `cv` is given, ``"cv"``.
        - ``"cv"``: cross-validate a smoother on the first q directions, refitted in each fold.
        - ``"permutation"``: sequential permutation tests (Cook and Yin 2001). Except for SIR,
          they refuse to go past one direction where X is clearly not normal.
        - ``"asymptotic"``: sequential chi-square tests on independent rows, for SIR, and for SAVE
          and PHD on normal X.
        - ``"ladle"``: eigenvalues and bootstrap variability together (Luo and Li 2016).
        - ``"bootstrap"``: the valley before the peak (Zhu and Zeng 2006).
        - ``"criterion"``: ``FourierSDR``'s own.

        The ladle and the bootstrap give 0 where cross-validation does.
    max_components : int, optional
        The largest dimension to consider. Without it, cross-validation stops when two more
        directions bring no gain.
    n_resamples : int
        Bootstrap resamples, or permutations for each test. At most 100,000.
    alpha : float
        The level of each sequential test.
    cv : int, splitter or iterable of (train, test), optional
        Five folds by default. A splitter has scikit-learn's ``split(X, y, groups)``. A held-out
        row's copies, group or run are never trained on.
    groups, sample_weight, random_state, n_jobs, progress
        As in :func:`bootstrap`.

    Returns
    -------
    DimensionResult

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_quadrants()
    >>> fsdr.select_dimension(fsdr.SIR(), X, y).n_components
    2
    """
    check_resamples(n_resamples)
    check_probability("alpha", alpha, 0.05)
    if max_components is not None:
        check_count("max_components", max_components)
    if cv is not None:
        if method not in ("auto", "cv"):
            raise ValueError(f"cv applies to method='cv' only; got method={method!r}.")
        method = "cv"
    seed = check_seed(random_state)
    with prepared(
        estimator, X, y, sample_weight, n_jobs, method == "asymptotic", groups=groups
    ) as data:
        folds = 5 if cv is None else cv
        search = DimensionRules(
            estimator,
            data,
            max_components,
            n_resamples,
            alpha,
            seed,
            progress,
            folds,
            (X, y, groups),
        )
        return search.run(resolve_method(estimator, data, method))
