"""Class probabilities: a softmax of smooth functions of the indices."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._core.typing import Array
from .._data.response import Labels
from .._data.sources.table import block_rows
from .._index_model import IndexModel
from .._index_model.families.log_linear import LogLinear
from .._index_model.smoother import inverse_root
from .choice import Ridge, choose
from .likelihood import MOST_COEFFICIENTS, Fitted, best_link, fit_link, on_all_rows
from .surface import Distribution, Surface, averaged
from .training import Training

MOST_CONTRASTS = 30  # with more classes, the search's few contrasts are kept
ZOOM = 2.0
SCALING_ROUNDS = 4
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


def _held_out(fitted: Fitted) -> tuple[Array, float]:
    """The functions' values (n, k) at each row, were it left out, and the loss at them."""
    link, sample, (k, m) = fitted.link, fitted.rows.sample, fitted.link.coef.shape
    terms, y = link.basis.at(fitted.rows.z), link.family.encode(sample.y)
    values, hessian, each = link.coef @ terms.T, fitted.hessian.copy(), np.arange(k)
    found = link.family.derivatives(values, y)
    hessian[each, :, each] += link.basis.penalty(link.strengths)
    root = inverse_root(hessian.reshape(k * m, k * m))
    covariance, variances = (root.T @ root).reshape(k, m, k, m), np.empty((len(terms), k, k))
    for a in range(k):
        spread = terms @ covariance[a, :, : a + 1].reshape(m, -1)
        products = np.einsum("nbm,nm->nb", spread.reshape(len(terms), -1, m), terms)
        variances[:, a, : a + 1] = variances[:, : a + 1, a] = products * sample.w[:, None]
    kept = np.eye(k) - 0.99 * variances @ found.information.T
    values = values - np.linalg.solve(kept, variances @ found.score.T[:, :, None])[:, :, 0].T
    return values.T, float(sample.w @ link.family.derivatives(values, y).loss)


def _ridge(rows: Training, family: LogLinear) -> Ridge:
    rows = rows.on_columns(MOST_COEFFICIENTS // family.n_functions)
    start = family.start(rows.basis(0))
    start.strengths[:, 1] = 1
    fitted = fit_link(rows, start)
    values, loss = _held_out(fitted)
    return Ridge(rows, fitted.link.coef, values, fitted.df, loss)


def _with_own_intercepts(fitted: Fitted, family: LogLinear) -> Fitted:
    """Give each of many classes its share, which a few contrasts cannot, by iterative scaling."""
    rows, sample = fitted.rows, fitted.rows.sample
    totals = np.bincount(sample.y, sample.w)
    for _ in range(SCALING_ROUNDS):
        surface = Surface.of(fitted.link.basis, fitted.link.coef, rows.box)
        blocks = Classes(surface, family.contrasts.T, family.log_shares).blocks(rows.z, None)
        expected = sum(sample.w[part] @ probabilities for part, probabilities in blocks)
        family = replace(family, log_shares=family.log_shares + np.log(totals / expected))
        fitted = fit_link(rows, replace(fitted.link, family=family))
    return fitted


def fit_classes(rows: Training, model: IndexModel, most: int) -> tuple[IndexModel, Classes]:
    family, codes = model.link.family, rows.sample.reading.class_codes
    assert isinstance(family, LogLinear) and codes is not None
    count = len(family.log_shares)
    if count <= MOST_CONTRASTS + 1:  # all of them, and of one length: no class is shrunk more
        contrasts = np.linalg.qr(np.eye(count) - 1 / count)[0][:, :-1]
        family = replace(family, contrasts=contrasts * np.sqrt(count))
    link = partial(best_link, family=family, zoom=ZOOM)
    model, best = choose(rows, model, most, link, partial(_ridge, family=family))
    if family.n_functions < count - 1:
        best = _with_own_intercepts(best, family)
    final = on_all_rows(best)
    assert isinstance(final.family, LogLinear) and isinstance(rows.data.response, Labels)
    # A class that the sample missed is as likely everywhere.
    totals, is_seen = rows.data.response.totals, codes >= 0
    return model, Classes(
        Surface.of(final.basis, final.coef, best.rows.box),
        family.contrasts[codes].T * is_seen,
        np.where(is_seen, final.family.log_shares[codes], np.log(totals / totals.sum())),
    )
