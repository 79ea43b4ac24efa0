"""Sources of row blocks, and the one for data in memory or in a memory map."""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..._core import threads
from ..._core.typing import Array
from ..predictors import Columns, Predictors, as_array
from ..response import ResponseColumn

# A block's widest temporary has about this many cells: 1 MB, which stays in the L2 cache.
BLOCK_CELLS = 1 << 17
MAX_BLOCK_CELLS = 1 << 23
# Fewer rows than this would starve the matrix products of a wide table.
MIN_BLOCK_ROWS = 512
# Starting threads costs more than they save on fewer cells than this.
MIN_THREADED_CELLS = 1 << 20


def block_rows(width: int, p: int = 0) -> int:
    """The rows in a block of `p` predictors whose temporaries have `width` columns."""
    # A wide block's (p, p) result would otherwise cost as much to add as to compute.
    cells = min(max(BLOCK_CELLS, 2 * p * p), MAX_BLOCK_CELLS)
    return max(MIN_BLOCK_ROWS, cells // max(width, p))


def add(left: Any, right: Any) -> Any:
    """Add two block results. Tuples add item by item, lists join, and None counts as nothing."""
    if left is None or right is None:
        return right if left is None else left
    if type(left) is tuple:
        return tuple(map(add, left, right))
    return left + right


def add_all(results: Iterable[Any]) -> Any:
    return reduce(add, results, None)


class Rows(NamedTuple):
    """Validated rows of positive weight. The arrays may be the caller's: never write to them."""

    X: Array
    y: Array  # (n, k) float64, or (n,) labels as they were given
    w: Array
    index: Array  # type: ignore[assignment]  # each row's position in the source


def join(pieces: Iterable[Rows]) -> Rows:
    """The pieces one after another, in new arrays."""
    return Rows(*map(np.concatenate, zip(*pieces, strict=True)))


class Source(Protocol):
    """Anything that can apply a function to each block of its rows and add up the results."""

    @property
    def columns(self) -> Columns: ...

    @property
    def names(self) -> tuple[str, ...] | None: ...

    @property
    def width(self) -> int: ...

    def sum(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        """Add `function` over non-empty blocks, sized for temporaries of `width` columns."""


class Table:
    """X, y and weights that can be sliced by row: arrays, memory maps and data frames."""

    def __init__(
        self, X: Any, y: Any, sample_weight: Any = None, response: str = "auto", offset: int = 0
    ) -> None:
        self.X = Predictors(X)
        self.y = ResponseColumn(y, response)
        self.columns, self.names = self.X.columns, self.X.names
        self.length, self.width = self.X.length, self.X.width
        self.offset = offset  # the index of the first row, where this is one chunk of many
        if self.y.length != self.length:
            raise ValueError(
                f"X and y have unequal lengths: {self.length:,} and {self.y.length:,} rows."
            )
        self.weights = None
        if sample_weight is not None:
            weights = as_array(sample_weight, "sample_weight")
            if weights.shape != (self.length,):
                raise ValueError(
                    f"sample_weight must have one entry for each of the {self.length:,} rows of "
                    f"X; got shape {weights.shape}."
                )
            self.weights = Predictors(weights[:, None], "sample_weight")

    def rows(self, start: int, stop: int) -> Rows:
        """The rows of positive weight from `start` up to `stop`."""
        X, y = self.X.finite_rows(start, stop), self.y.rows(start, stop)
        index = np.arange(self.offset + start, self.offset + start + len(X))
        if self.weights is None:
            return Rows(X, y, np.ones(len(X)), index)
        w = self.weights.finite_rows(start, stop)[:, 0]
        if w.min(initial=1) > 0:
            return Rows(X, y, w, index)
        if w.min() < 0:
            raise ValueError(f"sample_weight is negative in row {start + np.argmax(w < 0)}.")
        kept = np.flatnonzero(w)
        return Rows(X[kept], y[kept], w[kept], index[kept])

    def sum(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        size = block_rows(width, self.width)

        def visit(start: int) -> Any:
            rows = self.rows(start, start + size)
            return function(rows) if len(rows.w) else None

        is_small = self.length * max(width, self.width) < MIN_THREADED_CELLS
        starts = range(0, self.length, size)
        return add_all(map(visit, starts) if is_small else threads.map_in_order(visit, starts))
