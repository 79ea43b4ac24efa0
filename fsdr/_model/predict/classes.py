"""Class probabilities: a softmax of smooth functions of the indices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._core.typing import Array
from ..._data.reading.response import Labels
from ..._data.sources.table import block_rows
from .. import IndexModel
from ..families.base import Link
from ..families.log_linear import LogLinear
from ..families.targets import class_scores
from ..settings import settings
from ..solver import Quadratic, Streamed, fit_link, loo_shifts
from ..terms.bumps import Basis
from .choice import Ridge, choose
from .likelihood import Fitted, best_link, fitted, on_all_rows, tile_for
from .surface import Distribution, Surface, averaged
from .training import Training

LEAST_LOGIT = -200.0  # so that no class is impossible


@dataclass(frozen=True)
class Classes(Distribution):
    functions: Surface
    contrasts: Array  # (k, classes)
    log_shares: Array

    def _probabilities(self, z: Array) -> Array:
        logits = self.contrasts.T @ self.functions(z).T + self.log_shares[:, None]
        logits -= logits.max(axis=0)
        odds = np.exp(np.maximum(logits, LEAST_LOGIT, out=logits), out=logits)
        return (odds / odds.sum(axis=0)).T

    def probabilities(self, z: Array, covariance: Array | None) -> Array:
        return averaged(self._probabilities, z, covariance)

    def log_probabilities(self, z: Array, covariance: Array | None) -> Array:
        return np.log(self.probabilities(z, covariance))

    def blocks(self, z: Array, covariance: Array | None) -> Iterator[tuple[slice, Array]]:
        """The same a few rows at a time, as many rows of many classes would not fit in memory."""
        size = block_rows(len(self.log_shares))
        for rows in (slice(start, start + size) for start in range(0, len(z) or 1, size)):
            yield (
                rows,
                self.probabilities(z[rows], None if covariance is None else covariance[rows]),
            )

    def most_likely(self, labels: Array, z: Array, covariance: Array | None) -> Array:
        blocks = self.blocks(z, covariance)
        return labels[np.concatenate([each.argmax(axis=1) for _, each in blocks])]


def _ridge(rows: Training, family: LogLinear) -> Ridge:
    rows = rows.on_columns(settings.final_coefficients // family.n_functions)
    start = family.start(rows.basis(0))
    start.strengths[:, 1] = 1
    tile = tile_for(start, rows.z, rows.sample.y, rows.sample.w)
    solution = fit_link(tile, start)
    values = solution.link.values(tile.terms) - loo_shifts(tile, solution)
    loss = float(tile.w @ family.derivatives(values, tile.y).loss)
    return Ridge(rows, solution.link.coef, values.T, solution.df, loss)


class _Sharpening(LogLinear):
    """Only its penalties are used. Where classes are separable, a free factor has no bound."""

    least_strengths = settings.sharpening_precision, settings.sharpening_precision


def _sharpened(found: Fitted, ridge: Ridge) -> Fitted:
    """Unless a curved link beats it: the ridge's own slopes times one factor, with new intercepts.

    Fitting every slope a second time would add as much noise again.
    """
    rows, link = found.rows, found.link.family.start(found.rows.basis(0))
    slopes = np.linalg.lstsq(link.basis.at(rows.held_out), ridge.held_out, rcond=None)[0].T
    (k, m), tile = slopes.shape, tile_for(link, rows.z, rows.sample.y, rows.sample.w)
    moves = np.vstack([np.eye(k * m)[::m], slopes.ravel()])  # each intercept, then the factor

    def moved(changes: Link) -> Link:
        return link.with_coef(slopes + (changes.coef @ moves).reshape(k, m))

    def quadratic_of(changes: Link) -> Quadratic:
        whole = tile.quadratic(moved(changes))
        gradient, hessian = moves @ whole.gradient.ravel(), moves @ whole.matrix @ moves.T
        return whole._replace(gradient=gradient[None], hessian=hessian[None])

    basis = replace(Basis.linear(k), group=np.arange(k + 1) // k)
    start = _Sharpening(np.ones((1, 1)), np.zeros(1)).start(basis)
    changes = fit_link(Streamed(quadratic_of), start)
    if not found.link.basis.is_linear and found.loss < changes.loss - settings.least_gain:
        return found
    return Fitted(rows, found.solution._replace(link=moved(changes.link)), changes.loss + 1)


def _with_own_intercepts(found: Fitted, family: LogLinear) -> Fitted:
    """Give each of many classes its share, which a few contrasts cannot, by iterative scaling."""
    rows, sample = found.rows, found.rows.sample
    totals = np.bincount(sample.y, sample.w)
    for _ in range(settings.scaling_rounds):
        surface = Surface.of(found.link.basis, found.link.coef, rows.box)
        blocks = Classes(surface, family.contrasts.T, family.log_shares).blocks(rows.z, None)
        expected = sum(sample.w[part] @ probabilities for part, probabilities in blocks)
        family = replace(family, log_shares=family.log_shares + np.log(totals / expected))
        found = fitted(rows, replace(found.link, family=family))
    return found


def fit_classes(rows: Training, model: IndexModel, most: int) -> tuple[IndexModel, Classes]:
    sample, codes = rows.sample, rows.sample.reading.class_codes
    totals, count = np.bincount(sample.y, sample.w), sample.y.max() + 1
    scores = class_scores(
        sample.y, sample.w, sample.Z, np.random.default_rng(0), settings.final_contrasts
    )
    # Under equal shares, so that the penalties shrink no class more than another.
    contrasts = LogLinear.parts(scores, np.ones(count))[0]
    family = LogLinear(contrasts, np.log(totals / totals.sum()))
    searched, guess = model.link, None
    if not searched.basis.is_linear:
        assert isinstance(searched.family, LogLinear)
        turn = contrasts.T @ searched.family.contrasts / count
        guess = turn @ searched(model.fit.indices(sample))
    link = partial(best_link, family=family, guess=guess)
    model, best = choose(rows, model, most, link, partial(_ridge, family=family), _sharpened)
    if family.n_functions < count - 1:
        best = _with_own_intercepts(best, family)
    final = on_all_rows(best)
    assert codes is not None and isinstance(final.family, LogLinear)
    assert isinstance(rows.data.response, Labels)
    # A class that the sample missed is as likely everywhere.
    totals, is_seen = rows.data.response.totals, codes >= 0
    return model, Classes(
        Surface.of(final.basis, final.coef, best.rows.box),
        family.contrasts[codes].T * is_seen,
        np.where(is_seen, final.family.log_shares[codes], np.log(totals / totals.sum())),
    )
