"""Operations on arrays that both the estimators and the inference need."""

from functools import cache

import numpy as np

from .typing import Array


def complement(columns: Array) -> Array:
    """An orthonormal basis of all that is orthogonal to some independent columns."""
    return np.linalg.qr(columns, mode="complete")[0][:, columns.shape[1] :]


@cache
def pair_positions(k: int) -> Array:
    """Where each entry of a symmetric (k, k) matrix lies in its lower triangle, read by rows."""
    later, earlier = np.maximum(*np.indices((k, k))), np.minimum(*np.indices((k, k)))
    return later * (later + 1) // 2 + earlier
