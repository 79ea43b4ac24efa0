"""The family for classes, counts, and shapes that a location and a scale cannot follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._core.typing import Array
from ..._data.sources.table import block_rows
from ..terms.bumps import FIRST_STRENGTHS
from .base import Derivatives, Family, Link, Refit, charge
from .targets import Ranks, orthonormalising, rank_features

_COEFFICIENTS = 150  # shared among the contrasts at 500 rows; a step costs their cube
_MOST_STEPS = 12
_SLICES = 32


@dataclass(frozen=True)
class LogLinear(Family):
    """P(class | z) is proportional to the class's share times exp(contrasts . functions(z)).

    With two classes and a linear link, it is logistic regression.
    """

    contrasts: Array  # (classes, k), orthonormal under the shares
    log_shares: Array

    has_linear_planes = has_known_dispersion = True
    least_strength = 0.03  # keeps the logits finite where the classes are separable

    @staticmethod
    def parts(scores: Array, totals: Array) -> tuple[Array, Array]:
        shares = np.maximum(totals / totals.sum(), 1e-12)
        return orthonormalising(scores, shares)(scores), np.log(shares)

    @property
    def n_functions(self) -> int:
        return self.contrasts.shape[1]

    def most_terms(self, q: int, n: float) -> int:
        return max(3 * q + 8, int(_COEFFICIENTS * min(2, n / 500) ** 0.5) // self.n_functions)

    def first_strengths(self) -> Array:
        return np.tile(FIRST_STRENGTHS / 5, (self.n_functions, 1))

    def encode(self, y: Array) -> Any:
        return self.contrasts.T.take(y, axis=1)

    @cached_property
    def _powers(self) -> Array:
        products = self.contrasts[:, :, None] * self.contrasts[:, None]
        flat = products.reshape(len(products), -1)
        return np.vstack([np.ones(len(flat)), self.contrasts.T, flat.T])

    def derivatives(self, values: Array, y: Any) -> Derivatives:
        (k, n), size = values.shape, block_rows(len(self.contrasts))
        peak, sums = np.empty(n), np.empty((len(self._powers), n))
        for start in range(0, n, size):  # many classes times many rows would not fit in memory
            rows = slice(start, start + size)
            logits = self.contrasts @ values[:, rows]
            logits += self.log_shares[:, None]
            peak[rows] = logits.max(axis=0)
            logits -= peak[rows]
            sums[:, rows] = self._powers @ np.exp(np.maximum(logits, -30, out=logits), out=logits)
        sums[1:] *= 1 / sums[0]
        mean, covariance = sums[1 : 1 + k], sums[1 + k :].reshape(k, k, n)
        covariance -= mean[:, None] * mean
        loss = peak + np.log(sums[0]) - np.einsum("kn,kn->n", y, values)
        return Derivatives(loss, y - mean, covariance)

    def refit(self, link: Link, terms: Array, y: Any, w: Array) -> Refit:
        penalties = link.basis.penalty(link.strengths)

        def evaluate(coef: Array) -> tuple[float, Link, Derivatives]:
            found = self.derivatives(coef @ terms.T, y)
            penalty = np.vdot(penalties @ coef[:, :, None], coef) / 2
            return w @ found.loss + penalty, Link(self, link.basis, coef, link.strengths), found

        objective, link, found = evaluate(link.coef)
        if objective > 0:  # worse than no fit at all
            objective, link, found = evaluate(0 * link.coef)
        for _ in range(_MOST_STEPS):
            hessian, weights = found.hessian(terms, w), w * np.einsum("kkn->n", found.information)
            step, covariances, size = link.newton_step(hessian, (found.score * w) @ terms)
            is_close = size < 5 - 0.03 * objective
            # Far from the maximum the curvature is falling, so a full step is too short.
            for length in (1, 0.4, 0.1, 0.01) if is_close else (1.4, 0.7, 0.3, 0.1, 0.01):
                trial = evaluate(link.coef + length * step)
                if trial[0] <= objective - 0.05 * length * size:
                    objective, link, found = trial
                    break
            if is_close or link is not trial[1]:
                break
        link, dfs = link.relearnt(covariances)
        loss = w @ found.loss + charge(dfs.sum(), w.sum())
        return Refit(link, loss, found, weights, np.einsum("kikj->ij", hessian))


@dataclass(frozen=True)
class SlicedLogLinear(LogLinear):
    """The classes are an ordered y's values, or slices of them that narrow towards the tails.

    The first contrast of a count is the count, so a linear link holds Poisson regression.
    """

    edges: Array  # the largest value of each slice but the last

    has_linear_planes = False

    @classmethod
    def of(cls, ranks: Ranks, is_discrete: bool) -> "SlicedLogLinear":
        cuts = np.floor(_SLICES * np.arcsin(2 * ranks(ranks.levels) - 1) / np.pi)
        ends = np.append(np.flatnonzero(np.diff(cuts)), len(cuts) - 1)
        slices = ends.searchsorted(np.arange(len(cuts)))
        shares = np.bincount(slices, ranks.shares)
        smooth = rank_features(ranks.bounded(shares.cumsum() - shares / 2), cosines=3)
        trend = smooth[:, 0]
        if is_discrete:
            trend = np.bincount(slices, ranks.shares * np.arange(len(cuts))) / shares
        atom = (shares == shares.max()) & (shares > 0.1)  # such as an excess of zeros
        scores = np.column_stack([trend, smooth[:, 0] ** 2, atom, smooth[:, 1:]])
        scores = scores[:, np.flatnonzero(np.ptp(scores, axis=0))[:5]]
        return cls(*cls.parts(scores, shares), ranks.levels[ends[:-1]])

    @property
    def sharing(self) -> list[slice]:
        return [slice(j, j + 1) for j in range(self.n_functions)]

    def encode(self, y: Array) -> Array:
        return super().encode(self.edges.searchsorted(y[:, 0]))
