"""The moves of the search on a table larger than the sample, as sums over blocks of rows.

Each pass takes one Newton step in the link and one in B. With so many rows, none pulls its own
indices far, and the degrees of freedom are charge enough.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._core.progress import Advance
from ..._core.typing import Array
from ..._data import Block, Dataset
from ..._data.reading.rows import value_codes, with_codes
from ..directions import Fit, Step, curved_means, descend, held_out, residualised
from ..families.base import Link
from ..rows.outliers import Outlying
from ..rows.reading import ModelRows, Reading
from ..settings import settings
from ..solver import Quadratic, Tile, solve
from ..terms.columns import CrossProducts, Posterior
from .in_sample import InSample
from .residual_test import BUCKETS, Evidence, ResidualSums, buckets_of


class _Sums(NamedTuple):
    """What a pass gives."""

    link: Quadratic
    gradient: Array  # of the directions
    hessian: CrossProducts
    information: Array
    test: ResidualSums | None
    outlying: Outlying


@dataclass(frozen=True)
class _Pass:
    """All that a block needs for one pass."""

    reading: Reading
    B: Array
    span: Array  # the columns' covariance with the indices
    link: Link
    means: Array  # as `curved_means` gives them, from the sample
    wants_hessian: bool  # of the link, from the rows in its tails
    wants_test: bool
    heeds_units: bool

    def __call__(self, block: Block) -> _Sums:
        rows, link, test = self.reading(block), self.link, None
        z = rows.columns.times(self.B)
        tile = Tile(link.basis.at(z), link.family.encode(rows.y), rows.w)
        index = link.along_indices(tile.terms, tile.derivatives(link), rows.w)
        columns = residualised(rows.columns, tile.terms, self.means)
        gradient, hessian = columns.sums(index.score, index.information)
        if self.wants_test:
            test = self._test(block, rows, z, link.family.residuals(tile.derivatives(link)))
        quadratic = tile.quadratic(link, with_hessian=False)
        if self.wants_hessian:
            quadratic = quadratic._replace(hessian=tile.hessian(link, of_tails=True))
        return _Sums(quadratic, gradient, hessian, index.pairs.sum(axis=2), test, rows.outlying)

    def _test(self, block: Block, rows: ModelRows, z: Array, residuals: Array) -> ResidualSums:
        reading, units, w = self.reading, block.units if self.heeds_units else None, rows.w
        if units is None and reading.worth < 0.9:  # copies share a bucket
            units = value_codes(with_codes(block.X, block.codes), 1) + value_codes(block.y, 3)
        residuals = residuals - (residuals @ w / (w.sum() + 1e-300))[:, None] * (len(w) > BUCKETS)
        buckets = buckets_of(units, block.index)
        if units is None and reading.has_counts and len(w) < 4 * BUCKETS:
            # The observations behind each count fall in buckets at random.
            rng = np.random.default_rng(block.index[0])
            spread = rng.multinomial(block.w.round().astype(np.int64), [1 / BUCKETS] * BUCKETS)
            taken, buckets = np.nonzero(spread)
            residuals = residuals[:, taken]
            z = z[taken]
            w = (w / block.w)[taken] * spread[taken, buckets]
            rows = rows._replace(X=rows.X[taken], columns=rows.columns.take(taken), w=w)
        return ResidualSums.of(residuals, reading, rows, z, self.span, buckets)


class AllRows:
    """The sample lays out the bumps, and gives the mean of X given the indices."""

    def __init__(self, data: Dataset, in_sample: InSample, most: int, advance: Advance) -> None:
        self._data, self._in_sample, self._most, self._advance = data, in_sample, most, advance
        self.sample, self.outlying = in_sample.sample, in_sample.sample.outlying
        self._tests: dict[Fit, Evidence] = {}
        self._posteriors: dict[Fit, Posterior] = {}
        self._test: ResidualSums | None = None  # of the latest pass that had one
        self._is_settled = True  # whether the sample has settled the link that is being refined

    @property
    def is_independent(self) -> bool:
        return self._in_sample.is_independent

    def design_effect(self, fit: Fit) -> float:
        return np.inf  # the sample has too few rows of each unit to tell

    def _sums(self, fit: Fit, wants_hessian: bool, wants_test: bool) -> _Sums:
        sample, basis = self.sample, fit.link.basis
        z = sample.columns.take(slice(settings.smoothing_rows)).times(fit.B)
        span = sample.covariance_with(fit.B)
        means = curved_means(sample, span, basis, basis.smooth.at(z), sample.w)
        flags = wants_hessian, wants_test, not self.is_independent
        visit = _Pass(sample.reading, fit.B, span, fit.link, means, *flags)
        # Blocks of ten times the usual size, or the threads would mostly wait for the GIL.
        sums = self._data.sum(visit, len(basis) // 10)
        self.outlying, self._test = sums.outlying, sums.test or self._test
        self._advance(1)
        return sums._replace(link=self._with_inner_rows(fit, sums.link)) if wants_hessian else sums

    def _with_inner_rows(self, fit: Fit, outer: Quadratic) -> Quadratic:
        """The sample gives the link's Hessian well enough, except in the tails."""
        sample, link = self.sample, fit.link
        w = sample.w * (outer.n / sample.n)
        tile = Tile(link.basis.at(fit.indices(sample)), sample.encoded(link.family), w)
        return outer._replace(hessian=outer.hessian + tile.hessian(link, of_tails=False))

    def step(self, fit: Fit, last: Step | None) -> Step:
        """One pass. The link and B then move together."""
        is_tested = fit.q < self._most or fit.link.basis.is_linear or not self.is_independent
        is_first = last is None and self._is_settled  # after which there is always another
        # The second pass is mostly the last, and can do with the first one's Hessian.
        hessian = last.carried if last else None
        sums = self._sums(fit, hessian is None, is_tested and not is_first)
        hessian = sums.link.hessian if hessian is None else hessian
        found = solve(fit.link, sums.link._replace(hessian=hessian), rounds=4)
        posterior, prior = fit.prior.step(
            fit.B.T, sums.gradient, sums.hessian, not fit.link.basis.is_linear
        )
        self._posterior = posterior
        turn = posterior.step - posterior.step @ self.sample.covariance_with(fit.B) @ fit.B.T
        freedom = np.maximum(1 - prior.precision * posterior.variances, 0)
        df = np.sum(freedom, axis=1, where=sums.hessian.diagonal > 0)
        gain = min(np.vdot(sums.hessian.times(turn), turn), df.sum()) / 2
        loss = found._replace(loss=sums.link.loss).held_out_loss + df.sum() - gain
        judged = Fit(fit.B, fit.link, prior, loss=loss, information=sums.information, df=df)
        return Step(
            judged, turn, turn, sums.hessian, found.link, carried=hessian if is_first else None
        )

    def _refine(self, fit: Fit, is_settled: bool) -> Fit:
        """Unless the sample has settled the link, it moves once before B does."""
        self._is_settled = is_settled
        if not is_settled:
            fit = replace(fit, link=solve(fit.link, self._sums(fit, True, False).link, 4).link)
        fit = descend(self, fit, settings.passes)[0]
        self._posteriors[fit] = self._posterior
        if self._test is not None:
            self._tests[fit] = self._test.evidence(self.sample.reading)
        return fit

    def held_out(self, fit: Fit) -> Fit:
        """With the shifts of the sample's rows. However long the table, a level may have few."""
        sample, link = self.sample, fit.link
        if sample.columns.codes is None:
            return fit
        weight = min(self._data.n * sample.reading.evidence / self._data.n_rows, 1)
        tile = Tile(link.basis.at(z := fit.indices(sample)), sample.encoded(link.family), sample.w)
        index = link.along_indices(tile.terms, tile.derivatives(link), np.full(len(z), weight))
        variance = sample.columns.variances(self._posteriors[fit])
        shift = held_out(fit, z, variance, index.score, index.information)[1]
        return replace(fit, loo_shift=shift.T)

    def adopt(self, fit: Fit) -> Fit:
        is_settled = (
            fit.loss < -4 * settings.clear_gain and fit.angles[-1] < settings.doubtful_angle
        )
        return self._refine(Fit.start(self.sample, fit.B, fit.link), is_settled)

    def settle(self, fit: Fit) -> Fit:
        return fit

    def evidence(self, fit: Fit) -> Evidence:
        return self._tests[fit]

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        return incumbent.loss - challenger.loss

    def _propose(self, B: Array, source: Fit) -> Fit:
        start = self._in_sample.relaid(Fit.start(self.sample, B, source.link), source)
        return self._refine(start, is_settled=False)

    def curve(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        is_faint = fit.q == 1 and fit.loss > -2 * settings.clear_gain
        tested = self.sample.normalised(evidence.directions[:, :1])[0]
        return self._propose(tested if is_faint else fit.B, fit)

    def extend(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        return self._propose(self.sample.appended(fit.B @ fit.axes, evidence.directions[:, 0]), fit)

    def extend_linear(self, fit: Fit) -> Fit:
        """Passes are dear, so `extend` alone is tried."""
        return fit

    def improve(self, fit: Fit, target: float) -> Fit:
        return fit

    def reduce(self, fit: Fit) -> Fit:
        return self._propose(fit.B @ fit.axes[:, :-1], fit)
