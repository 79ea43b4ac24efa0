"""Smooth functions of the indices: Gaussian bumps at three scales under a learnt penalty.

The penalty on each scale is a Gaussian-process prior. Its strength is learnt by marginal
likelihood, so a scale that the link does not need drops out and no bandwidth is searched.
"""

from dataclasses import dataclass

import numpy as np

from .._backend import kernels
from .._core.typing import Array

# The widths of the bumps and their numbers for 500 rows, by the number of indices.
_SCALES = {
    1: ((3.0, 4), (0.9, 10), (0.24, 28)),
    2: ((3.5, 8), (1.25, 18), (0.52, 42)),
    3: ((3.5, 14), (1.6, 26), (0.9, 40)),
}
_CANDIDATE_CENTRES = 2_000
_JITTER = 1e-3  # keeps the prior of wide, overlapping bumps well conditioned
# Starting penalties on the constant, the linear terms and the three scales.
FIRST_STRENGTHS = np.array([1e-6, 1e-3, 0.02, 0.3, 2.0])
# Evidence that a scale needs beyond the usual, because B too was fitted to these rows.
_RELUCTANCE = np.array([0, 0, 1.5, 1.5, 1.5])


def _squash(z: Array) -> Array:
    """Pull in the tails, where no bump would reach."""
    return 2 * np.arcsinh(z / 2)


def _spread_out(points: Array, count: int) -> Array:
    """Up to `count` points, each the farthest from those before it."""
    squares = np.einsum("ij,ij->i", points, points)
    lifted = np.vstack([-2 * points.T, squares, np.ones(len(points))])
    probes = np.column_stack([points, np.ones(len(points)), squares])
    # A slight tilt by position breaks the ties that discrete predictors make.
    nearest = np.linspace(1e6 + 1, 1e6, len(points))
    lifted *= nearest / 1e6
    chosen = [int((squares - 1e-9 * nearest).argmin())]
    while len(chosen) < count:
        np.minimum(nearest, probes[chosen[-1]] @ lifted, out=nearest)
        row = int(nearest.argmax())
        if nearest[row] < 1e-4:
            break
        chosen.append(row)
    return points[chosen]


class Basis:
    """A constant, the linear terms, then bumps from coarse to fine."""

    def __init__(self, z: Array, n: float, stretch: Array, most: int = 200) -> None:
        q = z.shape[1]
        self.stretch = stretch  # below one for an index that needs less detail
        scales = _SCALES.get(q, ((3.5 + q / 4, 6 * q), (1 + q / 4, 10 * q), (max(q, 1) / 3, 30)))
        growth = np.clip((n / 500) ** 0.25, 0.5, 1.6)
        widths, counts = np.array(scales).T
        widths[-1] /= max(1, growth) ** (1 / max(q, 1))
        counts[1:] *= [min(1, growth), growth]
        points = _spread_out(_squash(z[:_CANDIDATE_CENTRES]) * stretch, int(counts.max()))
        ends = np.minimum(np.cumsum(np.minimum(counts.astype(int), len(points))), most - 1 - q)
        sizes = np.diff(np.maximum(ends, 0), prepend=0)
        self.level = np.repeat(np.arange(5), [1, q, *sizes])
        self.centres = np.concatenate([np.zeros((1 + q, q))] + [points[:size] for size in sizes])
        self.precisions = np.concatenate([[0, 0], widths**-2])[self.level]
        # The prior's precision is the kernel between centres of one scale.
        self.roughness = kernels().bumps(self.centres, self.centres, self.precisions)
        self.roughness *= self.level == self.level[:, None]
        self.roughness[: 1 + q, : 1 + q] = np.eye(1 + q)
        self.roughness += _JITTER * np.eye(len(self.level))
        self._members = (self.level == np.arange(5)[:, None]).astype(float)
        self._first_penalty = self.penalty(FIRST_STRENGTHS)

    def __len__(self) -> int:
        return len(self.level)

    def at(self, z: Array) -> "Features":
        t = _squash(z) * self.stretch
        values = kernels().bumps(t, self.centres, self.precisions)
        values[:, 1 : 1 + z.shape[1]] = t
        return Features(self, values, t.T, (self.stretch / np.sqrt(1 + z * z / 4)).T)

    def penalty(self, strengths: Array) -> Array:
        return self.roughness * strengths[self.level]

    def conditional_mean(self, gram: Array, cross: Array) -> Array:
        """Coefficients of some columns' means given the indices, under the first penalties."""
        root = solve_root(gram + self._first_penalty)
        return root.T @ (root @ cross)

    def relearn(self, strengths: Array, covariance: Array, coef: Array) -> tuple[Array, float]:
        """One Fellner-Schall update of the strengths; also the fit's degrees of freedom.

        The columns of `coef` share the strengths and the posterior `covariance`.
        """
        spent = np.einsum("ij,ij->i", covariance, self.roughness) * strengths[self.level]
        freedom = np.maximum(self._members @ (1 - spent), 1e-9)
        size = self._members @ (coef * (self.roughness @ coef)).sum(axis=1) / coef.shape[1]
        strengths = (freedom + _RELUCTANCE * np.minimum(freedom, 1)) / (size + 1e-12)
        strengths[0] = FIRST_STRENGTHS[0]
        return np.minimum(np.maximum(strengths, 1e-6), 1e5), float(freedom.sum())


@dataclass
class Features:
    """A basis evaluated at some rows."""

    basis: Basis
    values: Array  # (n, m)
    squashed: Array  # (q, n)
    squash_slope: Array  # (q, n)

    def residuals(self, columns: Array, w: Array, gram: Array | None = None) -> Array:
        """The columns less their means given the indices."""
        F = self.values
        gram = kernels().gram(F, F, w) if gram is None else gram
        return columns - F @ self.basis.conditional_mean(gram, kernels().gram(F, columns, w))

    def slopes(self, coef: Array) -> Array:
        """Derivatives of the k functions `values @ coef` along each index, as (q, k, n)."""
        basis, (q, n), k = self.basis, self.squashed.shape, coef.shape[1]
        scaled = coef.T * basis.precisions
        moments = np.concatenate(
            [scaled, (basis.centres.T[:, None] * scaled).reshape(q * k, len(coef))]
        )
        sums = (moments @ self.values.T).reshape(1 + q, k, n)
        slopes = sums[1:] - sums[0] * self.squashed[:, None] + coef[1 : 1 + q, :, None]
        return slopes * self.squash_slope[:, None]


def solve_root(matrix: Array) -> Array:
    """R with R.T @ R the inverse of a penalised Gram matrix, which it changes."""
    matrix.flat[:: len(matrix) + 1] *= 1 + 1e-11  # rounding must not make it indefinite
    return kernels().inverse_root(matrix)
