"""Penalised least squares on a basis, with the residual that each row has when it is left out."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from ..terms.bumps import FIRST_STRENGTHS, Basis, inverse_root

ROUNDS = 12  # of learning the penalties, at most
LEAST_STRENGTH = 1e-9


class Squares(NamedTuple):
    """The sums that least squares needs of k targets."""

    gram: Array
    cross: Array  # (m, k)
    total: Array  # (k,)
    n: float

    @staticmethod
    def sums(terms: Array, targets: Array, w: Array, n: float) -> tuple[Any, ...]:
        gram = partial(kernels().gram, terms)
        return gram(terms, w), gram(targets, w), w @ (targets * targets), n


class Solution(NamedTuple):
    coef: Array  # (m,)
    root: Array  # of the coefficients' covariance, over the noise's variance
    strengths: Array
    df: float

    def leverages(self, terms: Array, w: Array) -> Array:
        return np.minimum(kernels().leverages(terms, self.root) * w, 0.99)


def solve(basis: Basis, squares: Squares, j: int, strengths: Array = FIRST_STRENGTHS) -> Solution:
    """Fit target j, learning the penalties until its degrees of freedom settle."""
    df = np.inf
    for _ in range(ROUNDS):
        root = inverse_root(squares.gram + basis.penalty(strengths))
        explained, total, earlier = root @ squares.cross[:, j], squares.total[j], df
        noise = max(total - explained @ explained, 1e-13 * total, 1e-300) / squares.n
        coef = explained @ root
        strengths, df = basis.relearn(strengths, root.T @ root, coef[None] / np.sqrt(noise))
        strengths = np.maximum(strengths, LEAST_STRENGTH)
        if abs(df - earlier) < 0.02 * df + 0.1:
            break
    return Solution(coef, root, strengths, df)


def fold_residuals(terms: Array, penalty: Array, y: Array, w: Array, folds: Array) -> Array:
    """Each row's residual under a fit to the other folds."""
    parts, residuals = [folds == fold for fold in np.unique(folds)], np.empty(len(y))
    gram, cross = kernels().gram(terms, terms, w) + penalty, y * w @ terms
    gram.flat[:: len(gram) + 1] *= 1 + 1e-9  # against rounding in the differences
    for rows in parts:
        own = terms[rows]
        root = inverse_root(gram - kernels().gram(own, own, w[rows]))
        residuals[rows] = y[rows] - own @ (root @ (cross - y[rows] * w[rows] @ own) @ root)
    return residuals
