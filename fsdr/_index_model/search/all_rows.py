"""The moves of the search on a table larger than the sample, as sums over blocks of rows.

Each pass takes one Newton step in the link and one in B. With so many rows, none pulls its own
indices far, and the degrees of freedom are charge enough.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._core.progress import Advance
from ..._core.typing import Array
from ..._data import Block, Dataset
from ..._data.rows import value_codes
from .. import settings
from ..families.base import Link, charge
from ..newton import Fit, Regression, Stepper, normalising, with_span
from ..prior import Prior
from ..sample import Reading
from .in_sample import InSample
from .residual_test import BUCKETS, Evidence, ResidualSums, buckets_of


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
        self._plain: Fit | None = None
        self.outlying = in_sample.sample.outlying

    @property
    def is_independent(self) -> bool:
        return self._in_sample.is_independent

    def _refine(self, fit: Fit, is_settled: bool) -> Fit:
        """Unless the sample has settled the link, it moves once before B does."""
        sample, heeds_units = self._in_sample.sample, not self.is_independent
        B, link, prior, basis, (p, q) = fit.B, fit.link, fit.prior, fit.link.basis, fit.B.shape
        wants_test, schedule = heeds_units or q < self._most or basis.is_linear, settings.PASSES
        stepper, error = Stepper(basis.is_linear and q == 1, 1.0), np.inf
        hessian: Any = None
        for done in range(1, schedule.most + 1):
            terms = basis.at(sample.X @ B)
            mean_coef = basis.mean_coef(terms, sample.X, sample.w)
            flags = hessian is None or (not is_settled and done < 4), wants_test and done > 1
            visit = _Pass(sample.reading, B, link, mean_coef, *flags, heeds_units)
            n, loss, gradient, fresh, *of_B, information, sums, self.outlying = self._data.sum(
                visit, len(basis)
            )
            self._advance(1)
            hessian = hessian if fresh is None else fresh
            for _ in range(4):  # the penalties, against the quadratic that the pass has given
                change, covariances, _ = link.newton_step(hessian, gradient)
                moved, dfs = replace(link, coef=link.coef + change).relearnt(covariances)
                link = replace(link, strengths=moved.strengths)
            link = moved
            if done == 1 and not is_settled:
                continue
            span = sample.reading.root @ (sample.reading.root.T @ B)
            curvature = with_span(of_B[1].copy(), span, information.diagonal())
            step, root, prior = prior.step(B.T, of_B[0], curvature)
            step -= step @ span @ B.T
            push = (of_B[1] @ step[:, :, None])[:, :, 0]
            lengths, size = stepper.lengths(sample.covariance(step.T), step, push)
            B = B + step.T * lengths
            B, error = B @ normalising(sample.covariance(B)), (size / (q * max(1, p - q))) ** 0.5
            if error <= schedule.tolerance and done >= schedule.least:
                break
        df = np.einsum("aij,aij->a", root @ of_B[1], root)
        loss += charge(dfs.sum(), n) + df.sum() - size / 2
        fit = Fit(B, link, prior, 0.0, loss, information, df, error)
        if sums is not None:
            self._tests[fit] = sums.evidence(sample.reading.root)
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

    def reduce(self, fit: Fit) -> Fit:
        return self._propose(self._in_sample.whitened(fit.B @ fit.axes[:, :-1]), fit)
