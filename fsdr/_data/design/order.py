"""Notice rows that depend on their neighbours, and cut them into nearly independent runs.

A sum of scores x * residual is misjudged only if neighbours are alike in both factors. Sorting
independent rows makes them alike too, but only through the sort keys, which are allowed for.
"""

from typing import NamedTuple

import numpy as np

from ..._core.typing import Array

# A long table is judged on this many evenly spaced stretches of rows.
STRETCHES, STRETCH_ROWS, MAX_COLUMNS = 8, 2048, 128
MIN_ROWS = 20
# Standard errors of autocorrelation that count as alike. X is asked first, and strictly.
X_ALIKE, RESIDUALS_ALIKE = 3.5, 1.3
# Scores with a lower autocorrelation raise a 5% level to less than 6%.
HARMLESS = 0.04
TREND_ROWS, TREND_PIECES = 50, 16  # the least rows in a straight piece of trend; the most pieces
GRID_LEVELS = 30  # no factor of a designed experiment has more
# Runs miss a share reach / length of the variance. The first share is the aim; fewer than
# WANTED_RUNS are accepted to keep it below the second.
MISSED, MOST_MISSED = 0.06, 0.12
FEWEST_RUNS, WANTED_RUNS, MOST_RUNS = 10, 20, 500


class Runs(NamedTuple):
    """Consecutive rows that count as one unit: cut at `edges`, or else every `length` positions."""

    n_runs: int
    length: int
    edges: Array | None

    def of(self, index: Array) -> Array:
        if self.edges is None:
            return (index // self.length).astype(np.uint64)
        return self.edges.searchsorted(index, "right").astype(np.uint64)


def stretches(n_rows: int) -> list[tuple[int, int]]:
    """The ranges of positions whose rows `find_runs` wants."""
    if n_rows <= STRETCHES * STRETCH_ROWS:
        return [(0, 2**62)]
    starts = (n_rows * k // STRETCHES + 1 for k in range(STRETCHES))
    return [(start, start + STRETCH_ROWS - 1) for start in starts]


def _standardized(values: Array) -> Array:
    """The columns that vary, clipped so that no few rows decide."""
    values = values - values.mean(axis=0)
    scale = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    values = (values / np.where(scale > 0, scale, 1)).clip(-3, 3)
    values -= values.mean(axis=0)
    scale = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))
    return values[:, scale > 1e-6] / scale[scale > 1e-6]


def _alike(Z: Array, errors: float) -> Array:
    """The standardised columns whose neighbours are clearly alike, singly or taken together."""
    n, p = Z.shape
    products = Z[1:] * Z[:-1]
    # A column that is nearly always one value has a wider spread than 1 / sqrt(n) by chance.
    scores = products.sum(axis=0) / np.sqrt(np.maximum(n, np.square(products).sum(axis=0) / 2))
    singly = scores > np.sqrt(errors**2 + 2 * np.log(max(p, 1)))
    together = (
        scores.sum() > errors * p**0.5 and scores.sum() > errors * np.linalg.norm(Z.T @ Z) / n
    )
    return Z[:, (scores > scores.mean() / 2) | singly if together else singly]


def _sort_keys(steps: Array) -> tuple[list[int], Array]:
    """The columns by which the rows are sorted in turn, and the neighbours that stay tied."""
    keys: list[int] = []
    tied = np.ones(len(steps), bool)
    is_rise, is_fall = steps.T > 0, steps.T < 0
    while tied.mean() > 0.25:
        rises, falls = np.count_nonzero(is_rise & tied, 1), np.count_nonzero(is_fall & tied, 1)
        found = np.flatnonzero((rises == 0) != (falls == 0))
        if not len(found):
            break
        # The coarsest first: a finer key may be sorted only within its ties.
        keys.append(int(found[(rises + falls)[found].argmin()]))
        tied &= steps[:, keys[-1]] == 0
    return keys, tied


def _ranks(values: Array) -> Array:
    ranks = np.empty(values.shape[::-1])
    for own, column in zip(ranks, values.T, strict=True):
        order = column.argsort()
        ends = np.flatnonzero(np.diff(column[order], append=np.inf)) + 1
        sizes = np.diff(ends, prepend=0)
        own[order] = (2 * ends - sizes).repeat(sizes)
    return ranks.T


def _detrended(values: Array, pieces: Array) -> Array:
    """Standardised ranks less a line in each piece, without the columns that are all trend."""
    Z = _standardized(_ranks(values))
    starts = np.flatnonzero(np.diff(pieces, prepend=-1))
    sizes = np.diff(starts, append=len(Z))
    time = (np.arange(len(Z)) - (starts + (sizes - 1) / 2).repeat(sizes))[:, None]
    for basis in (np.ones_like(time), time):
        slopes = np.add.reduceat(basis * Z, starts) / (np.add.reduceat(basis**2, starts) + 1e-12)
        Z -= basis * slopes.repeat(sizes, axis=0)
    return _standardized(Z[:, Z.var(axis=0) > 0.02])


