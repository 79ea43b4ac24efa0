"""What a predictive distribution is made of: fitted functions of the indices, as plain arrays."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from ..._core.typing import Array
from ..._data.sources.table import BLOCK_CELLS, block_rows
from ..terms.bumps import Basis

NODES = 64  # over which a row with gaps is averaged: two for each of the most directions


class Surface(NamedTuple):
    """Smooth functions of the indices, which level off outside a box around the fitted rows."""

    centres: Array
    precisions: Array
    group: Array
    coef: Array  # (m, k)
    low: Array
    high: Array
    turn: Array | None = None  # from the indices to the axes that the rest is given on

    @classmethod
    def of(cls, basis: Basis, coef: Array, box: Array) -> "Surface":
        return cls(basis.centres, basis.precisions, basis.group, coef.T.copy(), *box)

    def __call__(self, z: Array) -> Array:
        """(n, q) -> (n, k)"""
        size = BLOCK_CELLS // len(self.coef)
        if len(z) > size:
            return np.concatenate([self(z[k : k + size]) for k in range(0, len(z), size)])
        z = z if self.turn is None else z.dot(self.turn)
        return Basis(*self[:3]).at(np.minimum(np.maximum(z, self.low), self.high)).dot(self.coef)


class Distribution:
    """A dataclass of arrays, surfaces and lists of surfaces. Its methods take indices z and their
    covariances, which are None unless some row has gaps."""

    def state(self) -> dict[str, Any]:
        return {name: _converted(tuple, value) for name, value in vars(self).items()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(**{name: _converted(Surface._make, value) for name, value in state.items()})


def _converted(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, list):
        return list(map(convert, value))
    return convert(value) if isinstance(value, tuple) else value


@cache
def _nodes(q: int) -> Array:
    """Points with the first two moments of the standard normal, and its quantiles on axis 0."""
    half = np.random.default_rng(0).standard_normal((NODES // 2, q))
    half[:, 0] = ndtri((np.arange(NODES // 2) + 0.5) / NODES)
    half = np.linalg.qr(half)[0] * np.sqrt(NODES / 2)
    return np.concatenate([half, -half])


def averaged(function: Callable[[Array], Array], z: Array, covariance: Array | None) -> Array:
    """The mean of a function, (n, q) -> (n, k), over what each row's indices may be."""
    values = function(z)
    if covariance is None:
        return values
    blurred, q = np.flatnonzero(covariance.any(axis=(1, 2))), z.shape[1]
    size = block_rows(values.shape[1]) // NODES
    for start in range(0, len(blurred), size):
        rows = blurred[start : start + size]
        variances, axes = np.linalg.eigh(covariance[rows])
        roots = (axes * np.sqrt(np.abs(variances))[:, None]).swapaxes(1, 2)[:, ::-1]
        points = z[rows, None] + _nodes(q) @ roots
        values[rows] = function(points.reshape(-1, q)).reshape(len(rows), NODES, -1).mean(axis=1)
    return values
