"""The simplest family: features of y have smooth means, and one covariance."""

from dataclasses import dataclass, replace

import numpy as np

from ..._core.typing import Array
from ..terms.bumps import inverse_root
from ..terms.products import gram
from .base import Derivatives, Family, Link, Refit, charge
from .targets import Targets


@dataclass(frozen=True)
class LeastSquares(Family):
    """Its loss is the log determinant of that covariance."""

    targets: Targets
    noise_root: Array  # whitens the residuals
    floor: float  # on their variances, so that a feature that fits exactly cannot drown the rest
    learns: bool  # its penalties. With fixed ones, all starts are judged alike
    tests_spread: bool  # whether the residuals' size also bears on the subspace

    @classmethod
    def of(
        cls, targets: Targets, floor: float = 0.01, learns: bool = True, tests_spread: bool = False
    ) -> "LeastSquares":
        return cls(targets, np.eye(targets.count), floor, learns, tests_spread)

    @property
    def n_functions(self) -> int:
        return len(self.noise_root)

    @property
    def encoding_key(self) -> type:
        return type(self.targets)

    def encode(self, y: Array) -> Array:
        return self.targets(y)

    def derivatives(self, values: Array, y: Array) -> Derivatives:
        score = self.noise_root @ y.T - values
        squares = np.einsum("kn,kn->n", score, score) - np.einsum("nk,nk->n", y, y)
        loss = squares / 2 - np.log(self.noise_root.diagonal()).sum()
        return Derivatives(loss, score, np.ones((1, 1)))

    def refit(self, link: Link, terms: Array, y: Array, w: Array) -> Refit:
        basis, n, k = link.basis, w.sum(), y.shape[1]
        squares = gram(terms, terms, w)
        root = inverse_root(squares + basis.penalty(link.strengths[0]))
        explained = root @ gram(terms, y, w)
        left = (gram(y, y, w) - explained.T @ explained) / n
        left.flat[:: k + 1] += self.floor
        noise_root = inverse_root(left)
        coef, loss = noise_root @ explained.T @ root, -n * np.log(noise_root.diagonal()).sum()
        link = Link(replace(self, noise_root=noise_root), basis, coef, link.strengths)
        if self.learns:
            link, df = link.relearnt((root.T @ root)[None])
            loss += k * charge(df[0] / k, n)
        score = noise_root @ y.T - coef @ terms.T
        # The rows' own losses are not needed here.
        return Refit(link, loss, Derivatives(score[0], score, np.ones((1, 1))), w, squares)

    def residuals(self, derivatives: Derivatives) -> Array:
        score = derivatives.score
        return np.concatenate([score, np.abs(score)]) if self.tests_spread else score
