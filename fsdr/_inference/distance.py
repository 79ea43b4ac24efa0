"""Distances between subspaces."""

from typing import Any

import numpy as np

from .._core.checks import check_choice
from .._core.typing import Array
from .._data import InputMatrix


def _orthonormal_columns(basis: Any, argument: str) -> Array:
    if hasattr(basis, "check_fitted"):
        basis.check_fitted()
    basis = getattr(basis, "components_", basis)
    table = InputMatrix(np.atleast_2d(basis), argument)
    rows = table.finite_rows(0, table.length)
    if len(rows) == 0:
        raise ValueError(f"{argument} has no directions.")
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    rows = rows / np.where(sizes > 0, sizes, 1)
    if np.linalg.matrix_rank(rows) < len(rows):
        raise ValueError(
            f"The rows of {argument} are not linearly independent. A basis has shape (q, p), "
            f"one direction a row; got {rows.shape}."
        )
    return np.linalg.qr(rows.T)[0]


def subspace_distance(A: Any, B: Any, *, metric: str = "trace") -> float:
    """Measure how far apart two subspaces are, from their principal angles.

    Parameters
    ----------
    A, B : array-like of shape (q, p) or (p,), or fitted estimator
        Bases with one direction a row, as in ``components_``. If their dimensions differ, the
        distance is that of the smaller subspace from the larger.
    metric : {"trace", "sine", "max_angle"}
        ``"trace"`` is 1 - r, where r is the root mean square cosine of the angles, as in Zhu and
        Zeng (2006). ``"sine"`` is their root mean square sine. Both lie between 0 and 1.
        ``"max_angle"`` is the largest angle, in radians.

    Examples
    --------
    >>> import fsdr
    >>> round(fsdr.subspace_distance([1, 0], [1, 1], metric="sine"), 4)
    0.7071
    """
    check_choice("metric", metric, ("trace", "sine", "max_angle"))
    first, second = _orthonormal_columns(A, "A"), _orthonormal_columns(B, "B")
    if len(first) != len(second):
        raise ValueError(
            f"A and B must have the same number of columns; got {len(first)} and {len(second)}."
        )
    small, large = sorted((first, second), key=lambda basis: basis.shape[1])
    # Sines from the residual keep their digits at small angles, where 1 - cos^2 would not.
    inside = large.T @ small
    sines = np.minimum(np.linalg.svd(small - large @ inside, compute_uv=False), 1)
    if metric == "max_angle":
        return float(np.arctan2(sines[0], np.linalg.svd(inside, compute_uv=False)[-1]))
    square = np.mean(sines**2)
    return float(np.sqrt(square) if metric == "sine" else square / (1 + np.sqrt(1 - square)))
