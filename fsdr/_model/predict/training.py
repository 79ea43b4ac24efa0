"""The rows that a final link is fitted to, seen through one set of directions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset
from .. import IndexModel
from ..directions import Fit
from ..families.base import Link
from ..rows.outliers import Bounds
from ..rows.reading import Reading
from ..rows.sample import Sample
from ..settings import settings
from ..solver import Quadratic, Rows, Streamed, Tile
from ..terms.bumps import Basis, detail_for
from ..terms.products import gram

TileOf = Callable[[Array, Array, Array], Tile]  # from some rows' indices, y and weights


def widened(values: Array, share: Array | float = settings.margin) -> Array:
    """The (2, k) ends of the columns' ranges, with a margin."""
    margin = share * np.ptp(values, axis=0)
    return np.array([values.min(axis=0) - margin, values.max(axis=0) + margin])


def _on_block(
    tile_of: TileOf, reading: Reading, B: Array, box: Array, link: Link, block: Block
) -> Quadratic:
    _, columns, y, w, _ = reading(block)
    return tile_of(np.clip(columns.times(B), *box), y, w).quadratic(link)


@dataclass(frozen=True)
class Training:
    data: Dataset
    sample: Sample  # whose weights the link is fitted under
    unbounded: Sample  # the same rows as new ones come, with the outlying ones left as they are
    units: Array | None  # codes from 0, if rows are held out a unit at a time
    B: Array  # (p, q) loadings of the sample's columns
    held_out: Array  # (n, q) indices
    box: Array  # (2, q): the least and largest that a link reads
    angles: Array  # by how much each direction may be off
    reads_all: bool = False  # whether a sum is a pass over the data

    @classmethod
    def of(cls, data: Dataset, model: IndexModel, heeds_units: bool) -> "Training":
        sample, units = model.sample, None
        if heeds_units and sample.units is not None:
            family, values = model.link.family, model.link(model.fit.indices(sample))
            scores = family.derivatives(values, sample.encoded(family)).score[0]
            units, sample = sample.unit_codes, sample.deflated(scores)
        unbounded = sample
        if sample.outlying.count:
            far = np.full(len(sample.reading.bounds.low), np.inf)
            reading = replace(sample.reading, bounds=Bounds(-far, far))
            free, rows = reading(sample.block), sample.positions
            w = sample.w * free.w[rows] / sample.reading(sample.block).w[rows]
            columns = free.columns.take(rows)
            unbounded = replace(sample, X=free.X[rows], columns=columns, w=w, reading=reading)
        none = np.empty((0, 0))
        return cls(data, sample, unbounded, units, none, none, np.empty((2, 0)), none)

    def along(self, fit: Fit, q: int) -> "Training":
        """Seen through the fit's first q directions."""
        axes = fit.axes[:, :q]
        z = fit.indices(self.unbounded) @ axes
        box = widened(z[self.sample.w > self.unbounded.w / 2])
        return replace(self, B=fit.B @ axes, held_out=z, box=box, angles=fit.angles[:q])

    def turned(self, turn: Array, angles: Array) -> "Training":
        B, held_out, box = self.B @ turn, self.held_out @ turn, widened(self.z @ turn)
        return replace(self, B=B, held_out=held_out, box=box, angles=angles)

    def undiscounted(self) -> "Training":
        """With the outlying rows at their full weight."""
        return replace(self, sample=self.unbounded)

    def unclamped(self) -> "Training":
        """With the outlying rows at their full weight, and as far out as they are."""
        return replace(self.undiscounted(), box=widened(self.held_out))

    def on_columns(self, most: int) -> "Training":
        """With every column as an index, or else their `most` leading principal components."""
        X, w = self.unbounded.X, self.unbounded.w / self.unbounded.n
        scales = 1 / np.maximum(np.sqrt(w @ (X - w @ X) ** 2), 1)
        X, coef = X * scales, np.diag(scales)
        if len(coef) > most:
            axes = np.linalg.eigh(gram(X, X, w))[1][:, -most:]
            X, coef = X @ axes, coef @ axes
        box = np.outer([-np.inf, np.inf], np.ones(X.shape[1]))
        B = self.sample.reading.loadings(coef)
        return replace(self.undiscounted(), B=self.sample.centred(B), held_out=X, box=box)

    def on_all_rows(self) -> "Training":
        return replace(self, reads_all=not self.sample.is_complete)

    @cached_property
    def z(self) -> Array:
        return np.clip(self.held_out, *self.box)

    @property
    def q(self) -> int:
        return self.B.shape[1]

    @property
    def n(self) -> float:
        """The independent observations that a sum is worth."""
        return self.data.n * self.sample.reading.evidence if self.reads_all else self.sample.n

    def tiled(self, tile_of: TileOf) -> Rows:
        """The rows as the solver takes them."""
        if not self.reads_all:
            return tile_of(self.z, self.sample.y, self.sample.w)
        visit = partial(_on_block, tile_of, self.sample.reading, self.B, self.box)
        return Streamed(lambda link: self.data.sum(partial(visit, link), len(link.basis) // 4))

    @cached_property
    def covariance(self) -> Array | None:
        """Of each row's indices, given its observed cells."""
        sample, missing = self.sample, self.sample.block.missing
        if missing is None or not self.q:
            return None
        directions = sample.reading.to_original(self.B)[0]
        return sample.reading.encoding.gap_covariance(missing[sample.positions], directions)

    def for_new_units(self, folds: Array) -> Array:
        """The indices, without the effect of any uncommon level that is in one fold alone."""
        columns, layout = self.sample.columns, self.sample.reading.layout
        if columns.codes is None or not layout.n_uncommon:
            return self.z
        seen = np.zeros((columns.n_levels, folds.max() + 1), bool)
        seen[columns.codes, folds[:, None]] = True
        is_private = np.append(np.zeros(layout.n_numbers, bool), seen.sum(axis=1) == 1)
        is_private[layout.loadings] = False
        return np.clip(self.held_out - columns.times(self.B * is_private[:, None]), *self.box)

    def basis(self, zoom: float, most: int = 1000) -> Basis:
        """Bumps `zoom` times as many as the search lays out, or none at zero."""
        if not zoom or not self.q:
            return Basis.linear(self.q)
        return Basis.curved(self.z, self.sample.n, detail_for(self.angles), most, zoom)
