"""The moves of the search on a table larger than the sample, as sums over blocks of rows.

Each pass takes one Newton step in the link and one in B. With so many rows, none pulls its own
indices far, and the degrees of freedom are charge enough.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.progress import Advance
from ..._core.typing import Array
from ..._data import Block, Dataset
from ..._data.reading.rows import value_codes
from .. import settings
from ..directions import Fit, Regression, Stepper, normalising, with_span
from ..families.base import Link, charge
from ..prior import Prior
from ..rows.outliers import Outlying
from ..rows.sample import Reading
from .in_sample import InSample
from .residual_test import BUCKETS, Evidence, ResidualSums, buckets_of


class _Sums(NamedTuple):
    """What a pass gives."""

    n: float
    loss: float
    link_gradient: Array
    link_hessian: Array | None
    gradient: Array
    hessian: Array
    information: Array
    test: ResidualSums | None
    outlying: Outlying


def _improved(link: Link, hessian: Array, gradient: Array) -> tuple[Link, float]:
    """Learn the penalties and coefficients on a pass's quadratic; also their degrees of freedom."""
    for _ in range(4):
        change, covariances, _size = link.newton_step(hessian, gradient)
        moved, dfs = replace(link, coef=link.coef + change).relearnt(covariances)
        link = replace(link, strengths=moved.strengths)
    return moved, dfs.sum()


@dataclass(frozen=True)
class _Pass:
    """All that a block needs for one pass."""

    reading: Reading
    B: Array
    link: Link
    mean_coef: Array  # of X's mean given the indices, from the sample
    wants_hessian: bool  # of the link
    wants_test: bool
    heeds_units: bool

    def __call__(self, block: Block) -> tuple[Any, ...]:
        (X, y, w, outlying), link, family = self.reading(block), self.link, self.link.family
        terms = link.basis.at(X @ self.B)
        derivatives = family.derivatives(link.coef @ terms.T, family.encode(y))
        slopes, q = link.slopes(terms), self.B.shape[1]
        score, curved = derivatives.through(slopes)
        weights = np.einsum("akn,akn->an", slopes, curved) * w
        return (
            w.sum(),
            w @ derivatives.loss,
            (derivatives.score * w) @ terms,
            derivatives.hessian(terms, w) if self.wants_hessian else None,
            *Regression(X - terms @ self.mean_coef, score * w, weights).sums(),
            (slopes * w).reshape(q, -1) @ curved.reshape(q, -1).T,
            self._test(block, family.residuals(derivatives), X, w) if self.wants_test else None,
            outlying,
        )

    def _test(self, block: Block, residuals: Array, X: Array, w: Array) -> ResidualSums:
        reading, units = self.reading, block.units if self.heeds_units else None
        if units is None and reading.worth < 0.9:  # copies share a bucket
            units = value_codes(block.X, 1) + value_codes(block.y, 3)
        residuals = residuals - (residuals @ w / (w.sum() + 1e-300))[:, None] * (len(w) > BUCKETS)
        buckets = buckets_of(units, block.index)
        if units is None and reading.has_counts and len(w) < 4 * BUCKETS:
            # The observations behind each count fall in buckets at random.
            rng = np.random.default_rng(block.index[0])
            spread = rng.multinomial(block.w.round().astype(np.int64), [1 / BUCKETS] * BUCKETS)
            rows, buckets = np.nonzero(spread)
            residuals, X, w = (
                residuals[:, rows],
                X[rows],
                (w / block.w)[rows] * spread[rows, buckets],
            )
        return ResidualSums.of(
            residuals, X @ reading.matrix, X, reading.root.T @ self.B, w, buckets
        )


