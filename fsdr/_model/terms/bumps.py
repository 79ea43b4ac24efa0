"""Smooth functions of the indices: linear terms and Gaussian bumps, under learnt penalties.

The bumps come at several scales, and the penalty on each is a Gaussian-process prior. Its strength
is learnt by marginal likelihood, so a scale that is not needed drops out and no width is searched.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from .products import bumps, gram, times

# The widths of the coarse, medium and fine bumps and their numbers for 500 rows, by dimension.
_SCALES = {
    1: ((3.0, 4), (0.9, 10), (0.24, 28)),
    2: ((3.5, 8), (1.25, 18), (0.52, 42)),
    3: ((3.5, 14), (1.6, 26), (0.9, 30)),
}
# With several indices, the leading one also gets fine bumps of its own.
_LEADING_WIDTH, _LEADING_COUNT = 0.35, 14
_LATTICE_WIDTH = 0.8  # the narrowest bump, in steps of the lattice
_LEAST_RANGE = 0.1  # of nine tenths of the rows. With less, an index is a rare flag and is linear
_CANDIDATE_CENTRES = 2_000
_JITTER = 1e-3  # keeps the prior of wide, overlapping bumps well conditioned
# The groups of terms: constant, linear, coarse, medium, the leading index's, and fine.
FIRST_STRENGTHS = np.array([1e-6, 1e-3, 0.02, 0.3, 2.0, 2.0])
# The evidence that a group needs beyond the marginal likelihood's, in degrees of freedom.
_RELUCTANCE = np.array([0, 0, 1.5, 1.5, 1.5, 1.5])


def _squash(z: Array) -> Array:
    """Pull in the tails, where no bump would reach."""
    return 2 * np.arcsinh(z / 2)


def inverse_root(matrix: Array) -> Array:
    """R with R.T @ R the inverse of a penalised Gram matrix, or of each in a stack."""
    size = matrix.shape[-1]
    matrix.reshape(-1, size * size)[:, :: size + 1] *= 1 + 1e-11  # against rounding
    return kernels().inverse_root(matrix)


def detail_for(angles: Array) -> Array:
    """How fine each index's bumps should be, against the first's: less so if it is less sure."""
    return np.maximum((angles[0] + 1e-12) / (angles + 1e-12), 0.15) ** 0.4


def _centres(points: Array, count: int) -> Array:
    """The most central point, then each the farthest from those before it."""
    first = np.einsum("ij,ij->i", points, points).round(9).argmin()
    points = np.concatenate([points[first, None], points])
    return points[kernels().spread_out(points, count)]


@dataclass(frozen=True)
class Basis:
    """A constant, the linear terms, then bumps from coarse to fine."""

    centres: Array  # (m, q)
    precisions: Array  # (m, q), zero along an index that a term ignores
    group: Array  # (m,)

    @staticmethod
    @cache
    def linear(q: int) -> "Basis":
        return Basis(np.zeros((1 + q, q)), np.zeros((1 + q, q)), np.minimum(np.arange(1 + q), 1))

    @staticmethod
    def curved(
        z: Array, n: float, detail: Array | None = None, most: int = 200, zoom: float = 1
    ) -> "Basis":
        """Bumps spread over the rows. `detail` is below one for an index that needs less."""
        q = z.shape[1]
        detail = np.ones(q) if detail is None else detail
        scales = _SCALES.get(q, ((3.5 + q / 4, 4 * q), (1 + q / 4, 8 * q), (q / 3, 30)))
        growth = min(max((n / 500) ** 0.25, 0.5), 1.6 * max(1, n / 20_000) ** 0.1)
        (coarse, few), (medium, more), (fine, many) = scales
        if zoom > 1:  # the medium bumps become nearly as fine as the fine ones were
            medium, more = medium / zoom ** (0.75 / q), more * zoom**0.75
        growth *= zoom
        more, many = int(more * min(1, growth)), int(many * growth)
        fine /= max(1, growth) ** (1 / q)
        t = _squash(z[:_CANDIDATE_CENTRES])
        joint = _centres(t * detail, max(few, more, many)) / detail
        groups = [
            (joint[:few], (detail / coarse) ** 2),
            (joint[:more], (detail / medium) ** 2),
            (joint[:0], detail),
            (joint[:many], (detail / fine) ** 2),
        ]
        if q > 1:
            leading = np.eye(q)[0]
            along = _centres(t[:, :1], int(_LEADING_COUNT * growth)) * leading
            groups[2] = along, leading * (max(1, growth) / _LEADING_WIDTH) ** 2
        sizes = [1, q] + [len(centres) for centres, _ in groups]
        centres = np.concatenate([np.zeros((1 + q, q))] + [centres for centres, _ in groups])
        precisions = np.array([np.zeros(q)] * 2 + [precision for _, precision in groups])
        # Where the indices fall on a lattice, narrower bumps would only tell its points apart.
        gaps = np.diff(np.sort(t.T)[:, len(t) // 20 : len(t) - len(t) // 20])
        step = (gaps * gaps).sum(axis=1) / (gaps.sum(axis=1) + 1e-12)
        precisions = np.minimum(precisions, 1 / (_LATTICE_WIDTH * step + 1e-3) ** 2)
        precisions *= gaps.sum(axis=1) > _LEAST_RANGE
        group = np.arange(len(sizes)).repeat(sizes)[: max(most, 1 + q)]
        return Basis(centres[: len(group)], precisions[group], group)

    def __len__(self) -> int:
        return len(self.group)

    @property
    def is_linear(self) -> bool:
        return self.group[-1] <= 1

    @cached_property
    def roughness(self) -> Array:
        """The prior's precision at unit strengths: the kernel between the centres of a group."""
        roughness = bumps(self.centres, self.centres, self.precisions)
        roughness *= self.group == self.group[:, None]
        plain = 1 + self.centres.shape[1]
        roughness[:plain, :plain] = np.eye(plain)
        roughness.flat[:: len(self) + 1] += _JITTER
        return roughness

    @cached_property
    def _members(self) -> Array:
        return np.eye(len(FIRST_STRENGTHS))[self.group]

    @cached_property
    def _first_penalty(self) -> Array:
        return self.penalty(FIRST_STRENGTHS)

    def at(self, z: Array) -> Array:
        """The terms at some rows' indices: (n, q) -> (n, m)."""
        if self.is_linear:
            terms = np.ones((len(z), len(self)))
        else:
            terms = bumps(_squash(z), self.centres, self.precisions)
        terms[:, 1 : 1 + z.shape[1]] = z
        return terms

    def slopes(self, terms: Array, coef: Array) -> Array:
        """Derivatives of the k functions `terms @ coef.T` along each index, as (q, k, n)."""
        (n, m), q, k = terms.shape, self.centres.shape[1], len(coef)
        linear = coef.T[1 : 1 + q, :, None]
        if self.is_linear:
            return linear.repeat(n, axis=2)
        rates = self.precisions.T[:, None] * coef
        moments = np.concatenate([rates * self.centres.T[:, None], rates]).reshape(-1, m)
        pulls, sums = np.ascontiguousarray(times(terms, moments.T).T).reshape(2, q, k, n)
        half = terms.T[1 : 1 + q, None] / 2
        pulls -= sums * (2 * np.arcsinh(half))
        pulls /= np.sqrt(1 + half * half)
        pulls += linear
        return pulls

    def penalty(self, strengths: Array) -> Array:
        """The penalty matrix, or one for each row of `strengths`."""
        return self.roughness * strengths[..., None, self.group]

    def regress(self, squares: Array, cross: Array, weight: float = 1.0) -> Array:
        """Coefficients (m, k) under the first penalties, for rows of this typical weight."""
        root = inverse_root(squares + weight * self._first_penalty)
        return root.T @ (root @ cross)

    def mean_coef(self, terms: Array, columns: Array, w: Array) -> Array:
        """Coefficients (m, k) of the columns' means given the indices."""
        return self.regress(gram(terms, terms, w), gram(terms, columns, w))

    def relearn(self, strengths: Array, covariance: Array, coef: Array) -> tuple[Array, float]:
        """One Fellner-Schall update of the strengths; also the fit's degrees of freedom.

        The rows of `coef` share the strengths and the posterior `covariance`.
        """
        spent = np.einsum("ij,ij->i", covariance, self.roughness) * strengths[self.group]
        df = np.maximum((1 - spent) @ self._members, 1e-9)
        size = (coef * (coef @ self.roughness)).sum(axis=0) @ self._members / len(coef)
        strengths = (df + _RELUCTANCE * np.minimum(df, 1)) / (size + 1e-12)
        strengths[0] = FIRST_STRENGTHS[0]
        return np.minimum(strengths, 1e6), float(df[1:].sum())


def smooth(indices: Array, targets: Array, w: Array, new_indices: Array) -> Array:
    """Regress (n, k) targets on some rows' indices, and predict them at the new ones."""
    w, q = w / w.mean(), indices.shape[1]
    centre = w @ indices / len(w)
    scale = np.sqrt(w @ (indices - centre) ** 2 / len(w)) + 1e-300
    z, mean = (indices - centre) / scale, w @ targets / len(w)
    basis, strengths = Basis.curved(z, len(w)) if q else Basis.linear(0), FIRST_STRENGTHS
    terms, centred = basis.at(z), targets - mean
    squares, cross = gram(terms, terms, w), gram(terms, centred, w)
    total = w @ centred**2
    for _ in range(6):
        root = inverse_root(squares + basis.penalty(strengths))
        explained = root @ cross
        noise = np.maximum(total - (explained**2).sum(axis=0), 1e-9 * total + 1e-300) / len(w)
        coef = explained.T @ root
        strengths = basis.relearn(strengths, root.T @ root, coef / np.sqrt(noise)[:, None])[0]
        strengths = np.maximum(strengths, 1e-6)
    new = np.clip((new_indices - centre) / scale, z.min(axis=0), z.max(axis=0))
    return mean + basis.at(new) @ coef.T
