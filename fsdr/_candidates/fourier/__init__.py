"""Zhu and Zeng's Fourier matrices."""
