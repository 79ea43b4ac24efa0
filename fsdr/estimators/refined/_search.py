"""Find a given number of directions on the sample: start, refine by least squares, then polish."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._backend import kernels
from ..._typing import Array
from ._location_scale import LocationScale
from ._log_linear import LogLinear
from ._models import LeastSquares, Model
from ._newton import Fit, Schedule, refine
from ._ordering import sharpen
from ._response import Response
from ._sample import Sample
from ._shrinkage import LoadingPrior
from ._smoother import Basis
from ._starts import GRADIENT_START, first_starts, further_starts

HEAT = Schedule(least=1, most=5, tolerance=0.5)  # for every start
FINAL = Schedule(least=1, most=10, tolerance=0.5)  # for the best of them
POLISH = Schedule(least=3, most=4, tolerance=0.15), Schedule(least=2, most=15, tolerance=0.15)

# The starts read this many rows of the sample, unless a direction is in doubt.
SCOUT_ROWS, SCOUT_ROWS_PER_COLUMN = 2_500, 40
WIDE_ROWS_PER_COLUMN = 30  # with fewer, even the starts need their loadings shrunk
FEW_ROWS = 500  # with fewer, classes that planes can part are given no curved link
# Thresholds on the angle by which a direction may be off, in radians.
EXACT_ANGLE = 0.02  # below it, y may be free of noise
NOISY_ANGLE = 0.08  # above it, a linear link is tried
DOUBTFUL_ANGLE = 0.17  # above it, the direction is searched for again
WEAK_ANGLE = 0.3  # above it, the data barely determine the direction
SAME_OPTIMUM = 0.9  # the least cosine between two fits that found the same directions
CURVED_SHARE = 0.2  # of some other direction's variance, that the indices explain
# A location and a scale describe y only if no one value holds more of its weight than this.
LARGEST_TIE = 0.1
# About how much a log-linear model's loss falls between its first fit and its last.
LOG_LINEAR_HEAD_START = 35


def _loss(fit: Fit) -> float:
    return fit.loss


def _is_near(A: Array, B: Array) -> bool:
    return bool(np.linalg.svd(A.T @ B, compute_uv=False)[-1] > SAME_OPTIMUM)


class Search:
    """The searches for every dimension on one sample, which share their starts."""

    def __init__(self, sample: Sample, response: Response) -> None:
        self.sample, self.response = sample, response
        self.T = response.features(sample.y)

    @cached_property
    def _starts(self) -> list[Array]:
        return first_starts(self.sample, self.T * self.response.emphasis)

    @cached_property
    def _scout(self) -> "Search | None":
        rows = max(SCOUT_ROWS, SCOUT_ROWS_PER_COLUMN * self.sample.Z.shape[1])
        return Search(self.sample.part(slice(rows)), self.response) if len(self.T) > rows else None

    def _refine(
        self, model: Model, B: Array, schedule: Schedule, stretch: Array, shrinks: bool = True
    ) -> Fit:
        prior = LoadingPrior(self.sample.loadings, B.shape[1]) if shrinks else None
        basis = Basis(self.sample.Z @ B, self.sample.n, stretch, model.most_features)
        return refine(self.sample, model, basis, B, schedule, prior)

    def _race(self, starts: list[Array]) -> Fit:
        """Give every start a few least-squares steps, and the best one the rest."""
        model, even = LeastSquares(self.response, self.sample.y), np.ones(starts[0].shape[1])
        is_wide, fits = self.sample.n < WIDE_ROWS_PER_COLUMN * len(starts[0]), list[Fit]()
        for B in starts:
            if not any(_is_near(B, fit.B) for fit in fits):
                fits.append(self._refine(model.fresh(), B, HEAT, even, is_wide))
        best = min(fits, key=_loss)
        if best.error < 2 * FINAL.tolerance:
            return best
        return self._refine(model, best.B, FINAL, even, is_wide)

    def rough(self, q: int) -> Fit:
        """The best least-squares fit that the first starts lead to."""
        return self._race([start[:, :q] for start in self._starts])

    def rough_again(self, known: Array, count: int) -> Fit:
        """Search harder for `count` directions, in what the known ones leave of y."""
        left, w = self.T * self.response.emphasis, self.sample.w
        if known.size:
            z = self.sample.Z @ known
            left = Basis(z, self.sample.n, np.ones(z.shape[1])).at(z).residuals(left, w)
        starts = further_starts(self.sample, left, known)
        return self._race([np.column_stack([known, start[:, :count]]) for start in starts])

    def polish(self, model: Model, fit: Fit, q: int | None = None) -> Fit:
        """Refine the leading q directions, laying the bumps out again halfway."""
        for schedule in POLISH:
            B, angles = fit.principal_axes()
            stretch = np.maximum(angles[0] / angles[:q], 0.15) ** 0.4
            fit = self._refine(model, B[:, :q], schedule, stretch)
        return fit

    def _finish(self, rough: Fit) -> Fit:
        """Polish under the working model that suits y."""
        sample, response = self.sample, self.response
        if len(response.ranks) > 1:
            return self.least_squares(rough)
        if response.is_labels or not (response.is_mean or response.largest_tie < LARGEST_TIE):
            return self.polish(LogLinear(response, sample, rough.B), rough)
        location_scale = LocationScale(response, sample.y)
        fit = self.polish(location_scale, rough)
        if response.is_mean or location_scale.is_plain:
            return fit
        # One fit tells whether y's shape changes in ways that a location and a scale miss.
        model = LogLinear(response, sample, fit.B)
        trial = self._refine(model, fit.B, Schedule(1, 1, 0), fit.basis.stretch, shrinks=False)
        if model.loss > location_scale.loss + LOG_LINEAR_HEAD_START:
            return fit
        return min(fit, self.polish(model, trial), key=_loss)

    def least_squares(self, fit: Fit) -> Fit:
        """The polished least-squares fit nearest to `fit`."""
        if isinstance(fit.model, LeastSquares) and fit.model.learns:
            return fit
        return self.polish(LeastSquares(self.response, self.sample.y, learns=True), fit)

    def _search_again(self, best: Fit) -> Fit:
        """Replace directions that are in doubt. Of three or more, the last always is."""
        rank, q = best.B.shape
        for _ in range(q if q < rank else 0):
            B, angles = best.principal_axes()
            sure = int(np.count_nonzero(angles < DOUBTFUL_ANGLE))
            sure = max(min(sure, q - 1) if q > 2 else sure, min(1, q - 1))
            if sure == q:
                break
            search = self if angles[-1] >= DOUBTFUL_ANGLE else self._scout or self
            rough = search.rough_again(B[:, :sure], q - sure)
            rival = self._challenge(best, rough)
            if rival is best:
                break
            best = rival
        return best

    def _challenge(self, fit: Fit, rough: Fit) -> Fit:
        return fit if _is_near(rough.B, fit.B) else min(fit, self._finish(rough), key=_loss)

    def _escape_proxies(self, fit: Fit) -> Fit:
        """Where predictors are curved functions of each other, one can stand in for the true index.

        That is a local optimum, and spare dimensions give the search a way round it.
        """
        (rank, q), sample, scout = fit.B.shape, self.sample, self._scout or self
        rest = fit.basis.at(sample.Z @ fit.B).residuals(sample.Z, sample.w)
        unexplained = np.linalg.eigvalsh(kernels().gram(rest, rest, sample.w) / sample.n)
        if q == rank or unexplained[q] > 1 - CURVED_SHARE:
            return fit
        roomy = scout._race([scout._starts[GRADIENT_START][:, : q + 2]])
        return self._challenge(fit, scout._race([roomy.principal_axes()[0][:, :q]]))

    def _try_linear(self, fit: Fit) -> Fit:
        """Where the signal is weak, a flexible link lets B chase the noise."""
        (rank, q), model = fit.B.shape, fit.model.fresh()
        model.most_features, bar = 1 + q, fit.loss + rank / 2
        rival = self._refine(model, fit.principal_axes()[0], Schedule(2, 2, 0), np.ones(q))
        if rival.loss > bar + abs(fit.loss) / 4:
            return fit
        rival = self._refine(model, rival.B, POLISH[1], np.ones(q))
        return rival if rival.loss < bar else fit

    def _widen_margins(self, fit: Fit) -> Fit:
        """Where many directions part the classes, a likelihood cannot rank them. Squares can."""
        linear = 1 + fit.B.shape[1]
        if len(fit.basis) > linear or self.sample.n >= FEW_ROWS:
            return self.least_squares(fit)
        model = LeastSquares(self.response, self.sample.y)
        model.most_features = linear  # which makes it Fisher's discriminant
        return self.polish(model, fit)

    def fit(self, q: int) -> Fit:
        """The best fit of dimension q."""
        fit = self._finish((self._scout or self).rough(q))
        fit = self._search_again(self._escape_proxies(fit))
        if fit.angle > NOISY_ANGLE and not isinstance(fit.model, LeastSquares):
            fit = self._try_linear(fit)
        if fit.model.is_saturated and fit.angle > WEAK_ANGLE:
            return self._widen_margins(fit)
        if q == 1 and fit.angle < EXACT_ANGLE and len(self.response.ranks) == 1:
            return replace(fit, B=sharpen(self.sample.Z, self.sample.y[:, 0], fit.B))
        return fit
