"""Working models of y given the indices. Each gives a row a score and an information.

A model has k smooth functions of the indices, with coefficients `coef` (m, k). It holds no rows,
so a fitted one can score any block of the data.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._backend import kernels
from ..._data.table import block_rows
from ..._typing import Array
from ._response import Ranks, Response, orthonormaliser, rank_features
from ._smoother import Features, first_strengths, solve_root

NOISE_FREEDOM = 8  # of the Student t noise, which bounds the pull of any one residual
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

    coef: Array
    loss: float
    most_features = 200
    _carried: Any = None  # fitted values on the sample, from which the next update starts

    def drop_rows(self) -> None:
        self._carried = None

    def encode(self, y: Array) -> Array:
        """What the model reads of each row's response."""
        raise NotImplementedError

    def update(self, features: Features, y: Array, w: Array, gram: Array) -> Array:
        """Improve the fit at these indices, and return how far to trust each row's score."""
        raise NotImplementedError

    def scores(self, features: Features, y: Array) -> Scores:
        raise NotImplementedError


class LeastSquares(Model):
    """Features of y have smooth means and one covariance. Its loss is the log determinant."""

    def __init__(self, response: Response, learns: bool) -> None:
        self.response, self.learns = response, learns
        self.strengths = first_strengths()

    def encode(self, y: Array) -> Array:
        return self.response.features(y)

    def update(self, features: Features, y: Array, w: Array, gram: Array) -> Array:
        n, k, basis = w.sum(), y.shape[1], features.basis
        root = solve_root(gram + basis.penalty(self.strengths))
        explained = root @ kernels().gram(features.values, y, w)
        left = (kernels().gram(y, y, w) - explained.T @ explained) / n
        left.flat[:: k + 1] += 1e-7 if self.learns and self.response.is_mean else 0.01
        self.whiten = solve_root(left).T
        self.coef = root.T @ explained @ self.whiten
        self.loss = -n * np.log(self.whiten.diagonal()).sum()
        if self.learns:
            self.strengths, freedom = basis.relearn(self.strengths, root.T @ root, self.coef)
            self.loss += CHARGE * k * freedom / 2
        return w

    def scores(self, features: Features, y: Array) -> Scores:
        slopes = features.slopes(self.coef)
        residual = self.whiten.T @ y.T - self.coef.T @ features.values.T
        return Scores(residual, slopes, slopes)


class LocationScale(Model):
    """g(y) = mean(z) + sd(z) noise.

    For the central subspace g is a learnt increasing function of y's rank, and the noise is
    Student t. For the mean subspace g is y, the noise is normal, and sd only weights the rows.
    """

    _KNOTS, _RAMP_WIDTH = np.linspace(-2.6, 2.6, 8), 0.7

    def __init__(self, response: Response) -> None:
        self.response, self.is_mean = response, response.is_mean
        self.freedom = 1e6 if self.is_mean else NOISE_FREEDOM
        self.variance_information = self.freedom / (self.freedom + 3) / 2
        self.transform = np.ones(1) if self.is_mean else np.eye(1 + len(self._KNOTS))[0]
        self.mean_strengths, self.variance_strengths = first_strengths(), first_strengths() * 10

    def encode(self, y: Array) -> Array:
        """(2, n, j): the terms of g, and their derivatives in the normal score."""
        if self.is_mean:
            return self.response.features(y)[None]
        score = ndtri(self.response.ranks[0](y[:, 0]))[:, None]
        terms = np.ones((2, len(y), 1 + len(self._KNOTS)))
        terms[0, :, :1] = score
        terms[0, :, 1:] = np.tanh((score - self._KNOTS) / self._RAMP_WIDTH)
        terms[1, :, 1:] = (1 - terms[0, :, 1:] ** 2) / self._RAMP_WIDTH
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

    def _fit_mean(self, features: Features, y: Array, w: Array, precision: Array) -> tuple:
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
    ) -> tuple:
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

    def update(self, features: Features, y: Array, w: Array, gram: Array) -> Array:
        n, is_first = w.sum(), self._carried is None
        precision, log_variance = self._carried or (np.full(len(w), 3.0), np.zeros(len(w)))
        mean, trust, mean_freedom = self._fit_mean(features, y, w, precision)
        residual = y[0] @ self.transform - features.values @ mean
        squares = residual**2 / trust + 1e-12
        if is_first:
            log_variance += np.log(w @ squares / n)
        variance, log_variance, variance_freedom = self._fit_variance(
            features, squares, w, gram, log_variance
        )
        self.coef = np.column_stack([mean, variance])
        self._lowest, self._highest = log_variance.min(), log_variance.max()
        precision = np.exp(-log_variance)
        robust = (self.freedom + 1) / (self.freedom + squares * precision)
        self._carried = robust * precision, log_variance
        losses = (self.freedom + 1) * np.log1p(residual**2 * precision / self.freedom)
        losses += log_variance
        if self.is_mean:
            losses -= 1
        else:  # the density of y's rank; the constant is that of t(8) against the normal
            losses += 0.0623 - y[0, :, 0] ** 2 - 2 * np.log(y[1] @ self.transform)
        freedom = mean_freedom + variance_freedom + len(self.transform) - 1
        self.loss = w @ losses / 2 + CHARGE * freedom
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


