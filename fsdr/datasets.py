"""The three simulated regressions of Zhu and Zeng (2006), with their true bases.

In each, X is standard normal, u is the sum of its first four columns, v is the sum of its last
four, and e is standard normal noise. Each function returns X, y and the (2, p) basis of the
central subspace, whose rows give u and v.

>>> import fsdr
>>> X, y, basis = fsdr.datasets.make_ratio(200, random_state=1)
>>> X.shape, y.shape, basis.shape
((200, 10), (200,), (2, 10))
"""

from collections.abc import Callable

import numpy as np

from ._core.checks import check_count
from ._core.typing import Array

__all__ = ["make_heteroscedastic", "make_quadrants", "make_ratio"]

Simulation = tuple[Array, Array, Array]


def _simulate(
    link: Callable[[Array, Array, Array], Array], n: int, p: int, random_state: int | None
) -> Simulation:
    check_count("n_samples", n)
    check_count("n_features", p, low=5)
    rng = np.random.default_rng(random_state)
    X, basis = rng.standard_normal((n, p)), np.zeros((2, p))
    basis[0, :4] = basis[1, -4:] = 1
    u, v = basis @ X.T
    return X, link(u, v, rng.standard_normal(n)), basis


def make_ratio(
    n_samples: int = 500, n_features: int = 10, *, random_state: int | None = 0
) -> Simulation:
    """Example 1: y = u^2 / (3 + (v + 2)^2) + 0.2 e. Both directions act on the mean."""
    return _simulate(
        lambda u, v, e: u**2 / (3 + (v + 2) ** 2) + 0.2 * e, n_samples, n_features, random_state
    )


def make_heteroscedastic(
    n_samples: int = 500, n_features: int = 10, *, random_state: int | None = 0
) -> Simulation:
    """Example 2: y = u + 4 v e. The mean subspace is the first direction alone."""
    return _simulate(lambda u, v, e: u + 4 * v * e, n_samples, n_features, random_state)


def make_quadrants(
    n_samples: int = 500, n_features: int = 10, *, random_state: int | None = 0
) -> Simulation:
    """Example 3: y = [u + 0.2 e > 1] + 2 [v + 0.2 e > 0], which takes the values 0 to 3."""
    return _simulate(
        lambda u, v, e: (u + 0.2 * e > 1) + 2.0 * (v + 0.2 * e > 0),
        n_samples,
        n_features,
        random_state,
    )
