"""From the caller's columns to complete columns of numbers: learnt by fit, reused by transform."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._backend import kernels
from ..._core.checks import name_column
from ..._core.typing import Array
from ..reading.cells import FIRST_CODE
from ..reading.rows import Levels, Rows
from .gaps import GapModel

MISSING_LEVEL = 4 * FIRST_CODE


class Factor(NamedTuple):
    """A column of categories. Each level is an encoded column."""

    levels: tuple[str, ...]
    shares: Array  # of the weight. The average level has these in place of its indicators
    codes: Array  # of the known cells, increasing
    level_of: Array  # for each code. Rare ones share a level
    pools_unknown: bool = False  # whether any other cell is of the last level, or of the average

    def levels_of(self, cells: Array) -> Array:
        """Each cell's level. The average one is numbered after them all."""
        cells = np.where(np.isnan(cells), MISSING_LEVEL, cells)
        found = np.minimum(kernels().count_below(self.codes, cells), len(self.codes) - 1)
        unknown = len(self.levels) - self.pools_unknown
        return np.where(self.codes[found] == cells, self.level_of[found], unknown)

    def with_average(self, values: Array) -> Array:
        """A row for each level, followed by one for the average level."""
        return np.concatenate([values, [self.shares @ values]])


class Predictor(NamedTuple):
    """One of the caller's columns."""

    name: str
    columns: tuple[int, ...]  # its encoded columns
    is_factor: bool


