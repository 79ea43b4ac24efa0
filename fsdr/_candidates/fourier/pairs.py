"""The exact solver: the sum over all pairs of rows, one pair of slabs at a time.

With s = sigma_w2, the score G, A = G - s Z, pair weights W and r = W 1, the candidate matrix is

    A'WA + s^2 Z'WZ + s (A' diag(r) Z + Z' diag(r) A) + s sum(r) I.

Only the upper triangle of W is visited, which gives a `half` whose transpose is the rest.
"""

from dataclasses import dataclass

import numpy as np

from ..._backend import kernels
from ..._core import threads
from ..._core.progress import Progress, track
from ..._core.typing import Array
from ..._data import Block, Dataset
from ..._reference import Cloud
from .densities import Score
from .kernel import PairKernel

# A pair of slabs takes some tens of milliseconds and a few megabytes, however wide the table.
SLAB_WORK, MAX_SLAB_ROWS = 1e9, 4096


def slab_rows(data: Dataset, kernel: PairKernel) -> int:
    return min(MAX_SLAB_ROWS, int((SLAB_WORK / (data.source.width + kernel.width)) ** 0.5))


def exact_cost(kernel: PairKernel, n_rows: int) -> float:
    """Multiply-adds for each row, counting 13 for an exponential and the sums."""
    # Small classes save less than their share, since each is a call of its own.
    share = max(kernel.response_weight, 0.2) if kernel.within_classes else 1
    return share * n_rows / 2 * (2 * kernel.rank + kernel.width + 13)


@dataclass
class Slab:
    """Some rows, or a batch of such sets of rows, with those of each class side by side."""

    cloud: Cloud
    values: Array  # Z under the normal density, where A is a multiple of it; otherwise [Z, A]
    rank: int
    classes: dict[int, slice] | None

    def part(self, rows: slice) -> Cloud:
        points, weights, _ = self.cloud
        return points[..., rows, :], None if weights is None else weights[..., rows], None


def class_slices(codes: Array) -> dict[int, slice]:
    """Where each class lies in an array of sorted codes."""
    present, starts, sizes = np.unique(codes, return_index=True, return_counts=True)
    return dict(zip(present.tolist(), map(slice, starts, starts + sizes), strict=True))


def _slab(block: Block, kernel: PairKernel, score: Score | None, n: float) -> Slab:
    Z = block.Z
    values = Z if score is None else np.hstack([Z, score(block) - kernel.sigma_w2 * Z])
    v, weights, classes = kernel.response(block), block.w / n, None
    if kernel.within_classes:
        order = block.y.argsort(kind="stable")
        values, weights, classes = values[order], weights[order], class_slices(block.y[order])
    rank = Z.shape[1]
    return Slab(kernel.cloud(values[:, :rank], v, weights), values, rank, classes)


def _products(left: Slab, right: Slab) -> tuple[Array, Array, Array]:
    """W @ values, and the row and column sums of W; its upper triangle if the slabs are one."""
    pair_product, n_threads, same = kernels().pair_product, threads.count(), left is right
    if left.classes is None or right.classes is None:
        return pair_product(left.cloud, None if same else right.cloud, right.values, n_threads)
    product = np.zeros(left.values.shape)
    row_sums, column_sums = np.zeros(left.values.shape[:-1]), np.zeros(right.values.shape[:-1])
    for code in left.classes.keys() & right.classes.keys():
        i, j = left.classes[code], right.classes[code]
        product[..., i, :], row_sums[..., i], column_sums[..., j] = pair_product(
            left.part(i), None if same else right.part(j), right.values[..., j, :], n_threads
        )
    return product, row_sums, column_sums


def _half(slab: Slab, s: float, r: Array, product: Array | None = None) -> Array:
    """A slab's share of half the matrix, given its share of r and of W @ values."""
    gram, p = kernels().gram, slab.rank
    Z, A = slab.values[..., :p], slab.values[..., p:]
    if A.size:
        half, gain = s * gram(Z, A, r), s * s
    else:  # A = -(1 + s) Z
        half, gain = -s * (1 + s) * gram(Z, Z, r), s * s + (1 + s) ** 2
    if product is not None:
        half += gain * gram(Z, product[..., :p])
        if A.size:
            half += gram(A, product[..., p:])
    half.reshape(-1, p * p)[:, :: p + 1] += s / 2 * r.sum(axis=-1, keepdims=True)
    return half


def single_slab_matrix(slab: Slab, s: float) -> Array:
    """The candidate matrix, or one for each item of a batch, when a slab holds every row."""
    product, row_sums, column_sums = _products(slab, slab)
    half = _half(slab, s, row_sums + column_sums, product)
    return half + half.swapaxes(-1, -2)


def exact_matrix(
    data: Dataset, kernel: PairKernel, score: Score | None, progress: Progress = None
) -> Array:
    """The candidate matrix of an in-memory table, in memory that does not grow with its length."""
    s, size = kernel.sigma_w2, slab_rows(data, kernel)
    count = -(-data.table.length // size)
    if count == 1 and not progress:
        return single_slab_matrix(_slab(data.whole, kernel, score, data.n), s)

    def read(index: int) -> Slab:
        return _slab(data.block(index * size, (index + 1) * size), kernel, score, data.n)

    half = np.zeros((data.rank, data.rank))
    with track(progress, count * (count + 1) // 2, "pairs") as advance:
        for i in range(count):
            left = read(i)
            product, r, column_sums = _products(left, left)
            r += column_sums
            advance(1)
            for right in map(read, range(i + 1, count)):
                more, row_sums, column_sums = _products(left, right)
                product += more
                r += row_sums
                half += _half(right, s, column_sums)
                del right, more  # or they would last through the next pair, a quarter of the peak
                advance(1)
            half += _half(left, s, r, product)
            del left, product
    return half + half.T
