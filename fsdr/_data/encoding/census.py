"""Learn an encoding, from one pass over a source that holds categories or gaps."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._core.checks import name_column
from ..._core.reports import some_of
from ..._core.typing import Array
from ..design.weights import Weights
from ..reading.cells import FIRST_CODE, measurement_as_text
from ..reading.matrix import MAX_COLUMNS
from ..reading.rows import DistinctRows, Rows
from ..sources.table import Source
from . import gaps
from .columns import MISSING_LEVEL, Encoding, Factor

COUNTED_LEVELS = 1 << 14  # of one column; the lightest of any more are forgotten
MAX_LEVELS = 1000  # that get an indicator
DISTINCT_SHARE = 0.9  # of the rows, from which a column of text is an identifier
SAMPLE_ROWS, SAMPLE_CELLS = 1 << 16, 1 << 21  # on which the model for gaps is fitted


@dataclass(frozen=True)
class LevelTotals:
    """The rows and the weight of each level of one column; adding two merges them."""

    codes: Array  # increasing
    rows: Array
    weights: Array
    texts: dict[float, str]
    is_declared: bool
    forgotten: int = 0  # levels

    @classmethod
    def of(cls, rows: Rows, j: int) -> "LevelTotals":
        codes = np.where(np.isnan(rows.X[:, j]), MISSING_LEVEL, rows.X[:, j])
        texts, is_declared = (rows.levels or {}).get(j, ({}, False))
        return cls(codes, np.ones(len(codes)), rows.w, texts, is_declared)._merged()

    def _merged(self) -> "LevelTotals":
        codes, position = np.unique(self.codes, return_inverse=True)
        rows, weights = np.bincount(position, self.rows), np.bincount(position, self.weights)
        kept = np.sort((-rows).argsort(kind="stable")[:COUNTED_LEVELS])
        texts = {code: self.texts[code] for code in codes[kept].tolist() if code in self.texts}
        forgotten = self.forgotten + len(codes) - len(kept)
        return LevelTotals(
            codes[kept], rows[kept], weights[kept], texts, self.is_declared, forgotten
        )

    def __add__(self, other: "LevelTotals") -> "LevelTotals":
        return LevelTotals(
            np.append(self.codes, other.codes),
            np.append(self.rows, other.rows),
            np.append(self.weights, other.weights),
            self.texts | other.texts,
            self.is_declared or other.is_declared,
            self.forgotten + other.forgotten,
        )._merged()

    def name(self, code: float) -> str:
        return "(missing)" if code == MISSING_LEVEL else self.texts.get(code, f"{code:.15g}")


@dataclass(frozen=True)
class Observed:
    """The weight, mean and centred sum of squares of each column's observed cells."""

    total: Array
    mean: Array
    squares: Array

    @classmethod
    def of(cls, X: Array, w: Array) -> "Observed":
        is_there = ~np.isnan(X)
        # About an observed cell, so that a constant column has exactly no spread.
        origin = np.nan_to_num(X[is_there.argmax(axis=0), np.arange(X.shape[1])])
        total, shifted = w @ is_there, np.where(is_there, X - origin, 0)
        shift = w @ shifted / np.where(total > 0, total, 1)
        return cls(total, origin + shift, w @ np.square((shifted - shift) * is_there))

    def __add__(self, other: "Observed") -> "Observed":
        total, gap = self.total + other.total, other.mean - self.mean
        share = other.total / np.where(total > 0, total, 1)
        with np.errstate(over="ignore", invalid="ignore"):  # the survey names the column
            squares = self.squares + other.squares + gap**2 * self.total * share
        return Observed(total, self.mean + gap * share, squares)


def _count(is_factor: Array, sample_size: int, rows: Rows) -> tuple[Any, ...]:
    levels = tuple(LevelTotals.of(rows, j) for j in np.flatnonzero(is_factor).tolist())
    with np.errstate(over="ignore", invalid="ignore"):
        observed = Observed.of(np.where(is_factor, 0, rows.X), rows.w)
    return levels, observed, DistinctRows.of(sample_size, rows) if sample_size else None


def _is_identifier(totals: LevelTotals, sizes: Array, column: str) -> bool:
    """Whether nearly every row of a column of text has its own value. Refuses measurements."""
    is_there = totals.codes != MISSING_LEVEL
    cells = (totals.texts.get(code, code) for code in totals.codes[is_there].tolist())
    spoilt = measurement_as_text(dict(zip(cells, totals.rows[is_there].tolist(), strict=True)))
    if spoilt is not None:
        raise TypeError(
            f"{column} holds text, such as {spoilt!r}, among what look like measurements. Convert "
            "it to numbers, with NaN for missing cells, or declare it categorical."
        )
    distinct, n = is_there.sum() + totals.forgotten, sizes[is_there].sum() + totals.forgotten
    return distinct >= DISTINCT_SHARE * n and distinct > 2


