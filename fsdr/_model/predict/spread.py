"""Fit the scale and the shape of the noise to held-out residuals."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ..._core.typing import Array
from .. import settings
from ..terms.bumps import FIRST_STRENGTHS
from .least_squares import Squares, solve
from .mean import Mean
from .surface import Surface, averaged

SCALE_STEPS = 4
LARGEST_SCORE = 6.0  # bounds one row's pull on the scale
ABSOLUTE_NORMAL = 2 / np.pi  # the squared mean of a standard normal's size


class Spread(NamedTuple):
    mean: Mean
    log_scale: Surface  # of the residuals' mean size
    noise: Array  # (n, k): the residuals over their held-out scales
    loss: float  # the mean's, less what a varying scale gains


def fit_spread(mean: Mean) -> Spread:
    rows, w, residuals = mean.rows, mean.rows.unbounded.w, mean.residuals
    blur = np.zeros(residuals.shape)
    if rows.covariance is not None:
        surface, k = Surface.of(mean.basis, mean.coef, rows.box), residuals.shape[1]
        powers = averaged(lambda z: np.hstack([v := surface(z), v * v]), rows.z, rows.covariance)
        blur = ABSOLUTE_NORMAL * np.maximum(powers[:, k:] - powers[:, :k] ** 2, 0)
        residuals = residuals + surface(rows.z) - powers[:, :k]
    basis, sizes = rows.basis(1), np.abs(residuals) + 1e-15
    terms, level = basis.at(rows.z), np.log(w @ sizes / w.sum())
    gram, fitted = Squares.sums(terms, sizes, w, 0)[0], np.zeros(sizes.shape)
    strengths = [40 * FIRST_STRENGTHS] * len(level)
    for _ in range(SCALE_STEPS):  # Fisher scoring, as for gamma noise
        variance = np.exp(2 * (level + fitted))
        score = np.minimum(sizes / np.sqrt(variance + blur) - 1, LARGEST_SCORE)
        working = fitted + score * variance / (variance + blur)
        squares = Squares(gram, (working.T * w @ terms).T, w @ working**2, w.sum())
        solutions = [solve(basis, squares, j, each) for j, each in enumerate(strengths)]
        coef = np.array([each.coef for each in solutions])
        fitted, strengths = terms @ coef.T, [each.strengths for each in solutions]
    leverages = np.transpose([each.leverages(terms, w) for each in solutions])
    held_out = level + fitted - (working - fitted) * np.minimum(leverages / (1 - leverages), 1)
    coef[:, 0] += level
    scales = np.sqrt(np.exp(2 * held_out) + blur)
    loss = (np.log(scales) - level + np.minimum(sizes / scales - 1, LARGEST_SCORE)).sum(axis=1)
    flat = np.minimum(sizes / np.exp(level) - 1, LARGEST_SCORE).sum(axis=1)
    gain = w @ (flat - loss) / (1 / ABSOLUTE_NORMAL - 1) - settings.LEAST_GAIN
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
