"""The family for a continuous response, which may be censored: g(y) = mean(z) + sd(z) noise."""

from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..._core.typing import Array
from .. import settings
from ..terms.bumps import FIRST_STRENGTHS, Basis, inverse_root
from ..terms.products import gram, leverages
from .base import Derivatives, Family, Link, Refit, charge
from .least_squares import LeastSquares
from .noise import NOISES, NORMAL, Censoring, Student
from .targets import Ranks, Targets

_RAMPS, _LAST_KNOT = 11, 2.6  # across the normal scores
_RAMP_PRECISION = 4.0  # of the prior on each ramp's height, where g(y) has variance one
_UNCENSORED = Censoring(np.empty(0, np.intp), np.empty(0))


def _in_range(log_scale: Array) -> Array:
    return np.minimum(np.maximum(log_scale, -9), 3)


class Encoded(NamedTuple):
    terms: Array  # (n, j) of g
    rates: Array  # (n, j): their derivatives in the normal score
    is_exact: Array  # (n,) ones and zeros
    censoring: Censoring
    own_loss: Array  # (n,) of y on its own


class _MeanFit(NamedTuple):
    heights: Array
    coef: Array
    residual: Array  # of each row, were it left out
    weights: Array
    gram: Array
    root: Array


@dataclass(frozen=True)
class LocationScale(Family):
    """Its two functions are the mean and the log of the standard deviation."""

    heights: Array  # the coefficients of g's terms
    noise: Student

    _largest_score: ClassVar[float] = 12.0  # bounds one row's pull on the scale

    @property
    def n_functions(self) -> int:
        return 2

    @property
    def sharing(self) -> list[slice]:
        return [slice(0, 1), slice(1, 2)]

    def first_strengths(self) -> Array:
        return FIRST_STRENGTHS * [[1], [40]]

    def _scale_information(self, e: Array, curvature: Array, y: Encoded) -> Array:
        information, rows = y.is_exact * self.noise.scale_information, y.censoring.rows
        if len(rows):
            information[rows] = curvature[rows] * (e[rows] ** 2 + 0.3)
        return information

    def _derivatives(self, e: Array, log_scale: Array, y: Encoded) -> Derivatives:
        inverse, (slope, curvature) = np.exp(-log_scale), self.noise.slope(e, y.censoring)
        jacobian = (log_scale - np.log(np.maximum(y.rates @ self.heights, 1e-6))) * y.is_exact
        score = np.array([slope * inverse, slope * e - y.is_exact])
        information = np.array([curvature * inverse**2, self._scale_information(e, curvature, y)])
        loss = self.noise.loss(e, y.censoring) + jacobian - y.own_loss
        return Derivatives(loss, score, information)

    def derivatives(self, values: Array, y: Encoded) -> Derivatives:
        log_scale = _in_range(values[1])
        e = (y.terms @ self.heights - values[0]) * np.exp(-log_scale)
        return self._derivatives(e, log_scale, y)

    def _fit_mean(self, link: Link, terms: Array, y: Encoded, w: Array, inverse: Array) -> _MeanFit:
        """One Newton step in g and the mean together."""
        coef = link.coef[0]
        residual = y.terms @ self.heights - terms @ coef
        slope, curvature = self.noise.slope(residual * inverse, y.censoring)
        pull, weights = w * slope * inverse, w * curvature * inverse**2
        squares, penalty = gram(terms, terms, weights), link.basis.penalty(link.strengths[0])
        root = inverse_root(squares + penalty)
        cross, half = root @ gram(terms, y.terms, weights), root @ (pull @ terms - penalty @ coef)
        hessian = gram(y.terms, y.terms, weights) - cross.T @ cross
        change = self._step_heights(y, w, hessian, pull @ y.terms - half @ cross)
        step = (half + cross @ change) @ root
        moved = y.terms @ change - terms @ step
        variance = leverages(terms, root)
        own = variance * (pull + weights * moved) / np.maximum(1 - variance * weights, 1e-4)
        return _MeanFit(
            self.heights + change, coef + step, residual + moved + own, weights, squares, root
        )

    def _fit_scale(
        self, link: Link, terms: Array, y: Encoded, w: Array, residual: Array, log_scale: Array
    ) -> tuple[Array, Array, Array]:
        """Fisher scoring: the coefficients, their values at the rows, and the step's root."""
        e = residual * np.exp(-log_scale)
        slope, curvature = self.noise.slope(e, y.censoring)
        # The level is set first, since scoring lowers it by only a half at each step.
        least = 1e-6 + len(y.censoring.rows) / len(e)
        log_scale = _in_range(
            log_scale + np.log(max(w @ (slope * e) / (w @ y.is_exact), least)) / 2
        )
        information = self._scale_information(e, curvature, y)
        squares = gram(terms, terms, w * information)
        root = inverse_root(squares + link.basis.penalty(link.strengths[1]))
        for _ in range(2):
            e = residual * np.exp(-log_scale)
            score = self.noise.slope(e, y.censoring)[0] * e - y.is_exact
            working = information * log_scale + np.minimum(score, self._largest_score)
            coef = root @ ((w * working) @ terms) @ root
            log_scale = _in_range(terms @ coef)
        return coef, log_scale, root

    def refit(self, link: Link, terms: Array, y: Encoded, w: Array) -> Refit:
        family = self
        if not link.coef.any():  # the first weights are far from the right ones
            family, refit = self._step(link, terms, y, w)
            link = refit.link
        return family._step(link, terms, y, w)[1]

    def _step(self, link: Link, terms: Array, y: Encoded, w: Array) -> tuple[Self, Refit]:
        log_scale = _in_range(terms @ link.coef[1])
        mean = self._fit_mean(link, terms, y, w, np.exp(-log_scale))
        size = self._size(y.terms @ mean.heights, w)
        residual = mean.residual / size
        scale, log_scale, root = self._fit_scale(
            link, terms, y, w, residual, log_scale - np.log(size)
        )
        e = residual * np.exp(-log_scale)
        family = replace(self, heights=mean.heights / size)
        family = family._adapted(residual, e, y, w) if link.coef.any() else family
        link = Link(family, link.basis, np.array([mean.coef / size, scale]), link.strengths)
        link, df = link.relearnt([mean.root.T @ mean.root, root.T @ root])
        derivatives = family._derivatives(e, log_scale, y)
        loss = self._held_out(derivatives, residual, w, df[1]) + settings.PARSIMONY * df[0]
        squares = np.array([residual**2, np.exp(2 * log_scale)]) if self.n_steering == 1 else None
        return family, Refit(link, loss, derivatives, mean.weights, mean.gram, squares)

    def _step_heights(self, y: Encoded, w: Array, hessian: Array, gradient: Array) -> Array:
        """The change in g, given the derivatives of the loss with the mean profiled out."""
        raise NotImplementedError

    def _size(self, g: Array, w: Array) -> float:
        """What g is divided by after a step."""
        raise NotImplementedError

    def _adapted(self, residual: Array, e: Array, y: Encoded, w: Array) -> Self:
        """The family with its noise matched to held-out residuals, plain and standardised."""
        raise NotImplementedError

    def _held_out(self, derivatives: Derivatives, residual: Array, w: Array, df: float) -> float:
        """The loss on new rows, given the scale's degrees of freedom."""
        raise NotImplementedError


