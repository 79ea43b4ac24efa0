"""The terms of an index: numeric columns, and factors that stay codes.

Loadings are laid out as the numbers, then a constant, then each factor's levels. The largest factor
is last. Its block of any cross product is diagonal, so its levels cost time in proportion to their
number.
"""

from typing import NamedTuple

import numpy as np

from ..._core.typing import Array
from .products import gram, inverse_root, level_sums, leverages, linear_values, normal_sums, project


class Posterior(NamedTuple):
    """Of the loadings of q directions, each under its own regression."""

    step: Array  # (q, p) to its mean
    variances: Array  # (q, p)
    root: Array  # (q, d, d) of the numbers' covariance
    # Each level's regression on the numbers, and given those its variance and its covariances.
    levels: tuple[Array, Array, Array] | None = None


class CrossProducts(NamedTuple):
    """X'WX under each of some weights, without the zeros between the last factor's levels."""

    numbers: Array  # (r, d, d)
    totals: Array  # (r, levels)
    mixed: Array  # (r, levels, d)
    pairs: Array  # (r, levels, levels of all factors but the last), below the diagonal

    @property
    def diagonal(self) -> Array:
        return np.concatenate([self.numbers.diagonal(axis1=1, axis2=2), self.totals], axis=1)

    def times(self, loadings: Array) -> Array:
        """Each row of the (q, p) loadings times its own matrix, or times the only one."""
        if not self.totals.size:
            return (loadings[:, None] @ self.numbers)[:, 0]
        d, paired = self.numbers.shape[1], self.pairs.shape[2]
        numbers, levels = loadings[:, None, :d], loadings[:, None, d:]
        of_levels = levels * self.totals[:, None] + numbers @ self.mixed.swapaxes(1, 2)
        of_levels += levels[:, :, :paired] @ self.pairs.swapaxes(1, 2)
        of_levels[:, :, :paired] += levels @ self.pairs
        return np.concatenate([numbers @ self.numbers + levels @ self.mixed, of_levels], 2)[:, 0]

    def posterior(self, precision: Array, gradient: Array) -> Posterior:
        """Solve with a precision added to each diagonal entry. Both arguments are (q, p)."""
        d, hessian = self.numbers.shape[1], self.numbers.copy()
        hessian.reshape(len(hessian), d * d)[:, :: d + 1] += precision[:, :d]
        if not self.totals.size:
            return _dense_posterior(hessian, gradient)
        right = np.concatenate([self.mixed, gradient[:, d:, None]], axis=2)
        solved, explained, variances, covariances = self._solve_levels(precision[:, d:], right)
        numbers = _dense_posterior(
            hessian - explained[:, :d, :d], gradient[:, :d] - explained[:, :d, d]
        )
        slopes = solved[:, :, :d]
        step = solved[:, :, d] - (slopes @ numbers.step[:, :, None])[:, :, 0]
        inherited = np.square(slopes @ numbers.root.swapaxes(1, 2)).sum(axis=2)
        return Posterior(
            np.concatenate([numbers.step, step], axis=1),
            np.concatenate([numbers.variances, variances + inherited], axis=1),
            numbers.root,
            (slopes, variances, covariances),
        )

    def _solve_levels(self, precision: Array, right: Array) -> tuple[Array, Array, Array, Array]:
        """With A the levels' block: A^-1 right, right' A^-1 right, and the diagonal and the pairs
        of A^-1. The last factor is eliminated first."""
        paired = self.pairs.shape[2]
        diagonal = (self.totals + precision) * (1 + 1e-10)  # each factor repeats the constant
        border, inverse = self.pairs[:, paired:], 1 / diagonal[:, paired:]
        head = self.pairs[:, :paired] + self.pairs[:, :paired].swapaxes(1, 2)
        head.reshape(len(head), -1)[:, :: paired + 1] = diagonal[:, :paired]
        head -= gram(border, border, inverse)
        root, slopes, tail = inverse_root(head), border * inverse[:, :, None], right[:, paired:]
        half = root @ (right[:, :paired] - gram(slopes, tail))
        of_head = gram(root, half)
        solved = np.concatenate([of_head, tail * inverse[:, :, None] - slopes @ of_head], axis=1)
        within = gram(root, root)
        across = project(slopes, None, -within)
        variances = within.diagonal(0, 1, 2), inverse - np.einsum("alh,alh->al", across, slopes)
        explained = gram(half, half) + gram(tail, tail, inverse)
        return solved, explained, np.hstack(variances), np.concatenate([within, across], axis=1)


def _dense_posterior(hessian: Array, gradient: Array) -> Posterior:
    root = inverse_root(hessian)
    step = ((root @ gradient[:, :, None]).swapaxes(1, 2) @ root)[:, 0]
    return Posterior(step, np.einsum("aij,aij->aj", root, root), root)


class Columns(NamedTuple):
    """Some rows of the terms."""

    numbers: Array  # (n, d)
    codes: Array | None = None  # (n, factors): each row's levels, of which the constant is one
    n_levels: int = 0
    n_paired: int = 0  # the levels before those of the last factor

    def take(self, rows: slice | Array) -> "Columns":
        codes = None if self.codes is None else self.codes[rows]
        return self._replace(numbers=self.numbers[rows], codes=codes)

    def times(self, B: Array) -> Array:
        """(p, q) loadings -> (n, q) indices."""
        return linear_values(self.numbers, self.codes, B.T).T

    def sums(self, score: Array, information: Array) -> tuple[Array, CrossProducts]:
        """The gradient (r, p) and the cross products, for each row of these (r, n) arrays."""
        gradient, numbers = normal_sums(self.numbers, score, information)
        if self.codes is None:
            none = numbers[:, :0]
            return gradient, CrossProducts(numbers, gradient[:, :0], none, none)
        of_levels, *products = level_sums(
            self.numbers, self.codes, score, information, self.n_levels, self.n_paired
        )
        return np.concatenate([gradient, of_levels], axis=1), CrossProducts(numbers, *products)

    def variances(self, posterior: Posterior) -> Array:
        """Of each row's indices, as (q, n)."""
        variances = np.empty((len(posterior.root), len(self.numbers)))
        for a, root in enumerate(posterior.root):
            levels = posterior.levels and (self.codes, *(each[a] for each in posterior.levels))
            variances[a] = leverages(self.numbers, root, levels)
        return variances
