"""Shrink each direction's standardised loadings under a prior that is learnt from them.

The prior is a mixture of zero and centred normals of many widths. Where loadings are dense the
zero gets no weight, and little changes. Expectation propagation handles correlated predictors.
"""

import numpy as np

from .._core.typing import Array

_VARIANCES = np.concatenate([[0], 4.0 ** np.arange(-5, 3)])[:, None, None]
_DAMPING = 0.7
_FIRST_SWEEPS = 3
_PSEUDO_COUNT = 0.1


class LoadingPrior:
    """The Gaussian factor that stands for the prior on each loading, as (q, rank) arrays."""

    def __init__(self, loadings: Array, q: int) -> None:
        self.loadings = loadings  # from whitened coordinates to standardised loadings
        self.precision, self.shift = np.zeros((2, q, len(loadings)))
        self.freedom = 0.0  # the effective number of loadings, once a step has been taken
        self.mixture = np.full((len(_VARIANCES), q, 1), 1 / len(_VARIANCES))

    def _learn(self, mean: Array, variance: Array) -> None:
        """Match each factor to the mixture, given the posterior under the present factors."""
        own = 1 / np.maximum(1 / variance - self.precision, 1e-3 / variance)
        estimate = own * (mean / variance - self.shift)  # what the data alone say
        widths = _VARIANCES * np.ones((len(mean), 1))
        # Nearly collinear columns can have loadings of any size.
        widths[-1] = np.maximum(widths[-1], (estimate**2).max(axis=1, keepdims=True))
        total = widths + own
        likelihood = -(estimate**2 / total + np.log(total)) / 2
        likelihood = np.exp(likelihood - likelihood.max(axis=0))
        for _ in range(3):
            belief = likelihood * self.mixture
            belief /= belief.sum(axis=0)
            self.mixture = belief.sum(axis=2, keepdims=True) + _PSEUDO_COUNT
        kept = widths / total
        first = (belief * kept).sum(axis=0)
        spread = own * first + estimate**2 * ((belief * kept**2).sum(axis=0) - first**2)
        spread = np.minimum(np.maximum(spread, own / 100), own)
        self.freedom = float(np.sum(spread / own))
        self.precision += _DAMPING * (1 / spread - 1 / own - self.precision)
        self.shift += _DAMPING * (estimate * (first / spread - 1 / own) - self.shift)

    def step(self, B: Array, gradient: Array, hessian: Array) -> Array:
        """The posterior mean of the change in each direction, (q, rank)."""
        M, present = self.loadings, (self.loadings @ B).T

        def pull() -> Array:
            return gradient + (self.shift - self.precision * present) @ M

        def curvature() -> Array:
            return hessian + (M.T * self.precision[:, None]) @ M

        # Loadings that pin each other down would otherwise tighten without end.
        least_variance = 1e-3 * np.einsum("ij,ij->i", M, M) / hessian.max()
        slack = np.maximum(1, self.precision * least_variance)
        self.precision, self.shift = self.precision / slack, self.shift / slack
        for _ in range(1 if self.freedom else _FIRST_SWEEPS):
            spread = M @ np.linalg.inv(curvature())
            variance = np.maximum((spread * M).sum(axis=2), least_variance)
            self._learn(present + np.einsum("aij,aj->ai", spread, pull()), variance)
        return np.linalg.solve(curvature(), pull()[:, :, None])[:, :, 0]
