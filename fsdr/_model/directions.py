"""The Newton step that moves the directions, under any family and on any rows.

Each direction's step is a weighted regression of a working index on X, as in a GLM. In memory, the
link is fitted and judged at *held-out* indices: those that each row would have, had that regression
left it out. So a link cannot profit from noise that the directions have fitted, and its loss is an
estimate of the loss on new rows.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._core.typing import Array
from .families.base import IndexDerivatives, Link, Refit
from .prior import Prior
from .rows.sample import Sample
from .settings import Schedule, settings
from .terms.bumps import Basis
from .terms.columns import Columns, CrossProducts
from .terms.products import project


@dataclass(frozen=True, eq=False)
class Fit:
    """Directions, and a link that was fitted a step before them."""

    B: Array  # (p, q) loadings of the sample's columns, which give uncorrelated unit indices
    link: Link
    prior: Prior
    loo_shift: Array | None = None  # (n, q): how far each row has pulled its own indices
    loss: float = 0.0  # on new rows, counted from that of y on its own
    information: Array | None = None  # (q, q): how sharply the loss curves as the directions turn
    df: Array | None = None  # (q,) effective numbers of loadings
    error: float = np.inf  # the last step in sampling errors, or zero if steps no longer pay
    squares: Array | None = None  # as in `Refit`
    # The part of `loss` for shifts that lag behind the steps, or that the link has turned against.
    hidden_cost: float = 0.0

    @classmethod
    def start(cls, sample: Sample, B: Array, link: Link, loo_shift: Array | None = None) -> "Fit":
        """Before anything is known of the loadings' prior."""
        return cls(B, link, Prior.flat(sample.reading.pools, *B.T.shape), loo_shift)

    @property
    def q(self) -> int:
        return self.B.shape[1]

    @property
    def is_simple(self) -> bool:
        """Whether it has one index and a linear link."""
        return self.q == 1 and self.link.basis.is_linear

    @property
    def is_discriminant(self) -> bool:
        """Whether it parts classes by planes."""
        return self.link.basis.is_linear and self.link.family.has_linear_planes

    def indices(self, sample: Sample) -> Array:
        """The sample's held-out indices."""
        z = sample.columns.times(self.B)
        return z if self.loo_shift is None else np.subtract(z, self.loo_shift, out=z)

    def turned_shift(self, turn: Array) -> Array | None:
        return None if self.loo_shift is None else np.dot(turn.T, self.loo_shift.T).T

    @property
    def z_squared(self) -> Array:
        """The squared z-score of each column's shrunk loadings."""
        assert self.information is not None
        return np.einsum("ja,ab,jb->j", self.B, self.information, self.B)

    def selection_penalty(self, is_lenient: bool = False) -> float:
        """What choosing the columns from many may have gained, which the loss misses."""
        pools = (pool for pool in self.prior.pools if pool.n_candidates)
        return sum(pool.selection_penalty(self.z_squared, is_lenient) for pool in pools)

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


class Step(NamedTuple):
    """What one look at the rows shows."""

    fit: Fit  # at the directions that were looked at
    change: Array  # (q, p) in the loadings
    turn: Array  # the same without its part along the indices, which the link absorbs
    hessian: CrossProducts
    link: Link  # for the next look
    loo_shift: Array | None = None  # (q, n) after the whole change
    carried: Any = None  # what the next look reuses


class Stepping(Protocol):
    """Rows on which directions can be refined."""

    @property
    def sample(self) -> Sample: ...

    def step(self, fit: Fit, last: Step | None) -> Step: ...


def curved_means(sample: Sample, span: Array, basis: Basis, terms: Array, w: Array) -> Array:
    """Coefficients of the numeric columns' means given the indices, less their linear parts, which
    are their covariances `span` with the indices."""
    numbers, smooth, rows = sample.columns.numbers, basis.smooth, slice(settings.smoothing_rows)
    coef = smooth.mean_coef(terms[rows, : len(smooth)], numbers[rows], w[rows])
    coef[1 : 1 + span.shape[1]] -= span[: numbers.shape[1]].T
    return coef


