"""Give every cell a float64: a number is itself, a date is in days, and text gets a code."""

import datetime
import re
from collections.abc import Mapping
from numbers import Number
from typing import Any

import numpy as np

from ..._core.typing import Array
from .rows import factorize, is_missing, label_code

# Codes lie between this and its double, far above any number that can be squared.
FIRST_CODE = 2.0**900
DAY, EPOCH = datetime.timedelta(1), datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
NUMBER = re.compile(r"\s*[-+]?(\d[\d,]*\.?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
# Text with more distinct numbers than this, in most rows, is a measurement.
FEW_NUMBERS, FEW_WORDS = 10, 3


def is_time(cell: Any) -> bool:
    kinds = datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64
    return isinstance(cell, kinds) or hasattr(cell, "start_time")  # a pandas Period


def _days(cell: Any) -> float:
    if isinstance(cell, np.generic):
        return float(read_cells(np.array([cell]))[0][0])
    cell = getattr(cell, "start_time", cell)
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(EPOCH, cell)
    if isinstance(cell, datetime.datetime):
        return ((cell if cell.tzinfo else cell.replace(tzinfo=datetime.UTC)) - EPOCH) / DAY
    return (cell - EPOCH.date() if isinstance(cell, datetime.date) else cell) / DAY


def _code(text: str) -> float:
    """The text "3" is the level 3, so that a column's type may differ between tables."""
    if len(text) < 25 and NUMBER.fullmatch(text) and "," not in text:
        value = float(text)
        if text in (repr(value), f"{value:.0f}") and abs(value) < 2**53:
            return value
    return FIRST_CODE * (1 + (label_code(text) >> 12) * 2.0**-52)


def _fits_float(cell: Any) -> bool:
    return isinstance(cell, Number) and abs(cell) < 2**53  # type: ignore[arg-type]


def read_cells(cells: Array, are_levels: bool = False) -> tuple[Array, dict[float, str]]:
    """A column as float64 with NaN for gaps, and the text behind each code in it.

    If the cells `are_levels` of a categorical, whatever float64 cannot hold is read as its text.
    """
    kind = cells.dtype.kind
    if are_levels and kind in "iu" and cells.size and np.abs(cells).max() >= 2**53:
        kind = "O"
    if kind in "biuf":
        return np.asarray(cells, np.float64), {}
    if kind in "mM" and not are_levels:
        spans = cells - np.datetime64(0, "D") if kind == "M" else cells
        return spans / np.timedelta64(1, "D"), {}
    cells = cells.astype(object, copy=False)
    kinds = set(map(type, cells)) - {type(None)}
    is_numeric = all(issubclass(each, Number | np.bool_) for each in kinds)
    if is_numeric and not are_levels and np.timedelta64 not in kinds:
        return cells.astype(np.float64), {}
    distinct, positions = factorize(cells)
    values, texts = np.full(len(distinct), np.nan), {}
    cell: Any
    for k, cell in enumerate(distinct):
        if isinstance(cell, bytes):
            cell = cell.decode(errors="backslashreplace")
        if type(cell) is not str and is_missing(cell):
            continue
        if isinstance(cell, str) or (are_levels and not _fits_float(cell)):
            if text := str(cell):  # empty text is a gap
                values[k] = code = _code(text)
                texts[code] = text
        else:
            values[k] = _days(cell) if is_time(cell) else float(cell)
    return values[positions], texts


def measurement_as_text(counts: Mapping[Any, float]) -> str | None:
    """If these cells, each with its count, are measurements spoilt by text, one such cell.

    Whole numbers alone are not, since they may be postal codes or the numbers of sites.
    """
    words = [cell for cell in counts if isinstance(cell, str) and not NUMBER.fullmatch(cell)]
    share = sum(counts[word] for word in words) / (sum(counts.values()) or 1)
    if len(counts) - len(words) <= FEW_NUMBERS or share > (0.1 if len(words) > FEW_WORDS else 0.9):
        return None
    texts = sorted(cell for cell in counts if isinstance(cell, str))
    spoilt = sorted(words) + [text for text in texts if "," in text]
    if any(not isinstance(cell, str) for cell in counts):
        return next(iter(spoilt + texts), None)
    return next(iter(spoilt + [text for text in texts if "." in text]), None)
