"""The best fit of one dimension: a first search, then challengers where it may have gone wrong."""

from dataclasses import replace

import numpy as np

from .._backend import kernels
from .models import LeastSquares
from .newton import Fit, Schedule
from .ordering import sharpen
from .search import POLISH, Search, is_near, lowest
from .starts import GRADIENT_START

CURVED_SHARE = 0.2  # of some other direction's variance, that the indices explain
FEW_ROWS = 500  # with fewer, classes that planes can part are given no curved link
# Thresholds on the angle by which a direction may be off, in radians.
EXACT_ANGLE = 0.02  # below it, y may be free of noise
NOISY_ANGLE = 0.08  # above it, a linear link is tried
DOUBTFUL_ANGLE = 0.17  # above it, the direction is searched for again
WEAK_ANGLE = 0.3  # above it, the data barely determine the direction


def _search_again(search: Search, best: Fit) -> Fit:
    """Replace directions that are in doubt. Of three or more, the last always is."""
    rank, q = best.B.shape
    for _ in range(q if q < rank else 0):
        B, angles = best.principal_axes()
        sure = int(np.count_nonzero(angles < DOUBTFUL_ANGLE))
        sure = max(min(sure, q - 1) if q > 2 else sure, min(1, q - 1))
        if sure == q:
            break
        searcher = search if angles[-1] >= DOUBTFUL_ANGLE else search.scout
        rough = searcher.rough_again(B[:, :sure], q - sure)
        rival = _challenge(search, best, rough)
        if rival is best:
            break
        best = rival
    return best


def _challenge(search: Search, fit: Fit, rough: Fit) -> Fit:
    return fit if is_near(rough.B, fit.B) else lowest(fit, search.finish(rough))


def _escape_proxies(search: Search, fit: Fit) -> Fit:
    """Where predictors are curved functions of each other, one can stand in for the true index.

    That is a local optimum, and spare dimensions give the search a way round it.
    """
    (rank, q), sample, scout = fit.B.shape, search.sample, search.scout
    rest = fit.basis.at(sample.Z @ fit.B).residuals(sample.Z, sample.w)
    unexplained = np.linalg.eigvalsh(kernels().gram(rest, rest, sample.w) / sample.n)
    if q == rank or unexplained[q] > 1 - CURVED_SHARE:
        return fit
    roomy = scout.race([scout.starts[GRADIENT_START][:, : q + 2]])
    return _challenge(search, fit, scout.race([roomy.principal_axes()[0][:, :q]]))


def _try_linear(search: Search, fit: Fit) -> Fit:
    """Where the signal is weak, a flexible link lets B chase the noise."""
    (rank, q), model = fit.B.shape, fit.model.fresh()
    model.most_features, bar = 1 + q, fit.loss + rank / 2
    rival = search.refine(model, fit.principal_axes()[0], Schedule(2, 2, 0), np.ones(q))
    if rival.loss > bar + abs(fit.loss) / 4:
        return fit
    rival = search.refine(model, rival.B, POLISH[1], np.ones(q))
    return rival if rival.loss < bar else fit


def _widen_margins(search: Search, fit: Fit) -> Fit:
    """Where many directions part the classes, a likelihood cannot rank them. Squares can."""
    linear = 1 + fit.B.shape[1]
    if len(fit.basis) > linear or search.sample.n >= FEW_ROWS:
        return search.least_squares(fit)
    model = LeastSquares(search.response, search.sample.y)
    model.most_features = linear  # which makes it Fisher's discriminant
    return search.polish(model, fit)


def best_fit(search: Search, q: int) -> Fit:
    """The best fit of dimension q."""
    fit = search.finish(search.scout.rough(q))
    fit = _search_again(search, _escape_proxies(search, fit))
    if fit.angle > NOISY_ANGLE and not isinstance(fit.model, LeastSquares):
        fit = _try_linear(search, fit)
    if fit.model.is_saturated and fit.angle > WEAK_ANGLE:
        return _widen_margins(search, fit)
    if q == 1 and fit.angle < EXACT_ANGLE and len(search.response.ranks) == 1:
        return replace(fit, B=sharpen(search.sample.Z, search.sample.y[:, 0], fit.B))
    return fit
