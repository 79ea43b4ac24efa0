"""Ridge regression on all the columns, which carries the loadings that are many and faint.

Each fold runs Lanczos's iteration on its rows' kernel, at two passes a step for all folds and all
penalties together. A row's value comes from the fold that left it out, so it is honest.
"""

from typing import NamedTuple

import numpy as np

from ..._core.typing import Array
from ..settings import settings
from .passes import Passes

# A fold's fit loses the rows that it leaves out, but each fold takes vectors as long as X's sides.
FOLDS, FOLD_CELLS = (5, 10, 20), 1 << 19
MOST_STEPS = 40
_PENALTIES = 2.0 ** np.arange(-30, 4)  # against the largest eigenvalue


class Ridge(NamedTuple):
    coef: Array  # (p,) in the data's units
    held_out: Array  # (n,)
    gain: float  # in log-likelihood


def _folds(units: Array | None, n: int, p: int, is_fine: bool) -> Array:
    """A fold for each row. Units stay whole, unless they are too few."""
    codes = np.arange(n) if units is None else np.unique(units, return_inverse=True)[1]
    count = np.clip(FOLD_CELLS // max(p, MOST_STEPS * n // 2), FOLDS[0], FOLDS[1 + is_fine])
    return (codes if codes.max() >= FOLDS[0] - 1 else np.arange(n)) % count


def _averaged(
    tridiagonal: Array, images: Array, target: Array, w: Array, folds: Array, n: float
) -> tuple[Array, Array, float]:
    """Over the penalties, by their held-out likelihood: coefficients of the Lanczos vectors,
    held-out values and the best gain."""
    values, vectors = np.linalg.eigh(tridiagonal)
    penalties = _PENALTIES * values.max() + 1e-300
    paths = vectors @ (vectors[:, 0, :, None] / (np.abs(values)[:, :, None] + penalties))
    errors = np.zeros(len(penalties))
    for fold, path in enumerate(paths):
        rows = np.flatnonzero(folds == fold)
        errors += w[rows] @ np.square(target[rows, None] - images[rows] @ path)
    gains = n / 2 * np.log(w @ target**2 / (errors + 1e-300))
    odds = np.exp(gains - gains.max())
    path = paths @ odds / odds.sum()
    return path, np.einsum("nm,nm->n", images, path[folds]), gains.max()


def _fit_folds(
    passes: Passes, target: Array, w: Array, folds: Array, n: float, variances: Array
) -> tuple[Array, Array, float]:
    """Under prior variances of the standardised loadings: each fold's loadings, the held-out
    values and their gain."""
    count, rows = folds.max() + 1, np.arange(len(w))
    roots = np.sqrt(w / w.sum()) * (folds != np.arange(count)[:, None])
    basis = (roots / np.linalg.norm(roots, axis=1, keepdims=True))[None]  # takes out the mean

    def orthogonalised(vectors: Array, done: int) -> Array:
        known = basis[:done].transpose(1, 0, 2)
        for _ in range(2):
            vectors = vectors - ((known @ vectors[:, :, None]).transpose(0, 2, 1) @ known)[:, 0]
        return vectors

    vectors = orthogonalised(roots * target, 1)
    sizes = lengths = np.linalg.norm(vectors, axis=1)
    tridiagonal, images = np.zeros((count, MOST_STEPS, MOST_STEPS)), np.empty((len(w), MOST_STEPS))
    gains, least = [0.0], 1e-12 * sizes.max()
    for m in range(1, MOST_STEPS + 1):
        if m == len(basis):
            basis = np.concatenate([basis, np.empty((8, count, len(w)))])
        basis[m] = vectors / np.where(lengths > least, lengths, np.inf)[:, None]
        coef = passes.cross(basis[m] * roots)
        coef *= variances
        coef *= passes.inverse_scale
        image = passes.times(coef.T).T
        image -= (image * basis[0] ** 2).sum(axis=1, keepdims=True)
        images[:, m - 1], vectors = image[folds, rows] * sizes[folds], image * roots
        tridiagonal[:, m - 1, m - 1] = np.einsum("fn,fn->f", vectors, basis[m])
        if m > 1:
            tridiagonal[:, m - 1, m - 2] = lengths
        path, held_out, gain = _averaged(tridiagonal[:, :m, :m], images[:, :m], target, w, folds, n)
        gains.append(gain)
        earlier = gains[: max(m - settings.ridge_patience + 1, 0)]
        if earlier and gain < max(earlier) + 0.5 + 0.002 * gain:
            break
        vectors = orthogonalised(vectors, m + 1)
        lengths, least = np.linalg.norm(vectors, axis=1), 1e-10 * tridiagonal.max()
    dual = np.einsum("mfn,fm->fn", basis[1 : m + 1], path * sizes[:, None]) * roots
    return passes.cross(dual) * variances, held_out, gain


def fit_ridge(
    passes: Passes, target: Array, w: Array, n: float, units: Array | None, stages: int = 1
) -> Ridge | None:
    """The weighted fit, averaged over the folds. None if it predicts nothing of n observations.

    Each stage takes its prior variances from the last one's loadings, and so is sparser.
    """
    target, n = target - w @ target / w.sum(), min(n, w.sum() ** 2 / (w @ w))
    folds = _folds(units, len(w), passes.n_columns, stages > 1)
    variances = passes.prior_variances
    coefs, values, gains = list[Array](), list[Array](), list[float]()
    while target.any() and len(gains) < stages:
        coef, held_out, gain = _fit_folds(passes, target, w, folds, n, variances)
        if gain < settings.ridge_gain:
            break
        coefs, values, gains = [*coefs, coef.mean(axis=0)], [*values, held_out], [*gains, gain]
        if gain < max(gains) - settings.stage_noise / 2:
            break
        variances = np.abs(coef / np.abs(coef).max(), out=coef)
        variances **= settings.sharpening
    if not gains:
        return None
    odds = np.exp((gains - np.max(gains)) / settings.stage_noise)
    odds /= odds.sum()
    coef = odds @ coefs * passes.inverse_scale
    # The folds measured from the mean under these weights, and new rows will from the data's.
    shift = w @ passes.times(coef[:, None])[:, 0] / w.sum()
    return Ridge(coef, odds @ values + shift, max(gains))
