"""The family for censored times whose risks change as time passes."""

from dataclasses import dataclass

import numpy as np

from ..._core.typing import Array
from .base import Derivatives
from .log_linear import LogLinear
from .targets import Ranks

_PERIODS, _CONTRASTS = 20, 4


@dataclass(frozen=True)
class Hazard(LogLinear):
    """In each period, the hazard is the marginal one times exp(contrasts . functions(z)).

    The first contrast is constant, so the first function alone is Cox's model.
    """

    ranks: Ranks
    edges: Array  # of the periods, which hold equal shares of the events, as cumulative hazards

    has_linear_planes = False
    sharing = (0,) + (1,) * (_CONTRASTS - 1)

    @classmethod
    def of(cls, ranks: Ranks) -> "Hazard":
        middles = (np.arange(_PERIODS) + 0.5) / _PERIODS
        contrasts = np.cos(np.pi * middles[:, None] * np.arange(_CONTRASTS))
        # Periods that tied times span are joined, or some would seem to have no events.
        last = ranks.below[1:].searchsorted(np.linspace(0, ranks.below[-1], _PERIODS + 1)[1:])
        last, period = np.unique(last, return_inverse=True)
        members = period == np.arange(len(last))[:, None]
        contrasts = members @ contrasts / members.sum(axis=1, keepdims=True)
        edges = np.append(0, -np.log1p(-ranks.bounded(ranks.below[1:][last])))
        edges[-1] = np.inf
        return cls(contrasts, np.zeros(len(last)), ranks, edges)

    def encode(self, y: Array) -> tuple[Array, Array]:
        """The contrasts at each event, and each row's exposure in each period."""
        low, high = self.ranks.span(y[:, 0])
        passed = -np.log1p(-self.ranks.bounded(np.where(y[:, 1] > 0, (low + high) / 2, high)))
        exposure = np.diff(np.minimum(self.edges[:, None], passed), axis=0)
        period = self.edges[1:].searchsorted(passed)
        return self.contrasts.T.take(period, axis=1) * y[:, 1], exposure

    def derivatives(self, values: Array, y: tuple[Array, Array]) -> Derivatives:
        (at_events, exposure), k = y, len(values)
        sums = self._powers @ (exposure * np.exp(np.minimum(self.contrasts @ values, 30)))
        loss = sums[0] - exposure.sum(axis=0) - np.einsum("kn,kn->n", at_events, values)
        return Derivatives(loss, at_events - sums[1 : 1 + k], sums[1 + k :])
