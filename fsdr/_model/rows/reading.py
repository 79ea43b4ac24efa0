"""From the data's blocks to the model's rows, and from the model's loadings back to the data's."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset, Whitening
from ..._data.encoding.census import MOST_FORMED
from ..._data.encoding.columns import Encoding
from ..._data.encoding.moments import centre
from ..prior import Pool
from ..settings import settings
from ..terms.columns import Columns
from ..terms.products import level_sums
from .gaps import GapWeights
from .outliers import Bounds, Outlying


class Layout(NamedTuple):
    """Where the data's columns are among the loadings, which `Columns` lays out."""

    used: Array  # the columns of a block's X that are read: the numbers, then any indicators
    scale: Array  # that each is divided by
    loadings: Array  # the loading that each stands for
    encoded: Array  # for each loading its encoded column, or -1 if it has none
    starts: Array  # of the constant and of each factor among the levels, and then their number
    pools: tuple[Pool, ...]
    dummies: tuple[Array, ...] = ()  # the loadings of each large factor that came as flags

    @classmethod
    def of(cls, encoding: Encoding, whitening: Whitening, X: Array) -> "Layout":
        formed, spans = encoding.formed_columns, list(map(encoding.span, encoding.coded))
        # Each factor has one more loading, for the rows that count as its average level.
        levels = [np.append(np.arange(span.start, span.stop), -1) for span in spans]
        is_level = np.zeros(encoding.width, bool)
        for span in spans:
            is_level[span] = True
        is_level = is_level[formed]
        numbers = whitening.kept[~is_level[whitening.kept]]
        used = np.append(numbers, np.flatnonzero(is_level & (whitening.scale > 0)))
        scale, cells = np.full(len(used), 0.5), X.T[numbers]
        low, high = cells.min(axis=1, keepdims=True), cells.max(axis=1, keepdims=True)
        # A rare flag is expected to move y no more than a common one.
        is_flag = ((cells == low) | (cells == high)).all(axis=1) | ~encoding.is_number[numbers]
        scale[: len(numbers)] = np.maximum(
            whitening.scale[numbers], is_flag * (high - low)[:, 0] / 2
        )
        dummies = tuple(_dummy_runs(cells > low, is_flag))
        if not spans:
            loadings, starts = np.arange(len(used)), np.zeros(1, int)
            pools = _pools(len(used), starts, dummies, len(X)) if dummies else (Pool(slice(None)),)
            return cls(used, scale, loadings, formed[used], starts, pools, dummies)
        encoded = np.concatenate([formed[numbers], [-1], *levels])
        starts, order = np.cumsum([0, 1, *map(len, levels)]), encoded.argsort()
        loadings = order[encoded.searchsorted(formed[used], sorter=order)]
        pools = _pools(len(numbers), starts, dummies, len(X))
        return cls(used, scale, loadings, encoded, starts, pools, dummies)

    @property
    def n_numbers(self) -> int:
        return len(self.encoded) - int(self.starts[-1])

    @property
    def n_uncommon(self) -> int:
        """The levels that have no indicator."""
        return int(np.count_nonzero(self.encoded >= 0)) - len(self.used)

    @property
    def has_many_levels(self) -> bool:
        return bool(self.n_uncommon) or sum(map(len, self.dummies)) > MOST_FORMED

    def without_rare(self, columns: Columns) -> tuple["Layout", Columns, Array]:
        """For a search on these few rows: each factor's rarest levels join its last one, except in
        the largest factor, whose levels cost little. Also which loadings are left."""
        if columns.codes is None:
            return self, columns, np.arange(len(self.encoded))
        d, is_kept = self.n_numbers, np.bincount(columns.codes.ravel(), None, columns.n_levels) > 3
        is_kept[self.starts[1:] - 1] = is_kept[self.loadings[d:] - d] = True
        is_kept[columns.n_paired :] = True
        counts = np.append(0, is_kept.cumsum())
        kept = np.append(np.arange(d), d + np.flatnonzero(is_kept))
        starts = counts[self.starts]
        codes = np.where(is_kept, counts[:-1], (starts[1:] - 1).repeat(np.diff(self.starts)))
        pools = _pools(d, starts, self.dummies, len(columns.codes))
        loadings, encoded = kept.searchsorted(self.loadings), self.encoded[kept]
        layout = Layout(self.used, self.scale, loadings, encoded, starts, pools, self.dummies)
        levels = codes.astype(np.intc)[columns.codes]
        return layout, Columns(columns.numbers, levels, int(starts[-1]), int(starts[-2])), kept

    def columns(self, X: Array, codes: Array | None) -> Columns:
        """From a standardised X, and a block's codes."""
        if codes is None or len(self.starts) == 1:
            return Columns(X)
        levels = np.zeros((len(codes), 1 + codes.shape[1]), np.intc)
        np.add(codes, self.starts[1:-1].astype(np.intc), out=levels[:, 1:])
        numbers = np.ascontiguousarray(X[:, : self.n_numbers])
        return Columns(numbers, levels, int(self.starts[-1]), int(self.starts[-2]))


