"""Known links planted on real covariates, from 10 rows to a million, beside least squares.

    python -m benchmarks.index_model.planted TABLES_FOLDER [SEEDS]

Rows are drawn from a real table, with a little jitter once they outnumber its own. Half of the
columns are idle. The error is the root mean square sine between the fitted and true projections.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import fsdr
from benchmarks.index_model.accuracy import geometric_mean
from benchmarks.models import suite
from benchmarks.timing import print_table

TABLES = ["wine_red", "cells", "credit_data", "hpc_data", "ames"]
# name: the dimension, and y from uncorrelated unit indices and normal noise
LINKS = {
    "linear": (1, lambda u, e: 2 * u + e),
    "threshold": (1, lambda u, e: 2 * u + 1.7 * e > 0),
    "saturating": (1, lambda u, e: np.tanh(1.5 * u) + e / 4),
    "valley": (1, lambda u, e: np.abs(u) + e / 4),
    "interaction": (2, lambda u, v, e: u + np.tanh(u) * v + e / 4),
    "three": (3, lambda u, v, w, e: u + np.abs(v) + np.tanh(u) * np.tanh(w) + e / 5),
}
SHAPES = [(10, 2), (30, 10), (120, 40), (200, 8), (2_000, 20), (50_000, 8), (1_000_000, 8)]
ROWS_FOR_A_DIRECTION = 100  # a curved link is planted only with this many for each


def covariates(folder, name):
    frame = pd.get_dummies(pd.read_csv(Path(folder) / f"{name}.csv.gz").drop(columns="y"))
    return frame.astype(float).dropna().to_numpy()


def sample(table, link, n, p, rng):
    rows = rng.choice(len(table), n, replace=n > len(table))
    varying = np.flatnonzero(table[rows[:5000]].std(axis=0) > 0)
    X = table[:, rng.permutation(varying)[:p]][rows]
    X = (X - X.mean(axis=0)) / X.std(axis=0) + (n > len(table)) * 0.1 * rng.normal(size=X.shape)
    (q, draw), active = LINKS[link], max(X.shape[1] // 2, 1)
    z = np.linalg.qr(X[:, :active] @ rng.standard_normal((active, q)))[0] * n**0.5
    return X, draw(*z.T, rng.standard_normal(n)), z, active


def trial(table, link, n, p, seed):
    X, y, z, active = sample(table, link, n, p, np.random.default_rng([seed, n]))
    model, X = fsdr.FourierSDR(z.shape[1]).fit(X, y), X - X.mean(axis=0)
    plain = X @ np.linalg.lstsq(X, y - y.mean(), rcond=None)[0]
    tests = fsdr.feature_tests(fsdr.FourierSDR(), X, y)
    merged = np.isin(tests.pvalue, tests.pvalue[:active])  # collinear with an active column
    return (
        suite.error(model.components_ @ X.T, z.T),
        suite.error(plain[None], z.T) if z.shape[1] == 1 else np.nan,
        tests.n_components - z.shape[1],
        (tests.adjusted_pvalue[~merged] < 0.05).any(),
    )


def rows(folder, seeds):
    tables = [covariates(folder, name) for name in TABLES]
    for link, (q, _) in LINKS.items():
        for n, p in SHAPES:
            if link != "linear" and (n < ROWS_FOR_A_DIRECTION * q or (n > 50_000 and q != 2)):
                continue
            chosen = range(seeds if n <= 2_000 else 1)
            runs = [trial(table, link, n, p, seed) for table in tables for seed in chosen]
            ours, plain, excess, invented = np.transpose(runs)
            yield [
                link,
                f"{n:,} x {p}",
                f"{geometric_mean(ours):.3f}",
                f"{geometric_mean(ours / plain):.2f}" if q == 1 else "-",
                *(f"{np.mean(each):.0%}" for each in (excess < 0, excess > 0, invented)),
            ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    headings = ["link", "size", "error", "/ OLS's", "too few", "too many", "idle column passes"]
    print_table("Planted links", headings, rows(sys.argv[1], int([*sys.argv, 10][2])))
