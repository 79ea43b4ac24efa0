"""Refit an estimator on bootstrap resamples, and measure how far its subspaces move."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._core.checks import check_count
from .._core.progress import Advance
from .._core.typing import Array
from .._data import Dataset
from .._estimators.base import Estimate, Estimator
from .._estimators.candidate import CandidateEstimator
from .inputs import with_params

MAX_RESAMPLES = 100_000
MAX_BATCH, BATCH_CELLS = 256, 1 << 19  # resamples, and their counts or directions, at one time
# Drawing rows one by one is faster than a multinomial, unless the weights are this large.
MAX_MEAN_WEIGHT = 16


def check_resamples(n_resamples: Any) -> None:
    check_count("n_resamples", n_resamples, low=2, high=MAX_RESAMPLES)


def draw_counts(data: Dataset, n_resamples: int, seed: int) -> Iterator[Array]:
    """Batches of resamples, each a count for every row of `data.whole`."""
    rng, weights, n, rows = np.random.default_rng(seed), data.whole.w, round(data.n), data.n_rows
    one_by_one = n <= MAX_MEAN_WEIGHT * rows
    row_of = np.arange(rows).repeat(weights.astype(np.intp)) if one_by_one else None
    batch = min(MAX_BATCH, max(1, BATCH_CELLS // max(n if one_by_one else rows, data.rank**2)))
    for start in range(0, n_resamples, batch):
        size = min(batch, n_resamples - start)
        if row_of is None:
            counts = rng.multinomial(n, weights / n, size)
        else:
            cells = row_of[rng.integers(n, size=(size, n))] + rows * np.arange(size)[:, None]
            counts = np.bincount(cells.ravel(), minlength=size * rows).reshape(size, rows)
        yield counts.astype(np.float64)


def refits(
    estimator: Any, data: Dataset, q: int, n_resamples: int, seed: int, advance: Advance
) -> Iterator[tuple[Array, Array]]:
    """Batches of counts (B, rows) and orthonormal bases (B, rank, q), of the fits that succeed.

    The bases are in the whitened coordinates of `data`, so that one metric serves them all.
    """
    failures = 0
    for counts in draw_counts(data, n_resamples, seed):
        directions = estimator.resampled_bases(data, counts, q)
        fitted = directions.any(axis=(1, 2))
        failures += int((~fitted).sum())
        if failures >= n_resamples / 2:
            raise ValueError(
                f"Half of the resamples cannot be fitted: {data.n_rows} distinct rows are too few "
                f"to bootstrap {data.rank} predictors, or nearly all of y is one value."
            )
        advance(len(counts))
        if fitted.any():
            yield counts[fitted], np.linalg.qr(directions[fitted])[0]


def fit_quietly(estimator: Estimator, data: Dataset, **params: Any) -> Estimate:
    """Fit a copy with some arguments changed, and without a progress bar of its own."""
    quiet = {"progress": False} if hasattr(estimator, "progress") else {}
    return with_params(estimator, **quiet, **params).estimate(data)


def fit_all(estimator: CandidateEstimator, data: Dataset) -> Estimate:
    """Every eigenvector."""
    return fit_quietly(estimator, data, n_components=None)


def fit_basis(estimator: Estimator, data: Dataset, q: int) -> Array:
    """Orthonormal directions in whitened coordinates, with the dimension set to q."""
    return np.linalg.qr(fit_quietly(estimator, data, n_components=q).basis)[0]
