"""A source of rows together with what one pass over it tells: size, whitening and response."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._core.typing import Array
from .moments import Moments
from .reduction import Whitening, spread
from .response import ClassTotals, Labels, Numeric
from .sampling import Boost, by_content, by_position, draw
from .sources.table import Rows, Source, Table, block_rows

# Below this magnitude the square of a column's spread underflows.
SMALLEST_MAGNITUDE = 1e-140


class Block:
    """Rows of positive weight. The arrays may be shared or the caller's: never write to them."""

    def __init__(self, rows: Rows, whitening: Whitening, response: Numeric | Labels) -> None:
        self.X, self.w, self.index = rows.X, rows.w, rows.index
        self.y = response.encode(rows.y)  # (n, k) numbers in y's units, or (n,) class codes
        self._whitening, self._response = whitening, response
        self._Z: Array | None = None

    def __len__(self) -> int:
        return len(self.w)

    @property
    def Z(self) -> Array:
        """The whitened predictors, (n, rank)."""
        if self._Z is None:
            self._Z = self._whitening(self.X)
        return self._Z

    @property
    def v(self) -> Array:
        """The standardised response columns, or centred class indicators."""
        return self._response.standardize(self.y)


def _on_block(
    function: Callable[[Block], Any], whitening: Whitening, response: Numeric | Labels, rows: Rows
) -> Any:
    return function(Block(rows, whitening, response))


@dataclass
class Dataset:
    """What every estimator works on. Each O(n) statistic is a `sum` over its blocks."""

    source: Source
    n: float  # the sum of the weights
    n_rows: int  # the rows of positive weight
    ddof: int
    moments: Moments  # of X's columns followed, unless y is labels, by y's
    whitening: Whitening
    response: Numeric | Labels

    @property
    def rank(self) -> int:
        return self.whitening.rank

    @property
    def is_labels(self) -> bool:
        return isinstance(self.response, Labels)

    @property
    def in_memory(self) -> bool:
        """Whether rows can be read in any order, through `block` and `whole`."""
        return isinstance(self.source, Table)

    @property
    def table(self) -> Table:
        assert isinstance(self.source, Table)
        return self.source

    @property
    def names(self) -> tuple[str, ...]:
        return self.source.names or default_names(len(self.whitening.mean))

    def sum(self, function: Callable[[Block], Any], width: int = 0) -> Any:
        """Add `function` over blocks, sized for temporaries of `width` columns.

        It may return arrays, numbers, lists (joined in row order), or tuples of these. It may
        run in other threads or processes, so it must not hold the dataset or change anything.
        """
        if self.in_memory and self.table.length <= block_rows(width, self.source.width):
            return function(self.whole)
        return self.source.sum(partial(_on_block, function, self.whitening, self.response), width)

    def block(self, start: int, stop: int) -> Block:
        """The rows of positive weight between two positions of an in-memory table."""
        return Block(self.table.rows(start, stop), self.whitening, self.response)

    @cached_property
    def whole(self) -> Block:
        """All rows of an in-memory table, which takes O(n p) memory."""
        return self.block(0, self.table.length)

    def sample(self, size: int, seed: int = 0, boost: Boost | None = None) -> Block:
        """All rows if there are at most `size`, or about that many, weighted to stand for all.

        Unless X repeats itself a great deal, the same rows are drawn in whatever order they come.
        """
        if self.in_memory and self.n_rows <= size:
            return self.whole
        share = np.inf if self.n_rows <= size else size / self.n
        tickets = partial(by_content, self.whitening, seed)
        rows = draw(self.source, self.response, share, tickets, boost)
        if self.n_rows > size and (
            abs(rows.w.sum() / self.n - 1) > 0.1 or len(np.unique(tickets(rows))) < len(rows.w) / 8
        ):
            rows = draw(self.source, self.response, share, partial(by_position, seed), boost)
        return Block(rows, self.whitening, self.response)

    def reweighted(self, weights: Array) -> "Dataset":
        """The rows of `whole` under other weights, such as a resample's counts, whitened afresh."""
        kind = "labels" if self.is_labels else "numeric"
        return survey(Table(self.whole.X, self.whole.y, weights, kind), self.ddof)


