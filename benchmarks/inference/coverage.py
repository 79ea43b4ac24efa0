"""How often the bootstrap's 95% intervals cover a predictor's true share, at n = 500, p = 10.

    python -m benchmarks.inference.coverage [ESTIMATOR ...]

Only shares strictly between 0 and 1 count, and each cell has at least 1,000 intervals. It takes
about 5 minutes for the published estimators, and as long again for FourierSDR.
"""

import sys

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.timing import print_table

INTERVALS, FIRST_SEED = 1_000, 2_000
CELLS = {
    "FC": ["zz1", "zz2", "zz3", "signlog", "cosine", "correlated"],
    "FM": ["zz1", "cosine", "correlated"],
    "SIR": ["zz3", "signlog", "correlated"],
    "SAVE": ["zz3", "cosine"],
    "DR": ["zz3", "signlog", "correlated"],
    "PHD": ["cosine"],
    "IHT": ["correlated"],
    "FourierSDR": ["correlated"],
}


def correlated(seed):
    """One dense direction with unequal loadings, on autocorrelated predictors."""
    rng = np.random.default_rng(seed)
    root = np.linalg.cholesky(0.5 ** np.abs(np.subtract.outer(range(10), range(10))))
    X = rng.standard_normal((500, 10)) @ root.T
    basis = np.array([[3, -2, 1, 1, 2, -1, 1, 2, -1, 1]]) / 5
    return X, np.exp(X @ basis[0] / 2) + 0.4 * rng.standard_normal(500), basis


def coverage(name, model):
    covered, seed = [], FIRST_SEED
    while len(covered) < INTERVALS:
        X, y, basis = (
            correlated(seed) if model == "correlated" else suite.sample(model, "normal", seed)
        )
        truth = (np.linalg.qr(basis.T)[0] ** 2).sum(axis=1)
        options = (
            {"n_resamples": 40, "max_components": 1}
            if name == "FourierSDR"
            else {"n_resamples": 200}
        )
        result = fsdr.bootstrap(getattr(fsdr, name)(len(basis)), X, y, random_state=seed, **options)
        lower, upper = result.intervals.T
        covered.extend(((lower <= truth) & (truth <= upper))[truth > 1e-9])
        seed += 1
    return np.mean(covered)


if __name__ == "__main__":
    print_table(
        "Coverage of 95% intervals",
        ["estimator", "coverage by model"],
        (
            [name, ", ".join(f"{model} {coverage(name, model):.1%}" for model in CELLS[name])]
            for name in sys.argv[1:] or CELLS
        ),
    )
