"""Switch off each rule of FourierSDR's search in turn, and see what gets worse.

    python -m benchmarks.index_model.rules [SEEDS [RULE ...]]

A case's loss is the default fit's error in the projections, or 1 if its dimension is wrong.
"""

import sys
import time
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np

import fsdr
from benchmarks.index_model.accuracy import geometric_mean, rotated
from benchmarks.models import suite, survival_suite, unseen
from benchmarks.timing import print_table
from fsdr._model.search import in_sample, starts
from fsdr._model.search.in_sample import InSample
from fsdr._model.settings import Bar, Schedule, settings


def _no_start(sample, *_):
    return np.eye(sample.Z.shape[1])


def _likelihood_alone(self, B):
    return self._linear(self.families[0], B)


_IN_SAMPLE = {
    name: value._replace(holds_out=False)
    for name, value in vars(settings).items()
    if isinstance(value, Schedule)
}

# name: what to patch, as (owner, {attribute: value})
RULES = {
    "held-out indices": (settings, _IN_SAMPLE),
    "bounded offsets": (settings, {"largest_shift": np.inf}),
    "damped offsets": (settings, {"shift_damping": np.inf}),
    "least squares on y itself": (InSample, {"plain": lambda self, fit: None}),
    "Fisher's discriminant": (InSample, {"_planes": _likelihood_alone}),
    "search on weak evidence": (settings, {"search_level": settings.level * 1.001}),
    "search untested on few rows a column": (settings, {"tested_rows_per_column": 0}),
    "a gain for each loading": (settings, {"tested_gain": Bar(4, 0), "untested_gain": Bar(10, 0)}),
    "a second try": (settings, {"certain_level": 0}),
    "parsimony": (settings, {"parsimony": 0}),
    "drop the weakest direction": (InSample, {"reduce": lambda _, fit: replace(fit, loss=np.inf)}),
    "finer bumps": (settings, {"active_strength": 0}),
    "the leading index's bumps": (settings, {"leading_bumps": 0}),
    "no bumps finer than a lattice": (settings, {"lattice_width": 0}),
    "no curve on a rare flag": (settings, {"least_range": -1}),
    "another family at the end": (settings, {"rival_head_start": -np.inf}),
    "floors and ceilings": (settings, {"limit_share": 1}),
    "restrain high leverage": (settings, {"high_leverage": np.inf}),
    "start at the periodogram's peaks": (in_sample, {"peak_start": _no_start}),
    "start from screened columns": (starts, {"_screened_matrix": _no_start}),
}


def switched_off(rule):
    owner, values = RULES[rule]
    stack = ExitStack()
    for name, value in values.items():
        stack.enter_context(patch.object(owner, name, value))
    return stack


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


def _skewed(rng):
    return rng.exponential(size=(3_000, 5))


def _spectra(rng):
    peaks = np.exp(-(((np.arange(60) - rng.uniform(0, 60, (8, 1))) / 12) ** 2))
    return rng.standard_normal((150, 8)) @ peaks + 1e-3 * rng.standard_normal((150, 60))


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


CASES = {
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
    "spectra": _case(_spectra, lambda u, v, e: u + v * v / 4 + e / 20, 2, dense=True),
    "steep": _case(_skewed, lambda u, v, e: np.sin(3 * u) * np.sign(v) + e / 100, 2, dense=True),
    "zz1, 100 rows": partial(_suite, "zz1", "mixed", n=100),
    "square, 240 x 60": _case(_normal(240, 60), lambda u, e: 2 * u + u * u + e / 2, 1, dense=True),
    "square, 300 x 90": _case(_normal(300, 90), lambda u, e: u * u + e, 1),
    "separable classes": partial(_classes, 120, 12, 3, 3.0),
    "classes, rare columns": partial(_classes, 800, 40, 8, 2.0, rare=True),
}


def loss(case, seed):
    X, y, basis = CASES[case](seed)
    with warnings.catch_warnings(action="ignore"):
        model = fsdr.FourierSDR().fit(X, y)
    if model.n_components_ != len(basis) or not len(basis):
        return 1.0 if model.n_components_ != len(basis) else 0.1
    X = X - X.mean(axis=0)
    return max(suite.error(model.transform(X + model.mean_).T, basis @ X.T), 1e-6)


def _run(seeds):
    start = time.process_time()
    losses = np.array([np.mean([loss(case, seed) for seed in seeds]) for case in CASES])
    return losses, time.process_time() - start


def rows(seeds, rules):
    base, seconds = _run(seeds)
    for rule in rules:
        with switched_off(rule):
            losses, without = _run(seeds)
        ratios, names = losses / base, list(CASES)
        worst, best = ratios.argmax(), ratios.argmin()
        yield [
            rule,
            f"{geometric_mean(ratios):.3f}",
            f"{ratios[worst]:.2f} ({names[worst]})",
            f"{ratios[best]:.2f} ({names[best]})",
            f"{without / seconds:.2f}",
        ]


if __name__ == "__main__":
    count, *chosen = sys.argv[1:] or ["10"]
    headings = ["rule", "loss without it", "most harmed", "most helped", "time without it"]
    print_table("Ratios to the default", headings, rows(range(int(count)), chosen or RULES))
