"""Working models of y given the indices, and which of them suit each reading of y."""

from functools import singledispatch

import numpy as np

from ..._core.typing import Array
from ..settings import settings
from .base import Family
from .hazard import Hazard
from .least_squares import LeastSquares
from .location_scale import MeanModel, Transformation
from .log_linear import LogLinear, SlicedLogLinear
from .targets import CensoredTargets, ClassTargets, MeanTargets, RankTargets, Targets


@singledispatch
def families_for(targets: Targets, y: Array, w: Array) -> list[Family]:
    """The family to search with, and then any that may describe y better at the end."""
    return [LeastSquares.of(targets)]


@families_for.register
def _(targets: MeanTargets, y: Array, w: Array) -> list[Family]:
    return [MeanModel.of(targets) if y.shape[1] == 1 else LeastSquares.of(targets, floor=1e-4)]


@families_for.register
def _(targets: ClassTargets, y: Array, w: Array) -> list[Family]:
    return [LogLinear(*LogLinear.parts(targets.scores, np.bincount(y, w)))]


@families_for.register
def _(targets: CensoredTargets, y: Array, w: Array) -> list[Family]:
    return [Hazard.of(targets.ranks), Transformation.of(targets.ranks, None)]


@families_for.register
def _(targets: RankTargets, y: Array, w: Array) -> list[Family]:
    ranks, inner = targets.ranks, targets.ranks.shares[1:-1]
    if len(inner) < 5 or inner.max() > max(settings.largest_tie * inner.sum(), 2.5 / len(y)):
        return [SlicedLogLinear.of(ranks, is_discrete=True)]
    continuous = Transformation.of(ranks, MeanTargets.of(y, w))
    return [continuous, SlicedLogLinear.of(ranks, is_discrete=False)]
