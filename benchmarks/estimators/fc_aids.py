"""What tuned bandwidths and Voronoi weights do to the error of FC and FM, on the suite.

python -m benchmarks.estimators.fc_aids
"""

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.timing import print_table

SEEDS = range(6)


def mean_errors(method, model, design, *fits):
    """Each fit takes an estimator with the true dimension, X and y."""
    errors = [
        [suite.error(fit(method(len(basis)), X, y).components_, basis) for fit in fits]
        for X, y, basis in (suite.sample(model, design, seed) for seed in SEEDS)
    ]
    return np.mean(errors, axis=0)


def plain(estimator, X, y):
    return estimator.fit(X, y)


def weighted(estimator, X, y):
    return estimator.fit(X, y, fsdr.voronoi_weights(X))


def tuned(search):
    return lambda *problem: fsdr.tune_bandwidths(*problem, search=search).best_estimator


def tuning_rows():
    for method, models in ((fsdr.FC, suite.MODELS), (fsdr.FM, suite.MEAN_MODELS)):
        for model in models:
            errors = mean_errors(
                method, model, "normal", plain, tuned("alternating"), tuned("grid")
            )
            yield method.__name__, model, *(f"{error:.3f}" for error in errors)


def voronoi_rows():
    for design in suite.DESIGNS:
        errors = [mean_errors(fsdr.FC, model, design, plain, weighted) for model in suite.MODELS]
        yield design, *(f"{error:.3f}" for error in np.exp(np.log(errors).mean(axis=0)))


if __name__ == "__main__":
    print_table(
        "Mean error on normal predictors",
        ["method", "model", "default", "alternating", "grid"],
        tuning_rows(),
    )
    print_table(
        "FC's error, geometric mean over the models",
        ["predictors", "unweighted", "Voronoi weights"],
        voronoi_rows(),
    )
