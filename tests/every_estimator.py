"""The estimators that the cross-cutting tests run over, and a sample that each can fit."""

import numpy as np
import pytest

import fsdr
from fsdr._estimators.base import Estimator

# Those that take numbers. The classifier and the survival model share the regressor's machinery.
ESTIMATORS = [
    each
    for each in vars(fsdr).values()
    if isinstance(each, type) and issubclass(each, Estimator)
    if getattr(each, "response", "numeric") == "numeric"
]
every_estimator = pytest.mark.parametrize("method", ESTIMATORS, ids=lambda cls: cls.__name__)
NAMES = ["age", "dose", "height", "pulse", "weight"]


def sample(n=300, seed=0):
    """Two directions that every method sees. X is exact in float32."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 5)).astype(np.float32).astype(float)
    u, v = X[:, 0] + X[:, 1], X[:, 2] - X[:, 3]
    return X, np.exp(u / 2) + (v + 1) ** 2 / 4 + 0.1 * rng.standard_normal(n)


def gap(first, second):
    return fsdr.subspace_distance(first, second, metric="max_angle")
