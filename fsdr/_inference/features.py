"""Which predictors matter: a score test for each, and backward elimination on those tests."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import check_positive
from .._core.progress import Progress, track
from .._core.reports import Report, TableCells
from .._core.typing import Array
from .._data import Dataset
from .._estimators.base import Estimator
from .._estimators.fourier_sdr import FourierSDR
from .hypothesis import TOLERANCE, collinearities
from .inputs import column_indices, prepared
from .score import Outcome, ScoreTest


class _Group(NamedTuple):
    name: str
    columns: list[int]  # as asked for
    tested: tuple[int, ...]  # with every column that is collinear with one of them


def _groups(data: Dataset, feature_groups: Any) -> list[_Group]:
    """The caller's groups, then each remaining column on its own."""
    given = [] if feature_groups is None else feature_groups
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise TypeError(
            f"feature_groups must be a list of groups or a dict of them; got {given!r}."
        )
    labels, p = list(map(str, given)) if isinstance(given, Mapping) else [], data.source.width
    groups = given.values() if isinstance(given, Mapping) else given
    members = [column_indices(data, group, "feature_groups") for group in groups]
    uses = np.bincount([j for group in members for j in group], minlength=p)
    if uses.max() > 1:
        raise ValueError(f"feature_groups holds {data.names[uses.argmax()]!r} more than once.")
    members += [[j] for j in np.flatnonzero(uses == 0).tolist()]
    names = [", ".join(data.names[j] for j in group) for group in members]
    names[: len(labels)] = labels

    ties, family = collinearities(data), np.arange(p)
    tied = np.flatnonzero(np.abs(ties).max(axis=1, initial=0) > TOLERANCE)
    for joined in [*members, *(np.abs(ties @ ties[j]) > TOLERANCE for j in tied)]:
        families = np.unique(family[joined])
        family[np.isin(family, families)] = families.min(initial=p)
    return [
        _Group(name, group, tuple(np.flatnonzero(family == family[group[0]]).tolist()))
        for name, group in zip(names, members, strict=True)
    ]


@contextmanager
def _tester(
    estimator: Estimator, X: Any, y: Any, groups: Any, weights: Any, seed: Any, n_jobs: int | None
) -> Iterator[tuple[ScoreTest, list[_Group]]]:
    """Fit FourierSDR, since the tests need a basis that misses no direction."""
    with prepared(estimator, X, y, weights, n_jobs, streams=True) as data:
        checked_groups = _groups(data, groups)
        subspace = "mean" if estimator.targets_mean else "central"
        refit, least = FourierSDR(subspace=subspace, random_state=seed), 0
        if isinstance(estimator, FourierSDR):
            refit.max_components = estimator.max_components
            least = 0 if estimator.n_components == "auto" else estimator.n_components
        search, B, *_ = refit._find(data, least, refit.max_components)
        yield ScoreTest(data, search.sample, search.response, B), checked_groups


def _holm(pvalues: Array) -> Array:
    order, adjusted = pvalues.argsort(), np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(pvalues[order] * np.arange(len(pvalues), 0, -1))
    return np.minimum(adjusted, 1)


def _column_notes(data: Dataset, groups: list[_Group]) -> tuple[str, ...]:
    def listed(columns: Any) -> str:
        return ", ".join(data.names[j] for j in columns)

    merged = dict.fromkeys(
        group.tested for group in groups if len(group.tested) > len(group.columns)
    )
    notes = [f"Collinear, so tested together and sharing one result: {listed(g)}." for g in merged]
    constant = np.flatnonzero(data.whitening.scale == 0)
    if len(constant):
        notes.append(f"Constant in these rows, so not tested: {listed(constant)}.")
    return tuple(notes)


@dataclass(frozen=True, eq=False)
class FeatureTests(Report):
    """A test for each predictor or group, in the order of `features`."""

    features: tuple[str, ...]
    statistic: Array
    df: Array
    pvalue: Array
    adjusted_pvalue: Array  # by Holm's method
    n_components: int  # the dimension of the fit behind the tests
    null: str
    notes: tuple[str, ...]

    def _title(self) -> str:
        return f"Score tests of each predictor, on a fit of dimension {self.n_components}"

    def _columns(self) -> TableCells:
        return {
            "predictor": list(self.features),
            "statistic": self.statistic,
            "df": self.df,
            "pvalue": self.pvalue,
            "adjusted_pvalue": self.adjusted_pvalue,
        }

    def _notes(self) -> tuple[str, ...]:
        return f"Null: {self.null}", *self.notes


