"""Tell whether the predictors are clearly not normal, or clearly not elliptical."""

import numpy as np

from .._data import Dataset
from .._typing import Array

SAMPLE_ROWS = 500  # a departure that these do not show is not a clear one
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
    Z = sample.Z
    if sample.w.min() < sample.w.max():  # thin the lighter rows, so that the rest count alike
        cutoff = np.quantile(sample.w, 0.9)
        Z = Z[np.random.default_rng(0).random(len(Z)) * cutoff < sample.w]
    if _unevenness(Z) > CLEAR:
        return True
    return assumption == "normal" and abs(_excess_kurtosis(Z)) > CLEAR
