"""The moves of the search on rows in memory: start, race by least squares, then polish."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.special import betainc

from ..._core.typing import Array
from ..._data import Dataset
from ..._data.sandwich import sum_by
from .. import settings
from ..directions import Fit, refine, refit_link
from ..families.base import Family, Link
from ..families.least_squares import LeastSquares
from ..prior import Prior
from ..rows.gaps import GapWeights
from ..rows.sample import Sample
from ..terms.bumps import Basis, detail_for
from ..terms.products import gram
from .residual_test import BUCKETS, Evidence, ResidualSums, buckets_of
from .starts import peak_start, smooth_starts


def search_rows(rank: int) -> int:
    return max(settings.SEARCH_ROWS, settings.SEARCH_ROWS_PER_COLUMN * rank)


def lowest(*fits: Fit) -> Fit:
    return min(fits, key=lambda fit: fit.loss)


class InSample:
    """One sample's searches, which share their starts."""

    def __init__(self, sample: Sample, families: list[Family], heeds_units: bool) -> None:
        self.sample, self.families, self.heeds_units = sample, families, heeds_units
        self._unblurred = sample

    @property
    def is_independent(self) -> bool:
        return not self.heeds_units or self.sample.units is None

    @property
    def _is_large(self) -> bool:
        """Whether a part of these rows has been searched already."""
        return len(self.sample.w) > 1.5 * search_rows(self.sample.Z.shape[1])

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

    def whitened(self, B: Array) -> Array:
        return self.sample.reading.root.T @ B

    def loadings(self, directions: Array) -> Array:
        """From whitened directions, made orthonormal in order."""
        return self.sample.reading.matrix @ np.linalg.qr(directions)[0]

    def _is_near(self, A: Array, B: Array) -> bool:
        cosines = np.linalg.svd(self.whitened(A).T @ self.whitened(B), compute_uv=False)
        return bool(cosines[-1] > settings.SAME_OPTIMUM)

    def _residuals(self, fit: Fit) -> Array:
        sample, link = self.sample, fit.link
        terms = link.basis.at(fit.indices(sample))
        # In sample, or the residuals would keep what the directions have explained.
        derivatives = link.family.derivatives(link(sample.X @ fit.B), sample.encoded(link.family))
        residuals = link.family.residuals(derivatives)
        return residuals - (terms @ link.basis.mean_coef(terms, residuals.T, sample.w)).T

    def design_effect(self, fit: Fit) -> float:
        """By how much the units inflate the variance of the residuals' products with X."""
        sample, Z = self.sample, self.sample.Z
        assert sample.units is not None
        between = within = 1e-300
        for residuals in self._residuals(fit) * sample.w:
            scores = Z * residuals[:, None]
            between += np.square(sum_by(sample.units, scores)[1]).sum()
            within += np.square(scores).sum()
        return max(between / within, 1)

    def evidence(self, fit: Fit | None) -> Evidence:
        """Test what a fit leaves of y, or y itself."""
        sample, w = self.sample, self.sample.w
        if fit is None:
            residuals, axes = self._emphasised.T, np.empty((sample.Z.shape[1], 0))
            residuals = residuals[sample.targets.emphasis >= 0.5]
        else:
            residuals, axes = self._residuals(fit), self.whitened(fit.B)
        buckets = buckets_of(None, np.arange(len(w)))
        if not self.is_independent:
            buckets = sample.unit_codes % BUCKETS
        sums = ResidualSums.of(residuals, sample.Z, sample.X, axes, w, buckets)
        return sums.evidence(sample.reading.root)

    def trend_pvalue(self) -> float:
        """The F test of a linear regression of y's leading feature on all the columns."""
        sample, rank = self.sample, self.sample.Z.shape[1]
        share = min(np.square((sample.T[:, 0] * sample.w) @ sample.Z / sample.n).sum(), 1)
        return float(betainc(max(sample.n - rank - 1, 1e-3) / 2, rank / 2, 1 - share))

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        if incumbent.squares is None or challenger.squares is None:
            return incumbent.loss - challenger.loss
        # Under one set of weights, neither fit earns credit for the variance.
        both, w = np.array([incumbent.squares, challenger.squares]), self.sample.w
        plain, weighted = (both[:, 0] @ each for each in (w, w / both[:, 1].sum(axis=0)))
        change = np.log(
            (weighted[0] + 1e-300)
            / (weighted[1] + 1e-300)
            * (plain[1] + 1e-12 * self.sample.n)
            / (plain[0] + 1e-12 * self.sample.n)
        )
        return incumbent.loss - challenger.loss + self.sample.n / 2 * change

    def reduce(self, fit: Fit) -> Fit:
        """The fit without its weakest direction."""
        turn = fit.axes[:, :-1]
        rough = Fit(fit.B @ turn, fit.link, Prior.flat((fit.q - 1, len(fit.B))), fit.offset @ turn)
        return self._zoomed(self.polish(rough, fit))

    def laid_out(
        self,
        link: Link,
        z: Array,
        values: Array,
        detail: Array | None,
        is_linear: bool = False,
        zoom: float = 1,
    ) -> Link:
        q, n = z.shape[1], self.sample.n
        basis = (
            Basis.linear(q)
            if is_linear
            else Basis.curved(z, n, detail, int(zoom * link.family.most_terms(q, n)), zoom)
        )
        return link.moved_to(basis, z, values, self.sample.w)

    def relaid(
        self, fit: Fit, source: Fit | None = None, is_linear: bool = False, zoom: float = 1
    ) -> Fit:
        """Turn to the principal axes and lay the bumps out again, keeping `source`'s link."""
        source, turn, detail = source or fit, fit.axes, detail_for(fit.angles)
        z = fit.indices(self.sample) @ turn
        values = source.link(source.indices(self.sample))
        link = self.laid_out(source.link, z, values, detail, is_linear, zoom)
        offset = fit.offset @ turn if np.any(fit.offset) else 0.0
        return Fit(fit.B @ turn, link, fit.prior.turned(turn), offset)

    def polish(self, rough: Fit, source: Fit) -> Fit:
        """Refine rough directions under the family of `source`, laying out the bumps twice."""
        if self._is_large or rough.q > settings.RACED_DIMENSION:
            return refine(self.sample, self.relaid(rough, source), settings.DIRECT)
        fit = refine(self.sample, self.relaid(rough, source), settings.ROUGH)
        return refine(self.sample, self.relaid(fit), settings.TRIAL)

    def race(self, starts: list[Array], incumbent: Fit) -> Fit:
        """Give every start a few least-squares steps, and the best one the rest."""
        sample, fits = self.sample, list[Fit]()
        if incumbent.squares is not None:  # or the rows of large variance would decide
            w = sample.w / (incumbent.squares[1] + np.median(incumbent.squares[1]))
            sample = sample.reweighted(w * (sample.n / w.sum()))
        family = LeastSquares.of(sample.targets, learns=False)
        is_wide = sample.n < 30 * sample.X.shape[1]
        heat = settings.HEAT._replace(holds_out=is_wide)
        for B in map(self.loadings, starts):
            if not any(self._is_near(B, fit.B) for fit in fits):
                link = family.start(Basis.curved(sample.X @ B, sample.n, most=settings.RACED_TERMS))
                fits.append(refine(sample, Fit(B, link, Prior.flat(B.T.shape, is_wide)), heat))
        best = lowest(*fits)
        if best.error > 2 * settings.FINAL.tolerance:
            best = refine(sample, self.relaid(best), settings.FINAL._replace(holds_out=is_wide))
        return best

    def _linear(self, family: Family, B: Array, schedule: settings.Schedule | None = None) -> Fit:
        start = Fit(B, family.start(Basis.linear(B.shape[1])), Prior.flat(B.T.shape))
        return refine(self.sample, start, schedule or settings.LINEAR)

    def first(self) -> Fit:
        """The incumbent: one index and a linear link."""
        family = self.families[0]
        B = self.loadings(self._linear_starts[:, :1])
        return self.settle(self._planes(B) if family.has_linear_planes else self._linear(family, B))

    def _planes(self, B: Array) -> Fit:
        """Fisher's discriminant, or the likelihood's directions if they hold out better.

        Where classes barely overlap, a likelihood rests on a few rows, and squares on all.
        """
        sample, q = self.sample, B.shape[1]
        fisher = self._linear(LeastSquares.of(sample.targets), B, settings.TRIAL)
        link = self.families[0].start(Basis.linear(q))
        fisher = refit_link(sample, replace(fisher, link=link), 2)
        return lowest(
            fisher, refine(sample, replace(fisher, prior=Prior.flat(B.T.shape)), settings.TRIAL)
        )

    def plain(self, fit: Fit) -> Fit | None:
        """Least squares on y's own scale, unless the linear fit describes y better."""
        family = self.families[0].plain_rival
        plain = family and self._linear(family, fit.B)
        return plain if plain and plain.loss < fit.loss + settings.SLACK else None

    def _weigh_gaps(self, fit: Fit, tolerance: float) -> Fit:
        sample, missing = self._unblurred, self._unblurred.block.missing
        if missing is None or fit.information is None:
            return fit
        missing, weights = missing[sample.positions], self.sample.w / sample.w
        for _ in range(3):
            values, vectors = np.linalg.eigh(fit.information / self.sample.n)
            directions = sample.reading.to_original(fit.B @ vectors * np.sqrt(np.abs(values)))
            gaps = GapWeights(sample.encoding, directions, tolerance).calibrated(missing)
            earlier, weights = weights, gaps(missing)
            if np.abs(weights - earlier).mean() < 0.01:
                break
            reading = replace(sample.reading, gaps=gaps)
            self.sample = replace(sample.reweighted(sample.w * weights), reading=reading)
            fit = refine(self.sample, fit, settings.TRIAL)
        return fit

    def settle(self, fit: Fit) -> Fit:
        return self._weigh_gaps(fit, settings.GAP_TOLERANCE / self._unblurred.n**0.5)

    def conclude(self, fit: Fit) -> Fit:
        """With the choices made, let the rows with gaps count, and fit the link at the final B."""
        strict, loss = self.sample, fit.loss
        fit = self._weigh_gaps(fit, min(1, 4 * settings.GAP_TOLERANCE / self._unblurred.n**0.5))
        self.sample = strict
        return replace(refit_link(self.sample, fit), loss=loss)

    def without_harmful_noise(self, fit: Fit, data: Dataset) -> Array:
        """B, with zero for a faint loading that would decide the indices of the outlying rows."""
        reading = self.sample.reading
        if (
            fit.information is None
            or reading.whitening is data.whitening
            or self.sample.outlying.count < 2
        ):
            return fit.B
        inflation = data.whitening.scale[reading.columns] / reading.scale
        is_harmful = (fit.sizes < 9) & (inflation > 100)
        return fit.B if is_harmful.all() else fit.B * ~is_harmful[:, None]

    def curve(self, fit: Fit, evidence: Evidence) -> Fit:
        """The best fit of the same dimension with a curved link."""
        if fit.q > 1 or (self._is_large and fit.angles[0] < settings.DOUBTFUL_ANGLE):
            return self.polish(fit, fit)
        peaks = peak_start(self.sample, self.sample.T[:, 0])
        starts = [self.whitened(fit.B), *self._starts, evidence.directions, peaks]
        rough = self.race([start[:, :1] for start in starts], fit)
        return self.polish(
            fit if self._is_near(rough.B, fit.B) and fit.angles[0] < 0.1 else rough, fit
        )

    def extend_linear(self, fit: Fit) -> Fit:
        """A linear fit with one more direction, from the leading ones of the classes' means."""
        return self._planes(self.loadings(self._linear_starts[:, : fit.q + 1]))

    def extend(self, fit: Fit, evidence: Evidence) -> Fit:
        """The best fit with one more direction."""
        known, q = self.whitened(fit.B @ fit.axes), fit.q + 1
        starts = [np.column_stack([known, direction]) for direction in evidence.directions.T]
        if q > settings.RACED_DIMENSION or self._is_large:
            B = self.loadings(starts[0])
            return self.polish(Fit(B, fit.link, Prior.flat(B.T.shape)), fit)
        return self.polish(self.race(starts + [start[:, :q] for start in self._starts], fit), fit)

    def adopt(self, fit: Fit, is_carried: bool = True) -> Fit:
        """Refine a fit on a fresh layout, by default one that comes from fewer rows."""
        fit = replace(fit, offset=0.0) if is_carried else fit
        start = self.relaid(fit, is_linear=fit.link.basis.is_linear)
        return refine(self.sample, start, settings.TRIAL)

    def improve(self, fit: Fit) -> Fit:
        return self._zoomed(lowest(fit, self.adopt(fit, is_carried=False)))

    def _zoomed(self, fit: Fit) -> Fit:
        """Try finer bumps, if the finest are in use."""
        if fit.q > 2 or not fit.link.is_rough:
            return fit
        finer = refine(self.sample, self.relaid(fit, zoom=settings.ZOOM), settings.TRIAL)
        return finer if self.gain(fit, finer) > 0 else fit

    def finish(self, fit: Fit) -> Fit:
        """Try the other families, and converge."""
        sample = self.sample
        if fit.link.family.is_doubtful(fit.link.basis):
            for family in self.families[1:]:
                z = fit.indices(sample)
                basis = fit.link.basis
                if not basis.is_linear:
                    basis = Basis.curved(z, sample.n, None, family.most_terms(fit.q, sample.n))
                trial = refit_link(sample, replace(fit, link=family.start(basis)), 2)
                if trial.loss < fit.loss + settings.RIVAL_HEAD_START:
                    fit = lowest(fit, self.adopt(trial, is_carried=False))
        fit = self._zoomed(fit)
        if fit.error > settings.FINISH.tolerance:
            finished = refine(sample, fit, settings.FINISH)
            fit = (
                finished
                if finished.loss < fit.loss + settings.LEAST_GAIN
                else replace(fit, error=0.0)
            )
        return fit
