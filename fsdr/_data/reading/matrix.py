"""Read arrays and data frames as float64, a few rows at a time and without changing them."""

from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from ..._core.checks import name_column
from ..._core.typing import Array
from . import sparse
from .cells import read_cells
from .frames import Frame, as_series, declares_categories, distinct_cells
from .frames import is_frame as is_frame
from .frames import row_slice as row_slice
from .rows import Levels

MAX_COLUMNS = 1_000_000
WHITENED_COLUMNS = 10_000  # a covariance matrix of this order takes 800 MB
WIDE_COLUMNS = 1_000  # an estimator that can do without that matrix does so beyond this
KEPT_CELLS = 1 << 21  # a frame of mixed types up to this size is converted once, not on each pass


def is_dask(data: Any) -> bool:
    """Wrappers such as xarray's speak Dask's protocol too, even for data in memory."""
    return hasattr(type(data), "__dask_graph__") and type(data).__module__.startswith("dask")


def refuse_lazy(data: Any, argument: str) -> None:
    if type(data) is np.ndarray:
        return
    if is_dask(data):
        raise TypeError(
            f"{argument} is a Dask collection, and here it must be in memory. Pass "
            f"{argument}.compute(), or a sample of its rows."
        )
    if hasattr(type(data), "__dask_graph__") and data.__dask_graph__() is not None:
        raise TypeError(f"{argument} wraps a Dask array. Pass that array, {argument}.data.")
    if hasattr(type(data), "collect"):
        raise TypeError(
            f"{argument} is a lazy table. Pass {argument}.collect(), or use fit_chunks."
        )


class Columns(NamedTuple):
    """The columns of X: how many, and their labels if X is a data frame."""

    width: int
    labels: tuple[Hashable, ...] | None

    @property
    def names(self) -> tuple[str, ...] | None:
        """The labels as text, unless they are only positions."""
        if self.labels is None or self.labels == tuple(range(self.width)):
            return None
        return tuple(map(str, self.labels))

    def __str__(self) -> str:
        return f"the columns {list(self.labels)}" if self.labels else f"{self.width} columns"


def as_array(data: Any, argument: str) -> Array:
    """View an array-like as an ndarray, refusing what that would misread."""
    if type(data) is np.ndarray and data.dtype.kind != "c":
        return data
    refuse_lazy(data, argument)
    if hasattr(data, "toarray"):
        raise TypeError(
            f"{argument} is sparse, and dense data is required: pass {argument}.toarray()."
        )
    if hasattr(data, "_mask") and np.ma.is_masked(data):
        raise ValueError(f"{argument} has masked entries. Pass {argument}.filled(np.nan).")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"{argument} has rows of unequal length.") from error
    if array.ndim == 0:
        raise TypeError(f"{argument} must be an array or a table; got {type(data).__name__}.")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} must be real.")
    if array.dtype.kind in "US" and isinstance(data, list | tuple):
        return np.array(data, dtype=object)  # or one cell of text would turn numbers into text
    return array


def as_column(data: Any, argument: str) -> Any:
    """A narwhals series or a 1D array."""
    refuse_lazy(data, argument)
    series = as_series(data)
    column = as_array(data, argument) if series is None else series
    if len(column.shape) != 1:
        raise ValueError(f"{argument} must have one entry for each row; got shape {column.shape}.")
    return column


