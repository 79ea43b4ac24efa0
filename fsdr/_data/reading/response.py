"""Read the response as numeric columns, class labels or censored times."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, ClassVar

import numpy as np

from ..._core.checks import check_choice
from ..._core.typing import Array
from .cells import is_time
from .frames import Frame, as_series, cells_of, check_aligned, declares_categories, declares_labels
from .matrix import InputMatrix, as_array, is_dask, is_frame, refuse_lazy, row_slice
from .rows import factorize as factorize
from .rows import is_missing, missing_labels

MAX_CLASSES = 10_000
FEW_COLUMNS = 8
CENSORED = np.dtype([("event", bool), ("time", np.float64)])
# A Dask frame cannot hold a structured type, so these columns stand for one.
CENSORED_COLUMNS = ("censored: time", "censored: event")


def _check_censored(values: Array, start: int = 0) -> Array:
    """Refuse (time, event) columns that cannot be such."""
    time, event = values.T
    for name, column, is_valid, rule in (
        ("time", time, (time >= 0) & (time < np.inf), "finite and not negative"),
        ("event", event, (event == 0) | (event == 1), "1 or True for a failure, and otherwise 0"),
    ):
        if not is_valid.all():
            row = is_valid.argmin()
            raise ValueError(f"{name} must be {rule}; got {column[row]:g} in row {start + row}.")
    return values


def _censored_frame(time: Any, event: Any) -> Any:
    y = censored(time, event)
    columns = dict(zip(CENSORED_COLUMNS, (y["time"], y["event"]), strict=True))
    return time.to_frame().iloc[:, :0].assign(**columns)


def censored(time: Any, event: Any) -> Any:
    """Make a response of right-censored times, for `FourierSDR`.

    Parameters
    ----------
    time : array-like or Dask collection of shape (n,)
        The time of failure, or the last time at which the row was known not to have failed.
    event : array-like or Dask collection of shape (n,)
        True or 1 where the failure was observed, and False or 0 where the time is censored.

    Returns
    -------
    A structured array with the fields ``event`` and ``time``, as scikit-survival's. For Dask
    arrays it is a Dask array, and for Dask series a Dask frame, which `fit` reads alike.

    Examples
    --------
    >>> import fsdr
    >>> fsdr.censored([5, 8.5], [1, 0]).tolist()
    [(True, 5.0), (False, 8.5)]
    """
    if is_dask(time) and is_dask(event):
        if hasattr(type(time), "chunks") != hasattr(type(event), "chunks"):
            raise TypeError("time and event must both be Dask arrays, or both Dask series.")
        if not hasattr(type(time), "chunks"):
            meta = _censored_frame(time._meta, event._meta)
            return time.map_partitions(_censored_frame, event, meta=meta)
        from dask.array import blockwise

        return blockwise(censored, "i", time, "i", event, "i", meta=np.empty(0, CENSORED))
    check_aligned(time=time, event=event)
    columns = [InputMatrix.of_column(time, "time"), InputMatrix.of_column(event, "event")]
    n, other = (column.length for column in columns)
    if n != other:
        raise ValueError(f"time and event have unequal lengths: {n:,} and {other:,} rows.")
    y = np.empty(n, CENSORED)
    y["time"], y["event"] = _check_censored(np.hstack([each.rows(0, n) for each in columns])).T
    return y


def _holds_labels(column: Any) -> bool:
    if not isinstance(column, np.ndarray):
        if column.dtype.is_numeric() or column.dtype.is_temporal():
            return False
        if declares_labels(column.dtype):
            return True
    if isinstance(column, np.ndarray) and column.dtype.kind != "O":
        return column.dtype.kind in "bUST"
    heads = (cells_of(column[k : k + 1000]) for k in range(0, len(column), 1000))
    cells = next(filter(None, ([c for c in head if not is_missing(c)] for head in heads)), [])
    # One number is enough, so that "n/a" among measurements is an error and not a class.
    return bool(cells) and not any(
        isinstance(cell, Number) or not isinstance(cell, Hashable) or is_time(cell)
        for cell in {type(cell): cell for cell in cells if type(cell) is not bool}.values()
    )


def _as_vector(y: Any) -> Any:
    """A narwhals series or a 1D array, or None if y has several columns."""
    if is_frame(y):
        return Frame(y, "y").column(0) if y.shape[1] == 1 else None
    if (series := as_series(y)) is not None:
        return series
    y = as_array(y, "y")
    if y.ndim not in (1, 2):
        raise ValueError(f"y must be a vector or a 2D table; got shape {y.shape}.")
    return y if y.ndim == 1 else y[:, 0] if y.shape[1] == 1 else None


def _times_and_events(y: Array) -> list[InputMatrix]:
    names = y.dtype.names or ()
    if len(names) != 2 or y.dtype[0].kind != "b" or y.dtype[1].kind not in "iuf":
        raise TypeError(
            "A structured y must hold a boolean event and then a time, as "
            f"fsdr.censored(time, event) does; got {y.dtype}."
        )
    return [InputMatrix.of_column(y[name], "y") for name in names[::-1]]


class ResponseColumn:
    """The caller's y, left in its storage until rows are asked for."""

    def __init__(self, y: Any, response: str) -> None:
        check_choice("response", response, ("auto", "numeric", "labels", "censored"))
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        refuse_lazy(y, "y")
        vector = self._labels = _as_vector(y)
        is_array, is_censored = isinstance(vector, np.ndarray), False
        self._parts = []
        if vector is None:
            self._parts = [InputMatrix(y, "y")]
            is_censored = self._parts[0].columns.labels == CENSORED_COLUMNS
        elif is_array and vector.dtype.names:
            self._parts, is_censored = _times_and_events(vector), True
        if is_censored and response not in ("auto", "censored"):
            raise ValueError(f"y holds censored times, and response is {response!r}.")
        self.kind = "censored" if is_censored else response
        if self.kind == "auto":
            self.kind = "labels" if vector is not None and _holds_labels(vector) else "numeric"
        # Whether neither the caller nor y's type said that it is labels.
        self.is_guess = response == "auto" and self.is_labels
        self.is_guess = self.is_guess and (is_array or not declares_categories(vector.dtype))
        if not self._parts and not self.is_labels:
            self._parts = [InputMatrix.of_column(vector, "y")]
        self.length = self._parts[0].length if self._parts else len(vector)
        self.width = sum(part.width for part in self._parts)
        if self.is_labels and vector is None:
            raise ValueError(f"Class labels must be one column; y has {self.width}.")
        if self.kind == "censored" and self.width != 2:
            raise ValueError("y must hold censored times. Pass fsdr.censored(time, event).")

    @property
    def is_labels(self) -> bool:
        return self.kind == "labels"

    def __str__(self) -> str:
        kinds = {"labels": "labels", "censored": "censored times"}
        return kinds.get(self.kind, f"{self.width} column(s) of numbers")

    def read(self, start: int, stop: int) -> tuple[Array, Array | None]:
        """Float64 columns or the labels as they were given, and which rows lack one, if any."""
        if self.is_labels:
            labels = cells_of(row_slice(self._labels, start, stop))
            return labels, missing_labels(labels)
        if self.kind == "censored":
            columns = np.hstack([part.rows(start, stop) for part in self._parts])
            return _check_censored(columns, start), None
        values = self._parts[0].rows(start, stop)
        missing = self._parts[0].gaps(values, start)
        return values, None if missing is None else np.asarray(missing.any(axis=1))

    def rows(self, start: int, stop: int) -> Array:
        """As `read`, refusing rows that lack a response."""
        values, lacking = self.read(start, stop)
        if lacking is not None:
            row = start + lacking.argmax()
            raise ValueError(f"y holds NaN or a missing label, first in row {row}.")
        return values


