"""The score test that some columns say nothing more about y than the others do.

With the columns taken out of the indices, what is left of y should not correlate with what is left
of those columns. The test looks in three places: along the link's gradient, at the residuals
alone, and at the residuals against a bounded square of each column. It first projects out every
way in which B could move, so the error of B does not reach it and B need not be refitted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincc

from .._backend import kernels
from .._core.linalg import complement
from .._core.typing import Array
from .._data import Block, Dataset
from .._index_model.response import Response
from .._index_model.sample import Sample
from .._index_model.smoother import FIRST_STRENGTHS, Basis, Features, solve_root

# A light penalty, since smoothing bias left in the residuals would make the test timid.
STRENGTHS = FIRST_STRENGTHS / 10
# Smoothing shrinks a row's score by a power of 1 - leverage, found by simulating the level.
LEVERAGE_POWER = 0.7


class Outcome(NamedTuple):
    statistic: float
    df: int
    pvalue: float


@dataclass(frozen=True)
class _Hypothesis:
    """All that a block of rows needs for one test. Directions are columns in the sample's Z."""

    response: Response
    canonical: Array  # the combinations of y's features to look at
    B: Array  # the indices, without the tested columns
    others: Array  # the rest of the untested columns
    tested: Array
    basis: Basis

    def _read(self, Z: Array, y: Array) -> tuple[Features, Array]:
        x = Z @ self.tested
        T = self.response.features(y) @ self.canonical
        return self.basis.at(Z @ self.B), np.column_stack([T, Z @ self.others, x, 1 / (1 + x * x)])

    def smoothing_sums(self, Z: Array, y: Array, w: Array, _: Array) -> tuple[Array, Array]:
        features, columns = self._read(Z, y)
        F = features.values
        return kernels().gram(F, F, w), kernels().gram(F, columns, w)

    def score_sums(
        self, root: Array, coef: Array, Z: Array, y: Array, w: Array, factor: Array
    ) -> tuple[Any, ...]:
        """The scores' information, sum and sum of squares; those that move B come first."""
        (features, columns), k = self._read(Z, y), self.canonical.shape[1]
        left = columns - features.values @ coef
        residuals, others, tested = np.split(left, [k, k + self.others.shape[1]], axis=1)
        linear = tested[:, : self.tested.shape[1]]
        slopes, information, scores = features.slopes(coef[:, :k]), 0.0, 0.0
        for j in range(k):
            along = [slope[:, None] * part for part in (others, linear) for slope in slopes[:, j]]
            design = np.column_stack(along + [tested * (i == j) for i in range(k)])
            information += kernels().gram(design, design, w)
            scores += design * residuals[:, j, None]
        leverage = np.minimum(w * np.square(features.values @ root.T).sum(axis=1), 0.9)
        squares = kernels().gram(scores, scores, w * factor / (1 - leverage) ** LEVERAGE_POWER)
        return information, w @ scores, squares


def _on_block(function: Callable[..., Any], sample: Sample, block: Block) -> Any:
    return function(*sample.read(block))


class ScoreTest:
    """Tests of groups of columns, given directions B that miss none of the subspace."""

    def __init__(self, data: Dataset, sample: Sample, response: Response, B: Array) -> None:
        self.data, self.sample, self.response, self.B = data, sample, response, B
        T = response.features(sample.y)
        self.canonical = np.eye(T.shape[1])[:, : 3 if len(response.ranks) == 1 else None]
        if B.size:  # the features of y that the indices explain best, scaled by their noise
            left = self._basis(B).at(sample.Z @ B).residuals(T, sample.w)
            noise, axes = np.linalg.eigh(kernels().gram(left, left, sample.w) / sample.n)
            self.canonical = (axes / np.sqrt(noise + 0.01))[:, : B.shape[1] + 1]

    def _basis(self, B: Array) -> Basis:
        return Basis(self.sample.Z @ B, self.sample.n, np.ones(B.shape[1]))

    def _sum(self, function: Callable[..., Any], width: int) -> Any:
        sample = self.sample
        if sample.is_complete:
            return function(sample.Z, sample.y, sample.w, sample.w)
        return self.data.sum(partial(_on_block, function, sample.part(slice(0))), width)

    def _hypothesis(self, columns: Sequence[int], dropped: Sequence[int]) -> _Hypothesis:
        kept = self.sample.whitening.kept
        remaining = complement(self.sample.loadings[np.isin(kept, [*columns, *dropped])].T)
        axes = remaining @ np.linalg.svd(remaining.T @ self.B)[0]
        B, others = np.split(axes, [self.B.shape[1]], axis=1)
        if B.shape == self.B.shape and B.size:  # turned back to lie along the fitted directions
            turn, _, back = np.linalg.svd(B.T @ self.B)
            B = B @ turn @ back
        tested = self.sample.columns[np.isin(kept, columns)].T
        return _Hypothesis(self.response, self.canonical, B, others, tested, self._basis(B))

    def __call__(self, columns: Sequence[int], dropped: Sequence[int] = ()) -> Outcome:
        """Test `columns`, given all the others but the `dropped` ones."""
        hypothesis = self._hypothesis(columns, dropped)
        if not hypothesis.tested.size:
            return Outcome(0.0, 0, 1.0)
        basis, moving = hypothesis.basis, hypothesis.B.shape[1] * hypothesis.others.shape[1]
        gram, cross = self._sum(hypothesis.smoothing_sums, len(basis))
        root = solve_root(gram + basis.penalty(STRENGTHS))
        score_sums = partial(hypothesis.score_sums, root, root.T @ (root @ cross))
        information, total, squares = self._sum(score_sums, len(basis) + moving)

        own = information[:moving, :moving] + np.eye(moving)
        explained = np.linalg.solve(own, information[:moving, moving:])
        correction = np.concatenate([-explained, np.eye(explained.shape[1])])
        # Parts that repeat others, as a dummy's square does, have no variance of their own.
        variance = correction.T @ squares @ correction
        scale = 1 / np.sqrt(variance.diagonal() + 1e-300)
        values, vectors = np.linalg.eigh(variance * scale * scale[:, None])
        distinct = values > 1e-3
        parts = (total @ correction * scale) @ vectors[:, distinct]
        statistic, df = float(parts**2 @ (1 / values[distinct])), int(distinct.sum())
        # A sum standardised by its own squares is at most n, and follows Hotelling's law.
        n = max(gram[0, 0], df + 1)
        pvalue = betaincc(df / 2, (n - df) / 2, min(statistic / n, 1 - 1e-12)) if df else 1
        return Outcome(statistic, df, float(pvalue))
