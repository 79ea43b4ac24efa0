"""Read arrays and data frames as float64, a few rows at a time and without changing them."""

from collections import Counter
from typing import Any

import numpy as np

from .._typing import Array

MAX_COLUMNS = 10_000  # a covariance matrix of this order takes 800 MB


def is_frame(data: Any) -> bool:
    return hasattr(data, "columns")


def as_array(data: Any, argument: str) -> Array:
    """View an array-like as an ndarray, refusing what that would misread."""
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
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {argument} must be real.")
    return array


def row_slice(data: Any, start: int, stop: int) -> Any:
    if start == 0 and stop >= len(data):
        return data
    return getattr(data, "iloc", data)[start:stop]


class Predictors:
    """A table of numbers, left in the caller's storage until rows are asked for."""

    def __init__(self, data: Any, argument: str = "X") -> None:
        self.argument = argument
        self.names: tuple[str, ...] | None = None
        self._holds_objects = False
        if is_frame(data):
            self._read_schema(data)
        else:
            # NumPy would turn every number in a list into text if one cell were text.
            array = as_array(data, argument)
            is_text = array.dtype.kind in "US" and isinstance(data, list | tuple)
            data = np.array(data, dtype=object) if is_text else array
            if data.ndim != 2:
                raise ValueError(
                    f"{argument} must be a 2D table of rows and columns; got shape {data.shape}. "
                    "Reshape your data with reshape(-1, 1) for one column or reshape(1, -1) for "
                    "one row."
                )
            if data.dtype.kind not in "biufOUS":
                raise TypeError(f"{argument} has type {data.dtype}, and must hold numbers.")
            self.is_float32 = data.dtype == np.float32
        self.data = data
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

    def _read_schema(self, frame: Any) -> None:
        columns = list(getattr(frame, "column_names", frame.columns))
        if all(isinstance(name, str) for name in columns):
            self.names = tuple(map(str, columns))
            if len(set(columns)) < len(columns):
                repeated = Counter(columns).most_common(1)[0][0]
                raise ValueError(f"{self.argument} has more than one column named {repeated!r}.")
        dtypes = list(frame.dtypes if hasattr(frame, "dtypes") else frame.schema.types)
        kinds = {dtype: str(dtype).lower() for dtype in set(dtypes)}
        for dtype, kind in kinds.items():
            if kind.startswith(("object", "decimal")):
                self._holds_objects = True
            elif kind.startswith("interval") or not kind.startswith(
                ("float", "double", "half", "int", "uint", "bool")
            ):
                raise TypeError(
                    f"{self.describe(dtypes.index(dtype))} has type {dtype}, and must hold numbers. "
                    "Encode text, categories and dates as numbers, for example as dummy columns."
                )
        self.is_float32 = all(kind.startswith("float32") for kind in kinds.values())

    def describe(self, column: int) -> str:
        """Name a column for an error message."""
        label = repr(self.names[column]) if self.names else column
        return f"Column {label} of {self.argument}"

    def rows(self, start: int, stop: int) -> Array:
        """Rows as C-ordered float64, with NaN for missing cells. May be a view: do not write."""
        part = row_slice(self.data, start, stop)
        if hasattr(part, "iloc"):
            part = part.to_numpy(object if self._holds_objects else np.float64, na_value=np.nan)
        part = np.asarray(part)
        if part.dtype.kind in "OUS":
            return np.column_stack([self._numbers(part[:, j], j) for j in range(self.width)])
        return np.ascontiguousarray(part, dtype=np.float64)

    def _numbers(self, cells: Array, column: int) -> Array:
        if any(issubclass(kind, str | bytes) for kind in set(map(type, cells))):
            raise TypeError(f"{self.describe(column)} holds text, and must hold numbers.")
        try:
            return cells.astype(np.float64)
        except (TypeError, ValueError) as error:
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