def default_names(p: int) -> tuple[str, ...]:
    return tuple(f"x{j}" for j in range(p))


def _tally(rows: Rows) -> tuple[int, Moments, ClassTotals | None]:
    is_labels = rows.y.ndim == 1
    with np.errstate(over="ignore", invalid="ignore"):  # _check_magnitudes names the column
        moments = Moments.of(rows.X if is_labels else np.concatenate(rows[:2], axis=1), rows.w)
    return len(rows.w), moments, ClassTotals.of(rows.y, rows.w) if is_labels else None


def _check_magnitudes(moments: Moments, names: tuple[str, ...] | None, p: int) -> None:
    size = np.sqrt(np.abs(moments.scatter.diagonal()) / moments.total) + np.abs(moments.mean)
    unusable = ~(size < np.inf) | ((size < SMALLEST_MAGNITUDE) & (size > 0))
    if np.count_nonzero(unusable):
        j = int(unusable.argmax())
        column = "y" if j >= p else f"Column {repr(names[j]) if names else j} of X"
        raise ValueError(f"{column} is too large or too small to square in float64. Rescale it.")


def _describe_labels(classes: ClassTotals, n: float) -> Labels:
    if len(classes.totals) == 1:
        raise ValueError("y is constant: it has only one class, so there is nothing to explain.")
    if len(classes.totals) == n and set(classes.totals.values()) == {1}:
        raise ValueError(
            "Every row of y is a class of its own. If y is a measurement, pass it as numbers."
        )
    return Labels(classes.totals)


def _describe_numbers(mean: Array, variance: Array) -> Numeric:
    scale = spread(mean, variance)
    if np.count_nonzero(scale) < len(scale):
        which = "y" if len(scale) == 1 else f"Column {scale.argmin()} of y"
        raise ValueError(f"{which} is constant, so there is nothing to explain.")
    return Numeric(mean, scale)


def _too_few_rows(n: float, n_rows: int, rank: int) -> ValueError:
    if n_rows <= rank + 1:
        return ValueError(
            f"Too few rows to whiten X: {n_rows} sample(s) of positive weight, and more than "
            f"rank + 1 = {rank + 1} are needed. Use more rows or fewer columns."
        )
    return ValueError(
        f"sample_weight sums to {n:g}, too few rows to whiten X. Weights are frequencies: rescale "
        "them to sum to the number of rows."
    )


def _refuse_if_saturated(X: Array) -> None:
    if len(X) > 1:
        with np.errstate(all="ignore"):  # the full survey names a column that overflows
            moments = Moments.of(X, np.ones(len(X)))
            rank = Whitening.of(moments.mean, moments.scatter / len(X)).rank
        if len(X) <= rank + 1:
            raise _too_few_rows(len(X), len(X), rank)


def survey(source: Source, ddof: int = 0) -> Dataset:
    """Validate every row and gather the moments, in one pass."""
    if isinstance(source, Table) and 0 < 2 * source.length < source.width:
        # A few of a wide table's columns show at once if it has too few rows for its rank.
        rows = source.rows(0, source.length)
        _refuse_if_saturated(rows.X[:, : 2 * source.length])
    tallies = source.sum(_tally)
    if tallies is None:
        raise ValueError("There are no rows to fit: X has 0 samples, or all weights are zero.")
    n_rows, moments, classes = tallies
    n, p = moments.total, source.width
    if min(n, n_rows) <= 1:
        raise _too_few_rows(n, n_rows, 1)
    if n == np.inf:
        raise ValueError("sample_weight is too large to add up in float64. Rescale it.")
    _check_magnitudes(moments, source.names, p)
    covariance = moments.scatter / (n - ddof)
    whitening = Whitening.of(moments.mean[:p], covariance[:p, :p])
    if whitening.rank == 0:
        raise ValueError("Every column of X is constant.")
    if min(n, n_rows) <= whitening.rank + 1:
        raise _too_few_rows(n, n_rows, whitening.rank)
    response = (
        _describe_labels(classes, n)
        if classes
        else _describe_numbers(moments.mean[p:], covariance.diagonal()[p:])
    )
    return Dataset(source, n, n_rows, ddof, moments, whitening, response)
