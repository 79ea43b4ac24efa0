"""Two factors on a row's weight: less if a cell is far out, and more if its response is rare."""

from dataclasses import dataclass, replace

import numpy as np

from .._core.typing import Array
from .._data import Block

MOST_DISCOUNTED = 0.02  # the largest share of rows that may be treated as outlying
NAMED_ROWS = 100  # how many of their positions a fit keeps
RARE_SHARE = 0.2  # a stratum is rare below this fraction of an equal share


@dataclass(frozen=True)
class Outlying:
    """How many rows lie beyond the fence, and the positions of the first few."""

    count: int
    first: tuple[int, ...]

    def __add__(self, other: "Outlying") -> "Outlying":
        return Outlying(self.count + other.count, (self.first + other.first)[:NAMED_ROWS])


@dataclass(frozen=True)
class Fence:
    """Bounds the influence of rows with a cell that is far from the rest of its column."""

    centre: Array
    reach: Array
    guards_y: bool

    @classmethod
    def around(cls, X: Array, y: Array, guards_y: bool) -> "Fence":
        cells = np.concatenate([X, y], axis=1).T.copy() if guards_y else X.T.copy()
        n = len(X)
        cells.sort()
        centre = (cells[:, n // 2] + cells[:, (n - 1) // 2]) / 2
        cells = np.abs(cells - centre[:, None])
        cells.sort()
        # A quantile of the cells that differ from the median, so that rare dummies are in reach.
        differing = np.count_nonzero(cells, axis=1)
        spread = cells[np.arange(len(cells)), n - 1 - np.ceil(differing / 10).astype(int) % n]
        spread = np.where(spread > 0, spread, np.where(differing, cells[:, -1], np.inf))
        # A cell moves a mean of n by its size over sqrt(n), so the fence can widen with n.
        fence = cls(centre, spread * max(5, np.sqrt(n) / 5), guards_y)
        rank = n - 1 - max(1, int(MOST_DISCOUNTED * n))
        widening = max(1, np.partition(fence._excess(X, y), rank)[rank])
        return replace(fence, reach=fence.reach * widening * (1 + 1e-12))

    def _excess(self, X: Array, y: Array) -> Array:
        cells = np.concatenate([X, y], axis=1) if self.guards_y else X
        return np.ascontiguousarray((np.abs(cells - self.centre) / self.reach).T).max(axis=0)

    def discount(self, X: Array, y: Array) -> Array:
        """A factor on each row's weight: one inside the fence, and falling fast beyond it."""
        return np.square(np.square(1 / np.maximum(self._excess(X, y), 1)))

    def clip(self, X: Array, y: Array) -> tuple[Array, Array]:
        """Pull in cells so far out that their rows weigh nothing, lest they overflow."""
        low, high, p = self.centre - 100 * self.reach, self.centre + 100 * self.reach, X.shape[1]
        return np.clip(X, low[:p], high[:p]), np.clip(y, low[p:], high[p:]) if self.guards_y else y

    def outlying(self, block: Block) -> Outlying:
        positions = block.index[self._excess(block.X, block.y) > 1]
        return Outlying(len(positions), tuple(positions[:NAMED_ROWS].tolist()))


@dataclass(frozen=True)
class Tilt:
    """Lifts rare responses, so that a sample of a large table holds enough of them.

    The strata are the classes, or else y's commonest value and all the others. Weights that
    depend on y alone leave the central subspace as it is.
    """

    factors: Array
    commonest: Array | None = None

    @classmethod
    def lifting(cls, shares: Array, most: float, commonest: Array | None = None) -> "Tilt":
        return cls(np.clip(RARE_SHARE / len(shares) / shares, 1, most), commonest)

    def __call__(self, y: Array) -> Array:
        if self.commonest is None:
            return self.factors[y]
        return self.factors[(y != self.commonest).any(axis=1).astype(np.intp)]
