"""Fill gaps by their conditional means, under a normal model of X that knows nothing of y."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from .moments import Moments
from .whitening import spread

MAX_COLUMNS = 500  # in a wider table, columns are taken as independent and a gap gets the mean
BATCH_CELLS = 1 << 19
# In cells of conditional covariances: the work of one EM step, and of all of them.
STEP_WORK, ALL_WORK = 2e7, 3e8
MAX_STEPS = 60
LEAST_RIDGE = 1e-7
FAR = 10  # a cell this many times the width of a column's middle 90% beyond it may be mistyped


class Batch(NamedTuple):
    """Rows that have the same number k of gaps."""

    rows: Array
    patterns: Array  # (m, k): the distinct sets of missing columns
    pattern_of: Array

    def roots(self, precision: Array) -> Array:
        """For each pattern, R with R'R the covariance of the missing cells given the rest."""
        cells = self.patterns[:, :, None] * len(precision) + self.patterns[:, None]
        return kernels().inverse_root(precision.take(cells))

    def fill(self, Z: Array, pull: Array, roots: Array) -> None:
        """Put in the conditional means. `pull` is Z, zero in its gaps, times the precision."""
        cells, roots = (self.rows[:, None], self.patterns[self.pattern_of]), roots[self.pattern_of]
        Z[cells] = -np.einsum("ijk,ij->ik", roots, np.einsum("ijk,ik->ij", roots, pull[cells]))


def _distinct(missing: Array) -> tuple[Array, Array]:
    packed = np.ascontiguousarray(np.packbits(missing, axis=1))
    keys = packed.view(f"V{packed.shape[1]}" if packed.shape[1] > 1 else np.uint8).ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def _batches(missing: Array) -> Iterator[Batch]:
    counts = np.count_nonzero(missing, axis=1)
    for k in np.unique(counts[counts > 0]).tolist():
        alike, size = np.flatnonzero(counts == k), 1 + BATCH_CELLS // k**2
        for start in range(0, len(alike), size):
            rows = alike[start : start + size]
            first, pattern_of = _distinct(missing[rows])
            yield Batch(rows, missing[rows[first]].nonzero()[1].reshape(-1, k), pattern_of)


def _ridge(precision: Array, n: float) -> Array:
    """A share of what the other columns leave of each, so that exact relations stay exact."""
    return np.maximum(len(precision) / (n + len(precision)) / precision.diagonal(), LEAST_RIDGE)


@dataclass(frozen=True)
class GapModel:
    """The mean and covariance of the encoded columns."""

    mean: Array
    covariance: Array  # only the variances, if the columns are taken as independent
    n: float | None = None  # the rows behind a covariance that still needs its ridge

    @classmethod
    def of_complete(cls, mean: Array, covariance: Array, n: float) -> "GapModel":
        """For the gaps that new rows may have, although the fitted ones had none."""
        if len(mean) > MAX_COLUMNS and covariance.ndim == 2:
            covariance = covariance.diagonal()
        return cls(mean.copy(), covariance.copy(), n)

    @cached_property
    def _scale(self) -> Array:
        return spread(self.mean, self.covariance.diagonal())

    @cached_property
    def _precision(self) -> Array:
        """Of the standardised columns."""
        inverse = 1 / np.where(self._scale > 0, self._scale, np.inf)
        correlation = self.covariance * inverse * inverse[:, None]
        np.fill_diagonal(correlation, 1 + LEAST_RIDGE * bool(self.n))
        precision = np.linalg.inv(correlation)
        if self.n:
            precision = np.linalg.inv(correlation + np.diag(_ridge(precision, self.n)))
        return (precision + precision.T) / 2

    def fill(self, X: Array, missing: Array) -> Array:
        filled = np.where(missing, self.mean, X)
        if self.covariance.ndim == 1:
            return filled
        with np.errstate(over="ignore", invalid="ignore"):  # the survey names such a column
            Z = (filled - self.mean) / np.where(self._scale > 0, self._scale, np.inf)
            pull = Z @ self._precision
            for batch in _batches(missing):
                batch.fill(Z, pull, batch.roots(self._precision))
            return np.where(missing, self.mean + Z * self._scale, X)

    def projected_covariance(self, missing: Array, directions: Array) -> Array:
        """The (n, q, q) covariance of each row's projections, given its observed cells."""
        p, q = directions.shape
        if self.covariance.ndim == 1:
            scaled = directions * np.sqrt(self.covariance)[:, None]
            products = (scaled[:, :, None] * scaled[:, None]).reshape(p, q * q)
            return (missing @ products).reshape(len(missing), q, q)
        result, scaled = np.zeros((len(missing), q, q)), directions * self._scale[:, None]
        for batch in _batches(missing):
            half = batch.roots(self._precision) @ scaled[batch.patterns]
            result[batch.rows] = (half.swapaxes(1, 2) @ half)[batch.pattern_of]
        return result


