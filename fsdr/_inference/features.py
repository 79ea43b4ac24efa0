"""Which predictors matter: a score test for each, and backward elimination on those tests."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import check_probability, check_seed
from .._core.progress import Progress, track
from .._core.reports import Report, TableCells
from .._core.typing import Array
from .._data import Dataset
from .._data.surveying import without_copies
from .._estimators.base import Estimator
from .._model import fit_index_model
from .hypothesis import TOLERANCE, collinearities
from .inputs import column_indices, prepared
from .resampling import MIN_UNITS
from .score import Outcome, ScoreTest
from .wide import narrowed

MOST_UNTESTED = 10  # rows without a test that are still printed


class _Group(NamedTuple):
    name: str
    columns: list[int]  # as asked for
    tested: tuple[int, ...]  # with all that are collinear with them; none if not tested


class _Test(NamedTuple):
    """A score test on some of the data's columns, which it knows by their positions there."""

    score: ScoreTest | None
    columns: Array
    n_screened: int  # the groups that were candidates, if the table is wide
    n_components: int

    def __call__(self, columns: Sequence[int]) -> Outcome:
        if not self.score or not columns:
            return Outcome(0.0, 0, 1.0)
        return self.score(self.columns.searchsorted(columns).tolist())

    def drop(self, columns: Sequence[int]) -> None:
        assert self.score
        self.score.drop(self.columns.searchsorted(columns).tolist())


def _listed(data: Dataset, columns: Any) -> str:
    """The names of some encoded columns. A factor with all its levels is named once."""
    names = {j: data.names[j] for j in columns}
    for name, levels, _ in map(data.encoding.by_input.__getitem__, data.encoding.factors):
        if names.keys() >= set(levels):
            names.update(dict.fromkeys(levels, name))
    return ", ".join(dict.fromkeys(names.values()))


def _groups(data: Dataset, feature_groups: Any) -> tuple[list[str], list[list[int]]]:
    """The names and columns of the caller's groups, then of each remaining predictor."""
    given = [] if feature_groups is None else feature_groups
    if not isinstance(given, Iterable) or isinstance(given, str):
        raise TypeError(
            f"feature_groups must be a list of groups or a dict of them; got {given!r}."
        )
    labels, p = list(map(str, given)) if isinstance(given, Mapping) else [], len(data.names)
    groups = given.values() if isinstance(given, Mapping) else given
    members = [column_indices(data, group, "feature_groups") for group in groups]
    uses = np.bincount([j for group in members for j in group], minlength=p)
    if uses.max() > 1:
        raise ValueError(f"feature_groups holds {data.names[uses.argmax()]!r} more than once.")
    unused = ([j for j in each.columns if not uses[j]] for each in data.predictors)
    members += filter(None, unused)
    names = [_listed(data, group) for group in members]
    names[: len(labels)] = labels
    return names, members


def _families(table: Dataset, columns: Array, members: list[list[int]]) -> list[tuple[int, ...]]:
    """Each group with all that is collinear with it, in a table that has these `columns`."""
    position, p = {j: k for k, j in enumerate(columns.tolist())}, len(columns)
    present = [[position[j] for j in group] for group in members if group[0] in position]
    ties, family = collinearities(table)[:p], np.arange(p)
    tied = np.flatnonzero(np.abs(ties).max(axis=1, initial=0) > TOLERANCE)
    for joined in [*present, *(np.abs(ties @ ties[j]) > TOLERANCE for j in tied)]:
        families = np.unique(family[joined])
        family[np.isin(family, families)] = families.min(initial=p)
    return [
        tuple(columns[family == family[position[j]]].tolist()) if j in position else ()
        for j, *_ in members
    ]


@contextmanager
def _tester(
    estimator: Estimator, rows: tuple[Any, ...], feature_groups: Any, seed: Any, n_jobs: int | None
) -> Iterator[tuple[Dataset, _Test, list[_Group]]]:
    """Fit the index model, since the tests need a basis that misses no direction.

    `rows` are the caller's X, y, weights and groups.
    """
    X, y, weights, groups = rows
    with prepared(
        estimator, X, y, weights, n_jobs, streams=True, groups=groups, takes_wide=True
    ) as data:
        (names, members), is_mean = _groups(data, feature_groups), estimator.targets_mean
        if data.design.unit_kind != "rows":
            data.design.check_units(MIN_UNITS, "Testing the predictors")
        (least, most), seed = estimator.search_range, check_seed(seed)
        table, columns = data, np.arange(len(data.names))
        test, tested = _Test(None, columns, len(members), 0), [tuple[int, ...]()] * len(members)
        if data.is_wide:  # a direction that was forced would only bring in the luckiest columns
            model = fit_index_model(data, 0, most, is_mean, seed)
            if most := model.n_components:
                table, columns = narrowed(data, model, members, is_mean, seed)
                least = most = min(max(least, most), table.rank)
        if most:
            model = fit_index_model(table, least, most, is_mean, seed, may_screen=False)
            score = ScoreTest(without_copies(table), model, is_mean, were_chosen=data.is_wide)
            test = _Test(score, columns, len(members) * data.is_wide, score.n_components)
            tested = _families(table, columns, members)
        yield data, test, list(map(_Group, names, members, tested))


