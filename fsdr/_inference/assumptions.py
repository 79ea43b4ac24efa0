"""Tell whether the predictors are clearly not normal, or clearly not elliptical."""

import numpy as np

from .._core.typing import Array
from .._data import Dataset

SAMPLE_ROWS, MAX_SAMPLE_ROWS = 500, 3_000  # a departure that these do not show is not a clear one
FEW_ROWS = 50  # predictors that keep repeating this many rows are discrete
CLEAR = 5  # standard errors


def _unevenness(Z: Array) -> float:
    """The larger z-score of the third and fourth spherical harmonics of the rows' directions."""
    lengths = np.linalg.norm(Z, axis=1, keepdims=True)
    directions = Z / np.where(lengths > 0, lengths, 1)
    cosines = (directions @ directions.T)[~np.tri(len(Z), dtype=bool)]
    # Whitening fixes the cosines' mean and variance, so those must not count as evidence.
    cosines -= cosines.mean()
    squares = cosines**2
    p = max(Z.shape[1], 1 / squares.mean())
    third = cosines * (squares - 3 / (p + 2))
    fourth = squares * (squares - 6 / (p + 4)) + 3 / ((p + 2) * (p + 4))
    return max(terms.sum() / (np.linalg.norm(terms) or 1) for terms in (third, fourth))


def _has_other_tails(Z: Array) -> bool:
    """Mardia's kurtosis: whether |z|^2 varies clearly more or less than normal rows' would."""
    n, p = Z.shape
    squares = (Z * Z).sum(axis=1)
    found, expected = p * p * squares.var() / squares.mean() ** 2, 2 * p * (1 - p / n)
    return bool(abs(found - expected) > max(CLEAR * np.sqrt(8 * p * (p + 2) / n), 0.8 * p))


def breaks_assumption(data: Dataset, assumption: str | None) -> bool:
    """`assumption` is "normal", "elliptical" or None."""
    if assumption is None:
        return False
    sample = data.sample(min(max(SAMPLE_ROWS, 3 * data.rank), MAX_SAMPLE_ROWS))
    _, first, copy_of = np.unique(sample.X, axis=0, return_index=True, return_inverse=True)
    if len(first) <= FEW_ROWS and sample.w.sum() > 10 * len(first):
        return True
    # Keep a row of each unit, merge copies and thin the lighter rows, so that the rest are
    # independent and count alike.
    weights = np.bincount(copy_of.ravel(), sample.w)
    chances = weights / np.quantile(weights, 0.9)
    rows = first[np.random.default_rng(0).random(len(first)) < chances]
    if sample.units is not None:
        rows = np.random.default_rng(0).permutation(rows)
        rows = rows[np.unique(sample.units[rows], return_index=True)[1]]
    Z = sample.Z[rows]
    if len(Z) <= data.rank + 2:
        return False
    Z = np.linalg.qr(Z - Z.mean(axis=0))[0] * np.sqrt(len(Z))  # whitened among themselves
    if _unevenness(Z) > CLEAR:
        return True
    return assumption == "normal" and _has_other_tails(Z)
