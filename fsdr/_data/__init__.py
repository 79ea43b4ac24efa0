"""From the caller's tables to validated, whitened blocks of rows."""

from .dataset import Block, Dataset
from .design import Design, ScoreSums
from .predictors import Predictors
from .reduction import Whitening
from .sources import source_of
from .sources.chunks import Chunks
from .sources.table import Source, Table
from .surveying import survey

__all__ = [
    "Block",
    "Chunks",
    "Dataset",
    "Design",
    "Predictors",
    "ScoreSums",
    "Source",
    "Table",
    "Whitening",
    "source_of",
    "survey",
]
