"""The family for a continuous response, which may be censored: g(y) = mean(z) + sd(z) noise."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..._core.typing import Array
from ..settings import settings
from ..solver import function_step, relearn
from ..terms.bumps import FIRST_STRENGTHS, Basis
from ..terms.products import linear_values, normal_sums
from .base import Derivatives, Family, Link, Refit, charge
from .least_squares import LeastSquares
from .noise import NOISES, NORMAL, Censoring, Student
from .targets import Ranks, Targets

_RAMPS, _LAST_KNOT = 11, 2.6  # across the normal scores
_UNCENSORED = Censoring(np.empty(0, np.intp), np.empty(0))


def _in_range(log_scale: Array) -> Array:
    return np.minimum(np.maximum(log_scale, -9), 3)


class Encoded(NamedTuple):
    terms: Array  # (j, n) of g
    rates: Array  # (j, n): their derivatives in the normal score
    is_exact: Array  # (n,) ones and zeros
    censoring: Censoring
    own_loss: Array  # (n,) of y on its own


class _MeanFit(NamedTuple):
    heights: Array
    coef: Array
    df: Array
    residual: Array  # of each row, were it left out


def _function(terms: Array, coef: Array) -> Array:
    return linear_values(terms, None, coef[None])[0]


@dataclass(frozen=True)
class LocationScale(Family):
    """Its two functions are the mean and the log of the standard deviation."""

    heights: Array  # the coefficients of g's terms
    noise: Student

    n_functions = 2
    sharing = 0, 1
    _largest_score: ClassVar[float] = 12.0  # bounds one row's pull on the scale

    def first_strengths(self) -> Array:
        return FIRST_STRENGTHS * [[1], [40]]

    def _rate(self, y: Encoded, heights: Array) -> Array:
        return np.maximum(heights @ y.rates, 1e-6)

    def derivatives(self, values: Array, y: Encoded) -> Derivatives:
        residual = self.heights @ y.terms - values[0]
        found = self.noise.derivatives(residual, _in_range(values[1]), y.censoring)
        return found._replace(loss=found.loss - self._own_loss(y, self.heights))

    def cautious(self, derivatives: Derivatives) -> Derivatives:
        """A far residual's loss curves much more in the log scale than it is expected to."""
        of_mean, of_scale = derivatives.information
        of_scale = np.maximum(of_scale, 2 * derivatives.score[1])
        return derivatives._replace(information=np.array([of_mean, of_scale]))

    def _own_loss(self, y: Encoded, heights: Array) -> Array:
        """Of y on its own, as a density on the scale of g."""
        return y.own_loss + np.log(self._rate(y, heights)) * y.is_exact

    def _fit_mean(
        self, link: Link, both: Array, y: Encoded, w: Array, log_scale: Array
    ) -> _MeanFit:
        """One Newton step in the mean and g together, whose terms are side by side in `both`."""
        m, coef = len(link.basis), np.concatenate([link.coef[0], -self.heights])
        residual = _function(both, -coef)
        _, score, information = self.noise.derivatives(residual, log_scale, y.censoring)
        gradient, (hessian,) = normal_sums(both, score[:1], information[:1], w)
        rate = self._rate(y, self.heights)
        own_gradient, own_hessian = self._height_sums(y, w, rate)
        gradient[0, m:] -= own_gradient
        hessian[m:, m:] += own_hessian
        step, root, df, _ = function_step(link, 0, hessian, gradient[0], coef)
        if (fall := (step[m:] @ y.rates / rate).max()) > 0.8:  # g must keep rising
            step -= (1 - 0.8 / fall) * np.linalg.solve(root[m:, m:].T, step[m:]) @ root[m:]
        moved = _function(both, step)
        variance = (
            link.basis.variances(both[:, :m], root[:m, :m], w * information[0], df[:m].sum()) * w
        )
        leverage = variance * information[0]
        shift = (variance * score[0] - leverage * moved) / np.maximum(1 - leverage, 1e-4)
        coef += step
        return _MeanFit(-coef[m:], coef[:m], df[:m], residual - moved + shift)

    def _fit_scale(
        self, link: Link, terms: Array, y: Encoded, w: Array, residual: Array, log_scale: Array
    ) -> tuple[Array, Array, Array]:
        """Fisher scoring: the coefficients, their degrees of freedom, and their values."""
        # The level is set first, since scoring lowers it by only a half at each step.
        score = self.noise.derivatives(residual, log_scale, y.censoring).score[1]
        ratio = max(1 + w @ score / (w @ y.is_exact), 1e-6 + len(y.censoring.rows) / len(w))
        log_scale, root = _in_range(log_scale + math.log(ratio) / 2), None
        basis = link.basis
        for _ in range(1 if basis.has_many_rows(len(w)) and link.coef[1].any() else 2):
            _, score, information = self.noise.derivatives(residual, log_scale, y.censoring)
            working = information[1:] * log_scale + np.minimum(score[1], self._largest_score)
            gradient, hessian = normal_sums(
                terms, working, information[1:] if root is None else None, w
            )
            if root is None:
                coef, root, df, _ = function_step(link, 1, hessian[0], gradient[0], 0 * gradient[0])
            else:
                coef = root @ gradient[0] @ root
            log_scale = _in_range(_function(terms, coef))
        return coef, df, log_scale

    def refit(self, link: Link, z: Array, y: Encoded, w: Array) -> Refit:
        both = link.basis.at(z, y.terms)
        if not link.coef.any():  # the first weights are far from the right ones
            link = self._step(link, both, y, w).link
        assert isinstance(link.family, LocationScale)
        return link.family._step(link, both, y, w)

    def _step(self, link: Link, both: Array, y: Encoded, w: Array) -> Refit:
        terms = both[:, : len(link.basis)]
        log_scale = _in_range(_function(terms, link.coef[1]))
        mean = self._fit_mean(link, both, y, w, log_scale)
        size = self._size(mean.heights @ y.terms, w)
        residual = mean.residual / size
        scale, scale_df, log_scale = self._fit_scale(
            link, terms, y, w, residual, log_scale - math.log(size)
        )
        noises = self._noises if link.coef.any() else (self.noise,)
        trials = {noise: noise.derivatives(residual, log_scale, y.censoring) for noise in noises}
        noise = min(trials, key=lambda noise: w @ trials[noise].loss)
        family = self._adapted(mean.heights / size, noise, residual, w)
        link = Link(family, link.basis, np.array([mean.coef / size, scale]), link.strengths)
        link, df = relearn(link, np.array([mean.df, scale_df]))
        loss = family._held_out(trials[noise], y, w, df[1]) + settings.parsimony * df[0]
        squares = np.array([residual**2, np.exp(2 * log_scale)]) if self.n_steering == 1 else None
        return Refit(link, loss, terms, trials[noise], squares)

    _noises: ClassVar[tuple[Student, ...]]  # among which the held-out residuals choose

    def _height_sums(self, y: Encoded, w: Array, rate: Array) -> tuple[Array, Array]:
        """What g's Jacobian and prior add to the gradient and the Hessian of its heights."""
        raise NotImplementedError

    def _size(self, g: Array, w: Array) -> float:
        """What g is divided by after a step."""
        raise NotImplementedError

    def _adapted(self, heights: Array, noise: Student, residual: Array, w: Array) -> Self:
        """The family after a step, given its held-out residuals."""
        raise NotImplementedError

    def _held_out(self, derivatives: Derivatives, y: Encoded, w: Array, df: float) -> float:
        """The loss on new rows, given the noise's losses and the scale's degrees of freedom."""
        raise NotImplementedError


