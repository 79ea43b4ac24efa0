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

    def _blur(self, missing: Array) -> Array:
        return np.einsum("naa->n", self.encoding.gap_covariance(missing, self.directions))

    def calibrated(self, missing: Array) -> "GapWeights":
        return replace(
            self, least_blur=float(np.quantile(self._blur(missing), settings.clearest_share))
        )

    def __call__(self, missing: Array) -> Array:
        excess = np.maximum(
            self._blur(missing) / (1 + self.least_blur) - 1 + 1 / (1 + self.least_blur), 0
        )
        return 1 / (1 + (excess / self.tolerance) ** 2)