def _factor(totals: LevelTotals, sizes: Array, least: int) -> tuple[Factor | None, int]:
    """The factor, if any level is common, and the number of rare levels.

    A level is rare if it is under `least` rows and also small beside a typical row's level. Rare
    levels are pooled, or if the pool too would be rare, count as the average one.
    """
    ordered = np.sort(sizes)
    typical = ordered[ordered.cumsum().searchsorted(ordered.sum() / 2)]
    limit = min(least, max(typical / 4, 2)) - 1e-9
    if len(sizes) > MAX_LEVELS:
        limit = max(limit, ordered[-MAX_LEVELS] + 1e-9)
    is_common = sizes > limit
    if not is_common.any():
        return None, len(sizes)
    codes = totals.codes.tolist()
    common = sorted(
        np.flatnonzero(is_common).tolist(),
        key=lambda k: (codes[k] == MISSING_LEVEL, min(codes[k], FIRST_CODE), totals.name(codes[k])),
    )
    names, level_of = [totals.name(codes[k]) for k in common], np.full(len(codes), len(common))
    level_of[common] = np.arange(len(common))
    is_pooled = sizes[~is_common].sum() > limit
    known = is_common | is_pooled
    weights = np.bincount(level_of[known], totals.weights[known])
    levels = (*names, "(other)") if is_pooled else tuple(names)
    factor = Factor(levels, weights / weights.sum(), totals.codes[known], level_of[known])
    return factor, len(sizes) - len(common)


def learn_encoding(
    source: Source, is_factor: Array, has_gaps: bool, weights: Weights, least_level_rows: int
) -> tuple[Encoding, tuple[str, ...]]:
    """The encoding, and notes on it. Without gaps, its model for them is only a placeholder."""
    p, names = source.columns.width, source.columns.names
    size = min(SAMPLE_ROWS, SAMPLE_CELLS // p) if has_gaps and p <= gaps.MAX_COLUMNS else 0
    levels, observed, sample = source.sum(partial(_count, is_factor, size))
    factors, unused, found = {}, [], {}
    for j, totals in zip(np.flatnonzero(is_factor).tolist(), levels, strict=True):
        column = name_column(names, j)
        sizes = totals.weights / weights.unit if weights.are_repeats else totals.rows
        listed = sizes if weights.kind == "counts" else totals.rows
        if not totals.is_declared and _is_identifier(totals, listed, column):
            factor, found[j] = None, "Set aside as identifiers, since nearly all values differ"
        else:
            factor, n_rare = _factor(totals, sizes, least_level_rows)
            if factor is None:
                found[j] = "Set aside, since every level is rare"
            elif n_rare:
                found[j] = "Rare levels were pooled, or count as the average level, in"
        if factor is None:
            unused.append(j)
        else:
            factors[j] = factor
    share_there = observed.total / weights.totals.total
    for j in np.flatnonzero(share_there < 1 - 1e-9).tolist():
        found[j] = "Gaps were filled in" if share_there[j] else "Set aside as empty"

    variance = observed.squares / np.where(observed.total > 0, observed.total, 1)
    encoding = Encoding(p, names, factors, tuple(unused), gaps.GapModel(observed.mean, variance))
    width = len(encoding.names)
    if not width:
        raise ValueError(
            "No column of X can be used: in each, nearly all values are distinct text."
        )
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The categories of X expand to {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Merge levels, or drop the columns that have most."
        )
    mean, variance = encoding.expand(np.array([observed.mean, variance]))
    for j, factor in factors.items():
        columns = list(encoding.by_input[j].columns)
        mean[columns], variance[columns] = factor.shares, factor.shares * (1 - factor.shares)
    model = gaps.GapModel(mean, variance)
    if sample and width <= gaps.MAX_COLUMNS and np.isfinite(variance).all():
        rows = sample.rows.take(slice(SAMPLE_CELLS // width))
        model = gaps.fit_gap_model(encoding.expand(rows.X), rows.w, model)
    notes = tuple(
        f"{note}: {some_of([encoding.input_name(j) for j in sorted(found) if found[j] == note])}."
        for note in dict.fromkeys(found.values())
    )
    return replace(encoding, gaps=model), notes
