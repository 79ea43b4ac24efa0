"""Shrink each direction's loadings under a prior that is learnt from them.

The candidate priors are mixtures of zero and a normal, from sparse to dense and from narrow to
wide, and they are averaged by how well they explain the loadings. Expectation propagation stands a
normal factor in for that prior on each loading, which handles correlated predictors. The levels of
a large factor have a prior of their own, as have the columns that were chosen from a wide table.
"""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import erf, erfcinv

from .._backend import kernels
from .._core.typing import Array
from .settings import settings
from .terms.columns import CrossProducts, Posterior

# The normal's variances, as shares of the largest squared loading.
_VARIANCES = np.concatenate([[0], 2.5 ** -np.arange(11.0)])
_RIDGES = 4.0 ** np.arange(-22, 1)  # against the largest eigenvalue of the Hessian


@cache
def _candidates(p: int, is_sparse: bool = False) -> tuple[Array, Array]:
    """Each candidate's weights on `_VARIANCES`, and its log prior probability."""
    count = len(_VARIANCES) - 1
    slabs = (
        np.eye(count)
        + 0.1 * np.triu(0.4 ** np.subtract.outer(range(count), range(count)).T)[::-1, ::-1]
    )
    slabs /= slabs.sum(axis=1, keepdims=True)
    shares = [1.0, 0.75, *(0.5 ** np.arange(1, max(2, np.log2(p) + 0.5), max(1, np.log2(p) / 6)))]
    if is_sparse:
        shares = [*(2.0 ** np.arange(min(np.log2(p), 9), -1, -1) / p)]
    weights = [np.column_stack([np.full(count, 1 - share), share * slabs]) for share in shares]
    odds = np.log([1 if is_sparse else settings.dense_odds] + [1] * (len(shares) - 1)).repeat(count)
    return np.concatenate(weights), odds[None]


@cache
def _level_candidates(p: int, is_normal: bool) -> tuple[Array, Array]:
    """A sparse prior reads a level's own rows, which then are not quite held out. So for a factor
    it must clearly beat the plain normal ones."""
    count = len(_VARIANCES)
    normal = np.eye(count), np.full((1, count), settings.normal_log_odds)
    weights, odds = zip(normal, _candidates(p), strict=True)
    return normal if is_normal else (np.vstack(weights), np.hstack(odds))


class Pool(NamedTuple):
    """Some loadings that share a prior."""

    columns: Array | slice
    n_candidates: int = 0  # among which these columns scored best, if they were chosen
    rows_per_level: float = 0.0  # if they are the levels of a factor

    def evidence(self, n_chosen: int, weights: Array, ratios: Array) -> Array:
        """Each candidate prior's log probability that the other columns scored less, where each of
        its widths makes a score's variance larger by these `ratios`."""
        cutoff = erfcinv(n_chosen / (self.n_candidates + 1))
        return (self.n_candidates - n_chosen) * np.log(erf(cutoff / np.sqrt(ratios)) @ weights.T)

    def selection_penalty(self, z_squared: Array, is_lenient: bool) -> float:
        """Optimism in log-likelihood from screening the columns.

        If it `is_lenient`, a column that chance could not have brought in is not charged.
        """
        z_squared, most = z_squared[self.columns], np.log(self.n_candidates)
        doubt = np.clip(2 - is_lenient * z_squared / (2 * most + 1e-9), 0, 1)
        return float(np.minimum(z_squared, most) @ doubt)


def _likeliest_precision(values: Array, scores: Array) -> Array:
    """Of one normal prior for each row of some independent scores, which have this information."""
    values = np.maximum(values, 1e-14 * values.max(axis=1, keepdims=True)) + 1e-300
    precisions = values.max(axis=1, keepdims=True) * _RIDGES
    spread = 1 + values[:, None] / precisions[:, :, None]
    best = (np.log(spread) + (scores**2 / values)[:, None] / spread).sum(axis=2).argmin(axis=1)
    return precisions[np.arange(len(best)), best, None]