class Slices:
    """Cuts y's rank into slices that narrow towards the tails."""

    COUNT = 32

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self._used = np.unique(self._cut(ranks.levels))

    def _cut(self, y: Array) -> Array:
        return np.floor(self.COUNT * np.arcsin(2 * self.ranks(y) - 1) / np.pi)

    def __call__(self, y: Array) -> Array:
        return np.minimum(self._used.searchsorted(self._cut(y[:, 0])), len(self._used) - 1)

    def contrasts(self, shares: Array) -> Array:
        middle = np.cumsum(shares) - shares / 2
        smooth = rank_features(middle, cosines=3)
        atom = (shares == shares.max()) & (shares > 0.1)  # censoring, or an excess of zeros
        columns = np.column_stack([smooth[:, 0], smooth[:, 0] ** 2, atom, smooth[:, 1:]])
        return columns[:, np.flatnonzero(np.ptp(columns, axis=0))[:5]]


def class_contrasts(z: Array, codes: Array, w: Array) -> Array:
    """Scores for the classes: all contrasts of a few, or else the leading moments of each."""
    totals, most = np.bincount(codes, w), max(9, z.shape[1] + 2)
    if len(totals) <= most + 1:
        return np.eye(len(totals), len(totals) - 1)
    first, second = np.triu_indices(z.shape[1])
    moments = np.column_stack([z, 0.2 * z[:, first] * z[:, second], np.cos(2 * z), np.sin(2 * z)])
    moments[:, -2 * z.shape[1] :] *= 0.3
    moments -= w @ moments / w.sum()
    means = np.column_stack([np.bincount(codes, w * column) for column in moments.T])
    axes = np.linalg.svd(means / np.sqrt(totals)[:, None], full_matrices=False)[2]
    return means @ axes[:most].T / totals[:, None]


