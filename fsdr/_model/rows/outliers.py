"""Bound the influence of rows with a cell that is far from the rest of its column."""

from dataclasses import dataclass

import numpy as np

from ..._core.typing import Array
from ..settings import settings

NAMED_ROWS = 100  # how many of their positions a fit keeps


@dataclass(frozen=True)
class Outlying:
    """How many rows are outlying, and the positions of the first few."""

    count: int
    first: tuple[int, ...]

    @classmethod
    def of(cls, positions: Array) -> "Outlying":
        return cls(len(positions), tuple(positions[:NAMED_ROWS].tolist()))

    def __add__(self, other: "Outlying") -> "Outlying":
        return Outlying(self.count + other.count, (self.first + other.first)[:NAMED_ROWS])


def _codes(cells: Array) -> list[tuple[int, float]]:
    """The columns, given as sorted rows, whose extreme value stands for a missing one."""
    found, n = [], cells.shape[1]
    for end in cells, cells[:, ::-1]:
        # Zero is an amount, as in the area of a garage that is not there.
        is_repeated = (end[:, 0] == end[:, 1]) & (end[:, 0] != end[:, n // 2]) & (end[:, 0] != 0)
        for j in np.flatnonzero(is_repeated):
            others = end[j, end[j] != end[j, 0]]
            is_far = abs(others[0] - end[j, 0]) > settings.code_gap * abs(others[-1] - others[0])
            if is_far and np.count_nonzero(np.diff(others)) + (others[0] != others[-1]) >= 2:
                found.append((int(j), float(end[j, 0])))
    return found


@dataclass(frozen=True)
class Bounds:
    """For each column of X, and then of y if its mean is sought, the range of ordinary values."""

    low: Array
    high: Array

    @classmethod
    def around(cls, X: Array, y: Array | None, n_rows: int = 0) -> "Bounds":
        """From a sample of rows, which may stand for `n_rows`."""
        values = X if y is None else np.concatenate([X, y], axis=1)
        cells, (n, p) = values.T.copy(), X.shape
        cells.sort()
        centre = (cells[:, n // 2] + cells[:, (n - 1) // 2]) / 2
        codes = _codes(cells[:p])
        for j, code in codes:
            cells[j, cells[j] == code] = centre[j]
        cells = np.abs(cells - centre[:, None])
        cells.sort()
        # A quantile of the cells that differ from the median, so that rare dummies are in reach.
        differing = np.count_nonzero(cells, axis=1)
        spread = cells[np.arange(len(cells)), n - 1 - np.ceil(differing / 10).astype(int) % n]
        spread = np.where(spread > 0, spread, np.where(differing, cells[:, -1], 1e300 / n))
        # A cell moves a mean of n by its size over sqrt(n), so the bounds can widen with n.
        reach = spread * max(5, np.sqrt(max(n, n_rows)) / 5)
        reach[p:] = np.maximum(reach[p:], 3 * cells[p:, max(n - 1 - settings.mistyped_rows, 0)])
        if (cells[:, -1] > reach).any():
            excess = np.abs(values - centre) / reach
            for j, code in codes:
                excess[values[:, j] == code, j] = 0
            rank = n - 1 - max(1, int(settings.most_discounted * n))
            reach *= max(1, np.partition(excess.max(axis=1), rank)[rank] * (1 + 1e-12))
        for j, code in codes:
            reach[j] = max(cells[j, -1] * (1 + 1e-12), min(reach[j], abs(code - centre[j]) / 20))
        return cls(centre - reach, centre + reach)

    def among(self, is_number: Array) -> "Bounds":
        """These bounds on the numeric columns, with some on the others that no indicator passes."""
        is_bounded = np.append(is_number, np.ones(len(self.low) - is_number.sum(), bool))
        low, high = np.full(len(is_bounded), -1.0), np.full(len(is_bounded), 2.0)
        low[is_bounded], high[is_bounded] = self.low, self.high
        return Bounds(low, high)

    def apply(self, X: Array, y: Array) -> tuple[Array, Array, Array | None]:
        """X and y with their far cells pulled in, and a factor on each row's weight, if any is."""
        p = X.shape[1]
        cells = X if len(self.low) == p else np.concatenate([X, y], axis=1)
        if self.low.max() <= cells.min() and cells.max() <= self.high.min():
            return X, y, None
        if not ((cells < self.low) | (cells > self.high)).any():
            return X, y, None
        centre, reach = self.low / 2 + self.high / 2, self.high / 2 - self.low / 2
        excess = np.maximum((np.abs(cells - centre) / reach).max(axis=1), 1)
        cells = np.clip(cells, self.low - reach, self.high + reach)
        discount = np.square(np.square(1 / np.minimum(excess, 1e3)))
        return cells[:, :p], y if len(self.low) == p else cells[:, p:], discount
