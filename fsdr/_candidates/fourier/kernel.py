"""The weight of a pair of rows, which both solvers sum."""

from dataclasses import dataclass

import numpy as np

from ..._core.typing import Array
from ..._data import Block
from ..._data.reading.response import Labels, Response
from ..._reference import Cloud


@dataclass(frozen=True)
class PairKernel:
    """exp(-sigma_w2 |z_i - z_j|^2 / 2), times a kernel on the response.

    That kernel is v_i . v_j for FM, which has no `sigma_t2`. For FC it is
    exp(-sigma_t2 |v_i - v_j|^2 / 2), or whether two labels are equal.
    """

    sigma_w2: float
    sigma_t2: float | None
    rank: int
    of_y: Response

    @property
    def is_labels(self) -> bool:
        return isinstance(self.of_y, Labels)

    @property
    def within_classes(self) -> bool:
        """Whether only pairs from one class count. The cloud leaves that to the caller."""
        return self.is_labels and self.sigma_t2 is not None

    @property
    def width(self) -> int:
        """The columns of `response`."""
        if isinstance(self.of_y, Labels):
            return 1 if self.within_classes else len(self.of_y.totals)
        return len(self.of_y.mean)

    @property
    def response_weight(self) -> float:
        """The mean of FC's kernel on y over pairs, were y normal; 1 for FM."""
        if self.sigma_t2 is None:
            return 1.0
        if isinstance(self.of_y, Labels):
            return float(np.square(self.of_y.totals / self.of_y.totals.sum()).sum())
        return (1 + 2 * self.sigma_t2) ** (-self.width / 2)

    @property
    def predictor_weight(self) -> float:
        """The mean of the kernel on X over pairs, were X normal."""
        return (1 + 2 * self.sigma_w2) ** (-self.rank / 2)

    def null_eigenvalue(self, n: float) -> float:
        """About the largest eigenvalue that normal X and an independent y give 1 time in 20.

        The pairs i = j add a multiple of the identity. The others add a Wishart matrix for each
        mode of the kernel on y, and the strongest mode sets the edge of the spectrum.
        """
        t = self.sigma_t2
        if isinstance(self.of_y, Labels):
            own, mode = 1, np.partition(self.of_y.totals, -2)[-2:].mean() / n
        elif t is None:
            own, mode = self.width, 1.0
        else:
            decay = 2 * t / (1 + 2 * t + (1 + 4 * t) ** 0.5)
            own, mode = 1, decay * (1 - decay) ** self.width
        centring = 0 if t is None else self.predictor_weight * self.response_weight
        edge = 1.5 * mode * self.predictor_weight * (self.rank**0.5 + 1) ** 2
        return (own * (1 + self.sigma_w2) - centring + edge) / n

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
