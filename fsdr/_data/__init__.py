"""From the caller's tables to validated, whitened blocks of rows."""

from .dataset import Block, Dataset, survey
from .predictors import Predictors
from .table import Source, Table
from .whitening import Whitening

__all__ = ["Block", "Dataset", "Predictors", "Source", "Table", "Whitening", "survey"]
