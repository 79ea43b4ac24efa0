"""Estimates of the score G, the gradient of the log density of the whitened predictors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._backend import kernels
from ..._core import threads
from ..._core.typing import Array
from ..._data import Block, Dataset

Score = Callable[[Block], Array]
Density = str | Callable[[Array], Any]

MAX_DEGREE = 4  # of the polynomial in the elliptical score
# How hard a rough elliptical score is pulled toward the normal one. At 5 light tails suffer, and
# at 20 heavy tails lose a third of their gain.
TEMPERING = 10
KDE_WIDTHS = np.geomspace(0.95, 0.15, 13)
KDE_JUDGES = 512  # rows on which the widths are compared
# The pair sum averages the scores' noise away but not their bias, so it wants a narrower kernel
# than the density does. Shares from 0.65 to 0.85 did about equally well on known subspaces.
KDE_UNDERSMOOTHING = 0.75
KDE_WORK = 1 << 29  # pairs times columns between two returns to Python


def estimate_score(density: Density, data: Dataset) -> Score | None:
    """A function from rows to their scores, or None for the normal score, which is -z."""
    if callable(density):
        return partial(_given_score, density, data.whitening.root)
    if density == "elliptical":
        return _elliptical_score(data)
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
    scores = gradient @ root
    if np.abs(scores).max() > 1e100:
        raise ValueError("The gradients from density are too large to square in float64.")
    return scores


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


def _affine_moments(radial: Score, block: Block) -> tuple[Array, Array, float]:
    G = radial(block)
    return block.w @ G, kernels().gram(block.Z, G, block.w), block.w @ np.einsum("ij,ij->i", G, G)


def _elliptical_score(data: Dataset) -> Score:
    """The radial score, with two corrections that vanish as n grows.

    Every true score has mean 0 and E z G' = -I. Whitening makes the normal score meet both in the
    sample, which removes much of the pair sum's noise; so only the part of the radial score that
    is orthogonal to affine functions is added to it. A large such part is noisy too, and is shrunk.
    """
    radial = partial(_radial_score, _fit_radial(data))
    total, cross, squares = data.sum(partial(_affine_moments, radial))
    mean, slopes = total / data.n, cross / (data.n - data.ddof)
    rest = squares / data.n - mean @ mean - (slopes * cross).sum() / data.n
    share = 1 / (1 + TEMPERING * rest**2 / data.n)
    return lambda block: share * (radial(block) - mean - block.Z @ slopes) - block.Z


def _stored_score(index: Array, scores: Array, block: Block) -> Array:
    return scores[index.searchsorted(block.index)]


def _kde_sums(
    points: Array, Z: Array, weights: Array, width: float, values: Array
) -> tuple[Array, Array]:
    """At each point, the sums over the rows of kernel times values, and of the kernel.

    The kernels sit on rows shrunk toward zero, so that the estimate has the data's variance
    whatever the width, and is the normal density at width 1.
    """
    centres = Z * (np.sqrt(1 - width**2) / width), weights, None
    step = max(256, KDE_WORK // Z.size)
    parts = [
        kernels().pair_product(
            (points[start : start + step] / width, None, None), centres, values, threads.count()
        )
        for start in range(0, len(points), step)
    ]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def _kde_width(Z: Array, weights: Array) -> float:
    """A fixed share of the width with the best leave-one-out likelihood, on distinct rows."""
    squares = np.einsum("ij,ij->i", Z, Z)
    order = squares.argsort()  # judges spread evenly by radius do not depend on the rows' order
    levels = (np.arange(KDE_JUDGES) + 0.5) / KDE_JUDGES
    judges, votes = np.unique(
        order[weights[order].cumsum().searchsorted(levels)], return_counts=True
    )

    def likelihood(width: float) -> float:
        density = _kde_sums(Z[judges], Z, weights, width, Z[:, :0])[1]
        shift = (1 - np.sqrt(1 - width**2)) / width
        own = weights[judges] * np.exp(-squares[judges] * shift**2 / 2)
        # The floor stands above rounding, and stops one isolated row from deciding.
        others = np.maximum(density - own, 1e-9 * own + 1e-100)
        return votes @ np.log(others) / KDE_JUDGES - Z.shape[1] * np.log(width)

    return KDE_UNDERSMOOTHING * max(KDE_WIDTHS, key=likelihood)


def _kde_scores(data: Dataset) -> Array:
    """The score of a Gaussian kernel density estimate at every row of `data.whole`."""
    whole = data.whole
    # Copies are merged, or each would vouch for the other when it is left out.
    _, first, copy_of = np.unique(whole.X, axis=0, return_index=True, return_inverse=True)
    Z, weights = whole.Z[first], np.bincount(copy_of.ravel(), whole.w) / data.n
    width = _kde_width(Z, weights)
    sums, density = _kde_sums(Z, Z, weights, width, Z)
    # Where even a row's own kernel underflows, no other is nearer.
    local_means = np.where(density[:, None] > 1e-100, sums / (density[:, None] + 1e-300), Z)
    return ((np.sqrt(1 - width**2) * local_means - Z) / width**2)[copy_of.ravel()]