def residualised(columns: Columns, terms: Array, means: Array) -> Columns:
    """X less those means: the part of it that a change of link cannot stand in for."""
    numbers = project(terms[:, : len(means)], None, means)
    return columns._replace(numbers=np.subtract(columns.numbers, numbers, out=numbers))


def _with_fixed_scale(
    hessian: CrossProducts, span: Array, z: Array, weights: Array
) -> CrossProducts:
    """The link absorbs the indices' scale. So where only rows near z = 0 are informative, as
    between two classes, the prior must not find that scale loose and shrink all the loadings."""
    span = span[: hessian.numbers.shape[1]]
    lacking = weights.sum(axis=1)[:, None] - weights @ (z * z)
    return hessian._replace(
        numbers=hessian.numbers + span * np.maximum(lacking, 0)[:, None] @ span.T
    )


class InMemory(NamedTuple):
    """The sample's own rows, each of which may be held out."""

    sample: Sample
    holds_out: bool

    def step(self, fit: Fit, last: Step | None) -> Step:
        sample, family, (p, q) = self.sample, fit.link.family, fit.B.shape
        z, span = fit.indices(sample), sample.covariance_with(fit.B)
        refit = family.refit(fit.link, z, sample.encoded(family), sample.w)
        index = refit.link.along_indices(refit.terms, refit.derivatives, sample.w)
        score, weights = self._working(fit, index, last)
        columns = self._residualised(refit, span, weights)
        gradient, hessian = columns.sums(score, weights)
        hessian = restrained = _with_fixed_scale(hessian, span, z, weights)
        if is_curved := not fit.link.basis.is_linear:
            gradient, restrained = sample.restrained(fit.B, gradient, hessian)
        posterior, prior = fit.prior.step(fit.B.T, gradient, restrained, is_curved)

        change, moves = posterior.step, columns.times(posterior.step.T).T
        df, shift, variance = np.full(q, p - q), None, None
        if self.holds_out:
            # The link is charged for the indices' scales, turns and means, which it absorbs.
            variance = columns.variances(posterior.across(*sample.with_constant(fit.B, span)))
            df, shift = held_out(fit, z, variance, score - weights * moves, weights)

        cost, information = self._hidden_cost(fit, index, df, last), index.pairs.sum(axis=2)
        judged = Fit(
            fit.B,
            refit.link,
            prior,
            fit.loo_shift,
            refit.loss + cost,
            information,
            df,
            squares=refit.squares,
            hidden_cost=cost,
        )
        return Step(
            judged, change, change - change @ span @ fit.B.T, hessian, refit.link, shift, variance
        )

    def _residualised(self, refit: Refit, span: Array, weights: Array) -> Columns:
        """Its means are fitted mostly where the rows are informative."""
        sample, emphasis = self.sample, weights.sum(axis=0)
        emphasis = emphasis * (0.9 * sample.n / (emphasis.sum() + 1e-300)) + 0.1 * sample.w
        means = curved_means(sample, span, refit.link.basis, refit.terms, emphasis)
        return residualised(sample.columns, refit.terms, means)

    def _working(self, fit: Fit, index: IndexDerivatives, last: Step | None) -> tuple[Array, Array]:
        """Each row's score and information at its own indices, from those at its held-out ones."""
        score, weights = index.score, index.information
        if not self.holds_out or fit.loo_shift is None:
            return score, weights
        if last is not None:
            # The link's noise includes that of the held-out indices, and the regression's does not.
            share = last.carried * weights
            if fit.prior.is_screened:  # or a rare lucky column would raise its own rows' weights
                share = share.mean(axis=1, keepdims=True)
            gain = 1 / np.maximum(1 - share, 0.2)
            score, weights = score * gain, weights * gain
        return score - weights * fit.loo_shift.T, weights

    def _hidden_cost(
        self, fit: Fit, index: IndexDerivatives, df: Array, last: Step | None
    ) -> float:
        """What the loadings' freedom should cost on new rows, beyond what the shifts have cost."""
        total, paid = df.sum(), 0.0
        if fit.loo_shift is not None and self.holds_out:
            paid = float(np.vdot(index.score, fit.loo_shift.T))
        if fit.loo_shift is None and last is None:  # a start may have been fitted without shrinkage
            total = max(total, np.count_nonzero(fit.B))
        return max(total - paid, 0) / max(1 - total / self.sample.n, 0.2)


