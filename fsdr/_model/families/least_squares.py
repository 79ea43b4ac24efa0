"""The simplest family: features of y have smooth means, and one covariance."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._core.typing import Array
from ..solver import Squares, fit_link
from ..terms.bumps import Basis
from ..terms.products import inverse_root
from .base import Derivatives, Family, Link, Refit
from .targets import Targets


@dataclass(frozen=True)
class LeastSquares(Family):
    """Its loss is the log determinant of that covariance."""

    targets: Callable[[Array], Array]
    noise_root: Array  # whitens the residuals
    floor: float = 0.01  # on their variances, lest a feature that fits exactly drown the rest
    learns: bool = True  # its penalties. With fixed ones, all starts are judged alike
    tests_spread: bool = False  # whether the residuals' size also bears on the subspace

    is_least_squares = True
    least_strengths = 1e-9, 1e-9  # or the penalty would pass for noise in an exact line

    @classmethod
    def of(cls, targets: Targets, **options: float) -> "LeastSquares":
        return cls(targets, np.eye(targets.count), **options)  # type: ignore[arg-type]

    @property
    def n_functions(self) -> int:
        return len(self.noise_root)

    @property
    def encoding_key(self) -> type:
        return type(self.targets)

    def encode(self, y: Array) -> Array:
        return np.ascontiguousarray(self.targets(y).T)

    def derivatives(self, values: Array, y: Array) -> Derivatives:
        score = self.noise_root @ y - values
        squares = np.einsum("kn,kn->n", score, score) - np.einsum("kn,kn->n", y, y)
        loss = squares / 2 - np.log(self.noise_root.diagonal()).sum()
        return Derivatives(loss, score, np.ones((1, len(loss))))

    def with_noise(self, covariance: Array) -> tuple[Family, Array]:
        covariance.flat[:: len(covariance) + 1] += self.floor
        root = inverse_root(covariance)
        return type(self)(self.targets, root, self.floor, self.learns, self.tests_spread), root

    def refit(self, link: Link, z: Array, y: Array, w: Array) -> Refit:
        terms = link.basis.at(z)
        found = fit_link(Squares(terms, y, w), link, is_final=False)
        loss, fitted = found.held_out_loss, found.link
        if not self.learns:
            loss, fitted = found.loss, Link(fitted.family, link.basis, fitted.coef, link.strengths)
        assert isinstance(fitted.family, LeastSquares)
        score = fitted.family.noise_root @ y - fitted.values(terms)
        # The rows' own losses are not needed here.
        return Refit(fitted, loss, terms, Derivatives(score[0], score, np.ones((1, len(w)))))

    def residuals(self, derivatives: Derivatives) -> Array:
        score = derivatives.score
        return np.concatenate([score, np.abs(score)]) if self.tests_spread else score


@dataclass(frozen=True)
class SeparateSquares(LeastSquares):
    """Each of some standardised columns has its own noise and penalties."""

    @classmethod
    def start_for(cls, k: int, basis: Basis) -> Link:
        return cls(np.asarray, np.eye(k), 1e-13).start(basis)

    @property
    def sharing(self) -> tuple[int, ...]:
        return tuple(range(self.n_functions))

    def with_noise(self, covariance: Array) -> tuple[Family, Array]:
        root = np.diag(np.maximum(covariance.diagonal(), self.floor) ** -0.5)
        return replace(self, noise_root=root), root


def in_own_units(link: Link) -> Array:
    """The (k, m) coefficients of a fit by `SeparateSquares`."""
    assert isinstance(link.family, SeparateSquares)
    return link.coef / link.family.noise_root.diagonal()[:, None]