@dataclass(frozen=True)
class MeanModel(LocationScale):
    """For the mean subspace: g(y) is y, the noise is normal, and sd(z) only weights the rows.

    Its loss is unweighted, or a direction would earn credit for the variance.
    """

    targets: Targets
    variance: float = 1.0  # of the residuals

    _largest_score = 24.0

    @classmethod
    def of(cls, targets: Targets) -> "MeanModel":
        return cls(np.ones(1), NORMAL, targets)

    @property
    def n_steering(self) -> int:
        return 1

    @property
    def plain_rival(self) -> Family:
        return LeastSquares.of(self.targets, floor=1e-14)

    def encode(self, y: Array) -> Encoded:
        terms, ones = self.targets(y), np.ones(len(y))
        return Encoded(terms, ones[:, None], ones, _UNCENSORED, ones)

    def derivatives(self, values: Array, y: Encoded) -> Derivatives:
        squares = (y.terms[:, 0] - values[0]) ** 2 / self.variance - y.terms[:, 0] ** 2
        return super().derivatives(values, y)._replace(loss=(squares + np.log(self.variance)) / 2)

    def _step_heights(self, y: Encoded, w: Array, hessian: Array, gradient: Array) -> Array:
        return np.zeros(1)

    def _size(self, g: Array, w: Array) -> float:
        return 1.0

    def _adapted(self, residual: Array, e: Array, y: Encoded, w: Array) -> Self:
        return replace(self, variance=w @ residual**2 / w.sum() + 1e-12)

    def _held_out(self, derivatives: Derivatives, residual: Array, w: Array, df: float) -> float:
        return w.sum() / 2 * np.log(w @ residual**2 / w.sum() + 1e-12)


