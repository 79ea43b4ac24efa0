"""Reproduce the four examples of Zhu and Zeng (2006), section 6, with their settings.

    python -m benchmarks.estimators.paper [AUTOMOBILE_CSV]

Example 4 runs if it is given the 195 complete rows of the 1985 Automobile data (J. Schlimmer, UCI
repository): a header line, the paper's 13 predictors in its order, and the price.
"""

import argparse

import numpy as np

import fsdr
from benchmarks.timing import print_table

EXAMPLES = {
    1: (
        fsdr.datasets.make_ratio,
        {
            "FC": fsdr.FC(2),
            "FM": fsdr.FM(2),
            "SIR": fsdr.SIR(2, n_slices=5),
            "SAVE": fsdr.SAVE(2, n_slices=5),
            "IHT": fsdr.IHT(2),
            "y-PHD": fsdr.PHD(2),
            "r-PHD": fsdr.PHD(2, residuals=True),
        },
    ),
    2: (
        fsdr.datasets.make_heteroscedastic,
        {"FC": fsdr.FC(2), "SIR": fsdr.SIR(2, n_slices=5), "SAVE": fsdr.SAVE(2, n_slices=5)},
    ),
    3: (
        fsdr.datasets.make_quadrants,
        {
            "FC": fsdr.FC(2, sigma_t2=3),
            "SIR": fsdr.SIR(2, n_slices=4),
            "SAVE": fsdr.SAVE(2, n_slices=4),
        },
    ),
}
# The plane that the paper prints for the standardised automobile data.
PRINTED_PLANE = [
    [0.05, -0.19, 0.08, 0.09, 0.75, -0.24, 0, -0.11, 0.17, 0.51, 0.04, -0.08, 0.12],
    [0.08, -0.38, 0.09, 0.08, 0.03, 0.70, -0.17, -0.20, -0.06, -0.08, 0.06, 0.49, -0.17],
]


def listed(values, digits):
    return ", ".join(f"{value:.{digits}f}" for value in values)


def distance_rows(simulate, estimators, replications):
    samples = [simulate(500, random_state=seed) for seed in range(replications)]
    for name, estimator in (estimators | {"FourierSDR": fsdr.FourierSDR(2)}).items():
        distances = [fsdr.subspace_distance(estimator.fit(X, y), basis) for X, y, basis in samples]
        yield name, *(f"{value:.4f}" for value in np.quantile(distances, [0.25, 0.5, 0.75]))


def variability_rows(samples=20):
    for number in (2, 3):
        simulate, estimators = EXAMPLES[number]
        results = [
            fsdr.select_dimension(estimators["FC"], X, y, method="bootstrap", n_resamples=500)
            for X, y, _ in (simulate(500, random_state=seed) for seed in range(samples))
        ]
        curve = np.mean([result.criterion[:5] for result in results], axis=0)
        hits = sum(result.n_components == 2 for result in results)
        yield number, listed(curve, 3), f"{hits} of {samples}"


def automobile_rows(path):
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    X, y = table[:, :-1], np.log(table[:, -1])
    X = (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)
    model = fsdr.FC(2, sigma_w2=0.08, sigma_t2=0.6).fit(X, y)
    for name, estimator in (("default", fsdr.FC()), ("the paper's", model)):
        found = fsdr.select_dimension(estimator, X, y, method="bootstrap", n_resamples=1000)
        yield f"variability for q = 1 to 5, {name} bandwidths", listed(found.criterion[:5], 3)
        yield f"dimension by the valley rule, {name} bandwidths", found.n_components
    yield "dimension by cross-validation", fsdr.select_dimension(model, X, y).n_components
    grids = {"sigma_w2": np.arange(1, 11) * 0.02, "sigma_t2": np.arange(1, 11) * 0.2}
    tuned = fsdr.tune_bandwidths(fsdr.FC(2), X, y, search="grid", n_resamples=200, **grids)
    least = tuned.variability.argmin()
    yield "least variable bandwidths", listed([tuned.sigma_w2[least], tuned.sigma_t2[least]], 2)
    yield "tuned bandwidths", listed([tuned.best_params[name] for name in grids], 2)
    yield "first two eigenvalues", listed(model.eigenvalues_[:2], 4)
    for k, direction in enumerate(model.components_, 1):
        yield f"direction {k}", listed(direction, 2)
    sine = fsdr.subspace_distance(model, PRINTED_PLANE, metric="sine")
    yield "root mean square sine to the printed plane", f"{sine:.3f}"
    for other in (model, fsdr.SIR(2), fsdr.SAVE(2), fsdr.FourierSDR(2)):
        correlation = abs(np.corrcoef(other.fit_transform(X, y)[:, 0], y)[0, 1])
        yield f"{type(other).__name__}: first projection's correlation with y", f"{correlation:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("automobile", nargs="?", help="the path of the automobile data")
    parser.add_argument("--replications", type=int, default=500)
    arguments = parser.parse_args()
    for number, example in EXAMPLES.items():
        print_table(
            f"Example {number}: distance 1 - r from the true subspace",
            ["method", "lower quartile", "median", "upper quartile"],
            distance_rows(*example, arguments.replications),
        )
    print_table(
        "FC's dimension variability",
        ["example", "mean for q = 1 to 5", "valley at 2"],
        variability_rows(),
    )
    if arguments.automobile:
        print_table("Example 4", ["figure", "value"], automobile_rows(arguments.automobile))


if __name__ == "__main__":
    main()
