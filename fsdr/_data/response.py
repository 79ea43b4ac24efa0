"""Read the response as numeric columns, class labels or censored times."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any, ClassVar

import numpy as np

from .._core.checks import check_choice
from .._core.typing import Array
from .predictors import Predictors, as_array, is_dask, is_frame, refuse_lazy, row_slice
from .rows import factorize as factorize
from .rows import is_missing

MAX_CLASSES = 10_000
FEW_COLUMNS = 8
CENSORED = np.dtype([("event", bool), ("time", np.float64)])
# A Dask frame cannot hold a structured type, so these columns stand for one.
CENSORED_COLUMNS = ["censored: time", "censored: event"]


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
    columns = [Predictors.of_column(time, "time"), Predictors.of_column(event, "event")]
    n, other = (column.length for column in columns)
    if n != other:
        raise ValueError(f"time and event have unequal lengths: {n:,} and {other:,} rows.")
    y = np.empty(n, CENSORED)
    y["time"], y["event"] = _check_censored(np.hstack([each.rows(0, n) for each in columns])).T
    return y


def _is_censored(y: Any) -> bool:
    if is_frame(y):
        return y.shape[1] == 2 and [each for each in y.columns if type(each) is str] == (
            CENSORED_COLUMNS
        )
    return isinstance(y, np.ndarray) and y.dtype.names is not None


def _has_categorical_type(column: Any) -> bool:
    """Ask before NumPy converts the column, which turns categories of numbers into numbers."""
    kind = getattr(column, "dtype", getattr(column, "type", ""))
    return str(kind).lower().startswith(("categor", "dictionary", "enum", "bool", "str"))


def _holds_labels(column: Any) -> bool:
    head = np.asarray(row_slice(column, 0, 1000))
    if head.dtype.kind != "O":
        return head.dtype.kind in "bUST"
    # One number is enough, so that "n/a" among measurements is an error and not a class.
    kinds = {type(cell) for cell in head if not is_missing(cell)}
    return bool(kinds) and not any(
        issubclass(kind, Number) or not issubclass(kind, Hashable) for kind in kinds - {bool}
    )


class ResponseColumn:
    """The caller's y, left in its storage until rows are asked for."""

    def __init__(self, y: Any, response: str) -> None:
        check_choice("response", response, ("auto", "numeric", "labels", "censored"))
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        refuse_lazy(y, "y")
        if is_frame(y) and y.shape[1] == 1:
            y = y.iloc[:, 0] if hasattr(y, "iloc") else y[:, 0] if hasattr(y, "dtypes") else y[0]
        is_categorical = type(y) is not np.ndarray and _has_categorical_type(y)
        if not is_frame(y) and not hasattr(y, "to_frame"):
            y = as_array(y, "y")
            if y.ndim not in (1, 2):
                raise ValueError(f"y must be a vector or a 2D table; got shape {y.shape}.")
            if y.shape[1:] == (1,):
                y = y[:, 0]
        self.length, self._data, is_vector = len(y), y, len(y.shape) == 1
        if _is_censored(y):
            if response not in ("auto", "censored"):
                raise ValueError(f"y holds censored times, and response is {response!r}.")
            response = "censored"
        elif response == "auto":
            is_labels = is_vector and (is_categorical or _holds_labels(y))
            response = "labels" if is_labels else "numeric"
        self.kind, self.width = response, 1
        if response == "censored" and _is_censored(y) and is_vector:
            fields = [y.dtype[name] for name in y.dtype.names]
            if len(fields) != 2 or fields[0].kind != "b" or fields[1].kind not in "iuf":
                raise TypeError(
                    "A structured y must hold a boolean event and then a time, as "
                    f"fsdr.censored(time, event) does; got {y.dtype}."
                )
            self._parts = [Predictors(y[name][:, None], "y") for name in y.dtype.names[::-1]]
        elif response != "labels":
            self._parts = [Predictors.of_column(y, "y") if is_vector else Predictors(y, "y")]
        elif not is_vector:
            raise ValueError(f"Class labels must be one column; y has {y.shape[1]}.")
        if response != "labels":
            self.width = sum(part.width for part in self._parts)
        if response == "censored" and self.width != 2:
            raise ValueError("y must hold censored times. Pass fsdr.censored(time, event).")

    @property
    def is_labels(self) -> bool:
        return self.kind == "labels"

    def __str__(self) -> str:
        kinds = {"labels": "labels", "censored": "censored times"}
        return kinds.get(self.kind, f"{self.width} column(s) of numbers")

    def rows(self, start: int, stop: int) -> Array:
        """Finite float64 columns, or the labels as they were given."""
        if self.kind == "numeric":
            return self._parts[0].finite_rows(start, stop)
        if self.kind == "censored":
            return _check_censored(np.hstack([p.rows(start, stop) for p in self._parts]), start)
        labels = row_slice(self._data, start, stop)
        if hasattr(labels, "factorize"):  # or pandas would build a string for every row
            codes, distinct = labels.factorize(use_na_sentinel=False)
            return np.asarray(distinct)[codes]
        return np.asarray(labels)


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
        if any(map(is_missing, distinct)):
            raise ValueError("y holds NaN or a missing label. Drop those rows.")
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
