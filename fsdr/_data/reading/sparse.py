"""SciPy's sparse matrices, which are recognised without importing scipy.sparse."""

import sys
from typing import Any

import numpy as np

from ..._core.typing import Array


def is_sparse(data: Any) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and bool(module.issparse(data))


def by_rows(data: Any) -> Any:
    """As a CSR array, which shares the caller's storage if it can."""
    return sys.modules["scipy.sparse"].csr_array(data)


def tidy(rows: Any) -> Any:
    """A float64 copy with one entry for each cell that is not zero."""
    rows = rows.astype(np.float64)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return rows


def with_entries(rows: Any, entries: Array) -> Any:
    """The same cells with other values."""
    return type(rows)((entries, rows.indices, rows.indptr), shape=rows.shape)


def dense(values: Any) -> Array:
    return values.toarray() if is_sparse(values) else values


def stack(parts: Any) -> Any:
    """Blocks of rows one after another, in new storage: sparse if any of them is."""
    if any(map(is_sparse, parts)):
        return by_rows(sys.modules["scipy.sparse"].vstack(list(map(by_rows, parts))))
    return np.concatenate(parts)
