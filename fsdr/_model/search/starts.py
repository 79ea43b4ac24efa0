"""Fourier views of the data, each a matrix whose leading eigenvectors start a search.

T holds centred features of y, the most telling one first.
"""

import numpy as np

from ..._backend import kernels
from ..._candidates.fourier.pairs import Slab, single_slab_matrix
from ..._core.typing import Array
from ..rows.sample import Sample
from ..settings import settings


def _random_directions(Z: Array, count: int) -> Array:
    """Unit vectors between shuffled rows, which turn with the data as fresh draws would not."""
    draws, n = np.arange(count), len(Z)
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
    Z, s = Z[: settings.pair_rows], min(0.1, 1 / Z.shape[1])
    cloud = Z * np.sqrt(s), w[: settings.pair_rows], T[: settings.pair_rows]
    return single_slab_matrix(Slab(cloud, Z, Z.shape[1], None), s)


def _screened_matrix(sample: Sample, T: Array) -> Array:
    """The FC matrix of the few columns that y depends on most, for a very wide table."""
    Z, w, columns = sample.Z, sample.w, _unit_columns(sample)
    power = sum(_periodogram(Z, frequency * columns, T * w[:, None]) for frequency in (0.7, 1.5))
    span = np.linalg.qr(columns[np.argsort(power)[-settings.screened_columns :]].T)[0]
    return span @ _pair_matrix(Z @ span, T, w) @ span.T


def _peak_matrix(sample: Sample, t: Array) -> Array:
    """The highest peaks of the periodogram of t, which find links that oscillate.

    It scans along each column and at random, then climbs from the best frequencies.
    """
    rows = slice(settings.peak_rows)
    Z, t, w = sample.Z[rows], t[rows], sample.w[rows]
    n, rank = Z.shape
    # A taper widens the peaks, at the price of some rows.
    taper = w * np.exp(-3.5 / max(rank, 10) * np.einsum("ij,ij->i", Z, Z))
    tapered = taper * (t - taper @ t / taper.sum())
    tries = int(max(500, settings.scan_work / (n + 100) / (rank + 10)) if rank > 2 else 200)
    along_columns = (np.arange(1, 12, 1.5)[:, None, None] * _unit_columns(sample)).reshape(-1, rank)
    at_random = _random_directions(Z, tries) * np.sqrt(np.linspace(1, 7**2, tries))[:, None]
    frequencies = np.concatenate([along_columns, at_random])
    power = _periodogram(Z, frequencies, tapered[:, None])
    frequencies = frequencies[power.argsort()[-settings.peaks :]]
    values = np.column_stack([np.ones(n), Z]) * (w * t)[:, None]
    for _ in range(settings.peak_rounds):
        real, imaginary = kernels().wave_sums(Z, frequencies, values).reshape(2, settings.peaks, -1)
        power = real[:, :1] ** 2 + imaginary[:, :1] ** 2 + 1e-300
        uphill = (imaginary[:, :1] * real[:, 1:] - real[:, :1] * imaginary[:, 1:]) / power
        frequencies += uphill / np.sqrt(np.maximum(1, (uphill * uphill).sum(axis=1)))[:, None]
    # On a dummy or a count, frequencies that differ by a whole turn a step are the same wave.
    gaps = np.diff(np.sort(sample.X[rows].T))
    turn = 2 * np.pi / gaps.min(axis=1, where=gaps > 0, initial=10.0)
    frequencies -= (
        np.round(frequencies @ sample.reading.matrix.T / turn) * turn
    ) @ sample.reading.root
    return frequencies.T @ (frequencies * (power / power.max()) ** 4)


def _leading(matrix: Array) -> Array:
    return np.linalg.eigh(matrix)[1][:, ::-1]


def smooth_starts(sample: Sample, T: Array) -> list[Array]:
    """Orthonormal bases of the whole space, each with its most promising directions first."""
    matrices = [_pair_matrix(sample.Z, T, sample.w)]
    if sample.rank > 2 * settings.screened_columns:
        matrices.append(_screened_matrix(sample, T))
    return list(map(_leading, matrices))


def peak_start(sample: Sample, t: Array) -> Array:
    """The same for a link that oscillates."""
    return _leading(_peak_matrix(sample, t))
