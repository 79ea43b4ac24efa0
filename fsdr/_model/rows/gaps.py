"""Give a row less weight, the more its gaps blur its indices."""

from dataclasses import dataclass, replace

import numpy as np

from ..._core.typing import Array
from ..._data.encoding.columns import Encoding
from ..settings import settings


@dataclass(frozen=True)
class GapWeights:
    encoding: Encoding
    directions: Array  # (p, q), scaled so that the noise in y is worth one unit of each
    tolerance: float  # the blur, in those units squared, that halves a weight
    least_blur: float = 0.0

    def blur(self, missing: Array) -> Array:
        return np.einsum("naa->n", self.encoding.gap_covariance(missing, self.directions))

    def calibrated(self, blur: Array) -> "GapWeights":
        return replace(self, least_blur=float(np.quantile(blur, settings.clearest_share)))

    def __call__(self, blur: Array) -> Array:
        excess = np.maximum(blur - self.least_blur, 0) / (1 + self.least_blur)
        return 1 / (1 + (excess / self.tolerance) ** 2)
