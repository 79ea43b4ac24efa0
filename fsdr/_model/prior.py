"""Shrink each direction's loadings under a prior that is learnt from them.

The candidate priors are mixtures of zero and a normal, from sparse to dense and from narrow to
wide, and they are averaged by how well they explain the loadings. Expectation propagation stands a
normal factor in for that prior on each loading, which handles correlated predictors.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import erf, erfcinv

from .._core.typing import Array
from .terms.bumps import inverse_root

# The normal's variances, as shares of the largest squared loading.
_VARIANCES = np.concatenate([[0], 2.5 ** -np.arange(11.0)])[:, None]
_RIDGES = 4.0 ** np.arange(-22, 1)  # against the largest eigenvalue of the Hessian
# Of a chosen column's prior, in sampling variances. Under a narrower one the lucky columns would
# all count alike, while the unlucky ones that make up for them are missing.
_LEAST_WIDTH = 4.0
_DAMPING = 0.7
_FIRST_SWEEPS = 3
_DENSE_ODDS = 10.0  # prior weight on no zeros, against each degree of sparsity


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
    odds = np.log([1 if is_sparse else _DENSE_ODDS] + [1] * (len(shares) - 1)).repeat(count)
    return np.concatenate(weights), odds[:, None]


class Pool(NamedTuple):
    """Some of the model's columns, which scored best among `size` that share a prior."""

    columns: Array
    size: int

    def evidence(self, weights: Array, ratios: Array) -> Array:
        """Each candidate's log probability that the others scored less, where each of its widths
        makes a score's variance larger by these `ratios`."""
        cutoff = erfcinv(len(self.columns) / (self.size + 1))
        return (self.size - len(self.columns)) * np.log(weights @ erf(cutoff / np.sqrt(ratios)))


