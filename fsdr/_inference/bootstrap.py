"""The bootstrap: the variability of each dimension, and intervals for each predictor's share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from .._core.checks import check_count, check_probability, check_seed
from .._core.progress import Progress, track
from .._core.reports import Report, TableCells
from .._core.typing import Array
from .._data import Dataset
from .._estimators.base import Estimator, check_within_rank, signs_of
from .._estimators.candidate import CandidateEstimator, is_published
from .inputs import prepared
from .resampling import check_resamples, fit_all, fit_quietly
from .variability import ladle, ladle_choice, ladle_reach, nested_variability, refitted_variability

MAX_STORED_CELLS = 1 << 27  # 1 GB of resampled bases


@dataclass(frozen=True, eq=False)
class BootstrapResult(Report):
    """What :func:`bootstrap` finds.

    Attributes
    ----------
    n_components : int
        The dimension q that the bases and shares are for.
    dimensions, variability : ndarray
        1, 2, ..., and for each the mean distance 1 - r of the resampled subspaces from the
        fitted one.
    bases : ndarray of shape (n_resamples, q, n_encoded_features)
        The resampled directions, laid out as ``components_`` is. Resamples that could not be
        fitted are left out.
    feature_names : tuple of str
        The predictors. A factor is one.
    shares : ndarray of shape (n_predictors,)
        The squared length of each standardised predictor's projection on the subspace. Shares
        sum to q, and only a factor's can exceed 1.
    intervals : ndarray of shape (n_predictors, 2)
        The lower and upper limits of each share.
    confidence_level : float
    n_units : int
        The independent rows, groups or runs that were resampled.
    notes : tuple of str
        How the weights, the groups and the order of the rows were read.
    """

    n_components: int
    dimensions: Array
    variability: Array
    bases: Array
    feature_names: tuple[str, ...]
    shares: Array
    intervals: Array
    confidence_level: float
    n_units: int
    notes: tuple[str, ...]

    def _title(self) -> str:
        return f"Bootstrap of a {self.n_components}-dimensional fit, {len(self.bases):,} resamples"

    def _columns(self) -> TableCells:
        lower, upper = self.intervals.T
        return {"feature": self.feature_names, "share": self.shares, "lower": lower, "upper": upper}

    def _more_tables(self) -> list[TableCells]:
        return [{"dimension": self.dimensions, "variability": self.variability}]

    def _notes(self) -> list[str]:
        return [
            f"{100 * self.confidence_level:g}% intervals for each standardised predictor's share "
            "of the subspace. To test whether a share is zero, use feature_tests.",
            *self.notes,
        ]


class _Resamples:
    """The leading directions of each resample, and the means and spreads of its columns."""

    def __init__(self, data: Dataset, q: int, n_resamples: int) -> None:
        if n_resamples * q * data.source.width > MAX_STORED_CELLS:
            raise ValueError(
                f"{n_resamples:,} bases of {q} x {data.source.width:,} are past the limit of "
                f"{MAX_STORED_CELLS:,} numbers. Lower n_resamples or n_components."
            )
        self._data, self._q = data, q
        self._centred = data.whole.X - data.whitening.mean
        self.directions: list[Array] = []
        self.means: list[Array] = []
        self.scales: list[Array] = []

    def __call__(self, counts: Array, bases: Array) -> None:
        means, squares = (counts @ self._centred**k / self._data.n for k in (1, 2))
        self.means.append(means + self._data.whitening.mean)
        self.scales.append(np.sqrt(np.abs(squares - means**2)))
        self.directions.append(self._data.whitening.to_original(bases[:, :, : self._q]))


def _shares(data: Dataset, directions: Array, means: Array, scales: Array) -> Array:
    """Each predictor's share of directions (..., p, q), for columns of these means and scales."""
    standardized = directions * scales[..., None]
    for _, columns, is_factor in data.predictors:
        if is_factor:  # the squares of these sum to the variance of its effect
            effects, levels = directions[..., columns, :], np.abs(means[..., columns, None])
            effects = effects - (levels * effects).sum(axis=-2, keepdims=True)
            standardized[..., columns, :] = effects * np.sqrt(levels)
    squares = (np.linalg.qr(standardized)[0] ** 2).sum(axis=-1)
    totals = np.add.reduceat(squares, [each.columns[0] for each in data.predictors], axis=-1)
    return np.minimum(totals, _most_shares(data, directions.shape[-1]))


def _most_shares(data: Dataset, q: int) -> Array:
    return np.clip([len(each.columns) - 1 for each in data.predictors], 1, q)


def _intervals(shares: Array, resampled: Array, most: Array, multiplier: float) -> Array:
    """Intervals for each predictor's angle to the subspace, whose variance is steadier."""
    angles, draws = np.arcsin(np.sqrt(shares / most)), np.arcsin(np.sqrt(resampled / most))
    reach = multiplier * np.sqrt(((draws - angles) ** 2).mean(axis=0))
    limits = np.clip(angles[:, None] + reach[:, None] * [-1, 1], 0, np.pi / 2)
    return most[:, None] * np.sin(limits) ** 2


def error_multiplier(level: float, n_units: int) -> float:
    """Student's quantile, times the factor by which resampling few units understates a spread."""
    return float(stdtrit(n_units - 1, (1 + level) / 2) * (n_units / (n_units - 1)) ** 0.5)


