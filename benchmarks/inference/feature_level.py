"""The level and power of feature_tests on the suite, at n = 500 and p = 10.

python -m benchmarks.inference.feature_level [null tests for each cell]
"""

import sys

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.timing import print_table


def pvalues(model, design, null_tests, first_seed=0):
    """The p-values of the predictors that do not matter, and of those that do."""
    null, active, seed = [], [], first_seed
    while len(null) < null_tests:
        X, y, truth = suite.sample(model, design, seed)
        found, matters = fsdr.feature_tests(fsdr.FourierSDR(), X, y).pvalue, truth.any(axis=0)
        null += list(found[~matters])
        active.append(found[matters])
        seed += 1
    return np.array(null), np.array(active)


def cell(model, design, null_tests):
    null, active = pvalues(model, design, null_tests)
    weakest = (active < 0.05).mean(axis=0).min()
    return (
        f"{100 * np.mean(null < 0.05):.1f} / {100 * np.mean(null < 0.01):.1f} / {100 * weakest:.0f}"
    )


def main(null_tests=1000):
    rows = ([m, *(cell(m, d, int(null_tests)) for d in suite.DESIGNS)] for m in suite.MODELS)
    title = "Percent rejected: nulls at 5% / nulls at 1% / the weakest active predictor at 5%"
    print_table(title, ["model", *suite.DESIGNS], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
