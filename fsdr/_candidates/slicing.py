"""Cut the response into slices, and gather the moments of the whitened predictors in each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from .._backend import kernels
from .._core.typing import Array
from .._data import Block, Dataset
from .._data.encoding.moments import centre
from .._data.reading.response import Labels

MAX_RESPONSE_COLUMNS = 6  # two cuts of each already make 64 slices
MAX_MOMENT_CELLS = 1 << 27  # second moments of all slices
PASS_CELLS = 1 << 22  # and those that one pass gathers: 32 MB
# Up to this many rows the edges are exact quantiles. Beyond, they come from a sample.
EXACT_ROWS = 1 << 17
SAMPLE_CELLS, MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS = 1 << 20, 2_000, 50_000


@dataclass(frozen=True)
class SliceMoments:
    edges: list[Array] | None  # for each column of y, or None for labels
    merged: Array  # the slice that each cell of the edges, or each class, belongs to
    shares: Array  # (H,)
    means: Array  # (H, rank)
    squares: Array  # the sums of xx', (H, p, p), if the first pass had room for them

    def of(self, block: Block) -> Array:
        """The slice of each row."""
        return self.merged[_cells(self.edges, block.y)]


def _cells(edges: list[Array] | None, y: Array) -> Array:
    """Each row's class, or its cell in the grid of edges."""
    if edges is None:
        return y
    cells = kernels().count_below(edges[0], y[:, 0])
    for j in range(1, len(edges)):
        cells = cells * (len(edges[j]) + 1) + kernels().count_below(edges[j], y[:, j])
    return cells


def _quantile_edges(y: Array, weights: Array | None, n_slices: int) -> Array:
    """The largest value of each slice but the last, so that ties stay together."""
    if weights is None:  # sorting values is several times faster than sorting positions
        y, below = np.sort(y), np.arange(1.0, len(y) + 1)
    else:
        order = y.argsort()
        y, below = y[order], weights[order].cumsum()
    ends = (y[1:] > y[:-1]).nonzero()[0]
    if len(ends) >= n_slices:
        # Twice each target, nudged so that rounding cannot decide between two equally near.
        step, below = float(below[-1]) * (2 + 1e-12) / n_slices, below[ends]
        nearest = (below[1:] + below[:-1]).searchsorted([step * k for k in range(1, n_slices)])
        ends = ends[nearest]  # a repeated edge makes an empty slice, which is merged away
    return y[ends]


def _response_of(block: Block) -> list[tuple[Array, Array]]:
    return [(block.y, block.w)]


