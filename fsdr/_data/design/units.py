"""The independent units of a table, and the folds and resamples that keep them whole."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..._core.typing import Array
from ..reading.response import Response
from ..reading.rows import Rows, row_codes, scramble, with_codes
from ..reading.sparse import dense
from ..sources.table import Source, Table
from . import order
from .copies import originals
from .weights import Weights

COUNTED_GROUPS = 1 << 16  # more groups than this are counted from a sample, to within 1%
COPY_CELLS = 1 << 24  # copies are sought in tables in memory, up to this size
MAX_BATCH, BATCH_CELLS = 256, 1 << 19  # resamples, and their weights or directions, at one time
# Drawing observations one by one is faster than a multinomial, unless the counts are this large.
MAX_MEAN_COUNT = 16


class UnitsUnknown(LookupError):
    """A block of a stream was asked for its units before the order of the rows was examined."""


@dataclass(frozen=True)
class GroupCount:
    """Counts distinct groups in bounded memory, by their smallest codes; adding two merges them."""

    smallest: Array

    @classmethod
    def of(cls, groups: Array) -> "GroupCount":
        return cls(np.unique(scramble(groups, 0))[:COUNTED_GROUPS])

    def __add__(self, other: "GroupCount") -> "GroupCount":
        return GroupCount(np.union1d(self.smallest, other.smallest)[:COUNTED_GROUPS])

    def __int__(self) -> int:
        count = len(self.smallest)
        return count if count < COUNTED_GROUPS else round(count * 2**64 / int(self.smallest[-1]))


def _in_stretches(spans: list[tuple[int, int]], response: Response, rows: Rows) -> list[tuple]:
    cuts = [slice(*rows.index.searchsorted(span)) for span in spans]
    columns = slice(None, None, -(-rows.X.shape[1] // order.MAX_COLUMNS))
    return [
        (
            dense(rows.X[cut, columns]).copy(),
            response.few_columns(rows.y[cut]),
            rows.index[cut].copy(),
        )
        for cut in cuts
        if cut.stop > cut.start
    ]


class Design:
    """How the rows were collected. What takes work to find out is found when first asked for."""

    def __init__(
        self, source: Source, response: Response, weights: Weights, n_groups: int, row_order: str
    ) -> None:
        self._source: Source | None = source
        self._response, self._n_groups, self._row_order = response, n_groups, row_order
        self.weights, self.weight_kind = weights, weights.kind

    def for_workers(self) -> "Design":
        """What a pass needs of it. A stream cannot be examined from within one of its passes."""
        if isinstance(self._source, Table):
            return self
        detached = copy.copy(self)
        detached._source, detached._originals = None, None
        return detached

    @cached_property
    def _runs(self) -> order.Runs | None:
        source, is_series = self._source, self._row_order == "series"
        if self._n_groups or self._row_order == "independent":
            return None
        if self.weight_kind == "counts" and self.weights.are_given and not is_series:
            return None
        if source is None:
            raise UnitsUnknown
        n_rows = self.weights.totals.n_rows
        spans = order.stretches(n_rows)
        select = partial(_in_stretches, spans, self._response)
        if isinstance(source, Table) and len(spans) > 1 and not source.is_wide:
            pieces = [piece for span in spans for piece in select(source.rows(*span))]
        else:
            pieces = source.sum(select)
        if not pieces or not source.keeps_order:
            return None
        X, y, index = map(np.concatenate, zip(*pieces, strict=True))
        return order.find_runs(X, y, index, n_rows, is_series)

    @cached_property
    def _rows(self) -> Rows:
        """The weights, positions and groups of all rows of a table in memory."""
        assert isinstance(self._source, Table)
        rows = self._source.rows(0, self._source.length)
        return rows._replace(X=np.empty((len(rows.w), 0)), missing=None, codes=None)

    @cached_property
    def _originals(self) -> Array | None:
        """For each row of a table in memory, the row that it copies, if chance cannot explain."""
        table = self._source
        if self.weight_kind == "counts" or not isinstance(table, Table):
            return None
        if table.length * table.width > COPY_CELLS:
            return None
        if table.length > (size := table.block_rows(0)):  # read it whole only if rows repeat
            blocks = (table.rows(k, k + size) for k in range(0, table.length, size))
            codes = np.sort(np.concatenate(list(map(row_codes, blocks))))
            if np.diff(codes).all():
                return None
        rows = table.rows(0, table.length)
        return originals(with_codes(dense(rows.X), rows.codes), self._response.encode(rows.y))

    @property
    def unit_kind(self) -> str:
        """What is independent: "rows", "groups" or "runs"."""
        return "groups" if self._n_groups else "runs" if self._runs else "rows"

    def units_of(self, rows: Rows, with_copies: bool = False) -> Array | None:
        """Each row's group or run, or None. `with_copies` joins copies among independent rows."""
        if self._runs:
            return self._runs.of(rows.index)
        if self._n_groups or not with_copies or self._originals is None:
            return rows.groups
        return self._originals[self._rows.index.searchsorted(rows.index)].astype(np.uint64)

    @property
    def effective_n(self) -> float:
        """The unweighted, independent rows that would say as much. Groups and runs are ignored."""
        totals = self.weights.totals
        if self.weight_kind == "counts":
            return totals.total
        if self._originals is not None:
            merged = np.bincount(self._originals, self._rows.w)
            return float(merged.sum() ** 2 / (merged @ merged))
        return (totals.total / totals.norm) ** 2 if self.weights.are_given else totals.total

    @property
    def n_units(self) -> int:
        """The number of groups, runs or independent observations."""
        if self._n_groups or self._runs:
            return self._runs.n_runs if self._runs else self._n_groups
        if self.weight_kind == "counts":
            return round(self.weights.totals.total)
        copied = self._originals
        return self.weights.totals.n_rows if copied is None else len(np.unique(copied))

    def check_units(self, least: int, purpose: str) -> None:
        """Refuse if `purpose`, such as "The bootstrap", needs more units than there are."""
        if self.n_units >= least:
            return
        found = {
            "rows": "the data hold {} independent rows.",
            "groups": "groups holds {}. If there are few, make them a column of X instead.",
            "runs": "neighbouring rows are alike, which leaves {} runs of them. Pass groups, or "
            "row_order='independent' if their order means nothing.",
        }[self.unit_kind].format(self.n_units)
        raise ValueError(
            f"Too few {self.unit_kind}: {purpose[0].lower()}{purpose[1:]} needs at least "
            f"{least} independent units, and {found}"
        )

    @property
    def notes(self) -> tuple[str, ...]:
        """Sentences on what was assumed. They speak of runs only if something asked for units."""
        notes = []
        if self.weights.are_given:
            meaning = {"counts": "counts of observations", "sampling": "sampling weights"}
            kind = self.weight_kind
            notes.append(f"The weights were read as {meaning[kind]} (weight_kind={kind!r}).")
        if self._n_groups:
            notes.append(f"The {self._n_groups:,} groups were taken as the independent units.")
        elif runs := vars(self).get("_runs"):
            reason = "" if self._row_order == "series" else "Neighbouring rows are alike. "
            notes.append(
                f"{reason}The rows were read as a series, and {runs.n_runs:,} runs of about "
                f"{runs.length:,} rows were taken as the independent units."
            )
        return tuple(notes)

    @cached_property
    def unit_codes(self) -> Array:
        """The unit of each row of `data.whole`, numbered as they appear. Copies share one."""
        units = self.units_of(self._rows, with_copies=True)
        if units is None:
            return np.arange(len(self._rows.w))
        first, codes = np.unique(units, return_index=True, return_inverse=True)[1:]
        return first.argsort().argsort()[codes]

    def resamples(self, n_resamples: int, seed: int) -> Iterator[Array]:
        """Batches of bootstrap resamples: weights for the rows of `data.whole`, summing to n."""
        assert self._source is not None
        rng, w, codes = np.random.default_rng(seed), self._rows.w, self.unit_codes
        by_count = self.weight_kind == "counts" and self.unit_kind == "rows"
        sizes = w if by_count else np.ones(codes.max() + 1)
        n, units = round(sizes.sum()), len(sizes)
        one_by_one = n <= MAX_MEAN_COUNT * units and not (sizes % 1).any()
        unit_of = np.arange(units).repeat(sizes.astype(np.intp)) if one_by_one else None
        cells = max(n * one_by_one, len(w), self._source.width**2)
        batch = min(MAX_BATCH, max(1, BATCH_CELLS // cells))
        for start in range(0, n_resamples, batch):
            size = min(batch, n_resamples - start)
            if unit_of is None:
                counts = rng.multinomial(n, sizes / sizes.sum(), size)
            else:
                drawn = unit_of[rng.integers(n, size=(size, n))] + units * np.arange(size)[:, None]
                counts = np.bincount(drawn.ravel(), minlength=size * units).reshape(size, units)
            weights = counts if by_count else counts.take(codes, axis=1) * w
            yield weights * (w.sum() / weights.sum(axis=1, keepdims=True))

    def folds(self, n_folds: int, seed: int, strata: Array | None = None) -> Array:
        """A fold for each row of `data.whole` that keeps units whole, and spreads `strata` evenly.

        `strata` is a number for each row, such as its response or its class code.
        """
        self.check_units(n_folds, f"Cross-validation with {n_folds} folds")
        rng, codes = np.random.default_rng(seed), self.unit_codes
        units = rng.permutation(codes.max() + 1)
        if strata is not None:
            means = np.bincount(codes, strata) / np.bincount(codes)
            units = units[means[units].argsort(kind="stable")]
        rounds = np.tile(np.arange(n_folds), (-(-len(units) // n_folds), 1))
        return rng.permuted(rounds, axis=1).ravel()[units.argsort()][codes]
