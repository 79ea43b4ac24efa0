"""The working model for classes, ties, and shapes that a location and a scale cannot follow."""

from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from .._backend import kernels
from .._core.typing import Array
from .._data.sources.table import block_rows
from .models import CHARGE, Model, Scores
from .response import Ranks, Response, orthonormaliser, rank_features
from .sample import Sample
from .smoother import FIRST_STRENGTHS, Features, solve_root

COEFFICIENTS = 150  # shared among the contrasts at 500 rows; a step costs their cube
LEAST_STRENGTH = 0.03  # keeps the logits finite where the classes are separable
MOST_STEPS = 12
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


class _Point(NamedTuple):
    """The likelihood at one set of coefficients (k, m)."""

    objective: float  # the gain, less the penalty
    gain: float
    coef: Array
    eta: Array
    mean: Array
    covariance: Array
    pull: Array  # the penalty's gradient


class LogLinear(Model):
    """P(class or slice of y | z) is proportional to its share times exp(contrasts . eta(z)).

    Each contrast learns its own penalties, so those that carry nothing drop out.
    """

    def __init__(self, response: Response, sample: Sample, B: Array) -> None:
        self.slices = None if response.is_labels else Slices(response.ranks[0])
        codes, w, z = self._categories(sample.y), sample.w, sample.Z @ B
        shares = np.bincount(codes, w) / w.sum()
        contrasts = self.slices.contrasts(shares) if self.slices else class_contrasts(z, codes, w)
        mean, matrix = orthonormaliser(contrasts, shares)
        self.contrasts, self.log_shares = (contrasts - mean) @ matrix, np.log(shares)
        self.y, k = self.encode(sample.y), self.contrasts.shape[1]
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

    def _categories(self, y: Array) -> Array:
        return self.slices(y) if self.slices else y

    def encode(self, y: Array) -> Array:
        return self.contrasts.T.take(self._categories(y), axis=1)

    def _moments(self, eta: Array) -> tuple[Array, Array, Array]:
        """The log normaliser (n,), and the contrasts' mean (k, n) and covariance (k, k, n)."""
        (k, n), size = eta.shape, block_rows(len(self.contrasts))
        peak, sums = np.empty(n), np.empty((len(self._powers), n))
        for start in range(0, n, size):  # many classes times many rows would not fit in memory
            rows = slice(start, start + size)
            logits = self.contrasts @ eta[:, rows] + self.log_shares[:, None]
            peak[rows] = logits.max(axis=0)
            logits -= peak[rows]
            sums[:, rows] = self._powers @ np.exp(np.maximum(logits, -100, out=logits), out=logits)
        sums[1:] *= 1 / sums[0]
        mean, squares = sums[1 : 1 + k], sums[1 + k :]
        covariance = squares.reshape(k, k, n)
        covariance -= mean[:, None] * mean
        return peak + np.log(sums[0]), mean, covariance

    def _evaluate(self, coef: Array, F: Array, w: Array, penalties: Array) -> _Point:
        eta = coef @ F.T
        normaliser, mean, covariance = self._moments(eta)
        gain = w @ (np.einsum("kn,kn->n", self.y, eta) - normaliser)
        pull = np.einsum("kij,kj->ki", penalties, coef)
        return _Point(gain - np.vdot(pull, coef) / 2, gain, coef, eta, mean, covariance, pull)

    def _maximise(self, F: Array, w: Array, penalties: Array, start: Array) -> tuple[_Point, Array]:
        """Newton steps on the penalised likelihood; also the root of the inverse Hessian."""
        k, m = start.shape
        evaluate = partial(self._evaluate, F=F, w=w, penalties=penalties)
        hessian = np.empty((k, m, k, m))
        point = evaluate(start)
        if point.objective < 0:  # worse than no fit at all
            point = evaluate(0 * start)
        for _ in range(MOST_STEPS):
            for a, b in combinations_with_replacement(range(k), 2):
                block = kernels().gram(F, F, w * point.covariance[a, b])
                hessian[a, :, b] = hessian[b, :, a] = block + penalties[a] if a == b else block
            root = solve_root(hessian.reshape(k * m, k * m))
            half = root @ (((self.y - point.mean) * w) @ F - point.pull).ravel()
            step, is_close = (half @ root).reshape(k, m), half @ half < 0.03 * point.gain + 5
            # Far from the maximum the curvature is falling, so a full step is too short.
            for length in (1, 0.4, 0.1, 0.01) if is_close else (1.4, 0.7, 0.3, 0.1, 0.01):
                trial = evaluate(point.coef + length * step)
                if trial.objective >= point.objective + 0.05 * length * (half @ half):
                    point = trial
                    break
            if is_close or point is not trial:
                break
        return point, root

    def update(self, features: Features, w: Array, gram: Array) -> Array:
        F, basis, k = features.values, features.basis, len(self.y)
        start = np.zeros((k, len(basis)))
        if self._carried is not None:
            root = solve_root(gram + 1e-2 * basis.roughness)
            start = (self._carried * w) @ F @ root.T @ root
        penalties = np.array([basis.penalty(strengths) for strengths in self.strengths])
        point, root = self._maximise(F, w, penalties, start)
        self.coef, self._carried, self.loss = point.coef.T, point.eta, -point.gain
        self.is_saturated = point.gain > SATURATION * self._entropy
        columns = root.reshape(len(root), k, -1).transpose(1, 0, 2)
        posterior = columns.transpose(0, 2, 1) @ columns
        for group in self._groups:
            self.strengths[group], freedom = basis.relearn(
                self.strengths[group.start], posterior[group].mean(axis=0), self.coef[:, group]
            )
            self.loss += CHARGE * freedom * (group.stop - group.start)
        self.strengths[:, 1:] = np.maximum(self.strengths[:, 1:], LEAST_STRENGTH)
        return w

    def scores(self, features: Features, y: Array) -> Scores:
        _, mean, covariance = self._moments(self.coef.T @ features.values.T)
        slopes = features.slopes(self.coef)
        curved = np.einsum("kln,aln->akn", covariance, slopes)
        return Scores(y - mean, slopes, curved)
