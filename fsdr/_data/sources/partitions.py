"""The source of rows for Dask arrays and data frames. Imported only when one is passed."""

from bisect import bisect_right
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import dask
import numpy as np

from ..._backend import backend_info, use_backend
from ..._core import threads
from ..reading.matrix import InputMatrix, as_array, is_dask, is_frame, row_slice
from ..reading.response import ResponseColumn
from ..reading.rows import Rows
from .stream import Stream, naming
from .table import Table, add_all

FAN_IN = 8  # results that one task merges

Parts = list[Any]  # one argument's partitions in row order: delayed, or already in memory


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def _no_rows(collection: Any) -> Any:
    """An empty table in memory, with the collection's columns and types."""
    if not _is_array(collection):
        return collection._meta
    if np.isnan(collection.shape[1:]).any():
        raise ValueError("The number of columns is unknown. Call compute_chunk_sizes() first.")
    return np.empty((0, *collection.shape[1:]), collection.dtype)


def _whole_rows(array: Any) -> Any:
    return array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array


def _together(*partitions: Any) -> tuple[Any, ...]:
    return partitions


def _joined(frames: list[Any]) -> Parts | None:
    """The frames' partitions side by side, if they have equally many."""
    if len({frame.npartitions for frame in frames}) != 1:
        return None
    from dask.dataframe import map_partitions

    joined = map_partitions(
        _together,
        *frames,
        meta=(None, object),
        enforce_metadata=False,
        align_dataframes=False,
        clear_divisions=True,
    )
    # Dask merges small files as it optimises, and by a different factor for each table.
    optimised = joined.optimize(fuse=False).expr.dependencies()
    return joined.to_delayed() if len({each.npartitions for each in optimised}) == 1 else None


def _split(arguments: list[Any]) -> list[Parts]:
    """Partition the arguments from one graph, so that a shared source is read once, alike."""
    arrays = {k: each for k, each in enumerate(arguments) if is_dask(each) and _is_array(each)}
    frames = {k: each for k, each in enumerate(arguments) if is_dask(each) and k not in arrays}
    parts = [[each] for each in arguments]
    for k, array in arrays.items():
        # Optimised apart, each would get its own copy of the tasks that they share.
        parts[k] = list(_whole_rows(array).to_delayed(optimize_graph=False).flat)
    joined = _joined(list(frames.values()))
    for position, (k, frame) in enumerate(frames.items()):
        parts[k] = [part[position] for part in joined] if joined else frame.to_delayed()
    return parts


def _known_lengths(argument: Any) -> list[int] | None:
    if not is_dask(argument):
        return [len(argument)]
    is_known = _is_array(argument) and not np.isnan(argument.shape[0])
    return list(argument.chunks[0]) if is_known else None


def _cut(parts: Parts, lengths: list[int], edges: list[int]) -> Parts:
    """Cut at `edges`, which include the parts' own."""
    starts, pieces = [0, *accumulate(lengths)], []
    for start, stop in pairwise(edges):
        k = bisect_right(starts, start) - 1
        part, span = parts[k], (start - starts[k], stop - starts[k])
        if not is_dask(part):
            pieces.append(dask.delayed(row_slice(part, *span), traverse=False))
        else:
            is_whole = stop - start == lengths[k]
            pieces.append(part if is_whole else dask.delayed(row_slice)(part, *span))
    return pieces


def _compute(*tasks: Any) -> tuple[Any, ...]:
    # A cluster ignores num_workers; Dask's local schedulers would take every core without it.
    most = threads.count()
    return dask.compute(*tasks, num_workers=min(most, dask.config.get("num_workers", None) or most))


def _settled(y: Any, response: str) -> ResponseColumn:
    """Decide once how to read y, so that all partitions are read alike."""
    sample = y
    if is_dask(y):
        sample = _no_rows(y)
        dtypes = list(sample.dtypes) if is_frame(sample) else [sample.dtype]
        if response == "auto" and dtypes == [object]:  # only the cells can tell
            heads = (_compute(dask.delayed(row_slice)(part, 0, 1000))[0] for part in _split([y])[0])
            sample = next(filter(len, heads), sample)
    return ResponseColumn(sample, response)


def _merge(*results: Any) -> Any:
    return add_all(results)


