"""The one Newton step that moves the directions, under any family.

Each direction's step is a weighted regression of a working index on X, as in a GLM. The link is
fitted and judged at *held-out* indices: those that each row would have, had that regression left
it out. So a link cannot profit from noise that the directions have fitted, and its loss is an
estimate of the loss on new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._core.typing import Array
from . import settings
from .families.base import Link, Refit
from .prior import Pool, Prior
from .rows.sample import Sample
from .settings import Schedule
from .terms.products import gram, leverages, times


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
    error: float = np.inf  # the last step in sampling errors, or zero if steps no longer pay
    squares: Array | None = None  # as in `Refit`
    # The part of `loss` for offsets that lag behind the steps, or that the link has turned against.
    hidden_cost: float = 0.0

    @property
    def q(self) -> int:
        return self.B.shape[1]

    @property
    def is_simple(self) -> bool:
        """Whether it has one index and a linear link."""
        return self.q == 1 and self.link.basis.is_linear

    def indices(self, sample: Sample) -> Array:
        """The sample's held-out indices."""
        return sample.X @ self.B - self.offset

    @property
    def sizes(self) -> Array:
        """The squared z-score of each column's shrunk loadings."""
        assert self.information is not None
        return np.einsum("ja,ab,jb->j", self.B, self.information, self.B)

    def luck(self, pools: Sequence[Pool], is_lenient: bool = False) -> float:
        """What choosing the columns from these pools may have gained, which the loss misses.

        If it `is_lenient`, a column that luck could not have brought in goes free.
        """
        total = 0.0
        for columns, count in pools:
            sizes, most = self.sizes[columns], np.log(count)
            doubt = np.clip(2 - is_lenient * sizes / (2 * most + 1e-9), 0, 1)
            total += np.minimum(sizes, most) @ doubt
        return total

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
        rest = self.rest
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

        It changes the indices by this covariance. `push` is its `moves` times their precision.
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


class _Step(NamedTuple):
    change: Array  # (q, p) in B
    moves: Array  # (q, n): what it does to each row's indices, beyond what the link can absorb
    weights: Array  # (q, n)
    prior: Prior
    offset: Array  # (q, n) after the whole step
    variance: Array  # (q, n) of each row's held-out indices
    information: Array
    df: Array
    optimism: float  # how much lower the loss is at the rows' own indices


def _step(
    sample: Sample, fit: Fit, z: Array, terms: Array, refit: Refit, variance: Array | None
) -> _Step:
    """Regress each working index on X. Without a `variance`, no row is held out."""
    X, w, basis, offset = sample.X, sample.w, fit.link.basis, np.transpose(fit.offset)
    (p, q), slopes = fit.B.shape, refit.link.slopes(terms)
    score, curved = refit.derivatives.through(slopes)
    slopes, score = slopes * w, score * w
    weights, pull = np.einsum("akn,akn->an", slopes, curved), score
    if variance is not None:
        # The link's noise includes that of the held-out indices, which the regression's does not.
        share = variance * weights
        if sample.reading.pools:  # or a rare lucky column would raise the weights of its own rows
            share = share.mean(axis=1, keepdims=True)
        gain = 1 / np.maximum(1 - share, 0.2)
        weights *= gain
        pull = score * gain - weights * offset
    cross = gram(terms, X, refit.weights)
    rest = X - times(terms, basis.regress(refit.gram, cross, refit.weights.sum() / sample.n))
    gradient, hessian = Regression(rest, pull, weights).sums()
    span = (z.T * (w / sample.n) @ X).T
    gradient += pull @ z @ span.T
    hessian = with_span(hessian, span, weights.sum(axis=1))
    if not basis.is_linear:
        gradient, hessian = gradient - fit.B.T @ sample.restraint, hessian + sample.restraint
    change, root, prior = fit.prior.step(fit.B.T, gradient, hessian, sample.reading.pools)
    moves, information = change @ rest.T, slopes.reshape(q, -1) @ curved.reshape(q, -1).T
    if q > 1:  # the directions stepped one by one, and may have taken the same ground
        together = np.einsum("an,akn->kn", moves, slopes) * np.einsum("an,akn->kn", moves, curved)
        apart = np.einsum("akn,akn,an->", slopes, curved, moves * moves)
        overlap = max(together.sum() / (apart + 1e-300), 1)
        change, moves = change / overlap, moves / overlap
    if variance is None:
        df = np.full(q, p - q)
        return _Step(change, moves, weights, prior, offset, offset, information, df, 0.0)
    variance = np.array([leverages(rest, each) for each in root])
    leverage = variance * weights
    variance /= np.maximum(1 - leverage, 0.05)
    own = variance * (pull - weights * (moves + change @ span @ z.T))
    # Where a row's information is nearly zero, the quadratic would throw it out of all range.
    largest = np.maximum(np.abs(z.T + offset), settings.LARGEST_OFFSET)
    own = np.minimum(np.maximum(own, -largest), largest)
    df, optimism = leverage.sum(axis=1), float(np.vdot(score, offset))
    return _Step(change, moves, weights, prior, own, variance, information, df, optimism)


