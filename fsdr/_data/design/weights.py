"""Decide whether weights count observations or come from a sampling design, and on what scale."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.typing import Array
from ..reading.matrix import WIDE_COLUMNS
from ..reading.rows import DistinctRows, value_codes
from ..sources.table import Source

# Whole weights with a mean up to this may stand for repeated rows, and so keep their scale.
MAX_REPEATS = 100
MAX_WEIGHT_VALUES = 1024
TABLE_CELLS = 1 << 20  # of the rows on which a table of counts is recognised
# If chance would list this many pairs of observations twice, the lack of any shows a tabulation.
EXPECTED_TWINS = 10


@dataclass(frozen=True)
class WeightTotals:
    """What a pass learns of the weights; adding two merges them."""

    n_rows: int
    total: float
    norm: float  # the root of the sum of squares, which itself might overflow
    is_whole: bool
    values: frozenset[float] | None  # the distinct weights, if they are few

    @classmethod
    def of(cls, w: Array) -> "WeightTotals":
        n, first = len(w), float(w[0])
        if not np.count_nonzero(w != first):
            return cls(n, n * first, n**0.5 * first, first.is_integer(), frozenset([first]))
        distinct = np.unique(w)
        values = frozenset(distinct.tolist()) if len(distinct) <= MAX_WEIGHT_VALUES else None
        norm = float(distinct[-1] * np.linalg.norm(w / distinct[-1]))
        return cls(n, float(w.sum()), norm, not (distinct % 1).any(), values)

    def __add__(self, other: "WeightTotals") -> "WeightTotals":
        values = self.values and other.values and self.values | other.values
        return WeightTotals(
            self.n_rows + other.n_rows,
            self.total + other.total,
            math.hypot(self.norm, other.norm),
            self.is_whole and other.is_whole,
            values if values and len(values) <= MAX_WEIGHT_VALUES else None,
        )


class Weights(NamedTuple):
    """How the caller's weights are read."""

    totals: WeightTotals
    kind: str  # "counts" or "sampling"
    unit: float  # they are divided by this
    are_repeats: bool  # whether the fit is then that of repeating each row by its weight

    @property
    def are_given(self) -> bool:
        return self.totals.values != {1.0}


def _share_of_equal_pairs(values: Array) -> float:
    counts, n = np.unique(values, return_counts=True)[1], len(values)
    return float(counts @ (counts - 1)) / max(n * (n - 1), 1)


def _is_tabulated(source: Source) -> bool:
    """Whether no row is listed twice, though rows as discrete as these would repeat by chance."""
    if source.width > WIDE_COLUMNS:  # so many columns make too many cells to tabulate
        return False
    size = max(256, TABLE_CELLS // source.width)
    distinct = source.sum(partial(DistinctRows.of, size))
    X, y, n = distinct.rows.X, distinct.rows.y, len(distinct.codes)
    same_y = _share_of_equal_pairs(value_codes(y, 0))
    if distinct.has_repeats or not same_y:
        return False
    same_X = math.prod(map(_share_of_equal_pairs, X.T))
    same_X = max(same_X, _share_of_equal_pairs(value_codes(X, 0)))
    return n * (n - 1) / 2 * same_X * same_y >= min(n / 8, EXPECTED_TWINS)


def read_weights(source: Source, totals: WeightTotals, kind: str) -> Weights:
    """Resolve `kind`, and choose a unit that takes the scale out of sampling weights."""
    if totals.total == np.inf:
        raise ValueError("sample_weight is too large to add up in float64.")
    if kind == "auto":
        is_table = totals.is_whole and totals.values != {1.0} and _is_tabulated(source)
        kind = "counts" if is_table else "sampling"
    mean = totals.total / totals.n_rows
    if kind == "counts" or (totals.is_whole and mean <= MAX_REPEATS):
        return Weights(totals, kind, 1.0, True)
    if totals.values and mean <= MAX_REPEATS * (least := min(totals.values)):
        multiples = np.array(list(totals.values)) / least
        if np.abs(multiples - multiples.round()).max() < 1e-9:
            return Weights(totals, kind, least, True)
    return Weights(totals, kind, mean, False)
