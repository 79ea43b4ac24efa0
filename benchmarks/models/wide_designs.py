"""Wide regressions unlike the suite's: active columns are scattered, and X is seldom normal."""

import numpy as np

import fsdr

N, P, ACTIVE = 300, 2000, 6


def _chain(rng, rho):
    X = rng.standard_normal((N, P))
    for j in range(1, P):
        X[:, j] = rho * X[:, j - 1] + np.sqrt(1 - rho**2) * X[:, j]
    return X


def _genotypes(rng):
    cuts = rng.uniform(0, 1.5, P)
    return sum(1.0 * (_chain(rng, 0.7) > cuts) for _ in range(2))


def _factors(rng):
    return rng.standard_normal((N, 5)) @ rng.normal(0, 0.5, (5, P)) + rng.standard_normal((N, P))


def _survival(u, e, rng):
    time, limit = np.exp(-1.5 * u) * rng.exponential(size=N), rng.exponential(3, N)
    return fsdr.censored(np.minimum(time, limit), time <= limit)


DESIGNS = {
    "chain": lambda rng: _chain(rng, 0.5),
    "genotypes": _genotypes,
    "skewed": lambda rng: np.exp(0.8 * rng.standard_normal((N, P))),
    "factors": _factors,
}
LINKS = {
    "linear": lambda u, e, rng: u + e / 2,
    "symmetric": lambda u, e, rng: np.abs(u) + e / 5,
    "oscillating": lambda u, e, rng: np.sin(2 * u) + e / 5,
    "classes": lambda u, e, rng: 3 * u + rng.logistic(size=N) > 0,
    "censored": _survival,
}


def sample(link, design, seed):
    """X, y and a (1, p) basis."""
    rng = np.random.default_rng([seed, list(LINKS).index(link), list(DESIGNS).index(design)])
    X, basis = DESIGNS[design](rng), np.zeros((1, P))
    active = rng.choice(P, ACTIVE, replace=False)
    basis[0, active] = rng.choice([-1, 1], ACTIVE) / X[:, active].std(axis=0)
    u = X @ basis[0]
    return X, LINKS[link]((u - u.mean()) / u.std(), rng.standard_normal(N), rng), basis
