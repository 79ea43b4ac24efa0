"""Row weights that make the predictors look normal."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._core import threads
from .._core.checks import check_count, check_positive, check_seed
from .._core.typing import Array
from .._data import InputMatrix, Whitening
from .._data.encoding.moments import Moments

TREE_RANK = 6  # up to here a k-d tree finds neighbours faster than comparing all pairs
MAX_DRAWS, MAX_PAIRS = 10**9, 10**11  # the pairs of rows and draws take a minute at p = 10
DRAW_TILE, ROW_TILE = 256, 512  # their distances fill 1 MB


def _nearest_by_pairs(rows: Array, draws: Array) -> Array:
    """The last column of `rows` is -|z|^2 / 2, so that one product ranks the distances."""
    draws = np.column_stack([draws, np.ones(len(draws))])
    best, nearest = np.full(len(draws), -np.inf), np.zeros(len(draws), np.intp)
    for start in range(0, len(rows), ROW_TILE):
        closeness = draws @ rows[start : start + ROW_TILE].T
        place = closeness.argmax(axis=1)
        value = closeness[np.arange(len(draws)), place]
        nearest = np.where(value > best, start + place, nearest)
        best = np.maximum(value, best)
    return nearest


def _neighbour_search(Z: Array, n_draws: int) -> Callable[[Array], Array]:
    """A function from draws to the row of Z that is nearest to each."""
    if Z.shape[1] <= TREE_RANK:
        from scipy.spatial import KDTree

        tree = KDTree(Z)
        return lambda draws: tree.query(draws)[1]
    if len(Z) * n_draws > MAX_PAIRS:
        raise ValueError(
            f"{len(Z):,} rows and {n_draws:,} draws make more than the limit of {MAX_PAIRS:.0e} "
            "pairs. Lower draws_per_row, or use FourierSDR, which needs no weights."
        )
    return partial(_nearest_by_pairs, np.column_stack([Z, -(Z * Z).sum(axis=1) / 2]))


def voronoi_weights(
    X: Any,
    *,
    spread: float = 1.0,
    draws_per_row: int = 20,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Array:
    """Weight each row by the normal probability of the region that is nearest to it.

    Passed as ``sample_weight``, the weights bring X closer to the normal distribution that FC, FM
    and the classical estimators assume, at the price of a smaller effective sample.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n, p)
    spread : float
        The target normal has the mean of X, and its covariance times ``spread ** 2``.
    draws_per_row : int
        The probabilities are estimated from n times this many draws. With more than 6
        predictors time grows as n^2, and n^2 * draws_per_row may not pass 1e11.
    random_state : int or None
    n_jobs : int or None
        The most threads to use. The weights do not depend on it.

    Returns
    -------
    ndarray of shape (n,)
        Weights that are not negative and sum to n. Copies of a row share its weight equally.

    References
    ----------
    Cook and Nachtsheim (1994), Reweighting to achieve elliptically contoured covariates in
    regression, JASA 89, 592-599.

    Examples
    --------
    >>> import fsdr, numpy as np
    >>> X = np.random.default_rng(0).exponential(size=(200, 2))
    >>> round(float(fsdr.voronoi_weights(X).sum()))
    200
    """
    check_positive("spread", spread)
    seed, table = check_seed(random_state), InputMatrix(X)
    n = table.length
    if n < 2:
        raise ValueError(f"X has {n} row(s), and weighting needs at least 2.")
    check_count("draws_per_row", draws_per_row, high=MAX_DRAWS // n)
    n_draws = n * int(draws_per_row)
    with threads.budget(n_jobs):
        values = table.finite_rows(0, n)
        with np.errstate(over="ignore", invalid="ignore"):
            moments = Moments.of(values, np.ones(n))
        if not np.isfinite(moments.scatter).all():
            raise ValueError("X is too large to square in float64. Rescale it.")
        whitening = Whitening.of(moments.mean, moments.scatter / n)
        if whitening.rank == 0:
            raise ValueError("Every column of X is constant.")
        distinct, row_of, copies = np.unique(
            values, axis=0, return_inverse=True, return_counts=True
        )
        search, hits = _neighbour_search(whitening(distinct), n_draws), np.zeros(len(distinct))

        def nearest_rows(start: int) -> Array:
            shape = min(DRAW_TILE, n_draws - start), whitening.rank
            return search(np.random.default_rng([seed, start]).normal(0, spread, shape))

        for nearest in threads.map_in_order(nearest_rows, range(0, n_draws, DRAW_TILE)):
            np.add.at(hits, nearest, 1)
    return (hits / copies)[row_of.ravel()] / draws_per_row
