"""When y rises with one index and has no noise, its order alone pins that index down."""

import numpy as np

from .._core.typing import Array

MOST_STEPS = 30


def sharpen(Z: Array, y: Array, B: Array) -> Array:
    """The direction near B that sorts the rows as y does, or B if there is none."""
    order = y.argsort(kind="stable")
    rises = np.diff(Z[order], axis=0)[np.diff(y[order]) > 0]
    rises *= np.sign(rises.sum(axis=0) @ B)
    b, spring = B[:, 0], 1e6 * len(y) * (B @ B.T)
    if len(rises) < 0.9 * len(y):
        return B
    for _ in range(MOST_STEPS):  # Newton steps on the squares of the rises that are negative
        wrong = rises[rises @ b < -1e-9]
        if not len(wrong):
            return (b / np.linalg.norm(b))[:, None]
        curvature = wrong.T @ wrong
        b = b - np.linalg.solve(curvature + spring + 1e-3 * np.eye(len(b)), curvature @ b)
    return B
