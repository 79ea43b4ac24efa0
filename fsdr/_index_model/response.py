"""Encodings of y that depend on its ranks or classes alone, learnt from the sample."""

import numpy as np
from scipy.special import ndtri

from .._backend import kernels
from .._core.typing import Array
from .sample import Sample

MOST_FEATURES = 24


class Ranks:
    """Maps any value of one column to its mid-rank in (0, 1) among the sample's."""

    def __init__(self, y: Array, w: Array) -> None:
        self.levels, group = np.unique(y, return_inverse=True)
        self.shares = np.bincount(group, w) / w.sum()
        self._below = np.concatenate([[0], np.cumsum(self.shares)])
        self._margin = 0.25 / len(y)

    def __call__(self, y: Array) -> Array:
        position = self.levels.searchsorted(y)
        is_level = self.levels[np.minimum(position, len(self.levels) - 1)] == y
        rank = (self._below[position] + self._below[position + is_level]) / 2
        return np.minimum(np.maximum(rank, self._margin), 1 - self._margin)


def rank_features(rank: Array, cosines: int) -> Array:
    """The normal score of a rank, then its cosines from slow to fast."""
    return np.column_stack(
        [ndtri(rank), np.cos(rank[:, None] * (np.pi * np.arange(1, cosines + 1)))]
    )


def orthonormaliser(columns: Array, w: Array) -> tuple[Array, Array]:
    """The mean and the matrix that whiten `columns` in order, dropping those that add little."""
    mean = w @ columns / w.sum()
    centred = columns - mean
    covariance = kernels().gram(centred, centred, w) / w.sum()
    matrix, left = np.eye(len(mean)), covariance.copy()
    kept = []
    for j in range(len(mean)):
        if left[j, j] > 1e-4 * covariance[j, j] + 1e-20:
            kept.append(j)
            pivot = left[j] / left[j, j]
            matrix[:, j + 1 :] -= matrix[:, j, None] * pivot[j + 1 :]
            matrix[:, j] /= np.sqrt(left[j, j])
            left -= left[:, j, None] * pivot
    return mean, matrix[:, kept]


class Response:
    """Uncorrelated features of y whose conditional means hold the subspace that is sought."""

    def __init__(self, sample: Sample, is_mean: bool, rng: np.random.Generator) -> None:
        y, w = sample.y, sample.w
        self.is_labels = y.ndim == 1
        self.ranks = [] if self.is_labels else [Ranks(column, w) for column in y.T]
        self.largest_tie = self.ranks[0].shares.max() if self.ranks else 1.0
        # The mean of a response with two values is all of its distribution.
        self.is_mean = is_mean and not self.is_labels
        self.is_mean &= [len(ranks.levels) for ranks in self.ranks] != [2]
        if self.is_labels:
            classes = int(y.max()) + 1
            self._mixture = (
                np.eye(classes, classes - 1)
                if classes <= MOST_FEATURES
                else rng.standard_normal((classes, MOST_FEATURES))
            )
        elif self.is_mean:
            self._scale = np.sqrt(w @ (y - w @ y / w.sum()) ** 2 / w.sum())
            self._scale[self._scale == 0] = 1
        else:
            self._mixture = rng.standard_normal((MOST_FEATURES // 2, y.shape[1]))
        self._mean, self._matrix = orthonormaliser(self._raw(y), w)
        # Slow functions of one ordered response carry more signal than fast ones.
        self.emphasis = np.ones(self._matrix.shape[1])
        if len(self.ranks) == 1:
            self.emphasis = np.array([1, 0.5, 0.7, 0.4, 0.3, 0.2])[: len(self.emphasis)]

    def _raw(self, y: Array) -> Array:
        if self.is_labels:
            return self._mixture[y]
        if self.is_mean:
            return y / self._scale
        if y.shape[1] == 1:
            return rank_features(self.ranks[0](y[:, 0]), cosines=5)
        cosines = 8 // y.shape[1]
        each = np.stack(
            [rank_features(ranks(y[:, j]), cosines) for j, ranks in enumerate(self.ranks)], axis=2
        )
        # Waves across the columns see a dependence between them that changes with X.
        frequencies = self._mixture[: 2 + y.shape[1]] / np.sqrt(y.shape[1])
        return np.column_stack([each.reshape(len(y), -1), kernels().waves(each[:, 0], frequencies)])

    def features(self, y: Array) -> Array:
        return (self._raw(y) - self._mean) @ self._matrix
