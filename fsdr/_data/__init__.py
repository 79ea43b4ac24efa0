"""From the caller's tables to validated, whitened blocks of rows."""

from .dataset import Block, Dataset, survey
from .predictors import Predictors
from .reduction import Whitening
from .sources import source_of
from .sources.chunks import Chunks
from .sources.table import Source, Table

__all__ = [
    "Block",
    "Chunks",
    "Dataset",
    "Predictors",
    "Source",
    "Table",
    "Whitening",
    "source_of",
    "survey",
]