def _dummy_runs(is_on: Array, is_flag: Array) -> Iterator[Array]:
    """Many neighbouring flags of which no row has two, though by chance some would have."""
    run: list[int] = []
    taken = np.zeros(is_on.shape[1], bool)
    for j in [*np.flatnonzero(is_flag).tolist(), None]:
        if j is None or (taken & is_on[j]).any():
            expected_pairs = np.count_nonzero(taken) ** 2 / (2 * len(taken))
            if len(run) > settings.own_prior_levels and expected_pairs > settings.dummy_pairs:
                yield np.array(run)
            run, taken = [], np.zeros_like(taken)
        if j is not None:
            run.append(j)
            taken |= is_on[j]


def _pools(
    n_numbers: int, starts: Array, dummies: tuple[Array, ...], n_rows: int
) -> tuple[Pool, ...]:
    """A prior for each large factor, and one for the numbers and the other factors."""
    spans = [np.arange(*span) for span in pairwise((n_numbers + starts[1:]).tolist())]
    own = [*dummies, *(span for span in spans if len(span) > settings.own_prior_levels)]
    shared = np.concatenate([np.arange(n_numbers), *spans])
    shared = np.setdiff1d(shared, np.concatenate([shared[:0], *own]), assume_unique=True)
    return (Pool(shared),) * bool(len(shared)) + tuple(
        Pool(each, rows_per_level=n_rows / len(each)) for each in own
    )


class ModelRows(NamedTuple):
    X: Array  # the columns that are read, standardised. They steer the search
    columns: Columns  # the terms of the indices
    y: Array
    w: Array
    outlying: Outlying