@dataclass(frozen=True)
class Transformation(LocationScale):
    """For the central subspace: g is y's normal score plus smooth ramps, and keeps rising."""

    ranks: Ranks
    knots: Array  # the ramps' centres, on the scale of the normal score
    # y itself. Without it, y is a time and an event. With it, an atom at either end is a limit.
    own_scale: Targets | None

    @classmethod
    def of(cls, ranks: Ranks, own_scale: Targets | None) -> "Transformation":
        exact, ends = ranks.below[[0, -1]], ranks.shares[[0, -1]]
        if own_scale:
            exact = exact + ends * (ends > settings.LIMIT_SHARE) * [1, -1]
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
            is_limit = high - low > settings.LIMIT_SHARE
            side = 1.0 * (is_limit & (high > 1 - 1e-9)) - (is_limit & (low == 0))
            rank = (low + high - side * (high - low)) / 2
        else:
            side, rank = 1 - y[:, 1], np.where(y[:, 1] > 0, (low + high) / 2, high)
        score, rows = ndtri(self.ranks.bounded(rank)), np.flatnonzero(side)
        width = max(self.knots[1] - self.knots[0], 0.1)
        terms = np.tanh((score[:, None] - np.concatenate([[0], self.knots])) / width)
        rates = (1 - terms * terms) / width
        terms[:, 0], rates[:, 0], censoring = score, 1, Censoring(rows, side[rows])
        return Encoded(terms, rates, 1.0 * (side == 0), censoring, NORMAL.loss(score, censoring))

    def _step_heights(self, y: Encoded, w: Array, hessian: Array, gradient: Array) -> Array:
        rate = np.maximum(y.rates @ self.heights, 1e-6)
        pull, prior = w * y.is_exact / rate, np.full(len(self.heights), _RAMP_PRECISION)
        prior[0] = 1e-6
        hessian += gram(y.rates, y.rates, pull / rate)
        hessian.flat[:: len(prior) + 1] += prior + 1e-10 * hessian.max()
        root = inverse_root(hessian)
        step = root @ (pull @ y.rates - gradient - prior * self.heights) @ root
        return step * (0.8 / max(0.8, -(y.rates @ step / rate).min()))  # g must keep rising

    def _size(self, g: Array, w: Array) -> float:
        g = g - w @ g / w.sum()
        return (w @ (g * g) / w.sum()) ** 0.5

    def _adapted(self, residual: Array, e: Array, y: Encoded, w: Array) -> Self:
        return replace(self, noise=min(NOISES, key=lambda noise: w @ noise.loss(e, y.censoring)))

    def _held_out(self, derivatives: Derivatives, residual: Array, w: Array, df: float) -> float:
        # The prior halves the ramps' degrees of freedom, roughly.
        return w @ derivatives.loss + charge(df, w.sum()) + len(self.knots) / 2
