"""How well predictions match the responses, under weights."""

import numpy as np

from ..._core.typing import Array


def r_squared(y: Array, predicted: Array, w: Array) -> float:
    """Averaged over the columns. A constant one counts 1 if it is matched, and otherwise 0."""
    shifted = y - y[0]
    left, total = w @ (y - predicted) ** 2, w @ (shifted - w @ shifted / w.sum()) ** 2
    return float(np.where(total > 0, 1 - left / np.where(total > 0, total, 1), left == 0).mean())


def concordance(time: Array, event: Array, risk: Array, w: Array) -> float:
    """Harrell's: of the pairs whose order is known, the share where the riskier row fails first."""
    # A row that is censored at the time of an event has outlived it.
    order = 2 * np.unique(time, return_inverse=True)[1] + (event == 0)
    rank, n, agreeing, known = np.unique(risk, return_inverse=True)[1], len(time), 0.0, 0.0
    # Each pair is counted at the highest bit in which its orders differ.
    for bit in range(int(order.max()).bit_length()):
        base, is_later = (order >> bit + 1) * n, order >> bit & 1 == 1
        keys, fails = (base + rank)[is_later], ~is_later & (event > 0)
        sorting = keys.argsort()
        below = np.append(0, w[is_later][sorting].cumsum())
        edges = base[fails] + np.broadcast_arrays(0, rank[fails], rank[fails] + 1, n)
        first, lower, tied, last = below[keys[sorting].searchsorted(edges)]
        agreeing += w[fails] @ ((lower + tied) / 2 - first)
        known += w[fails] @ (last - first)
    if not known:
        raise ValueError("y has no pair of rows whose order of failure is known.")
    return float(agreeing / known)
