"""Zhu and Zeng's Fourier estimators."""

from ._estimators import FC, FM

__all__ = ["FC", "FM"]
