"""The moves of the search on rows in memory: start, race by least squares, then polish."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import betainc, entr

from ..._core.typing import Array
from ..._data import Dataset
from ..._data.sandwich import sum_by
from ..._data.sources.table import add_all
from ..directions import Fit, refine, refit_link
from ..families.base import Family
from ..families.least_squares import LeastSquares
from ..prior import Prior
from ..rows.gaps import GapWeights
from ..rows.reading import ModelRows
from ..rows.sample import Sample
from ..settings import Schedule, settings
from ..terms.bumps import Basis, detail_for
from ..terms.products import gram, linear_values
from .residual_test import BUCKETS, Evidence, ResidualSums
from .starts import peak_start, smooth_starts


def search_rows(sample: Sample) -> int:
    """The rows on which a first search runs."""
    for_columns = settings.search_rows_per_column * sample.rank
    for_levels = settings.search_rows_per_level * sample.columns.n_levels
    return max(settings.search_rows, for_columns, for_levels)


def lowest(*fits: Fit) -> Fit:
    return min(fits, key=lambda fit: fit.loss)


def _fisher_loss(sample: Sample, fit: Fit) -> float:
    link = LeastSquares.of(sample.targets).start(Basis.linear(fit.q))
    return refit_link(sample, replace(fit, link=link)).loss


def _separates(sample: Sample, fit: Fit) -> bool:
    """Whether the fit leaves next to nothing of the classes' entropy."""
    entropy = sample.n * entr(np.bincount(sample.y, sample.w) / sample.n).sum()
    return bool(entropy + fit.loss < settings.separated_share * entropy)


def gain_over(incumbent: Fit, challenger: Fit, sample_of: Callable[[Fit], Sample]) -> float:
    """How far the challenger lowers the held-out loss."""
    gain, sample = incumbent.loss - challenger.loss, sample_of(incumbent)
    is_further_plane = challenger.q > incumbent.q and challenger.is_discriminant
    if is_further_plane and gain > -settings.clear_gain and _separates(sample, incumbent):
        # Classes that one index puts in order leave a likelihood nothing to gain. Fisher's
        # criterion still sees them part along another.
        return max(
            gain, _fisher_loss(sample, incumbent) - _fisher_loss(sample_of(challenger), challenger)
        )
    if incumbent.squares is None or challenger.squares is None:
        return gain
    # Under one set of weights, neither fit earns credit for the variance.
    squares, variances = np.swapaxes([incumbent.squares, challenger.squares], 0, 1)
    plain = squares @ sample.w + 1e-12 * sample.n
    weighted = squares @ (sample.w / variances.sum(axis=0)) + 1e-300
    return gain + sample.n / 2 * np.log(weighted[0] / weighted[1] * plain[1] / plain[0])


