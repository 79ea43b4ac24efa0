"""A source of rows together with what one pass over it tells: size, whitening and response."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._core.typing import Array
from .design.sampling import Boost, by_content, by_position, draw
from .design.units import Design, UnitsUnknown
from .encoding.columns import Encoding, Predictor
from .encoding.moments import Moments
from .encoding.whitening import Whitening
from .reading.response import Response
from .reading.rows import Rows
from .sources.table import Held, Source, Table


class Block:
    """Rows of positive weight. The arrays may be shared or the caller's: never write to them."""

    def __init__(
        self, rows: Rows, whitening: Whitening, response: Response, design: Design
    ) -> None:
        self.X, self.codes, self.w, self.index = rows.X, rows.codes, rows.w, rows.index
        self.missing = rows.missing  # which cells of X were gaps, or None if none was
        # (n, k) numbers in y's units, (n,) class codes, or (n, 2) times and events
        self.y = response.encode(rows.y)
        self._rows, self._whitening, self._response = rows, whitening, response
        self._design = design
        self._Z: Array | None = None

    def __len__(self) -> int:
        return len(self.w)

    @property
    def Z(self) -> Array:
        """The whitened predictors, (n, rank)."""
        if self._Z is None:
            self._Z = self._whitening(self.X)
        return self._Z

    @property
    def v(self) -> Array:
        """The standardised response columns, or centred class indicators."""
        return self._response.standardize(self.y)

    @property
    def units(self) -> Array | None:
        """A uint64 label for each row's group or run, or None if rows are independent."""
        return self._design.units_of(self._rows)

    @property
    def units_with_copies(self) -> Array | None:
        """As `units`; among independent rows, copies of one observation share a label."""
        return self._design.units_of(self._rows, with_copies=True)

    @property
    def variance_weights(self) -> Array:
        """What multiplies an independent row's squared score in the variance of a weighted sum."""
        return self.w if self._design.weight_kind == "counts" else self.w**2


def _on_block(function: Callable[[Block], Any], context: tuple[Any, ...], rows: Rows) -> Any:
    """Whether the function must wait for the units, and its result if not."""
    try:
        return False, function(Block(rows, *context))
    except UnitsUnknown:
        return True, None


@dataclass
class Dataset:
    """What every estimator works on. Each O(n) statistic is a `sum` over its blocks."""

    source: Source
    n: float  # the sum of the weights, which `design.weights` has put on the scale of rows
    n_rows: int  # the rows of positive weight
    ddof: int
    moments: Moments  # of X's columns followed, if y is a few columns of numbers, by those
    whitening: Whitening
    response: Response
    design: Design
    encoding: Encoding
    tolerance: float | Array  # for `Whitening.of`: it sets aside columns that only rounding parts
    notes: tuple[str, ...] = ()  # on the encoding
    left_out: int = 0  # the rows that lack a response

    @property
    def rank(self) -> int:
        return self.whitening.rank

    @property
    def is_wide(self) -> bool:
        """Whether the survey found only means and variances, so that there is no `Block.Z`."""
        return self.moments.scatter.ndim == 1

    @property
    def is_labels(self) -> bool:
        return self.response.kind == "labels"

    @property
    def in_memory(self) -> bool:
        """Whether rows can be read in any order, through `block` and `whole`."""
        return isinstance(self.source, Table)

    @property
    def table(self) -> Table:
        assert isinstance(self.source, Table)
        return self.source

    @property
    def names(self) -> tuple[str, ...]:
        """Of the encoded columns."""
        return self.encoding.names

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        """The name, the encoded columns and whether it is a factor, for each column in use."""
        return tuple(self.encoding.by_input.values())

    def _block(self, rows: Rows) -> Block:
        return Block(rows, self.whitening, self.response, self.design)

    def sum(self, function: Callable[[Block], Any], width: int = 0) -> Any:
        """Add `function` over blocks, sized for temporaries of `width` columns.

        It may return arrays, numbers, lists (joined in row order), or tuples of these. It may
        run in other threads or processes, so it must not hold the dataset or change anything.
        """
        if self.in_memory and self.table.length <= self.source.block_rows(width):
            return function(self.whole)
        context = self.whitening, self.response, self.design.for_workers()
        must_wait, result = self.source.sum(partial(_on_block, function, context), width)
        # Asking for the kind of unit examines the order, so that the second try succeeds.
        return self.sum(function, width) if must_wait and self.design.unit_kind else result

    def block(self, start: int, stop: int) -> Block:
        """The rows of positive weight between two positions of an in-memory table."""
        return self._block(self.table.rows(start, stop))

    @cached_property
    def whole(self) -> Block:
        """All rows of an in-memory table, which takes O(n p) memory."""
        return self.block(0, self.table.length)

    def sample(self, size: int, seed: int = 0, boost: Boost | None = None) -> Block:
        """All rows if there are at most `size`, or about that many, weighted to stand for all.

        Unless X repeats itself a great deal, the same rows are drawn in whatever order they come.
        """
        if self.in_memory and self.n_rows <= size:
            return self.whole
        share = np.inf if self.n_rows <= size else size / self.n
        tickets = partial(by_content, self.whitening, seed)
        rows = draw(self.source, self.response, share, tickets, boost)
        if self.n_rows > size and (
            abs(rows.w.sum() / self.n - 1) > 0.1 or len(np.unique(tickets(rows))) < len(rows.w) / 8
        ):
            rows = draw(self.source, self.response, share, partial(by_position, seed), boost)
        return self._block(rows)

    def gathered(self) -> "Dataset":
        """The same rows in memory, which takes O(n p) of it."""
        rows = self.sample(self.n_rows)._rows
        return replace(self, source=Held(rows, self.response.kind))


def check_within_rank(n_components: int, data: Dataset) -> None:
    if n_components > data.rank:
        raise ValueError(
            f"n_components={n_components} is more than the rank of X, which is {data.rank} "
            f"(n_features={data.source.width}, less any constant or collinear columns)."
        )
