"""A second set of regressions: other links, designs and sizes, with dense bases."""

from functools import cache

import numpy as np

from benchmarks.models.tables import real_tables

# name: the dimension, and y from the standardised indices, normal noise and a generator
MODELS = {
    "cubic": (1, lambda u, e, rng: u**3 / 3 - u + 0.7 * e),
    "bump": (1, lambda u, e, rng: np.exp(-2 * (u - 0.5) ** 2) + 0.3 * e),
    "ripple": (1, lambda u, e, rng: u / 2 + np.cos(4 * u) + 0.3 * e),
    "faint": (1, lambda u, e, rng: 0.5 * np.tanh(u) + e),
    "counts": (1, lambda u, e, rng: rng.negative_binomial(3, 1 / (1 + np.exp(u.clip(max=4))))),
    "rare event": (1, lambda u, e, rng: u + 0.7 * e > 1.7),
    "survival": (2, lambda u, v, e, rng: np.minimum(np.exp(u + np.abs(v) * e / 2), 2.5)),
    "hinge": (2, lambda u, v, e, rng: np.maximum(u, v) + 0.2 * rng.standard_t(3, len(e))),
    "gate": (2, lambda u, v, e, rng: u * np.tanh(2 * v) + 0.3 * e),
    "sectors": (2, lambda u, v, e, rng: np.floor(np.arctan2(u + e / 4, v) * 2 / np.pi)),
    "three": (3, lambda u, v, w, e, rng: u * v + 2 * np.tanh(w) + 0.3 * e),
    "four": (4, lambda u, v, w, t, e, rng: u + v**2 / 2 + w * np.tanh(t) + 0.2 * e),
}
DESIGNS = ["uniform", "lognormal", "clusters", "real"]


@cache
def _election_predictors():
    return next(X for name, X, *_ in real_tables() if name == "election vote")


def predictors(design, n, rng):
    if design == "uniform":
        return rng.uniform(size=(n, 8)) @ np.triu(np.full((8, 8), 0.3) + 0.7 * np.eye(8))
    if design == "lognormal":
        return np.exp(0.5 * rng.standard_normal((n, 12)) + 0.3 * rng.standard_normal((n, 1)))
    if design == "clusters":
        return (
            rng.standard_normal((n, 6)) + 1.5 * rng.standard_normal((4, 6))[rng.integers(4, size=n)]
        )
    X = _election_predictors()
    return X[rng.permutation(len(X))[:n]]


def sample(model, design, seed, n=400):
    """X with standardised columns, y, and a (q, p) basis."""
    rng = np.random.default_rng([seed, list(MODELS).index(model), DESIGNS.index(design)])
    X, (q, link) = predictors(design, n, rng), MODELS[model]
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    # Uncorrelated indices, so that each direction can be seen.
    basis = rng.standard_normal((X.shape[1], q))
    basis = basis @ np.linalg.inv(np.linalg.cholesky(basis.T @ np.cov(X.T) @ basis)).T
    return X, link(*(X @ basis).T, rng.standard_normal(n), rng).astype(float), basis.T
