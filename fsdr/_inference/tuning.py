"""Choose FC's and FM's bandwidths by the bootstrap."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from .._core.checks import check_choice, check_positive, check_seed
from .._core.progress import Advance, Progress, track
from .._core.reports import Report, TableCells
from .._core.typing import Array
from .._data import Dataset
from .._estimators.base import Estimator
from .._estimators.fourier import auto_sigma_w2
from .dimension import DimensionRules, resolve_method
from .inputs import prepared, with_params
from .resampling import check_resamples
from .validation import Folds, Losses
from .variability import refitted_variability

GRIDS = {"sigma_w2": (0.02, 0.05, 0.1, 0.2, 0.4), "sigma_t2": (0.25, 0.5, 1.0, 2.0, 4.0)}
MAX_CANDIDATES = 100  # for each bandwidth
MAX_ROUNDS = 5

Point = tuple[float, ...]  # sigma_w2, and for FC sigma_t2


@dataclass(frozen=True, eq=False)
class TuningResult(Report):
    """What :func:`tune_bandwidths` finds. The arrays have an entry for each setting tried.

    Attributes
    ----------
    best_estimator : FC or FM
        Fitted, with the chosen bandwidths and dimension.
    best_params : dict
        ``sigma_w2``, ``sigma_t2`` for FC, and ``n_components``.
    sigma_w2, sigma_t2, n_components : ndarray
        ``sigma_t2`` is None for FM.
    variability : ndarray
        The mean distance 1 - r of the resampled subspaces from the fitted one.
    score : ndarray
        The held-out R^2 of a smoother on the directions: of y for FM, and otherwise of contrasts
        of y's classes or smooth functions of its rank.
    eligible : ndarray of bool
        Whether the score was good enough for the setting to compete.
    """

    best_estimator: Any
    best_params: dict[str, Any]
    sigma_w2: Array
    sigma_t2: Array | None
    n_components: Array
    variability: Array
    score: Array
    eligible: Array

    def _title(self) -> str:
        return "Best: " + ", ".join(f"{name}={value:g}" for name, value in self.best_params.items())

    def _columns(self) -> TableCells:
        names = "sigma_w2", "sigma_t2", "n_components", "variability", "score", "eligible"
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    def _notes(self) -> list[str]:
        return [
            "The best setting has the least variability among the eligible ones, whose directions "
            "predict held-out rows a standard error better than those of the starting bandwidths."
        ]


class _Trials:
    """Settings tried so far, all on the same resamples and the same folds."""

    def __init__(
        self, estimator: Any, data: Dataset, names: list[str], n_resamples: int, seed: int
    ) -> None:
        self._estimator, self._data, self._names = estimator, data, names
        self._n_resamples, self._seed = n_resamples, seed
        self.start: Point = tuple(estimator.bandwidths(data).values())
        self.folds = Folds(estimator, data, seed)
        self.tried: dict[tuple[int, Point], tuple[float, Losses]] = {}

    def params(self, point: Point) -> dict[str, Any]:
        return dict(zip(self._names, point, strict=True))

    def dimension(self, point: Point, method: str) -> int:
        estimator = with_params(self._estimator, **self.params(point))
        return max(
            DimensionRules(estimator, self._data, seed=self._seed).run(method).n_components, 1
        )

    def _trial(self, q: int, point: Point) -> tuple[float, Losses]:
        if (q, point) not in self.tried:
            estimator = with_params(self._estimator, **self.params(point))
            curve, _ = refitted_variability(
                estimator, self._data, q, self._n_resamples, self._seed, lambda steps: None
            )
            self.tried[q, point] = curve[-1], self.folds.losses(self.folds.bases(estimator, q))
        return self.tried[q, point]

    def is_eligible(self, q: int, point: Point) -> bool:
        """Directions can be stable because they ignore y, so they must also predict it."""
        own, start = self._trial(q, point)[1], self._trial(q, self.start)[1]
        return point == self.start or self.folds.is_worse(start, own, margin=1)

    def best(self, q: int, incumbent: Point, points: list[Point], advance: Advance) -> Point:
        best = incumbent if self.is_eligible(q, incumbent) else self.start
        for point in points:
            if self.is_eligible(q, point) and self._trial(q, point)[0] < self._trial(q, best)[0]:
                best = point
            advance(1)
        return best


def _candidates(estimator: Estimator, given: dict[str, Any]) -> dict[str, list[float]]:
    if not hasattr(estimator, "sigma_w2"):
        raise TypeError(f"Only FC and FM have bandwidths to tune; got {type(estimator).__name__}.")
    grids = {}
    for name, values in given.items():
        if not hasattr(estimator, name):
            if values is not None:
                raise ValueError(f"{type(estimator).__name__} has no {name}.")
            continue
        values = GRIDS[name] if values is None else values if np.iterable(values) else [values]
        values = list(values)
        if not 0 < len(values) <= MAX_CANDIDATES:
            raise ValueError(f"{name} must hold 1 to {MAX_CANDIDATES} values; got {len(values)}.")
        for value in values:
            check_positive(name, value)
        grids[name] = sorted(set(map(float, values)))
    return grids


def _round(
    trials: _Trials, q: int, point: Point, grids: list[list[float]], search: str, progress: Progress
) -> Point:
    if search == "grid":
        points = list(product(*grids))
        with track(progress, len(points), "bandwidths") as advance:
            return trials.best(q, point, points, advance)
    with track(progress, sum(map(len, grids)), "bandwidths") as advance:
        for axis, grid in enumerate(grids):
            line = [(*point[:axis], value, *point[axis + 1 :]) for value in grid]
            point = trials.best(q, point, line, advance)
    return point


def tune_bandwidths(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    search: str = "alternating",
    sigma_w2: Any = None,
    sigma_t2: Any = None,
    dimension_method: str = "auto",
    n_resamples: int = 100,
    groups: Any = None,
    sample_weight: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> TuningResult:
    """Find the bandwidths whose subspace varies least over bootstrap resamples.

    A setting competes only if its directions predict held-out rows better, by a standard error,
    than those of the estimator's own bandwidths. These are kept if no candidate does better.

    Parameters
    ----------
    estimator : FC or FM
        Fitted or not; it is not changed. If its ``n_components`` is None, each round starts by
        choosing the dimension again, and takes at least 1.
    X, y : array-like or DataFrame
    search : {"alternating", "grid"}
        Each round tunes one bandwidth and then the other, or tries every pair. Rounds repeat
        until nothing changes, five times at most.
    sigma_w2, sigma_t2 : list of float, optional
        Up to 100 candidates each. By default (0.02, 0.05, 0.1, 0.2, 0.4) and (0.25, 0.5, 1, 2, 4).
        Past 20 predictors the first five shrink, as the default ``sigma_w2`` does.
    dimension_method : str
        A method of :func:`select_dimension`.
    n_resamples : int
        Every setting gets the same resamples.
    groups, sample_weight, random_state, n_jobs, progress
        As in :func:`bootstrap`. Progress counts the settings of each round.

    Returns
    -------
    TuningResult

    References
    ----------
    Zhu and Zeng (2006), section 5.3; see :func:`bootstrap`.

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_ratio(300)
    >>> result = fsdr.tune_bandwidths(fsdr.FM(2), X, y, n_resamples=50)
    >>> sorted(result.best_params)
    ['n_components', 'sigma_w2']
    """
    check_choice("search", search, ("alternating", "grid"))
    check_resamples(n_resamples)
    grids = _candidates(estimator, {"sigma_w2": sigma_w2, "sigma_t2": sigma_t2})
    seed = check_seed(random_state)
    with prepared(estimator, X, y, sample_weight, n_jobs, groups=groups) as data:
        method = resolve_method(estimator, data, dimension_method, "dimension_method")
        trials = _Trials(estimator, data, list(grids), n_resamples, seed)
        if sigma_w2 is None:  # the grid follows the default bandwidth
            grids["sigma_w2"] = [
                width * (auto_sigma_w2(data.rank) / 0.1) for width in grids["sigma_w2"]
            ]
        if data.is_labels and "sigma_t2" in grids:  # classes are equal or not, whatever it is
            grids["sigma_t2"] = [trials.start[1]]
        point, visited = trials.start, set[Point]()
        while point not in visited and len(visited) < MAX_ROUNDS:
            visited.add(point)
            q = estimator.n_components or trials.dimension(point, method)
            point = _round(trials, q, point, list(grids.values()), search, progress)
        params = trials.params(point) | {"n_components": q}
        best = with_params(estimator, **params).fit(X, y, sample_weight, groups=groups)
    settings = sorted(trials.tried)
    bandwidths = np.array([point for _, point in settings]).T
    return TuningResult(
        best_estimator=best,
        best_params=params,
        sigma_w2=bandwidths[0],
        sigma_t2=bandwidths[1] if len(bandwidths) > 1 else None,
        n_components=np.array([q for q, _ in settings]),
        variability=np.array([trials.tried[key][0] for key in settings]),
        score=np.array([trials.folds.explained(trials.tried[key][1])[1] for key in settings]),
        eligible=np.array([trials.is_eligible(*key) for key in settings]),
    )
