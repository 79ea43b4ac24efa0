"""What a working model of y given the indices offers, and the simplest one.

A model has k smooth functions of the indices, with coefficients `coef` (m, k). It gives each row
a score and an information in the indices, and that is all that the Newton step needs.
"""

import copy
from typing import Any, NamedTuple, Self

import numpy as np

from .._backend import kernels
from .._core.typing import Array
from .response import Response
from .smoother import FIRST_STRENGTHS, Features, solve_root

CHARGE = 2.0  # log-likelihood charged for each degree of freedom of the smooth functions


class Scores(NamedTuple):
    """Each row's derivatives of its log-likelihood, by the chain rule through k functions."""

    residuals: Array  # (k, n): the derivatives in the functions' values
    slopes: Array  # (q, k, n): of the functions in the indices
    curved: Array  # (q, k, n): the slopes times the information in the functions' values

    def gradient(self) -> Array:
        return np.einsum("akn,kn->an", self.slopes, self.residuals)


class Model:
    """`loss` is a charged negative log-likelihood, counted from that of y on its own."""

    y: Array  # the sample's responses, encoded
    coef: Array
    loss: float
    most_features = 200
    is_saturated = False  # whether the indices all but decide y
    _carried: Any = None  # fitted values on the sample, from which the next update starts

    def fresh(self) -> Self:
        """A copy that has learnt nothing."""
        model = copy.copy(self)
        model._carried = None
        model._reset()
        return model

    def without_rows(self) -> Self:
        """A copy that can only score rows, and is small enough to send to a worker."""
        model = copy.copy(self)
        model.y, model._carried = np.empty(0), None
        return model

    def _reset(self) -> None:
        raise NotImplementedError

    def encode(self, y: Array) -> Array:
        """What the model reads of each row's response."""
        raise NotImplementedError

    def update(self, features: Features, w: Array, gram: Array) -> Array:
        """Improve the fit to the sample at these indices; return the weight of each row's score."""
        raise NotImplementedError

    def scores(self, features: Features, y: Array) -> Scores:
        raise NotImplementedError


class LeastSquares(Model):
    """Features of y have smooth means and one covariance. Its loss is the log determinant.

    Unless it `learns` them, its penalties are fixed, so that all starts are judged alike.
    """

    def __init__(self, response: Response, y: Array, learns: bool = False) -> None:
        self.response, self.learns = response, learns
        self.y = self.encode(y)
        # A feature that is fitted almost exactly must not drown the others.
        self._floor = np.eye(self.y.shape[1]) * (1e-4 if learns and response.is_mean else 0.01)
        self._reset()

    def _reset(self) -> None:
        self.strengths = FIRST_STRENGTHS

    def encode(self, y: Array) -> Array:
        return self.response.features(y)

    def update(self, features: Features, w: Array, gram: Array) -> Array:
        y, n, basis = self.y, w.sum(), features.basis
        root = solve_root(gram + basis.penalty(self.strengths))
        explained = root @ kernels().gram(features.values, y, w)
        left = (kernels().gram(y, y, w) - explained.T @ explained) / n
        self.whiten = solve_root(left + self._floor).T
        self.coef = root.T @ (explained @ self.whiten)
        self.loss = -n * np.log(self.whiten.diagonal()).sum()
        if self.learns:
            self.strengths, freedom = basis.relearn(self.strengths, root.T @ root, self.coef)
            self.loss += CHARGE / 2 * y.shape[1] * freedom
        return w

    def scores(self, features: Features, y: Array) -> Scores:
        slopes = features.slopes(self.coef)
        return Scores(self.whiten.T @ y.T - self.coef.T @ features.values.T, slopes, slopes)