class LogLinear(Model):
    """P(class or slice of y | z) is proportional to its share times exp(contrasts . eta(z)).

    Each contrast learns its own penalties, so those that carry nothing drop out.
    """

    def __init__(self, response: Response, z: Array, y: Array, w: Array) -> None:
        self.slices = None if response.is_labels else Slices(response.ranks[0])
        codes = self.encode(y)
        shares = np.bincount(codes, w) / w.sum()
        contrasts = self.slices.contrasts(shares) if self.slices else class_contrasts(z, codes, w)
        mean, matrix = orthonormaliser(contrasts, shares)
        self.contrasts, self.log_shares = (contrasts - mean) @ matrix, np.log(shares)
        k = self.contrasts.shape[1]
        self._pairs = np.triu_indices(k)
        products = (self.contrasts[:, :, None] * self.contrasts[:, None]).reshape(-1, k * k)
        self._powers = np.vstack([np.ones(len(shares)), self.contrasts.T, products.T])
        # Slices have an order, so their contrasts differ in smoothness. Classes have none.
        self._groups = [slice(j, j + 1) for j in range(k)] if self.slices else [slice(0, k)]
        self.strengths = np.tile(first_strengths() / 5, (k, 1))
        self.most_features = max(3 * z.shape[1] + 8, int(150 * min(2, w.sum() / 500) ** 0.5) // k)

    def encode(self, y: Array) -> Array:
        return self.slices(y) if self.slices else y

    def _moments(self, eta: Array) -> tuple[Array, Array, Array]:
        """The log normaliser (n,), and the mean (k, n) and covariance (k, k, n) of the contrasts."""
        (k, n), size = eta.shape, block_rows(len(self.contrasts))
        peak, sums = np.empty(n), np.empty((len(self._powers), n))
        for start in range(0, n, size):  # many classes times many rows would not fit in memory
            rows = slice(start, start + size)
            logits = self.contrasts @ eta[:, rows] + self.log_shares[:, None]
            peak[rows] = logits.max(axis=0)
            logits -= peak[rows]
            sums[:, rows] = self._powers @ np.exp(np.maximum(logits, -100, out=logits), out=logits)
        mean, squares = sums[1 : 1 + k] / sums[0], sums[1 + k :] / sums[0]
        return peak + np.log(sums[0]), mean, squares.reshape(k, k, n) - mean[:, None] * mean

    def update(self, features: Features, y: Array, w: Array, gram: Array) -> Array:
        F, basis, observed = features.values, features.basis, self.contrasts.T[:, y]
        k, m = len(observed), len(basis)
        penalties = np.array([basis.penalty(strengths) for strengths in self.strengths])
        coef, is_first = np.zeros((k, m)), self._carried is None
        if not is_first:
            root = solve_root(gram + 1e-4 * basis.roughness)
            coef = (self._carried * w) @ F @ root.T @ root

        def evaluate(coef: Array) -> tuple:
            eta = coef @ F.T
            normaliser, *moments = self._moments(eta)
            gain = w @ (np.einsum("kn,kn->n", observed, eta) - normaliser)
            prior = np.einsum("kij,kj->ki", penalties, coef)
            return gain - np.vdot(prior, coef) / 2, gain, eta, moments, prior

        objective, gain, eta, moments, prior = evaluate(coef)
        hessian = np.empty((k, m, k, m))
        for _ in range(8 if is_first else 3):
            mean, covariance = moments
            for a, b in zip(*self._pairs, strict=True):
                hessian[a, :, b] = hessian[b, :, a] = kernels().gram(F, F, w * covariance[a, b])
            hessian[range(k), :, range(k)] += penalties + 1e-12 * gram.diagonal() * np.eye(m)
            root = solve_root(hessian.reshape(k * m, k * m))
            half = root @ (((observed - mean) * w) @ F - prior).ravel()
            step = (half @ root).reshape(k, m)
            for length in 0.4 ** np.arange(10):
                trial = evaluate(coef + length * step)
                if trial[0] >= objective:
                    coef, (objective, gain, eta, moments, prior) = coef + length * step, trial
                    break
            if half @ half < 0.02 * gain + 5:
                break
        self.coef, self._carried, self.loss = coef.T, eta, -gain
        columns = root.reshape(k * m, k, m).transpose(1, 0, 2)
        posterior = columns.transpose(0, 2, 1) @ columns
        for group in self._groups:
            self.strengths[group], freedom = basis.relearn(
                self.strengths[group.start], posterior[group].mean(axis=0), self.coef[:, group]
            )
            self.loss += CHARGE * freedom * (group.stop - group.start)
        return w

    def scores(self, features: Features, y: Array) -> Scores:
        _, mean, covariance = self._moments(self.coef.T @ features.values.T)
        slopes = features.slopes(self.coef)
        curved = np.einsum("kln,aln->akn", covariance, slopes)
        return Scores(self.contrasts.T[:, y] - mean, slopes, curved)
