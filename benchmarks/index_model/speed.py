"""FourierSDR's time and memory, beside R's csMAVE.

python -m benchmarks.index_model.speed
"""

from functools import partial

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.peers import time_r
from benchmarks.timing import best_time, duration, peak_memory, print_table, ratio

MEMORY_SETUP = """
import numpy as np, fsdr
rng = np.random.default_rng(0)
X = rng.standard_normal(({n}, 50))
y = X[:, 0] * (X[:, 0] + X[:, 1] + 1) + rng.standard_normal({n})
"""


def suite_rows():
    """Means over the suite's four designs; csMAVE runs on the normal one."""
    for model in suite.MODELS:
        times = []
        for design in suite.DESIGNS:
            X, y, truth = suite.sample(model, design, 0)
            given = fsdr.FourierSDR(len(truth))
            calls = given.fit, fsdr.FourierSDR().fit, partial(fsdr.feature_tests, given)
            times.append([best_time(partial(call, X, y), 0.15) for call in calls])
        given, auto, tests = np.mean(times, axis=0)
        X, y, truth = suite.sample(model, "normal", 0)
        mave = time_r("MAVE", f'mave(y ~ x, method = "CSMAVE", max.dim = {len(truth)})', X, y, 0)
        yield [
            model,
            *map(duration, (given, mave)),
            ratio(mave, given),
            *map(duration, (auto, tests)),
        ]


def size_rows():
    for n, p, q in [
        (5_000, 10, 2),
        (100_000, 10, 2),
        (1_000_000, 10, 2),
        (5_000, 200, 2),
        (5_000, 500, 2),
        (5_000, 20, 6),
    ]:
        rng = np.random.default_rng(0)
        X, truth = rng.standard_normal((n, p)), np.linalg.qr(rng.standard_normal((p, q)))[0].T
        u, v, *more = truth @ X.T
        y = u * (u + v + 1) + sum(np.abs(z) for z in more) + 0.5 * rng.standard_normal(n)
        model = fsdr.FourierSDR(q)
        seconds = best_time(partial(model.fit, X, y), 0)
        yield [f"{n:,} x {p}", q, duration(seconds), f"{suite.error(model.components_, truth):.3f}"]


def memory_rows():
    for n in 20_000, 200_000, 2_000_000:
        megabytes = peak_memory(MEMORY_SETUP.format(n=n), "fsdr.FourierSDR().fit(X, y)")
        yield [f"{n:,} x 50", f"{megabytes:.0f} MB"]


def main():
    headings = ["model", "q given", "csMAVE", "ratio", '"auto"', "feature_tests"]
    print_table("FourierSDR at n = 500, p = 10", headings, suite_rows())
    print_table("FourierSDR on larger tables", ["size", "q", "time", "error"], size_rows())
    print_table("FourierSDR's memory above the data", ["size", "peak"], memory_rows())


if __name__ == "__main__":
    main()
