"""Row weights that make the predictors look normal."""

from typing import Any

import numpy as np

from . import _threads
from ._checks import check_count, check_positive
from ._data import Predictors, Whitening
from ._data.moments import Moments
from ._seed import check_seed
from ._typing import Array

MAX_PAIRS = 10**11  # of rows and draws: about a minute at p = 10
DRAW_TILE, ROW_TILE = 256, 512  # their distances fill 1 MB


def _nearest(rows: Array, seed: list[int], count: int, spread: float) -> Array:
    """The row nearest to each of `count` normal draws. The last column of `rows` is -|z|^2 / 2."""
    draws = np.random.default_rng(seed).standard_normal((count, rows.shape[1])) * spread
    draws[:, -1] = 1
    best, nearest = np.full(count, -np.inf), np.zeros(count, np.intp)
    for start in range(0, len(rows), ROW_TILE):
        closeness = draws @ rows[start : start + ROW_TILE].T
        place = closeness.argmax(axis=1)
        value = closeness[np.arange(count), place]
        nearest = np.where(value > best, start + place, nearest)
        best = np.maximum(value, best)
    return nearest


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
        The probabilities are estimated from n times this many draws. Time grows as n^2, and
        n^2 * draws_per_row may not pass 1e11.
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
    check_count("draws_per_row", draws_per_row)
    seed, table = check_seed(random_state), Predictors(X)
    n, n_draws = table.length, table.length * int(draws_per_row)
    if n < 2:
        raise ValueError(f"X has {n} row(s), and weighting needs at least 2.")
    if n * n_draws > MAX_PAIRS:
        raise ValueError(
            f"{n:,} rows and {n_draws:,} draws make more than the limit of {MAX_PAIRS:.0e} pairs. "
            "Lower draws_per_row, or use FourierSDR, which needs no weights."
        )
    with _threads.budget(n_jobs):
        values = table.finite_rows(0, n)
        moments = Moments.of(values, np.ones(n))
        whitening = Whitening.of(moments.mean, moments.scatter / n)
        distinct, row_of, copies = np.unique(values, False, True, True, axis=0)
        Z = whitening(distinct)
        rows, hits = np.column_stack([Z, -(Z * Z).sum(axis=1) / 2]), np.zeros(len(Z))
        for nearest in _threads.map_in_order(
            lambda start: _nearest(rows, [seed, start], min(DRAW_TILE, n_draws - start), spread),
            range(0, n_draws, DRAW_TILE),
        ):
            np.add.at(hits, nearest, 1)
    return (hits / copies)[row_of.ravel()] / draws_per_row
