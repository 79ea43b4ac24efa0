"""Tell rows that repeat by chance, as discrete ones do, from copies of one observation."""

import numpy as np
from scipy.special import pdtrc

from ..._core.typing import Array
from ..reading.rows import value_codes

# A row that chance would give this many twins is common, and any number of them is credible.
COMMON_TWINS = 2.0
# Fewer expected twins explain a count unless its Poisson tail probability is below this.
UNLIKELY = 1e-3


def _alike(keys: Array, repeated: Array, counts: Array) -> Array:
    """How many other rows share the key of each repeated row, given as the columns of `keys`.

    A row's own repeats vouch for it only where its key is whole numbers, which do repeat.
    """
    codes = keys[:, 0] if keys.shape[1] == 1 else value_codes(keys + 0.0, 1)
    ordered, own = np.sort(codes), codes[repeated]
    distinct = 1 + np.count_nonzero(ordered[1:] != ordered[:-1])
    is_whole = 2 * distinct**2 <= len(keys) and (keys == np.floor(keys)).all()
    return ordered.searchsorted(own, "right") - ordered.searchsorted(own) - (is_whole or counts)


def originals(X: Array, y: Array) -> Array | None:
    """For each row, the position of the first row that it is a copy of. None if there is no copy.

    Each repeated row is judged on its own. A copy adds weight to an estimate, and no evidence.
    """
    y = y.reshape(len(y), -1)
    probe = np.sort(X @ np.cos(np.arange(X.shape[1])) + y[:, 0])
    if (np.diff(probe) > 1e-12 * np.abs(probe[1:])).all():
        return None
    codes = value_codes(np.column_stack([X, y]) + 0.0, 1)  # so that -0.0 equals 0.0
    _, first, group, counts = np.unique(codes, True, True, True)
    is_copied, n = counts > 1, len(X)
    repeated, counts = first[is_copied], counts[is_copied]
    if not len(repeated):
        return None
    same_X = np.full(len(counts), float(n))
    for column in X.T:
        same_X *= _alike(column[:, None], repeated, counts) / n
        if same_X.max() < UNLIKELY**2:  # the other columns of a wide table cannot matter
            break
    twins = np.maximum(same_X, _alike(X, repeated, counts)) * _alike(y, repeated, counts) / n
    is_copied[is_copied.copy()] = (twins < COMMON_TWINS) & (pdtrc(counts - 2, twins) <= UNLIKELY)
    return np.where(is_copied[group], first[group], np.arange(n)) if is_copied.any() else None