def held_out(
    fit: Fit, z: Array, variance: Array, score: Array, weights: Array
) -> tuple[Array, Array]:
    """The directions' degrees of freedom, and each row's shift, from its score after the step.

    The `variance` of its indices becomes that without the row.
    """
    leverage = variance * weights
    variance /= np.maximum(1 - leverage, 0.05)
    # Where a row's information is nearly zero, the quadratic would throw it out of all range.
    own = z if fit.loo_shift is None else z + fit.loo_shift
    largest = np.maximum(np.abs(own.T), settings.largest_shift)
    return leverage.sum(axis=1), np.maximum(np.minimum(variance * score, largest), -largest)


class StepLengths:
    """Chooses how far to follow each step: further while they agree, and less if they swing."""

    def __init__(self, is_exact: bool) -> None:
        self._is_exact, self._length = is_exact, 1.0 if is_exact else settings.first_step
        self._last: Array | None = None
        self._longest = 2.0

    def __call__(self, sample: Sample, step: Step) -> tuple[Array, float]:
        """A length for each direction, and the step's squared size in standard errors."""
        push = step.hessian.times(step.turn)
        size = max(float(np.vdot(push, step.turn)), 1e-300)
        if self._last is not None:  # a secant rule
            agreement = float(np.vdot(self._last, step.turn))
            self._length = min(max(self._length / max(1 - agreement, 0.1), 0.3), self._longest)
        self._last = push / size
        if self._is_exact:
            return np.array([min(self._length, 1.0)]), size
        spread = np.sqrt(np.abs(sample.covariance(step.change.T).diagonal()))
        return np.minimum(self._length, settings.longest_step / (spread + 1e-300)), size

    def restart(self) -> None:
        self._length, self._longest, self._last = 0.5, 0.6, None


def _moved(sample: Sample, fit: Fit, B: Array, loo_shift: Any, link: Link, error: float) -> Fit:
    """The fit at other directions, which are normalised."""
    B, turn = sample.normalised(B)
    loo_shift = None if loo_shift is None else np.dot(turn.T, loo_shift.T).T
    return replace(fit, B=B, link=link, loo_shift=loo_shift, error=error)


def _between(start: Array | None, end: Array | None, share: Array | float) -> Array | None:
    if start is None or end is None:
        return start if end is None else share * end
    return start + share * (end - start)


def _followed(sample: Sample, step: Step, lengths: Array, damping: Array, error: float) -> Fit:
    fit, target = step.fit, None if step.loo_shift is None else step.loo_shift.T
    shift = _between(fit.loo_shift, target, damping)
    return _moved(sample, fit, fit.B + step.change.T * lengths, shift, step.link, error)


def _backtracked(sample: Sample, best: Fit, tried: Fit) -> Fit:
    """Most of the way back from a step that overshot."""
    B, link = best.B + 0.3 * (tried.B - best.B), best.link
    shift = _between(best.loo_shift, tried.loo_shift, 0.3)
    link = link.with_coef(link.coef + 0.3 * (tried.link.coef - link.coef))
    return _moved(sample, best, B, shift, link, best.error)


def _has_overshot(best: Fit, fit: Fit) -> bool:
    # A step of one sampling error changes the loss by about half the degrees of freedom.
    assert fit.df is not None
    shed = max(best.selection_penalty() - fit.selection_penalty(), 0)  # which is no loss
    return not fit.loss <= best.loss + settings.slack + fit.df.sum() + shed


def _sampling_errors(sample: Sample, fit: Fit, size: float) -> float:
    """A step's length in those, from its squared size. Loadings that are shrunk count for less."""
    assert fit.df is not None
    free, effective = fit.q * (sample.X.shape[1] - fit.q), fit.df.sum()
    return (size / max(min(free, 2.5 * effective + 8), effective, fit.q)) ** 0.5