@dataclass(frozen=True)
class Prior:
    """The normal factor that stands for the prior on each loading, as (q, p) arrays."""

    precision: Array
    shift: Array  # the precision times the factor's mean
    is_learnt: bool = False
    learns: bool = True

    @classmethod
    def flat(cls, shape: tuple[int, int], learns: bool = True) -> "Prior":
        return cls(np.zeros(shape), np.zeros(shape), learns=learns)

    @classmethod
    def ridge(cls, B: Array, gradient: Array, hessian: Array) -> "Prior":
        """The likeliest normal prior. From a flat one, collinear columns would converge slowly."""
        values, vectors = np.linalg.eigh(hessian)
        values = np.maximum(values, 1e-14 * values[:, -1:]) + 1e-300
        scores = ((gradient + (hessian @ B[:, :, None])[:, :, 0])[:, None] @ vectors)[:, 0]
        precisions = values[:, -1:] * _RIDGES
        spread = 1 + values[:, None] / precisions[:, :, None]
        best = (np.log(spread) + (scores**2 / values)[:, None] / spread).sum(axis=2).argmin(axis=1)
        precision = precisions[np.arange(len(B)), best, None].repeat(B.shape[1], axis=1)
        return cls(precision, np.zeros(B.shape))

    def turned(self, turn: Array) -> "Prior":
        """Factors to start from, once the directions are turned."""
        if not self.is_learnt:
            return Prior.flat(self.shift.shape)
        shares = turn.T**2
        if shares.diagonal().min() > 0.98:
            return Prior(self.precision, self.shift * np.sign(turn.diagonal())[:, None], True)
        return Prior(1 / (shares @ (1 / (self.precision + 1e-100))), 0 * self.shift)

    def _matched(self, mean: Array, variance: Array, pool: Pool | None = None) -> "Prior":
        """Match each factor to the learnt prior, given the posterior under the present factors."""
        own = 1 / np.maximum(1 / variance - self.precision, 1e-3 / variance)
        estimate = own * (mean / variance - self.shift)  # what the data alone say
        squares = estimate * estimate
        # Nearly collinear columns can have loadings of any size, so the widths are relative.
        largest = np.maximum((squares * squares / (squares + 4 * own)).max(axis=1), own.min(axis=1))
        widths = _VARIANCES * largest[:, None, None]
        if pool:
            typical = 1 / (1 / own).mean(axis=1)[:, None, None]
            widths[:, 1:] = np.maximum(widths[:, 1:], _LEAST_WIDTH * typical)
        total = widths + own[:, None]
        likelihood = squares[:, None] / total + np.log(total)
        likelihood = np.exp((likelihood.min(axis=1, keepdims=True) - likelihood) / 2) + 1e-100
        weights, odds = _candidates(pool.size, True) if pool else _candidates(mean.shape[1])
        marginal = weights @ likelihood
        evidence = np.log(marginal).sum(axis=2, keepdims=True) + odds
        if pool:
            evidence += pool.evidence(weights, 1 + widths / typical)
        evidence = np.exp(evidence - evidence.max(axis=1, keepdims=True))
        belief = likelihood * (weights.T @ (evidence / marginal))
        belief /= evidence.sum(axis=1, keepdims=True)
        kept = widths / total
        belief *= kept
        first, second = belief.sum(axis=1), (belief * kept).sum(axis=1)
        # The mean's floor matches the spread's, or the held-out indices would be mostly offset.
        spread = np.minimum(np.maximum(first + squares / own * (second - first**2), 0.01), 1)
        first = np.maximum(first, 0.01)
        damping = _DAMPING if self.is_learnt else 1
        precision = self.precision + damping * ((1 / spread - 1) / own - self.precision)
        shift = self.shift + damping * (estimate * (first / spread - 1) / own - self.shift)
        return Prior(precision, shift, True)

    def _pooled(self, mean: Array, variance: Array, pools: Sequence[Pool]) -> "Prior":
        """Match each pool's factors to its own prior. A column in no pool is not shrunk."""
        matched = Prior(np.zeros(mean.shape), np.zeros(mean.shape), True)
        for pool in pools:
            own = np.s_[:, pool.columns]
            part = Prior(self.precision[own], self.shift[own], self.is_learnt)
            part = part._matched(mean[own], variance[own], pool)
            matched.precision[own], matched.shift[own] = part.precision, part.shift
        return matched

    def step(
        self, B: Array, gradient: Array, hessian: Array, pools: Sequence[Pool] = ()
    ) -> tuple[Array, Array, "Prior"]:
        """The change (q, p) to the posterior mean, the root of its covariance, and new factors."""
        p, prior = B.shape[1], self
        diagonal = hessian.reshape(len(B), -1)[:, :: p + 1]
        # A trace of ridge, because the levels of a factor are collinear.
        information = diagonal + 1e-13 * diagonal.max(axis=1, keepdims=True) + 1e-300
        # Loadings that pin each other down would otherwise tighten without end.
        slack = np.maximum(1, prior.precision / (1e3 * information.max(axis=1, keepdims=True)))
        prior = Prior(prior.precision / slack, prior.shift / slack, self.is_learnt, self.learns)
        sweeps = (1 if self.is_learnt else _FIRST_SWEEPS) if self.learns else 0
        if self.learns and not self.precision.any():
            sweeps = 2
            if pools:
                prior = Prior(1 / (B * B + 0.1 / information), np.zeros(B.shape))
            else:
                prior = Prior.ridge(B, gradient, hessian)
        while True:
            diagonal[:] = information + prior.precision
            root = inverse_root(hessian)
            pull = gradient + prior.shift - prior.precision * B
            step = ((root @ pull[:, :, None]).transpose(0, 2, 1) @ root)[:, 0]
            if not sweeps:
                return step, root, prior
            posterior, sweeps = (B + step, np.einsum("aij,aij->aj", root, root)), sweeps - 1
            prior = prior._pooled(*posterior, pools) if pools else prior._matched(*posterior)
