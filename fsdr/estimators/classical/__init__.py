"""The classical estimators, from the first two moments of X given y."""

from ._hessian import IHT, PHD
from ._sliced import DR, SAVE, SIR

__all__ = ["DR", "IHT", "PHD", "SAVE", "SIR"]
