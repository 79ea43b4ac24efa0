"""Read the response as numeric columns or as class labels."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from .._core.checks import check_choice
from .._core.typing import Array
from .predictors import Predictors, as_array, is_frame, refuse_lazy, row_slice

MAX_CLASSES = 10_000


def factorize(labels: Array) -> tuple[list[Hashable], Array]:
    """The distinct labels, and each row's position among them."""
    if labels.dtype.kind != "O":
        # Looking rows up among the labels of a few is much quicker than sorting them all.
        distinct = np.unique(labels[:: 1 + len(labels) // 256])
        codes = distinct.searchsorted(labels)
        missed = labels[distinct.take(codes, mode="clip") != labels]
        if len(missed):
            distinct = np.union1d(distinct, missed)
            codes = distinct.searchsorted(labels)
        return distinct.tolist(), codes
    position = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    return list(position), np.fromiter(map(position.__getitem__, labels), np.intp, len(labels))


def _is_missing(label: Any) -> bool:
    differs = label != label  # pandas' NA answers with NA
    return label is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def _has_categorical_type(column: Any) -> bool:
    """Ask before NumPy converts the column, which turns categories of numbers into numbers."""
    kind = getattr(column, "dtype", getattr(column, "type", ""))
    return str(kind).lower().startswith(("categor", "dictionary", "enum", "bool", "str"))


def _holds_labels(column: Any) -> bool:
    head = np.asarray(row_slice(column, 0, 1000))
    if head.dtype.kind != "O":
        return head.dtype.kind in "bUST"
    # One number is enough, so that "n/a" among measurements is an error and not a class.
    kinds = {type(cell) for cell in head if not _is_missing(cell)}
    return bool(kinds) and not any(
        issubclass(kind, Number) or not issubclass(kind, Hashable) for kind in kinds - {bool}
    )


class ResponseColumn:
    """The caller's y, left in its storage until rows are asked for."""

    def __init__(self, y: Any, response: str) -> None:
        check_choice("response", response, ("auto", "numeric", "labels"))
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
        is_vector = len(y.shape) == 1
        self.is_labels = response == "labels" or (
            response == "auto" and is_vector and (is_categorical or _holds_labels(y))
        )
        if self.is_labels and not is_vector:
            raise ValueError(f"Class labels must be one column; y has {y.shape[1]}.")
        self.length = len(y)
        self._labels = y
        if not self.is_labels:
            self.numbers = Predictors(as_array(y, "y")[:, None] if is_vector else y, "y")

    @property
    def kind(self) -> str:
        return "labels" if self.is_labels else f"{self.numbers.width} column(s) of numbers"

    def rows(self, start: int, stop: int) -> Array:
        """Finite float64 columns, or the labels as they were given."""
        if not self.is_labels:
            return self.numbers.finite_rows(start, stop)
        labels = row_slice(self._labels, start, stop)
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
        if any(map(_is_missing, distinct)):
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

    mean: Array
    scale: Array

    def encode(self, y: Array) -> Array:
        return y

    def standardize(self, y: Array) -> Array:
        return (y - self.mean) / self.scale


class Labels:
    """A categorical response: its classes in sorted order, and the weight of each."""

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
