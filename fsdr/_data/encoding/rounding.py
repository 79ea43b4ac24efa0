"""Measure how coarsely columns were rounded, as when they were saved to a file."""

from dataclasses import dataclass

import numpy as np

from ..._core.typing import Array
from ..reading.rows import Rows

FEW_ROWS = 64
MAX_DECIMALS = 12
# A column whose rounding would be more of its variance than this has exact, discrete values.
COARSEST = 2e-3


@dataclass(frozen=True)
class FewRows:
    """Rows from all over a source, which show its precision; adding two merges them."""

    X: Array

    @classmethod
    def of(cls, rows: Rows) -> "FewRows":
        spaced = slice(None, None, 1 + len(rows.w) // FEW_ROWS)
        X = rows.X[spaced].copy()
        if rows.missing is not None:
            X[rows.missing[spaced]] = 0  # which fits any precision
        return cls(X)

    def __add__(self, other: "FewRows") -> "FewRows":
        X = np.vstack([self.X, other.X])
        return FewRows(X[::2] if len(X) > 4 * FEW_ROWS else X)


def rounding_variance(X: Array, variance: Array) -> Array:
    """The variance that rounding to some decimals, digits or float32 added to each column."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = X.astype(np.float32)
        is_single = (single == X).all(axis=0) & (X % 1 != 0).any(axis=0)
        spacing = np.where(is_single, np.spacing(np.abs(single)), np.spacing(np.abs(X)))
        decimals = np.full(X.shape, 99)
        for count in range(MAX_DECIMALS, -1, -1):
            decimals[np.abs(X.round(count) - X) <= spacing] = count
    leading = np.floor(np.log10(np.abs(X), out=np.full(X.shape, -99.0), where=X != 0))
    places = np.minimum(decimals.max(axis=0), (decimals + leading).max(axis=0) - leading)
    of_decimals = np.mean(100.0**-places, axis=0) * decimals.any(axis=0) / 12
    # Arithmetic in float32 rounds a few times.
    noise = of_decimals + is_single * np.square(spacing * is_single).mean(axis=0) / 3
    return noise * (noise < COARSEST * variance)
