"""Choose the dimension: test that y depends on X at all, then add directions while they pay."""

import numpy as np

from .._backend import kernels
from .._core.progress import Advance
from .._data.sources.table import block_rows
from .challenges import NOISY_ANGLE, best_fit
from .models import LeastSquares
from .newton import Fit
from .sample import Sample
from .search import Search
from .starts import random_directions

SIGN_FLIPS = 399
FLIP_LEVEL = 0.015
SPLIT_THRESHOLD = 2.81  # the normal quantile that gives the two halves a level of 0.005
# A direction must lower the charged loss by this much, and by this share of it besides: on many
# rows, the larger fit's extra bumps gain a little whatever the direction.
LEAST_GAIN, LEAST_SHARE = 3.0, 0.004
IDLE_ANGLE = 0.7  # a direction that may be off by this angle cannot be what lowered the loss


def _flip_test(search: Search, rng: np.random.Generator) -> bool:
    """Do features of y correlate with banks of features of X more than under random signs?"""
    Z, w = search.sample.Z, search.sample.w
    T = search.T[:, :4] if len(search.response.ranks) == 1 else search.T
    frequencies = np.concatenate([search.sample.columns, random_directions(Z, 96)])
    rank, m = Z.shape[1], len(frequencies)
    ends = [0, rank, 2 * rank]  # the banks: linear terms, each column's cosine, mixed cosines
    centre = kernels().wave_sums(Z, frequencies, w[:, None])[:m, 0] / w.sum()
    sums = np.zeros((1 + SIGN_FLIPS, T.shape[1] * (rank + m)))
    size = block_rows(T.shape[1] * m)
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
    statistics -= statistics.mean(axis=0)
    largest = (statistics / (statistics.std(axis=0) + 1e-300)).max(axis=1)
    return bool(np.mean(largest >= largest[0] - 1e-9) <= FLIP_LEVEL)


def _predicts(search: Search, fit: Fit, held: Sample) -> bool:
    assert isinstance(fit.model, LeastSquares)
    predicted = fit.basis.at(held.Z @ fit.B).values @ fit.model.coef
    observed = search.response.features(held.y) @ fit.model.whiten
    # Bounded, so that a few extreme rows do not swamp the standard error.
    squares = np.einsum("nk,nk->n", predicted, predicted)
    predicted /= np.sqrt(squares + np.median(squares) + 1e-300)[:, None]
    predicted, observed = (a - held.w @ a / held.n for a in (predicted, observed))
    agreement = held.w * np.einsum("nk,nk->n", predicted, observed)
    return bool(agreement.sum() > SPLIT_THRESHOLD * np.linalg.norm(agreement))


def _split_test(search: Search) -> bool:
    """Does a direction found on one half of the rows predict the other half?"""
    even, odd = (search.sample.part(slice(start, None, 2)) for start in (0, 1))
    nothing = np.empty((even.Z.shape[1], 0))
    return len(odd.w) > SPLIT_THRESHOLD**2 and any(
        _predicts(search, Search(learnt, search.response).rough_again(nothing, 1), held)
        for learnt, held in ((even, odd), (odd, even))
    )


def _gain(search: Search, smaller: Fit, larger: Fit) -> float:
    """How far one more direction lowers the loss, beyond what it must."""
    if smaller.model.is_saturated or LeastSquares in (type(smaller.model), type(larger.model)):
        smaller, larger = search.least_squares(smaller), search.least_squares(larger)
    gain = smaller.loss - larger.loss - LEAST_GAIN - LEAST_SHARE * abs(smaller.loss)
    return gain if larger.angle < IDLE_ANGLE else min(gain, 0)


def depends(search: Search, rng: np.random.Generator) -> bool:
    """Two tests that hold their level whatever a search does, as no in-sample loss could."""
    return _flip_test(search, rng) or _split_test(search)


def grow(search: Search, least: int, most: int, advance: Advance) -> tuple[Fit, list[float]]:
    """Add directions while they pay; return the fit, and the criterion from `least` onwards."""
    best = best_fit(search, least)
    criterion = [min(best.loss, -LEAST_GAIN)]
    advance(1)
    for q in range(least + 1, most + 1):
        fit = best_fit(search, q)
        gain = _gain(search, best, fit)
        if fit.loss < best.loss and fit.angle > NOISY_ANGLE and type(fit.model) is not LeastSquares:
            # The gain may only show that the smaller search had missed its best directions.
            reduced = search.polish(fit.model.fresh(), fit, q - 1)
            if reduced.loss < best.loss - LEAST_GAIN and type(best.model) is not LeastSquares:
                best, gain = reduced, _gain(search, reduced, fit)
        criterion.append(criterion[-1] - gain)
        advance(1)
        if gain <= 0:
            break
        best = fit
    return best, criterion
