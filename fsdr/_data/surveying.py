"""The first pass over a source: validate every row, and gather what makes it a dataset."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from .._core.checks import check_choice, name_column
from .._core.typing import Array
from .dataset import Dataset
from .design.units import Design, GroupCount
from .design.weights import Weights, WeightTotals, read_weights
from .encoding.census import learn_encoding, with_few_indicators, with_gap_model
from .encoding.columns import Encoding
from .encoding.gaps import GapModel
from .encoding.moments import Moments
from .encoding.rounding import FewRows, rounding_variance
from .encoding.whitening import COLLINEAR_VARIANCE, Whitening, spread
from .reading.cells import NUMBER, measurement_as_text
from .reading.matrix import WHITENED_COLUMNS, WIDE_COLUMNS
from .reading.response import Censored, ClassTotals, Labels, Numeric, Response
from .reading.rows import Rows
from .sources.table import Held, Source, Stage, Table

# Below this magnitude the square of a column's spread underflows.
SMALLEST_MAGNITUDE = 1e-140
JOINT_COLUMNS = 32  # a wider y is kept out of the matrix of moments, which grows with its square
LEVEL_ROWS = 4  # a level with fewer rows may be pooled, unless an estimator asks for more
FEW_COLUMNS, WHITENED_ROWS = 20, 1.5  # more columns than the one need the other in rows for each
SCREENED_ROWS = 3  # with fewer for each column, a model may choose among all the encoded ones
PAIRED_CELLS = 1 << 22  # of the table that crosses a model's levels with its other columns


class Tally(NamedTuple):
    """What a pass over encoded rows gathers."""

    groups: GroupCount | None
    moments: Moments
    apart: Moments | None  # of y's columns, if they are not among those
    of_y: Any  # the class totals, or what tells a censored y
    few_rows: FewRows | None


def _is_wide(n_rows: float, p: int) -> bool:
    """Whether a table has too many columns, or too few rows, to be worth whitening."""
    return p > WIDE_COLUMNS or n_rows <= (WHITENED_ROWS * p if p > FEW_COLUMNS else p + 1)


def _tally(kind: str, is_wide: bool, rows: Rows) -> tuple[Any, ...]:
    """The fields of a `Tally`, as a plain tuple that blocks can add."""
    X, y, w = rows[:3]
    apart = None
    of_y: Any = None
    with np.errstate(over="ignore", invalid="ignore"):  # _check_magnitudes names the column
        if kind == "labels":
            of_y = ClassTotals.of(y, w)
        elif y.shape[1] == 2:
            of_y = np.array([(y < 0).sum(axis=0), ((y != 0) & (y != 1)).sum(axis=0)])
        if kind != "labels" and (is_wide or y.shape[1] > JOINT_COLUMNS):
            apart = Moments.of(y, w, diagonal=True)
        elif kind != "labels":
            X = np.concatenate([X, y], axis=1)
        groups = None if rows.groups is None else GroupCount.of(rows.groups)
        return groups, Moments.of(X, w, is_wide), apart, of_y, None if is_wide else FewRows.of(rows)


def _first_look(kind: str, is_wide: bool, rows: Rows) -> tuple[Any, ...]:
    """The rows left out, the weights, and a tally; or in its place, what needs encoding."""
    if not len(rows.w):
        return rows.left_out, None, None, None
    if rows.missing is None and not rows.levels:
        return rows.left_out, WeightTotals.of(rows.w), _tally(kind, is_wide, rows), None
    has_levels, has_gaps = needs = np.zeros((2, rows.X.shape[1]), bool)  # booleans add as "or"
    has_levels[list(rows.levels or ())] = True
    has_gaps[:] = rows.missing is not None and rows.missing.any(axis=0)
    return rows.left_out, WeightTotals.of(rows.w), None, needs


def _check_magnitudes(mean: Array, variance: Array, names: tuple[str, ...] | None, p: int) -> None:
    size = np.sqrt(np.abs(variance)) + np.abs(mean)
    unusable = ~(size < np.inf) | ((size < SMALLEST_MAGNITUDE) & (size > 0))
    if np.count_nonzero(unusable):
        j = int(unusable.argmax())
        column = "y" if j >= p else name_column(names, j)
        raise ValueError(f"{column} is too large or too small to square in float64. Rescale it.")


def _refuse_numbers_as_text(totals: dict[Any, float], n: float) -> None:
    spoilt = measurement_as_text({str(label): total for label, total in totals.items()})
    if len(totals) > max(20, n / 4) and all(NUMBER.fullmatch(str(label)) for label in totals):
        spoilt = spoilt or str(next(iter(totals)))
    if spoilt is not None:
        raise ValueError(
            f"y holds text, such as {spoilt!r}, among what look like measurements. Convert it to "
            "numbers, or set response='labels' if they are classes."
        )


def _describe_labels(classes: ClassTotals, unit: float, n: float, is_guess: bool) -> Labels:
    totals = {label: total / unit for label, total in classes.totals.items()}
    if is_guess and len(totals) > 2:
        _refuse_numbers_as_text(totals, n)
    if len(totals) == 1:
        raise ValueError("y is constant: it has only one class, so there is nothing to explain.")
    if len(totals) == round(n):
        raise ValueError(
            "Every row of y is a class of its own. If y is continuous, pass it as numbers."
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
            f"rank + 1 = {rank + 1} are needed. FourierSDR takes more columns than rows."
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


def _refuse_unless_whitened(source: Source, width: int) -> None:
    if source.is_sparse:
        raise TypeError("X is sparse. Use FourierSDR, which takes it, or pass X.toarray().")
    if width > WHITENED_COLUMNS:
        raise ValueError(
            f"X has {width:,} columns, with any categories expanded, and this estimator's limit is "
            f"{WHITENED_COLUMNS:,}. Use FourierSDR."
        )


def _prepare(encode: Stage | None, unit: float, rows: Rows) -> Rows:
    rows = encode(rows) if encode else rows
    return rows if unit == 1 else rows._replace(w=rows.w / unit)


def _dataset(
    source: Source,
    tally: Tally,
    weights: Weights,
    ddof: int,
    row_order: str,
    encoding: Encoding | None,
    tolerance: float | Array | None = None,
) -> Dataset:
    """From the tally of a source that already gives encoded rows and rescaled weights."""
    moments, of_y, unit, p = tally.moments, tally.of_y, weights.unit, source.width
    if unit != 1:
        moments = Moments(moments.total / unit, moments.mean, moments.scatter / unit)
    n, n_rows = moments.total, weights.totals.n_rows
    if min(n, n_rows) <= 1:
        raise _too_few_rows(n, n_rows, 1)
    covariance, is_wide = moments.scatter / (n - ddof), moments.scatter.ndim == 1
    mean, variance = moments.mean, covariance if is_wide else covariance.diagonal()
    if tally.apart:
        mean = np.append(mean, tally.apart.mean)
        variance = np.append(variance, tally.apart.scatter / unit / (n - ddof))
    names = source.columns.names
    _check_magnitudes(mean, variance, encoding.formed_names if encoding and names else names, p)
    of_X = mean[:p], variance[:p] if is_wide else covariance[:p, :p]
    if is_wide:
        whitening, tolerance = Whitening.of_wide(*of_X), COLLINEAR_VARIANCE
    else:
        whitening = Whitening.of(*of_X, COLLINEAR_VARIANCE if tolerance is None else tolerance)
    if whitening.rank == 0:
        raise ValueError("Every column of X is constant.")
    if not is_wide and min(n, n_rows) <= whitening.rank + 1:
        raise _too_few_rows(n, n_rows, whitening.rank)
    if tolerance is None:
        tolerance = COLLINEAR_VARIANCE
        if whitening.is_nearly_collinear and tally.few_rows:
            rounding = rounding_variance(tally.few_rows.X, variance[:p])
            if len(aside := whitening.collinear_but_for(rounding)):
                tolerance = np.where(np.isin(np.arange(p), aside), 2.0, tolerance)
                whitening = Whitening.of(*of_X, tolerance)
    response: Response
    if source.response_kind == "labels":
        response = _describe_labels(of_y, unit, n, source.guesses_labels)
    else:
        response = _describe_numbers(source.response_kind, mean[p:], variance[p:], of_y)
        if isinstance(response, Numeric) and response.varying is not None and len(covariance) > p:
            used = np.append(np.arange(p), p + response.varying)
            scatter = moments.scatter[used] if is_wide else moments.scatter[np.ix_(used, used)]
            moments = Moments(n, mean[used], scatter)
    design = Design(source, response, weights, int(tally.groups or 0), row_order)
    encoding = encoding or Encoding(p, names, {}, (), GapModel.of_complete(*of_X, n))
    return Dataset(
        source, n, n_rows, ddof, moments, whitening, response, design, encoding, tolerance
    )


def _no_rows(left_out: int) -> ValueError:
    if left_out:
        return ValueError("y is missing in every row: it holds only NaN or missing labels.")
    return ValueError("There are no rows to fit: X has 0 samples, or all weights are zero.")


def _coded_if_narrow(encoding: Encoding, n_rows: int) -> Encoding:
    """Leave the factors as codes, unless the table is wide even without its largest one."""
    if not encoding.coded:
        return encoding
    coded = with_few_indicators(encoding)
    others = encoding.width - len(encoding.factors[encoding.coded[-1]].levels)
    is_wide = others > WIDE_COLUMNS or others * encoding.width > PAIRED_CELLS
    return encoding if is_wide or n_rows < SCREENED_ROWS * len(coded.formed_columns) else coded


def survey(
    source: Source,
    ddof: int = 0,
    weight_kind: str = "auto",
    row_order: str = "auto",
    least_level_rows: int | None = LEVEL_ROWS,
    takes_wide: bool = False,
    takes_codes: bool = False,
) -> Dataset:
    """Validate every row and gather the moments: in one pass, or three if X needs encoding.

    If the estimator `takes_wide` tables, such a one gets only its means and variances. If it
    `takes_codes`, X need not have an indicator for every level.
    """
    check_choice("weight_kind", weight_kind, ("auto", "counts", "sampling"))
    check_choice("row_order", row_order, ("auto", "independent", "series"))
    if not takes_wide:
        _refuse_unless_whitened(source, source.width)
    if not takes_wide and isinstance(source, Table) and 0 < 2 * source.length < source.width:
        # A few of a wide table's columns show at once if it has too few rows for its rank.
        rows = source.read(0, source.length)
        if rows.missing is None and not rows.levels:
            _refuse_if_saturated(rows.X[:, : 2 * source.length])
    kind = source.response_kind
    length = source.length if isinstance(source, Table) else np.inf
    source.is_wide = takes_wide and _is_wide(length, source.width)
    found = source.scan(partial(_first_look, kind, source.is_wide))
    left_out, totals, tally, needs = found or (0, *[None] * 3)
    if totals is None:
        raise _no_rows(left_out)
    weights = read_weights(source, totals, weight_kind)
    encoding, width, notes, has_gaps = None, source.width, cast(tuple[str, ...], ()), False
    encode: Stage | None = None
    if needs is not None:
        has_gaps = bool((needs[1] & ~needs[0]).any())
        encoding, notes, gappy = learn_encoding(
            source, needs[0], has_gaps, weights, least_level_rows
        )
        encoding = _coded_if_narrow(encoding, totals.n_rows) if takes_codes else encoding
        encoding, width = with_gap_model(encoding, gappy), len(encoding.formed_columns)
        if isinstance(source, Table):
            source.X.unused = encoding.unused
        if not takes_wide:
            _refuse_unless_whitened(source, width)
        source.is_wide = takes_wide and _is_wide(totals.n_rows, width)
        source.encodes_sparse = takes_wide and width > max(WIDE_COLUMNS, 4 * source.width)
        encode = encoding.sparse if source.encodes_sparse else encoding
        tally = source.through(encode, width).sum(partial(_tally, kind, source.is_wide))
    tally = Tally(*tally)
    if takes_wide and _is_wide(totals.n_rows, width):  # a stream's length is known only now
        source.is_wide, tally = True, tally._replace(moments=tally.moments.diagonal())
    if encoding or weights.unit != 1:
        source = source.through(partial(_prepare, encode, weights.unit), width)
    data = _dataset(source, tally, weights, ddof, row_order, encoding)
    if encoding and not has_gaps:
        scatter = data.moments.scatter
        covariance = (scatter[:width] if data.is_wide else scatter[:width, :width]) / data.n
        model = GapModel.of_complete(data.whitening.mean, covariance, data.n)
        data.encoding = replace(encoding, gaps=model)
    data.notes, data.left_out = notes, left_out
    return data


def resurvey(data: Dataset, source: Source) -> Dataset:
    """Survey rows that `data` has already encoded, and read them as it does."""
    kind = source.response_kind
    found = source.sum(lambda rows: (WeightTotals.of(rows.w), _tally(kind, False, rows)))
    if found is None:
        raise _no_rows(0)
    weights = read_weights(source, found[0], data.design.weight_kind)
    if weights.unit != 1:
        source = source.through(partial(_prepare, None, weights.unit), source.width)
    return _dataset(
        source, Tally(*found[1]), weights, data.ddof, "independent", data.encoding, data.tolerance
    )


def reweighted(data: Dataset, weights: Array) -> Dataset:
    """The rows of `data.whole` under other weights, such as a resample's, whitened afresh.

    Each keeps its unit and its gaps.
    """
    whole, w = data.whole, np.asarray(weights, np.float64)
    rows = Rows(whole.X, whole.y, w, np.arange(len(w)), whole.units, whole.missing, whole.codes)
    return resurvey(data, Held(rows, data.response.kind))


def without_copies(data: Dataset) -> Dataset:
    """The same rows, but the first of some copies of one observation has the weight of them all."""
    design = data.design
    if design.unit_kind != "rows" or not data.in_memory or design.n_units >= data.n_rows:
        return data
    codes, weights = design.unit_codes, np.zeros(data.n_rows)
    weights[np.unique(codes, return_index=True)[1]] = np.bincount(codes, data.whole.w)
    return reweighted(data, weights)