@dataclass(frozen=True)
class Encoding:
    """Reads factors, drops identifiers and fills gaps. It holds no rows.

    The *encoded* columns are the numbers and every level. Those that are *formed* make up a block's
    X. A level that is not formed is known only from the block's codes.
    """

    n_inputs: int
    input_names: tuple[str, ...] | None
    factors: dict[int, Factor]
    unused: tuple[int, ...]  # the caller's columns that have no encoded one
    gaps: GapModel  # of the formed columns
    formed: Array | None = None  # which encoded columns are, unless all

    def state(self) -> dict[str, Any]:
        """The same in arrays and built-in types, for `from_state`."""
        return {
            "n_inputs": self.n_inputs,
            "input_names": self.input_names,
            "factors": {j: tuple(factor) for j, factor in self.factors.items()},
            "unused": self.unused,
            "gaps": (self.gaps.mean, self.gaps.covariance, self.gaps.n),
            "formed": self.formed,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoding":
        factors = {j: Factor(*fields) for j, fields in state["factors"].items()}
        parts: dict[str, Any] = {"factors": factors, "gaps": GapModel(*state["gaps"])}
        return cls(**state | parts)

    @property
    def is_plain(self) -> bool:
        """Whether the encoded columns are the caller's."""
        return not self.factors and not self.unused

    def input_name(self, j: int) -> str:
        return self.input_names[j] if self.input_names else f"x{j}"

    @cached_property
    def by_input(self) -> dict[int, Predictor]:
        """The columns in use, by their positions in the caller's table."""
        predictors, start = {}, 0
        for j in sorted(set(range(self.n_inputs)).difference(self.unused)):
            stop = start + (len(self.factors[j].levels) if j in self.factors else 1)
            columns = tuple(range(start, stop))
            predictors[j], start = Predictor(self.input_name(j), columns, j in self.factors), stop
        return predictors

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the encoded columns."""
        if self.is_plain:
            return tuple(map(self.input_name, range(self.n_inputs)))
        names: list[str] = []
        for j, (name, _, is_factor) in self.by_input.items():
            names += [f"{name}={each}" for each in self.factors[j].levels] if is_factor else [name]
        return tuple(names)

    @cached_property
    def width(self) -> int:
        """The number of encoded columns."""
        return (
            self.n_inputs - len(self.unused) + sum(len(f.levels) - 1 for f in self.factors.values())
        )

    @cached_property
    def formed_columns(self) -> Array:
        return np.arange(self.width) if self.formed is None else self.formed

    @property
    def formed_names(self) -> tuple[str, ...]:
        return self.names if self.formed is None else tuple(self.names[j] for j in self.formed)

    @cached_property
    def coded(self) -> list[int]:
        """The factors that blocks give codes for, the largest last. Two levels are only a flag."""
        sizes = {j: len(factor.levels) for j, factor in self.factors.items()}
        return sorted((j for j in sizes if sizes[j] > 2), key=sizes.__getitem__)

    def span(self, j: int) -> slice:
        """The encoded columns of one of the caller's."""
        columns = self.by_input[j].columns
        return slice(columns[0], columns[-1] + 1)

    @cached_property
    def numbers(self) -> tuple[list[int], list[int]]:
        """The positions of the numeric columns among the caller's, and among the encoded ones."""
        inputs = [j for j in self.by_input if j not in self.factors]
        return inputs, [self.by_input[j].columns[0] for j in inputs]

    @cached_property
    def is_number(self) -> Array:
        """For each formed column, whether it is not an indicator."""
        if not self.factors:
            return np.ones(len(self.formed_columns), bool)
        return np.isin(self.formed_columns, self.numbers[1])

    def levels_of(self, cells: Array) -> dict[int, Array]:
        return {j: factor.levels_of(cells[:, j]) for j, factor in self.factors.items()}

    def form(self, cells: Array, levels: dict[int, Array]) -> Array:
        """The formed columns, still with NaN in the gaps of those that hold numbers."""
        if self.is_plain:
            return cells
        formed, (inputs, encoded) = self.formed_columns, self.numbers
        X = np.empty((len(cells), len(formed)))
        X[:, formed.searchsorted(encoded)] = cells[:, inputs]
        for j, factor in self.factors.items():
            span = self.span(j)
            own = slice(*formed.searchsorted([span.start, span.stop]))
            indicators = np.arange(span.start, span.stop)[:, None] == formed[own]
            X[:, own] = factor.with_average(indicators).take(levels[j], axis=0)
        return X

    def refuse_text(self, levels: Levels | None) -> None:
        for j, (texts, _) in (levels or {}).items():
            if texts and j not in self.factors and j not in self.unused:
                raise TypeError(
                    f"{name_column(self.input_names, j)} holds "
                    f"text, such as {max(texts.items())[1]!r}, and it held numbers in the fit."
                )

    def fill(self, X: Array) -> tuple[Array, Array | None]:
        """The formed columns with their gaps filled, and where those were if there were any."""
        missing = np.isnan(X)
        if not missing.any():
            return X, None
        X, variances = self.gaps.fill(X, missing), self.gaps.covariance
        # Nothing is lost by a gap in a constant or empty column.
        missing &= (variances if variances.ndim == 1 else variances.diagonal()) > 0
        return X, missing if missing.any() else None

    def __call__(self, rows: Rows) -> Rows:
        self.refuse_text(rows.levels)
        levels, codes = self.levels_of(rows.X), None
        X, missing = self.fill(self.form(rows.X, levels))
        if self.coded:
            codes = np.stack([levels[j] for j in self.coded], axis=1, dtype=np.intc)
        return rows._replace(X=X, missing=missing, codes=codes, levels=None)

    def sparse(self, rows: Rows) -> Rows:
        """The same with all the encoded columns in a sparse X, and the mean in each gap."""
        from scipy.sparse import csr_array

        self.refuse_text(rows.levels)
        (inputs, encoded), levels = self.numbers, self.levels_of(rows.X)
        numbers = np.where(np.isnan(rows.X[:, inputs]), self.gaps.mean[encoded], rows.X[:, inputs])
        spans = [(self.span(j), each) for j, each in levels.items()]
        columns = np.column_stack(
            [np.tile(np.array(encoded, int), (len(numbers), 1)), *(s.start + k for s, k in spans)]
        )
        cells = np.column_stack([numbers, *(s.start + k < s.stop for s, k in spans)])
        entries = np.nonzero(cells)
        X = csr_array(
            (cells[entries], (entries[0], columns[entries])), (len(cells), self.width), float
        )
        return rows._replace(X=X, missing=None, levels=None)

    def gap_covariance(self, missing: Array, directions: Array) -> Array:
        """The (n, q, q) conditional covariance of each row's projections on (p, q) directions."""
        return self.gaps.projected_covariance(missing, directions[self.formed_columns])

    def centred(self, directions: Array) -> Array:
        """Directions (..., p) with the same projections, and each factor's mean effect zero."""
        if self.factors:
            directions = directions.copy()
        for j, factor in self.factors.items():
            effects = directions[..., self.span(j)]
            effects -= (effects @ factor.shares)[..., None]
        return directions

    def redundant(self, kept: Array) -> Array:
        """The columns outside `kept`. A factor's levels count only if none of them is kept."""
        if self.formed is None and len(kept) == len(self.gaps.mean):
            return np.empty(0, np.intp)
        is_used = np.zeros(self.width, bool)
        is_used[kept] = True
        for j in self.factors:
            is_used[self.span(j)] = is_used[self.span(j)].any()
        return np.flatnonzero(~is_used)
