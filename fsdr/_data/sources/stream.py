"""What chunks and Dask collections share: they are read afresh, and may change, on each pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..reading.rows import Rows, row_codes, scramble, value_codes
from .table import Source

RADIX = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Checksum:
    """Sums over rows that do not depend on how they are cut; adding two joins their rows."""

    n_rows: int = 0
    of_rows: int = 0  # whatever their order
    of_order: int = 0  # a polynomial in RADIX

    @classmethod
    def of(cls, rows: Rows) -> "Checksum":
        codes = row_codes(rows) + value_codes(rows.w[:, None], 2)
        codes = scramble(codes if rows.groups is None else codes + scramble(rows.groups, 4), 0)
        powers = np.full(len(codes), RADIX, np.uint64).cumprod()
        return cls(len(codes), int(codes.sum()), int(codes @ powers))

    def __add__(self, other: "Checksum") -> "Checksum":
        return Checksum(
            self.n_rows + other.n_rows,
            (self.of_rows + other.of_rows) % 2**64,
            (self.of_order + pow(RADIX, self.n_rows, 2**64) * other.of_order) % 2**64,
        )


def _audited(function: Callable[[Rows], Any], rows: Rows) -> tuple[Checksum, Any]:
    return Checksum.of(rows), function(rows)


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Say which chunk a complaint about the data refers to."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"In {place}: {error}") from error


class Stream(Source):
    """A source supplies `_pass`; from here, each pass is checked against the first."""

    _advice: str  # how to make the passes agree
    _first_pass: Checksum | None = None

    def _pass(self, function: Callable[[Rows], Any], width: int) -> Any:
        raise NotImplementedError

    def scan(self, function: Callable[[Rows], Any], width: int = 0) -> Any:
        seen, result = self._pass(partial(_audited, function), width) or (Checksum(), None)
        first = self._first_pass = self._first_pass or seen
        self.keeps_order &= seen.of_order == first.of_order
        if (seen.n_rows, seen.of_rows) != (first.n_rows, first.of_rows):
            counts = f"{seen.n_rows:,}, not {first.n_rows:,}"
            change = "other values" if seen.n_rows == first.n_rows else counts
            raise ValueError(
                f"The data gave different rows on a later pass ({change}). {self._advice}"
            )
        return result
