"""Tell whether the predictors are clearly not normal, or clearly not elliptical."""

import numpy as np

from .._data import Dataset
from .._typing import Array

SAMPLE_ROWS = 500  # a departure that these do not show is not a clear one
FEW_ROWS = 50  # predictors that keep repeating this many rows are discrete
CLEAR = 5  # standard errors


def _unevenness(Z: Array) -> float:
    """The larger z-score of the third and fourth spherical harmonics of the rows' directions."""
    lengths, p = np.linalg.norm(Z, axis=1, keepdims=True), Z.shape[1]
    directions = Z / np.where(lengths > 0, lengths, 1)
    cosines = (directions @ directions.T)[~np.tri(len(Z), dtype=bool)]
    squares = cosines**2
    third = cosines * (squares - 3 / (p + 2))
    fourth = squares * (squares - 6 / (p + 4)) + 3 / ((p + 2) * (p + 4))
    return max(terms.sum() / (np.linalg.norm(terms) or 1) for terms in (third, fourth))


def _excess_kurtosis(Z: Array) -> float:
    """Mardia's z-score."""
    n, p = Z.shape
    squares = (Z * Z).sum(axis=1)
    kurtosis = p * p * (squares**2).mean() / squares.mean() ** 2
    return float((kurtosis - p * (p + 2) * (n - 1) / (n + 1)) / np.sqrt(8 * p * (p + 2) / n))


def breaks_assumption(data: Dataset, assumption: str | None) -> bool:
    """`assumption` is "normal", "elliptical" or None."""
    if assumption is None:
        return False
    sample = data.sample(SAMPLE_ROWS)
    _, first, copy_of = np.unique(sample.X, axis=0, return_index=True, return_inverse=True)
    if len(first) <= FEW_ROWS and sample.w.sum() > 10 * len(first):
        return True
    # Merge copies and thin the lighter rows, so that the rest are independent and count alike.
    weights = np.bincount(copy_of.ravel(), sample.w)
    chances = weights / np.quantile(weights, 0.9)
    Z = sample.Z[first[np.random.default_rng(0).random(len(first)) < chances]]
    if _unevenness(Z) > CLEAR:
        return True
    return assumption == "normal" and abs(_excess_kurtosis(Z)) > CLEAR
