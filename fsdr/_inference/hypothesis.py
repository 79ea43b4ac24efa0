"""Read a hypothesis c'B = 0 about the directions B, as contrasts in whitened coordinates."""

from typing import Any

import numpy as np

from .._core.linalg import complement
from .._core.typing import Array
from .._data import Dataset, InputMatrix
from .inputs import column_indices

TOLERANCE = 1e-6  # on unit vectors, in standardised units


def _row_space(rows: Array) -> Array:
    """Orthonormal rows with the same span."""
    sizes = np.abs(rows).max(axis=1, keepdims=True)
    _, values, space = np.linalg.svd(rows / np.where(sizes > 0, sizes, 1), full_matrices=False)
    return space[values > 1e-10 * values[0]]


def collinearities(data: Dataset) -> Array:
    """Orthonormal combinations of the standardised columns that are constant, as columns."""
    scale = data.whitening.scale
    root = data.whitening.root / np.where(scale > 0, scale, 1)[:, None]
    if len(root) == data.rank:
        return root[:, :0]
    return complement(root)


def _whiten(data: Dataset, rows: Array) -> Array:
    """Standardised contrasts, as orthonormal whitened columns."""
    return np.linalg.qr((data.whitening.matrix.T * data.whitening.scale) @ rows.T)[0]


def _quoted(data: Dataset, columns: Any) -> str:
    return ", ".join(repr(data.names[j]) for j in columns)


def of_features(data: Dataset, features: Any) -> tuple[Array, str]:
    """The hypothesis that the directions can be written without these columns."""
    columns, ties = column_indices(data, features), collinearities(data)
    # Only a combination of the columns that no collinearity touches has a loading of its own.
    U, values, _ = np.linalg.svd(ties[columns])
    free = U[:, np.count_nonzero(values > TOLERANCE) :]
    for j, reach in zip(columns, np.linalg.norm(free, axis=1), strict=True):
        if not data.whitening.scale[j]:
            raise ValueError(f"Column {_quoted(data, [j])} is constant, so it cannot be tested.")
        if reach <= TOLERANCE:
            group = np.flatnonzero(np.abs(ties @ ties[j]) > TOLERANCE)
            raise ValueError(
                f"Column {_quoted(data, [j])} is a combination of others, so its loading has no "
                f"meaning alone. Test these columns together: {_quoted(data, group)}."
            )
    rows = np.zeros((free.shape[1], data.source.width))
    rows[:, columns] = free.T
    owners = {j: each for each in data.predictors for j in each.columns}
    names = (
        owners[j].name if {*owners[j].columns} <= {*columns} else data.names[j] for j in columns
    )
    return _whiten(data, rows), f"do not involve {', '.join(dict.fromkeys(names))}"


def of_contrast(data: Dataset, contrast: Any, q: int) -> tuple[Array, str]:
    """Rows c in the units of X, or Bura and Pfeiffer's rows over all q directions end to end."""
    table = InputMatrix(np.atleast_2d(contrast), "contrast")
    p, scale = data.source.width, data.whitening.scale
    if table.width not in (p, p * q):
        raise ValueError(
            f"contrast must have a column for each of X's {p} encoded ones; got {table.width}."
        )
    given = table.finite_rows(0, table.length)
    if not given.any():
        raise ValueError("contrast is all zeros, so it states no hypothesis.")
    given = given / np.tile(np.where(scale > 0, scale, 1), table.width // p)
    rows = _row_space(given.reshape(-1, p))
    if table.width > p and len(_row_space(given)) < q * len(rows):
        raise ValueError(
            "This contrast treats the directions differently, so it depends on the choice of "
            f"basis, and only the subspace is estimated. Give rows of length {p}, which apply to "
            "every direction."
        )
    ties = collinearities(data)
    involved = np.flatnonzero(np.abs(rows @ ties @ ties.T).max(axis=0) > TOLERANCE)
    if len(involved):
        raise ValueError(
            "The contrast has no meaning, because these columns are constant or combinations of "
            f"each other: {_quoted(data, involved)}. Drop the redundant ones."
        )
    return _whiten(data, rows), "are orthogonal to every row of the contrast"
