"""Fit a log-linear link to convergence, on the sample or on all the rows."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import Array
from .. import settings
from ..families.base import Family, Link, charge
from .training import Training

MOST_STEPS = 25
SURE = 6.0  # a start with larger logits could be so wrong that Newton steps lose their way
LENGTHS = 1, 0.3, 0.1, 0.01
MOST_COEFFICIENTS = 700  # a step costs their cube
LEAST_STRENGTH = 1e-3  # keeps the logits finite where the classes are separable


class Fitted(NamedTuple):
    rows: Training
    link: Link
    hessian: Array
    df: float
    loss: float  # an estimate for new rows


def derivative_sums(link: Link, z: Array, y: Array, w: Array) -> tuple[Any, ...]:
    terms, family = link.basis.at(z), link.family
    found = family.derivatives(link.coef @ terms.T, family.encode(y))
    return w @ found.loss, (found.score * w) @ terms, found.hessian(terms, w)


def _objective(link: Link, loss: float) -> float:
    pulls = link.basis.penalty(link.strengths) @ link.coef[:, :, None]
    return loss + float(np.vdot(pulls, link.coef)) / 2


def fit_link(rows: Training, link: Link) -> Fitted:
    """Newton steps from `link`. Once they are short, each also updates the penalties."""
    loss, gradient, hessian = rows.sum(partial(derivative_sums, link), len(link.basis))
    earlier = np.inf  # the degrees of freedom before the last such update
    for _ in range(MOST_STEPS):
        step, covariances, size = link.newton_step(hessian, gradient)
        moved = replace(link, coef=link.coef + step)
        strengths, dfs = moved.next_strengths(covariances, LEAST_STRENGTH)
        df = dfs.sum()
        if size < 0.3 + 0.1 * df and abs(df - earlier) < 0.1 + 0.03 * df:
            link, loss = moved, loss + np.vdot(step, np.tensordot(hessian, step) / 2 - gradient)
            break
        for length in LENGTHS:
            trial = replace(link, coef=link.coef + length * step)
            sums = rows.sum(partial(derivative_sums, trial), len(link.basis))
            if _objective(trial, sums[0]) <= _objective(link, loss) + 1e-6:
                break
        else:
            break
        link, (loss, gradient, hessian) = trial, sums
        if length == 1 and size < 5 + 0.1 * abs(loss):
            link, earlier = replace(link, strengths=strengths), df
    if rows.sample is not rows.unbounded and not rows.reads_all:
        found = link.family.derivatives(link(rows.z), link.family.encode(rows.sample.y))
        loss = rows.unbounded.w @ found.loss
    return Fitted(rows, link, hessian, df, loss + charge(df, rows.n))


def best_link(rows: Training, family: Family, guess: Array | None) -> Fitted:
    """A linear link, unless a curved one beats it from a `guess` of its (k, n) values."""
    plane = fit_link(rows, family.start(rows.basis(0)))
    most = min(family.most_terms(rows.q, rows.n), MOST_COEFFICIENTS / family.n_functions)
    if guess is None or not rows.q or most < 3 * rows.q + 8:
        return plane
    start = family.start(basis := rows.basis(1, int(most)))
    coef = basis.mean_coef(basis.at(rows.z), np.clip(guess.T, -SURE, SURE), rows.sample.w).T
    curved = fit_link(rows, replace(start, coef=coef))
    return curved if curved.loss < plane.loss - settings.LEAST_GAIN else plane


def on_all_rows(fitted: Fitted) -> Link:
    rows = fitted.rows.on_all_rows()
    return fit_link(rows, fitted.link).link if rows.reads_all else fitted.link
