"""Read pandas, Polars and Arrow data through narwhals, which is imported when first needed."""

import sys
from collections import Counter
from collections.abc import Hashable
from itertools import combinations
from typing import Any

import numpy as np

from ..._core.typing import Array


def _narwhals() -> Any:
    import narwhals.stable.v2

    return narwhals.stable.v2


def _is_from(library: str, data: Any, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return isinstance(data, tuple(getattr(module, kind, ()) for kind in kinds))


def is_frame(data: Any) -> bool:
    return hasattr(type(data), "columns")


def row_slice(data: Any, start: int, stop: int) -> Any:
    if start == 0 and stop >= len(data):
        return data
    return (data.iloc if hasattr(type(data), "iloc") else data)[start:stop]


def as_series(data: Any) -> Any:
    """A narwhals series, or None if `data` is not a column of one of these libraries."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    if isinstance(data, _narwhals().Series):
        return data
    if _is_from("pyarrow", data, "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif _is_from("pandas", data, "Index") or _is_from(
        "pandas.api.extensions", data, "ExtensionArray"
    ):
        data = sys.modules["pandas"].Series(data)
    series = _narwhals().from_native(data, series_only=True, pass_through=True)
    return series if isinstance(series, _narwhals().Series) else None


def declares_categories(dtype: Any) -> bool:
    return isinstance(dtype, _narwhals().Categorical | _narwhals().Enum)


def declares_labels(dtype: Any) -> bool:
    return declares_categories(dtype) or isinstance(dtype, _narwhals().Boolean | _narwhals().String)


def _is_number(dtype: Any) -> bool:
    return dtype.is_numeric() or isinstance(dtype, _narwhals().Boolean)


def cells_of(series: Any) -> Array:
    """The cells of a series or an array, with labels as they are and gaps still gaps."""
    if isinstance(series, np.ndarray):
        return series
    dtype = series.dtype
    # Polars cannot give Int128 to NumPy, and Arrow gives a dictionary's gaps some other value.
    if isinstance(dtype, _narwhals().Int128) or (
        (declares_categories(dtype) or _is_number(dtype)) and series.null_count()
    ):
        return np.fromiter(series.to_list(), object, len(series))
    return series.to_numpy()


def numbers_of(series: Any) -> Array:
    """As `cells_of`, but float64 with NaN for gaps if the column's type is a number."""
    if not _is_number(series.dtype):
        return cells_of(series)
    if not isinstance(series.dtype, _narwhals().Float64):
        series = series.cast(_narwhals().Float64)
    return np.asarray(series.to_numpy(), np.float64)


def distinct_cells(series: Any) -> tuple[Array, Array | slice]:
    """As `numbers_of`, with an index that picks the rows, as pandas can give each text once."""
    if _is_from("pandas", getattr(native := series.to_native(), "dtype", None), "StringDtype"):
        positions, distinct = native.factorize(use_na_sentinel=False)
        return distinct.to_numpy(), positions
    return numbers_of(series), slice(None)


class Frame:
    """A data frame, left in its library's storage."""

    def __init__(self, data: Any, argument: str) -> None:
        nw = _narwhals()
        if _is_from("pyarrow", data, "RecordBatch"):
            data = sys.modules["pyarrow"].table(data)
        try:
            self._frame = nw.from_native(data, eager_only=True)
        except nw.exceptions.DuplicateError:
            _refuse_repeats(getattr(data, "column_names", data.columns), argument)
            raise
        self.labels: tuple[Hashable, ...] = tuple(self._frame.columns)
        _refuse_repeats(self.labels, argument)
        self.shape = self._frame.shape
        self.dtypes = list(self._frame.schema.values())
        kinds = set(map(type, self.dtypes))
        self.is_float32 = kinds == {nw.Float32}
        plain = nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8, nw.UInt8, nw.Boolean
        self.plain = [j for j, dtype in enumerate(self.dtypes) if type(dtype) in plain]
        self.is_numeric = len(self.plain) == len(self.dtypes)

    def numbers(self, start: int, stop: int) -> Array:
        """Rows of the `plain` columns, in one conversion."""
        if self._frame.implementation.is_pandas():  # narwhals would make objects of mixed types
            rows = row_slice(self._frame.to_native(), start, stop)
            rows = rows if self.is_numeric else rows.iloc[:, self.plain]
            return rows.to_numpy(float, na_value=np.nan)
        rows = row_slice(self._frame, start, stop)
        return (rows if self.is_numeric else rows[:, self.plain]).to_numpy()

    def column(self, j: int) -> Any:
        return self._frame.get_column(self.labels[j])


def _refuse_repeats(labels: Any, argument: str) -> None:
    names = list(map(str, labels))
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise ValueError(f"{argument} has more than one column named {repeated!r}.")


def check_aligned(**arguments: Any) -> None:
    """Refuse pandas objects that list the same index labels in different orders."""
    indexes = [
        (name, each.index)
        for name, each in arguments.items()
        if hasattr(type(each), "iloc") and hasattr(each, "index")
    ]
    for (name, first), (other, second) in combinations(indexes, 2):
        if not first.equals(second) and first.isin(second).all() and second.isin(first).all():
            raise ValueError(
                f"{name} and {other} have the same index labels in different orders, and rows are "
                f"paired by position. To pair them by label, pass {other}.loc[{name}.index]; by "
                f"position, {other}.to_numpy()."
            )