class InSample:
    """One sample's searches, which share their starts."""

    def __init__(self, sample: Sample, families: list[Family], heeds_units: bool) -> None:
        self.sample, self.families, self.heeds_units = sample, families, heeds_units
        self._unblurred = sample

    @property
    def is_independent(self) -> bool:
        return not self.heeds_units or self.sample.units is None

    @property
    def is_large(self) -> bool:
        """Whether a part of these rows has been searched already."""
        return len(self.sample.w) > 1.5 * search_rows(self.sample)

    @cached_property
    def _emphasised(self) -> Array:
        return self.sample.T * self.sample.targets.emphasis

    @cached_property
    def _starts(self) -> list[Array]:
        return smooth_starts(self.sample, self._emphasised)

    @cached_property
    def _linear_starts(self) -> Array:
        T = self._emphasised[:, : None if self.families[0].has_linear_planes else 1]
        return np.linalg.svd(gram(self.sample.Z, T, self.sample.w), full_matrices=False)[0]

    def _is_near(self, A: Array, B: Array) -> bool:
        cosines = A.T @ self.sample.covariance_with(B)
        least = (
            abs(cosines.item()) if len(cosines) == 1 else np.linalg.svd(cosines, False, False)[-1]
        )
        return bool(least > settings.same_optimum)

    def _residuals(self, fit: Fit) -> tuple[Array, Array]:
        """With the indices. Both are in sample, or they would keep what B has explained."""
        sample, link, z = self.sample, fit.link, self.sample.columns.times(fit.B)
        derivatives = link.family.derivatives(link(z), sample.encoded(link.family))
        residuals, terms = link.family.residuals(derivatives), link.basis.at(fit.indices(sample))
        means = link.basis.mean_coef(terms, residuals.T, sample.w)
        return residuals - linear_values(terms, None, means.T), z

    def design_effect(self, fit: Fit) -> float:
        """By how much the units inflate the variance of the residuals' products with X."""
        sample, Z = self.sample, self.sample.Z
        assert sample.units is not None
        between = within = 1e-300
        for residuals in self._residuals(fit)[0] * sample.w:
            scores = Z * residuals[:, None]
            between += np.square(sum_by(sample.units, scores)[1]).sum()
            within += np.square(scores).sum()
        return max(between / within, 1)

    def evidence(self, fit: Fit | None) -> Evidence:
        """Test what a fit leaves of y, or y itself."""
        sample, w = self.sample, self.sample.w
        if fit is None:
            residuals, z = self._emphasised.T[sample.targets.emphasis >= 0.5], sample.X[:, :0]
            span = np.empty((len(sample.reading.layout.encoded), 0))
        else:
            (residuals, z), span = self._residuals(fit), sample.covariance_with(fit.B)
        buckets = (np.arange(len(w)) if self.is_independent else sample.unit_codes) % BUCKETS

        def sums(own: slice) -> ResidualSums:
            rows = ModelRows(
                sample.X[own], sample.columns.take(own), sample.y[own], w[own], sample.outlying
            )
            return ResidualSums.of(
                residuals[:, own], sample.reading, rows, z[own], span, buckets[own]
            )

        size = BUCKETS * max(64, sample.columns.n_levels // 8)  # so that temporaries stay small
        total = add_all(sums(slice(k, k + size)) for k in range(0, len(w), size))
        return total.evidence(sample.reading)

    def trend_pvalue(self) -> float:
        """The F test of a linear regression of y's leading feature on all the columns."""
        sample, rank = self.sample, self.sample.rank
        share = min(np.square((sample.T[:, 0] * sample.w) @ sample.Z / sample.n).sum(), 1)
        return float(betainc(max(sample.n - rank - 1, 1e-3) / 2, rank / 2, 1 - share))

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        return gain_over(incumbent, challenger, lambda fit: self.sample)

    def reduce(self, fit: Fit) -> Fit:
        """The fit without its weakest direction."""
        turn = fit.axes[:, :-1]
        rough = Fit.start(self.sample, fit.B @ turn, fit.link, fit.turned_shift(turn))
        return self._zoomed(self.polish(rough, fit))

    def relaid(
        self, fit: Fit, source: Fit | None = None, is_linear: bool = False, zoom: float = 1
    ) -> Fit:
        """Turn to the principal axes and lay the bumps out again, keeping `source`'s link."""
        sample, turn, link = self.sample, fit.axes, (source or fit).link
        z = fit.indices(sample)
        values, z = link(source.indices(sample) if source else z), np.dot(turn.T, z.T).T
        basis = Basis.linear(fit.q)
        if not is_linear:
            most = int(zoom * link.family.most_terms(fit.q, sample.n))
            basis = Basis.curved(z, sample.n, detail_for(fit.angles), most, zoom)
        link = link.moved_to(basis, z, values, sample.encoded(link.family), sample.w)
        return Fit(fit.B @ turn, link, fit.prior.turned(turn), fit.turned_shift(turn))

    def _refined(self, fit: Fit, schedule: Schedule, target: float = np.inf) -> Fit:
        """On few rows, steps are cheap and the loss is too noisy to give up on a `target`."""
        return refine(self.sample, fit, schedule, target if self.is_large else np.inf)

    def polish(self, rough: Fit, source: Fit, target: float = np.inf) -> Fit:
        """Refine rough directions under the family of `source`, laying out the bumps twice."""
        start = self.relaid(rough, source)
        if self.is_large or rough.q > settings.raced_dimension:
            return self._refined(start, settings.direct_steps, target)
        fit = self._refined(start, settings.rough_steps)
        return self._refined(self.relaid(fit), settings.trial_steps)

    def race(self, starts: list[Array], incumbent: Fit) -> Fit:
        """Give every start a few least-squares steps, and the best one the rest."""
        sample, fits = self.sample, list[Fit]()
        if incumbent.squares is not None:  # or the rows of large variance would decide
            w = sample.w / (incumbent.squares[1] + np.median(incumbent.squares[1]))
            sample = sample.reweighted(w * (sample.n / w.sum()))
        family = LeastSquares.of(sample.targets, learns=False)
        is_crowded = sample.n < settings.raced_rows_per_column * len(incumbent.B)
        prior = Prior.flat(sample.reading.pools, *starts[0].T.shape)
        raced = prior if is_crowded else replace(prior, pools=())
        steps = settings.race_steps._replace(holds_out=is_crowded)
        for B in starts:
            if not any(self._is_near(B, fit.B) for fit in fits):
                basis = Basis.curved(sample.columns.times(B), sample.n, most=settings.raced_terms)
                fits.append(refine(sample, Fit(B, family.start(basis), raced), steps))
        best, steps = lowest(*fits), settings.winner_steps._replace(holds_out=is_crowded)
        if best.error > 2 * steps.tolerance:
            best = refine(sample, self.relaid(best), steps)
        return best if is_crowded else replace(best, prior=prior)

    def _linear(self, family: Family, B: Array, schedule: Schedule, target: float = np.inf) -> Fit:
        start = Fit.start(self.sample, B, family.start(Basis.linear(B.shape[1])))
        return refine(self.sample, start, schedule, target)

    def first(self) -> Fit:
        """The incumbent: one index and a linear link."""
        family = self.families[0]
        B = self.sample.from_whitened(self._linear_starts[:, :1])
        if family.has_linear_planes:
            return self.settle(self._planes(B))
        return self.settle(self._linear(family, B, settings.linear_steps))

    def _planes(self, B: Array) -> Fit:
        """Fisher's discriminant, or the likelihood's directions if they hold out better.

        Where classes barely overlap, a likelihood rests on a few rows, and squares on all.
        """
        sample, q = self.sample, B.shape[1]
        fisher = self._linear(LeastSquares.of(sample.targets), B, settings.trial_steps)
        link = self.families[0].start(Basis.linear(q))
        fisher = refit_link(sample, replace(fisher, link=link), 2)
        start = Fit.start(sample, fisher.B, fisher.link, fisher.loo_shift)
        return lowest(fisher, refine(sample, start, settings.trial_steps))

    def plain(self, fit: Fit) -> Fit | None:
        """Least squares on y's own scale, unless the linear fit describes y better."""
        family = self.families[0].plain_rival
        target, steps = fit.loss + settings.slack, settings.linear_steps._replace(least=2)
        plain = family and self._linear(family, fit.B, steps, target)
        return plain if plain and plain.loss < target else None

    def _weigh_gaps(self, fit: Fit, tolerance: float) -> Fit:
        sample, missing = self._unblurred, self._unblurred.block.missing
        if missing is None or fit.information is None:
            return fit
        missing, weights = missing[sample.positions], self.sample.w / sample.w
        for _ in range(3):
            values, vectors = np.linalg.eigh(fit.information / self.sample.n)
            directions = sample.reading.to_original(fit.B @ vectors * np.sqrt(np.abs(values)))[0]
            gaps = GapWeights(sample.reading.encoding, directions, tolerance)
            gaps = gaps.calibrated(blur := gaps.blur(missing))
            earlier, weights = weights, gaps(blur)
            if np.abs(weights - earlier).mean() < 0.01:
                break
            reading = replace(sample.reading, gaps=gaps)
            self.sample = replace(sample.reweighted(sample.w * weights), reading=reading)
            fit = refine(self.sample, fit, settings.trial_steps)
        return fit

    def settle(self, fit: Fit) -> Fit:
        return self._weigh_gaps(fit, settings.gap_tolerance / self._unblurred.n**0.5)

    def conclude(self, fit: Fit) -> Fit:
        """With the choices made, let the rows with gaps count."""
        strict, loss = self.sample, fit.loss
        fit = self._weigh_gaps(fit, min(1, 4 * settings.gap_tolerance / self._unblurred.n**0.5))
        self.sample = strict
        return replace(fit, loss=loss)

    def without_harmful_noise(self, fit: Fit, data: Dataset) -> Array:
        """B, with zero for a faint loading that would decide the indices of the outlying rows."""
        reading = self.sample.reading
        if (
            fit.information is None
            or reading.whitening is data.whitening
            or self.sample.outlying.count < 2
        ):
            return fit.B
        layout, inflation = reading.layout, np.zeros(len(fit.B))
        inflation[layout.loadings] = data.whitening.scale[layout.used] / layout.scale
        is_harmful = (fit.z_squared < 9) & (inflation > 100)
        return fit.B if is_harmful.all() else fit.B * ~is_harmful[:, None]

    def curve(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        """The best fit of the same dimension with a curved link."""
        if fit.q > 1 or (self.is_large and fit.angles[0] < settings.doubtful_angle):
            return self.polish(fit, fit, target)
        tested = self.sample.normalised(evidence.directions[:, :1])[0]
        views = [*self._starts, peak_start(self.sample, self.sample.T[:, 0])]
        *smooth, peak = (self.sample.from_whitened(each[:, :1]) for each in views)
        rough = self.race([fit.B, *smooth, tested, peak], fit)
        is_confirmed = self._is_near(rough.B, fit.B) and fit.angles[0] < 0.1
        return self.polish(fit if is_confirmed else rough, fit, target)

    def extend_linear(self, fit: Fit) -> Fit:
        """A linear fit with one more direction, from the leading ones of the classes' means."""
        return self._planes(self.sample.from_whitened(self._linear_starts[:, : fit.q + 1]))

    def extend(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        """The best fit with one more direction."""
        sample, known, q = self.sample, fit.B @ fit.axes, fit.q + 1
        starts = [sample.appended(known, direction) for direction in evidence.directions.T]
        if q > settings.raced_dimension or self.is_large:
            shift = fit.turned_shift(np.column_stack([fit.axes, np.zeros(fit.q)]))
            return self.polish(Fit.start(sample, starts[0], fit.link, shift), fit, target)
        starts += [sample.from_whitened(each[:, :q]) for each in self._starts if each.shape[1] >= q]
        return self.polish(self.race(starts, fit), fit, target)

    def adopt(self, fit: Fit, is_carried: bool = True, target: float = np.inf) -> Fit:
        """Refine a fit on a fresh layout, by default one that comes from fewer rows."""
        fit = replace(fit, loo_shift=None) if is_carried else fit
        start = self.relaid(fit, is_linear=fit.link.basis.is_linear)
        return self._refined(start, settings.trial_steps, target)

    def improve(self, fit: Fit, target: float) -> Fit:
        return self._zoomed(lowest(fit, self.adopt(fit, False, target)))

    def _zoomed(self, fit: Fit) -> Fit:
        """Try finer bumps, if the finest are in use."""
        if fit.q > 2 or not fit.link.is_rough:
            return fit
        finer = self._refined(self.relaid(fit, zoom=settings.zoom), settings.trial_steps, fit.loss)
        return finer if self.gain(fit, finer) > 0 else fit

    def _rival_gain(self, fit: Fit, family: Family) -> tuple[Fit, float]:
        """A first fit of another family at the same directions, and how much lower its loss is."""
        sample, basis = self.sample, fit.link.basis
        if not basis.is_linear:
            most = family.most_terms(fit.q, sample.n)
            basis = Basis.curved(fit.indices(sample), sample.n, None, most)
        trial = refit_link(sample, replace(fit, link=family.start(basis)))
        return trial, fit.loss - trial.loss

    def _is_promising(self, fit: Fit, family: Family) -> bool:
        """Whether another family comes near the fit's on a part of the rows."""
        rows = slice(search_rows(self.sample))
        part = InSample(self.sample.take(rows), self.families, self.heeds_units)
        own = refit_link(part.sample, Fit.start(part.sample, fit.B, fit.link))
        return part._rival_gain(own, family)[1] > -settings.rival_head_start

    def finish(self, fit: Fit) -> Fit:
        """Try the other families, and converge."""
        for family in self.families[1:] if fit.link.family.is_doubtful(fit.link.basis) else ():
            if not self.is_large or self._is_promising(fit, family):
                trial, gain = self._rival_gain(fit, family)
                if gain > -settings.rival_head_start:
                    fit = lowest(fit, self.adopt(trial, is_carried=False))
        fit = self._zoomed(fit)
        if fit.error <= settings.final_steps.tolerance:
            return fit
        finished = refine(self.sample, fit, settings.final_steps)
        return (
            finished if finished.loss < fit.loss + settings.least_gain else replace(fit, error=0.0)
        )
