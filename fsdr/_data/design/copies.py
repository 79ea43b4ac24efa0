"""Tell rows that repeat by chance, as discrete ones do, from copies of one observation."""

import numpy as np
from scipy.special import pdtrc

from ..._core.typing import Array
from ..reading.rows import value_codes

# A row that chance would give this many twins is common, and any number of them is credible.
COMMON_TWINS = 2.0
# Fewer expected twins explain a count unless its Poisson tail probability is below this.
UNLIKELY = 1e-3


def _distinct(table: Array) -> tuple[Array, Array]:
    """The first position of each distinct row, and which of them each row is."""
    codes = value_codes(table + 0.0, 1)  # so that -0.0 equals 0.0
    return np.unique(codes, return_index=True, return_inverse=True)[1:]


def _alike(keys: Array, counts: Array) -> Array:
    """How many other rows share each distinct row's key, given as the columns of `keys`.

    A row's own repeats vouch for it only where its key is whole numbers, which do repeat.
    """
    group = np.unique(
        keys[:, 0] if keys.shape[1] == 1 else value_codes(keys + 0.0, 1), return_inverse=True
    )[1]
    is_whole = 2 * (group.max() + 1) ** 2 <= counts.sum() and (keys == np.floor(keys)).all()
    return np.bincount(group, counts)[group] - (1 if is_whole else counts)


def originals(X: Array, y: Array) -> Array | None:
    """For each row, the position of the first row that it is a copy of. None if there is no copy.

    Each repeated row is judged on its own. A copy adds weight to an estimate, and no evidence.
    """
    y = y.reshape(len(y), -1)
    probe = np.sort(X @ np.cos(np.arange(X.shape[1])) + y[:, 0])
    if (np.diff(probe) > 1e-12 * np.abs(probe[1:])).all():
        return None
    first, group = _distinct(np.column_stack([X, y]))
    counts, X, y, n = np.bincount(group), X[first], y[first], len(group)
    if len(first) == n:
        return None
    same_X = np.where(counts > 1, float(n), 0)
    for column in X.T:
        same_X *= _alike(column[:, None], counts) / n
        if same_X.max() < UNLIKELY**2:  # the other columns of a wide table cannot matter
            break
    twins = np.maximum(same_X, _alike(X, counts)) * _alike(y, counts) / n
    is_chance = (twins >= COMMON_TWINS) | (pdtrc(np.maximum(counts - 2, 0), twins) > UNLIKELY)
    is_copied = (counts > 1) & ~is_chance
    return np.where(is_copied[group], first[group], np.arange(n)) if is_copied.any() else None
