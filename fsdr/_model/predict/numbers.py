"""A numeric response is a mean plus a scale times noise, whose shape the residuals show.

The residuals are held out twice over: from the directions, and from the link. So their quantiles
are those of new rows, and allow for all of the fitting.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import logit

from ..._core.typing import Array
from .. import IndexModel
from ..settings import settings
from .choice import choose
from .mean import Mean, Standardizer, best_mean, fit_mean, ridge_mean
from .spread import ABSOLUTE_NORMAL, Spread, fit_spread, noise_quantiles
from .surface import Distribution, Surface, averaged
from .training import Training, widened


@dataclass(frozen=True)
class Numbers(Distribution):
    """Each of k columns has its own mean, scale and noise."""

    locations: list[Surface]
    log_scales: list[Surface]
    logits: Array  # of the probabilities at which the noise's quantiles are known
    noise: Array  # (k, logits), never falling. It is linear between them, and beyond
    limits: Array  # (2, k) of the mean
    atoms: Array  # (2, k): the floor and ceiling of y, or infinity
    centre: Array  # the surfaces and limits are for (y - centre) / unit
    unit: Array

    def _location(self, z: Array) -> Array:
        return np.minimum(
            np.maximum(_side_by_side(self.locations, z), self.limits[0]), self.limits[1]
        )

    def mean(self, z: Array, covariance: Array | None) -> Array:
        return averaged(self._location, z, covariance) * self.unit + self.centre

    def _moments(self, z: Array) -> Array:
        mean = self._location(z)
        return np.hstack([mean, mean * mean, np.exp(2 * _side_by_side(self.log_scales, z))])

    def _mean_and_scale(self, z: Array, covariance: Array | None) -> tuple[Array, Array]:
        mean, square, variance = np.hsplit(averaged(self._moments, z, covariance), 3)
        scale = np.sqrt(variance + ABSOLUTE_NORMAL * np.maximum(square - mean * mean, 0))
        return mean * self.unit + self.centre, scale * self.unit

    def quantiles(self, levels: Array, z: Array, covariance: Array | None) -> Array:
        """(n, k, levels)"""
        mean, scale = self._mean_and_scale(z, covariance)
        noise = np.array([_linear(logit(levels), self.logits, each)[0] for each in self.noise])
        return np.clip(mean[..., None] + scale[..., None] * noise, *self.atoms[..., None])

    def log_density(self, y: Array, z: Array, covariance: Array | None) -> Array:
        """(n, k)"""
        mean, scale = self._mean_and_scale(z, covariance)
        pairs = zip(((y - mean) / scale).T, self.noise, strict=True)
        logits, rates = np.transpose(
            [_linear(e, knots, self.logits) for e, knots in pairs], (1, 2, 0)
        )
        size = np.abs(logits)
        return np.log(rates / np.maximum(scale, 1e-300)) - size - 2 * np.log1p(np.exp(-size))


def _side_by_side(surfaces: list[Surface], z: Array) -> Array:
    return np.concatenate([surface(z) for surface in surfaces], axis=1)


def _linear(x: Array, knots: Array, values: Array) -> tuple[Array, Array]:
    """A broken line that goes on beyond its knots, and its slope."""
    piece = knots[1:-1].searchsorted(x)
    slope = (np.diff(values) / np.diff(knots))[piece]
    return values[piece] + slope * (x - knots[piece]), slope


def _zoom(mean: Mean, rows: Training, standardize: Standardizer) -> float:
    """How many times the search's bumps the final mean should have."""
    if mean.df <= settings.rich_share * mean.coef.size:
        return 1
    if rows.sample.is_complete:
        return settings.final_zoom
    # A pass costs the square of the bumps, so the sample must first show that they pay.
    usual, finer = (
        fit_mean(rows, standardize, rows.basis(each), mean) for each in (1, settings.final_zoom)
    )
    return settings.final_zoom if finer.loss < usual.loss - settings.least_gain else 1


def _bends(mean: Mean) -> tuple[Array, Array]:
    """The axes along which the mean's slope varies most, and a width for the bumps along each."""
    slopes = mean.link.with_coef(mean.coef).slopes(mean.basis.at(mean.rows.z))
    turn, bends, _ = np.linalg.svd(np.atleast_2d(np.cov(slopes, aweights=mean.rows.sample.w)))
    return turn, (bends + 1e-12) ** -0.5


def _refined(spread: Spread, standardize: Standardizer, model: IndexModel) -> tuple[Spread, Any]:
    """Fit one column again: on all the rows, under weights that follow the scale, and with bumps
    that are finest where the mean bends most. Also the turn to the axes of those bumps."""
    mean, log_scale, rows, turn = spread.mean, spread.log_scale, spread.mean.rows, None
    if mean.basis.is_linear and rows.sample.is_complete:
        return spread, turn
    if not mean.basis.is_linear:
        turn, angles = _bends(mean)
        rows, log_scale = rows.turned(turn, angles), log_scale._replace(turn=turn.T)
    standardize = standardize.following(log_scale, rows)
    if mean.basis.is_linear:  # all the rows may show a curve that the sample does not
        basis = rows.basis(not model.link.basis.is_linear)
    else:
        basis = rows.basis(_zoom(mean, rows, standardize))
    return fit_spread(fit_mean(rows.on_all_rows(), standardize, basis, mean)), turn


def _finished(first: Spread, standardize: Standardizer, model: IndexModel) -> tuple[Any, ...]:
    """One column's surfaces, noise, and limits of the mean, and whether each limit is an atom."""
    (mean, log_scale, noise, _), turn = _refined(first, standardize, model)
    rows = first.mean.rows
    y, w = standardize(rows.z, rows.sample.y, rows.unbounded.w)
    ends = np.array([y.min(axis=0), y.max(axis=0)])
    is_atom = w @ (y == ends[:, None]) > max(settings.limit_share * w.sum(), 2 * w.max())
    # The more nearly y lies on a plane, the further the trend is followed.
    left = w @ fit_mean(rows, standardize, rows.basis(0)).residuals[:, 0] ** 2 / w.sum()
    margin = settings.margin / np.clip(
        left * (1 if mean.basis.is_linear else settings.curved_caution), settings.margin, 1
    )
    location = Surface.of(mean.basis, mean.coef, widened(mean.rows.box, margin - settings.margin))
    surfaces = (each._replace(turn=turn) for each in (location, log_scale))
    return *surfaces, noise, np.where(is_atom, ends, widened(y, margin)), is_atom


def _linked(rows: Training, standardize: Standardizer) -> Spread:
    return fit_spread(best_mean(rows, standardize))


def fit_numbers(rows: Training, model: IndexModel, most: int) -> tuple[IndexModel, Numbers]:
    standardize, y = Standardizer.of(rows), rows.sample.y
    ridge = partial(ridge_mean, standardize=standardize) if rows.sample.is_complete else None
    model, joint = choose(rows, model, most, partial(_linked, standardize=standardize), ridge)
    columns = []
    for j in range(y.shape[1]):
        own = replace(standardize, columns=slice(j, j + 1))
        first = joint if y.shape[1] == 1 else _linked(joint.mean.rows, own)
        columns.append(_finished(first, own, model))
    locations, log_scales, *arrays = map(list, zip(*columns, strict=True))
    noise, limits, is_atom = map(np.hstack, arrays)
    atoms = np.where(is_atom, [y.min(axis=0), y.max(axis=0)], [[-np.inf], [np.inf]])
    shape = noise_quantiles(noise, rows.unbounded.w)
    return model, Numbers(
        locations, log_scales, *shape, limits, atoms, standardize.centre, standardize.unit
    )