class AllRows:
    """The sample lays out the bumps, and gives the mean of X given the indices."""

    def __init__(self, data: Dataset, in_sample: InSample, most: int, advance: Advance) -> None:
        self._data, self._in_sample, self._most, self._advance = data, in_sample, most, advance
        self._tests: dict[Fit, Evidence] = {}
        self.outlying = in_sample.sample.outlying

    @property
    def is_independent(self) -> bool:
        return self._in_sample.is_independent

    def design_effect(self, fit: Fit) -> float:
        return np.inf  # the sample has too few rows of each unit to tell

    def _sums(self, fit: Fit, wants_hessian: bool, wants_test: bool) -> _Sums:
        sample, basis = self._in_sample.sample, fit.link.basis
        mean_coef = basis.mean_coef(basis.at(sample.X @ fit.B), sample.X, sample.w)
        flags = wants_hessian, wants_test, not self.is_independent
        visit = _Pass(sample.reading, fit.B, fit.link, mean_coef, *flags)
        # Blocks of four times the usual size, or the threads would mostly wait for the GIL.
        sums = _Sums(*self._data.sum(visit, len(basis) // 4))
        self.outlying = sums.outlying
        self._advance(1)
        return sums

    def _moved(self, fit: Fit, change: Array, coef: Array) -> Fit:
        B = fit.B + change
        B = B @ normalising(self._in_sample.sample.covariance(B))
        return replace(fit, B=B, link=replace(fit.link, coef=coef))

    def _refine(self, fit: Fit, is_settled: bool) -> Fit:
        """Unless the sample has settled the link, it moves once before B does."""
        sample, basis, (p, q) = self._in_sample.sample, fit.link.basis, fit.B.shape
        wants_test = q < self._most or basis.is_linear or not self.is_independent
        stepper, schedule = Stepper(fit.is_simple, 1.0), settings.PASSES
        hessian: Any = None
        last, done, failures, moves_link = None, 0, 0, True
        while True:
            done += 1
            wants_hessian = hessian is None or (not is_settled and done < 4)
            sums = self._sums(fit, wants_hessian, wants_test and done > 1)
            has_risen = last and not sums.loss < last.loss + abs(last.loss) / 200 + fit.B.size
            if last and has_risen and is_settled and moves_link:
                # A few rows in the tails can throw the link's step, and the sample's link will do.
                fit, moves_link = replace(fit, link=last.link), False
                continue
            if last and has_risen and failures < 2:
                # The step overshot. Go back most of the way, and the second time all of it.
                failures, share = failures + 1, 0.3 * (not failures)
                coef = last.link.coef + share * (fit.link.coef - last.link.coef)
                fit = self._moved(last, share * (fit.B - last.B), coef)
                stepper.restart()
                continue
            hessian = hessian if sums.link_hessian is None else sums.link_hessian
            link, link_df = _improved(fit.link, hessian, sums.link_gradient)
            link, last = link if moves_link else fit.link, replace(fit, loss=sums.loss)
            if done == 1 and not is_settled:
                fit = replace(fit, link=link)
                continue
            span = sample.reading.root @ (sample.reading.root.T @ fit.B)
            curvature = with_span(sums.hessian.copy(), span, sums.information.diagonal())
            step, root, prior = fit.prior.step(fit.B.T, sums.gradient, curvature)
            step -= step @ span @ fit.B.T
            push = (sums.hessian @ step[:, :, None])[:, :, 0]
            lengths, size = stepper.lengths(sample.covariance(step.T), step, push)
            df = np.einsum("aij,aij->a", root @ sums.hessian, root)
            loss = sums.loss + charge(link_df, sums.n) + df.sum() - min(size, df.sum()) / 2
            error = (size / (q * max(1, p - q))) ** 0.5 * (failures < 2)
            fit = Fit(fit.B, fit.link, prior, 0.0, loss, sums.information, df, error)
            if failures < 2:
                fit = self._moved(replace(fit, link=link), step.T * lengths, link.coef)
            if done >= schedule.most or (error <= schedule.tolerance and done >= schedule.least):
                break
        if sums.test is not None:
            self._tests[fit] = sums.test.evidence(sample.reading.root)
        return fit

    def adopt(self, fit: Fit) -> Fit:
        is_clear = fit.loss < -4 * settings.CLEAR_GAIN
        start = replace(fit, prior=Prior.flat(fit.B.T.shape))
        return self._refine(start, is_clear and fit.angles[-1] < settings.DOUBTFUL_ANGLE)

    def settle(self, fit: Fit) -> Fit:
        return fit

    def evidence(self, fit: Fit) -> Evidence:
        return self._tests[fit]

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        return incumbent.loss - challenger.loss

    def _propose(self, directions: Array, source: Fit) -> Fit:
        B = self._in_sample.loadings(directions)
        start = self._in_sample.relaid(Fit(B, source.link, Prior.flat(B.T.shape)), source)
        return self._refine(start, is_settled=False)

    def curve(self, fit: Fit, evidence: Evidence) -> Fit:
        is_faint = fit.q == 1 and fit.loss > -2 * settings.CLEAR_GAIN
        known = self._in_sample.whitened(fit.B)
        return self._propose(evidence.directions[:, :1] if is_faint else known, fit)

    def extend(self, fit: Fit, evidence: Evidence) -> Fit:
        known = self._in_sample.whitened(fit.B @ fit.axes)
        return self._propose(np.column_stack([known, evidence.directions[:, 0]]), fit)

    def extend_linear(self, fit: Fit) -> Fit:
        """Passes are dear, so `extend` alone is tried."""
        return fit

    def improve(self, fit: Fit) -> Fit:
        return fit

    def reduce(self, fit: Fit) -> Fit:
        return self._propose(self._in_sample.whitened(fit.B @ fit.axes[:, :-1]), fit)
