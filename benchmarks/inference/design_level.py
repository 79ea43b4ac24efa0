"""How often inference on the published estimators errs under clusters, series and survey weights.

    python -m benchmarks.inference.design_level [runs] [ESTIMATOR ...]

A dash is a refusal. The default 100 runs take about four minutes.
"""

import sys
import warnings
from functools import partial

import numpy as np

import fsdr
from benchmarks.timing import print_table

P = 5


def independent(rng):
    return rng.normal(size=(400, P)), rng.normal(size=400), {}


def clusters(count, sizes, rng):
    groups = rng.permutation(np.arange(count).repeat(rng.choice(sizes, count)))
    rows = rng.normal(size=(count, P + 1))[groups] + 0.5 * rng.normal(size=(len(groups), P + 1))
    return rows[:, :P], rows[:, P], {"groups": groups}


def series(correlation, rng):
    rows = rng.normal(size=(500, P + 1))
    for t in range(1, len(rows)):
        rows[t] = correlation * rows[t - 1] + (1 - correlation**2) ** 0.5 * rows[t]
    return rows[:, :P], rows[:, P], {}


def survey(rng):
    return *independent(rng)[:2], {"sample_weight": 5e4 * rng.lognormal(size=400)}


# Each gives X, noise that is independent of it, and the arguments that describe the design.
DESIGNS = {
    "independent rows": independent,
    "30 groups of 8": partial(clusters, 30, [8]),
    "60 groups of 1 to 15": partial(clusters, 60, range(1, 16)),
    "500 groups of 3": partial(clusters, 500, [3]),
    "AR(0.5)": partial(series, 0.5),
    "AR(0.9)": partial(series, 0.9),
    "survey weights": survey,
}


def finds_a_direction(method, estimator, X, noise, design):
    found = fsdr.select_dimension(estimator, X, noise, method=method, n_resamples=39, **design)
    return found.n_components > 0


def misses_the_direction(estimator, X, noise, design):
    return fsdr.select_dimension(estimator, X, X[:, 0] + noise, **design).n_components == 0


def rejects(features, estimator, X, noise, design):
    y = X[:, 0] + X[:, 1] + noise
    return (
        fsdr.wald_test(estimator, X, y, features=features, n_resamples=20, **design).pvalue < 0.05
    )


def misses_the_share(estimator, X, noise, design):
    found = fsdr.bootstrap(estimator, X, X[:, 0] + X[:, 1] + noise, n_resamples=100, **design)
    return not found.intervals[0, 0] < 0.5 < found.intervals[0, 1]


ERRORS = {
    "cv on noise": partial(finds_a_direction, "cv"),
    "permutation on noise": partial(finds_a_direction, "permutation"),
    "cv misses a signal": misses_the_direction,
    "Wald, one predictor": partial(rejects, [4]),
    "Wald, three": partial(rejects, [2, 3, 4]),
    "95% interval misses": misses_the_share,
}


def rate(error, estimator, design, runs):
    """The share of the runs in error, among those that are not refused."""
    outcomes = []
    for seed in range(runs):
        try:
            outcomes.append(error(estimator, *DESIGNS[design](np.random.default_rng(seed))))
        except ValueError:
            continue
    return np.mean(outcomes) if len(outcomes) > runs / 2 else None


def main(runs=100, *names):
    warnings.simplefilter("ignore")
    for estimator in (getattr(fsdr, name)(1) for name in names or ("SIR", "FC")):
        rates = (
            [rate(each, estimator, name, int(runs)) for each in ERRORS.values()] for name in DESIGNS
        )
        rows = (
            [name, *("-" if each is None else f"{each:.1%}" for each in row)]
            for name, row in zip(DESIGNS, rates, strict=True)
        )
        print_table(f"{estimator}, {runs} runs", ["design", *ERRORS], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
