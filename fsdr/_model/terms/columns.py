"""The terms of an index: numeric columns, and factors that stay codes.

Loadings are laid out as the numbers, then a constant, then each factor's levels. The largest factor
is last. Its block of any cross product is diagonal, so its levels cost time in proportion to their
number.
"""

from typing import NamedTuple

import numpy as np

from ..._core.typing import Array
from .products import index_variances, level_sums, linear_values, normal_sums, posterior


class Posterior(NamedTuple):
    """Of the loadings of q directions, each under its own regression."""

    step: Array  # (q, p) to its mean
    variances: Array  # (q, p)
    covariances: Array  # (q, p, loadings before the last factor's)
    # The penalised Hessian's rows for that factor's levels: before its block, and the diagonal.
    border: Array
    last_diagonal: Array

    def covariance_with(self, span: Array) -> Array:
        """Of the loadings with k combinations (p, k) of them, as (q, p, k)."""
        leading = self.covariances.swapaxes(1, 2) @ span
        if not self.border.size:
            return leading
        last = (span[leading.shape[1] :] - self.border @ leading) / self.last_diagonal[:, :, None]
        return np.concatenate([leading, last], axis=1)

    def across(self, B: Array, span: Array) -> "Posterior":
        """Without the variance along the columns of B, of which `span.T` reads the amounts."""
        dense, along = self.covariances.shape[2], self.covariance_with(span)
        along -= B @ (span.T @ along) / 2
        covariances = self.covariances - along @ B[:dense].T
        covariances -= B @ along[:, :dense].swapaxes(1, 2)
        variances = self.variances - 2 * (along * B).sum(axis=2)
        return self._replace(variances=variances, covariances=covariances)


class CrossProducts(NamedTuple):
    """X'WX under each of some weights, without the zeros between the last factor's levels."""

    numbers: Array  # (r, d, d)
    totals: Array  # (r, levels)
    cross: Array  # (r, levels, loadings before the last factor's), below the diagonal

    @property
    def diagonal(self) -> Array:
        return np.concatenate([self.numbers.diagonal(axis1=1, axis2=2), self.totals], axis=1)

    def times(self, loadings: Array) -> Array:
        """Each row of the (q, p) loadings times its own matrix, or times the only one."""
        rows, (_, levels, dense) = loadings[:, None], self.cross.shape
        if not levels:
            return (rows @ self.numbers)[:, 0]
        d = self.numbers.shape[1]
        of_levels = rows[..., d:] * self.totals[:, None] + rows[..., :dense] @ self.cross.swapaxes(
            1, 2
        )
        product = np.concatenate([rows[..., :d] @ self.numbers, of_levels], axis=2)
        product[..., :dense] += rows[..., d:] @ self.cross
        return product[:, 0]

    def posterior(self, precision: Array, gradient: Array) -> Posterior:
        """Solve with a precision added to each diagonal entry. Both arguments are (q, p)."""
        dense = self.cross.shape[2]
        last = np.s_[:, dense - self.numbers.shape[1] :]
        diagonal = self.totals[last] + precision[:, dense:]
        step, variances, covariances = posterior(*self, precision, gradient)
        return Posterior(step, variances, covariances, self.cross[last], diagonal)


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
            return gradient, CrossProducts(numbers, gradient[:, :0], numbers[:, :0])
        of_levels, *products = level_sums(
            self.numbers, self.codes, score, information, self.n_levels, self.n_paired
        )
        return np.concatenate([gradient, of_levels], axis=1), CrossProducts(numbers, *products)

    def variances(self, posterior: Posterior) -> Array:
        """Of each row's indices, as (q, n)."""
        return index_variances(self.numbers, self.codes, posterior.variances, posterior.covariances)
