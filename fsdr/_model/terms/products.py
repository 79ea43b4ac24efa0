"""The primitives that pass over the rows, on as many threads as the call may use."""

from ..._backend import kernels
from ..._core import threads
from ..._core.typing import Array

# Below this many cells, BLAS's product is quicker to start than ours.
_LEAST_CELLS = 1 << 17


def gram(left: Array, right: Array, weights: Array | None = None) -> Array:
    return kernels().gram(left, right, weights, threads.count())


def leverages(points: Array, root: Array) -> Array:
    return kernels().leverages(points, root, threads.count())


def bumps(points: Array, centres: Array, precisions: Array) -> Array:
    return kernels().bumps(points, centres, precisions, threads.count())


def times(rows: Array, matrix: Array) -> Array:
    """rows @ matrix."""
    if rows.size < _LEAST_CELLS:
        return rows @ matrix
    return kernels().project(rows, None, matrix, threads.count())
