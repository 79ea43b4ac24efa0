"""From the caller's columns to complete columns of numbers: learnt by fit, reused by transform."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._core.checks import name_column
from ..._core.typing import Array
from ..reading.cells import FIRST_CODE
from ..reading.rows import Levels, Rows
from .gaps import GapModel

MISSING_LEVEL = 4 * FIRST_CODE


class Factor(NamedTuple):
    """A column of categories, as one indicator for each level."""

    levels: tuple[str, ...]
    shares: Array  # of the weight. An unknown level gets these in place of its indicators
    codes: Array  # of the known cells, increasing
    level_of: Array  # for each code. Rare ones share a level

    def indicators(self, cells: Array) -> Array:
        cells = np.where(np.isnan(cells), MISSING_LEVEL, cells)
        found = np.minimum(self.codes.searchsorted(cells), len(self.codes) - 1)
        indicators = np.zeros((len(cells), len(self.levels)))
        indicators[np.arange(len(cells)), self.level_of[found]] = 1
        indicators[self.codes[found] != cells] = self.shares
        return indicators


class Predictor(NamedTuple):
    """One of the caller's columns."""

    name: str
    columns: tuple[int, ...]  # its encoded columns
    is_factor: bool


@dataclass(frozen=True)
class Encoding:
    """Expands factors, drops identifiers and fills gaps. It holds no rows."""

    n_inputs: int
    input_names: tuple[str, ...] | None
    factors: dict[int, Factor]
    unused: tuple[int, ...]  # the caller's columns that have no encoded one
    gaps: GapModel

    def state(self) -> dict[str, Any]:
        """The same in arrays and built-in types, for `from_state`."""
        return {
            "n_inputs": self.n_inputs,
            "input_names": self.input_names,
            "factors": {j: tuple(factor) for j, factor in self.factors.items()},
            "unused": self.unused,
            "gaps": (self.gaps.mean, self.gaps.covariance, self.gaps.n),
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Encoding":
        factors = {j: Factor(*fields) for j, fields in state["factors"].items()}
        gaps = GapModel(*state["gaps"])
        return cls(state["n_inputs"], state["input_names"], factors, state["unused"], gaps)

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

    def expand(self, cells: Array) -> Array:
        """The encoded columns, still with NaN in the gaps of those that hold numbers."""
        if self.is_plain:
            return cells
        X = np.empty((len(cells), len(self.names)))
        numeric = {j: each.columns[0] for j, each in self.by_input.items() if not each.is_factor}
        X[:, list(numeric.values())] = cells[:, list(numeric)]
        for j, factor in self.factors.items():
            start = self.by_input[j].columns[0]
            X[:, start : start + len(factor.levels)] = factor.indicators(cells[:, j])
        return X

    def encode(self, cells: Array, levels: Levels | None) -> tuple[Array, Array | None]:
        """The encoded table with its gaps filled, and where they were if there were any."""
        for j, (texts, _) in (levels or {}).items():
            if texts and j not in self.factors and j not in self.unused:
                raise TypeError(
                    f"{name_column(self.input_names, j)} holds "
                    f"text, such as {max(texts.items())[1]!r}, and it held numbers in the fit."
                )
        X = self.expand(cells)
        missing = np.isnan(X)
        if not missing.any():
            return X, None
        X, variances = self.gaps.fill(X, missing), self.gaps.covariance
        # Nothing is lost by a gap in a constant or empty column.
        missing &= (variances if variances.ndim == 1 else variances.diagonal()) > 0
        return X, missing if missing.any() else None

    def __call__(self, rows: Rows) -> Rows:
        X, missing = self.encode(rows.X, rows.levels)
        return rows._replace(X=X, missing=missing, levels=None)

    def gap_covariance(self, missing: Array, directions: Array) -> Array:
        """The (n, q, q) conditional covariance of each row's projections on (p, q) directions."""
        return self.gaps.projected_covariance(missing, directions)

    def centred(self, directions: Array) -> Array:
        """Directions (..., p) with the same projections, and each factor's mean effect zero."""
        if self.factors:
            directions = directions.copy()
        for j, factor in self.factors.items():
            start = self.by_input[j].columns[0]
            effects = directions[..., start : start + len(factor.levels)]
            effects -= (effects @ factor.shares)[..., None]
        return directions

    def redundant(self, kept: Array) -> Array:
        """The columns outside `kept`. A factor's levels count only if none of them is kept."""
        if len(kept) == len(self.gaps.mean):
            return np.empty(0, np.intp)
        is_used = np.zeros(len(self.gaps.mean), bool)
        is_used[kept] = True
        for j in self.factors:
            columns = list(self.by_input[j].columns)
            is_used[columns] = is_used[columns].any()
        return np.flatnonzero(~is_used)
