"""The numerical primitives in blocked NumPy: the fallback backend, and the native one's oracle.

``_kernels.pyx`` has the same functions, and these docstrings are the contract of both.
Arguments may have any layout; results are fresh C-ordered float64 arrays, which do not depend on
``threads``.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ._core.typing import Array

# Points (..., n, d), weights (..., n) or None, and factors (..., n, c) or None.
Cloud = tuple[Array, Array | None, Array | None]

# Gaussians level off at 2^-500, so that they and their squares never become slow subnormals.
_LEAST_EXPONENT = -500 * np.log(2)
_TILE = 256  # a 256 x 256 tile of doubles stays in the L2 cache


def instruction_set() -> str | None:
    """Name the vector instructions in use, where the backend chooses them."""
    return None


def openmp_threads() -> int | None:
    """Return OpenMP's thread limit for the calling thread, or None without OpenMP."""
    return None


def _squares(points: Array) -> Array:
    """|u|^2, rounded up where u is so far out that the exponent's rounding error could overflow."""
    squares = np.einsum("ij,ij->i", points, points)
    return squares + np.maximum(squares * ((points.shape[1] + 4) * 2.0**-51) - 1, 0)


def pair_product(
    left: Cloud, right: Cloud | None, values: Array, threads: int = 1
) -> tuple[Array, Array, Array]:
    """Return ``W @ values`` and the row and column sums of W, without storing W.

    ``W[i, j] = a[i] b[j] (f[i] . g[j]) exp(-|u[i] - v[j]|^2 / 2)`` for ``left = (u, a, f)`` and
    ``right = (v, b, g)``. Weights and factors that are None count as one; the factors are given
    on both sides or on neither. ``values`` has a row for each row of ``right``.

    With ``right=None``, W is the upper triangle of ``left`` against itself with its diagonal
    halved, so that ``W + W.T`` is the whole symmetric matrix.

    All arrays may share one leading batch axis.
    Scratch memory is of order ``len(u) * len(v) / 128``: pass a few thousand rows at a time.
    """
    if values.ndim == 3:
        items = [
            pair_product(_item(left, b), right and _item(right, b), values[b])
            for b in range(len(values))
        ]
        product, row_sums, column_sums = map(np.stack, zip(*items, strict=True))
        return product, row_sums, column_sums

    (u, a, f), (v, b, g) = left, right or left
    a, b = (np.ones(len(x)) if w is None else w for x, w in ((u, a), (v, b)))
    # Two more columns make one product give the exponent, and one more gives the row sums.
    u = np.column_stack([u, -_squares(u) / 2, np.ones(len(u))])
    v = np.column_stack([v, np.ones(len(v)), -_squares(v) / 2])
    far = u[:, -2].min(initial=0) + v[:, -1].min(initial=0) < _LEAST_EXPONENT / 2
    values = np.column_stack([values * b[:, None], b])
    product, column_sums = np.zeros((len(u), values.shape[1])), np.zeros(len(v))
    for i in range(0, len(u), _TILE):
        rows = slice(i, i + _TILE)
        for j in range(0 if right else i, len(v), _TILE):
            columns = slice(j, j + _TILE)
            W = u[rows] @ v[columns].T
            if far:
                np.maximum(W, _LEAST_EXPONENT, out=W)
            np.exp(W, out=W)
            if f is not None and g is not None:
                W *= np.dot(f[rows], g[columns].T)
            if right is None and i == j:
                W *= _upper_half()[: len(W), : len(W)]
            product[rows] += W @ values[columns]
            column_sums[columns] += a[rows] @ W
    return product[:, :-1] * a[:, None], product[:, -1] * a, column_sums * b


def _item(cloud: Cloud, index: int) -> Cloud:
    points, weights, factors = cloud
    return (
        points[index],
        None if weights is None else weights[index],
        None if factors is None else factors[index],
    )


@cache
def _upper_half() -> Array:
    return np.triu(np.ones((_TILE, _TILE))) - np.eye(_TILE) / 2


