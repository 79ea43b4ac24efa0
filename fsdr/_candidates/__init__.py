"""The sums behind the candidate matrices of the published methods."""

from collections.abc import Callable

from .._core.typing import Array
from .._data import Block

# Rows -> each row's influence on some entries of a matrix, with shape (q, rows, m).
Influence = Callable[[Block], Array]
