"""The calls that users make, beside gradient boosting and another release of fsdr.

    python -m benchmarks.index_model.default_speed TABLES PYTHON [tables | shapes ...]

TABLES is the folder that `benchmarks.prediction` reads. PYTHON is an interpreter that has the
other release installed. Both sides get dummies for categories, and medians for gaps.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import fsdr
from benchmarks.index_model.accuracy import geometric_mean
from benchmarks.kernels.pairs import on_instruction_set, wide_sets
from benchmarks.models import suite
from benchmarks.models.tables import frames
from benchmarks.peers import time_release
from benchmarks.prediction import boosting
from benchmarks.timing import duration, print_table, race, ratio

FIT = "FourierSDR().fit(X, y)"


def on_numpy(call):
    with fsdr.use_backend("numpy"):
        call()


def tables(folder, python):
    def rows():
        ratios = []
        for name, frame, y in frames(folder):
            encoded = pd.get_dummies(frame, drop_first=True, dtype=float)
            X = np.ascontiguousarray(encoded.fillna(encoded.median()), float)
            fit = partial(fsdr.FourierSDR().fit, X, y)
            ours, *others = race(
                fit,
                partial(boosting(y.dtype.kind == "U").fit, X, y),
                partial(fsdr.FourierSDR(n_jobs=1).fit, X, y),
                on_instruction_set(wide_sets()[-1], fit),
                partial(on_numpy, fit),
                partial(fsdr.FourierSDR().fit, frame, y),
                seconds=0.2,
                rounds=1,
            )
            times = [time_release(python, FIT, X, y), *others]
            ratios.append(np.divide(times, ours))
            yield (
                name,
                "{:,} x {}".format(*X.shape),
                duration(ours),
                *(ratio(t, ours) for t in times),
            )
        yield "geometric mean", "", "", *(f"{geometric_mean(r):.2f}x" for r in np.transpose(ratios))

    others = ["other release", "boosting", "one thread", wide_sets()[-1], "NumPy", "raw frame"]
    print_table(
        "The default fit, and others' time over it", ["table", "size", "fit", *others], rows()
    )


def _dense(n, p):
    rng = np.random.default_rng([n, p])
    X = rng.standard_normal((n, p))
    u, v = (X @ np.linalg.qr(rng.standard_normal((p, 2)))[0]).T
    return X, 2 * u + v * v + 0.5 * rng.standard_normal(n)


def shapes(_, python):
    calls = {
        FIT: lambda X, y: fsdr.FourierSDR().fit(X, y),
        "fsdr.feature_tests(FourierSDR(), X, y)": partial(fsdr.feature_tests, fsdr.FourierSDR()),
        "fsdr.select_features(FourierSDR(), X, y)": partial(
            fsdr.select_features, fsdr.FourierSDR()
        ),
        "fsdr.bootstrap(FourierSDR(2), X, y)": partial(fsdr.bootstrap, fsdr.FourierSDR(2)),
    }
    models = [suite.sample(model, "mixed", 0)[:2] for model in suite.MODELS]
    cases = [(call, "the suite", models[:1] if "bootstrap" in call else models) for call in calls]
    for n, p in (20_000, 30), (1_000_000, 10), (3_000, 600):
        cases.append((FIT, f"{n:,} x {p}", [_dense(n, p)]))

    def rows():
        for call, label, samples in cases:
            ours = [race(partial(calls[call], *each), seconds=0.1, rounds=1)[0] for each in samples]
            theirs = [time_release(python, call, *each, seconds=0.2) for each in samples]
            ours, theirs = geometric_mean(ours), geometric_mean(theirs)
            yield f"`{call}`", label, duration(ours), ratio(theirs, ours)

    print_table("Simulated tables", ["call", "table", "time", "other release"], rows())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder, python, *chosen = sys.argv[1:]
    parts = {part.__name__: part for part in (tables, shapes)}
    for name in chosen or parts:
        parts[name](folder, python)
