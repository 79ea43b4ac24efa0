"""The working model for a continuous response."""

import math

import numpy as np
from scipy.special import ndtri

from .._backend import kernels
from .._core.typing import Array
from .models import CHARGE, Model, Scores
from .response import Response
from .smoother import FIRST_STRENGTHS, Features, solve_root

NOISE_FREEDOM = 8  # of the Student t noise, which bounds the pull of any one residual
# Twice the log of the normal density at zero over that t density's.
NOISE_CONSTANT = math.log(NOISE_FREEDOM / 2) + 2 * (
    math.lgamma(NOISE_FREEDOM / 2) - math.lgamma((NOISE_FREEDOM + 1) / 2)
)
LEAST_VARIANCE = 1e-8  # of the noise, where g(y) has variance one
NOISELESS_VARIANCE = 1e-4
# g is y's normal score plus smooth ramps at these scores.
KNOTS, RAMP_WIDTH = np.linspace(-2.6, 2.6, 11), 0.52


class LocationScale(Model):
    """g(y) = mean(z) + sd(z) noise.

    For the central subspace g is a learnt increasing function of y's rank, and the noise is
    Student t. For the mean subspace g is y, the noise is normal, and sd only weights the rows.
    """

    is_plain: bool  # whether the noise looks normal, with a variance that changes little

    def __init__(self, response: Response, y: Array) -> None:
        self.response, self.is_mean = response, response.is_mean
        self.y = self.encode(y)
        self.freedom = 1e6 if self.is_mean else NOISE_FREEDOM
        self.variance_information = self.freedom / (self.freedom + 3) / 2
        self._reset()

    def _reset(self) -> None:
        self.transform = np.ones(1) if self.is_mean else np.eye(1 + len(KNOTS))[0]
        self.mean_strengths, self.variance_strengths = FIRST_STRENGTHS, FIRST_STRENGTHS * 10

    def encode(self, y: Array) -> Array:
        """(2, n, j): the terms of g, and their derivatives in the normal score."""
        if self.is_mean:
            return self.response.features(y)[None]
        score = ndtri(self.response.ranks[0](y[:, 0]))[:, None]
        terms = np.ones((2, len(y), 1 + len(KNOTS)))
        terms[0, :, :1] = score
        terms[0, :, 1:] = np.tanh((score - KNOTS) / RAMP_WIDTH)
        terms[1, :, 1:] = (1 - terms[0, :, 1:] ** 2) / RAMP_WIDTH
        return terms

    def _learn_transform(self, y: Array, w: Array, unexplained: Array) -> None:
        """Newton steps on g's residual sum of squares less the log of its Jacobian."""
        n, theta = w.sum(), self.transform
        unexplained = unexplained * (n / (theta @ unexplained @ theta))
        unexplained.flat[:: len(theta) + 1] += 1e-6
        slope = y[1] @ theta
        for _ in range(2):
            hessian = unexplained + kernels().gram(y[1], y[1], w / slope**2)
            step = np.linalg.solve(hessian, (w / slope) @ y[1] - unexplained @ theta)
            change = y[1] @ step
            length = 0.9 / max(0.9, -(change / slope).min())  # g must keep increasing
            theta, slope = theta + length * step, slope + length * change
        g = y[0] @ theta
        self.transform = theta / np.sqrt(w @ (g - w @ g / n) ** 2 / n)

    def _fit_mean(
        self, features: Features, y: Array, w: Array, precision: Array
    ) -> tuple[Array, Array, float]:
        F, basis, weights = features.values, features.basis, w * precision
        gram, cross = kernels().gram(F, F, weights), kernels().gram(F, y[0], weights)
        root = solve_root(gram + basis.penalty(self.mean_strengths))
        explained = root @ cross
        if not self.is_mean:
            squares = kernels().gram(y[0], y[0], weights)
            self._learn_transform(y, w, squares - explained.T @ explained)
        coef = root.T @ (explained @ self.transform)
        self.mean_strengths, freedom = basis.relearn(
            self.mean_strengths, root.T @ root, coef[:, None]
        )
        spread = F @ root.T
        leverage = np.minimum(np.einsum("ij,ij->i", spread, spread) * weights, 0.95)
        return coef, 1 - leverage, freedom

    def _fit_variance(
        self, features: Features, squares: Array, w: Array, gram: Array, log_variance: Array
    ) -> tuple[Array, Array, float]:
        """Fisher scoring, whose weights are constant."""
        F, basis, information = features.values, features.basis, self.variance_information
        root = solve_root(information * gram + basis.penalty(self.variance_strengths))
        covariance = root.T @ root
        for _ in range(2):
            ratio = squares * np.exp(-log_variance)
            score = ((self.freedom + 1) * ratio / (self.freedom + ratio) - 1) / 2
            working = information * log_variance + np.minimum(score, 12 * information)
            coef = covariance @ ((w * working) @ F)
            log_variance = F @ coef
        self.variance_strengths, freedom = basis.relearn(
            self.variance_strengths, covariance, coef[:, None]
        )
        return coef, log_variance, freedom

    def update(self, features: Features, w: Array, gram: Array) -> Array:
        y, n, is_first = self.y, w.sum(), self._carried is None
        precision, log_variance = self._carried or (np.full(len(w), 3.0), np.zeros(len(w)))
        mean, trust, mean_freedom = self._fit_mean(features, y, w, precision)
        residual = y[0] @ self.transform - features.values @ mean
        squares = residual**2 / trust + LEAST_VARIANCE
        if is_first:
            log_variance += np.log(w @ squares / n)
        variance, log_variance, variance_freedom = self._fit_variance(
            features, squares, w, gram, log_variance
        )
        self.coef = np.column_stack([mean, variance])
        self._lowest, self._highest = log_variance.min(), log_variance.max()
        self.is_saturated = w @ squares < NOISELESS_VARIANCE * n
        precision = np.exp(-log_variance)
        robust = (self.freedom + 1) / (self.freedom + squares * precision)
        self._carried = robust * precision, log_variance
        if self.is_mean:  # unweighted, or a direction would earn credit for the variance
            self.loss = n / 2 * np.log(w @ squares / n) + CHARGE / 2 * mean_freedom
        else:  # the density of y's rank
            losses = (self.freedom + 1) * np.log1p(residual**2 * precision / self.freedom)
            losses += log_variance - 2 * np.log(y[1] @ self.transform) - y[0, :, 0] ** 2
            freedom = mean_freedom + variance_freedom + len(KNOTS)
            self.loss = (w @ losses + n * NOISE_CONSTANT) / 2 + CHARGE * freedom
        ratios = squares * precision
        kurtosis = n * (w @ ratios**2) / (w @ ratios) ** 2
        self.is_plain = 2.3 < kurtosis < 5 and log_variance.std() < 1
        return w * trust

    def scores(self, features: Features, y: Array) -> Scores:
        mean, log_variance = self.coef.T @ features.values.T
        precision = np.exp(-np.minimum(np.maximum(log_variance, self._lowest), self._highest))
        residual = y[0] @ self.transform - mean
        pull = (self.freedom + 1) / (self.freedom + residual**2 * precision) * precision * residual
        slopes = features.slopes(self.coef[:, : 1 if self.is_mean else 2])
        curved = slopes * self.variance_information
        curved[:, 0] = slopes[:, 0] * (precision * (self.freedom + 1) / (self.freedom + 3))
        return Scores(np.array([pull, (pull * residual - 1) / 2][: len(curved[0])]), slopes, curved)
