"""The sketch: the candidate matrix as a mean over sampled frequencies, in one pass over the rows.

The matrix is the mean of Re(psi psi*) over w ~ N(0, sigma_w2 I) and t ~ N(0, sigma_t2 I), where

    psi = mean over rows of exp(i t.v + i w.z) (i w + G).

FM has v in place of exp(i t.v). For labels, v is the class code and t is uniform on a circle.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from ..._backend import kernels
from ..._core.progress import Progress, track
from ..._core.typing import Array
from ..._data import Block, Dataset
from .densities import Score
from .kernel import PairKernel

MAX_FREQUENCY_CELLS = 1 << 21  # the default sketch has at most 16 MB of frequencies
MAX_SUM_CELLS = 1 << 25  # and no sketch has more than 512 MB of sums
# Blocks are sized in cells. Counting this many multiply-adds as one keeps a block to some
# milliseconds, so that threads share them evenly and Ctrl-C is prompt.
WORK_PER_CELL = 1000
PASS_CELLS = 1 << 16  # sums in one pass over a table: each block in flight returns 1 MB


@dataclass(frozen=True)
class Sketch:
    """Frequencies that stand for a kernel.

    The weight of rows i and j is close to the sum over frequencies f of
    weights[f] cos(f . (points[i] - points[j])) (factors[i] . factors[j]).
    """

    kernel: PairKernel
    frequencies: Array  # (m, rank) for FM; FC's have further columns for the response
    weights: Array

    def rows(self, block: Block) -> tuple[Array, Array]:
        """The block's points and factors."""
        v = self.kernel.response(block)
        if self.kernel.sigma_t2 is None:
            return block.Z, v
        return np.hstack([block.Z, v]), np.ones((len(block), 1))


def needed_frequencies(kernel: PairKernel) -> float:
    """Enough for the sketch to add under 10% to the error of the exact sum, as a rule.

    Its variance, relative to the exact sum's, is about 1 / (m times the mean pair weight). The
    two constants were fitted to simulations with 10 to 50 predictors.
    """
    return 768 + 64 / max(1e-300, kernel.predictor_weight * kernel.response_weight)


def default_frequencies(kernel: PairKernel) -> int:
    return int(min(needed_frequencies(kernel), MAX_FREQUENCY_CELLS / kernel.rank))


def _sums_width(kernel: PairKernel) -> int:
    return (1 + kernel.rank) * (kernel.width if kernel.sigma_t2 is None else 1)


def sketch_cost(kernel: PairKernel, m: int) -> float:
    """Multiply-adds for each row, counting 25 for a cosine and a sine."""
    return m * (kernel.rank + kernel.width + 25 + 2 * _sums_width(kernel))


def _stratified(rng: np.random.Generator, m: int) -> Array:
    """One uniform number from each of m equal intervals, in random order."""
    return (rng.permutation(m) + rng.uniform(1e-6, 1 - 1e-6, m)) / m


def draw_sketch(kernel: PairKernel, m: int, seed: int) -> Sketch:
    if m * _sums_width(kernel) > MAX_SUM_CELLS:
        raise ValueError(
            f"A sketch of {m:,} frequencies needs {m * _sums_width(kernel):,} sums for this X and "
            f"y, and the limit is {MAX_SUM_CELLS:,}. Lower n_frequencies; for many classes, use FC."
        )
    rng, p = np.random.default_rng(seed), kernel.rank
    frequencies = rng.normal(
        scale=kernel.sigma_w2**0.5, size=(m, p if kernel.sigma_t2 is None else p + kernel.width)
    )
    if kernel.within_classes:
        frequencies[:, p] = 2 * np.pi * _stratified(rng, m)
    elif kernel.sigma_t2 is not None:
        for t in frequencies.T[p:]:
            t[:] = kernel.sigma_t2**0.5 * ndtri(_stratified(rng, m))
    return Sketch(kernel, frequencies, np.full(m, 1 / m))


def _transform_sums(sketch: Sketch, score: Score | None, n: float, block: Block) -> Array:
    points, factors = sketch.rows(block)
    one_and_score = np.column_stack([np.ones(len(block)), score(block) if score else -block.Z])
    values = (factors * (block.w / n)[:, None])[:, :, None] * one_and_score[:, None]
    return kernels().wave_sums(points, sketch.frequencies, values.reshape(len(block), -1))


def _one_pass(data: Dataset, sketch: Sketch, score: Score | None) -> Array:
    m, p = len(sketch.weights), data.rank
    width = max(2 * _sums_width(sketch.kernel), int(sketch_cost(sketch.kernel, m) / WORK_PER_CELL))
    sums = data.sum(partial(_transform_sums, sketch, score, data.n), width)
    cosines, sines = sums.reshape(2, m, -1, 1 + p)
    w = sketch.frequencies[:, None, :p]
    real = (cosines[..., 1:] - w * sines[..., :1]).reshape(-1, p)
    imaginary = (sines[..., 1:] + w * cosines[..., :1]).reshape(-1, p)
    weights = sketch.weights.repeat(len(real) // m)
    return kernels().gram(real, real, weights) + kernels().gram(imaginary, imaginary, weights)


def sketched_matrix(
    data: Dataset, sketch: Sketch, score: Score | None, progress: Progress = None
) -> Array:
    """A stream is read once. A table is read once for each batch of frequencies, to save memory."""
    m, width = len(sketch.weights), _sums_width(sketch.kernel)
    passes = -(-m // max(1024, PASS_CELLS // width)) if data.in_memory else 1
    batches = np.array_split(sketch.frequencies, passes), np.array_split(sketch.weights, passes)
    matrix = np.zeros((data.rank, data.rank))
    with track(progress, passes, "sketch") as advance:
        for batch in zip(*batches, strict=True):
            matrix += _one_pass(data, Sketch(sketch.kernel, *batch), score)
            advance(1)
    return matrix
