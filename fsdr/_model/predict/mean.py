"""Fit the mean of a numeric response on its own scale, and hold out each row's residual."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.typing import Array
from ..families.base import Link
from ..families.least_squares import SeparateSquares, in_own_units
from ..rows.outliers import Bounds
from ..settings import settings
from ..solver import Squares, fit_link, loo_shifts
from ..terms.bumps import Basis
from ..terms.products import gram, inverse_root
from .choice import Ridge
from .surface import Surface
from .training import Training


@dataclass(frozen=True)
class Standardizer:
    """From y to standardised targets, and weights that follow the noise. It holds no rows."""

    bounds: Bounds
    centre: Array
    unit: Array
    columns: slice | None = None  # if not all
    log_scale: Surface | None = None
    typical: Array | float = 1.0  # variance of the noise

    @classmethod
    def of(cls, rows: Training) -> "Standardizer":
        bounds = Bounds.around(rows.sample.y[:, :0], rows.sample.y)
        y, w = cls(bounds, np.zeros(1), np.ones(1))(rows.z, rows.sample.y, rows.unbounded.w)
        centre = w @ y / w.sum()
        return cls(bounds, centre, np.sqrt(w @ (y - centre) ** 2 / w.sum()) + 1e-150)

    def following(self, log_scale: Surface, rows: Training) -> "Standardizer":
        typical = rows.sample.w @ np.exp(2 * log_scale(rows.z)) / rows.sample.n
        return replace(self, log_scale=log_scale, typical=typical)

    def __call__(self, z: Array, y: Array, w: Array) -> tuple[Array, Array]:
        y, _, discount = self.bounds.apply(y, y)
        w = w if discount is None else w * discount
        if self.log_scale is not None:
            variance = np.exp(2 * self.log_scale(z)[:, 0]) / self.typical
            w = w * (1 + settings.tempering) / (variance + settings.tempering)
        return ((y - self.centre) / self.unit)[:, self.columns or slice(None)], w

    def tile(self, basis: Basis, z: Array, y: Array, w: Array) -> Squares:
        y, w = self(z, y, w)
        return Squares(basis.at(z), np.ascontiguousarray(y.T), w)


class Mean(NamedTuple):
    rows: Training
    link: Link
    df: float
    residuals: Array  # (n, k) of the sample, held out
    loss: float

    @property
    def basis(self) -> Basis:
        return self.link.basis

    @property
    def coef(self) -> Array:
        return in_own_units(self.link)


def _fold_residuals(terms: Array, penalty: Array, y: Array, w: Array, folds: Array) -> Array:
    """Each row's residual under a fit to the other folds."""
    squares, cross, residuals = gram(terms, terms, w) + penalty, y * w @ terms, np.empty(len(y))
    squares.flat[:: len(squares) + 1] *= 1 + 1e-9  # against rounding in the differences
    for rows in (folds == fold for fold in np.unique(folds)):
        own = terms[rows]
        root = inverse_root(squares - gram(own, own, w[rows]))
        residuals[rows] = y[rows] - own @ (root @ (cross - y[rows] * w[rows] @ own) @ root)
    return residuals


def _unit_residuals(rows: Training, link: Link, tile: Squares) -> Array:
    """The residuals, were each row's whole unit left out of the link and of the directions."""
    assert rows.units is not None
    X, w, residuals = rows.sample.X, tile.w, np.empty(tile.y.shape)
    folds = rows.units % settings.unit_folds
    terms = np.asarray(link.basis.at(rows.for_new_units(folds)))
    link = link.with_coef(in_own_units(link))
    for j, (y, coef) in enumerate(zip(tile.y, link.coef, strict=True)):
        design, penalty = terms, link.basis.penalty(link.strengths[j])
        if np.isfinite(rows.box).all() and rows.q:  # to first order, loadings are more terms
            design = np.hstack([terms, *(X * slope[:, None] for slope in link.slopes(terms, j))])
            noise, more = w @ (y - terms @ coef) ** 2 / w.sum() + 1e-9, X.shape[1] * rows.q
            ridge = np.repeat([0, noise * X.shape[1]], [len(coef), more])
            penalty = np.pad(penalty, (0, more)) + np.diag(ridge)
        residuals[j] = _fold_residuals(design, penalty, y, w, folds)
    return residuals.T


def fit_mean(
    rows: Training, standardize: Standardizer, basis: Basis, earlier: Mean | None = None
) -> Mean:
    sample, tile_of = rows.sample, partial(standardize.tile, basis)
    tile = tile_of(rows.z, sample.y, sample.w)
    start = SeparateSquares.start_for(len(tile.y), basis)
    start = replace(start, strengths=earlier.link.strengths) if earlier else start
    solution = fit_link(rows.tiled(tile_of) if rows.reads_all else tile, start)
    if rows.reads_all:  # each row is then one of all the rows
        tile.w = tile.w / sample.w * rows.n / rows.data.n_rows
    if rows.units is None:
        whitened = tile.derivatives(solution.link).score + loo_shifts(tile, solution)
        residuals = in_own_units(solution.link.with_coef(whitened)).T
    else:
        residuals = _unit_residuals(rows, solution.link, tile)
    w = replace(standardize, log_scale=None)(rows.z, sample.y, rows.unbounded.w)[1]
    loss = w.sum() / 2 * np.log(w @ residuals**2 / w.sum() + 1e-300).sum()
    return Mean(rows, solution.link, solution.df, residuals, loss)


def best_mean(rows: Training, standardize: Standardizer) -> Mean:
    """A plane, or a curved surface if that earns its place."""
    plane = fit_mean(rows, standardize, rows.basis(0))
    if not rows.q:
        return plane
    if rows.sample.outlying.count:  # they may only be the tails of a straight line
        free = fit_mean(rows.unclamped(), standardize, plane.basis)
        plane = free if free.loss < plane.loss else plane
    curved = fit_mean(rows, standardize, rows.basis(1))
    return curved if curved.loss < plane.loss - settings.least_gain else plane


def ridge_mean(rows: Training, standardize: Standardizer) -> Ridge:
    rows = rows.on_columns(settings.ridge_columns)
    mean = fit_mean(rows, standardize, rows.basis(0))
    y = standardize(rows.z, rows.sample.y, rows.sample.w)[0]
    return Ridge(rows, mean.coef, y - mean.residuals, mean.df, mean.loss)