def _without_far_cells(X: Array, independent: GapModel) -> tuple[Array, Array, Array]:
    """X with NaN for cells that would drag every gap after them, and its means and deviations."""
    last = np.maximum(np.count_nonzero(~np.isnan(X), axis=0) - 1, 0)
    low, high = np.sort(X, axis=0)[[-(-last // 20), last * 19 // 20], np.arange(X.shape[1])]
    reach = np.where(high > low, FAR * (high - low), np.inf)
    is_far = (low - reach > X) | (high + reach < X)
    mean, variance = independent.mean.copy(), independent.covariance.copy()
    if (spoilt := is_far.any(axis=0)).any():
        X = np.where(is_far, np.nan, X)
        mean[spoilt], variance[spoilt] = np.nanmean(X[:, spoilt], 0), np.nanvar(X[:, spoilt], 0)
    return X, mean, spread(mean, variance)


def fit_gap_model(X: Array, w: Array, independent: GapModel) -> GapModel:
    """EM with a ridge, on as many of these shuffled rows as is quick. NaN marks a gap.

    `independent` holds the means and variances of the observed cells. If even a few rows would
    be slow, the columns are taken as independent.
    """
    (X, mean, scale), p = _without_far_cells(X, independent), X.shape[1]
    missing = np.isnan(X) & (scale > 0)
    counts, first = np.count_nonzero(missing, axis=1), _distinct(missing)[0]
    work = counts**2 / 4 + p
    work[first] += counts[first] ** 2 * (1 + counts[first] / 30)
    n = int(work.cumsum().searchsorted(STEP_WORK))
    if n < min(len(X), 2 * p):
        return GapModel(mean, scale**2)
    missing, w = missing[:n], w[:n] / w[:n].sum()
    Z = np.nan_to_num((X[:n] - mean) / np.where(scale > 0, scale, np.inf))
    batches, gappy = list(_batches(missing)), missing.any(axis=0)
    centre, covariance, precision = np.zeros(p), np.eye(p), np.eye(p)
    for _ in range(min(MAX_STEPS, int(ALL_WORK / work[:n].sum()))):
        centred, unexplained = (Z - centre) * ~missing, np.zeros(p * p)
        pull = centred @ precision
        for batch in batches:
            roots = batch.roots(precision)
            batch.fill(centred, pull, roots)
            covariances = roots.swapaxes(1, 2) @ roots
            covariances *= np.bincount(batch.pattern_of, w[batch.rows])[:, None, None]
            cells = batch.patterns[:, :, None] * p + batch.patterns[:, None]
            unexplained += np.bincount(cells.ravel(), covariances.ravel(), p * p)
        moments, before = Moments.of(centred, w), (covariance, precision.diagonal())
        centre = centre + moments.mean
        covariance = moments.scatter + unexplained.reshape(p, p) + np.diag(_ridge(precision, n))
        root = kernels().inverse_root(covariance)
        precision = root.T @ root
        growth = precision.diagonal()[gappy] / before[1][gappy]
        if np.abs(covariance - before[0]).max() < 2e-3 and growth.max(initial=1) < 1.02:
            break
    return GapModel(mean + centre * scale, covariance * scale * scale[:, None])