def _normalised(sample: Sample, fit: Fit, B: Any, offset: Any) -> Fit:
    turn = normalising(sample.covariance(B))
    return replace(fit, B=B @ turn, offset=np.dot(offset, turn))


def refine(sample: Sample, fit: Fit, schedule: Schedule) -> Fit:
    """Alternate between fitting the link and moving B, until a step is small or stops paying."""
    (p, q), basis, y = fit.B.shape, fit.link.basis, sample.encoded(fit.link.family)
    # A start may have been fitted to these rows without shrinkage.
    zeros, unseen_df = np.zeros((len(sample.w), q)), p * q * (np.ndim(fit.offset) == 0)
    fit, variance = replace(fit, offset=zeros + fit.offset), zeros.T
    stepper = Stepper(fit.is_simple, settings.FIRST_STEP)
    best, failures, stalls, pools = None, 0, 0, sample.reading.pools
    for done in range(1, schedule.most + 1):
        z = fit.indices(sample)
        terms = basis.at(z)
        refit = fit.link.family.refit(fit.link, terms, y, sample.w)
        step = _step(sample, fit, z, terms, refit, variance if schedule.holds_out else None)
        covariance, push = sample.covariance(step.change.T), step.weights * step.moves
        lengths, size = stepper.lengths(covariance, step.moves, push)
        df = max(step.df.sum(), unseen_df * (done == 1))
        hidden_cost = max(df - step.optimism, 0) / max(1 - df / sample.n, 0.2)
        loss = refit.loss + hidden_cost
        error = (size / (q * max(1, p - q))) ** 0.5
        fit = Fit(
            fit.B, refit.link, step.prior, fit.offset, loss, step.information, step.df, error,
            refit.squares, hidden_cost,
        )  # fmt: skip
        # A step of one sampling error changes the loss by about half the degrees of freedom.
        shed = best.luck(pools) - fit.luck(pools) if best else 0  # which is no loss
        if best and loss > best.loss + settings.SLACK + df + max(shed, 0):
            failures += 1
            if failures == 2 or done == schedule.most:
                return replace(best, error=best.error * (failures < 2))
            B, offset = (a + 0.3 * (b - a) for a, b in ((best.B, fit.B), (best.offset, fit.offset)))
            fit = _normalised(sample, best, B, offset)
            stepper.restart()
            continue
        # Whole steps that gain nothing show that the model's misfit outweighs its sampling error.
        if best and error > 1 and lengths.min() >= 0.3:
            stalls += loss > best.loss - settings.STALL * abs(loss)
        if stalls > 1 and done > 3:
            return replace(fit, error=0.0)
        best, variance = fit, step.variance
        most = settings.OFFSET_DAMPING if done > 1 and not stepper.is_exact else np.inf
        offset = fit.offset + np.minimum(lengths, most) * (step.offset.T - fit.offset)
        fit = _normalised(sample, fit, fit.B + step.change.T * lengths, offset)
        if error <= schedule.tolerance and done >= schedule.least:
            break
    return fit


def refit_link(sample: Sample, fit: Fit, steps: int = 1) -> Fit:
    """Fit the link at the present directions."""
    link, y = fit.link, sample.encoded(fit.link.family)
    terms = link.basis.at(fit.indices(sample))
    for _ in range(steps):
        refit = link.family.refit(link, terms, y, sample.w)
        link = refit.link
    score = refit.derivatives.through(link.slopes(terms))[0]
    optimism, hidden_cost = (score * sample.w * np.transpose(fit.offset)).sum(), fit.hidden_cost
    if optimism < 0 and fit.df is not None:
        hidden_cost = max(hidden_cost, fit.df.sum() - optimism)
    return replace(fit, link=link, loss=refit.loss + hidden_cost, squares=refit.squares)