@dataclass(frozen=True)
class ClassTotals:
    """The weight of each class; adding two merges them."""

    totals: dict[Hashable, float]

    def __post_init__(self) -> None:
        if len(self.totals) > MAX_CLASSES:
            raise ValueError(
                f"y has more than {MAX_CLASSES:,} classes, which is the limit. If it is a "
                "measurement, pass it as numbers."
            )

    @classmethod
    def of(cls, labels: Array, weights: Array) -> "ClassTotals":
        distinct, codes = factorize(labels)
        return cls(dict(zip(distinct, np.bincount(codes, weights).tolist(), strict=True)))

    def __add__(self, other: "ClassTotals") -> "ClassTotals":
        merged = dict(self.totals)
        for label, total in other.totals.items():
            merged[label] = merged.get(label, 0.0) + total
        return ClassTotals(merged)


@dataclass(frozen=True)
class Numeric:
    """A numeric response: each column's mean and standard deviation."""

    kind: ClassVar[str] = "numeric"
    mean: Array
    scale: Array
    varying: Array | None = None  # the caller's columns that are used, if some are constant
    resembles_censored: bool = False  # whether it is a column of times and one of 0s and 1s

    def encode(self, y: Array) -> Array:
        return y if self.varying is None else y.take(self.varying, axis=1)

    def standardize(self, y: Array) -> Array:
        return (y - self.mean) / self.scale

    def few_columns(self, y: Array) -> Array:
        """A few columns of numbers that describe the caller's y."""
        return self.encode(y)[:, :FEW_COLUMNS].copy()


@dataclass(frozen=True)
class Censored:
    """Right-censored times, as the columns (time, event), with their means and deviations."""

    kind: ClassVar[str] = "censored"
    mean: Array
    scale: Array  # 1 for the event, if nothing is censored

    def encode(self, y: Array) -> Array:
        return y

    def standardize(self, y: Array) -> Array:
        return (y - self.mean) / self.scale

    def few_columns(self, y: Array) -> Array:
        return y.copy()


class Labels:
    """A categorical response: its classes in sorted order, and the weight of each."""

    kind: ClassVar[str] = "labels"

    def __init__(self, totals: dict[Any, float]) -> None:
        self.classes: Sequence[Any]
        try:
            self.classes = sorted(totals)
        except TypeError:
            self.classes = sorted(totals, key=repr)
        self.totals = np.array([totals[label] for label in self.classes])
        self._codes = {label: code for code, label in enumerate(self.classes)}

    def encode(self, y: Array) -> Array:
        distinct, codes = factorize(y)
        try:
            return np.array([self._codes[label] for label in distinct], dtype=np.intp)[codes]
        except KeyError as error:
            raise ValueError(f"y holds the class {error}, which an earlier pass did not.") from None

    def standardize(self, y: Array) -> Array:
        """One centred indicator column for each class."""
        indicators = np.tile(-self.totals / self.totals.sum(), (len(y), 1))
        indicators[np.arange(len(y)), y] += 1
        return indicators

    def few_columns(self, y: Array) -> Array:
        codes = self.encode(y)
        if len(self.totals) > FEW_COLUMNS:
            return np.cos(codes[:, None] * np.arange(1.0, FEW_COLUMNS + 1))
        return np.eye(len(self.totals))[codes]


Response = Numeric | Labels | Censored
