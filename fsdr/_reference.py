"""The numerical primitives in blocked NumPy: the fallback backend, and the native one's oracle.

``_kernels.pyx`` has the same functions, and these docstrings are the contract of both.
Arguments may have any layout; results are fresh C-ordered float64 arrays, which do not depend on
``threads``.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from ._core.linalg import pair_positions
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
    product, row_sums = np.zeros((len(u), values.shape[1])), np.zeros(len(u))
    # Two more columns make one product give the exponent, and one more gives the row sums.
    own = -_squares(u) / 2
    v = np.column_stack([v, np.ones(len(v)), -_squares(v) / 2])
    far = own.min(initial=0) + v[:, -1].min(initial=0) < _LEAST_EXPONENT / 2
    values, column_sums = np.column_stack([values * b[:, None], b]), np.zeros(len(v))
    for i in range(0, len(u), _TILE):
        rows = slice(i, i + _TILE)
        tile = np.column_stack([u[rows], own[rows], np.ones_like(own[rows])])
        sums = np.zeros((len(tile), values.shape[1]))
        for j in range(0 if right else i, len(v), _TILE):
            columns = slice(j, j + _TILE)
            W = tile @ v[columns].T
            if far:
                np.maximum(W, _LEAST_EXPONENT, out=W)
            np.exp(W, out=W)
            if f is not None and g is not None:
                W *= np.dot(f[rows], g[columns].T)
            if right is None and i == j:
                W *= _upper_half()[: len(W), : len(W)]
            sums += W @ values[columns]
            column_sums[columns] += a[rows] @ W
        product[rows], row_sums[rows] = sums[:, :-1] * a[rows, None], sums[:, -1] * a[rows]
    return product, row_sums, column_sums * b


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


def link_terms(
    indices: Array,
    centres: Array,
    precisions: Array,
    columns: Array | None = None,
    threads: int = 1,
) -> Array:
    """Return ``exp(-precision . (2 asinh(z / 2) - centre)^2 / 2)``: (q, n), (m, q) -> (n, m).

    The first of the m terms are a constant and the indices z. Any `columns` (j, n) follow them.
    Native code may return a stand-in for a large result, which every primitive takes as its rows.
    """
    (q, n), m = indices.shape, len(centres)
    terms = np.empty((n, m))
    if m > 1 + q:
        points, pulls = 2 * np.arcsinh(indices / 2), precisions * centres
        powers = np.concatenate([points, points * points, np.ones((1, n))])
        factors = np.vstack([pulls.T, precisions.T / -2, (pulls * centres).sum(axis=1) / -2])
        np.exp(np.clip(np.dot(powers.T, factors, terms), _LEAST_EXPONENT, 0, out=terms), out=terms)
    terms[:, 0], terms[:, 1 : 1 + q] = 1, indices.T
    return terms if columns is None else np.concatenate([terms, columns.T], axis=1)


def linear_values(columns: Array, codes: Array | None, coef: Array, threads: int = 1) -> Array:
    """Return k linear functions of each row, as (k, n).

    `coef` has an entry for each of the columns (n, d), and then for each level in `codes` (n, f).
    """
    d = columns.shape[1]
    values = coef[:, :d] @ columns.T
    for factor in () if codes is None else codes.T:
        values += coef[:, d:].take(factor, axis=1)
    return values


def normal_sums(
    columns: Array,
    score: Array,
    information: Array | None,
    weights: Array | None = None,
    threads: int = 1,
) -> tuple[Array, Array]:
    """Return ``score @ W @ columns`` (k, m), and a Gram matrix under W times each row of the
    `information` (r, n). W is the diagonal matrix of the weights."""
    (n, m), w = columns.shape, 1 if weights is None else weights
    information = np.empty((0, n)) if information is None else information * w
    hessians = [gram(columns, columns, each) for each in information]
    return (score * w) @ columns, np.reshape(hessians, (len(hessians), m, m))


def level_sums(
    columns: Array,
    codes: Array,
    score: Array,
    information: Array,
    levels: int,
    paired: int,
    threads: int = 1,
) -> tuple[Array, Array, Array]:
    """Return each level's sum of the score and of the information (r, levels), and of the
    information times the columns and then the indicators of the levels of earlier factors
    (r, levels, d + paired). No two factors, which are the columns of `codes`, share a level.
    """
    from scipy.sparse import csc_array

    (n, f), found = codes.shape, []
    starts, later, earlier = f * np.arange(n + 1), *np.tril_indices(f, -1)
    indicators = csc_array((np.ones(n * f), codes.ravel(), starts), (levels, n))
    cells = (codes[:, later] * np.intp(paired) + codes[:, earlier]).ravel()
    for scores, weights in zip(score, information, strict=True):
        sums = indicators @ np.column_stack([scores, weights, columns * weights[:, None]])
        pairs = np.bincount(cells, weights.repeat(len(later)), levels * paired)
        found.append(np.hstack([sums, pairs.reshape(levels, paired)]))
    sums = np.array(found)
    return sums[:, :, 0], sums[:, :, 1], sums[:, :, 2:]


def leverages(columns: Array, root: Array, threads: int = 1) -> Array:
    """Return the squared length of ``root @ row``: (n, d), (k, d) -> (n,)."""
    projected = columns @ root.T
    return np.einsum("ij,ij->i", projected, projected)


def posterior(
    numbers: Array,
    totals: Array,
    cross: Array,
    precision: Array,
    gradient: Array,
    threads: int = 1,
) -> tuple[Array, Array, Array]:
    """Solve for each (q, p) gradient under its own Hessian, with a precision on the diagonal.

    The Hessians are a Gram matrix (q, d, d) of numbers, and the rest as `level_sums` gives it.
    Returns the solutions, the inverses' diagonals, and their columns up to the last factor's.
    """
    (q, p), d, dense = gradient.shape, numbers.shape[1], cross.shape[2]
    head, border = np.zeros((q, dense, dense)), cross[:, dense - d :]
    head[:, d:] = cross[:, : dense - d]
    head = head + head.swapaxes(1, 2)
    head[:, :d, :d] = numbers
    # Against rounding: more would blunt nearly collinear numbers, but factors repeat the constant.
    diagonal, levels = (
        head.reshape(q, -1)[:, :: dense + 1],
        (totals + precision[:, d:]) * (1 + 1e-10),
    )
    diagonal[:, :d] = (diagonal[:, :d] + precision[:, :d]) * (1 + 1e-12)
    diagonal[:, d:], last, pull = (
        levels[:, : dense - d],
        levels[:, dense - d :],
        gradient[:, :dense],
    )
    if p > dense:
        slopes = border / -last[..., None]
        head += gram(slopes, border)
        pull = pull + (gradient[:, None, dense:] @ slopes)[:, 0]
    root = inverse_root(head)
    within, step = gram(root, root), gram(root, root @ pull[..., None])
    if p == dense:
        return step[..., 0], within.diagonal(0, 1, 2).copy(), within
    across = slopes @ within
    return (
        np.hstack([step[..., 0], (slopes @ step)[..., 0] + gradient[:, dense:] / last]),
        np.hstack([within.diagonal(0, 1, 2), np.einsum("alh,alh->al", across, slopes) + 1 / last]),
        np.hstack([within, across]),
    )


def index_variances(
    columns: Array, codes: Array | None, variances: Array, covariances: Array, threads: int = 1
) -> Array:
    """Return the (q, n) variances of `linear_values`, under coefficients from `posterior`."""
    d, result = columns.shape[1], np.zeros((len(variances), len(columns)))
    for own, diagonal, among in zip(result, variances[:, d:], covariances, strict=True):
        mixed, pairs, image = 2 * among[d:, :d], among[d:, d:], columns @ among[:d, :d]
        for f, factor in enumerate(() if codes is None else (levels := codes.T)):
            image += mixed.take(factor, axis=0)
            own += diagonal[factor] + 2 * pairs[factor, levels[:f]].sum(axis=0)
        own += np.einsum("ij,ij->i", image, columns)
    return result


def shrinkage(
    squares: Array, variances: Array, widths: Array, priors: Array, log_odds: Array
) -> Array:
    """Return each estimate's posterior mean as a share of itself, and its posterior variance as a
    share of its own: (2, q, p), from the estimates' (q, p) squares and variances.

    Each row of `priors` (c, w) mixes normals about zero of the variances `widths` (q, w). They are
    averaged by their `log_odds` (q or 1, c) and by how well they explain all p estimates.
    """
    total = widths[:, :, None] + variances[:, None]
    likelihood = squares[:, None] / total + np.log(total)
    likelihood = np.exp((likelihood.min(axis=1, keepdims=True) - likelihood) / 2) + 1e-100
    marginal, kept = priors @ likelihood, widths[:, :, None] / total
    evidence = np.log(marginal).sum(axis=2) + log_odds
    evidence = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    evidence /= evidence.sum(axis=1, keepdims=True)
    belief = likelihood * (priors.T @ (evidence[:, :, None] / marginal)) * kept
    first, second = belief.sum(axis=1), (belief * kept).sum(axis=1)
    return np.array([first, first + squares / variances * (second - first**2)])


def softmax(
    values: Array, y: Array, contrasts: Array, log_shares: Array, powers: Array, threads: int = 1
) -> Array:
    """Return rows of the loss, the k scores and the information in each pair of the (k, n) values,
    where the classes' logits are ``contrasts @ values + log_shares`` and y is a row's contrasts.

    `powers` has one, each contrast and each pair's product, in a column for each class.
    """
    (k, n), size = values.shape, max(_TILE, 2 * _TILE**2 // len(contrasts))
    peak, sums = np.empty(n), np.empty((len(powers), n))
    for start in range(0, n, size):  # many classes times many rows would not fit in memory
        rows = slice(start, start + size)
        logits = contrasts @ values[:, rows]
        logits += log_shares[:, None]
        peak[rows] = logits.max(axis=0)
        logits -= peak[rows]
        sums[:, rows] = powers @ np.exp(np.maximum(logits, -30, out=logits), out=logits)
    sums[1:] *= 1 / sums[0]
    mean = sums[1 : 1 + k]
    for j in range(k):
        sums[1 + k + j * (j + 1) // 2 :][: j + 1] -= mean[j] * mean[: j + 1]
    sums[0] = peak + np.log(sums[0]) - np.einsum("kn,kn->n", y, values)
    np.subtract(y, mean, out=mean)
    return sums


def student(
    residuals: Array, log_scales: Array, df: float, spread: float, threads: int = 1
) -> Array:
    """Return five rows for the loss ``log(scale) + (df + 1) / 2 log(1 + e^2 / spread)``, where e is
    the residual over the scale: itself, its scores in the mean and in the log scale, and positive
    stand-ins for its curvature in each."""
    inverse, result = np.exp(-log_scales), np.empty((5, len(residuals)))
    e = residuals * inverse
    squares = e * e
    weight = (df + 1) / (spread + squares)
    result[0] = (df + 1) / 2 * np.log1p(squares / spread) + log_scales
    result[2], result[4] = weight * squares - 1, 2 * df / (df + 3)
    weight *= inverse
    result[1], result[3] = weight * e, (df + 1) / (df + 3) * weight * inverse
    return result


def index_derivatives(
    terms: Array,
    centres: Array,
    precisions: Array,
    coef: Array,
    score: Array,
    information: Array,
    weights: Array,
    threads: int = 1,
) -> tuple[Array, Array]:
    """Carry the score (k, n) in the functions ``coef @ terms.T`` over to their q indices.

    The `information` has one row for all functions, one for each, or one for each pair, as
    `pair_positions` lays them out. Returns the weighted score (q, n) and information (q, q, n).
    """
    (n, m), q, k = terms.shape, centres.shape[1], len(coef)
    slopes = coef.T[1 : 1 + q, :, None].repeat(n, axis=2)
    if precisions.any():
        rates, half = precisions.T[:, None] * coef, terms.T[1 : 1 + q, None] / 2
        moments = np.concatenate([rates * centres.T[:, None], rates]).reshape(-1, m)
        pulls, sums = (moments @ terms.T).reshape(2, q, k, n)
        slopes += (pulls - sums * (2 * np.arcsinh(half))) / np.sqrt(1 + half * half)
    if len(information) > k:
        curved = np.einsum("kln,aln->akn", information[pair_positions(k)], slopes) * weights
    else:
        curved = slopes * (information * weights)
    gradient = np.einsum("akn,kn->an", slopes, score) * weights
    return gradient, np.einsum("akn,bkn->abn", slopes, curved)


def penalised_step(
    hessian: Array, gradient: Array, coef: Array, roughness: Array, strengths: Array
) -> tuple[Array, Array, Array, float]:
    """Return the Newton step for each row of `coef`, the `inverse_root` of the penalised Hessian,
    each coefficient's degrees of freedom, and twice the gain that the steps promise.

    The penalty repeats `roughness` down the diagonal, with each row times its strength.
    """
    size, m = len(hessian), len(roughness)
    blocks, penalised = np.arange(size // m), hessian.copy()
    penalties = roughness * strengths.reshape(-1, m, 1)
    penalised.reshape(-1, m, size // m, m)[blocks, :, blocks] += penalties
    penalised.flat[:: size + 1] *= 1 + 1e-11  # against rounding
    root = inverse_root(penalised)
    pull = gradient - (coef.reshape(-1, m) @ roughness).reshape(coef.shape) * strengths
    step, columns = pull @ root.T @ root, root.reshape(size, -1, m).swapaxes(0, 1)
    spent = np.einsum("bij,bij->bi", columns.swapaxes(1, 2) @ columns, penalties)
    return step, root, 1 - spent.ravel(), float(np.vdot(step, pull))


def count_below(ordered: Array, values: Array) -> Array:
    """Return how many of some increasing numbers lie below each value, which is not NaN."""
    if len(ordered) <= _TILE:
        return ordered.searchsorted(values)
    order, counts = values.argsort(), np.empty(len(values), np.intp)
    counts[order] = ordered.searchsorted(values[order])  # several times faster in order
    return counts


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
    _invert_triangle(root)
    return root


def _invert_triangle(lower: Array) -> None:
    """In place, and by halves, as NumPy's inverse does not know that half the cells are zero."""
    if (half := lower.shape[-1] // 2) < 16:
        # LU leaves an upper triangle alone, so the inverse of the transpose is exactly triangular.
        lower[...] = np.linalg.inv(lower.swapaxes(-1, -2)).swapaxes(-1, -2)
        return
    first, last = lower[..., :half, :half], lower[..., half:, half:]
    _invert_triangle(first)
    _invert_triangle(last)
    lower[..., half:, :half] = -last @ lower[..., half:, :half] @ first
