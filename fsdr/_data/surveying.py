"""The first pass over a source: validate every row, and gather what makes it a dataset."""

from functools import partial
from typing import Any

import numpy as np

from .._core.checks import check_choice
from .._core.typing import Array
from .dataset import Dataset
from .design import Design, GroupCount
from .moments import Moments
from .reduction import Whitening, spread
from .response import Censored, ClassTotals, Labels, Numeric, Response
from .rows import Rows
from .sources.table import Source, Table
from .weights import WeightTotals, read_weights

# Below this magnitude the square of a column's spread underflows.
SMALLEST_MAGNITUDE = 1e-140
JOINT_COLUMNS = 32  # a wider y is kept out of the matrix of moments, which grows with its square


def default_names(p: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(p))


def _tally(kind: str, rows: Rows) -> tuple[Any, ...]:
    """Totals of the weights and groups, the moments, and what else describes y."""
    X, y, w = rows[:3]
    of_y: Any = None
    with np.errstate(over="ignore", invalid="ignore"):  # _check_magnitudes names the column
        if kind == "labels":
            of_y = ClassTotals.of(y, w)
        elif y.shape[1] > JOINT_COLUMNS:
            of_y = Moments.of(y, w, diagonal=True)
        else:
            X = np.concatenate([X, y], axis=1)
            if y.shape[1] == 2:
                of_y = np.array([(y < 0).sum(axis=0), ((y != 0) & (y != 1)).sum(axis=0)])
        groups = None if rows.groups is None else GroupCount.of(rows.groups)
        return WeightTotals.of(w), groups, Moments.of(X, w), of_y


def _check_magnitudes(mean: Array, variance: Array, names: tuple[str, ...] | None, p: int) -> None:
    size = np.sqrt(np.abs(variance)) + np.abs(mean)
    unusable = ~(size < np.inf) | ((size < SMALLEST_MAGNITUDE) & (size > 0))
    if np.count_nonzero(unusable):
        j = int(unusable.argmax())
        column = "y" if j >= p else f"Column {repr(names[j]) if names else j} of X"
        raise ValueError(f"{column} is too large or too small to square in float64. Rescale it.")


def _describe_labels(classes: ClassTotals, unit: float, n: float) -> Labels:
    totals = {label: total / unit for label, total in classes.totals.items()}
    if len(totals) == 1:
        raise ValueError("y is constant: it has only one class, so there is nothing to explain.")
    if len(totals) == round(n):
        raise ValueError(
            "Every row of y is a class of its own. If y is a measurement, pass it as numbers."
        )
    return Labels(totals)


def _describe_numbers(kind: str, mean: Array, variance: Array, of_y: Any) -> Response:
    scale = spread(mean, variance)
    if kind == "censored":
        if mean[1] == 0:
            raise ValueError("y has no events: every time is censored.")
        if scale[0] == 0:
            raise ValueError("Every time in y is the same. Fit the events as class labels.")
        return Censored(mean, np.where(scale > 0, scale, 1))
    if np.count_nonzero(scale) < len(scale):
        varying = np.flatnonzero(scale)
        if not len(varying):
            raise ValueError("y is constant, so there is nothing to explain.")
        return Numeric(mean[varying], scale[varying], varying)
    # With two columns, `of_y` counts the negative cells of each, and those other than 0 and 1.
    resembles = len(scale) == 2 and not of_y[0].any() and np.count_nonzero(of_y[1]) == 1
    return Numeric(mean, scale, None, bool(resembles))


def _too_few_rows(n: float, n_rows: int, rank: int) -> ValueError:
    if n_rows <= rank + 1:
        return ValueError(
            f"Too few rows to whiten X: {n_rows} sample(s) of positive weight, and more than "
            f"rank + 1 = {rank + 1} are needed. Use more rows or fewer columns."
        )
    return ValueError(
        f"sample_weight counts {n:g} observations, too few to whiten X. If the weights are not "
        "counts, set weight_kind='sampling'."
    )


def _refuse_if_saturated(X: Array) -> None:
    if len(X) > 1:
        with np.errstate(all="ignore"):  # the full survey names a column that overflows
            moments = Moments.of(X, np.ones(len(X)))
            rank = Whitening.of(moments.mean, moments.scatter / len(X)).rank
        if len(X) <= rank + 1:
            raise _too_few_rows(len(X), len(X), rank)


def _rescaled(unit: float, rows: Rows) -> Rows:
    return rows._replace(w=rows.w / unit)


def survey(
    source: Source, ddof: int = 0, weight_kind: str = "auto", row_order: str = "auto"
) -> Dataset:
    """Validate every row and gather the moments, in one pass."""
    check_choice("weight_kind", weight_kind, ("auto", "counts", "sampling"))
    check_choice("row_order", row_order, ("auto", "independent", "series"))
    if isinstance(source, Table) and 0 < 2 * source.length < source.width:
        # A few of a wide table's columns show at once if it has too few rows for its rank.
        rows = source.rows(0, source.length)
        _refuse_if_saturated(rows.X[:, : 2 * source.length])
    kind, p, names = source.response_kind, source.width, source.columns.names
    tallies = source.sum(partial(_tally, kind))
    if tallies is None:
        raise ValueError("There are no rows to fit: X has 0 samples, or all weights are zero.")
    totals, groups, moments, of_y = tallies
    weights = read_weights(source, totals, weight_kind)
    if weights.unit != 1:
        source = source.through(partial(_rescaled, weights.unit), p)
        moments = Moments(
            moments.total / weights.unit, moments.mean, moments.scatter / weights.unit
        )
    n, n_rows = moments.total, totals.n_rows
    if min(n, n_rows) <= 1:
        raise _too_few_rows(n, n_rows, 1)
    covariance = moments.scatter / (n - ddof)
    mean, variance = moments.mean, covariance.diagonal()
    if isinstance(of_y, Moments):
        mean = np.append(mean, of_y.mean)
        variance = np.append(variance, of_y.scatter / weights.unit / (n - ddof))
    _check_magnitudes(mean, variance, names, p)
    whitening = Whitening.of(mean[:p], covariance[:p, :p])
    if whitening.rank == 0:
        raise ValueError("Every column of X is constant.")
    if min(n, n_rows) <= whitening.rank + 1:
        raise _too_few_rows(n, n_rows, whitening.rank)
    response: Response
    if kind == "labels":
        response = _describe_labels(of_y, weights.unit, n)
    else:
        response = _describe_numbers(kind, mean[p:], variance[p:], of_y)
        if isinstance(response, Numeric) and response.varying is not None and len(covariance) > p:
            used = np.append(np.arange(p), p + response.varying)
            moments = Moments(n, mean[used], moments.scatter[np.ix_(used, used)])
    design = Design(source, response, weights, int(groups or 0), row_order)
    names = names or default_names(p)
    return Dataset(source, n, n_rows, ddof, moments, whitening, response, design, names)
