"""Estimates of the score G, the gradient of the log density of the whitened predictors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ... import _threads
from ..._backend import kernels
from ..._data import Block, Dataset
from ..._typing import Array

Score = Callable[[Block], Array]
Density = str | Callable[[Array], Any]

MAX_DEGREE = 5  # of the polynomial in the elliptical score
KDE_WIDTHS = np.sqrt(1 / (1 + 2.0 ** np.arange(-3, 8.1, 0.5)))  # from 0.94 down to 0.06
KDE_JUDGES = 1024  # rows on which the widths are compared
KDE_PAIRS = 1 << 22  # pairs between two returns to Python


def estimate_score(density: Density, data: Dataset) -> Score | None:
    """A function from rows to their scores, or None for the normal score, which is -z."""
    if callable(density):
        return partial(_given_score, density, data.whitening.root)
    if density == "elliptical":
        return partial(_radial_score, _fit_radial(data))
    if density == "kde":
        return partial(_stored_score, data.whole.index, _kde_scores(data))
    return None


def _given_score(density: Callable[[Array], Any], root: Array, block: Block) -> Array:
    if not len(block):
        return block.Z
    gradient = np.asarray(density(block.X.copy()), dtype=np.float64)
    if gradient.shape != block.X.shape:
        raise ValueError(
            "density must return the gradient of log f at each row that it is given: "
            f"shape {block.X.shape}, not {gradient.shape}."
        )
    if not np.isfinite(gradient).all():
        row, column = np.argwhere(~np.isfinite(gradient))[0]
        raise ValueError(
            f"density returned NaN or infinity for row {block.index[row]}, column {column} of X."
        )
    return gradient @ root


def _radius(Z: Array) -> tuple[Array, Array]:
    """|z|^2, and its image in [-1, 1), where a polynomial cannot run away in the tails."""
    squares = np.einsum("ij,ij->i", Z, Z)
    return squares, (squares - Z.shape[1]) / (squares + Z.shape[1])


def _radial_score(coefficients: Array, block: Block) -> Array:
    return block.Z * -np.polyval(coefficients[::-1], _radius(block.Z)[1])[:, None]


def _radial_moments(block: Block) -> Array:
    """Second moments of [1, |z|^2 x^k for k up to twice the degree, div(x^k z) for k up to it]."""
    squares, x = _radius(block.Z)
    powers = np.vander(x, 2 * MAX_DEGREE + 1, increasing=True)
    divergences = block.Z.shape[1] * powers[:, : MAX_DEGREE + 1]
    divergences[:, 1:] += np.outer(1 - x * x, np.arange(1, MAX_DEGREE + 1)) * powers[:, :MAX_DEGREE]
    terms = np.column_stack([powers[:, 0], squares[:, None] * powers, divergences])
    return kernels().gram(terms, terms, block.w)


def _fit_radial(data: Dataset) -> Array:
    """Fit G = -a(x) z by score matching (Hyvarinen 2005), which needs no normalising constant.

    a is a polynomial in the bounded radius x. Its degree sets the smoothness: 0 is the normal
    density. The degree taken has the least loss E|G|^2 + 2 E div G, once charged for its optimism.
    """
    moments = data.sum(_radial_moments, 4 * MAX_DEGREE) / data.n
    means, fits = moments[0], []
    for size in range(1, MAX_DEGREE + 2):
        k = np.arange(size)
        products, divergences = 1 + k[:, None] + k, 2 * MAX_DEGREE + 2 + k
        gram = means[products]
        scale = np.sqrt(gram.diagonal())
        if not scale.all() or np.linalg.cond(gram / scale / scale[:, None]) > 1e7:
            break  # the radii take too few values
        coefficients = np.linalg.solve(gram, means[divergences])
        # Each row's estimating equations are linear in its terms.
        equations = np.zeros((size, len(means)))
        equations[k[:, None], products], equations[k, divergences] = coefficients, -1
        optimism = np.linalg.solve(gram, equations @ moments @ equations.T).trace() / data.n
        fits.append((np.log(data.n) * optimism - coefficients @ means[divergences], coefficients))
    return min(fits, key=lambda fit: fit[0])[1]


def _stored_score(index: Array, scores: Array, block: Block) -> Array:
    return scores[index.searchsorted(block.index)]


def _kde_sums(points: Array, Z: Array, weights: Array, width: float, values: Array) -> Array:
    """At each point, sums over the rows of kernel times [values, 1].

    The kernels are centred on rows shrunk toward zero, so that the estimate has the data's
    variance whatever the width, and is the normal density at width 1.
    """
    centres, step = (Z * (np.sqrt(1 - width**2) / width), weights, None), 1 + KDE_PAIRS // len(Z)
    step, parts = max(step, 256), []
    for start in range(0, len(points), step):
        rows = points[start : start + step] / width, None, None
        product, density, _ = kernels().pair_product(rows, centres, values, _threads.count())
        parts.append(np.column_stack([product, density]))
    return np.vstack(parts)


def _kde_scores(data: Dataset) -> Array:
    raise NotImplementedError