@dataclass(frozen=True)
class Prior:
    """The normal factor that stands for the prior on each loading, as (q, p) arrays."""

    pools: tuple[Pool, ...]  # a loading in none of them is not shrunk
    precision: Array
    shift: Array  # the precision times the factor's mean
    is_learnt: bool = False

    @classmethod
    def flat(cls, pools: tuple[Pool, ...], q: int, p: int) -> "Prior":
        return cls(pools, np.zeros((q, p)), np.zeros((q, p)))

    @property
    def is_screened(self) -> bool:
        return any(pool.n_candidates for pool in self.pools)

    def _first(self, B: Array, gradient: Array, hessian: CrossProducts) -> "Prior":
        """The likeliest normal prior. From a flat one, collinear columns would converge slowly."""
        d, precision = hessian.numbers.shape[1], np.zeros(B.shape)
        if self.is_screened:
            return Prior(self.pools, 1 / (B * B + 0.1 / (hessian.diagonal + 1e-300)), self.shift)
        if d < B.shape[1]:
            information = hessian.diagonal
            scores = gradient + information * B
            for columns, *_ in self.pools:
                precision[:, columns] = _likeliest_precision(
                    information[:, columns], scores[:, columns]
                )
        if d:
            values, vectors = np.linalg.eigh(hessian.numbers)
            scores = ((gradient[:, None, :d] + B[:, None, :d] @ hessian.numbers) @ vectors)[:, 0]
            precision[:, :d] = _likeliest_precision(values, scores)
        return Prior(self.pools, precision, self.shift)

    def turned(self, turn: Array) -> "Prior":
        """Factors to start from, once the directions are turned."""
        if not self.is_learnt:
            return Prior.flat(self.pools, *self.shift.shape)
        shares = turn.T**2
        if shares.diagonal().min() > 0.98:
            shift = self.shift * np.sign(turn.diagonal())[:, None]
            return Prior(self.pools, self.precision, shift, True)
        return Prior(self.pools, 1 / (shares @ (1 / (self.precision + 1e-100))), 0 * self.shift)

    def _matched(self, mean: Array, variance: Array, is_curved: bool) -> "Prior":
        """Match each factor to its learnt prior, given the posterior under the present factors."""
        own = 1 / np.maximum(1 / variance - self.precision, 1e-3 / variance)
        estimate = own * (mean / variance - self.shift)  # what the data alone say
        kept, spread = np.ones((2, *mean.shape))
        for pool in self.pools:
            part = np.s_[:, pool.columns]
            kept[part], spread[part] = _shrinkage(pool, estimate[part], own[part], is_curved)
        damping = settings.prior_damping if self.is_learnt else 1
        precision = self.precision + damping * ((1 / spread - 1) / own - self.precision)
        shift = self.shift + damping * (estimate * (kept / spread - 1) / own - self.shift)
        return Prior(self.pools, precision, shift, True)

    def _posterior(
        self, B: Array, gradient: Array, hessian: CrossProducts, least: Array
    ) -> Posterior:
        return hessian.posterior(self.precision + least, gradient + self.shift - self.precision * B)

    def step(
        self, B: Array, gradient: Array, hessian: CrossProducts, is_curved: bool
    ) -> tuple[Posterior, "Prior"]:
        """From (q, p) loadings to their posterior, with the factors that it was found under."""
        d, largest = hessian.numbers.shape[1], hessian.diagonal.max(axis=1, keepdims=True) + 1e-300
        least = np.repeat(1e-13 * largest, B.shape[1], axis=1)  # a trace, for collinear columns
        least[:, d + 1 :] += settings.least_level_precision
        if not self.pools:
            return self._posterior(B, gradient, hessian, least), self
        # Loadings that pin each other down would otherwise tighten without end.
        slack = np.maximum(1, self.precision / (1e3 * largest))
        prior = Prior(self.pools, self.precision / slack, self.shift / slack, self.is_learnt)
        sweeps = 1 if self.is_learnt else settings.first_sweeps
        if not self.precision.any():
            prior, sweeps = self._first(B, gradient, hessian), 2
        if self.is_learnt and B.shape[1] - d > settings.few_levels:  # the factors then lag a step
            posterior = prior._posterior(B, gradient, hessian, least)
            return posterior, prior._matched(B + posterior.step, posterior.variances, is_curved)
        for _ in range(sweeps):
            posterior = prior._posterior(B, gradient, hessian, least)
            prior = prior._matched(B + posterior.step, posterior.variances, is_curved)
        return prior._posterior(B, gradient, hessian, least), prior


def _shrinkage(pool: Pool, estimate: Array, variance: Array, is_curved: bool) -> Array:
    """Under the prior that these estimates suggest, each posterior's mean as a share of its
    estimate, and its variance as a share of the estimate's."""
    squares, p = estimate * estimate, estimate.shape[1]
    # Nearly collinear columns can have loadings of any size, so the widths are relative.
    largest = (squares * squares / (squares + 4 * variance)).max(axis=1)
    widths = _VARIANCES * np.maximum(largest, variance.min(axis=1))[:, None]
    weights, odds = _candidates(pool.n_candidates or p, pool.n_candidates > 0)
    if pool.rows_per_level:  # a curved link would magnify a sparse prior's luck on few rows
        is_normal = is_curved and pool.rows_per_level < settings.sparse_rows_per_level
        weights, odds = _level_candidates(p, is_normal)
    if pool.n_candidates:
        typical = 1 / (1 / variance).mean(axis=1, keepdims=True)
        odds = odds + pool.evidence(p, weights, 1 + widths / typical)
    shares = kernels().shrinkage(squares, variance, widths, weights, odds)
    # The mean's floor matches the spread's, or the held-out indices would be mostly their shifts.
    return shares.clip(0.001 if pool.rows_per_level else 0.01, 1)
