"""Fit the mean of a numeric response on its own scale, and hold out each row's residual."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import Array
from .. import settings
from ..rows.outliers import Bounds
from ..terms.bumps import FIRST_STRENGTHS, Basis
from .choice import Ridge
from .least_squares import Solution, Squares, fold_residuals, solve
from .surface import Surface
from .training import Training

FOLDS = 10  # of whole units, where rows are not independent
RIDGE_COLUMNS = 1_000  # a fit costs their cube
# A row's weight is inverse to its variance plus this many typical ones, because the squared error
# counts every row alike.
TEMPERING = 3.0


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
            w = w * (1 + TEMPERING) / (variance + TEMPERING)
        return ((y - self.centre) / self.unit)[:, self.columns or slice(None)], w

    def sums(self, basis: Basis, z: Array, y: Array, w: Array) -> tuple[Any, ...]:
        return Squares.sums(basis.at(z), *self(z, y, w), w.sum())


class Mean(NamedTuple):
    rows: Training
    basis: Basis
    solutions: list[Solution]
    residuals: Array  # (n, k) of the sample, held out
    loss: float

    @property
    def coef(self) -> Array:
        return np.array([each.coef for each in self.solutions])

    @property
    def df(self) -> float:
        return sum(each.df for each in self.solutions)


def _unit_residuals(
    rows: Training, basis: Basis, terms: Array, solutions: list[Solution], y: Array, w: Array
) -> Array:
    """The residuals, were each row's whole unit left out of the link and of the directions."""
    assert rows.units is not None
    X, residuals = rows.sample.X, np.empty(y.shape)
    for j, (coef, _, strengths, _) in enumerate(solutions):
        design, penalty = terms, basis.penalty(strengths)
        if np.isfinite(rows.box).all():  # to first order, a direction's loadings are more terms
            slopes = basis.slopes(terms, coef[None])[:, 0]
            design = np.hstack([terms, *(X * slope[:, None] for slope in slopes)])
            noise = w @ (y[:, j] - terms @ coef) ** 2 / w.sum() + 1e-9
            ridge = np.repeat([0, noise * X.shape[1]], [len(basis), rows.B.size])
            penalty = np.pad(penalty, (0, rows.B.size)) + np.diag(ridge)
        residuals[:, j] = fold_residuals(design, penalty, y[:, j], w, rows.units % FOLDS)
    return residuals


def fit_mean(
    rows: Training, standardize: Standardizer, basis: Basis, start: Mean | None = None
) -> Mean:
    sample, terms = rows.sample, basis.at(rows.z)
    y, w = standardize(rows.z, sample.y, sample.w)
    if rows.reads_all:
        squares = Squares(*rows.sum(partial(standardize.sums, basis), len(basis)))
        w = w / sample.w * rows.n / rows.data.n_rows  # each row is then one of all the rows
    else:
        squares = Squares(*Squares.sums(terms, y, w, rows.n))
    strengths = [each.strengths for each in start.solutions] if start else None
    solutions = [
        solve(basis, squares, j, strengths[j] if strengths else FIRST_STRENGTHS)
        for j in range(y.shape[1])
    ]
    fitted = np.transpose([terms @ each.coef for each in solutions])
    residuals = (y - fitted) / (1 - np.transpose([each.leverages(terms, w) for each in solutions]))
    if rows.units is not None:
        residuals = _unit_residuals(rows, basis, terms, solutions, y, w)
    w = replace(standardize, log_scale=None)(rows.z, sample.y, rows.unbounded.w)[1]
    loss = w.sum() / 2 * np.log(w @ residuals**2 / w.sum() + 1e-300).sum()
    return Mean(rows, basis, solutions, residuals, loss)


def best_mean(rows: Training, standardize: Standardizer) -> Mean:
    """A plane, or a curved surface if that earns its place."""
    plane = fit_mean(rows, standardize, rows.basis(0))
    if not rows.q:
        return plane
    if rows.sample.outlying.count:  # they may only be the tails of a straight line
        free = fit_mean(rows.unclamped(), standardize, plane.basis)
        plane = free if free.loss < plane.loss else plane
    curved = fit_mean(rows, standardize, rows.basis(1))
    return curved if curved.loss < plane.loss - settings.LEAST_GAIN else plane


def ridge_mean(rows: Training, standardize: Standardizer) -> Ridge:
    rows = rows.on_columns(RIDGE_COLUMNS)
    mean = fit_mean(rows, standardize, rows.basis(0))
    y = standardize(rows.z, rows.sample.y, rows.sample.w)[0]
    return Ridge(rows, mean.coef, y - mean.residuals, mean.df, mean.loss)
