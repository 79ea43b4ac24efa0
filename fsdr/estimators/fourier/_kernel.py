"""The weight of a pair of rows, which both solvers sum."""

from dataclasses import dataclass

import numpy as np

from ..._data import Block
from ..._reference import Cloud
from ..._typing import Array


@dataclass(frozen=True)
class PairKernel:
    """exp(-sigma_w2 |z_i - z_j|^2 / 2), times a kernel on the response.

    That kernel is v_i . v_j for FM, which has no `sigma_t2`. For FC it is
    exp(-sigma_t2 |v_i - v_j|^2 / 2), or whether two labels are equal.
    """

    sigma_w2: float
    sigma_t2: float | None
    is_labels: bool

    @property
    def within_classes(self) -> bool:
        """Whether only pairs from one class count. The cloud leaves that to the caller."""
        return self.is_labels and self.sigma_t2 is not None

    def response(self, block: Block) -> Array:
        """What the kernel reads of y: a column of class codes, or else the standardised v."""
        return block.y[:, None] if self.within_classes else block.v

    def cloud(self, Z: Array, v: Array, weights: Array | None) -> Cloud:
        """The rows as the pair primitive takes them."""
        if self.sigma_t2 is None or self.is_labels:
            return Z * self.sigma_w2**0.5, weights, v if self.sigma_t2 is None else None
        points = np.concatenate([Z, v * (self.sigma_t2 / self.sigma_w2) ** 0.5], axis=-1)
        points *= self.sigma_w2**0.5
        return points, weights, None
