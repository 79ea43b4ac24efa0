"""The working model for classes, ties, and shapes that a location and a scale cannot follow."""

from typing import Any

import numpy as np

from ..._backend import kernels
from ..._data.table import block_rows
from ..._typing import Array
from ._models import CHARGE, Model, Scores
from ._response import Ranks, Response, orthonormaliser, rank_features
from ._sample import Sample
from ._smoother import FIRST_STRENGTHS, Features, solve_root

COEFFICIENTS = 150  # shared among the contrasts at 500 rows; a step costs their cube
LEAST_STRENGTH = 0.03  # keeps the logits finite where the classes are separable
SATURATION = 0.8  # the share of y's entropy that the indices explain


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

    def __init__(self, response: Response, sample: Sample, B: Array) -> None:
        self.slices = None if response.is_labels else Slices(response.ranks[0])
        codes, w, z = self.encode(sample.y), sample.w, sample.Z @ B
        self.y = codes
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
        self.most_features = max(
            3 * z.shape[1] + 8, int(COEFFICIENTS * min(2, w.sum() / 500) ** 0.5) // k
        )
        self._entropy = -sample.n * shares @ self.log_shares
        self._reset()

    def _reset(self) -> None:
        self.strengths = np.tile(FIRST_STRENGTHS / 5, (self.contrasts.shape[1], 1))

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

    def update(self, features: Features, w: Array, gram: Array) -> Array:
        F, basis, observed = features.values, features.basis, self.contrasts.T[:, self.y]
        k, m = len(observed), len(basis)
        penalties = np.array([basis.penalty(strengths) for strengths in self.strengths])

        def evaluate(coef: Array) -> tuple[Any, ...]:
            eta = coef @ F.T
            normaliser, *moments = self._moments(eta)
            gain = w @ (np.einsum("kn,kn->n", observed, eta) - normaliser)
            prior = np.einsum("kij,kj->ki", penalties, coef)
            return gain - np.vdot(prior, coef) / 2, gain, eta, moments, prior

        coef = np.zeros((k, m))
        if self._carried is not None:
            root = solve_root(gram + 1e-2 * basis.roughness)
            coef = (self._carried * w) @ F @ root.T @ root
        objective, gain, eta, moments, prior = evaluate(coef)
        if objective < 0:  # worse than no fit at all
            coef = np.zeros((k, m))
            objective, gain, eta, moments, prior = evaluate(coef)
        hessian = np.empty((k, m, k, m))
        for _ in range(12):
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
        self.is_saturated = gain > SATURATION * self._entropy
        columns = root.reshape(k * m, k, m).transpose(1, 0, 2)
        posterior = columns.transpose(0, 2, 1) @ columns
        for group in self._groups:
            self.strengths[group], freedom = basis.relearn(
                self.strengths[group.start], posterior[group].mean(axis=0), self.coef[:, group]
            )
            self.strengths[group, 1:] = np.maximum(self.strengths[group, 1:], LEAST_STRENGTH)
            self.loss += CHARGE * freedom * (group.stop - group.start)
        return w

    def scores(self, features: Features, y: Array) -> Scores:
        _, mean, covariance = self._moments(self.coef.T @ features.values.T)
        slopes = features.slopes(self.coef)
        curved = np.einsum("kln,aln->akn", covariance, slopes)
        return Scores(self.contrasts.T[:, y] - mean, slopes, curved)
