"""The report on a fitted estimator."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._core.reports import Report, TableCells, some_of
from .._core.typing import Array
from .._data.encoding.columns import Encoding

DIRECTIONS_PER_TABLE = 3  # keeps the lines within about 88 characters
SPARE_EIGENVALUES = 3  # printed past the last direction, to show the gap
MOST_PRINTED, LEADING = 100, 20  # of more columns than the one, only so many are listed


def _count(number: float, noun: str) -> str:
    return f"{number:,.12g} {noun}{'' if number == 1 else 's'}"


@dataclass(frozen=True, eq=False)
class Summary(Report):
    """What `summary` returns. Directions are numbered from 1, and `to_frame` holds them all."""

    estimator: str
    n_samples: float
    feature_names: tuple[str, ...]  # of the encoded columns
    encoding: Encoding
    shares: Array | None  # of what the fit explains
    loadings: Array  # (q, p), standardised
    correlations: Array  # (q, p)
    eigenvalues: Array | None
    response: str
    classes: Array | None
    redundant_features: tuple[str, ...]
    weak_components: tuple[int, ...]
    notes: tuple[str, ...]
    n_printed: int

    @property
    def _n_predictors(self) -> int:
        return self.encoding.n_inputs - len(self.encoding.unused)

    def _title(self) -> str:
        return (
            f"{self.estimator}: {_count(len(self.loadings), 'direction')} from "
            f"{_count(self.n_samples, 'row')} and {_count(self._n_predictors, 'predictor')}"
        )

    def _table(self, directions: range, flagged: tuple[int, ...] = ()) -> TableCells:
        table: dict[str, Sequence[str] | Array] = {"predictor": self.feature_names}
        for heading, values in (("loading", self.loadings), ("corr", self.correlations)):
            table |= {f"{heading} {k + 1}{'*' * (k in flagged)}": values[k] for k in directions}
        return table

    def _in_blocks(self, table: TableCells) -> TableCells:
        """Put each factor's levels under a row that gives the size of its whole effect."""
        cells = {heading: list(column) for heading, column in table.items()}
        for j, factor in reversed(self.encoding.factors.items()):
            name, columns, _ = self.encoding.by_input[j]
            span = slice(columns[0], columns[-1] + 1)
            for heading, column in cells.items():
                if heading == "predictor":
                    column[span] = [name, *(f"  {level}" for level in factor.levels)]
                elif heading.startswith("loading"):
                    # A level's standardised loading is its effect times sqrt(share (1 - share)).
                    squares = np.square(column[span]) / np.maximum(1 - factor.shares, 1e-16)
                    column.insert(span.start, float(np.sqrt(squares.sum())))
                else:
                    column.insert(span.start, None)
        return cells

    def _printed(self, directions: range) -> TableCells:
        table = self._table(directions, self.weak_components)
        if len(self.feature_names) <= MOST_PRINTED:
            return self._in_blocks(table)
        sizes = np.abs(self.loadings[directions]).max(axis=0)
        leading = np.argsort(-sizes, kind="stable")[:LEADING]
        return {heading: [cells[j] for j in leading] for heading, cells in table.items()}

    def _columns(self) -> TableCells:
        return self._table(range(len(self.loadings)))

    def _tables(self) -> Sequence[TableCells]:
        printed = range(self.n_printed)
        tables = [
            self._printed(printed[start : start + DIRECTIONS_PER_TABLE])
            for start in printed[::DIRECTIONS_PER_TABLE]
        ]
        if self.shares is not None and len(self.shares):
            numbers = range(1, len(self.shares) + 1)
            tables.append(
                {"direction": numbers, "share": self.shares, "cumulative": self.shares.cumsum()}
            )
        if self.eigenvalues is not None:
            sizes = np.abs(self.eigenvalues)
            shares = (sizes / (sizes.sum() or 1))[: self.n_printed + SPARE_EIGENVALUES]
            tables.append(
                {
                    "direction": range(1, len(shares) + 1),
                    "eigenvalue": self.eigenvalues[: len(shares)],
                    "share": shares,
                    "cumulative": shares.cumsum(),
                }
            )
        return tables

    def _notes(self) -> Sequence[str]:
        kind = "censored times" if self.response == "censored" else self.response
        if self.classes is not None:
            kind += f", with {len(self.classes)} classes"
        notes = [f"y was read as {kind}."]
        if self.n_printed:
            notes.append(
                "Loadings are for standardised predictors; corr is the correlation with the "
                "projection."
            )
            if len(self.feature_names) > MOST_PRINTED:
                notes.append(f"The {LEADING} largest loadings are listed: to_frame holds them all.")
            elif self.encoding.factors:
                notes.append(
                    "A factor's own row is the standard deviation of its whole effect, on the "
                    "same scale. Its levels are measured from their mean."
                )
        else:
            notes.append("No direction was found along which y depends on X.")
        if self.n_printed < len(self.loadings):
            notes.append(
                f"Directions after the first {self.n_printed} are not printed: pass n_components "
                "to summary, or use to_frame."
            )
        notes += [
            f"* The data barely determine direction {k + 1}: do not interpret its loadings."
            for k in self.weak_components
            if k < self.n_printed
        ]
        if self.redundant_features:
            notes.append(
                "Given loading zero as constant, or a combination of earlier predictors: "
                f"{some_of(self.redundant_features)}."
            )
        return [*notes, *self.notes]
