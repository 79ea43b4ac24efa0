"""FC's error under each solver and density: `python -m benchmarks.estimators.fourier_accuracy`."""

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.timing import print_table

DENSITIES = ["normal", "elliptical", "kde"]


def error(X, y, truth, method=fsdr.FC, **settings):
    return suite.error(method(len(truth), **settings).fit(X, y).components_, truth)


def sketch_against_exact(method, models, p, seeds, n=20_000):
    def errors(model, seed):
        case = suite.sample(model, "normal", seed, n, p)
        return [error(*case, method, solver=s, random_state=seed) for s in ("exact", "sketch")]

    exact, sketch = np.array([[errors(m, seed) for seed in seeds] for m in models]).mean(axis=1).T
    ratios = sketch / exact
    figures = f"{exact.mean():.4f}", f"{sketch.mean():.4f}", f"{ratios.mean():.3f}"
    return (
        method.__name__,
        p,
        len(seeds),
        *figures,
        f"{ratios.max():.3f} ({models[ratios.argmax()]})",
    )


def solvers():
    yield sketch_against_exact(fsdr.FC, suite.MODELS, 10, range(6))
    yield sketch_against_exact(fsdr.FM, suite.MEAN_MODELS, 10, range(6))
    yield sketch_against_exact(fsdr.FC, suite.MODELS, 50, range(2))


def densities():
    for design in suite.DESIGNS:
        cells = []
        for n in (500, 2000):
            cases = [[suite.sample(m, design, seed, n) for seed in range(6)] for m in suite.MODELS]
            for density in DENSITIES:
                means = [
                    np.mean([error(*case, density=density) for case in each]) for each in cases
                ]
                cells.append(f"{np.exp(np.log(means).mean()):.3f}")
        yield design, *cells


if __name__ == "__main__":
    print_table(
        "The sketch against the exact sum, on normal predictors at n = 20,000",
        ["method", "p", "seeds", "exact", "sketch", "mean ratio", "worst model"],
        solvers(),
    )
    print_table(
        "FC under each density at p = 10: geometric mean over models",
        ["design", *(f"{density}, n = {n:,}" for n in (500, 2000) for density in DENSITIES)],
        densities(),
    )
