"""Three Fourier views of the data, each a matrix whose leading eigenvectors start a search."""

import numpy as np

from ..._backend import kernels
from ..._typing import Array
from ..fourier._pairs import Slab, single_slab_matrix
from ._smoother import solve_root

PAIR_ROWS = 5_000  # the one start whose cost is quadratic reads no more


def pair_start(Z: Array, T: Array, w: Array) -> Array:
    """Zhu and Zeng's FC matrix, with a centred kernel on the features T of y."""
    Z, T, w = Z[:PAIR_ROWS], T[:PAIR_ROWS], w[:PAIR_ROWS]
    s = min(0.1, 1 / Z.shape[1])
    return single_slab_matrix(Slab((Z * np.sqrt(s), w, T), Z, Z.shape[1], None), s)


def random_directions(Z: Array, count: int, skip: int = 0) -> Array:
    """Random unit vectors. Rows of the shuffled sample turn with the data, as fresh draws would not."""
    rows = Z.take(np.arange(skip, skip + count), axis=0, mode="wrap")
    return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows) + 1e-12)[:, None]


def gradient_start(Z: Array, T: Array, w: Array, guess: Array, m: int = 40, rounds: int = 3) -> Array:
    """The outer product of the gradients of a ridge fit on waves, which it draws in its own shape."""
    n, p = w.sum(), Z.shape[1]
    matrix = guess
    for i in range(rounds):
        values, vectors = np.linalg.eigh(matrix)
        spread = np.sqrt(np.maximum(values, 0))
        spread += 1e-12 + (0.3 * spread.mean() if i == 0 else 0)
        shape = vectors * np.sqrt(p * spread / spread.sum()) @ vectors.T
        frequencies = random_directions(Z, m, i * m) @ shape
        F = kernels().waves(Z, frequencies)
        mean = w @ F / n
        gram = kernels().gram(F, F, w) - n * mean[:, None] * mean
        root = solve_root(gram + 3e-3 * n * m * np.eye(2 * m))
        explained = root @ kernels().gram(F, T, w)
        coef = root.T @ explained
        # A gradient is the waves times the coefficients, with sines and cosines exchanged.
        turned = np.concatenate([coef[m:], -coef[:m]])
        inner = (gram + n * mean[:, None] * mean) * (turned @ (explained.T @ explained) @ turned.T)
        both = np.concatenate([frequencies, frequencies])
        matrix = both.T @ inner @ both
    return matrix


def peak_start(Z: Array, t: Array, w: Array, m: int = 96, rounds: int = 16) -> Array:
    """The highest peaks of the periodogram of t, which find links that oscillate."""
    frequencies = random_directions(Z, m) * np.linspace(1, 7, m)[:, None]
    values = np.column_stack([np.ones(len(Z)), Z]) * (w * t)[:, None]
    for _ in range(rounds):
        real, imaginary = kernels().wave_sums(Z, frequencies, values).reshape(2, len(frequencies), -1)
        power = real[:, :1] ** 2 + imaginary[:, :1] ** 2 + 1e-300
        uphill = (imaginary[:, :1] * real[:, 1:] - real[:, :1] * imaginary[:, 1:]) / power
        frequencies = frequencies + uphill / np.maximum(1, np.linalg.norm(uphill, axis=1))[:, None]
    return frequencies.T @ (frequencies * (power / power.max()) ** 4)
