"""FourierSDR's level and power under clusters, series, survey weights, censoring and gaps.

python -m benchmarks.index_model.designs [RUNS [designs | censoring | gaps ...]]
"""

import sys
import warnings

import numpy as np
import statsmodels.api as sm

import fsdr
from benchmarks.index_model import survival
from benchmarks.inference.design_level import DESIGNS
from benchmarks.models import suite, survival_suite
from benchmarks.timing import print_table

SIGNAL = 0.3  # in units of the noise
# Each link is of the first two columns: its function of them and the noise, and its directions.
LINKS = {
    "line": (lambda a, b, e: a + b + e / 2, [[1, 1]]),
    "logistic": (lambda a, b, e: 2 * (a + b) + 1.7 * e > 0, [[1, 1]]),
    "square": (lambda a, b, e: (a + b) ** 2 + e / 2, [[1, 1]]),
    "product": (lambda a, b, e: a * (a + b + 1) + e / 2, np.eye(2)),
}


def _percent(rates):
    return [f"{rate:.1%}" for rate in rates]


def _robust_least_squares(X, y, design):
    """The p-value of the first column, with runs of 25 rows as clusters unless some are given."""
    model = sm.WLS(y, sm.add_constant(X), design.get("sample_weight", 1.0))
    groups = design.get("groups", np.arange(len(y)) // 25)
    return model.fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True).pvalues[1]


def _design_trial(X, noise, design):
    y = SIGNAL * X[:, 0] + noise
    null, real = (fsdr.feature_tests(fsdr.FourierSDR(), X, each, **design) for each in (noise, y))
    return (
        null.n_components == 0,
        np.mean(null.pvalue < 0.05),
        np.mean(real.pvalue[1:] < 0.05),
        real.pvalue[0] < 0.05,
        _robust_least_squares(X, y, design) < 0.05,
    )


def designs(runs):
    def rows():
        for name, draw in DESIGNS.items():
            trials = [_design_trial(*draw(np.random.default_rng([k, 1]))) for k in range(runs)]
            yield name, *_percent(np.mean(trials, axis=0))

    headings = ["dimension 0 on noise", "level on noise", "level beside a signal", "power"]
    print_table("Tests at 5%", ["design", *headings, "power of robust OLS"], rows())


def censoring(runs):
    def rows():
        for model in survival_suite.MODELS:
            samples = (survival.sample(model, "sparse6", 1000 + k) for k in range(runs))
            idle = [
                fsdr.feature_tests(fsdr.FourierSDR(), X, y).pvalue[~basis.any(axis=0)]
                for X, y, basis in samples
            ]
            yield model, *_percent([np.mean(np.less(idle, 0.05))])

    print_table("Idle predictors, some of which drive the censoring", ["model", "level"], rows())


def _gap_trial(link, basis, rng, n=500):
    X = 0.85 * rng.standard_normal((n, 6)) + 0.5 * rng.standard_normal((n, 1))
    y, basis = link(*X.T[:2], rng.standard_normal(n)), np.pad(basis, [(0, 0), (0, 4)])
    is_whole = rng.random(n) > 1 / (1 + np.exp(1 - X[:, 2]))
    X[~is_whole, 0] = np.nan
    tests, given = fsdr.feature_tests(fsdr.FourierSDR(), X, y), fsdr.FourierSDR(len(basis))
    fits = (given.fit(X[rows], y[rows]).components_ for rows in (slice(None), is_whole))
    errors = [suite.error(components, basis) for components in fits]
    return tests.n_components == len(basis), np.mean(tests.pvalue[2:] < 0.05), *errors


def gaps(runs):
    def rows():
        for name, link in LINKS.items():
            trials = [_gap_trial(*link, np.random.default_rng([k, 2])) for k in range(runs)]
            hits, level, *errors = np.mean(trials, axis=0)
            yield name, *_percent([hits, level]), *(f"{error:.4f}" for error in errors)

    headings = ["link", "right dimension", "level", "error", "on the complete rows"]
    print_table("30% of an active column missing, as an idle one decides", headings, rows())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    runs, *chosen = sys.argv[1:] or ["200"]
    parts = {part.__name__: part for part in (designs, censoring, gaps)}
    for name in chosen or parts:
        parts[name](int(runs))
