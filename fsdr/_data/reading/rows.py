"""The block of rows that every source gives, and codes that tell rows and labels apart."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from ..._core.typing import Array
from . import sparse

# For each column that holds categories: their texts by code, and whether its type declares them.
Levels = dict[int, tuple[dict[float, str], bool]]


class Rows(NamedTuple):
    """Validated rows of positive weight. The arrays may be the caller's: never write to them."""

    X: Array  # or, from a wide table, a SciPy sparse array
    y: Array  # (n, k) float64, or (n,) labels as they were given
    w: Array
    index: Array  # type: ignore[assignment]  # each row's position in the source
    groups: Array | None = None  # uint64 codes
    missing: Array | None = None  # which cells of X are gaps, if any is
    codes: Array | None = None  # after encoding, each row's level of each coded factor
    levels: Levels | None = None  # before encoding, X holds the codes of these
    left_out: int = 0  # rows of the same stretch that lack a response

    def take(self, kept: Any) -> "Rows":
        optional = {"groups": self.groups, "missing": self.missing, "codes": self.codes}
        taken = {name: each[kept] for name, each in optional.items() if each is not None}
        return self._replace(
            X=self.X[kept], y=self.y[kept], w=self.w[kept], index=self.index[kept], **taken
        )


def with_codes(X: Array, codes: Array | None) -> Array:
    """All that tells one row's predictors from another's."""
    return X if codes is None else np.concatenate([X, codes], axis=1)


def join(pieces: Iterable[Rows]) -> Rows:
    """The pieces one after another, in new arrays."""
    parts = list(pieces)

    def stacked(field: str) -> Any:
        arrays = [getattr(part, field) for part in parts]
        return None if arrays[0] is None else sparse.stack(arrays)

    X, y, w, index, groups, codes = map(stacked, ("X", "y", "w", "index", "groups", "codes"))
    missing = None
    if any(part.missing is not None for part in parts):
        masks = [np.zeros(e.X.shape, bool) if e.missing is None else e.missing for e in parts]
        missing = np.concatenate(masks)
    levels: Levels = {}
    for part in parts:
        for j, (texts, is_declared) in (part.levels or {}).items():
            levels.setdefault(j, ({}, is_declared))[0].update(texts)
    return Rows(
        X, y, w, index, groups, missing, codes, levels, sum(part.left_out for part in parts)
    )


def factorize(labels: Array) -> tuple[list[Hashable], Array]:
    """The distinct labels, and each row's position among them."""
    if labels.dtype.kind != "O":
        # Looking rows up among the labels of a few is much quicker than sorting them all.
        distinct = np.unique(labels[:: 1 + len(labels) // 256])
        codes = distinct.searchsorted(labels)
        missed = labels[distinct.take(codes, mode="clip") != labels]
        if len(missed):
            distinct = np.union1d(distinct, missed)
            codes = distinct.searchsorted(labels)
        return distinct.tolist(), codes
    position = {label: code for code, label in enumerate(dict.fromkeys(labels))}
    return list(position), np.fromiter(map(position.__getitem__, labels), np.intp, len(labels))


def is_missing(label: Any) -> bool:
    differs = label != label  # pandas' NA answers with NA
    return label is None or not isinstance(differs, bool | np.bool_) or bool(differs)


def missing_labels(labels: Array) -> Array | None:
    """Which labels are missing, or None if none is."""
    if labels.dtype.kind in "fmM":
        missing = np.isnan(labels)
        return missing if missing.any() else None
    if labels.dtype.kind != "O" or not any(map(is_missing, set(labels))):
        return None
    distinct, positions = factorize(labels)
    return np.array(list(map(is_missing, distinct)))[positions]


def scramble(integers: Array, seed: int) -> Array:
    """Random-looking 64-bit integers, from the SplitMix64 mixing function."""
    state = integers.astype(np.uint64) + np.uint64((int(seed) * 0xD1B54A32D192ED03 + 1) % 2**64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))


def label_code(label: Any) -> int:
    """64 bits that every process agrees on, as it does not on `hash`. 3.0 is the label 3."""
    if not isinstance(label, str) and isinstance(label, Real) and label % 1 == 0:
        return int(label) % 2**64  # type: ignore[call-overload]
    text = str(label).encode(errors="surrogatepass")
    return int.from_bytes(blake2b(text, digest_size=8).digest())


def label_codes(labels: Array) -> Array:
    """The `label_code` of each row."""
    if labels.dtype.kind in "iu":
        return labels.astype(np.uint64)
    distinct, positions = factorize(labels)
    return np.fromiter(map(label_code, distinct), np.uint64, len(distinct))[positions]


@lru_cache(16)
def _odd_factors(count: int, salt: int) -> Array:
    return scramble(np.arange(count), salt) | np.uint64(1)


def value_codes(values: Array, salt: int) -> Array:
    """A code for each row of float64 columns, or for each label."""
    if values.ndim == 1:
        return scramble(label_codes(values), salt)
    cells: Any = values
    bits = (cells.data if sparse.is_sparse(cells) else cells).view(np.uint64)
    # Folded first, because a product carries a change in a bit only to the bits above it.
    folded, factors = bits >> np.uint64(32), _odd_factors(values.shape[1], salt)
    folded ^= bits
    if sparse.is_sparse(cells):
        return sparse.with_entries(cells, folded) @ factors
    return np.einsum("ij,j->i", folded, factors)


def row_codes(rows: Rows) -> Array:
    """A random-looking code for each row's X and y."""
    return scramble(value_codes(with_codes(rows.X, rows.codes), 1) + value_codes(rows.y, 3), 0)


@dataclass(frozen=True)
class DistinctRows:
    """At most `size` distinct rows of (X, y), chosen by content; adding two merges them."""

    size: int
    codes: Array  # increasing, so the leading rows are a random sample too
    rows: Rows  # each with the weight of all its repeats
    has_repeats: bool

    @classmethod
    def of(cls, size: int, rows: Rows) -> "DistinctRows":
        return cls._merged(size, row_codes(rows), rows._replace(levels=None), False)

    @classmethod
    def _merged(cls, size: int, codes: Array, rows: Rows, has_repeats: bool) -> "DistinctRows":
        distinct, first, position = np.unique(codes, return_index=True, return_inverse=True)
        kept = rows.take(first[:size])._replace(w=np.bincount(position, rows.w)[:size])
        return cls(size, distinct[:size], kept, has_repeats or len(distinct) < len(codes))

    def __add__(self, other: "DistinctRows") -> "DistinctRows":
        codes, rows = np.concatenate([self.codes, other.codes]), join([self.rows, other.rows])
        return self._merged(self.size, codes, rows, self.has_repeats or other.has_repeats)
