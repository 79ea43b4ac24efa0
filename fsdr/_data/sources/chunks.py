"""The source of rows for data that arrives in chunks: files, row groups, database cursors."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from ..._core import threads
from ..reading.matrix import Columns
from ..reading.rows import Rows, join
from ..reading.sparse import is_sparse
from .stream import Stream, naming
from .table import Table, add_all


def _is_empty(part: Any) -> bool:
    if is_sparse(part):
        return part.shape[0] == 0
    return part is None or (hasattr(part, "__len__") and len(part) == 0)


class Layout(NamedTuple):
    """What all chunks have in common."""

    columns: Columns
    response_kind: str
    response: str  # in words
    has_groups: bool
    guesses_labels: bool
    row_cells: int | None  # if the rows are sparse

    @classmethod
    def of(cls, table: Table) -> "Layout":
        return cls(
            table.columns,
            table.response_kind,
            str(table.y),
            table.groups is not None,
            table.guesses_labels,
            table.row_cells if table.is_sparse else None,
        )

    def check(self, table: Table) -> None:
        if table.columns != self.columns:
            raise ValueError(f"X has {table.columns}, but the first chunk has {self.columns}.")
        if str(table.y) != self.response:
            raise ValueError(
                f"y holds {table.y}, but in the first chunk it holds {self.response}. Give it one "
                "type throughout."
            )
        if (table.groups is not None) != self.has_groups:
            raise ValueError("Either every chunk or none must have groups.")


class Chunks(Stream):
    """Rows from a function that returns a fresh iterator of (X, y[, weight[, groups]])."""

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
    def _layout(self) -> Layout:
        """That of the first chunk. The first pass goes on from there."""
        tables = self._tables()
        for first in tables:
            self._begun = chain(iter([first]), tables)
            return Layout.of(first[1])
        raise ValueError("There are no rows to fit: make_chunks() gave none.")

    @cached_property
    def columns(self) -> Columns:  # type: ignore[override]
        return self._layout.columns

    @cached_property
    def width(self) -> int:  # type: ignore[override]
        return self.columns.width

    @cached_property
    def response_kind(self) -> str:  # type: ignore[override]
        return self._layout.response_kind

    @property
    def guesses_labels(self) -> bool:  # type: ignore[override]
        return self._layout.guesses_labels

    @property
    def is_sparse(self) -> bool:  # type: ignore[override]
        return self._layout.row_cells is not None

    @property
    def row_cells(self) -> int:
        return self._layout.row_cells or self.width

    def _tables(self) -> Iterator[tuple[int, Table]]:
        offset = 0
        for number, chunk in enumerate(self._make_chunks()):
            if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3, 4):
                raise TypeError(
                    "Each chunk must be a tuple (X, y), (X, y, weight) or (X, y, weight, "
                    f"groups), and chunk {number} is not."
                )
            with naming(f"chunk {number}"):
                if all(map(_is_empty, chunk)):
                    continue
                X, y, weights, groups = (*chunk, None, None)[:4]
                table = Table(X, y, weights, self._response, groups, offset)
            offset += table.length
            yield number, table

    def _blocks(self, size: int) -> Iterator[Rows]:
        """The rows cut as a `Table` of them all would be, so that chunk sizes cannot matter."""
        layout, pieces = self._layout, []
        tables, self._begun = self._begun or self._tables(), None
        for number, table in tables:
            with naming(f"chunk {number}"):
                layout.check(table)
                for start in range(-(table.offset % size), table.length, size):
                    # Copied, because the caller may refill its buffer while threads read this.
                    pieces.append(join([table.read(max(start, 0), start + size)]))
                    if start + size <= table.length:
                        yield pieces[0] if len(pieces) == 1 else join(pieces)
                        pieces = []
        if pieces:
            yield join(pieces)

    def _pass(self, function: Callable[[Rows], Any], width: int) -> Any:
        blocks = self._blocks(self.block_rows(width))
        return add_all(threads.map_in_order(function, blocks))
