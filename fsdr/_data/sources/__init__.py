"""Choose the source of rows that suits the caller's X, y and weights."""

from typing import Any

from ..predictors import is_dask
from .table import Source, Table


def source_of(X: Any, y: Any, sample_weight: Any = None, response: str = "auto") -> Source:
    if is_dask(X):
        from .partitions import Partitions

        return Partitions(X, y, sample_weight, response)
    return Table(X, y, sample_weight, response)