def _edges(data: Dataset, n_slices: int) -> list[Array]:
    centres = data.response.mean  # type: ignore[union-attr]
    if len(centres) > MAX_RESPONSE_COLUMNS:
        raise ValueError(
            f"y has {len(centres)} columns, and slicing takes at most {MAX_RESPONSE_COLUMNS}. "
            "Use FourierSDR or FC, which need no slices."
        )
    is_plain = data.in_memory and data.table.weights is None and not data.left_out
    if is_plain and data.n_rows <= data.source.block_rows(0):
        y, weights = data.whole.y, None
    elif is_plain and data.n_rows <= EXACT_ROWS:
        y, weights = data.response.encode(data.table.y.rows(0, data.n_rows)), None
    elif data.n_rows <= EXACT_ROWS:
        y, weights = map(np.concatenate, zip(*data.sum(_response_of), strict=True))
    else:
        size = min(max(SAMPLE_CELLS // data.source.width, MIN_SAMPLE_ROWS), MAX_SAMPLE_ROWS)
        sample = data.sample(size)
        y, weights = sample.y, sample.w
    each = max(2, round(n_slices ** (1 / len(centres))))
    edges = [_quantile_edges(column, weights, each) for column in y.T]
    # A sample can miss all but one value of a column, whose mean then splits it.
    return [cuts if len(cuts) else centres[[j]] for j, cuts in enumerate(edges)]


def _sum_by_cell(
    edges: list[Array] | None, n_cells: int, mean: Array, second: bool, block: Block
) -> tuple[Array, Array, Array]:
    """Sums of 1, x and xx' in each cell. Whitening them later costs less than whitening rows."""
    cells = _cells(edges, block.y)
    if second:
        return np.bincount(cells, block.w, n_cells), *_sorted_sums(
            cells, range(n_cells), mean, block
        )
    w = block.w[None]
    totals, _, sums = kernels().level_sums(centre(block.X, mean), cells[:, None], w, w, n_cells, 0)
    return totals[0], sums[0], np.zeros((n_cells, 0, 0))


def _sorted_sums(cells: Array, wanted: range, mean: Array, block: Block) -> tuple[Array, Array]:
    order = cells.astype(np.uint16).argsort(kind="stable")  # in linear time, at 16 bits
    counts = np.bincount(cells, minlength=wanted.stop)
    order = order[counts[: wanted.start].sum() : counts[: wanted.stop].sum()]
    X, w, p = centre(block.X.take(order, axis=0), mean), block.w[order], len(mean)
    sums, squares = np.zeros((len(wanted), p)), np.zeros((len(wanted), p, p))
    start, gram = 0, kernels().gram
    for cell, count in enumerate(counts[wanted.start : wanted.stop].tolist()):
        if count:
            rows, weights = X[start : start + count], w[start : start + count]
            weights.dot(rows, out=sums[cell])
            squares[cell] = gram(rows, rows, weights)
            start += count
    return sums, squares


def _merge_small(totals: Array, order: Array, least: float) -> Array:
    """Group cells that are next to each other in `order`, until each group weighs `least`."""
    merged, group, weight = np.empty(len(totals), np.intp), 0, 0.0
    for cell in order:
        merged[cell] = group
        weight += totals[cell]
        if weight >= least:
            group, weight = group + 1, 0.0
    return np.minimum(merged, max(group - 1, 0))


def _merge(totals: Array, is_ordered: bool, least: float) -> Array:
    order = np.arange(len(totals)) if is_ordered else totals.argsort(kind="stable")
    for size in (least, 2):  # a rare outcome is better kept in a small slice than lost
        merged = _merge_small(totals, order, size)
        if merged.any():
            return merged
    raise ValueError(
        "y cannot be cut into two slices of at least 2 rows: nearly all of its values are equal."
    )


def slice_moments(data: Dataset, n_slices: int, second: bool) -> SliceMoments:
    """One pass for the edges and one for the moments, the second ones only if asked."""
    least = data.rank + 1 if second else 2  # the rows that a covariance of full rank needs
    if isinstance(data.response, Labels):
        edges, n_cells, least = None, len(data.response.classes), 2
    else:
        edges, n_cells = _edges(data, min(n_slices, int(data.n // least))), 1
        for cuts in edges:
            n_cells *= len(cuts) + 1
    p, whitening = data.source.width, data.whitening
    if second and n_cells * p * p > MAX_MOMENT_CELLS:
        raise ValueError(
            f"{n_cells:,} slices of {p:,} columns need more than the limit of "
            f"{MAX_MOMENT_CELLS:,} second moments. Use fewer slices or classes, or use SIR."
        )
    has_room = second and n_cells * p * p <= PASS_CELLS
    moments = data.sum(partial(_sum_by_cell, edges, n_cells, whitening.mean, has_room))
    merged = np.arange(n_cells)
    if min(moments[0].tolist()) < least:
        merged = _merge(moments[0], edges is not None and len(edges) == 1, least)
        order = merged.argsort(kind="stable")
        starts = merged[order].searchsorted(np.arange(merged.max() + 1))
        moments = [np.add.reduceat(moment[order], starts) for moment in moments]
    totals, sums, squares = moments
    means = (sums / totals[:, None]).dot(whitening.matrix)
    return SliceMoments(edges, merged, totals / data.n, means, squares)


def _squares(slices: SliceMoments, wanted: range, mean: Array, block: Block) -> Array:
    return _sorted_sums(slices.of(block), wanted, mean, block)[1]


def excesses(data: Dataset, slices: SliceMoments, centred: bool) -> Iterator[tuple[Array, Array]]:
    """Each slice's share, and its covariance or raw second moment less the identity, in batches."""
    W, count = data.whitening.matrix, len(slices.shares)
    step = max(1, PASS_CELLS // len(W) ** 2)
    for start in range(0, count, step):
        wanted, squares = range(start, min(start + step, count)), slices.squares
        if not squares.size:
            squares = data.sum(partial(_squares, slices, wanted, data.whitening.mean))
        shares, means = slices.shares[wanted], slices.means[wanted]
        excess = W.T @ (squares / (data.n * shares[:, None, None])) @ W - np.eye(data.rank)
        if centred:
            excess -= means[:, :, None] * means[:, None]
        yield shares, excess
