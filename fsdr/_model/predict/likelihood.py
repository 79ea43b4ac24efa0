"""Fit a log-linear link to convergence, on the sample or on all the rows."""

from functools import partial
from typing import NamedTuple

from ..._core.typing import Array
from ..families.base import Family, Link
from ..settings import settings
from ..solver import Solution, Tile, fit_link
from .training import Training


class Fitted(NamedTuple):
    rows: Training
    solution: Solution
    loss: float  # an estimate for new rows

    @property
    def link(self) -> Link:
        return self.solution.link


def tile_for(link: Link, z: Array, y: Array, w: Array) -> Tile:
    return Tile(link.basis.at(z), link.family.encode(y), w)


def fitted(rows: Training, link: Link) -> Fitted:
    solution = fit_link(rows.tiled(partial(tile_for, link)), link)
    if rows.sample is not rows.unbounded and not rows.reads_all:
        loss = tile_for(link, rows.z, rows.sample.y, rows.unbounded.w).loss(solution.link)
        solution = solution._replace(loss=loss)
    return Fitted(rows, solution, solution.held_out_loss)


def best_link(rows: Training, family: Family, guess: Array | None) -> Fitted:
    """A linear link, unless a curved one beats it from a `guess` of its (k, n) values."""
    plane = fitted(rows, family.start(rows.basis(0)))
    most = min(family.most_terms(rows.q, rows.n), settings.final_coefficients / family.n_functions)
    if guess is None or not rows.q or most < 3 * rows.q + 8:
        return plane
    basis = rows.basis(1, int(most))
    coef = basis.mean_coef(basis.at(rows.z), guess.T, rows.sample.w).T
    curved = fitted(rows, family.start(basis).with_coef(coef))
    return curved if curved.loss < plane.loss - settings.least_gain else plane


def on_all_rows(found: Fitted) -> Link:
    rows = found.rows.on_all_rows()
    return fitted(rows, found.link).link if rows.reads_all else found.link
