"""Survival curves: the marginal hazard, times a factor for each period that the indices give."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._core.typing import Array
from .. import IndexModel
from ..families.hazard import Hazard
from ..families.targets import Ranks
from .choice import choose
from .likelihood import best_link, on_all_rows
from .surface import Distribution, Surface, averaged
from .training import Training

MOST_STEPS = 500  # of the marginal curve


@dataclass(frozen=True)
class Times(Distribution):
    functions: Surface
    contrasts: Array  # (k, periods)
    edges: Array  # of the periods, as marginal cumulative hazards
    steps: Array  # the times at which the marginal cumulative hazard rises
    passed: Array  # its value before the first, and from each

    def _hazards(self, passed: Array, z: Array) -> Array:
        exposure = np.diff(np.minimum(self.edges[:, None], passed), axis=0)
        return np.exp(np.minimum(self.functions(z) @ self.contrasts, 30)) @ exposure

    def _survival(self, passed: Array, z: Array) -> Array:
        return np.exp(-self._hazards(passed, z))

    def survival(self, times: Array, z: Array, covariance: Array | None) -> Array:
        passed = self.passed[self.steps.searchsorted(times, "right")]
        curves = self._survival(passed, z)
        if covariance is not None:
            # The mean over a row's gaps is found in each half of a period, and has a constant
            # hazard within it.
            rows = covariance.any(axis=(1, 2))
            ends = np.unique(np.minimum(self.edges, self.passed[-1]))
            knots = np.union1d(ends, (ends[1:] + ends[:-1]) / 2)
            known = averaged(partial(self._survival, knots), z[rows], covariance[rows])
            shares = np.clip((passed - knots[:-1, None]) / np.diff(knots)[:, None], 0, 1)
            curves[rows] = np.exp(np.diff(np.log(np.maximum(known, 1e-300))) @ shares)
        return curves

    def risk(self, z: Array, covariance: Array | None) -> Array:
        """The chance of failing before an event that is drawn at random."""
        hazards = partial(self._hazards, self.edges[:-1] + min(self.edges[1], self.passed[-1]) / 2)
        return averaged(lambda z: -np.expm1(-hazards(z)), z, covariance).mean(axis=1)


def fit_times(rows: Training, model: IndexModel, most: int) -> tuple[IndexModel, Times]:
    y, w = rows.sample.y, rows.sample.w
    ranks = Ranks.of(y[:, 0], w, y[:, 1])
    passed = -np.log1p(-ranks.bounded(ranks.below[1:]))
    family = Hazard.of(ranks)
    guess = np.zeros((family.n_functions, len(w)))
    model, best = choose(rows, model, most, partial(best_link, family=family, guess=guess))
    link = on_all_rows(best)
    kept = np.arange(len(ranks.levels))
    if len(kept) > MOST_STEPS:
        kept = np.unique(ranks.below[1:].searchsorted(np.linspace(0, ranks.below[-1], MOST_STEPS)))
    surface = Surface.of(link.basis, link.coef, best.rows.box)
    return model, Times(
        surface, family.contrasts.T, family.edges, ranks.levels[kept], np.append(0, passed[kept])
    )
