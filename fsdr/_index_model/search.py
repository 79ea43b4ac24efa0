"""The moves of a search on the sample: start, race by least squares, then polish."""

from functools import cached_property

import numpy as np

from .._core.typing import Array
from .location_scale import LocationScale
from .log_linear import LogLinear
from .models import LeastSquares, Model
from .newton import Fit, Schedule, alternate
from .response import Response
from .sample import Sample
from .shrinkage import LoadingPrior
from .smoother import Basis
from .starts import first_starts, further_starts

HEAT = Schedule(least=1, most=5, tolerance=0.5)  # for every start
FINAL = Schedule(least=1, most=10, tolerance=0.5)  # for the best of them
POLISH = Schedule(least=3, most=4, tolerance=0.15), Schedule(least=2, most=15, tolerance=0.15)

SCOUT_ROWS, SCOUT_ROWS_PER_COLUMN = 2_500, 40
WIDE_ROWS_PER_COLUMN = 30  # with fewer, even the starts need their loadings shrunk
SAME_OPTIMUM = 0.9  # the least cosine between two fits that found the same directions
# A location and a scale describe y only if no one value holds more of its weight than this.
LARGEST_TIE = 0.1
# About how much a log-linear model's loss falls between its first fit and its last.
LOG_LINEAR_HEAD_START = 35


def lowest(*fits: Fit) -> Fit:
    return min(fits, key=lambda fit: fit.loss)


def is_near(A: Array, B: Array) -> bool:
    return bool(np.linalg.svd(A.T @ B, compute_uv=False)[-1] > SAME_OPTIMUM)


class Search:
    """The searches for every dimension on one sample, which share their starts."""

    def __init__(self, sample: Sample, response: Response) -> None:
        self.sample, self.response = sample, response
        self.T = response.features(sample.y)

    @cached_property
    def starts(self) -> list[Array]:
        return first_starts(self.sample, self.T * self.response.emphasis)

    @cached_property
    def _part(self) -> "Search | None":
        rows = max(SCOUT_ROWS, SCOUT_ROWS_PER_COLUMN * self.sample.Z.shape[1])
        return Search(self.sample.part(slice(rows)), self.response) if len(self.T) > rows else None

    @property
    def scout(self) -> "Search":
        """The search on as few of the rows as usually show every direction."""
        return self._part or self

    def refine(
        self, model: Model, B: Array, schedule: Schedule, stretch: Array, shrinks: bool = True
    ) -> Fit:
        prior = LoadingPrior(self.sample.loadings, B.shape[1]) if shrinks else None
        basis = Basis(self.sample.Z @ B, self.sample.n, stretch, model.most_features)
        return alternate(self.sample, model, basis, B, schedule, prior)

    def race(self, starts: list[Array]) -> Fit:
        """Give every start a few least-squares steps, and the best one the rest."""
        model, even = LeastSquares(self.response, self.sample.y), np.ones(starts[0].shape[1])
        is_wide, fits = self.sample.n < WIDE_ROWS_PER_COLUMN * len(starts[0]), list[Fit]()
        for B in starts:
            if not any(is_near(B, fit.B) for fit in fits):
                fits.append(self.refine(model.fresh(), B, HEAT, even, is_wide))
        best = lowest(*fits)
        if best.error < 2 * FINAL.tolerance:
            return best
        return self.refine(model, best.B, FINAL, even, is_wide)

    def rough(self, q: int) -> Fit:
        """The best least-squares fit that the first starts lead to."""
        return self.race([start[:, :q] for start in self.starts])

    def rough_again(self, known: Array, count: int) -> Fit:
        """Search harder for `count` directions, in what the known ones leave of y."""
        left, w = self.T * self.response.emphasis, self.sample.w
        if known.size:
            z = self.sample.Z @ known
            left = Basis(z, self.sample.n, np.ones(z.shape[1])).at(z).residuals(left, w)
        starts = further_starts(self.sample, left, known)
        return self.race([np.column_stack([known, start[:, :count]]) for start in starts])

    def polish(self, model: Model, fit: Fit, q: int | None = None) -> Fit:
        """Refine the leading q directions, laying the bumps out again halfway."""
        for schedule in POLISH:
            B, angles = fit.principal_axes()
            stretch = np.maximum(angles[0] / angles[:q], 0.15) ** 0.4
            fit = self.refine(model, B[:, :q], schedule, stretch)
        return fit

    def finish(self, rough: Fit) -> Fit:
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
        trial = self.refine(model, fit.B, Schedule(1, 1, 0), fit.basis.stretch, shrinks=False)
        if model.loss > location_scale.loss + LOG_LINEAR_HEAD_START:
            return fit
        return lowest(fit, self.polish(model, trial))

    def least_squares(self, fit: Fit) -> Fit:
        """The polished least-squares fit nearest to `fit`."""
        if isinstance(fit.model, LeastSquares) and fit.model.learns:
            return fit
        return self.polish(LeastSquares(self.response, self.sample.y, learns=True), fit)
