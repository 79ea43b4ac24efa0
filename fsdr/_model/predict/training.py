"""The rows that a final link is fitted to, seen through one set of directions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._core.typing import Array
from ..._data import Block, Dataset
from .. import IndexModel
from ..directions import Fit
from ..rows.outliers import Bounds
from ..rows.sample import Reading, Sample
from ..terms.bumps import Basis, detail_for

Term = Callable[[Array, Array, Array], Any]  # of some rows' indices, y and weights
MARGIN = 0.05  # of a range: how far beyond it a trend is followed


def widened(values: Array, share: Array | float = MARGIN) -> Array:
    """The (2, k) ends of the columns' ranges, with a margin."""
    margin = share * np.ptp(values, axis=0)
    return np.array([values.min(axis=0) - margin, values.max(axis=0) + margin])


def _on_block(term: Term, reading: Reading, B: Array, box: Array, block: Block) -> Any:
    X, y, w, _ = reading(block)
    return term(np.clip(X @ B, *box), y, w)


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
            (X, _, w, _), rows = reading(sample.block), sample.positions
            w = sample.w * w[rows] / sample.reading(sample.block)[2][rows]
            unbounded = replace(sample, X=X[rows], w=w, reading=reading)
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
        B = np.diag(1 / np.maximum(np.sqrt(w @ (X - w @ X) ** 2), 1))
        if len(B) > most:
            B = B @ np.linalg.eigh(B @ (X.T * w @ X) @ B)[1][:, -most:]
        box = np.outer([-np.inf, np.inf], np.ones(B.shape[1]))
        return replace(self.undiscounted(), B=B, held_out=X @ B, box=box)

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

    def sum(self, term: Term, width: int) -> Any:
        if not self.reads_all:
            return term(self.z, self.sample.y, self.sample.w)
        return self.data.sum(partial(_on_block, term, self.sample.reading, self.B, self.box), width)

    @cached_property
    def covariance(self) -> Array | None:
        """Of each row's indices, given its observed cells."""
        sample, missing = self.sample, self.sample.block.missing
        if missing is None or not self.q:
            return None
        directions = sample.reading.to_original(self.B)
        return sample.encoding.gap_covariance(missing[sample.positions], directions)

    def basis(self, zoom: float, most: int = 1000) -> Basis:
        """Bumps `zoom` times as many as the search lays out, or none at zero."""
        if not zoom or not self.q:
            return Basis.linear(self.q)
        return Basis.curved(self.z, self.sample.n, detail_for(self.angles), most, zoom)