def descend(
    rows: Stepping, fit: Fit, schedule: Schedule, target: float = np.inf
) -> tuple[Fit, Fit]:
    """Alternate between fitting the link and moving B, until a step is small or stops paying.

    It gives up once the steps that are left, at their present pace, cannot reach a `target` loss.
    It returns the last fit, and the one a step before it, whose loss that has.
    """
    sample, is_exact, lengths_of = rows.sample, fit.is_simple, StepLengths(fit.is_simple)
    best: Step | None = None
    failures, stalls, error = 0, 0, np.inf
    for done in range(1, schedule.most + 1):
        step = rows.step(fit, best)
        if best and _has_overshot(best.fit, step.fit):
            failures += 1
            if failures == 2 or done == schedule.most:
                return replace(best.fit, error=0.0 if failures == 2 else error), best.fit
            fit = _backtracked(sample, best.fit, fit)
            lengths_of.restart()
            continue
        fit, (lengths, size), earlier = step.fit, lengths_of(sample, step), error
        error, gain = _sampling_errors(sample, fit, size), best.fit.loss - fit.loss if best else 0
        # Whole steps that gain nothing show that the model's misfit outweighs its sampling error.
        if best and error > min(1, 0.7 * earlier) and lengths.min() >= 0.3:
            stalls += gain < settings.stall * abs(fit.loss)
        if stalls > 1 and done > 3:
            return replace(fit, error=0.0), fit
        damping = lengths if done == 1 or is_exact else np.minimum(lengths, settings.shift_damping)
        best, fit = step, _followed(sample, step, lengths, damping, error)
        is_hopeless = fit.loss - (schedule.most - done) * max(gain, size) > target
        # Of an almost exact line, the noise is mostly the shifts, which fall with it step by step.
        has_converged = error <= schedule.tolerance and not (is_exact and gain > sample.n / 4)
        if done >= schedule.least and (has_converged or is_hopeless):
            break
    return fit, step.fit


def _without_leak(sample: Sample, fit: Fit) -> Fit:
    """No link does better on new rows than at the fitted rows' own indices, plus their freedom.

    One may seem to, if it reads y from the shifts: where rows share an index, as those of a level
    or a flag do, their mean without a row tells that row.
    """
    shift, link = fit.loo_shift, fit.link
    if shift is None or fit.df is None or (link.basis.is_linear and sample.columns.codes is None):
        return fit
    if np.vdot(shift.T, shift.T) < settings.telling_shift**2 * len(shift):
        return fit
    own = link.family.derivatives(link(sample.columns.times(fit.B)), sample.encoded(link.family))
    leak = max(sample.w @ own.loss + fit.df.sum() - fit.loss, 0)
    return replace(fit, loss=fit.loss + leak, hidden_cost=fit.hidden_cost + leak)


def refine(sample: Sample, fit: Fit, schedule: Schedule, target: float = np.inf) -> Fit:
    """`descend` on the sample's rows."""
    fit, judged = descend(InMemory(sample, schedule.holds_out), fit, schedule, target)
    checked = _without_leak(sample, judged)
    return replace(fit, loss=checked.loss, hidden_cost=checked.hidden_cost)


def refit_link(sample: Sample, fit: Fit, steps: int = 1) -> Fit:
    """Fit the link at the present directions."""
    link, y, z = fit.link, sample.encoded(fit.link.family), fit.indices(sample)
    for _ in range(steps):
        link, loss, terms, derivatives, squares = link.family.refit(link, z, y, sample.w)
    hidden_cost = fit.hidden_cost
    if fit.loo_shift is not None and fit.df is not None:
        paid = np.vdot(link.along_indices(terms, derivatives, sample.w).score, fit.loo_shift.T)
        hidden_cost = max(hidden_cost, fit.df.sum() - paid) if paid < 0 else hidden_cost
    return _without_leak(sample, replace(fit, link=link, loss=loss + hidden_cost, squares=squares))
