"""Choose the source of rows that suits the caller's X, y, weights and groups."""

from typing import Any

from ..reading.matrix import is_dask
from .table import Source, Table


def source_of(
    X: Any, y: Any, sample_weight: Any = None, response: str = "auto", groups: Any = None
) -> Source:
    if is_dask(X):
        from .partitions import Partitions

        return Partitions(X, y, sample_weight, response, groups)
    return Table(X, y, sample_weight, response, groups)
