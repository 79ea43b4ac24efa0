"""Weighted means and covariances that merge across blocks without losing digits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from ..reading import sparse

# NumPy runs its inner loop once for each row, which is slow for rows shorter than this.
SHORT_ROW = 32


def centre(values: Array, mean: Array) -> Array:
    """values - mean, in a new array."""
    if len(mean) >= SHORT_ROW or not values.flags.c_contiguous:
        return values - mean
    centred = mean[None].repeat(len(values), axis=0)
    return np.subtract(values, centred, out=centred)


@dataclass(frozen=True)
class Moments:
    """Total weight, mean and centred sum of squares of some rows; adding two merges them."""

    total: float
    mean: Array
    scatter: Array  # a matrix, or only its diagonal

    @classmethod
    def of(cls, values: Array, weights: Array, diagonal: bool = False) -> "Moments":
        total = float(weights.sum())
        if sparse.is_sparse(values):
            return cls._of_sparse(values, weights, total)
        mean = weights.dot(values) / total
        centred = centre(values, mean)
        # What is left of the mean is its rounding error, which matters when it dwarfs the spread.
        drift = weights.dot(centred) / total
        if diagonal:
            centred *= centred
            return cls(total, mean + drift, weights.dot(centred) - total * drift**2)
        scatter = kernels().gram(centred, centred, weights) - (total * drift)[:, None] * drift
        return cls(total, mean + drift, scatter)

    @classmethod
    def _of_sparse(cls, values: Any, weights: Array, total: float) -> "Moments":
        """The diagonal, from the cells that are stored and the weight of those that are not."""
        columns, (n, p) = values.indices, values.shape
        w, mean = weights.repeat(np.diff(values.indptr)), weights @ values / total
        zeros = (total - np.bincount(columns, w, p)) * (np.bincount(columns, minlength=p) < n)
        centred = values.data - mean[columns]
        drift = (np.bincount(columns, w * centred, p) - zeros * mean) / total
        squares = np.bincount(columns, w * centred**2, p) + zeros * mean**2
        return cls(total, mean + drift, squares - total * drift**2)

    def diagonal(self) -> "Moments":
        is_matrix = self.scatter.ndim == 2
        return Moments(self.total, self.mean, self.scatter.diagonal()) if is_matrix else self

    def __add__(self, other: "Moments") -> "Moments":
        total, gap = self.total + other.total, other.mean - self.mean
        share = other.total / total
        with np.errstate(over="ignore", invalid="ignore"):  # the survey names the column
            product = np.outer if self.scatter.ndim == 2 else np.multiply
            scatter = self.scatter + other.scatter + product(gap * (self.total * share), gap)
        return Moments(total, self.mean + gap * share, scatter)