def _holm(pvalues: Array, count: int) -> Array:
    """Among `count` tests, of which any others have the p-value 1."""
    order, adjusted = pvalues.argsort(), np.empty(len(pvalues))
    adjusted[order] = np.maximum.accumulate(pvalues[order] * (count - np.arange(len(pvalues))))
    return np.minimum(adjusted, 1)


def _column_notes(data: Dataset, groups: list[_Group]) -> tuple[str, ...]:
    merged = dict.fromkeys(
        group.tested for group in groups if len(group.tested) > len(group.columns)
    )
    notes = [
        f"Collinear, so tested together and sharing one result: {_listed(data, g)}." for g in merged
    ]
    constant = np.flatnonzero(data.whitening.scale == 0)
    if data.is_wide:
        notes.append(
            f"X is wide, so {sum(bool(group.tested) for group in groups)} of {len(groups):,} "
            "predictors were chosen for testing, and the level is shared among them all."
        )
    elif len(constant):
        notes.append(f"Constant in these rows, so not tested: {_listed(data, constant)}.")
    return (*notes, *data.notes, *data.design.notes)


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

    def _tables(self) -> Sequence[TableCells]:
        table, rows = self._columns(), np.flatnonzero(self.df)
        if len(self.df) - len(rows) <= MOST_UNTESTED:
            return (table,)
        return ({name: [cells[j] for j in rows] for name, cells in table.items()},) * bool(
            len(rows)
        )

    def _notes(self) -> tuple[str, ...]:
        return f"Null: {self.null}", *self.notes


def feature_tests(
    estimator: Estimator,
    X: Any,
    y: Any,
    *,
    feature_groups: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> FeatureTests:
    """Test whether each predictor says anything about y that the others do not.

    The p-values assume no distribution for X. Collinear columns are tested together, and each of
    their rows shows the joint result. Of a wide table, only the columns that the fit uses and
    those most like them are tested, and ``adjusted_pvalue`` allows for that choice.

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
    sample_weight, groups
        As for ``fit``.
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
    given = X, y, sample_weight, groups
    with _tester(estimator, given, feature_groups, random_state, n_jobs) as (data, test, groups):
        distinct = list(dict.fromkeys(group.tested for group in groups))
        outcomes = []
        with track(progress, len(distinct), "feature tests") as advance:
            for columns in distinct:
                outcomes.append(test(columns))
                advance(1)
    statistic, df, pvalue = map(np.array, zip(*outcomes, strict=True))
    adjusted = np.ones(len(pvalue))
    adjusted[df > 0] = _holm(pvalue[df > 0], test.n_screened or int((df > 0).sum()))
    rows = [distinct.index(group.tested) for group in groups]
    about = "the mean of y" if estimator.targets_mean else "y"
    return FeatureTests(
        tuple(group.name for group in groups),
        statistic[rows],
        df[rows],
        pvalue[rows],
        adjusted[rows],
        n_components=test.n_components,
        null=f"given the other predictors, this one says nothing more about {about}.",
        notes=_column_notes(data, groups),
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
    groups: Any = None,
    random_state: int | None = 0,
    n_jobs: int | None = None,
    progress: Progress = False,
) -> FeatureSelection:
    """Drop predictors one at a time, until `feature_tests` rejects for all that are left.

    Parameters
    ----------
    alpha : float
        The level of each test, and so about the chance that an irrelevant predictor is kept.
        For a wide table it is the chance that any is, and `path` lists only those that were tested.
    estimator, X, y, feature_groups, sample_weight, groups, random_state, n_jobs, progress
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
    check_probability("alpha", alpha, 0.05)
    given = X, y, sample_weight, groups
    with _tester(estimator, given, feature_groups, random_state, n_jobs) as (data, test, groups):
        left = list(dict.fromkeys(group.tested for group in groups if group.tested))
        level = alpha / (test.n_screened or 1)
        path: dict[tuple[int, ...], float] = {}
        with track(progress, len(left), "elimination") as advance:
            pvalues = dict.fromkeys(left, np.inf)
            stale = set(left)
            # After a drop only the likeliest candidate is tested again, until none would leave.
            while pvalues:
                weakest = max(pvalues, key=pvalues.__getitem__)
                if weakest not in stale and pvalues[weakest] > level:
                    path[weakest] = pvalues.pop(weakest)
                    test.drop(weakest)
                    stale = set(pvalues)
                    advance(1)
                elif stale:
                    columns = weakest if weakest in stale else min(stale)
                    pvalues[columns] = test(columns).pvalue
                    stale.remove(columns)
                else:
                    break
    kept, support = set().union(*pvalues), np.zeros(data.encoding.n_inputs, bool)
    for j, predictor in data.encoding.by_input.items():
        support[j] = not kept.isdisjoint(predictor.columns)
    return FeatureSelection(
        support,
        tuple(data.encoding.input_name(j) for j in np.flatnonzero(support).tolist()),
        tuple(", ".join(g.name for g in groups if g.tested == columns) for columns in path),
        np.array(list(path.values())),
        float(alpha),
        _column_notes(data, groups),
    )
