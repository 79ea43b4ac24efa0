"""The default calls on frames as `read_csv` gives them, beside gradient boosting.

    python -m benchmarks.index_model.raw_tables TABLES [tables | levels | threads ...]

TABLES is a folder of .csv.gz files, each with its response in the last column. Rows are shuffled,
so that none is read as a series, and a quarter is held out. Boosting is given the categories.
"""

import sys
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fsdr
from benchmarks.index_model.accuracy import geometric_mean
from benchmarks.prediction import boosting, held_out_loss
from benchmarks.timing import duration, print_table, race, ratio

MOST_BOOSTED_LEVELS = 250  # it refuses more, so such a factor is given as its codes


def _with_categories(X):
    X = X.copy()
    for name in X.select_dtypes(exclude=["number", "bool"]):
        levels = X[name].astype("category")
        X[name] = levels if levels.nunique() <= MOST_BOOSTED_LEVELS else levels.cat.codes
    return X


def _ratios(path):
    """The default fit's seconds; then its time, the predictor's and its loss, over boosting's."""
    table = pd.read_csv(path).sample(frac=1, random_state=0)
    table = table[table.iloc[:, -1].notna()]
    X, y, n = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(), 3 * len(table) // 4
    is_labels, coded = y.dtype.kind not in "fi", _with_categories(X)
    y = y.astype(str if is_labels else float)
    ours = fsdr.FourierClassifier() if is_labels else fsdr.FourierRegressor()
    pairs = (fsdr.FourierSDR(), X), (ours, X), (theirs := boosting(is_labels), coded)
    times = race(*(partial(model.fit, frame[:n], y[:n]) for model, frame in pairs), rounds=2)
    loss = held_out_loss(ours, X[n:], y[n:]) / held_out_loss(theirs, coded[n:], y[n:])
    return f"{n:,} x {X.shape[1]}", times[0], [times[0] / times[2], times[1] / times[2], loss]


def tables(folder):
    def rows():
        found = []
        for path in sorted(Path(folder).glob("*.csv.gz")):
            size, seconds, ratios = _ratios(path)
            found.append(ratios)
            yield path.name.split(".")[0], size, duration(seconds), *(f"{r:.2f}" for r in ratios)
        yield "geometric mean", "", "", *(f"{geometric_mean(r):.2f}" for r in np.transpose(found))

    headings = "table", "size", "`FourierSDR`", "its time", "the predictor's time", "its loss"
    print_table("Over boosting's", headings, rows())


def _regression(n):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n, 10))
    return X, X[:, 0] + X[:, 1] ** 2 / 2, rng


def levels(_):
    def row(count, n=20_000):
        X, mean, rng = _regression(2 * n)
        codes = rng.integers(count, size=2 * n)
        X = pd.DataFrame(X).add_prefix("x").assign(area=[f"A{code}" for code in codes])
        mean += rng.normal(0, 0.5, count)[codes]
        fit = partial(fsdr.FourierRegressor().fit, X[:n], mean[:n] + rng.normal(0, 0.5, n))
        tracemalloc.start()
        model, peak = fit(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        error = np.mean((model.predict(X[n:]) - mean[n:]) ** 2)
        return (
            f"{count:,}",
            duration(race(fit, rounds=2)[0]),
            f"{peak / 1e6:.0f} MB",
            f"{error:.4f}",
        )

    headings = "levels", "time", "memory", "squared error"
    print_table("One factor among ten numbers", headings, map(row, (50, 500, 5_000)))


def threads(_):
    def row(n):
        X, mean, rng = _regression(n)
        y = mean + rng.normal(0, 0.5, n)
        one, two = race(*(partial(fsdr.FourierSDR(n_jobs=k).fit, X, y) for k in (1, 2)), rounds=3)
        return f"{n:,}", duration(two), ratio(one, two)

    sizes = 10_000, 30_000, 100_000, 1_000_000
    print_table(
        "Ten numbers", ["rows", "two threads", "one thread's time over it"], map(row, sizes)
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, *chosen = sys.argv[1:]
    parts = {part.__name__: part for part in (tables, levels, threads)}
    for name in chosen or parts:
        parts[name](folder)
