"""Fit the scale and the shape of the noise to held-out residuals."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..._core.typing import Array
from ..families.least_squares import SeparateSquares, in_own_units
from ..settings import settings
from ..solver import Squares, loo_shifts, solve
from ..terms.products import gram
from .mean import Mean
from .surface import Surface, averaged

ABSOLUTE_NORMAL = 2 / np.pi  # the squared mean of a standard normal's size


class Spread(NamedTuple):
    mean: Mean
    log_scale: Surface  # of the residuals' mean size
    noise: Array  # (n, k): the residuals over their held-out scales
    loss: float  # the mean's, less what a varying scale gains


def _blurred(mean: Mean) -> tuple[Array, Array]:
    """The residuals from the mean over each row's gaps, and the squared size that those add."""
    rows, residuals = mean.rows, mean.residuals
    if rows.covariance is None:
        return residuals, np.zeros(residuals.shape)
    surface, k = Surface.of(mean.basis, mean.coef, rows.box), residuals.shape[1]
    powers = averaged(lambda z: np.hstack([v := surface(z), v * v]), rows.z, rows.covariance)
    blur = ABSOLUTE_NORMAL * np.maximum(powers[:, k:] - powers[:, :k] ** 2, 0)
    return residuals + surface(rows.z) - powers[:, :k], blur


def fit_spread(mean: Mean) -> Spread:
    rows, w, (residuals, blur) = mean.rows, mean.rows.unbounded.w, _blurred(mean)
    basis, sizes = rows.basis(1), np.abs(residuals) + 1e-15
    terms, level, fitted = basis.at(rows.z), np.log(w @ sizes / w.sum()), np.zeros(sizes.shape)
    link, hessian = SeparateSquares.start_for(len(level), basis), gram(terms, terms, w)[None]
    link = replace(link, strengths=40 * link.strengths)
    for _ in range(settings.scale_steps):  # Fisher scoring, as for gamma noise
        variance = np.exp(2 * (level + fitted))
        score = np.minimum(sizes / np.sqrt(variance + blur) - 1, settings.largest_scale_score)
        tile = Squares(terms, (fitted + score * variance / (variance + blur)).T, w)
        quadratic = tile.quadratic(link, with_hessian=False)._replace(hessian=hessian)
        solution = solve(link, quadratic, settings.link_steps, is_final=True)
        link, coef = solution.link, in_own_units(solution.link)
        fitted = link.with_coef(coef).values(terms).T
    shifts = in_own_units(link.with_coef(loo_shifts(tile, solution, most_leverage=0.5))).T
    held_out = level + fitted - shifts
    coef[:, 0] += level
    scales = np.sqrt(np.exp(2 * held_out) + blur)
    loss = (
        np.log(scales) - level + np.minimum(sizes / scales - 1, settings.largest_scale_score)
    ).sum(axis=1)
    flat = np.minimum(sizes / np.exp(level) - 1, settings.largest_scale_score).sum(axis=1)
    gain = w @ (flat - loss) / (1 / ABSOLUTE_NORMAL - 1) - settings.least_gain
    surface = Surface.of(basis, coef, rows.box)
    return Spread(mean, surface, residuals / scales, mean.loss - max(gain, 0))


def noise_quantiles(noise: Array, w: Array) -> tuple[Array, Array]:
    """Logits, evenly spaced and more of them with more rows, and each column's quantiles there."""
    n = w.sum()
    step = logit(0.95) / np.ceil(n**0.25)
    count = max(int(np.log(n / 2) / step), 1)
    logits, columns = step * np.arange(-count, count + 1), []
    for column in noise.T:
        order = column.argsort()
        # A new row falls below the i-th of n with probability i / (n + 1).
        below = (w[order].cumsum() - w[order] / 2 + 0.5) / (n + 1)
        columns.append(np.interp(expit(logits), below, column[order]))
    # Rising strictly, so that tied residuals have a density and lie within their own interval.
    return logits, np.array(columns) + 1e-6 * logits
