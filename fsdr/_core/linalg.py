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


def distinct_rows(table: Array) -> tuple[Array, Array]:
    """The first position of each distinct row, and which of them each row is."""
    table = np.ascontiguousarray(table + 0.0)  # so that -0.0 equals 0.0
    keys = table.view(f"V{table.itemsize * table.shape[1]}").ravel()
    return np.unique(keys, return_index=True, return_inverse=True)[1:]
