"""Fourier views of the data, each a matrix whose leading eigenvectors start a search.

T holds centred features of y, the most telling one first.
"""

import numpy as np

from ..._backend import kernels
from ..._candidates.fourier.pairs import Slab, single_slab_matrix
from ..._core.typing import Array
from ..products import gram
from ..sample import Sample
from ..smoother import inverse_root

PAIR_ROWS = 2_000  # the one start whose cost is quadratic reads no more
PEAK_ROWS = 2_500
SCREENED_COLUMNS = 10
GRADIENT_WAVES, GRADIENT_ROUNDS = 40, 3
PEAKS, PEAK_ROUNDS = 32, 10
# Multiply-adds for the scan of the periodogram: at first, and when a direction is in doubt.
QUICK_SCAN, WIDE_SCAN = 1e7, 2e8


def random_directions(Z: Array, count: int, skip: int = 0) -> Array:
    """Unit vectors between shuffled rows, which turn with the data as fresh draws would not."""
    draws, n = np.arange(skip, skip + count), len(Z)
    rows = Z[draws % n] - Z[(draws + 1 + draws // n) % n]
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + 1e-12)[:, None]


def _unit_columns(sample: Sample) -> Array:
    """Unit rows that read the standardised columns off the whitened coordinates."""
    root = sample.reading.root
    return root / np.sqrt(np.einsum("ij,ij->i", root, root) + 1e-300)[:, None]


def _periodogram(Z: Array, frequencies: Array, values: Array) -> Array:
    sums = kernels().wave_sums(Z, frequencies, values)
    return np.square(sums.reshape(2, len(frequencies), -1)).sum(axis=(0, 2))


def _pair_matrix(Z: Array, T: Array, w: Array) -> Array:
    """Zhu and Zeng's FC matrix, with a centred kernel on y."""
    Z, s = Z[:PAIR_ROWS], min(0.1, 1 / Z.shape[1])
    cloud = Z * np.sqrt(s), w[:PAIR_ROWS], T[:PAIR_ROWS]
    return single_slab_matrix(Slab(cloud, Z, Z.shape[1], None), s)


def _screened_matrix(sample: Sample, T: Array) -> Array:
    """The FC matrix of the few columns that y depends on most, for a very wide table."""
    Z, w, columns = sample.Z, sample.w, _unit_columns(sample)
    power = sum(_periodogram(Z, frequency * columns, T * w[:, None]) for frequency in (0.7, 1.5))
    span = np.linalg.qr(columns[np.argsort(power)[-SCREENED_COLUMNS:]].T)[0]
    return span @ _pair_matrix(Z @ span, T, w) @ span.T


def _principal_matrix(sample: Sample, T: Array) -> Array:
    """The FC matrix of the leading principal components, which carry a spectrum's signal."""
    root = sample.reading.root
    span = np.linalg.eigh(root.T @ root)[1][:, -SCREENED_COLUMNS:]
    return span @ _pair_matrix(sample.Z @ span, T, sample.w) @ span.T


def _gradient_matrix(sample: Sample, T: Array, known: Array) -> Array:
    """The outer product of the gradients of a ridge fit on waves, which shapes the next waves."""
    Z, w, n, rank, m = sample.Z, sample.w, sample.n, len(known), GRADIENT_WAVES
    matrix = np.eye(rank) + rank * known @ known.T
    for done in range(GRADIENT_ROUNDS):
        values, vectors = np.linalg.eigh(matrix)
        spread = np.sqrt(np.maximum(values, 1e-100))
        shape = vectors * np.sqrt(rank * spread / spread.sum()) @ vectors.T
        frequencies = random_directions(Z, m, skip=done * m) @ shape
        F = kernels().waves(Z, frequencies)
        squares, total = gram(F, F, w), w @ F
        root = inverse_root(squares - total[:, None] * (total / n) + 3e-3 * n * m * np.eye(2 * m))
        explained = root @ gram(F, T, w)
        coef = root.T @ explained
        # A gradient is the same waves, with the coefficients of sines and cosines exchanged.
        turned, both = np.concatenate([coef[m:], -coef[:m]]), np.tile(frequencies, (2, 1))
        # Each feature of y counts as far as it is explained.
        matrix = both.T @ (squares * (turned @ (explained.T @ explained) @ turned.T)) @ both
    return matrix


def _peak_matrix(sample: Sample, t: Array, work: float) -> Array:
    """The highest peaks of the periodogram of t, which find links that oscillate.

    It scans along each column and at random, then climbs from the best frequencies.
    """
    Z, t, w = sample.Z[:PEAK_ROWS], t[:PEAK_ROWS], sample.w[:PEAK_ROWS]
    n, rank = Z.shape
    # A taper widens the peaks, at the price of some rows.
    taper = w * np.exp(-3.5 / max(rank, 10) * np.einsum("ij,ij->i", Z, Z))
    tapered = taper * (t - taper @ t / taper.sum())
    tries = int(max(500, work / (n + 100) / (rank + 10)) if rank > 2 else 200)
    along_columns = (np.arange(1, 12, 1.5)[:, None, None] * _unit_columns(sample)).reshape(-1, rank)
    at_random = random_directions(Z, tries) * np.sqrt(np.linspace(1, 7**2, tries))[:, None]
    frequencies = np.concatenate([along_columns, at_random])
    frequencies = frequencies[_periodogram(Z, frequencies, tapered[:, None]).argsort()[-PEAKS:]]
    values = np.column_stack([np.ones(n), Z]) * (w * t)[:, None]
    for _ in range(PEAK_ROUNDS):
        real, imaginary = kernels().wave_sums(Z, frequencies, values).reshape(2, PEAKS, -1)
        power = real[:, :1] ** 2 + imaginary[:, :1] ** 2 + 1e-300
        uphill = (imaginary[:, :1] * real[:, 1:] - real[:, :1] * imaginary[:, 1:]) / power
        frequencies += uphill / np.sqrt(np.maximum(1, (uphill * uphill).sum(axis=1)))[:, None]
    # On a dummy or a count, frequencies that differ by a whole turn a step are the same wave.
    gaps = np.diff(np.sort(sample.X[:PEAK_ROWS].T))
    turn = 2 * np.pi / gaps.min(axis=1, where=gaps > 0, initial=10.0)
    frequencies -= (
        np.round(frequencies @ sample.reading.matrix.T / turn) * turn
    ) @ sample.reading.root
    return frequencies.T @ (frequencies * (power / power.max()) ** 4)


def leading(matrix: Array) -> Array:
    """The eigenvectors, the most promising first."""
    return np.linalg.eigh(matrix)[1][:, ::-1]


def smooth_starts(sample: Sample, T: Array) -> list[Array]:
    """Orthonormal bases of the whole space, each with its most promising directions first."""
    rank = sample.Z.shape[1]
    matrices = [
        _pair_matrix(sample.Z, T, sample.w),
        _gradient_matrix(sample, T, np.empty((rank, 0))),
    ]
    if rank > 2 * SCREENED_COLUMNS:
        matrices += [_screened_matrix(sample, T), _principal_matrix(sample, T)]
    return list(map(leading, matrices))


def peak_start(sample: Sample, t: Array, work: float = QUICK_SCAN) -> Array:
    return leading(_peak_matrix(sample, t, work))