def feature_tests(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    feature_groups: Any = None,
    sample_weight: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> FeatureTests:
    """Test whether each predictor says anything about y that the others do not.

    The p-values assume no distribution for X. Collinear columns are tested together, and each of
    their rows shows the joint result.

    Parameters
    ----------
    estimator : fsdr estimator, fitted or not
        Tells how to read y, and whether the question is y's whole distribution or its mean. The
        directions are found afresh by `FourierSDR`, whose ``n_components``, if set, is the least
        dimension used.
    X, y
        As for ``fit``.
    feature_groups : list of lists, or dict of lists, optional
        Columns to test jointly, by name or position. Their rows come first, and then a row for
        each other column.
    sample_weight : array-like of integers, optional
    random_state, n_jobs, progress
        As for `FourierSDR`.

    Returns
    -------
    FeatureTests
        With ``features``, ``statistic``, ``df``, ``pvalue`` and Holm's ``adjusted_pvalue``.

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_ratio()
    >>> (fsdr.feature_tests(fsdr.FourierSDR(), X, y).adjusted_pvalue < 0.01).nonzero()[0]
    array([0, 1, 2, 3, 6, 7, 8, 9])
    """
    with _tester(estimator, X, y, feature_groups, sample_weight, random_state, n_jobs) as found:
        test, groups = found
        distinct = list(dict.fromkeys(group.tested for group in groups))
        outcomes = []
        with track(progress, len(distinct), "feature tests") as advance:
            for columns in distinct:
                outcomes.append(test(columns))
                advance(1)
    statistic, df, pvalue = map(np.array, zip(*outcomes, strict=True))
    adjusted = np.ones(len(pvalue))
    adjusted[df > 0] = _holm(pvalue[df > 0])
    rows = [distinct.index(group.tested) for group in groups]
    about = "the mean of y" if estimator.targets_mean else "y"
    return FeatureTests(
        tuple(group.name for group in groups),
        statistic[rows],
        df[rows],
        pvalue[rows],
        adjusted[rows],
        n_components=test.B.shape[1],
        null=f"given the other predictors, this one says nothing more about {about}.",
        notes=_column_notes(test.data, groups),
    )


@dataclass(frozen=True, eq=False)
class FeatureSelection(Report):
    """The predictors that backward elimination kept, and the order in which the others left."""

    support: Array  # for each column of X, whether it is kept
    selected: tuple[str, ...]
    path: tuple[str, ...]  # the predictors or groups that were dropped, in order
    path_pvalue: Array  # the p-value of each when it was dropped
    alpha: float
    notes: tuple[str, ...]

    def _title(self) -> str:
        return (
            f"Backward elimination at alpha = {self.alpha:g} keeps {len(self.selected)} of "
            f"{len(self.support)} predictors"
        )

    def _columns(self) -> TableCells:
        steps = np.arange(1, len(self.path) + 1)
        return {"step": steps, "dropped": list(self.path), "pvalue": self.path_pvalue}

    def _notes(self) -> tuple[str, ...]:
        return f"Kept: {', '.join(self.selected) or 'none'}.", *self.notes


def select_features(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    alpha: float = 0.05,
    feature_groups: Any = None,
    sample_weight: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> FeatureSelection:
    """Drop predictors one at a time, until `feature_tests` rejects for all that are left.

    Parameters
    ----------
    alpha : float
        The level of each test, and so about the chance that an irrelevant predictor is kept.
    estimator, X, y, feature_groups, sample_weight, random_state, n_jobs, progress
        As for `feature_tests`. A group, or a set of collinear columns, stays or leaves whole.

    Returns
    -------
    FeatureSelection
        With ``support``, a mask over the columns of X, the ``selected`` names, and the ``path``
        of dropped predictors with each ``path_pvalue``.

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_ratio()
    >>> sorted(fsdr.select_features(fsdr.FourierSDR(), X, y, alpha=0.01).path)
    ['x4', 'x5']
    """
    check_positive("alpha", alpha)
    if alpha >= 1:
        raise ValueError(f"alpha must be below 1; got {alpha}.")
    with _tester(estimator, X, y, feature_groups, sample_weight, random_state, n_jobs) as found:
        test, groups = found
        latest = dict.fromkeys((group.tested for group in groups), Outcome(0, 0, np.inf))
        stale, dropped, path = set(latest), list[int](), dict[tuple[int, ...], float]()
        with track(progress, len(latest), "elimination") as advance:
            # After a drop only the likeliest candidate is tested again, until none would leave.
            while latest:
                weakest = max(latest, key=lambda columns: latest[columns].pvalue)
                if weakest not in stale and latest[weakest].pvalue > alpha:
                    path[weakest] = latest.pop(weakest).pvalue
                    dropped += weakest
                    stale = set(latest)
                    advance(1)
                elif stale:
                    columns = weakest if weakest in stale else min(stale)
                    latest[columns] = test(columns, dropped)
                    stale.remove(columns)
                else:
                    break
    support = ~np.isin(np.arange(test.data.source.width), dropped)
    return FeatureSelection(
        support,
        tuple(name for name, kept in zip(test.data.names, support, strict=True) if kept),
        tuple(", ".join(g.name for g in groups if g.tested == columns) for columns in path),
        np.array(list(path.values())),
        float(alpha),
        _column_notes(test.data, groups),
    )
