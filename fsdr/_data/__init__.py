"""From the caller's tables to validated, whitened blocks of rows."""

from .dataset import Block, Dataset
from .design.units import Design
from .encoding.whitening import Whitening
from .reading.matrix import InputMatrix
from .sandwich import ScoreSums
from .sources import source_of
from .sources.chunks import Chunks
from .sources.table import Source, Table
from .surveying import survey

__all__ = [
    "Block",
    "Chunks",
    "Dataset",
    "Design",
    "InputMatrix",
    "ScoreSums",
    "Source",
    "Table",
    "Whitening",
    "source_of",
    "survey",
]
