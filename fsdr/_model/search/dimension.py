"""Grow a fit from the linear index. Each flexibility must pass a test, and pay on held-out rows."""

from typing import Protocol

import numpy as np

from ..._core.typing import Array
from ..directions import Fit
from ..settings import settings
from .residual_test import Evidence


class Moves(Protocol):
    """What the search can do, on a sample or on all the rows."""

    @property
    def is_independent(self) -> bool:
        """Whether each row is a unit, so that the held-out loss is honest without a test."""

    def design_effect(self, fit: Fit) -> float:
        """By how much the units inflate the variance of the fit's scores."""

    def settle(self, fit: Fit) -> Fit:
        """Reweight the rows that have gaps to suit the fit, and refine it."""

    def evidence(self, fit: Fit) -> Evidence:
        """Test what the fit leaves of y."""

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        """How far the challenger lowers the held-out loss."""

    def curve(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        """The best curved fit of the same dimension. It may give up on a `target` loss."""

    def extend_linear(self, fit: Fit) -> Fit:
        """The same for a linear fit, whose link stays linear."""

    def extend(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        """The best fit with one more direction."""

    def improve(self, fit: Fit, target: float) -> Fit:
        """The fit after more steps, if they are cheap."""

    def reduce(self, fit: Fit) -> Fit:
        """The fit without its weakest direction."""


def least_gain(challenger: Fit, is_tested: bool) -> float:
    """What a search on noise seldom gains. It is less if the test has called for the search."""
    bar = settings.tested_gain if is_tested else settings.untested_gain
    return bar(0 if challenger.df is None else challenger.df.max())


def _target(incumbent: Fit) -> float:
    """A loss that any challenger must get below, if its gain is the difference in losses."""
    return (
        np.inf if incumbent.squares is not None else incumbent.loss - settings.tested_gain.constant
    )


def _surplus(moves: Moves, incumbent: Fit, challenger: Fit, pvalue: float) -> float:
    """The challenger's gain beyond what it must bring."""
    least = least_gain(challenger, pvalue < settings.level)
    # An incumbent that is worse than no fit at all does not lower the bar.
    return moves.gain(incumbent, challenger) - max(incumbent.loss, 0) - least


def _plane_surplus(moves: Moves, incumbent: Fit, challenger: Fit) -> float:
    """The same for one more linear direction, which takes no search and so needs no test."""
    surplus = _surplus(moves, incumbent, challenger, 0.0)
    if surplus <= 0 or moves.is_independent or moves.evidence(incumbent).pvalue < settings.level:
        return surplus
    # A row is held out while its unit stays in, so noise seems to gain more.
    chance_gain = least_gain(challenger, True) + (
        0 if challenger.df is None else challenger.df.mean()
    )
    return surplus - (moves.design_effect(incumbent) - 1) * chance_gain


def _contested(moves: Moves, fit: Fit, larger: Fit, pvalue: float) -> tuple[Fit, float]:
    """The best fit of the smaller dimension, and the larger one's surplus over it."""
    surplus = _surplus(moves, fit, larger, pvalue)
    doubtful = min(settings.doubtful_angle, settings.doubtful_ratio * larger.angles[0])
    if surplus > 0 and larger.angles[-1] > doubtful:
        # The gain may only show that the smaller search had missed its best directions.
        reduced = moves.reduce(larger)
        if moves.gain(fit, reduced) > 0:
            return reduced, _surplus(moves, reduced, larger, pvalue)
    return fit, surplus


def _one_more(moves: Moves, fit: Fit, evidence: Evidence) -> tuple[Fit, Fit, float]:
    """The best fits of this dimension and of the next, and the latter's surplus."""
    larger = moves.extend(fit, evidence, _target(fit))
    fit, surplus = _contested(moves, fit, larger, evidence.pvalue)
    if surplus <= 0 and evidence.pvalue < settings.certain_level:
        # The smaller fit's link has had many more steps.
        larger = moves.improve(larger, _target(fit))
        fit, surplus = _contested(moves, fit, larger, evidence.pvalue)
    return fit, larger, surplus


def _paying_curve(moves: Moves, fit: Fit, evidence: Evidence, level: float) -> Fit | None:
    pvalue = min(evidence.pvalue, evidence.curvature_pvalue)
    # A link that oscillates shows neither to a linear index nor to the test.
    is_faint = fit.loss > -2 * settings.clear_gain and level > settings.level
    if pvalue >= level and not is_faint:
        return None
    curved = moves.curve(fit, evidence, _target(fit))
    return curved if _surplus(moves, fit, curved, pvalue) > 0 else None


class History:
    """The surplus of each direction that was tried, from the second."""

    def __init__(self) -> None:
        self._surpluses: list[float] = []

    def record(self, q: int, surplus: float) -> None:
        self._surpluses[q - 2 :] = [surplus]

    def criterion(self, loss: float, q: int) -> Array:
        """The held-out loss of dimension 0, 1, ..., plus what each had to gain."""
        first = max(-loss - sum(self._surpluses[: q - 1]), 1e-3) if q else min(-loss, -1e-3)
        return -np.cumsum([0.0, first, *self._surpluses[:q]])


def grow(moves: Moves, fit: Fit, least: int, most: int, level: float, history: History) -> Fit:
    """Add directions while they pay, and at any rate up to `least`.

    A search is made if the test rejects at `level`.
    """
    while True:
        fit = moves.settle(fit)
        is_linear, family = fit.link.basis.is_linear, fit.link.family
        if fit.q >= most and not is_linear:
            return fit
        has_plane = fit.is_discriminant and fit.q < min(most, family.n_functions)
        # Classes' means can span several directions before any curve is called for.
        if has_plane and fit.loss < -settings.clear_gain:
            larger = moves.extend_linear(fit)
            if (surplus := _plane_surplus(moves, fit, larger)) > 0:
                history.record(larger.q, surplus)
                fit = larger
                continue
        evidence = moves.evidence(fit)
        if is_linear and (curved := _paying_curve(moves, fit, evidence, level)):
            fit = curved
            continue
        is_forced = fit.q < least
        if fit.q >= most or (evidence.pvalue > level and not is_forced):
            return fit
        if is_forced:
            larger = moves.extend(fit, evidence, np.inf)
            if has_plane and (linear := moves.extend_linear(fit)) is not fit:
                larger = min(larger, linear, key=lambda each: each.loss)
            surplus = _surplus(moves, fit, larger, evidence.pvalue)
        else:
            fit, larger, surplus = _one_more(moves, fit, evidence)
        history.record(larger.q, surplus)
        if surplus <= 0 and not is_forced:
            return fit
        fit = larger