class _Visitor:
    """Sums over one partition on a worker: on the client's backend, and on one thread."""

    def __init__(
        self,
        function: Callable[[Rows], Any],
        width: int,
        response: str,
        names: list[str],
        is_wide: bool,
    ) -> None:
        self.function, self.width, self.response, self.names = function, width, response, names
        self.backend, self.is_wide = backend_info().name, is_wide

    def visit(self, number: int, offset: int, *parts: Any) -> Any:
        """The length of each argument, and the sum if they agree."""
        lengths = list(map(len, parts))
        if len(set(lengths)) > 1 or not lengths[0]:
            return [lengths], None
        with use_backend(self.backend), threads.budget(1), naming(f"partition {number}"):
            arguments = dict(zip(self.names, parts, strict=True))
            table = Table(**arguments, response=self.response, offset=offset)
            table.is_wide = self.is_wide
            return [lengths], table.scan(self.function, self.width)


class Partitions(Stream):
    """A Dask X, with y, weights and groups in Dask or in memory. Rows are paired by position."""

    _advice = "Call persist() on a Dask collection whose rows are random or still changing."

    def __init__(self, X: Any, y: Any, sample_weight: Any, response: str, groups: Any) -> None:
        self.columns = InputMatrix(_no_rows(X)).columns
        self.width, settled = self.columns.width, _settled(y, response)
        self.response_kind, self.guesses_labels = settled.kind, settled.is_guess
        given = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
        given = {name: each for name, each in given.items() if each is not None}
        self._names = list(given)
        arguments = [
            each if is_dask(each) or hasattr(each, "shape") else as_array(each, name)
            for name, each in given.items()
        ]
        self._parts = _split(arguments)
        self._offsets: list[int] | None = None
        known = list(map(_known_lengths, arguments))
        # Partitions of unknown length are taken to line up until the first pass shows otherwise.
        if all(known) or len(set(map(len, self._parts))) > 1 or not all(map(is_dask, arguments)):
            self._align(
                [
                    lengths or list(_compute(*map(dask.delayed(len), parts)))
                    for lengths, parts in zip(known, self._parts, strict=True)
                ]
            )

    def _align(self, lengths: list[list[int]]) -> None:
        """Cut all arguments at the same rows."""
        totals = list(map(sum, lengths))
        for name, total in zip(self._names, totals, strict=True):
            if total != totals[0]:
                raise ValueError(
                    f"X and {name} have unequal lengths: {totals[0]:,} and {total:,} rows."
                )
        edges = sorted({0}.union(*map(accumulate, lengths)))
        self._parts = [_cut(*each, edges) for each in zip(self._parts, lengths, strict=True)]
        self._offsets = edges

    def _pass(self, function: Callable[[Rows], Any], width: int) -> Any:
        width = max(width, self.width)
        visitor = dask.delayed(
            _Visitor(function, width, self.response_kind, self._names, self.is_wide),
            traverse=False,
        )
        # Only the first pass can lack the offsets, and it has no use for row numbers.
        tasks = [
            visitor.visit(k, self._offsets[k] if self._offsets else 0, *partition)
            for k, partition in enumerate(zip(*self._parts, strict=True))
        ]
        while len(tasks) > 1:
            starts = range(0, len(tasks), FAN_IN)
            tasks = [dask.delayed(_merge)(*tasks[k : k + FAN_IN]) for k in starts]
        if not tasks:
            return None
        lengths, result = _compute(tasks[0])[0]
        if self._offsets is None:
            self._align([list(each) for each in zip(*lengths, strict=True)])
            if any(len(set(each)) > 1 for each in lengths):
                return self._pass(function, width)
        return result


def map_rows(function: Callable[[Any], Any], X: Any) -> Any:
    """Lazily apply a function that keeps the rows. Trying it on none raises its errors now."""
    meta = function(_no_rows(X))
    if is_frame(X):
        return X.map_partitions(function, meta=meta)
    from dask.array import blockwise

    axes = dict(zip("kl", meta.shape[1:], strict=False))
    outer, X = "i" + "".join(axes), _whole_rows(X)
    return blockwise(function, outer, X, "ij", new_axes=axes, concatenate=True, meta=meta)