@dataclass(frozen=True)
class MeanModel(LocationScale):
    """For the mean subspace: g(y) is y, the noise is normal, and sd(z) only weights the rows.

    Its loss is unweighted, or a direction would earn credit for the variance.
    """

    targets: Targets
    variance: float = 1.0  # of the residuals

    n_steering = 1
    _largest_score, _noises = 24.0, (NORMAL,)

    @classmethod
    def of(cls, targets: Targets) -> "MeanModel":
        return cls(np.ones(1), NORMAL, targets)

    @property
    def plain_rival(self) -> Family:
        return LeastSquares.of(self.targets, floor=1e-14)

    def encode(self, y: Array) -> Encoded:
        terms, ones = self.targets(y).T, np.ones(len(y))
        return Encoded(terms, ones[None], ones, _UNCENSORED, ones)

    def derivatives(self, values: Array, y: Encoded) -> Derivatives:
        squares = (y.terms[0] - values[0]) ** 2 / self.variance - y.terms[0] ** 2
        return super().derivatives(values, y)._replace(loss=(squares + np.log(self.variance)) / 2)

    def _height_sums(self, y: Encoded, w: Array, rate: Array) -> tuple[Array, Array]:
        return np.zeros(1), np.full((1, 1), 1e100)  # which holds the one height fixed

    def _size(self, g: Array, w: Array) -> float:
        return 1.0

    def _adapted(self, heights: Array, noise: Student, residual: Array, w: Array) -> Self:
        return replace(self, variance=w @ residual**2 / w.sum() + 1e-12)

    def _held_out(self, derivatives: Derivatives, y: Encoded, w: Array, df: float) -> float:
        return w.sum() / 2 * np.log(self.variance)


