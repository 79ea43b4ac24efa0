"""Project rows on fitted directions, and hand them back in the container that was asked for."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from .._backend import kernels
from .._core import threads
from .._core.typing import Array
from .._data import Predictors
from .._data.moments import centre
from .._data.sources.table import BLOCK_CELLS, block_rows

NEAR_MEAN = 100  # standard deviations from zero


def project_few(X: Any, mean: Array, components: Array) -> Array | None:
    """The projection of a few clean rows of floats, or None. Serving code makes many such calls."""
    if type(X) is not np.ndarray or X.shape[1:] != mean.shape or X.size > BLOCK_CELLS:
        return None
    if X.dtype.char not in "df" or not math.isfinite(np.vdot(X, X)):
        return None
    projected = (X - mean).dot(components.T)
    return projected if X.itemsize == 8 else projected.astype(np.float32)


def project(rows: Predictors, mean: Array, scale: Array, components: Array) -> Array:
    """(X - mean) @ components.T, computed in float64 a block at a time."""
    projected = np.empty((rows.length, len(components)), rows.output_dtype)
    size, matrix = block_rows(rows.width), np.ascontiguousarray(components.T)
    # Centring after the product is 2 to 5 times faster, but loses digits if a mean is far out.
    is_near = not (components.any(axis=0) & (np.abs(mean) > NEAR_MEAN * scale)).any()
    # One thread reads X about as fast as memory gives it.
    with threads.budget(1), np.errstate(invalid="ignore"):
        for start in range(0, rows.length, size):
            block = rows.rows(start, start + size, order="K")
            if is_near:
                result = centre(block @ matrix, mean @ matrix)
            else:
                result = kernels().project(block, mean, matrix)
            if not result.size or not np.isfinite(result).all():
                rows.finite_rows(start, start + size)  # raises, naming the cell
            projected[start : start + size] = result
    return projected


def as_frame(projected: Array, kind: str, names: Array, original: Any) -> Any:
    """A pandas or Polars frame. The former keeps the index of a pandas original."""
    if kind == "polars":
        import polars as pl

        return pl.DataFrame(projected, schema=list(names), orient="row")
    import pandas as pd

    index = original.index if isinstance(original, pd.DataFrame) else None
    return pd.DataFrame(projected, index=index, columns=names, copy=False)


def check_same_columns(fitted: Sequence[Hashable], given: Sequence[Hashable]) -> None:
    """Refuse renamed or reordered columns, in the words that scikit-learn's users look for."""
    if fitted == given:
        return
    message = "The feature names should match those that were passed during fit.\n"
    differences = {
        "unseen at fit time": set(given) - set(fitted),
        "seen at fit time, yet now missing": set(fitted) - set(given),
    }
    for description, labels in differences.items():
        if labels:
            names = sorted(map(str, labels))
            message += f"Feature names {description}:\n"
            message += "".join(f"- {name}\n" for name in names[:5] + ["..."] * (len(names) > 5))
    if not any(differences.values()):
        message += "Feature names must be in the same order as they were in fit.\n"
    raise ValueError(message)