def waves(points: Array, frequencies: Array) -> Array:
    """Return ``[cos | sin]`` of ``points @ frequencies.T``: (n, d), (m, d) -> (n, 2m)."""
    # One tangent of the half angle gives both, several times faster than np.cos and np.sin.
    tangents = points @ (frequencies.T / 2)
    np.tan(tangents, out=tangents)
    ratios = 2 / (1 + tangents * tangents)
    tangents *= ratios
    ratios -= 1
    return np.hstack([ratios, tangents])


def wave_sums(points: Array, frequencies: Array, values: Array) -> Array:
    """Return ``waves(points, frequencies).T @ values``, (2m, k), without storing the waves."""
    m, k, step = len(frequencies), values.shape[1], _TILE // 2  # a tile has four temporaries
    total = np.zeros((2, m, k))
    for j in range(0, m, step):
        some, sums = frequencies[j : j + step], total[:, j : j + step]
        for i in range(0, len(points), step):
            tile = waves(points[i : i + step], some)
            sums += (tile.T @ values[i : i + step]).reshape(sums.shape)
    return total.reshape(2 * m, k)


def bumps(points: Array, centres: Array, precisions: Array, threads: int = 1) -> Array:
    """Return ``exp(-precision . (point - centre)^2 / 2)``: (n, d), (m, d), (m, d) -> (n, m)."""
    pulls = precisions * centres
    terms = np.column_stack([points, points * points, np.ones(len(points))])
    exponents = terms @ np.vstack([pulls.T, precisions.T / -2, (pulls * centres).sum(axis=1) / -2])
    return np.exp(np.clip(exponents, _LEAST_EXPONENT, 0, out=exponents), out=exponents)


def gram(left: Array, right: Array, weights: Array | None = None, threads: int = 1) -> Array:
    """Return ``left.T @ diag(weights) @ right``: (n, a), (n, b), (n,) -> (a, b).

    Weights may be negative. Passing one array as both sides saves up to half the work.
    All arrays may share one leading batch axis.
    """
    return left.swapaxes(-1, -2) @ (right if weights is None else right * weights[..., None])


def project(points: Array, origin: Array | None, directions: Array, threads: int = 1) -> Array:
    """Return ``(points - origin) @ directions``: (n, d), (d,), (d, k) -> (n, k).

    All arrays may share one leading batch axis.
    """
    return (points if origin is None else points - origin[..., None, :]) @ directions


def leverages(points: Array, root: Array, threads: int = 1) -> Array:
    """Return the squared length of ``root @ point``: (n, d), (k, d) -> (n,)."""
    projected = points @ root.T
    return np.einsum("ij,ij->i", projected, projected)


def spread_out(points: Array, count: int) -> Array:
    """Return up to ``count`` row numbers: 0, then each the farthest from those before it.

    It stops when every point is within 0.01 of a chosen one. Near ties go to the earlier row.
    """
    squares, tilt = np.einsum("ij,ij->i", points, points), 1 - 1e-9 * np.arange(len(points))
    lifted = np.vstack([-2 * points.T, squares, np.ones(len(points))]) * tilt
    probes = np.column_stack([points, np.ones(len(points)), squares])
    nearest, chosen = np.full(len(points), np.inf), [0]
    while len(chosen) < count:
        np.minimum(nearest, probes[chosen[-1]] @ lifted, out=nearest)
        row = int(nearest.argmax())
        if nearest[row] < 1e-4:
            break
        chosen.append(row)
    return np.array(chosen[: min(count, len(points))], np.intp)


def inverse_root(symmetric: Array) -> Array:
    """Return the lower triangular R with ``R.T @ R`` the inverse of a positive definite matrix.

    Any other matrix raises ``numpy.linalg.LinAlgError``. There may be a leading batch axis.
    """
    root = np.linalg.cholesky(symmetric)
    if not np.isfinite(root).all():
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    # LU leaves an upper triangle alone, so the inverse of the transpose is exactly triangular.
    return np.linalg.inv(root.swapaxes(-1, -2)).swapaxes(-1, -2).copy()
