"""Choose the dimension: test that y depends on X at all, then add directions while they pay."""

import numpy as np

from ..._backend import kernels
from ..._data.table import block_rows
from ..._progress import Advance
from ..._typing import Array
from ._models import LeastSquares
from ._newton import Fit
from ._search import Search
from ._starts import random_directions

SIGN_FLIPS = 399
FLIP_LEVEL = 0.015
SPLIT_THRESHOLD = 2.81  # the normal quantile that gives the two halves a level of 0.005


def _flip_test(search: Search, rng: np.random.Generator) -> bool:
    """Do features of y correlate with banks of features of X more than under random signs?"""
    Z, w, whitening = search.sample.Z, search.sample.w, search.sample.whitening
    T = search.T[:, :4] if len(search.response.ranks) == 1 else search.T
    columns = whitening.root[whitening.kept] / whitening.scale[whitening.kept, None]
    frequencies = np.concatenate([columns, random_directions(Z, 96)])
    rank, m = Z.shape[1], len(frequencies)
    ends = [0, rank, 2 * rank]  # the banks: linear terms, each column's cosine, mixed cosines
    centre = kernels().wave_sums(Z, frequencies, w[:, None])[:m, 0] / w.sum()
    sums, size = np.zeros((1 + SIGN_FLIPS, T.shape[1] * (rank + m))), block_rows(T.size // len(T) * m)
    for start in range(0, len(Z), size):
        rows = slice(start, start + size)
        banks = np.column_stack([Z[rows], kernels().waves(Z[rows], frequencies)[:, :m] - centre])
        products = (T[rows] * w[rows, None])[:, :, None] * banks[:, None]
        signs = rng.integers(2, size=(len(sums), len(banks)), dtype=np.int8) * 2.0 - 1
        signs[0] = 1
        sums += signs @ products.reshape(len(banks), -1)
    power = np.add.reduceat(sums.reshape(len(sums), T.shape[1], -1) ** 2, ends, axis=2)
    # The cube root makes these sums of squares nearly normal, and so comparable.
    statistics = np.cbrt(np.column_stack([power[:, 0], power.sum(axis=1)]))
    largest = ((statistics - statistics.mean(axis=0)) / (statistics.std(axis=0) + 1e-300)).max(axis=1)
    return bool(np.mean(largest >= largest[0] - 1e-9) <= FLIP_LEVEL)


def _split_test(search: Search) -> bool:
    """Does a direction found on one half of the rows predict the other half?"""
    halves = [search.sample.part(slice(start, None, 2)) for start in (0, 1)]
    for learnt, held in (halves, halves[::-1]):
        fit = Search(learnt, search.response).rough(1)
        assert isinstance(fit.model, LeastSquares)
        predicted = fit.basis.at(held.Z @ fit.B).values @ fit.model.coef
        observed = search.response.features(held.y) @ fit.model.whiten
        predicted, observed = (a - held.w @ a / held.n for a in (predicted, observed))
        agreement = held.w * np.einsum("nk,nk->n", predicted, observed)
        if agreement.sum() > SPLIT_THRESHOLD * np.linalg.norm(agreement):
            return True
    return False


def _charged_loss(fit: Fit, n: float) -> float:
    rank, q = fit.B.shape
    return fit.loss + 0.35 * np.log(n) * q * (rank - q)


def choose_dimension(
    search: Search, most: int, rng: np.random.Generator, advance: Advance
) -> tuple[Fit | None, Array]:
    """The chosen fit, or None for dimension 0, and the criterion for each dimension tried."""
    # The two tests hold their level whatever the search does, which no in-sample loss could.
    if not (_flip_test(search, rng) or _split_test(search)):
        return None, np.zeros(1)
    best, criterion = None, [0.0]
    for q in range(1, most + 1):
        fit = search.fit(q)
        criterion.append(_charged_loss(fit, search.sample.n))
        advance(1)
        if best is not None and criterion[-1] >= criterion[-2]:
            break
        best = fit
    return best, np.array(criterion)
