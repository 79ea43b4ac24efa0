"""Samples on which the model's rules are weighed. Each case maps a seed to X, y and a basis."""

from functools import partial

import numpy as np

import fsdr
from benchmarks.index_model.accuracy import rotated
from benchmarks.models import suite, survival_suite, tables, unseen, wide_designs, wide_suite


def _simulated(draw_X, link, q, seed, dense=False):
    """Indices of two columns each, or of all of them, with unit variance."""
    rng = np.random.default_rng(seed)
    X = 1.0 * draw_X(rng)
    p = X.shape[1]
    basis = rng.standard_normal((q, p)) if dense else np.eye(q, p // 2).repeat(2, axis=1)
    z = (X - X.mean(axis=0)) @ basis.T
    return X, link(*(z / z.std(axis=0)).T, rng.standard_normal(len(X))), basis


def _normal(n, p):
    return lambda rng: rng.standard_normal((n, p))


def _flags(n, p, share):
    return lambda rng: rng.random((n, p)) < share


def _some_rare(rng, n=400, p=40):
    X = rng.standard_normal((n, p))
    X[:, 4:] *= rng.random((n, p - 4)) < 0.008
    return X


def _mistyped(rng):
    X = rng.standard_normal((300, 12))
    X[np.arange(4), np.arange(8, 12)] = 1e6
    return X


def _skewed(rng):
    return rng.exponential(size=(3_000, 5))


def _spectra(rng):
    peaks = np.exp(-(((np.arange(60) - rng.uniform(0, 60, (8, 1))) / 12) ** 2))
    return rng.standard_normal((150, 8)) @ peaks + 1e-3 * rng.standard_normal((150, 60))


def _faint_bands(seed):
    """A smooth spectrum of few rows, in which y rests on bands of very little variance."""
    rng, orders = np.random.default_rng(seed), np.arange(20)
    amounts = rng.standard_normal((160, 20))
    bands = 0.4 ** orders[:, None] * np.cos(orders[:, None] * np.linspace(0, np.pi, 100))
    X = amounts @ bands + 1e-5 * rng.standard_normal((160, 100))
    signs = np.array([np.ones(10), np.resize([1, -1], 10)]) / 3
    u, v = signs @ amounts[:, :10].T
    return X, u + v * v / 4 + rng.standard_normal(160) / 20, signs @ np.linalg.pinv(bands).T[:10]


def _classes(n, p, count, spread, seed, rare=False):
    rng = np.random.default_rng(seed)
    y, X, q = np.arange(n) % count, rng.standard_normal((n, p)), min(count - 1, 4)
    X[:, :q] += spread * np.linalg.qr(rng.standard_normal((count, q)))[0][y] * count**0.5
    if rare:
        X[:, p // 2 :] *= rng.random((n, p - p // 2)) < 0.005
    return X, y.astype(str), np.eye(q, p)


def _censored(model, seed):
    X, y, basis = survival_suite.sample(model, "sparse6", seed)
    return X, fsdr.censored(*y.T), basis


def _suite(model, design, seed, n=500):
    return rotated(*suite.sample(model, design, seed, n))


def _case(*arguments, **options):
    return partial(_simulated, *arguments, **options)


SEARCH = {
    **{f"{m}, {d}": partial(_suite, m, d) for m in suite.MODELS for d in ("heavy", "mixed")},
    **{model: partial(unseen.sample, model, "lognormal") for model in unseen.MODELS},
    "censored product": partial(_censored, "product"),
    "linear, 100 x 24": _case(_normal(100, 24), lambda u, e: 2 * u + e, 1, dense=True),
    "square, 100 x 24": _case(_normal(100, 24), lambda u, e: u + u * u + e / 2, 1, dense=True),
    "logistic, 80 x 20": _case(_normal(80, 20), lambda u, e: 2 * u + e > 0, 1, dense=True),
    "nearly exact": _case(_normal(200, 10), lambda u, e: u + e / 1000, 1, dense=True),
    "sine": _case(_normal(500, 2), lambda u, e: np.sin(7 * u) + e / 5, 1),
    "sine among many": _case(_normal(500, 10), lambda u, e: np.sin(4 * u) + e / 5, 1),
    "square among many": _case(_normal(300, 100), lambda u, e: u * u + e, 1),
    "lattice": _case(_flags(1000, 8, 0.4), lambda u, e: u * u + e, 1),
    "rare columns": _case(_some_rare, lambda u, v, e: u + v * v + e / 10, 2),
    "rare columns, noise": _case(partial(_some_rare, p=80), lambda e: e, 0),
    "rare flags, noise": _case(_flags(400, 60, 0.015), lambda e: e, 0),
    "shared flags, noise": _case(
        lambda rng: rng.standard_normal((5000, 12)) + rng.standard_normal((5000, 1)) > 1.4,
        lambda e: e,
        0,
    ),
    "a floor and a ceiling": _case(_normal(500, 6), lambda u, e: np.clip(u + e / 2, -0.3, 1), 1),
    "mistyped idle cells": _case(_mistyped, lambda u, e: u + e / 2, 1),
    "spectra": _case(_spectra, lambda u, v, e: u + v * v / 4 + e / 20, 2, dense=True),
    "faint bands": _faint_bands,
    "steep": _case(_skewed, lambda u, v, e: np.sin(3 * u) * np.sign(v) + e / 100, 2, dense=True),
    "zz1, 100 rows": partial(_suite, "zz1", "mixed", n=100),
    "square, 240 x 60": _case(_normal(240, 60), lambda u, e: 2 * u + u * u + e / 2, 1, dense=True),
    "square, 300 x 90": _case(_normal(300, 90), lambda u, e: u * u + e, 1),
    "separable classes": partial(_classes, 120, 12, 3, 3.0),
    "classes, rare columns": partial(_classes, 800, 40, 8, 2.0, rare=True),
}


def _fading(rng, n=150, p=600):
    """Correlated columns, of which the first few vary most."""
    return (
        rng.standard_normal((n, 30)) * 0.8 ** np.arange(30) @ rng.standard_normal((30, p))
        + rng.standard_normal((n, p)) / 3
    )


def _decaying(seed, n=200, p=800):
    rng = np.random.default_rng(seed)
    X, basis = rng.standard_normal((n, p)), rng.standard_normal((1, p)) / np.arange(1, p + 1) ** 0.7
    return X, X @ basis[0] / np.linalg.norm(basis) + rng.standard_normal(n) / 3, basis


def _wide_classes(seed, n=120, p=600):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3
    means = 0.35 * rng.standard_normal((3, p))
    return rng.standard_normal((n, p)) + means[y], y.astype(str), means[1:] - means[0]


WIDE = {
    **{f"{model}, ar": partial(wide_suite.sample, model, "ar") for model in wide_suite.MODELS},
    "ratio, independent": partial(wide_suite.sample, "ratio", "independent"),
    "linear, factors": partial(wide_designs.sample, "linear", "factors"),
    "classes, genotypes": partial(wide_designs.sample, "classes", "genotypes"),
    "sine": _case(
        lambda rng: rng.standard_normal((300, 500)) * np.r_[1, 1e-3, [1] * 498],
        lambda u, e: np.sin(4 * u) + e / 5,
        1,
    ),
    "dense line": _case(_fading, lambda u, e: u + e / 20, 1, dense=True),
    "dense spread": _case(
        partial(_fading, n=300), lambda u, v, e: u + np.exp(v) * e / 3, 2, dense=True
    ),
    "decaying": _decaying,
    "dense classes": _wide_classes,
    "noise": _case(_normal(100, 500), lambda e: e, 0),
}


def _shuffled(name, seed):
    X, y = tables.bundled(name)
    rows = np.random.default_rng(seed).permutation(len(y))[:900]
    return X[rows], y[rows], None


def _heavy(n, p):
    return lambda rng: rng.standard_t(1.5, (n, p))


def _coded(seed):
    """A twentieth of the one active column is missing, and saved as -999."""
    X, y, basis = _simulated(_normal(800, 4), lambda u, e: u + e / 10, 1, seed)
    X[::20, 0] = -999
    return X, y, basis


# Half of each sample is held out.
PREDICTION = {
    **{name: partial(_shuffled, name) for name in tables.BUNDLED.split()},
    "faint line": _case(_normal(300, 40), lambda u, e: u + e, 1, dense=True),
    "faint classes": _case(_normal(300, 30), lambda u, e: (u + e > 0).astype(str), 1, dense=True),
    "40 classes": partial(_classes, 2000, 8, 40, 1.0),
    "rings": _case(_normal(800, 6), lambda u, v, e: (u * u + v * v + e / 9 > 1.4).astype(str), 2),
    "fan": _case(_normal(800, 6), lambda u, v, e: np.sin(2 * u) + np.exp(v) * e / 5, 2),
    "ripples": _case(_normal(4000, 4), lambda u, v, e: np.sin(4 * u) * np.cos(2 * v) + e / 20, 2),
    "bend and line": _case(_normal(1500, 6), lambda u, v, e: 4 * u + np.sin(4 * v) + e / 10, 2),
    "three responses": _case(
        _normal(2000, 6), lambda u, v, t, e: np.sin(2 * np.c_[u, v, t]) + e[:, None] / 20, 3
    ),
    "heavy line": _case(_heavy(1000, 4), lambda u, e: 20 * u + e, 1),
    "heavy curve": _case(_heavy(3000, 4), lambda u, e: np.tanh(8 * u) + u + e / 5, 1),
    "a code for gaps": _coded,
    "exponential": _case(_normal(300, 4), lambda u, e: np.exp(u) + e / 10, 1),
}
