"""Sums of row scores, and their covariance over the design's units."""

from dataclasses import dataclass

import numpy as np

from .._backend import kernels
from .._core.typing import Array
from .dataset import Block
from .reading.rows import scramble

BUCKETS = 4096  # more units than this share buckets, which adds 2% of noise to a variance


def sum_by(keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct keys, and the sum of each one's rows of `values`."""
    ordered = keys.argsort(kind="stable")
    distinct, starts = np.unique(keys[ordered], return_index=True)
    return distinct, np.add.reduceat(values[ordered], starts)


@dataclass(frozen=True)
class ScoreSums:
    """The weighted sum of some row scores, and its sandwich covariance; adding two merges them.

    ``data.sum(lambda block: ScoreSums.of(block, scores(block))).covariance()``
    """

    sums: Array  # of the weighted scores, and last of the weights
    parts: Array  # the same for each unit; or, for independent rows, their sum of squares
    units: Array | None  # the label of each part; None for independent rows
    is_bucketed: bool = False

    @classmethod
    def of(cls, block: Block, scores: Array, is_diagonal: bool = False) -> "ScoreSums":
        """From (n, m) scores that have not been multiplied by the weights.

        `is_diagonal` keeps only what `null_variances` needs.
        """
        scores = np.column_stack([scores, np.ones(len(scores))])
        sums, units = block.w @ scores, block.units_with_copies
        if units is None and is_diagonal:
            return cls(sums, block.variance_weights @ (scores * scores), None)
        if units is None:
            return cls(sums, kernels().gram(scores, scores, block.variance_weights), None)
        units, parts = sum_by(units, scores * block.w[:, None])
        return cls(sums, parts, units)._bounded()

    def _bounded(self, is_forced: bool = False) -> "ScoreSums":
        assert self.units is not None
        if self.is_bucketed or (len(self.units) <= BUCKETS and not is_forced):
            return self
        # Random signs make the products of different units in one bucket cancel on average.
        codes = scramble(self.units, 1)
        signs = 1 - 2.0 * (codes >> np.uint64(63))
        buckets, parts = sum_by(codes % np.uint64(BUCKETS), self.parts * signs[:, None])
        return ScoreSums(self.sums, parts, buckets, True)

    def __add__(self, other: "ScoreSums") -> "ScoreSums":
        if self.units is None:
            return ScoreSums(self.sums + other.sums, self.parts + other.parts, None)
        is_bucketed = self.is_bucketed or other.is_bucketed
        both = self._bounded(is_bucketed), other._bounded(is_bucketed)
        units, parts = sum_by(
            np.concatenate([each.units for each in both]), np.vstack([each.parts for each in both])
        )
        return ScoreSums(self.sums + other.sums, parts, units, is_bucketed)._bounded()

    @property
    def total(self) -> Array:
        return self.sums[:-1]

    @property
    def df(self) -> float:
        """The degrees of freedom of the covariance: infinite for independent rows."""
        return np.inf if self.units is None else len(self.units) - 1

    def covariance(self, centred: bool = True) -> Array:
        """Of `total`: about the scores' mean, or about zero as a null hypothesis says."""
        mean = self.total / self.sums[-1] * centred
        if self.units is None:
            squares = self.parts[:-1] - np.outer(mean, self.parts[-1])
            return squares[:, :-1] - np.outer(squares[:, -1], mean)
        parts = self.parts[:, :-1] - np.outer(self.parts[:, -1], mean)
        return parts.T @ parts * (1 + centred / max(self.df, 1))

    def null_variances(self) -> Array:
        """Of each entry of `total`, about zero."""
        return (self.parts if self.units is None else (self.parts**2).sum(axis=0))[:-1]

    def effective_units(self, combinations: Array) -> Array:
        """How many equal units would give each combination's variance as precisely."""
        squares = (self.parts[:, :-1] @ combinations) ** 2
        return 3 * squares.sum(axis=0) ** 2 / ((squares * squares).sum(axis=0) + 1e-300)
