"""Score every column of a wide table, to choose those that a working table should hold."""

import numpy as np

from ..._core.typing import Array
from ..settings import settings
from .passes import WAVES, Passes, clipped, folded, unit_rows
from .working import Working

PAIRED_CELLS = 1 << 21  # of the columns among which every product is scored


def best(scores: Array, count: int) -> Array:
    """The positions of the highest positive scores, in order."""
    top = np.argpartition(-scores, min(count, len(scores) - 1))[:count]
    top = top[np.lexsort((top, -scores[top]))]
    return top[scores[top] > 0]


def conditional_scores(
    passes: Passes, table: Working, B: Array, used: Array, vectors: Array
) -> tuple[Array, Array]:
    """Each column's largest z-score against the vectors, given the indices and the `used` columns
    of the table; and its largest correlation with the first of those, other than itself."""
    sample, chosen = table.sample, table.chosen
    shares, indices = sample.w / sample.n, sample.X @ B
    leading = used[: settings.leading_columns]
    known = np.column_stack([3 * indices, sample.X[:, used]])  # the indices lead
    values, axes = np.linalg.eigh((known.T * shares) @ known)
    axes = (axes / np.sqrt(np.abs(values) + 1e-300))[:, values > 1e-6 * values[-1]]
    controls = (known @ axes[:, -settings.controls :]).T
    vectors = unit_rows(vectors - vectors @ controls.T @ (controls * shares))
    jobs = np.concatenate([vectors, controls * shares, clipped(sample.X[:, leading].T) * shares])
    (sums,) = passes.scores((clipped, jobs))
    scores, explained, correlations = np.split(sums, [len(vectors), len(sums) - len(leading)])
    scores /= np.sqrt(np.maximum(1 - np.einsum("kp,kp->p", explained, explained), 0.02))
    correlations[np.arange(len(leading)), chosen[leading]] = 0
    return np.abs(scores).max(axis=0), np.abs(correlations).max(axis=0, initial=0)


def oscillating_columns(passes: Passes, vector: Array, count: int) -> Array:
    """The columns in whose own waves a vector oscillates most."""
    cosines, sines = passes.scores(*((wave, vector[None]) for wave in WAVES))
    return best(np.hypot(cosines[0], sines[0]), count)


def paired_columns(passes: Passes, vectors: Array, count: int) -> Array:
    """The columns whose squares and products go with one or two unit vectors, as in a square.

    One that matters through a product shows in its square too, so only the best are multiplied.
    """
    vectors = vectors * np.array([[1], [settings.second_share**0.5]])[: len(vectors)]
    even = np.square(passes.scores((folded, vectors))[0]).sum(axis=0)
    leading = best(even, max(min(PAIRED_CELLS // vectors.shape[1], settings.paired_columns), count))
    cells, even = passes.standardized(leading), even[leading]
    products = np.square(cells.T * vectors[:, None].astype(np.float32) @ cells).sum(axis=0)
    np.fill_diagonal(products, 0)
    paired = best((products + even).max(axis=1, initial=0) + even, count)
    return np.concatenate([leading[:2], leading[paired]])
