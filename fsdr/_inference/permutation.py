"""Cook and Yin's (2001) permutation test that the dimension is at most q."""

import numpy as np

from .._core.typing import Array
from .._data import Dataset, Table, survey
from .._estimators.candidate import NEGLIGIBLE, CandidateEstimator

MAX_CELLS = 1 << 28  # of X with each row repeated by its weight: 2 GB
# Besag and Clifford's (1991) rule: stop once this many permutations reach the observed statistic.
ENOUGH_EXCEEDANCES = 15


def _next_eigenvalue(estimator: CandidateEstimator, data: Dataset, q: int) -> float:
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
    if data.n > data.n_rows and data.n * data.source.width > MAX_CELLS:
        raise ValueError(
            f"Permuting repeats each row by its weight, and {data.n:,.0f} rows are past the limit "
            f"of {MAX_CELLS:,} cells. Use method='cv' or 'ladle'."
        )
    whole, whitening = data.whole, data.whitening
    rows = np.arange(data.n_rows).repeat(whole.w.astype(np.intp))
    rest = (whole.Z @ vectors[:, q:] @ (whitening.root @ vectors[:, q:]).T)[rows]
    kept, y = whole.X[rows] - rest, whole.y[rows]
    kind = "labels" if data.is_labels else "numeric"
    observed, exceedances = _next_eigenvalue(estimator, data, q), 0
    for done in range(1, n_permutations + 1):
        shuffled = survey(Table(kept + rng.permutation(rest), y, None, kind), data.ddof)
        exceedances += _next_eigenvalue(estimator, shuffled, q) >= observed
        if exceedances == ENOUGH_EXCEEDANCES:
            return observed, exceedances / done
    return observed, (exceedances + 1) / (n_permutations + 1)
