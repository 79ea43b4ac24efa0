"""Smooth functions of the indices: linear terms and Gaussian bumps, under learnt penalties.

The bumps come at several scales, and the penalty on each is a Gaussian-process prior. Its strength
is learnt by marginal likelihood, so a scale that is not needed drops out and no width is searched.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from ..settings import settings
from .products import gram, inverse_root, leverages, link_terms

# The widths of the coarse, medium and fine bumps and their numbers for 500 rows, by dimension.
_SCALES = {
    1: ((3.0, 4), (0.9, 10), (0.24, 28)),
    2: ((3.5, 8), (1.25, 18), (0.52, 42)),
    3: ((3.5, 14), (1.6, 26), (0.9, 30)),
}
# The groups of terms: constant, linear, coarse, medium, the leading index's, and fine.
FIRST_STRENGTHS = np.array([1e-6, 1e-3, 0.02, 0.3, 2.0, 2.0])


def _squash(z: Array) -> Array:
    """Pull in the tails, where no bump would reach."""
    return 2 * np.arcsinh(z / 2)


def detail_for(angles: Array) -> Array:
    """How fine each index's bumps should be, against the first's: less so if it is less sure."""
    return np.maximum((angles[0] + 1e-12) / (angles + 1e-12), 0.15) ** 0.4


def _centres(points: Array, count: int) -> Array:
    """The most central point, then each the farthest from those before it."""
    first = np.einsum("ij,ij->i", points, points).round(9).argmin()
    points = np.concatenate([points[first, None], points])
    return points[kernels().spread_out(points, count)]


def _bulk_range(points: Array, n: float) -> Array:
    """Of each index, without the few rows at either end. The points stand for n rows."""
    few = int(len(points) * min(settings.flagged_rows / n, 0.05))
    ordered = np.sort(points.T)
    return ordered[:, -1 - few] - ordered[:, few]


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
        t = _squash(z[: settings.candidate_centres])
        joint = _centres(t * detail, max(few, more, many)) / detail
        groups = [
            (joint[:few], (detail / coarse) ** 2),
            (joint[:more], (detail / medium) ** 2),
            (joint[:0], detail),
            (joint[:many], (detail / fine) ** 2),
        ]
        if q > 1:
            leading = np.eye(q)[0]
            along = _centres(t[:, :1], int(settings.leading_bumps * growth)) * leading
            groups[2] = along, leading * (max(1, growth) / settings.leading_width) ** 2
        sizes = [1, q] + [len(centres) for centres, _ in groups]
        centres = np.concatenate([np.zeros((1 + q, q))] + [centres for centres, _ in groups])
        precisions = np.array([np.zeros(q)] * 2 + [precision for _, precision in groups])
        precisions *= _bulk_range(t, n) > settings.least_range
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
        roughness = link_terms(2 * np.sinh(self.centres.T / 2), self.centres, self.precisions)
        roughness *= self.group == self.group[:, None]
        plain = 1 + self.centres.shape[1]
        roughness[:plain, :plain] = np.eye(plain)
        roughness.flat[:: len(self) + 1] += settings.jitter
        return roughness

    @cached_property
    def members(self) -> Array:
        """(m, groups): which group each term is in."""
        return np.eye(len(FIRST_STRENGTHS))[self.group]

    @cached_property
    def smooth(self) -> "Basis":
        """The leading terms, up to the medium bumps."""
        m = int(self.group.searchsorted(3, "right"))
        smooth = Basis(self.centres[:m], self.precisions[:m], self.group[:m])
        vars(smooth)["roughness"] = self.roughness[:m, :m]
        return smooth

    @cached_property
    def _first_penalty(self) -> Array:
        return self.penalty(FIRST_STRENGTHS)

    def at(self, z: Array, columns: Array | None = None) -> Array:
        """The terms at some rows' indices, (n, q) -> (n, m), followed by any other columns."""
        return link_terms(z.T, self.centres, self.precisions, columns)

    def has_many_rows(self, n: int) -> bool:
        return not self.is_linear and n >= settings.many_rows_per_term * len(self)

    def is_outer(self, terms: Array, reach: float) -> Array:
        """Which rows' indices have a squared length this many times the root of q over its mean."""
        z = terms[:, 1 : 1 + (q := self.centres.shape[1])]
        return np.einsum("ij,ij->i", z, z) > q + reach * q**0.5

    def variances(self, terms: Array, root: Array, weights: Array, df: float) -> Array:
        """Of a fitted function at each row. Among many rows, only the outer ones differ enough
        to matter, and the others share what those leave of the degrees of freedom."""
        n = len(terms)
        if not self.has_many_rows(n):
            return leverages(terms, root)
        outer = np.flatnonzero(self.is_outer(terms, settings.leverage_reach))
        exact = leverages(terms[outer], root)
        leverage = max(df - exact @ weights[outer], 0) / max(n - len(outer), 1)
        variances = 2 * leverage / (weights + weights.mean())
        variances[outer] = exact
        return variances

    def penalty(self, strengths: Array) -> Array:
        return self.roughness * strengths[self.group]

    def mean_coef(self, terms: Array, columns: Array, w: Array, firmness: float = 1.0) -> Array:
        """Coefficients (m, k) of the columns' means given the indices, under the first penalties
        times `firmness`."""
        root = inverse_root(gram(terms, terms, w) + firmness * self._first_penalty)
        return root.T @ (root @ gram(terms, columns, w))
