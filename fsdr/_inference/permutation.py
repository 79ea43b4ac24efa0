"""Permutations that keep units whole, and Cook and Yin's (2001) test of the dimension."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._core.typing import Array
from .._data import Dataset, survey
from .._data.reading.rows import Rows
from .._data.sources.table import Held
from .._estimators.candidate import NEGLIGIBLE, CandidateEstimator
from .resampling import evenly_spaced

MAX_CELLS = 1 << 28  # of X with each row repeated by its count: 2 GB
# Besag and Clifford's (1991) rule: stop once this many permutations reach the observed statistic.
ENOUGH_EXCEEDANCES = 15

# A generator -> for each row, the row whose values it takes.
Shuffle = Callable[[np.random.Generator], Array]


def exchange_units(units: Array, strata: Array | None, rng: np.random.Generator) -> Array:
    """Give each unit the rows of another in its stratum, over again if it needs more of them.

    `units` numbers each row's unit from 0, and `strata` has an entry for each unit.
    """
    sizes, order = np.bincount(units), units.argsort(kind="stable")
    starts, strata = sizes.cumsum() - sizes, np.zeros(len(sizes)) if strata is None else strata
    donors = np.lexsort([rng.random(len(sizes)), strata])[strata.argsort().argsort()][units]
    return order[starts[donors] + (order.argsort() - starts[units]) % sizes[donors]]


def _permute(n: int, rng: np.random.Generator) -> Array:
    return rng.permutation(n)


def _rotate(n: int, rng: np.random.Generator) -> Array:
    return np.roll(np.arange(n), rng.integers(n))


def dataset_like(data: Dataset, X: Array, y: Array, w: Array, units: Array | None) -> Dataset:
    """Shuffled rows, whose design is already known."""
    groups = None if units is None else units.astype(np.uint64)
    source = Held(Rows(X, y, w, np.arange(len(w)), groups), data.response.kind)
    return survey(source, data.ddof, "sampling" if np.ptp(w) else "counts", "independent")


def has_sampling_weights(data: Dataset) -> bool:
    values = data.design.weights.totals.values
    return data.design.weight_kind == "sampling" and not (values and len(values) == 1)


def _observations(data: Dataset) -> Array:
    """The row of each observation."""
    if has_sampling_weights(data):
        raise ValueError(
            "Rows with unequal sampling weights are not exchangeable, so a permutation test would "
            "not hold its level. Use method='cv', or weight_kind='counts' if they are counts."
        )
    if data.design.weight_kind != "counts":
        return np.arange(data.n_rows)
    if data.n > data.n_rows and data.n * data.source.width > MAX_CELLS:
        raise ValueError(
            f"Permuting repeats each row by its count, and {data.n:,.0f} rows are past the limit "
            f"of {MAX_CELLS:,} cells. Use method='cv' or 'ladle'."
        )
    return evenly_spaced(data.whole.w, round(data.n))


def _exact_shuffle(data: Dataset, rows: Array) -> Shuffle:
    """One that leaves the distribution of the rows as it was, if y is independent of X."""
    if data.design.unit_kind == "runs":
        return partial(_rotate, len(rows))
    if data.whole.units_with_copies is None:
        return partial(_permute, len(rows))
    units = np.unique(data.design.unit_codes[rows], return_inverse=True)[1]
    sizes = np.bincount(units)
    if (np.bincount(sizes)[sizes] > 1)[units].mean() < 0.5:
        raise ValueError(
            "A permutation test exchanges groups of equal size, and most rows are in a group "
            "whose size no other has. Use method='cv'."
        )
    return partial(exchange_units, units, sizes)


def _next_size(estimator: CandidateEstimator, data: Dataset, q: int) -> float:
    sizes = estimator.sizes(data)
    return float(sizes[q]) if q < len(sizes) and sizes[q] > NEGLIGIBLE * sizes[0] else 0.0


def permutation_test(
    estimator: CandidateEstimator,
    data: Dataset,
    vectors: Array,
    q: int,
    n_permutations: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """The statistic and p-value, from shuffling all but the first q projections against y."""
    whole, rows = data.whole, _observations(data)
    shuffle = _exact_shuffle(data, rows)
    rest = (whole.Z @ vectors[:, q:] @ (data.whitening.root @ vectors[:, q:]).T)[rows]
    kept, y, w = whole.X[rows] - rest, whole.y[rows], np.ones(len(rows))
    observed = _next_size(estimator, dataset_like(data, whole.X[rows], y, w, None), q)
    exceedances = 0
    for done in range(1, n_permutations + 1):
        shuffled = dataset_like(data, kept + rest[shuffle(rng)], y, w, None)
        exceedances += _next_size(estimator, shuffled, q) >= observed * (1 - 1e-9)  # ties count
        if exceedances == ENOUGH_EXCEEDANCES:
            return observed, exceedances / done
    return observed, (exceedances + 1) / (n_permutations + 1)
