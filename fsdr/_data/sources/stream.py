"""What chunks and Dask collections share: they are read afresh, and may change, on each pass."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ..._core.typing import Array
from ..response import factorize
from ..sampling import scramble
from .table import Rows


@lru_cache
def _odd_factors(count: int, salt: int) -> Array:
    return scramble(np.arange(count), salt) | np.uint64(1)


def _row_codes(values: Array, salt: int) -> Array:
    bits = values.view(np.uint64)
    # Folded first, because a product carries a change in a bit only to the bits above it.
    return np.einsum("ij,j->i", bits ^ (bits >> np.uint64(32)), _odd_factors(bits.shape[1], salt))


def checksum(rows: Rows) -> int:
    """A sum over rows, so it does not depend on their order or on how they are cut."""
    codes = _row_codes(rows.X, 1) + _row_codes(rows.w[:, None], 2)
    if rows.y.ndim == 2:
        codes += _row_codes(rows.y, 3)
    else:
        labels, positions = factorize(rows.y)
        # Python's own hash of a string differs between processes.
        hashes = np.array([zlib.crc32(ascii(str(label)).encode()) for label in labels])
        codes += scramble(hashes, 3)[positions]
    return int(scramble(codes, 0).sum())


def _audited(function: Callable[[Rows], Any], rows: Rows) -> tuple[int, int, Any]:
    return len(rows.w), checksum(rows), function(rows)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say which chunk a complaint about the data refers to."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {place}: {error}") from error


class Stream:
    """A source supplies `_pass`; from here, each pass is checked against the first."""

    _advice: str  # how to make the passes agree
    _first_pass: tuple[int, int] | None = None

    def _pass(self, function: Callable[[Rows], Any], width: int) -> Any:
        raise NotImplementedError

    def sum(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        n_rows, total, result = self._pass(partial(_audited, function), width) or (0, 0, None)
        seen = n_rows, total % 2**64
        first = self._first_pass = self._first_pass or seen
        if seen != first:
            change = "other values" if n_rows == first[0] else f"{n_rows:,}, not {first[0]:,}"
            raise ValueError(
                f"The data gave different rows on a later pass ({change}). {self._advice}"
            )
        return result
