"""The sketch: the candidate matrix as a mean over sampled frequencies, in one pass over the rows.

The matrix is the mean of Re(psi psi*) over w ~ N(0, sigma_w2 I) and t ~ N(0, sigma_t2 I), where

    psi = mean over rows of exp(i t.v + i w.z) (i w + G).

FM has v in place of exp(i t.v). For labels, v is the class code and t is uniform on a circle.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import gammaincinv, ndtri

from ..._backend import kernels
from ..._data import Block, Dataset
from ..._typing import Array
from ._densities import Score
from ._kernel import PairKernel
from ._pairs import response_width

NARROW = 2.0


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


def _stratified(rng: np.random.Generator, m: int) -> Array:
    """One uniform number from each of m equal intervals, in random order."""
    return (rng.permutation(m) + rng.uniform(1e-9, 1 - 1e-9, m)) / m


def _directions(rng: np.random.Generator, m: int, p: int) -> Array:
    """Unit vectors in orthogonal sets, which cover the sphere more evenly than independent ones."""
    size = min(m, p)
    frames, triangles = np.linalg.qr(rng.standard_normal((-(-m // size), p, size)))
    frames *= np.sign(triangles.diagonal(axis1=1, axis2=2))[:, None]
    return frames.swapaxes(1, 2).reshape(-1, p)[:m]


def draw_sketch(data: Dataset, kernel: PairKernel, m: int, seed: int) -> Sketch:
    rng, p, s = np.random.default_rng(seed), data.rank, kernel.sigma_w2
    # psi fades like exp(-|w|^2 / 2), so w is drawn nearer to zero and reweighted.
    variance = s / (1 + NARROW * s)
    squares = 2 * variance * gammaincinv(p / 2, _stratified(rng, m))
    log_ratio = squares * (1 / variance - 1 / s) / 2 + p / 2 * np.log(variance / s)
    columns = [_directions(rng, m, p) * np.sqrt(squares)[:, None]]
    if kernel.within_classes:
        columns.append(2 * np.pi * _stratified(rng, m))
    elif kernel.sigma_t2 is not None:
        for _ in range(response_width(data, kernel)):
            columns.append(kernel.sigma_t2**0.5 * ndtri(_stratified(rng, m)))
    return Sketch(kernel, np.column_stack(columns), np.exp(log_ratio) / m)


def _transform_sums(sketch: Sketch, score: Score | None, n: float, block: Block) -> Array:
    points, factors = sketch.rows(block)
    one_and_score = np.column_stack([np.ones(len(block)), score(block) if score else -block.Z])
    values = (factors * (block.w / n)[:, None])[:, :, None] * one_and_score[:, None]
    return kernels().wave_sums(points, sketch.frequencies, values.reshape(len(block), -1))


def sketched_matrix(data: Dataset, sketch: Sketch, score: Score | None) -> Array:
    m, p = len(sketch.weights), data.rank
    sums = data.sum(partial(_transform_sums, sketch, score, data.n), 4 * p)
    cosines, sines = sums.reshape(2, m, -1, 1 + p)
    w = sketch.frequencies[:, None, :p]
    real = (cosines[..., 1:] - w * sines[..., :1]).reshape(-1, p)
    imaginary = (sines[..., 1:] + w * cosines[..., :1]).reshape(-1, p)
    weights = sketch.weights.repeat(len(real) // m)
    return kernels().gram(real, real, weights) + kernels().gram(imaginary, imaginary, weights)


def default_frequencies(rank: int, kernel: PairKernel) -> int:
    return 1024
