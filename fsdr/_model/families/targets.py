"""What the index model reads of y: ranks, and features whose means hold the subspace sought."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtri

from ..._backend import kernels
from ..._core.typing import Array
from ..._data import Dataset
from ..._data.encoding.moments import Moments
from ..._data.encoding.whitening import Whitening
from ..settings import settings

MOST_FEATURES = 24
# Slow functions of one ordered response carry more signal than fast ones.
_EMPHASIS = np.array([1, 0.5, 0.7, 0.4, 0.3, 0.2])


@dataclass(frozen=True)
class Ranks:
    """The distribution of one column in the sample: Kaplan and Meier's, if some are censored."""

    levels: Array  # the distinct values that were observed
    below: Array  # the share below each level, and then up to the last
    margin: float  # how near a rank may come to 0 and 1

    @classmethod
    def of(cls, y: Array, w: Array, observed: Array | None = None) -> "Ranks":
        levels, group = np.unique(y, return_inverse=True)
        totals = np.bincount(group, w)
        if observed is None:
            below = totals.cumsum() / totals.sum()
        else:
            events = np.bincount(group, w * observed)
            below = (1 - np.cumprod(1 - events / totals[::-1].cumsum()[::-1]))[events > 0]
            levels = levels[events > 0]
        return cls(levels, np.concatenate([[0], below]), 0.25 / len(y))

    @property
    def shares(self) -> Array:
        return np.diff(self.below)

    def span(self, y: Array) -> tuple[Array, Array]:
        """The shares below each value, and up to it."""
        position = kernels().count_below(self.levels, y)
        is_level = self.levels.take(position, mode="clip") == y
        return self.below[position], self.below[position + is_level]

    def bounded(self, rank: Array) -> Array:
        return np.minimum(np.maximum(rank, self.margin), 1 - self.margin)

    def __call__(self, y: Array) -> Array:
        """Mid-ranks in (0, 1)."""
        low, high = self.span(y)
        return self.bounded((low + high) / 2)


def rank_features(rank: Array, cosines: int) -> Array:
    """The normal score of a rank, then its cosines from slow to fast."""
    angles = rank[:, None] * (np.pi * np.arange(cosines + 1))
    features = np.cos(angles)
    features[:, 0] = ndtri(rank)
    return features


def orthonormalising(columns: Array, w: Array) -> Whitening:
    """Whitens the columns in order, dropping those that add little."""
    moments = Moments.of(columns, w)
    return Whitening.of(moments.mean, moments.scatter / moments.total, tolerance=1e-4)


def class_scores(codes: Array, w: Array, Z: Array, rng: np.random.Generator, most: int) -> Array:
    """Every contrast of a few classes. Of many, those that X tells apart better than chance."""
    totals = np.bincount(codes, w)
    if len(totals) <= most + 1:
        return np.eye(len(totals), len(totals) - 1)

    def canonical(features: Array) -> Array:
        features = orthonormalising(features, w)(features)
        sums = np.column_stack([np.bincount(codes, w * column) for column in features.T])
        means = sums / np.maximum(totals, 1e-300)[:, None]
        _, sizes, axes = np.linalg.svd(means * np.sqrt(totals)[:, None], full_matrices=False)
        shares = np.minimum(np.array([len(totals) - 1, features.shape[1]]) / w.sum(), 1)
        edge = np.sin(min(np.arcsin(np.sqrt(shares)).sum() + 1.5 / w.sum() ** 0.5, np.pi / 2))
        return means @ axes[sizes > edge * w.sum() ** 0.5].T

    located = canonical(Z)[:, :most]
    first, second = np.triu_indices(located.shape[1] if located.shape[1] <= 3 else 0)
    # A class's probability also falls with the square of its distance from the centre.
    scores = np.column_stack([located, located[:, first] * located[:, second]])
    if not located.size:
        scores = canonical(1 / (1 + Z * Z))
    if not scores.size:
        scores = rng.standard_normal((len(totals), 3))
    return scores[:, :most]


@dataclass(frozen=True)
class Targets:
    """Uncorrelated features of y. A subclass for each reading of y supplies the raw ones."""

    whitening: Whitening | None

    def raw(self, y: Array) -> Array:
        raise NotImplementedError

    def __call__(self, y: Array) -> Array:
        return self.raw(y) if self.whitening is None else self.whitening(self.raw(y))

    def whitened(self, y: Array, w: Array) -> Self:
        return replace(self, whitening=orthonormalising(self.raw(y), w))

    @property
    def count(self) -> int:
        assert self.whitening
        return self.whitening.rank

    @property
    def emphasis(self) -> Array:
        """How much each feature should count where they are pooled."""
        return np.ones(self.count)


