"""Project rows on fitted directions, and hand them back in the container that was asked for."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from .._backend import kernels
from .._core import threads
from .._core.typing import Array
from .._data import InputMatrix
from .._data.encoding.columns import Encoding
from .._data.encoding.moments import centre
from .._data.reading.sparse import dense, is_sparse
from .._data.sources.table import BLOCK_CELLS, block_rows, wide_block_rows

NEAR_MEAN = 100  # standard deviations from zero


def project_few(X: Any, mean: Array, components: Array, keeps_type: bool = True) -> Array | None:
    """The projection of a few clean rows of floats, or None. Serving code makes many such calls."""
    if type(X) is not np.ndarray or X.shape[1:] != mean.shape or X.size > BLOCK_CELLS:
        return None
    if X.dtype.char not in "df" or not math.isfinite(np.vdot(X, X)):
        return None
    projected = (X - mean).dot(components.T)
    return projected if X.itemsize == 8 or not keeps_type else projected.astype(np.float32)


def project_blocks(
    table: InputMatrix, encoding: Encoding, mean: Array, scale: Array, components: Array
) -> Iterator[tuple[Array, Array | None]]:
    """(encoded X - mean) @ components.T in float64, and the gaps if any, a block at a time."""
    cells = table.row_cells if encoding.is_plain else len(encoding.formed_columns)
    size = min(block_rows(cells), wide_block_rows(cells))
    inputs, numbers = (slice(None), slice(None)) if encoding.is_plain else encoding.numbers
    matrix, origin = np.ascontiguousarray(components.T[numbers]), mean[numbers]
    effects = {}
    for j, factor in encoding.factors.items():
        own = components.T[encoding.span(j)]
        effects[j] = factor.with_average(own) - mean[encoding.span(j)] @ own
    # Centring after the product is 2 to 5 times faster, but loses digits if a mean is far out.
    is_near = not (matrix.any(axis=1) & (np.abs(origin) > NEAR_MEAN * scale[numbers])).any()

    def product(X: Array) -> Array:
        if is_near or is_sparse(X):
            return centre(X @ matrix, origin @ matrix)
        return kernels().project(X, origin, matrix)

    def visit(start: int) -> tuple[Array, Array | None]:
        cells, texts = table.cells(start, start + size, order="K")
        encoding.refuse_text(texts)
        if not encoding.is_plain:
            cells = dense(cells)
            table.gaps(cells, start)  # refuses infinity
        levels, missing = encoding.levels_of(cells), None
        projected = product(cells if encoding.is_plain else cells[:, inputs])
        is_complete = projected.size and np.isfinite(projected).all()
        if not is_complete and table.gaps(cells, start) is not None:
            X, missing = encoding.fill(encoding.form(cells, levels))
            projected = product(X if encoding.is_plain else X[:, encoding.is_number])
        for j, each in levels.items():
            projected += effects[j].take(each, axis=0)
        return projected, missing

    table.unused = encoding.unused
    for start in range(0, table.length, size):
        # One thread reads X about as fast as memory gives it.
        with threads.budget(1), np.errstate(invalid="ignore", over="ignore"):
            block = visit(start)
        yield block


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
