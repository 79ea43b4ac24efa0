"""Read arrays and data frames as float64, a few rows at a time and without changing them."""

from collections import Counter
from collections.abc import Hashable
from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.typing import Array

MAX_COLUMNS = 10_000  # a covariance matrix of this order takes 800 MB


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def is_dask(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def refuse_lazy(data: Any, argument: str) -> None:
    if is_dask(data):
        raise TypeError(
            f"{argument} is a Dask collection, and here it must be in memory. Pass "
            f"{argument}.compute(), or a sample of its rows."
        )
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
        raise ValueError(f"{argument} has masked entries. Drop or impute those rows.")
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


def row_slice(data: Any, start: int, stop: int) -> Any:
    if start == 0 and stop >= len(data):
        return data
    return (data.iloc if hasattr(type(data), "iloc") else data)[start:stop]


class Predictors:
    """A table of numbers, left in the caller's storage until rows are asked for."""

    def __init__(self, data: Any, argument: str = "X") -> None:
        self.argument = argument
        self.names: tuple[str, ...] | None = None
        self._holds_objects = False
        refuse_lazy(data, argument)
        if is_frame(data):
            is_float32 = self._read_schema(data)
        else:
            data = as_array(data, argument)
            if data.ndim != 2:
                raise ValueError(
                    f"{argument} must be a 2D table of rows and columns; got shape {data.shape}. "
                    "Reshape your data with reshape(-1, 1) for one column or reshape(1, -1) for "
                    "one row."
                )
            if data.dtype.kind not in "biufOUS":
                raise TypeError(f"{argument} has type {data.dtype}, and must hold numbers.")
            self.columns, is_float32 = Columns(data.shape[1], None), data.dtype.char == "f"
        self.data = data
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

    @classmethod
    def of_column(cls, data: Any, argument: str) -> "Predictors":
        """A vector as a table of one column."""
        values = as_array(data, argument)
        if values.ndim != 1:
            raise ValueError(
                f"{argument} must have one entry for each row; got shape {values.shape}."
            )
        return cls(values[:, None], argument)

    def _read_schema(self, frame: Any) -> bool:
        """Check the columns' names and types, and say whether all are float32."""
        labels = frame.column_names if hasattr(type(frame), "column_names") else frame.columns
        labels = tuple(labels.tolist() if hasattr(labels, "tolist") else labels)
        self.columns = Columns(len(labels), labels)
        self.names = self.columns.names
        if self.names and len(set(self.names)) < len(labels):
            repeated = Counter(self.names).most_common(1)[0][0]
            raise ValueError(f"{self.argument} has more than one column named {repeated!r}.")
        dtypes = list(frame.dtypes if hasattr(frame, "dtypes") else frame.schema.types)
        kinds = {dtype: str(dtype).lower() for dtype in set(dtypes)}
        for dtype, kind in kinds.items():
            if kind.startswith(("object", "decimal")):
                self._holds_objects = True
            elif kind.startswith("sparse"):
                raise TypeError(
                    f"{self.describe(dtypes.index(dtype))} is sparse, and dense data is required."
                )
            elif kind.startswith("interval") or not kind.startswith(
                ("float", "double", "half", "int", "uint", "bool")
            ):
                raise TypeError(
                    f"{self.describe(dtypes.index(dtype))} has type {dtype}, and must hold "
                    "numbers. Encode text, categories and dates, for example as dummy columns."
                )
        # Arrow calls its 32-bit type "float".
        return all(kind.partition("[")[0] in ("float32", "float") for kind in kinds.values())

    def describe(self, column: int) -> str:
        """Name a column for an error message."""
        if self.columns.width == 1 and self.argument != "X":
            return self.argument
        label = repr(self.names[column]) if self.names else column
        return f"Column {label} of {self.argument}"

    def rows(self, start: int, stop: int, order: Literal["C", "K"] = "C") -> Array:
        """Rows as float64, with NaN for missing cells. May be a view: do not write."""
        part = row_slice(self.data, start, stop)
        if hasattr(part, "iloc"):
            part = part.to_numpy(object if self._holds_objects else np.float64, na_value=np.nan)
        part = np.asarray(part)
        if part.dtype.kind in "OUS":
            return np.column_stack([self._numbers(part[:, j], j) for j in range(self.width)])
        return np.asarray(part, np.float64, order)

    def _numbers(self, cells: Array, column: int) -> Array:
        if any(issubclass(kind, str | bytes) for kind in set(map(type, cells))):
            raise TypeError(f"{self.describe(column)} holds text, and must hold numbers.")
        try:
            return cells.astype(np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{self.describe(column)} must hold numbers: {error}.") from error

    def finite_rows(self, start: int, stop: int) -> Array:
        """As `rows`, refusing NaN and infinity."""
        values = self.rows(start, stop)
        finite = np.isfinite(values)
        if np.count_nonzero(finite) < finite.size:
            row, column = np.argwhere(~finite)[0]
            cause = "NaN or a missing value" if np.isnan(values[row, column]) else "infinity"
            raise ValueError(
                f"{self.describe(column)} holds {cause}, first in row {start + row}. "
                "Drop or impute those rows."
            )
        return values
