"""A permutation test that y depends on some column, which allows for how many there are."""

import numpy as np

from ..._core.typing import Array
from ..rows.sample import Sample
from .passes import Passes, clipped, folded, unit_rows

DRAWS = 199
BATCH_CELLS, LARGEST_BATCH = 1 << 20, 50
ENOUGH = 10  # draws that beat the data, after which more would not change the verdict


def _statistics(passes: Passes, T: Array, w: Array) -> Array:
    """For each draw of y's features (draws, k, n): the evidence for a few columns, for very many,
    and for a few in y's other features or their own squares."""
    vectors = unit_rows((T * w).reshape(-1, len(w)))
    linear, even = passes.scores((clipped, vectors), (folded, vectors[:: T.shape[1]]))
    linear = np.square(linear, out=linear).reshape(len(T), T.shape[1], -1)
    dense = linear[:, 0].sum(axis=1)

    def sparse(squares: Array) -> Array:
        # Nearly the likelihood ratio of one active column, whose score has a variance of five.
        return np.log(np.exp(np.minimum(0.4 * squares, 60)).reshape(len(T), -1).sum(axis=1))

    others = np.logaddexp(sparse(linear), sparse(even * even))
    return np.column_stack([sparse(linear[:, 0]), np.log(dense + 1e-30), others]).astype(float)


def dependence_pvalue(
    passes: Passes, sample: Sample, T: Array, units: Array | None, rng: np.random.Generator
) -> float:
    """T holds (k, n) centred features of y. Whole units have their signs flipped at random."""
    n, w = len(sample.w), sample.w
    size = int(np.clip(BATCH_CELLS // (len(T) * max(passes.n_columns, n)), 1, LARGEST_BATCH))
    found, beaten = _statistics(passes, T[None], w), 0
    while len(found) <= DRAWS and beaten < ENOUGH:
        count = min(size, DRAWS + 1 - len(found))
        if units is None:
            draws = T[:, [rng.permutation(n) for _ in range(count)]].swapaxes(0, 1)
        else:
            draws = T * rng.choice([-1.0, 1.0], (count, 1, units.max() + 1))[:, :, units]
        found = np.concatenate([found, _statistics(passes, draws, w)])
        largest = ((found - found.mean(axis=0)) / (found.std(axis=0) + 1e-12)).max(axis=1)
        beaten = int((largest >= largest[0] - 1e-6).sum())
    return beaten / len(found)
