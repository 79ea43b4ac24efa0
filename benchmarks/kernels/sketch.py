"""The sketch's speed against the exact solver and its NumPy twin.

python -m benchmarks.kernels.sketch
"""

from functools import partial

import fsdr
from benchmarks.kernels.pairs import sample
from benchmarks.timing import best_time, duration, print_table, race, ratio


def fit(X, y, solver, backend="native"):
    with fsdr.use_backend(backend):
        return fsdr.FC(2, solver=solver).fit(X, y)


def a_million_rows():
    X, y = sample(1_000_000, 10)
    (sketch,) = race(partial(fit, X, y, "sketch"))
    twin = best_time(partial(fit, X, y, "sketch", "numpy"))
    (tenth,) = race(partial(fit, X[:100_000], y[:100_000], "exact"), rounds=2)
    yield "sketch", duration(sketch), "", ""
    yield "sketch on the NumPy backend", duration(twin), ratio(twin, sketch), "3x"
    exact = 100 * tenth  # a whole run takes minutes
    yield "exact, as 100 times 100,000 rows", duration(exact), ratio(exact, sketch), "100x"


def where_auto_switches():
    for p in (10, 30, 50):
        X, y = sample(50_001, p)
        for n in (50_000, 50_001):
            fits = []
            seconds = best_time(lambda: fits.append(fit(X[:n], y[:n], "auto")))  # noqa: B023
            yield f"{n:,}, {p}", fits[0].solver_, duration(seconds)


if __name__ == "__main__":
    print_table(
        "FC at n = 1,000,000, p = 10", ["solver", "time", "ratio", "target"], a_million_rows()
    )
    print_table('Where "auto" changes solver', ["n, p", "solver", "time"], where_auto_switches())
