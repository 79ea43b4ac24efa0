"""Student's t noise for the location-scale family, scaled to be about as wide as the normal."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from ..._core.typing import Array


class Censoring(NamedTuple):
    rows: Array
    sides: Array  # 1 where the true value is larger, and -1 where it is smaller


@dataclass(frozen=True)
class Student:
    df: float

    @property
    def _width(self) -> float:
        """The scale at which it best fits normal noise, squared."""
        return 1 / (1 + 1.85 / self.df)

    @property
    def scale_information(self) -> float:
        """The information in an exact row about the log of the scale."""
        return 2 * self.df / (self.df + 3)

    def _density_loss(self, e: Array) -> Array:
        df, spread = self.df, self.df * self._width
        constant = math.lgamma(df / 2) - math.lgamma((df + 1) / 2) + math.log(math.pi * spread) / 2
        return (df + 1) / 2 * np.log1p(e * e / spread) + constant

    def _tail_loss(self, e: Array) -> Array:
        return -np.log(stdtr(self.df, np.minimum(e, 30) / -(self._width**0.5)))

    def loss(self, e: Array, censoring: Censoring) -> Array:
        """Minus the log density, or the log probability of the tail, of standardised residuals."""
        loss = self._density_loss(e)
        if len(censoring.rows):
            loss[censoring.rows] = self._tail_loss(e[censoring.rows] * censoring.sides)
        return loss

    def slope(self, e: Array, censoring: Censoring) -> tuple[Array, Array]:
        """The derivative of that loss, and a positive stand-in for its second derivative."""
        weight = (self.df + 1) / (self.df * self._width + e * e)
        slope, curvature = weight * e, weight * ((self.df + 1) / (self.df + 3))
        if len(censoring.rows):
            rows, sides = censoring
            bound = np.minimum(e[rows] * sides, 30)
            hazard = np.exp(self._tail_loss(bound) - self._density_loss(bound))
            rise = hazard * (hazard - weight[rows] * bound)
            slope[rows] = hazard * sides
            curvature[rows] = np.maximum(rise, (bound > 0) * 0.7 * curvature[rows])
        return slope, curvature


NORMAL = Student(1e6)
NOISES = NORMAL, Student(8), Student(3)
