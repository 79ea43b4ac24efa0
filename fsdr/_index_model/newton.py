"""The one Newton step that moves the directions, under any family.

Each direction's step is a weighted regression of a working index on X, as in a GLM. The link is
fitted and judged at *held-out* indices: those that each row would have, had that regression left
it out. So a link cannot profit from noise that the directions have fitted, and its loss is an
estimate of the loss on new rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._backend import kernels
from .._core.typing import Array
from . import settings
from .families.base import Link
from .prior import Prior
from .sample import Sample
from .settings import Schedule


@dataclass(frozen=True, eq=False)
class Fit:
    """Directions, and a link that was fitted a step before them."""

    B: Array  # (p, q) loadings of the sample's columns, which give uncorrelated unit indices
    link: Link
    prior: Prior
    offset: Array | float = 0.0  # (n, q): how far each row has pulled its own indices
    loss: float = 0.0  # on new rows, counted from that of y on its own
    information: Array | None = None  # (q, q): how sharply the loss curves as the directions turn
    df: Array | None = None  # (q,) effective numbers of loadings
    error: float = np.inf  # the last step, in sampling errors
    squares: Array | None = None  # as in `Refit`

    @property
    def q(self) -> int:
        return self.B.shape[1]

    def indices(self, sample: Sample) -> Array:
        """The sample's held-out indices."""
        return sample.X @ self.B - self.offset

    @cached_property
    def axes(self) -> Array:
        """The turn that puts the directions in order of information."""
        if self.information is None or self.q == 1:
            return np.eye(self.q)
        return np.linalg.eigh(self.information)[1][:, ::-1]

    @cached_property
    def angles(self) -> Array:
        """By how much each direction may be off, in that order."""
        if self.information is None or self.df is None:
            return np.ones(self.q)
        sharpness = np.maximum((self.axes * (self.information @ self.axes)).sum(axis=0), 1e-12)
        return np.sqrt(np.maximum(self.df @ self.axes**2, 0.5) / sharpness)


class Regression(NamedTuple):
    """The rows' share of each direction's weighted regression."""

    rest: Array  # (n, p): X less its mean given the indices
    pull: Array  # (q, n): weights times working residuals
    weights: Array  # (q, n)

    def sums(self) -> tuple[Array, Array]:
        """The gradient (q, p) and Hessians (q, p, p)."""
        gram, rest = kernels().gram, self.rest
        return self.pull @ rest, np.array([gram(rest, rest, weights) for weights in self.weights])


def with_span(hessian: Array, span: Array, totals: Array) -> Array:
    """Restore the curvature along the indices themselves, which `rest` leaves out."""
    hessian += totals[:, None, None] * (span @ span.T)
    return hessian


def normalising(covariance: Array) -> Array:
    """The matrix that makes indices uncorrelated and of unit variance, and turns them least."""
    if len(covariance) == 1:
        return 1 / np.sqrt(covariance)
    values, vectors = np.linalg.eigh(covariance)
    return vectors / np.sqrt(np.maximum(values, 1e-12 * values[-1])) @ vectors.T


class Stepper:
    """Chooses how far to follow each Newton step."""

    def __init__(self, is_exact: bool, first_length: float) -> None:
        self.is_exact, self.length = is_exact, 1.0 if is_exact else first_length
        self._last: Array | None = None

    def lengths(self, covariance: Array, moves: Array, push: Array) -> tuple[Array, float]:
        """A length for each direction, and the step's squared size in standard errors.

        The step changes the indices by this covariance. `push` is its `moves` times their precision.
        """
        change, size = np.sqrt(covariance.diagonal()), max(float(np.vdot(push, moves)), 1e-300)
        if self._last is not None:  # a secant rule: further while steps agree, less if they swing
            agreement = float(np.vdot(self._last, moves))
            self.length = min(max(self.length / max(1 - agreement, 0.1), 0.3), 2.0)
        self._last = push / size
        if self.is_exact:
            return np.full(len(change), min(self.length, 1)), size
        return np.minimum(self.length, settings.LONGEST_STEP / (change + 1e-300)), size

    def restart(self) -> None:
        self.length, self._last = 0.5, None


def refine(sample: Sample, fit: Fit, schedule: Schedule) -> Fit:
    """Alternate between fitting the link and moving B."""
    X, w, n, gram = sample.X, sample.w, sample.n, kernels().gram
    B, link, prior, basis, (p, q) = fit.B, fit.link, fit.prior, fit.link.basis, fit.B.shape
    y = sample.encoded(link.family)
    offset, variance = np.zeros((q, len(w))) + np.transpose(fit.offset), np.zeros((q, len(w)))
    stepper, last, error = Stepper(basis.is_linear and q == 1, settings.FIRST_STEP), None, np.inf
    for done in range(1, schedule.most + 1):
        z = X @ B - offset.T
        terms = basis.at(z)
        refit = link.family.refit(link, terms, y, w)
        if last and refit.loss > last[0] + 0.02 * abs(last[0]) + B.size and done < schedule.most:
            # The last step overshot.
            B, offset = 0.7 * last[1] + 0.3 * B, 0.7 * last[2] + 0.3 * offset
            turn = normalising(sample.covariance(B))
            B, offset, last = B @ turn, turn @ offset, None
            stepper.restart()
            continue
        link, last = refit.link, (refit.loss, B, offset)
        slopes = link.slopes(terms)
        score, curved = refit.derivatives.through(slopes)
        curvature = np.einsum("akn,akn->an", slopes, curved) * w
        # The link's noise includes that of the held-out indices, which the regression's does not.
        gain = 1 / np.maximum(1 - variance * curvature, 0.2)
        weights = curvature * gain
        typical = refit.weights.sum() / n
        rest = X - terms @ basis.regress(refit.gram, gram(terms, X, refit.weights), typical)
        regression = Regression(rest, score * w * gain - weights * offset, weights)
        gradient, hessian = regression.sums()
        span = (z.T * (w / n) @ X).T
        gradient += regression.pull @ z @ span.T
        step, root, prior = prior.step(B.T, gradient, with_span(hessian, span, weights.sum(axis=1)))
        moves, optimism = step @ rest.T, np.vdot(score * w, offset)
        lengths, size = stepper.lengths(sample.covariance(step.T), moves, weights * moves)
        if schedule.holds_out:
            variance = np.array([kernels().leverages(rest, each) for each in root])
            leverage = variance * weights
            variance /= np.maximum(1 - leverage, 0.05)
            own = variance * (regression.pull - weights * (moves + step @ span @ z.T))
            offset = offset + lengths[:, None] * (own - offset)
        B = B + step.T * lengths
        turn = normalising(sample.covariance(B))
        B, offset = B @ turn, turn @ offset
        error = (size / (q * max(1, p - q))) ** 0.5
        if error <= schedule.tolerance and done >= schedule.least:
            break
    information = (slopes * w).reshape(q, -1) @ curved.reshape(q, -1).T
    df = leverage.sum(axis=1) if schedule.holds_out else np.full(q, p - q)
    # Offsets that lag behind the steps, or that the link has turned against, hide some of the cost.
    loss = refit.loss + max(df.sum() - optimism, 0)
    return Fit(B, link, prior, offset.T, loss, information, df, error, refit.squares)


def refit_link(sample: Sample, fit: Fit, steps: int = 1) -> Fit:
    """Fit the link at the present directions."""
    link, y = fit.link, sample.encoded(fit.link.family)
    terms = link.basis.at(fit.indices(sample))
    for _ in range(steps):
        link, loss, *_ = link.family.refit(link, terms, y, sample.w)
    return replace(fit, link=link, loss=loss)
