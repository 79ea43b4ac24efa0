"""A score test that a fit's residuals still depend on X, and the directions that it points to.

Residuals are multiplied by banks of features of X, and summed within buckets of whole independent
units. Under the null the buckets' sums agree only by chance, whatever the design and however hard
the fit searched. Everything is a sum over blocks of rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtr

from ..._core.typing import Array
from ..._data.reading.rows import scramble
from ..terms.products import gram

BUCKETS = 64
PRODUCT_COLUMNS = 128  # the bank of products uses no more
PRODUCT_CELLS = 1 << 18  # beyond this, it uses fewer buckets
INDEX_KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])


class Evidence(NamedTuple):
    pvalue: float  # that no further direction is needed
    curvature_pvalue: float  # that no other function of the indices is needed
    directions: Array  # (rank, some) in whitened coordinates, the most promising first


def buckets_of(units: Array | None, positions: Array) -> Array:
    if units is None:
        return positions % BUCKETS
    return (scramble(units, 0) % np.uint64(BUCKETS)).astype(np.intp)


def _segments(buckets: Array) -> tuple[Array, Array, Array]:
    """Rows in segments of one length, each within a bucket: the rows, a mask, and the buckets."""
    n, counts = len(buckets), np.bincount(buckets, minlength=BUCKETS)
    length = -(-n // BUCKETS)
    owner = np.arange(BUCKETS).repeat(-(-counts // length))
    first = owner.searchsorted(owner)
    offsets = (np.arange(len(owner)) - first)[:, None] * length + np.arange(length)
    starts = counts.cumsum() - counts
    rows = (
        buckets.astype(np.uint8)
        .argsort(kind="stable")
        .take(starts[owner, None] + offsets, mode="clip")
    )
    return rows, offsets < counts[owner, None], owner


def _by_bucket(sums: Array, owner: Array, count: int) -> Array:
    if len(owner) == count and (owner == np.arange(count)).all():
        return sums
    members = 1.0 * (owner % count == np.arange(count)[:, None])
    return (members @ sums.reshape(len(sums), -1)).reshape(count, *sums.shape[1:])


def _agreement(sums: Array) -> float:
    """The p-value of the buckets' summed cross products under random signs, by three moments."""
    sums = sums.reshape(len(sums), -1)
    products = sums @ sums.T
    products.flat[:: len(sums) + 1] = 0
    variance = 2 * np.vdot(products, products)
    if not variance > 0:
        return 1.0
    products /= variance**0.5
    df = 8 / max(8 * np.vdot(products @ products, products), 0.05) ** 2
    return float(chdtrc(df, max(df + products.sum() * (2 * df) ** 0.5, 0)))


@dataclass(frozen=True)
class ResidualSums:
    """Each bucket's sums of residuals times features; adding two merges them."""

    plain: Array  # (buckets, r, features): 1, the indices' bumps, the rest of Z, columns' curves
    crossed: Array  # (buckets, r, q, rank): each index times the rest of Z
    products: Array  # (r, fewer buckets, d, d) of the rest of Z
    squares: Array  # (r,) of the residuals
    means: Array  # of the plain features, and then of the products, times the total weight

    def __add__(self, other: "ResidualSums") -> "ResidualSums":
        return ResidualSums(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    @classmethod
    def of(
        cls, residuals: Array, Z: Array, X: Array, axes: Array, w: Array, buckets: Array
    ) -> "ResidualSums":
        """From (r, n) residuals, and the fit's orthonormal axes (rank, q) in Z."""
        (n, rank), q = Z.shape, axes.shape[1]
        z = Z @ axes
        rest = Z - z @ axes.T
        # Bounded, so that a few rows in the tails cannot decide.
        rest /= np.sqrt(1 + np.einsum("ij,ij->i", rest, rest) / (2 * rank))[:, None]
        gaps = z[:, :, None] - INDEX_KNOTS
        curves = np.concatenate(
            [np.exp(-gaps * gaps).reshape(n, -1), np.cos(3 * z), np.sin(3 * z)], axis=1
        )
        own = X - z @ ((z.T * w) @ X / max(w.sum(), 1e-300)) if q else X
        features = np.concatenate([np.ones((n, 1)), curves, rest, own, 1 / (1 + own * own)], axis=1)
        rows, mask, owner = _segments(buckets)
        weighted = (residuals * w).T[rows] * mask[:, :, None]
        r, d, rest_rows = len(residuals), min(rank, PRODUCT_COLUMNS), rest[rows]
        plain = _by_bucket(gram(weighted, features[rows]), owner, BUCKETS)
        along = weighted[:, :, :, None] * np.tanh(z / 2)[rows][:, :, None]
        crossed = gram(along.reshape(*rows.shape, r * q), rest_rows).reshape(len(rows), r, q, rank)
        count = BUCKETS if r * d * d * BUCKETS <= PRODUCT_CELLS else 16
        leading = rest_rows[:, :, :d]
        products = [
            _by_bucket(gram(leading, leading, weighted[:, :, j]), owner, count) for j in range(r)
        ]
        means = np.concatenate([w @ features, gram(rest[:, :d], rest[:, :d], w).ravel()])
        return cls(
            plain, _by_bucket(crossed, owner, BUCKETS), np.array(products), residuals**2 @ w, means
        )

    def evidence(self, columns: Array) -> Evidence:
        """`columns` (p, rank) gives X's columns from Z."""
        (r, count, d, _), (q, rank), p = self.products.shape, self.crossed.shape[2:], len(columns)
        scale, width = 1 / np.sqrt(self.squares + 1e-300), self.plain.shape[2]
        means, totals = self.means / self.means[0], self.plain[:, :, :1] * scale[:, None]
        plain = self.plain * scale[:, None] - totals * means[:width]
        curves, linear, own = np.split(plain[:, :, 1:], [6 * q, 6 * q + rank], axis=2)
        totals = totals.reshape(-1, count, r).sum(axis=0).T[:, :, None, None]
        products = self.products * scale[:, None, None, None] - totals * means[width:].reshape(d, d)
        crossed = self.crossed * scale[:, None, None]
        banks = [linear[:, :1], linear[:, 1:], crossed, products[0], products[1:].swapaxes(0, 1)]
        banks = [bank for bank in banks if bank.size]
        pvalues = [_agreement(bank) for bank in banks]
        # One column's effect among many is best seen on its own.
        sums, squares = own.sum(axis=0), np.einsum("brj,brj->rj", own, own)
        used = max(int(np.count_nonzero(self.plain[:, 0, 0])), 2)
        shares = np.minimum(sums * sums / (used * squares + 1e-300), 1 - 1e-12)
        alone = 2 * stdtr(used - 1, -np.sqrt((used - 1) * shares / (1 - shares)))
        best = int(alone.argmin())
        pvalues.append(alone.size * alone.min())
        pvalue = min(pvalues) * len(pvalues)
        if not q:  # a trend in y is likelier than anything else, and has two thirds of the level
            pvalue = 3 * min(pvalue, pvalues[0], p * alone[0, :p].min())
        directions = []
        for k in np.argsort(pvalues, kind="stable")[:2]:
            direction = columns[best % p]
            if k < len(banks):
                total = banks[k].sum(axis=0).reshape(-1, banks[k].shape[-1])
                direction = np.zeros(rank)
                direction[: total.shape[1]] = np.linalg.eigh(total.T @ total)[1][:, -1]
            directions.append(direction)
        curvature = min(_agreement(curves[:, :1]), _agreement(curves[:, 1:])) * 2 if q else 1.0
        return Evidence(pvalue, curvature, np.array(directions).T)