def _like_components(data: Dataset, directions: Array, fitted: Array) -> Array:
    """Rows of unit length, each on the side of the fitted component."""
    rows, scale = data.encoding.centred(directions.swapaxes(1, 2)), data.whitening.scale
    standardized = data.encoding.centred(fitted.T) * scale
    sides = np.copysign(1, (rows * scale * standardized).sum(axis=2) * signs_of(standardized))
    return rows * (sides / np.linalg.norm(rows, axis=2))[:, :, None]


def _published(
    estimator: CandidateEstimator, data: Dataset, n_resamples: int, seed: int, progress: Progress
) -> tuple[Array, Array, _Resamples]:
    """One fit to each resample serves every dimension."""
    q = estimator.n_components
    check_within_rank(q or 0, data)
    reach = 0 if q else ladle_reach(data.rank)
    kept = _Resamples(data, q or max(reach, 1), n_resamples)
    fit = fit_all(estimator, data)
    with track(progress, n_resamples, "bootstrap") as advance:
        curve, determinants = nested_variability(
            estimator, data, fit.basis, n_resamples, seed, advance, reach, kept
        )
    return curve, fit.basis[:, : q or ladle_choice(ladle(fit, determinants))], kept


def _refitted(
    estimator: Estimator,
    data: Dataset,
    n_resamples: int,
    seed: int,
    progress: Progress,
    most: int | None,
) -> tuple[Array, Array, _Resamples]:
    chosen = estimator.n_components
    if isinstance(chosen, str):
        chosen = max(fit_quietly(estimator, data).basis.shape[1], 1)
    check_within_rank(chosen, data)
    kept = _Resamples(data, chosen, n_resamples)
    dimensions = range(1, min(max(most, chosen), data.rank) + 1) if most else [chosen]
    with track(progress, len(dimensions) * n_resamples, "bootstrap") as advance:
        fits = {
            q: refitted_variability(
                estimator, data, q, n_resamples, seed, advance, kept if q == chosen else None
            )
            for q in dimensions
        }
    curve, basis = fits[chosen]
    return np.array([each[-1] for each, _ in fits.values()]) if most else curve, basis, kept


def bootstrap(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    n_resamples: int = 500,
    confidence_level: float = 0.95,
    max_components: int | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> BootstrapResult:
    """Refit on resampled rows or groups, to see how well the data determine the subspace.

    Parameters
    ----------
    estimator : fsdr estimator
        Fitted or not; it is not changed. If its dimension is not set, the bases and shares are
        for the one that the ladle picks (for ``FourierSDR``, its own criterion), and at least 1.
    X, y : array-like or DataFrame
    n_resamples : int
        At most 100,000.
    confidence_level : float
    max_components : int, optional
        The variability curve stops here, though not before the fitted dimension q. By default it
        covers every dimension. ``FourierSDR`` is refitted at each dimension up to this one; by
        default it is refitted at q alone, and the curve follows that fit's leading directions.
    groups : array-like, optional
        Labels: the rows that share one are a single independent unit. Without them, the
        estimator's ``row_order`` says whether runs of neighbouring rows are.
    sample_weight : array-like, optional
        Counts or sampling weights, as the estimator's ``weight_kind`` says.
    random_state : int or None
    n_jobs : int or None
        The most threads to use. The resamples do not depend on it.
    progress : bool or callable
        True shows a tqdm bar. A callable gets the counts (done, total).

    Returns
    -------
    BootstrapResult

    References
    ----------
    Zhu and Zeng (2006), Fourier methods for estimating the central subspace and the central mean
    subspace in regression, JASA 101, 1638-1651, section 5.2.

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_quadrants()
    >>> result = fsdr.bootstrap(fsdr.SIR(2), X, y, n_resamples=100)
    >>> result.bases.shape
    (100, 2, 10)
    >>> bool(result.variability[1] < result.variability[2] / 5)
    True
    """
    check_resamples(n_resamples)
    check_probability("confidence_level", confidence_level, 0.95)
    if max_components is not None:
        check_count("max_components", max_components)
    seed = check_seed(random_state)
    with prepared(estimator, X, y, sample_weight, n_jobs, groups=groups) as data:
        if is_published(estimator):
            curve, basis, kept = _published(estimator, data, n_resamples, seed, progress)
        else:
            curve, basis, kept = _refitted(
                estimator, data, n_resamples, seed, progress, max_components
            )
        q = basis.shape[1]
        curve = curve[: max_components and max(max_components, q)]
        fitted = data.whitening.to_original(basis)
        directions = np.concatenate([batch[:, :, :q] for batch in kept.directions])
        shares = _shares(data, fitted, data.whitening.mean, data.whitening.scale)
        resampled = _shares(
            data, directions, np.concatenate(kept.means), np.concatenate(kept.scales)
        )
        multiplier = error_multiplier(confidence_level, data.design.n_units)
    return BootstrapResult(
        n_components=q,
        dimensions=np.arange(1, len(curve) + 1),
        variability=curve,
        bases=_like_components(data, directions, fitted),
        feature_names=tuple(each.name for each in data.predictors),
        shares=shares,
        intervals=_intervals(shares, resampled, _most_shares(data, q), multiplier),
        confidence_level=confidence_level,
        n_units=data.design.n_units,
        notes=data.design.notes,
    )