@dataclass(frozen=True)
class Transformation(LocationScale):
    """For the central subspace: g is y's normal score plus smooth ramps, and keeps rising."""

    ranks: Ranks
    knots: Array  # the ramps' centres, on the scale of the normal score
    # y itself. Without it, y is a time and an event. With it, an atom at either end is a limit.
    own_scale: Targets | None

    _noises = NOISES

    @classmethod
    def of(cls, ranks: Ranks, own_scale: Targets | None) -> "Transformation":
        exact, ends = ranks.below[[0, -1]], ranks.shares[[0, -1]]
        if own_scale:
            exact = exact + ends * (ends > settings.limit_share) * [1, -1]
        low, high = np.clip(ndtri(ranks.bounded(exact)), -_LAST_KNOT, _LAST_KNOT)
        knots = np.linspace(low, high, max(3, round(_RAMPS * (high - low) / 2 / _LAST_KNOT)))
        return cls(np.eye(1 + len(knots))[0], NOISES[1], ranks, knots, own_scale)

    @property
    def plain_rival(self) -> Family | None:
        if self.own_scale is None:
            return None
        return LeastSquares.of(self.own_scale, floor=1e-14, tests_spread=True)

    def is_doubtful(self, basis: Basis) -> bool:
        return self.noise != NORMAL and not basis.is_linear

    def encode(self, y: Array) -> Encoded:
        low, high = self.ranks.span(y[:, 0])
        if self.own_scale:
            is_limit = high - low > settings.limit_share
            side = 1.0 * (is_limit & (high > 1 - 1e-9)) - (is_limit & (low == 0))
            rank = (low + high - side * (high - low)) / 2
        else:
            side, rank = 1 - y[:, 1], np.where(y[:, 1] > 0, (low + high) / 2, high)
        score, rows = ndtri(self.ranks.bounded(rank)), np.flatnonzero(side)
        width = max(self.knots[1] - self.knots[0], 0.1)
        terms = score / width - np.append(0, self.knots / width)[:, None]
        rates = np.square(np.tanh(terms, out=terms))
        rates -= 1
        rates *= -1 / width
        terms[0], rates[0], censoring = score, 1, Censoring(rows, side[rows])
        own_loss = NORMAL.derivatives(score, np.zeros(len(score)), censoring).loss
        return Encoded(terms, rates, 1.0 * (side == 0), censoring, own_loss)

    def _height_sums(self, y: Encoded, w: Array, rate: Array) -> tuple[Array, Array]:
        roots, prior = np.sqrt(w), np.full(len(self.heights), settings.ramp_precision)
        shares = y.rates * (roots * y.is_exact / rate)
        gradient, hessian = shares @ roots, shares @ shares.T
        prior[0] = 1e-6
        hessian.flat[:: len(prior) + 1] += prior
        return gradient - prior * self.heights, hessian

    def _size(self, g: Array, w: Array) -> float:
        g = g - w @ g / w.sum()
        return (w @ (g * g) / w.sum()) ** 0.5

    def _adapted(self, heights: Array, noise: Student, residual: Array, w: Array) -> Self:
        return type(self)(heights, noise, self.ranks, self.knots, self.own_scale)

    def _held_out(self, derivatives: Derivatives, y: Encoded, w: Array, df: float) -> float:
        loss = w @ (derivatives.loss - self._own_loss(y, self.heights))
        # The prior halves the ramps' degrees of freedom, roughly.
        return loss + charge(df, w.sum()) + len(self.knots) / 2
