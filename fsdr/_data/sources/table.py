"""Sources of row blocks, and the one for data in memory or in a memory map."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np

from ..._core import threads
from ..reading.frames import cells_of, check_aligned
from ..reading.matrix import WHITENED_COLUMNS, Columns, InputMatrix, as_column, row_slice
from ..reading.response import ResponseColumn
from ..reading.rows import Rows, label_codes, missing_labels

# A block's widest temporary has about this many cells: 1 MB, which stays in the L2 cache.
BLOCK_CELLS = 1 << 17
MAX_BLOCK_CELLS = 1 << 23
# Fewer rows than this would starve the matrix products of a wide table.
MIN_BLOCK_ROWS = 512
# Starting threads costs more than they save on fewer cells than this.
MIN_THREADED_CELLS = 1 << 20
# A block of a table that is not whitened has results as long as its rows, and needs few of them.
WIDE_BLOCK_CELLS, MIN_WIDE_ROWS = 1 << 20, 8

Stage = Callable[[Rows], Rows]


def block_rows(width: int, p: int = 0) -> int:
    """The rows in a block of `p` predictors whose temporaries have `width` columns."""
    # A wide block's (p, p) result would otherwise cost as much to add as to compute.
    cells = min(max(BLOCK_CELLS, 2 * p * p), MAX_BLOCK_CELLS)
    return max(MIN_BLOCK_ROWS, cells // max(width, p))


def wide_block_rows(cells: int) -> int:
    return max(MIN_WIDE_ROWS, WIDE_BLOCK_CELLS // cells)


def add(left: Any, right: Any) -> Any:
    """Add two block results. Tuples add item by item, lists join, and None counts as nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(add, left, right))
    return left + right


def add_all(results: Iterable[Any]) -> Any:
    return reduce(add, results, None)


def _unless_empty(stage: Stage | None, function: Callable[[Rows], Any], rows: Rows) -> Any:
    if not len(rows.w):
        return None
    return function(stage(rows) if stage else rows)


class Source:
    """Anything that can apply a function to each block of its rows and add up the results."""

    columns: Columns  # the caller's
    width: int  # of the rows that `sum` gives
    response_kind: str
    guesses_labels = False  # whether only the cells of y said that it is labels
    keeps_order = True  # whether the passes so far gave the rows in one order
    is_sparse = False
    encodes_sparse = False  # whether the encoding makes a sparse X of its many levels
    is_wide = False  # whether its passes form no (p, p) matrix
    _stage: Stage | None = None

    @property
    def row_cells(self) -> int:
        """How many cells a row takes: fewer than its width if it is sparse."""
        return self.width

    def block_rows(self, width: int) -> int:
        if self.encodes_sparse:
            return wide_block_rows(4 * self.columns.width)
        if self.is_wide or self.width > WHITENED_COLUMNS:
            return wide_block_rows(max(width, self.row_cells))
        return block_rows(width, self.width)

    def scan(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        """As `sum`, on the rows as they were read, in blocks that may be empty."""
        raise NotImplementedError

    def sum(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        """Add `function` over non-empty blocks, sized for temporaries of `width` columns."""
        return self.scan(partial(_unless_empty, self._stage, function), width)

    def through(self, stage: Stage, width: int) -> Self:
        """The same source with each block passed through `stage`, which gives `width` columns."""
        staged = copy.copy(self)
        staged._stage, staged.width = stage, width
        return staged


class Table(Source):
    """X, y, weights and groups that can be sliced by row: arrays, memory maps and data frames."""

    def __init__(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        response: str = "auto",
        groups: Any = None,
        offset: int = 0,
    ) -> None:
        self.X = InputMatrix(X)
        self.y = ResponseColumn(y, response)
        self.columns, self.response_kind = self.X.columns, self.y.kind
        self.guesses_labels, self.is_sparse = self.y.is_guess, self.X.is_sparse
        self.length, self.width = self.X.length, self.X.width
        self.offset = offset  # the index of the first row, where this is one chunk of many
        if self.y.length != self.length:
            raise ValueError(
                f"X and y have unequal lengths: {self.length:,} and {self.y.length:,} rows."
            )
        self.weights: Any = None
        self.groups: Any = None
        if sample_weight is not None:
            self.weights = InputMatrix.of_column(sample_weight, "sample_weight")
            self._check_length("sample_weight", (self.weights.length,))
        if groups is not None:
            self.groups = as_column(groups, "groups")
            self._check_length("groups", self.groups.shape)
        if self.columns.labels or hasattr(y, "iloc"):
            check_aligned(X=X, y=y, sample_weight=sample_weight, groups=groups)

    @property
    def row_cells(self) -> int:
        return self.X.row_cells if self.is_sparse else self.width

    def _check_length(self, argument: str, shape: tuple[int, ...]) -> None:
        if shape != (self.length,):
            raise ValueError(
                f"{argument} must have one entry for each of the {self.length:,} rows of X; got "
                f"shape {shape}."
            )

    def _group_codes(self, start: int, stop: int) -> Any:
        labels = cells_of(row_slice(self.groups, start, stop))
        if missing_labels(labels) is not None:
            raise ValueError("groups holds a missing label. Give each such row a label of its own.")
        return label_codes(labels)

    def read(self, start: int, stop: int) -> Rows:
        """The rows from `start` up to `stop` that have weight and a response, not yet encoded."""
        if start == 0 and self.length <= min(stop, BLOCK_CELLS // self.row_cells):
            return self._only_block
        return self._read(start, stop)

    @cached_property
    def _only_block(self) -> Rows:
        return self._read(0, self.length)

    def _read(self, start: int, stop: int) -> Rows:
        (X, levels), (y, lacking) = self.X.cells(start, stop), self.y.read(start, stop)
        n = X.shape[0]
        index = np.arange(self.offset + start, self.offset + start + n)
        groups = None if self.groups is None else self._group_codes(start, stop)
        w = self.weights.finite_rows(start, stop)[:, 0] if self.weights else np.ones(n)
        rows = Rows(X, y, w, index, groups, self.X.gaps(X, start), levels=levels)
        if lacking is None and (not self.weights or w.min(initial=1) > 0):
            return rows
        if w.min() < 0:
            raise ValueError(f"sample_weight is negative in row {start + np.argmax(w < 0)}.")
        kept = np.flatnonzero(w if lacking is None else w * ~lacking)
        return rows.take(kept)._replace(left_out=int(np.count_nonzero(w)) - len(kept))

    def rows(self, start: int, stop: int) -> Rows:
        """As `read`, in the form that `sum` gives."""
        rows = self.read(start, stop)
        return self._stage(rows) if self._stage else rows

    def scan(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        size = self.block_rows(width)
        if 0 < self.length <= size:
            return function(self.read(0, size))

        def visit(start: int) -> Any:
            return function(self.read(start, start + size))

        is_small = self.length * max(width, self.row_cells) < MIN_THREADED_CELLS
        starts = range(0, self.length, size)
        return add_all(map(visit, starts) if is_small else threads.map_in_order(visit, starts))


class Held(Table):
    """Rows that have already been read and encoded. Some may have weight zero."""

    def __init__(self, rows: Rows, response_kind: str) -> None:
        self._rows, self.weights, self.response_kind = rows, rows.w, response_kind
        self.length, self.width = rows.X.shape
        self.columns = Columns(self.width, None)

    def read(self, start: int, stop: int) -> Rows:
        rows = self._rows.take(slice(start, stop))
        return rows if rows.w.all() else rows.take(np.flatnonzero(rows.w))
