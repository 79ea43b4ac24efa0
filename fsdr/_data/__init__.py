"""From the caller's tables to validated, whitened blocks of rows."""

from .chunks import Chunks
from .dataset import Block, Dataset, survey
from .predictors import Predictors
from .sources import source_of
from .table import Source, Table
from .whitening import Whitening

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
