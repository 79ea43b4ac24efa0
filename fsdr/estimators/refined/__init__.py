"""FourierSDR: Fourier starts, refined by Newton steps under a working model of y."""

from ._estimator import FourierSDR

__all__ = ["FourierSDR"]