@dataclass(frozen=True)
class MeanTargets(Targets):
    """y itself, or the leading combinations of very many columns."""

    mixture: Array

    @classmethod
    def of(cls, y: Array, w: Array) -> "MeanTargets":
        return cls(None, _leading_combinations(y, w)).whitened(y, w)

    def raw(self, y: Array) -> Array:
        return y @ self.mixture


@dataclass(frozen=True)
class ClassTargets(Targets):
    scores: Array  # a row for each class

    def raw(self, y: Array) -> Array:
        return self.scores[y]


@dataclass(frozen=True)
class RankTargets(Targets):
    """Smooth functions of one column's rank."""

    ranks: Ranks

    def raw(self, y: Array) -> Array:
        return rank_features(self.ranks(y[:, 0]), cosines=5)

    @property
    def emphasis(self) -> Array:
        return _EMPHASIS[: self.count]


@dataclass(frozen=True)
class CensoredTargets(RankTargets):
    """The same for a time. A censored row gets their means over the later times."""

    def raw(self, y: Array) -> Array:
        passed = np.minimum(self.ranks.span(y[:, 0])[1], 1 - self.ranks.margin)
        turns = np.pi * np.arange(1, 4)
        density = np.exp(-(ndtri(self.ranks.bounded(passed)) ** 2) / 2) / np.sqrt(2 * np.pi)
        later = np.column_stack([density, -np.sin(passed[:, None] * turns) / turns])
        exact = rank_features(self.ranks(y[:, 0]), cosines=3)
        return np.where(y[:, 1:] > 0, exact, later / (1 - passed[:, None]))


@dataclass(frozen=True)
class JointTargets(Targets):
    """Functions of the ranks of several columns, with waves across them."""

    ranks: tuple[Ranks, ...]
    mixture: Array  # from the columns' normal scores to at most MOST_FEATURES combinations
    frequencies: Array

    def raw(self, y: Array) -> Array:
        cosines = 8 // y.shape[1]
        each = np.stack(
            [rank_features(ranks(y[:, j]), cosines) for j, ranks in enumerate(self.ranks)], axis=2
        )
        # The waves see a dependence between the columns that changes with X.
        waves = kernels().waves(each[:, 0], self.frequencies)
        return np.column_stack([each[:, 0] @ self.mixture, each[:, 1:].reshape(len(y), -1), waves])


def _leading_combinations(columns: Array, w: Array) -> Array:
    """Standardises a few columns, and takes the principal components of many."""
    centred = columns - w @ columns / w.sum()
    scale = np.sqrt(w @ centred**2 / w.sum())
    inverse = 1 / np.where(scale > 0, scale, np.inf)
    if len(scale) <= MOST_FEATURES:
        return np.diag(inverse)
    centred *= inverse
    axes = np.linalg.eigh(kernels().gram(centred, centred, w))[1]
    return inverse[:, None] * axes[:, : -MOST_FEATURES - 1 : -1]


def learn_targets(
    kind: str, y: Array, w: Array, Z: Array, is_mean: bool, rng: np.random.Generator
) -> Targets:
    """The features of a response of this kind, learnt from some rows."""
    raw: Targets
    if kind == "labels":
        raw = ClassTargets(None, class_scores(y, w, Z, rng, settings.most_contrasts))
    elif kind == "censored":
        raw = CensoredTargets(None, Ranks.of(y[:, 0], w, y[:, 1]))
    # The mean of a response with two values is all of its distribution.
    elif is_mean and (y.shape[1] > 1 or not ((y == y.min()) | (y == y.max())).all()):
        return MeanTargets.of(y, w)
    elif y.shape[1] == 1:
        raw = RankTargets(None, Ranks.of(y[:, 0], w))
    else:
        ranks = tuple(Ranks.of(column, w) for column in y.T)
        scores = ndtri(np.column_stack([each(y[:, j]) for j, each in enumerate(ranks)]))
        frequencies = rng.standard_normal((min(2 + len(ranks), MOST_FEATURES // 2), len(ranks)))
        mixture = _leading_combinations(scores, w)
        raw = JointTargets(None, ranks, mixture, frequencies / len(ranks) ** 0.5)
    return raw.whitened(y, w)


def targets_of(data: Dataset, targets_mean: bool) -> Array:
    """The (n, k) features of y for the rows of an in-memory table, each scaled by its emphasis."""
    rows, rng = data.whole, np.random.default_rng(0)
    w = rows.w / rows.w.mean()
    targets = learn_targets(data.response.kind, rows.y, w, rows.Z, targets_mean, rng)
    return targets(rows.y) * targets.emphasis