def _residuals(Z: Array, y: Array) -> Array:
    # Many series would explain any other by chance, and leave residuals that look independent.
    (n, p), y = Z.shape, _standardized(y)
    Z = Z[:, :: 1 + 20 * p // n] if n < 10 * p else Z
    gram = Z.T @ Z + 1e-6 * len(Z) * np.eye(Z.shape[1])
    return y - Z @ np.linalg.solve(gram, Z.T @ y)


def _autocorrelations(Z: Array) -> Array:
    """The columns' mean autocorrelation at lags 1, 2 and so on, while it is positive."""
    waves = np.fft.rfft(Z.T, 2 << len(Z).bit_length())  # other lengths can be slow
    power = (waves.real**2 + waves.imag**2).sum(axis=0)
    sums = np.fft.irfft(power)[: len(Z)]
    return sums[1:] / (sums[0] or 1) * np.minimum.accumulate(sums[1:] > 0)


def _dependence(X: Array, y: Array, index: Array) -> Array | None:
    """The autocorrelations of the scores, or None if rows are independent, sorted or not."""
    n, Z = len(X), _standardized(X)
    alike = _alike(Z, X_ALIKE)
    if not alike.size:
        return None
    p, steps = X.shape[1], np.diff(np.vstack([X.T, y.T])).T
    keys, tied = _sort_keys(steps)
    # The indicator of a level changes at most twice if the rows are sorted by its factor.
    is_key = np.count_nonzero(steps, axis=0) <= 2
    is_by_y = is_key[p:].all() or max(keys, default=0) >= p
    is_key[keys] = True
    is_key, same_y = is_key[:p], np.count_nonzero(steps[:, p:], axis=1) == 0
    if is_by_y:  # only rows with one y can show more than that X goes with y
        if same_y.mean() < 0.5 or any(key < p and steps[same_y, key].any() for key in keys):
            return None
        alike = _alike(_detrended(X, np.append(0, ~(same_y & tied)).cumsum()), X_ALIKE)
        return _autocorrelations(alike) if alike.size else None
    if len(keys) > 1 and tied.mean() < 0.5 and _count_levels(X).max() <= GRID_LEVELS:
        return None
    residuals = _residuals(Z, y)
    if is_key.any():
        count = min(TREND_PIECES, max(2, n // TREND_ROWS))
        pieces = (index - index[0]) * count // (index[-1] - index[0] + 1)
        pieces += np.append(0, np.diff(index) > STRETCH_ROWS // 8).cumsum()
        remainders = _detrended(X[:, ~is_key], pieces), _detrended(residuals, pieces)
        if not all(_alike(*each).size for each in zip(remainders, (X_ALIKE, 3.0), strict=True)):
            return None
    residuals = _alike(_standardized(residuals), RESIDUALS_ALIKE)
    if not residuals.size:
        return None
    scores = _autocorrelations(alike) * _autocorrelations(residuals)
    return scores if scores[0] > HARMLESS else None


def _count_levels(X: Array) -> Array:
    return 1 + np.count_nonzero(np.diff(np.sort(X, axis=0), axis=0), axis=0)


def _edges(Z: Array, count: int) -> Array:
    """Cuts near even spacing, each where X jumps most, so that repeated measures stay together."""
    jumps, length = np.square(np.diff(Z, axis=0)).sum(axis=1), len(Z) / count
    starts = (np.arange(1, count) * length - length / 3).astype(np.intp)
    near = starts[:, None] + np.arange(max(1, int(2 * length / 3)))
    return 1 + starts + jumps[near].argmax(axis=1)


def find_runs(X: Array, y: Array, index: Array, n_rows: int, is_series: bool) -> Runs | None:
    """Runs for `n_rows` rows, from those in `stretches`. None if they look independent."""
    is_all = len(X) == n_rows
    # A row repeated on the spot stands for a weight.
    is_new = np.append(True, (X[1:] != X[:-1]).any(axis=1) | (y[1:] != y[:-1]).any(axis=1))
    if not is_new.all():
        X, y, index = X[is_new], y[is_new], index[is_new]
    X = np.asfortranarray(X)  # all the work is down the columns
    scores = _dependence(X, y, index) if len(X) >= MIN_ROWS else None
    if scores is None and not is_series:
        return None
    n = len(X) if is_all else int(n_rows * is_new.mean())
    length = max(n / MOST_RUNS, n ** (1 / 3) if is_series else 2)
    if scores is not None:
        reach = 2 * (np.arange(1, len(X)) @ scores) / (1 + 2 * scores.sum())
        length = max(length, min(reach / MISSED, max(n / WANTED_RUNS, reach / MOST_MISSED)))
    count = min(n, max(int(n / length), FEWEST_RUNS))
    if is_all:
        edges = np.unique(index[_edges(_standardized(X), count)])
        return Runs(len(edges) + 1, round(n_rows / count), edges)
    # Rows of weight zero keep their positions.
    filled = len(is_new) / (STRETCHES * (STRETCH_ROWS - 1))
    return Runs(count, int(np.ceil(n_rows / filled / count)), None)
