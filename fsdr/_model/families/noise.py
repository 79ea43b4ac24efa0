"""Student's t noise for the location-scale family, scaled to be about as wide as the normal."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from ..._core.typing import Array
from ..terms.products import student
from .base import Derivatives


class Censoring(NamedTuple):
    rows: Array
    sides: Array  # 1 where the true value is larger, and -1 where it is smaller


class Student:
    def __init__(self, df: float) -> None:
        self.df = df
        self._width = 1 / (1 + 1.85 / df)  # the squared scale at which it best fits normal noise
        self._spread = df * self._width
        self._constant = math.lgamma(df / 2) - math.lgamma((df + 1) / 2)
        self._constant += math.log(math.pi * self._spread) / 2

    def derivatives(self, residual: Array, log_scale: Array, censoring: Censoring) -> Derivatives:
        """In the mean and the log of the scale. The information is a positive stand-in."""
        found = student(residual, log_scale, self.df, self._spread)
        found[0] += self._constant
        if len(rows := censoring.rows):
            found[:, rows] = self._of_tails(residual[rows], log_scale[rows], censoring.sides)
        return Derivatives(found[0], found[1:3], found[3:])

    def _of_tails(self, residual: Array, log_scale: Array, sides: Array) -> list[Array]:
        df, inverse = self.df, np.exp(-log_scale)
        e = residual * inverse
        bound, weight = np.minimum(e * sides, 30), (df + 1) / (self._spread + e * e)
        loss = -np.log(stdtr(df, bound / -(self._width**0.5)))
        density_loss = (df + 1) / 2 * np.log1p(bound * bound / self._spread) + self._constant
        hazard = np.exp(loss - density_loss)
        least = (bound > 0) * weight * (0.7 * (df + 1) / (df + 3))
        slope, curvature = hazard * sides, np.maximum(hazard * (hazard - weight * bound), least)
        return [loss, slope * inverse, slope * e, curvature * inverse**2, curvature * (e * e + 0.3)]


NORMAL = Student(1e6)
NOISES = NORMAL, Student(8), Student(3)
