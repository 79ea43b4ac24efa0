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
MIN_UNITS = 10  # with fewer, a variance among units says too little to rest anything on


def check_resamples(n_resamples: Any) -> None:
    check_count("n_resamples", n_resamples, low=2, high=MAX_RESAMPLES)


def evenly_spaced(counts: Array, size: int) -> Array:
    """The rows of `size` evenly spaced observations, among those that the counts stand for."""
    below = counts.cumsum()
    return below.searchsorted((np.arange(size) + 0.5) * (below[-1] / size))


def refits(
    estimator: Any, data: Dataset, q: int, n_resamples: int, seed: int, advance: Advance
) -> Iterator[tuple[Array, Array]]:
    """Batches of weights (B, rows) and orthonormal bases (B, rank, q), of the fits that succeed.

    The bases are in the whitened coordinates of `data`, so that one metric serves them all.
    """
    data.design.check_units(MIN_UNITS, "The bootstrap")
    failures, refit = 0, estimator.resampler(data, q)
    for counts in data.design.resamples(n_resamples, seed):
        directions = refit(counts)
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
