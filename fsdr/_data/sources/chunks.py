"""The source of rows for data that arrives in chunks: files, row groups, database cursors."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

from ..._core import threads
from ..predictors import Columns
from .stream import Stream, naming
from .table import Rows, Table, add_all, block_rows, join


def _is_empty(part: Any) -> bool:
    return part is None or (hasattr(part, "__len__") and len(part) == 0)


def _check_alike(first: tuple[Columns, str], table: Table) -> None:
    columns, response = first
    if table.columns != columns:
        raise ValueError(f"X has {table.columns}, but the first chunk has {columns}.")
    if table.y.kind != response:
        raise ValueError(
            f"y holds {table.y.kind}, but in the first chunk it holds {response}. Give it one "
            "type throughout."
        )


class Chunks(Stream):
    """Rows from a function that returns a fresh iterator of (X, y) or (X, y, weight)."""

    _advice = "make_chunks must return a fresh iterator over the same rows each time it is called."

    def __init__(self, make_chunks: Callable[[], Iterable[Any]], response: str = "auto") -> None:
        if not callable(make_chunks):
            raise TypeError(
                "make_chunks must be a function that returns a fresh iterator of (X, y), because "
                f"the rows are read more than once; got a {type(make_chunks).__name__}."
            )
        self._make_chunks, self._response = make_chunks, response
        self._begun: Iterator[tuple[int, Table]] | None = None

    @cached_property
    def _layout(self) -> tuple[Columns, str]:
        """The first chunk's columns and kind of response. The first pass goes on from there."""
        tables = self._tables()
        for first in tables:
            self._begun = chain(iter([first]), tables)
            return first[1].columns, first[1].y.kind
        raise ValueError("There are no rows to fit: make_chunks() gave none.")

    @property
    def columns(self) -> Columns:
        return self._layout[0]

    @property
    def names(self) -> tuple[str, ...] | None:
        return self.columns.names

    @property
    def width(self) -> int:
        return self.columns.width

    def _tables(self) -> Iterator[tuple[int, Table]]:
        offset = 0
        for number, chunk in enumerate(self._make_chunks()):
            if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
                raise TypeError(
                    f"Each chunk must be a tuple (X, y) or (X, y, weight), and chunk {number} is "
                    "not."
                )
            with naming(f"chunk {number}"):
                if all(map(_is_empty, chunk)):
                    continue
                X, y, weights = (*chunk, None)[:3]
                table = Table(X, y, weights, self._response, offset)
            offset += table.length
            yield number, table

    def _blocks(self, size: int) -> Iterator[Rows]:
        """The rows cut as a `Table` of them all would be, so that chunk sizes cannot matter."""
        layout, pieces = self._layout, []
        tables, self._begun = self._begun or self._tables(), None
        for number, table in tables:
            with naming(f"chunk {number}"):
                _check_alike(layout, table)
                for start in range(-(table.offset % size), table.length, size):
                    # Copied, because the caller may refill its buffer while threads read this.
                    pieces.append(join([table.rows(max(start, 0), start + size)]))
                    if start + size <= table.length:
                        yield pieces[0] if len(pieces) == 1 else join(pieces)
                        pieces = []
        if pieces:
            yield join(pieces)

    def _pass(self, function: Callable[[Rows], Any], width: int) -> Any:
        blocks = self._blocks(block_rows(width, self.width))
        return add_all(threads.map_in_order(function, (rows for rows in blocks if len(rows.w))))
