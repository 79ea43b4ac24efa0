"""A score test that a fit's residuals still depend on X, and the directions that it points to.

Residuals are multiplied by banks of features of X, and summed within buckets of whole independent
units. Under the null the buckets' sums agree only by chance, whatever the design and however hard
the fit searched. Everything is a sum over blocks of rows.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, stdtr

from ..._backend import kernels
from ..._core.typing import Array
from ..._data.reading.rows import scramble
from ..rows.reading import ModelRows, Reading
from ..terms.columns import Columns
from ..terms.products import gram, level_sums, project

BUCKETS = 64
PRODUCT_COLUMNS = 128  # the bank of products uses no more
PRODUCT_CELLS = 1 << 18  # beyond this, it uses fewer buckets
FEW_BUCKETS = 16
INDEX_KNOTS = np.array([-1.5, -0.5, 0.5, 1.5])


class Evidence(NamedTuple):
    pvalue: float  # that no further direction is needed
    curvature_pvalue: float  # that no other function of the indices is needed
    directions: Array  # (p, some) loadings, the most promising first


def buckets_of(units: Array | None, positions: Array) -> Array:
    if units is None:
        return positions % BUCKETS
    return (scramble(units, 0) % np.uint64(BUCKETS)).astype(np.intp)


def _by_bucket(buckets: Array) -> tuple[Array, Array, Array]:
    """Rows in segments of one length, each within a bucket: the rows, a mask, and the buckets.

    These are renumbered, so that those which share one of `FEW_BUCKETS` are neighbours.
    """
    buckets = np.arange(BUCKETS, dtype=np.uint8).reshape(FEW_BUCKETS, -1).T.ravel()[buckets]
    n, counts = len(buckets), np.bincount(buckets, minlength=BUCKETS)
    length = -(-n // BUCKETS)
    owner = np.arange(BUCKETS).repeat(-(-counts // length))
    first = owner.searchsorted(owner)
    offsets = (np.arange(len(owner)) - first)[:, None] * length + np.arange(length)
    starts, order = counts.cumsum() - counts, buckets.argsort(kind="stable")
    return (
        order.take(starts[owner, None] + offsets, mode="clip"),
        offsets < counts[owner, None],
        owner,
    )


def _grams(left: Array, right: Array, w: Array | None, owner: Array, count: int = BUCKETS) -> Array:
    """A Gram matrix for each of `count` buckets, from rows in the segments of `_by_bucket`."""
    is_even = len(owner) == BUCKETS and np.diff(owner).all()
    shape = (size := count if is_even else len(owner)), len(left) // size
    segments = left.reshape(*shape, left.shape[1])
    others = segments if right is left else right.reshape(*shape, right.shape[1])
    sums = gram(segments, others, None if w is None else w.reshape(shape))
    if is_even:
        return sums
    return np.tensordot(1.0 * (owner * count // BUCKETS == np.arange(count)[:, None]), sums, 1)


def _level_sums(columns: Columns, values: Array, w: Array, buckets: Array) -> Array:
    """The weight (1, buckets, levels) and the weighted (c, n) values, in each level and bucket."""
    assert columns.codes is not None
    cells = columns.codes + (buckets % FEW_BUCKETS * columns.n_levels)[:, None]
    size = FEW_BUCKETS * columns.n_levels
    found = (level_sums(values.T, each[:, None], w[None], w[None], size, 0) for each in cells.T)
    sums = sum(np.vstack([totals, mixed[0].T]) for _, totals, mixed in found)
    return np.reshape(sums, (-1, FEW_BUCKETS, columns.n_levels))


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


class ResidualSums(NamedTuple):
    """Each bucket's sums of residuals times features. Those of two blocks add."""

    plain: Array  # (buckets, r, features): 1, the indices' bumps, the rest of Z, columns' curves
    crossed: Array  # (buckets, r, q, rank): each index times the rest of Z
    products: Array  # (r, fewer buckets, d, d) of the rest of Z
    squares: Array  # (r,) of the residuals
    means: Array  # of the plain features, and then of the products, times the total weight
    levels: Array | None  # as `_level_sums` gives them, if some levels are not among X's columns

    @classmethod
    def of(
        cls,
        residuals: Array,
        reading: Reading,
        rows: ModelRows,
        z: Array,
        span: Array,
        buckets: Array,
    ) -> "ResidualSums":
        """From (r, n) residuals, the indices z, and their covariance `span` with the columns."""
        q, r, rank = z.shape[1], len(residuals), reading.matrix.shape[1]
        levels = None
        if reading.layout.n_uncommon:
            leading = residuals[:2]
            values = np.concatenate([leading, *(leading * np.tanh(each / 2) for each in z.T[:2])])
            levels = _level_sums(rows.columns, values, rows.w, buckets)
        segments, mask, owner = _by_bucket(buckets)
        order = segments.ravel()
        z, w = z.T.take(order, axis=1), rows.w[order] * mask.ravel()
        own = project(z.T, None, (span[reading.layout.loadings] * -reading.units).T)
        own += rows.X.take(order, axis=0)
        rest = project(own, None, reading.matrix)
        # Bounded, so that a few rows in the tails cannot decide.
        rest *= (1 + np.einsum("ij,ij->i", rest, rest) / (2 * rank))[:, None] ** -0.5
        bumps = np.exp(-np.square(z[:, None] - INDEX_KNOTS[:, None])).reshape(-1, len(w))
        curves = np.concatenate([np.ones((1, len(w))), bumps]).T
        features = curves, kernels().waves(z.T, 3 * np.eye(q)), rest, own, 1 / (1 + own * own)
        # The first row gives the features' means.
        weighted = np.concatenate([w[None], residuals.take(order, axis=1) * w])
        along, by_row = weighted[1:, None] * np.tanh(z / 2), weighted.T.copy()
        plain = np.concatenate([_grams(by_row, each, None, owner) for each in features], axis=2)
        crossed = _grams(along.reshape(r * q, len(w)).T, rest, None, owner)
        d = min(rank, PRODUCT_COLUMNS)
        count, few = BUCKETS if r * d * d * BUCKETS <= PRODUCT_CELLS else FEW_BUCKETS, rest[:, :d]
        return cls(
            plain[:, 1:],
            crossed.reshape(BUCKETS, r, q, rank),
            np.array([_grams(few, few, each, owner, count) for each in weighted[1:]]),
            residuals**2 @ rows.w,
            np.append(plain[:, 0].sum(axis=0), gram(few, few, w)),
            levels,
        )

    def _level_banks(self) -> list[Array]:
        """(buckets, c, levels) sums, standardised: the first residual's, and then the others."""
        if self.levels is None:
            return []
        weights, sums = self.levels[0].sum(axis=0), self.levels[1:]
        sums = (sums - sums[:, :, :1] * (weights / weights[0])) / np.sqrt(weights + 1e-300)
        sums /= np.sqrt(np.einsum("cbl,cbl->c", sums, sums) + 1e-300)[:, None, None]
        return [bank.swapaxes(0, 1) for bank in (sums[:1], sums[1:]) if bank.size]

    def evidence(self, reading: Reading) -> Evidence:
        r, count, d, _ = self.products.shape
        q, rank = self.crossed.shape[2:]
        p = len(reading.root)
        scale, width = 1 / np.sqrt(self.squares + 1e-300), self.plain.shape[2]
        means, totals = self.means / self.means[0], self.plain[:, :, :1] * scale[:, None]
        plain = self.plain * scale[:, None] - totals * means[:width]
        curves, linear, own = np.split(plain[:, :, 1:], [6 * q, 6 * q + rank], axis=2)
        totals = totals.reshape(count, -1, r).sum(axis=1).T[:, :, None, None]
        products = self.products * scale[:, None, None, None] - totals * means[width:].reshape(d, d)
        crossed = self.crossed * scale[:, None, None]
        banks = [linear[:, :1], linear[:, 1:], crossed, products[0], products[1:].swapaxes(0, 1)]
        banks, of_levels = [bank for bank in banks if bank.size], self._level_banks()
        pvalues = [_agreement(bank) for bank in banks + of_levels]
        # One number's effect among many is best seen on its own. A level has too few rows for that.
        own = own * np.tile(np.arange(p) < reading.layout.n_numbers, 2)
        sums, squares = own.sum(axis=0), np.einsum("brj,brj->rj", own, own)
        used = max(int(np.count_nonzero(self.plain[:, 0, 0])), 2)
        shares = np.minimum(sums * sums / (used * squares + 1e-300), 1 - 1e-12)
        alone = 2 * stdtr(used - 1, -np.sqrt((used - 1) * shares / (1 - shares)))
        pvalues.append(alone.size * alone.min())
        pvalue = min(pvalues) * len(pvalues)
        if not q:  # a trend in y is likelier than anything else, and has two thirds of the level
            pvalue = 3 * min(pvalue, pvalues[0], p * alone[0, :p].min())

        def direction(k: int) -> Array:
            if len(banks) <= k < len(pvalues) - 1:
                assert self.levels is not None
                effects = _leading_axis(of_levels[k - len(banks)]) / np.sqrt(
                    self.levels[0].sum(axis=0) + 1
                )
                return np.append(np.zeros(reading.layout.n_numbers), effects)
            axis = _leading_axis(banks[k]) if k < len(banks) else reading.root[alone.argmin() % p]
            return reading.loadings(reading.matrix[:, : len(axis)] @ axis[:, None])[:, 0]

        # Levels' free loadings can fit y through a folded link, so their own means always race.
        tried = [*np.argsort(pvalues, kind="stable")[:2], *[len(banks)] * bool(of_levels)]
        directions = np.transpose([direction(k) for k in dict.fromkeys(tried)])
        curvature = min(_agreement(curves[:, :1]), _agreement(curves[:, 1:])) * 2 if q else 1.0
        return Evidence(pvalue, curvature, directions)


def _leading_axis(bank: Array) -> Array:
    """The direction along the last axis in which the sum over the buckets is largest."""
    total = bank.sum(axis=0).reshape(-1, bank.shape[-1])
    if len(total) < total.shape[1]:
        return np.linalg.eigh(total @ total.T)[1][:, -1] @ total + 1e-100
    return np.linalg.eigh(total.T @ total)[1][:, -1]
