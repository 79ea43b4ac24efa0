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

COUNTED_LEVELS = 1 << 16  # of one column; the lightest of any more are forgotten
MAX_LEVELS = 1000  # of a factor, for an estimator that gives each an indicator
LEAST_POOL = 10  # levels of one row: so many show what a new level is like
# Beside the codes, the commonest levels get indicators, by which gaps are filled and a search is
# steered: those with this share of the rows, up to a number, and enough to give some columns.
FORMED_SHARE, MOST_FORMED, LEAST_COLUMNS = 0.025, 48, 12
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
        kept, texts = np.sort((-rows).argsort(kind="stable")[:COUNTED_LEVELS]), self.texts
        if len(texts) > 2 * COUNTED_LEVELS:
            texts = {code: texts[code] for code in codes[kept].tolist() if code in texts}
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


def _least_common(sizes: Array, least_rows: int | None) -> float:
    """The size above which a level is kept: one row, for a model that shrinks rare levels.

    Otherwise a rare one is under `least_rows`, and also small beside a typical row's level.
    """
    if least_rows is None:
        return 1 + 1e-9
    ordered = np.sort(sizes)
    typical = ordered[ordered.cumsum().searchsorted(ordered.sum() / 2)]
    limit = min(least_rows, max(typical / 4, 2)) - 1e-9
    return max(limit, ordered[-MAX_LEVELS] + 1e-9) if len(sizes) > MAX_LEVELS else limit


def _factor(totals: LevelTotals, sizes: Array, least_rows: int | None) -> tuple[Factor | None, int]:
    """The factor, if any level is common, and the number of rare levels.

    Rare levels are pooled, or if the pool too would be rare, count as the average one. Nothing is
    kept of a level of one row, so it is read as a new one is.
    """
    limit = _least_common(sizes, least_rows)
    is_common, is_single = sizes > limit, sizes <= 1 + 1e-9
    if not is_common.any():
        return None, len(sizes)
    codes = totals.codes.tolist()
    common = sorted(
        np.flatnonzero(is_common).tolist(),
        key=lambda k: (codes[k] == MISSING_LEVEL, min(codes[k], FIRST_CODE), totals.name(codes[k])),
    )
    names, level_of = [totals.name(codes[k]) for k in common], np.full(len(codes), len(common))
    level_of[common] = np.arange(len(common))
    pools_unknown = bool(is_single.sum() + totals.forgotten >= max(LEAST_POOL, limit))
    is_pooled = ~is_common & (pools_unknown | ~is_single)
    has_pool = pools_unknown or sizes[is_pooled].sum() > limit
    counted = is_common | (is_pooled & has_pool)
    levels, known = (*names, "(other)") if has_pool else tuple(names), counted & ~is_single
    weights = np.bincount(level_of[counted], totals.weights[counted], len(levels))
    shares = weights / weights.sum()
    factor = Factor(levels, shares, totals.codes[known], level_of[known], pools_unknown)
    return factor, len(sizes) - len(common)


def with_few_indicators(encoding: Encoding) -> Encoding:
    """The same, but only the commonest levels of the coded factors are formed."""
    shares = np.full(encoding.width, np.inf)
    for j in encoding.coded:
        shares[encoding.span(j)] = encoding.factors[j].shares
    count = np.isinf(shares).sum() + MOST_FORMED
    order = (-shares).argsort(kind="stable")
    least = shares[order[count]] if count < len(shares) else 0
    is_formed = shares > max(least, FORMED_SHARE * bool(least))
    is_formed[order[:LEAST_COLUMNS]] = True
    if is_formed.all():
        return encoding
    model = gaps.GapModel(encoding.gaps.mean[is_formed], encoding.gaps.covariance[is_formed])
    return replace(encoding, gaps=model, formed=np.flatnonzero(is_formed))


def with_gap_model(encoding: Encoding, sample: Rows | None) -> Encoding:
    """The same with the columns' covariance, if they are few enough, from rows that have gaps."""
    model = encoding.gaps
    if (
        sample is None
        or len(model.mean) > gaps.MAX_COLUMNS
        or not np.isfinite(model.covariance).all()
    ):
        return encoding
    rows = sample.take(slice(SAMPLE_CELLS // len(model.mean)))
    X = encoding.form(rows.X, encoding.levels_of(rows.X))
    return replace(encoding, gaps=gaps.fit_gap_model(X, rows.w, model))


def learn_encoding(
    source: Source, is_factor: Array, has_gaps: bool, weights: Weights, least_level_rows: int | None
) -> tuple[Encoding, tuple[str, ...], Rows | None]:
    """The encoding, whose columns are independent so far; notes on it; and rows to model gaps."""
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
    width = encoding.width
    if not width:
        raise ValueError(
            "No column of X can be used: in each, nearly all values are distinct text."
        )
    if width > MAX_COLUMNS:
        raise ValueError(
            f"The categories of X expand to {width:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Merge levels, or drop the columns that have most."
        )
    (inputs, encoded), model = encoding.numbers, gaps.GapModel(np.empty(width), np.empty(width))
    model.mean[encoded], model.covariance[encoded] = observed.mean[inputs], variance[inputs]
    for j, factor in factors.items():
        model.mean[encoding.span(j)] = factor.shares
        model.covariance[encoding.span(j)] = factor.shares * (1 - factor.shares)
    notes = tuple(
        f"{note}: {some_of([encoding.input_name(j) for j in sorted(found) if found[j] == note])}."
        for note in dict.fromkeys(found.values())
    )
    return replace(encoding, gaps=model), notes, sample and sample.rows
