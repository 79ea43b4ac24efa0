"""How often FourierSDR finds dimension 0 when y is shuffled, as it should.

python -m benchmarks.index_model.shuffled [runs]
"""

import sys
import warnings

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.models.tables import real_tables
from benchmarks.timing import print_table


def simulated(n, p, design="normal", model="product"):
    return suite.sample(model, design, 0, n, p)[:2]


def shuffled(X, y, **settings):
    return lambda rng: (X, rng.permutation(y), None, settings)


def with_copies(X, y, shuffle_last=False):
    def draw(rng):
        rows = np.arange(len(y)).repeat(5)
        response = rng.permutation(y[rows]) if shuffle_last else rng.permutation(y)[rows]
        return X[rows], response, None, {}

    return draw


def with_weights(X, y):
    return lambda rng: (X, rng.permutation(y), rng.integers(1, 10, len(y)), {})


def cells():
    """Each cell's name, and a function that draws X, a shuffled y, weights and settings."""
    for n, p, design in [
        (60, 10, "normal"),
        (60, 15, "heavy"),
        (200, 50, "skewed"),
        (500, 10, "mixed"),
        (5000, 10, "heavy"),
    ]:
        yield f"{n:,} x {p}, {design}", shuffled(*simulated(n, p, design))
    yield "500 x 10, heavy, mean subspace", shuffled(*simulated(500, 10, "heavy"), subspace="mean")
    X, y = simulated(100, 10)
    yield "100 rows, five copies each", with_copies(X, y)
    yield "100 rows, weights 1 to 9", with_weights(X, y)
    yield "100 rows, two classes, copied and then shuffled", with_copies(X, y > 0, True)
    X, y = simulated(400, 10, "mixed")
    yield "400 rows, 40 classes", shuffled(X, np.arange(400) % 40, response="labels")
    yield "400 rows, one class of 3%", shuffled(X, np.arange(400) < 12)
    yield "400 rows, three response columns", shuffled(X, np.column_stack([y, X[:, :2]]))
    yield (
        "2,000 rows of three dummies",
        shuffled(simulated(2000, 10)[0][:, :3] > 0, np.arange(2000) < 600),
    )
    for name, X, y, _ in real_tables():
        yield name, shuffled(X[:2000], y[:2000] if name != "affairs" else y[::3][:2000])
        if name in ("wine", "election vote", "affairs"):
            rows = slice(None, None, 1 + len(y) // 2000)
            yield f"{name}, weights 1 to 9", with_weights(X[rows], y[rows])


def share_of_zeros(draw, runs):
    rng, zeros = np.random.default_rng(1), 0
    for _ in range(runs):
        X, y, weights, settings = draw(rng)
        # One direction is enough to tell dimension 0 from the rest.
        model = fsdr.FourierSDR(max_components=1, **settings)
        zeros += model.fit(X, y, weights).n_components_ == 0
    return zeros / runs


def main(runs=100):
    warnings.simplefilter("ignore")
    rows = ([name, f"{share_of_zeros(draw, int(runs)):.1%}"] for name, draw in cells())
    print_table(f"Dimension 0 with y shuffled, in {runs} runs", ["data", "share"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