class InputMatrix:
    """A table, left in the caller's storage until rows are asked for."""

    unused: tuple[int, ...] = ()  # columns that need not be read
    _frame: Frame | None = None
    _series: Any = None
    is_sparse = False
    _kept: tuple[Array, Levels] | None = None

    def __init__(self, data: Any, argument: str = "X") -> None:
        self.argument = argument
        refuse_lazy(data, argument)
        if is_frame(data):
            data = self._frame = Frame(data, argument)
            self.columns, is_float32 = Columns(data.shape[1], data.labels), data.is_float32
            self._is_numeric = data.is_numeric
        else:
            self.is_sparse = argument == "X" and sparse.is_sparse(data) and data.dtype.kind != "c"
            data = self._array = data if self.is_sparse else as_array(data, argument)
            if data.ndim != 2:
                raise ValueError(
                    f"{argument} must be a 2D table of rows and columns; got shape {data.shape}. "
                    "Reshape your data with reshape(-1, 1) for one column or reshape(1, -1) for "
                    "one row."
                )
            if data.dtype.kind == "V":
                raise TypeError(f"{argument} has type {data.dtype}. Pass it as a data frame.")
            self.columns, is_float32 = Columns(data.shape[1], None), data.dtype.char == "f"
            self._is_numeric = data.dtype.kind in "biuf"
        self.output_dtype = np.float32 if is_float32 else np.float64
        self.length, self.width = data.shape
        if self.width == 0:
            raise ValueError(
                f"{argument} has 0 feature(s) (shape={data.shape}) while a minimum of 1 is "
                "required."
            )
        if self.width > MAX_COLUMNS:
            raise ValueError(
                f"{argument} has {self.width:,} columns, and the limit is {MAX_COLUMNS:,}."
            )
        self.row_cells = self.width  # that a row takes once it is read
        if self.is_sparse:
            self._array = sparse.by_rows(data)
            if self.width > WIDE_COLUMNS:
                self.row_cells = 1 + 2 * data.nnz // max(self.length, 1)

    @classmethod
    def of_column(cls, data: Any, argument: str) -> "InputMatrix":
        """A vector as a table of one column."""
        column = as_column(data, argument)
        if isinstance(column, np.ndarray):
            return cls(column[:, None], argument)
        table = cls(np.broadcast_to(0.0, (len(column), 1)), argument)
        table._series, table._is_numeric = column, False
        return table

    def describe(self, column: int) -> str:
        """Name a column for an error message."""
        if self.width == 1 and self.argument != "X":
            return self.argument
        return name_column(self.columns.names, column, self.argument)

    def _column(self, j: int, start: int, stop: int) -> tuple[Array, dict[float, str], bool]:
        series = self._frame.column(j) if self._frame else self._series
        rows: Array | slice = slice(None)
        if series is None:
            cells, is_declared = self._array[start:stop, j], False
        else:
            cells, rows = distinct_cells(row_slice(series, start, stop))
            is_declared = declares_categories(series.dtype)
        if cells.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: {self.describe(j)} must be real.")
        try:
            values, texts = read_cells(cells, is_declared)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(
                f"{self.describe(j)} cannot be read: each cell of the argument must be a string, "
                f"a real number or a date ({error})."
            ) from error
        return values[rows], texts, is_declared

    def _by_column(self, start: int, stop: int) -> tuple[Array, Levels]:
        values, levels = np.zeros((max(min(stop, self.length) - start, 0), self.width)), {}
        plain = self._frame.plain if self._frame else []
        if self._frame and plain:
            values[:, plain] = self._frame.numbers(start, stop)
            values[:, list(self.unused)] = 0
        for j in sorted(set(range(self.width)).difference(plain, self.unused)):
            values[:, j], texts, is_declared = self._column(j, start, stop)
            if texts or is_declared:
                levels[j] = texts, is_declared
        return values, levels

    def cells(self, start: int, stop: int, order: Literal["C", "K"] = "C") -> tuple[Array, Levels]:
        """Rows as float64, with NaN for gaps and codes for text. May be a view: do not write.

        Sparse rows of more than `WIDE_COLUMNS` stay sparse.
        """
        if self.is_sparse:
            part = sparse.tidy(self._array[start:stop])
            return part if self.width > WIDE_COLUMNS else part.toarray(), {}
        if self._is_numeric:
            part = self._frame.numbers(start, stop) if self._frame else self._array[start:stop]
            return np.asarray(part, np.float64, order), {}
        if self.length * self.width > KEPT_CELLS or self.length > KEPT_CELLS // 32:
            return self._by_column(start, stop)
        self._kept = self._kept or self._by_column(0, self.length)
        return self._kept[0][start:stop], self._kept[1]

    def gaps(self, values: Array, start: int) -> Array | None:
        """Where rows that begin at `start` hold NaN, if anywhere. Infinity is refused."""
        if sparse.is_sparse(values):
            cells: Any = values
            for cause, is_bad in ("infinity", np.isinf), ("NaN, in a sparse matrix", np.isnan):
                if (flags := is_bad(cells.data)).any():
                    self._refuse(sparse.with_entries(cells, flags), start, cause)
            return None
        if np.isfinite(values).all():
            return None
        self._refuse(np.isinf(values), start, "infinity")
        return np.isnan(values)

    def _refuse(self, cells: Array, start: int, cause: str) -> None:
        for row, column in zip(*cells.nonzero(), strict=True):
            raise ValueError(f"{self.describe(column)} holds {cause}, first in row {start + row}.")

    def rows(self, start: int, stop: int) -> Array:
        """As `cells`, refusing text."""
        values, levels = self.cells(start, stop)
        values = sparse.dense(values)
        for j, (texts, _) in levels.items():
            if texts:
                raise TypeError(
                    f"{self.describe(j)} holds text, such as {max(texts.items())[1]!r}, and must "
                    "hold numbers."
                )
        return values

    def finite_rows(self, start: int, stop: int) -> Array:
        """As `rows`, refusing NaN and infinity."""
        values = self.rows(start, stop)
        if (missing := self.gaps(values, start)) is not None:
            self._refuse(missing, start, "NaN or a missing value")
        return values