@dataclass(frozen=True)
class Reading:
    """It holds no rows, so that workers can have it."""

    bounds: Bounds
    whitening: Whitening  # of the rows within the bounds
    layout: Layout
    encoding: Encoding
    class_codes: Array | None  # from the data's codes to the sample's, or -1 if it has none
    evidence: float  # the independent observations in one unit of the data's weight
    worth: float  # the share of that evidence which the rows would have, were none a copy
    has_counts: bool  # whether the data's weights count observations
    gaps: GapWeights | None = None

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.layout.pools

    def standardize(self, X: Array) -> Array:
        used = self.layout.used
        is_whole = len(used) == X.shape[1] == self.layout.n_numbers
        X = centre(X if is_whole else X.take(used, axis=1), self.whitening.mean[used])
        X /= self.layout.scale
        return X

    def __call__(self, block: Block) -> ModelRows:
        X, y, discount = self.bounds.apply(block.X, block.y)
        w, outlying = block.w * self.evidence, Outlying(0, ())
        if discount is not None:
            w, outlying = w * discount, Outlying.of(block.index[discount < 1])
        if self.gaps and block.missing is not None:
            w = w * self.gaps(self.gaps.blur(block.missing))
        if self.class_codes is not None:
            y = self.class_codes[y]
            w = w * (y >= 0)  # a model knows nothing of a class that the sample missed
        X = self.standardize(X)
        return ModelRows(X, self.layout.columns(X, block.codes), y, w, outlying)

    @cached_property
    def root(self) -> Array:
        """The standardised columns from the whitened coordinates."""
        return self.whitening.root[self.layout.used] / self.layout.scale[:, None]

    @cached_property
    def matrix(self) -> Array:
        """The whitened coordinates from the standardised columns."""
        return self.whitening.matrix[self.layout.used] * self.layout.scale[:, None]

    @cached_property
    def units(self) -> Array:
        """Each standardised column, in units of the term that it stands for."""
        is_number = np.arange(len(self.layout.used)) < self.layout.n_numbers
        return np.where(is_number, 1, 1 / self.layout.scale)[:, None]

    def loadings(self, coef: Array) -> Array:
        """From coefficients of the standardised columns. They may not be centred."""
        B = np.zeros((len(self.layout.encoded), coef.shape[1]))
        B[self.layout.loadings] = coef * self.units
        return B

    def to_original(self, B: Array) -> tuple[Array, Array]:
        """The same indices, as coefficients of the encoded columns and a constant."""
        layout, d = self.layout, self.layout.n_numbers
        B = np.concatenate([B[:d] / layout.scale[:d, None], B[d:]])
        directions = np.zeros((self.encoding.width + 1, B.shape[1]))
        directions[layout.encoded] = B
        constant = B[d : d + 1].sum(axis=0) - self.whitening.mean[layout.used[:d]] @ B[:d]
        return directions[:-1], constant

    def _cross_sums(self, B: Array, block: Block) -> tuple[Array, ...]:
        _, columns, _, w, _ = self(block)
        z = np.vstack([np.ones(len(w)), columns.times(B).T])
        weighted, of_levels = z * w, np.empty((len(z), 0))
        if columns.codes is not None:
            none = columns.numbers[:, :0]
            of_levels = level_sums(none, columns.codes, weighted, weighted, *columns[2:])[0]
        return weighted @ z.T, weighted @ block.X, of_levels

    def _scales(self, data: Dataset) -> Array:
        """Of the columns of a block's X, without the outlying rows."""
        return self.whitening.scale

    def along(self, data: Dataset, B: Array) -> Whitening:
        """All the encoded columns, with the indices that B gives as their only coordinates."""
        squares, of_formed, of_levels = data.sum(partial(self._cross_sums, B))
        encoding, total, starts = self.encoding, squares[0, 0], self.layout.starts
        cross, scale = np.empty((len(squares), encoding.width)), np.empty(encoding.width)
        formed = encoding.formed_columns
        cross[:, formed], scale[formed] = of_formed / total, self._scales(data)
        is_kept = np.ones(encoding.width, bool)
        is_kept[formed] = np.isin(np.arange(len(formed)), data.whitening.kept)
        for j, start, stop in zip(encoding.coded, starts[1:], starts[2:], strict=False):
            shares, sums = encoding.factors[j].shares, of_levels[:, start:stop] / total
            cross[:, encoding.span(j)] = sums[:, :-1] + sums[:, -1:] * shares
            scale[encoding.span(j)] = np.sqrt(shares * (1 - shares))
        centres = squares[0, 1:] / total
        spread = np.sqrt(squares.diagonal()[1:] / total - centres**2)
        root = ((cross[1:].T - cross[0, :, None] * centres) / spread).clip(
            -scale[:, None], scale[:, None]
        )
        return Whitening(
            cross[0], scale, self.to_original(B)[0] / spread, root, np.flatnonzero(is_kept)
        )
