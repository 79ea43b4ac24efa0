"""Time and peak memory of every estimator and function: each way in, backend, shape and size.

Run as ``python -m benchmarks.sweep``, or name some parts: ways, features, shapes, functions,
transform. Memory is the peak that tracemalloc sees above the caller's data. Growth is the factor
by which time and memory rise at ten times the rows. The floor is the time of ``X.T @ X``, which
every estimator needs in order to whiten.
"""

import io
import sys
import tempfile
import tracemalloc
from functools import cache, partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

import fsdr
from benchmarks.timing import best_time, duration, print_table, race, ratio

SECONDS = 0.03  # to spend on repeats of a quick call


@cache
def regression(n, p=12, q=2, classes=0):
    rng = np.random.default_rng(n + p)
    X = rng.standard_normal((n, p))
    y = np.exp(X[:, 0] / 2) + 0.2 * rng.standard_normal(n)
    y += sum(np.tanh(X[:, k]) * (1 + X[:, k - 1] / k) for k in range(1, q))
    return X, (y.argsort().argsort() * classes // n).astype(str) if classes else y


def measure(call):
    """Seconds and megabytes. Tracing slows a call, so it has a run of its own."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return best_time(call, SECONDS), peak


def cell(cost):
    return f"{duration(cost[0])}, {cost[1]:.{0 if cost[1] >= 10 else 1}f} MB"


def growth(small, large):
    return f"{large[0] / small[0]:.1f}x, {large[1] / small[1]:.1f}x"


def ways_in(n, folder):
    """For each way in, a function that fits a model to the same n rows."""
    X, y = regression(n)
    np.save(folder / f"{n}.npy", X)
    mapped, size = np.load(folder / f"{n}.npy", mmap_mode="r"), n // 4
    frame = pd.DataFrame(X).add_prefix("x")
    polars, lazy = pl.from_pandas(frame), da.from_array(X, (size, -1))
    chunks = [(X[k : k + size], y[k : k + size]) for k in range(0, n, size)]
    return {
        "array": lambda model: model.fit(X, y),
        "pandas": lambda model: model.fit(frame, y),
        "Polars": lambda model: model.fit(polars, y),
        "memory map": lambda model: model.fit(mapped, y),
        "chunks": lambda model: model.fit_chunks(lambda: chunks),
        "Dask": lambda model: model.fit(lazy, y),
        "pipeline": lambda model: make_pipeline(model).fit(X, y),
    }


def ways(n=20_000):
    models = [fsdr.FourierSDR(2), fsdr.FC(2, solver="sketch"), fsdr.FM(2, solver="sketch")]
    models += [method(2) for method in (fsdr.SIR, fsdr.SAVE, fsdr.DR, fsdr.PHD, fsdr.IHT)]

    def rows():
        for model in models:
            name = type(model).__name__
            costs = [measure(partial(fit, model)) for fit in small.values()]
            yield name, "native", *map(cell, costs)
            grown = (measure(partial(fit, model)) for fit in large.values())
            yield name, "growth", *map(growth, costs, grown)
            with fsdr.use_backend("numpy"):
                yield name, "numpy", *(cell(measure(partial(fit, model))) for fit in small.values())

    with tempfile.TemporaryDirectory() as folder:
        small, large = ways_in(n, Path(folder)), ways_in(10 * n, Path(folder))
        for fit in small.values():
            fit(fsdr.SIR())  # imports are not part of the cost
        print_table(f"Each way in, {n:,} x 12 (FC and FM sketched)", ["", "", *small], rows())


def featured(n, p, features):
    """A frame, a response and the arguments of `fit`, with the named features."""
    X, y = regression(n, p)
    rng, frame, design = np.random.default_rng(n), pd.DataFrame(X).add_prefix("x"), {}
    if "censored" in features:
        end = rng.normal(y.mean(), 2, n)
        y = fsdr.censored(np.exp(np.minimum(y, end)), y <= end)
    if "groups" in features:
        design["groups"] = rng.integers(n // 5, size=n)
    if "weights" in features:
        design["sample_weight"] = rng.lognormal(0, 0.5, n)
    if "categories" in features:
        frame["kind"] = rng.choice(list("abcdef"), n)
    if "gaps" in features:
        frame = frame.mask(rng.random(frame.shape) < 0.03)
    return frame, y, design


def _fits(frame, y, design):
    size = -(-len(y) // 4)
    columns = frame, y, design.get("sample_weight"), design.get("groups")
    chunks = [
        tuple(
            None if each is None else each[k : k + size] for each in columns[: 2 + 2 * bool(design)]
        )
        for k in range(0, len(y), size)
    ]
    polars, model = pl.from_pandas(frame), fsdr.FourierSDR()
    predictor = fsdr.FourierSurvival() if y.dtype.names else fsdr.FourierRegressor()
    return {
        "pandas": partial(model.fit, frame, y, **design),
        "Polars": partial(model.fit, polars, y, **design),
        "chunks": partial(model.fit_chunks, lambda: chunks),
        "predictor": lambda: predictor.fit(frame, y, **design).predict(frame),
    }


def features():
    """The default fit with each feature, beside the same fit with none."""
    names = ["censored", "groups", "weights", "categories", "gaps"]

    def rows(n, p):
        for chosen in [], *([name] for name in names), names:
            fits = _fits(*featured(n, p, chosen))
            costs = [measure(fit) for fit in fits.values()]
            grown = measure(_fits(*featured(10 * n, p, chosen))["pandas"])
            with fsdr.use_backend("numpy"):
                twin = measure(fits["pandas"])
            label = "all" if chosen is names else "".join(chosen) or "none"
            yield label, *map(cell, [*costs, twin]), growth(costs[0], grown)

    for n, p in (6_000, 14), (150, 900):
        headings = ["features", "pandas", "Polars", "chunks", "predictor", "numpy", "growth"]
        print_table(f"Features, {n:,} x {p}", headings, rows(n, p))


def shape_cases():
    """Each estimator with (rows, columns, directions, classes)."""
    small = [(50, 2, 1, 0), (700, 30, 3, 0), (3_000, 15, 6, 0), (3_000, 15, 1, 2)]
    small += [(6_000, 15, 3, 200)]
    for shape in [*small, (3_000, 1_000, 2, 0), (10_000_000, 2, 1, 0)]:
        for method in (fsdr.SIR, fsdr.SAVE, fsdr.DR, fsdr.PHD, fsdr.IHT):
            if shape[3] <= 2 or method not in (fsdr.PHD, fsdr.IHT):
                yield method(shape[2]), shape
    for shape in [*small, (3_000, 1_000, 2, 0), (1_000_000, 2, 1, 0)]:
        yield from ((method(shape[2]), shape) for method in (fsdr.FC, fsdr.FM))
    for density in ("elliptical", "kde", np.negative):
        yield from ((fsdr.FC(2, density=density), (n, 15, 2, 0)) for n in (700, 7_000))
    for n in (50_000, 50_001):  # either side of where "auto" may change solver
        yield fsdr.FC(2), (n, 7, 2, 0)
    for shape in [*small, (3_000, 150, 2, 0), (1_000_000, 2, 1, 0)]:
        yield fsdr.FourierSDR(shape[2]), shape
    yield fsdr.FourierSDR(), (700, 30, 3, 0)


def shapes():
    def rows():
        for model, shape in shape_cases():
            X, y = regression(*shape)
            fit = partial(model.fit, X, y)
            label, cost = repr(model).replace("n_components=", ""), measure(fit)
            model.set_params(n_jobs=1)
            serial, floor = best_time(fit, SECONDS), best_time(partial(np.dot, X.T, X), SECONDS)
            yield (
                label,
                f"{shape[0]:,} x {shape[1]:,}",
                shape[3] or "",
                cell(cost),
                ratio(serial, cost[0]),
                ratio(cost[0], floor),
            )

    headings = ["estimator", "shape", "classes", "fit", "gain from threads", "over the floor"]
    print_table("Shapes, on the native backend", headings, rows())


def drawn(draw, *arguments):
    figure = Figure()
    draw(*arguments, ax=figure.subplots())
    figure.savefig(io.BytesIO())


def function_cases():
    """Each function of (X, y), with the smaller of its two numbers of rows."""
    sir, fc, refined = fsdr.SIR(2), fsdr.FC(2), fsdr.FourierSDR(2)
    fitted, few = fsdr.SIR(2).fit(*regression(300)), {"n_resamples": 40}
    yield "transform", lambda X, y: fitted.transform(X), 100_000
    for draw in (fsdr.plot.projections, fsdr.plot.plane):
        yield f"plot.{draw.__name__}", partial(drawn, draw, fitted), 100_000
    yield "voronoi_weights", lambda X, y: fsdr.voronoi_weights(X), 300
    for model in (sir, fc):
        name = type(model).__name__
        yield f"bootstrap, {name}, 40 resamples", partial(fsdr.bootstrap, model, **few), 300
        yield f"wald_test, {name}", partial(fsdr.wald_test, model, features=[5]), 300
        yield f"candidate_covariance, {name}", partial(fsdr.candidate_covariance, model), 300
    for method in ("asymptotic", "bootstrap", "ladle", "permutation", "cv"):
        choose = partial(fsdr.select_dimension, sir, method=method, **few)
        yield f"select_dimension, SIR, {method}", choose, 300
    yield (
        "tune_bandwidths, FC, 10 resamples",
        partial(fsdr.tune_bandwidths, fc, n_resamples=10),
        150,
    )
    resample = partial(fsdr.bootstrap, refined, n_resamples=5, max_components=2)
    yield "bootstrap, FourierSDR, 5 resamples", resample, 300
    yield "select_dimension, FourierSDR", partial(fsdr.select_dimension, refined), 300
    yield "feature_tests", partial(fsdr.feature_tests, refined), 150
    yield "select_features", partial(fsdr.select_features, refined), 150


def functions():
    def rows():
        for label, function, n in function_cases():
            small, large = (measure(partial(function, *regression(k))) for k in (n, 10 * n))
            with fsdr.use_backend("numpy"):
                twin = measure(partial(function, *regression(n)))
            yield label, f"{n:,}", cell(small), growth(small, large), cell(twin)

    drawn(fsdr.plot.scree, fsdr.SIR().fit(*regression(300)))  # loads the fonts
    print_table("Functions, 12 columns", ["function", "rows", "native", "growth", "numpy"], rows())


def transform():
    model = fsdr.SIR(2).fit(*regression(300))
    mean, components = model.mean_, model.components_

    def row(n, repeats):
        batch = [regression(n)[0]] * repeats
        ours, bare, floor = race(
            lambda: [model.transform(X) for X in batch],
            lambda: [(X - mean) @ components.T for X in batch],
            lambda: [X @ components.T for X in batch],
            seconds=0.1,
        )
        return f"{n:,}", duration(ours / repeats), ratio(ours, bare), ratio(ours, floor)

    headings = ["rows", "transform", "over (X - mean) @ components.T", "over X @ components.T"]
    print_table("transform, 12 columns", headings, [row(1, 200), row(1_000_000, 1)])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ways, features, shapes, functions, transform)}
    with fsdr.use_backend("native"):
        for name in sys.argv[1:] or parts:
            parts[name]()
