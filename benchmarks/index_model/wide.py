"""Accuracy, level, time and memory on tables with more columns than rows.

python -m benchmarks.index_model.wide [section ...] [--tables FOLDER]

The folder holds gasoline, riboflavin, lymphoma, pac and phenyl as .csv.gz, with the response in y.
"""

import argparse
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse, stats
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LassoCV, LogisticRegressionCV, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

import fsdr
from benchmarks.models import wide_designs, wide_suite
from benchmarks.models.suite import error
from benchmarks.timing import print_table

F = fsdr.FourierSDR
TABLES = "gasoline", "riboflavin", "lymphoma", "pac", "phenyl"
CELLS = [(model, design) for model in wide_suite.MODELS for design in wide_suite.DESIGNS]
PENALTIES = np.logspace(-3, 6, 40)


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def suite(folder):
    peers = pd.read_csv(Path(__file__).parents[1] / "models" / "wide_peers.csv")
    peers = peers.groupby(["model", "design", "peer"])[["error", "cpu_seconds"]].mean()
    rows = []
    for cell in CELLS:
        cases = [wide_suite.sample(*cell, seed) for seed in (0, 1, 2, *range(100, 110))]
        fits, seconds = zip(*(timed(F(len(B)).fit, X, y) for X, y, B in cases), strict=True)
        errors = [error(fit.components_, case[2]) for fit, case in zip(fits, cases, strict=True)]
        chosen, default = zip(*(timed(F().fit, X, y) for X, y, _ in cases), strict=True)
        own, lasso = peers.loc[cell], timed(LassoCV().fit, *cases[0][:2])[1]
        rows.append(
            [
                np.mean(errors[:3]),
                own.error.drop("true_columns").min(),
                own.error["true_columns"],
                np.mean(errors[3:]),
                np.mean([fit.n_components_ == len(cases[0][2]) for fit in chosen]),
                own.cpu_seconds["csmave_screen20"] / np.mean(seconds),
                lasso / np.mean(default),
            ]
        )
    labels = [*(", ".join(cell) for cell in CELLS), "Geometric mean"]
    headings = "Error", "Best peer", "True columns", "Other seeds", "Right dimension"
    print_table(
        "The wide suite",
        ["Model", *headings, "csMAVE / fsdr", "LassoCV / fsdr"],
        (
            [
                label,
                *(f"{x:.3f}" for x in row[:4]),
                f"{row[4]:.0%}",
                f"{row[5]:.0f}x",
                f"{row[6]:.1f}x",
            ]
            for label, row in zip(labels, [*rows, stats.gmean(rows)], strict=True)
        ),
    )


def linear_errors(X, y, basis):
    """Of the lasso and ridge. A censored time counts as observed."""
    y, scale = np.log(y["time"]) if y.dtype.names else 1.0 * y, X.std(axis=0)
    peers = LassoCV(alphas=15, eps=0.02, tol=1e-2, cv=3), RidgeCV(PENALTIES)
    coefs = (peer.fit(X / scale, y).coef_ / scale for peer in peers)
    return [error(coef[None], basis) if coef.any() else 1.0 for coef in coefs]


def designs(folder):
    def cell(link, design):
        errors = []
        for X, y, basis in (wide_designs.sample(link, design, seed) for seed in range(100, 105)):
            found = F().fit(X, y).components_[:1]
            errors.append([error(found, basis) if len(found) else 1, *linear_errors(X, y, basis)])
        return "{:.2f} ({:.2f}, {:.2f})".format(*np.mean(errors, axis=0))

    rows = ([link, *(cell(link, d) for d in wide_designs.DESIGNS)] for link in wide_designs.LINKS)
    print_table("Scattered columns: fsdr (lasso, ridge)", ["Link", *wide_designs.DESIGNS], rows)


def widths(folder):
    def cell(p, active):
        found = []
        for seed in range(100, 105):
            rng = np.random.default_rng(seed)
            X, basis = rng.standard_normal((300, p)), np.zeros((1, p))
            basis[0, :active] = rng.standard_normal(active)
            y = X @ basis[0] / np.linalg.norm(basis) + rng.standard_normal(300) / 2
            fit, seconds = timed(F(1).fit, X, y)
            found.append(
                [error(fit.components_, basis), *linear_errors(X, y, basis), 1e3 * seconds]
            )
        return "{:.2f} ({:.2f}, {:.2f}), {:.0f} ms".format(*np.mean(found, axis=0))

    rows = ([p, cell(p, 8), cell(p, p)] for p in (95, 105, 290, 310, 2900, 3100))
    print_table("300 rows: fsdr (lasso, ridge)", ["Columns", "8 active", "All active"], rows)


def read(folder, name):
    table = pd.read_csv(folder / f"{name}.csv.gz")
    return table.drop(columns="y").to_numpy(float), table["y"].to_numpy()


def predictions(X, y, Y, new):
    """Of fsdr, and then by each of ridge, the lasso and PLS. For classes, logistic ones compete."""
    scaler, is_labels = StandardScaler().fit(X), y.dtype == object
    Z, test = scaler.transform(X), scaler.transform(new)
    pls = GridSearchCV(
        PLSRegression(scale=False),
        {"n_components": [1, 2, 3, 4, 5, 6, 8, 10, 14]},
        scoring="neg_mean_squared_error",
    )
    lasso = LassoCV(alphas=30, eps=3e-3, tol=1e-3)
    found = [
        RidgeCV(PENALTIES).fit(Z, Y).predict(test),
        np.column_stack([lasso.fit(Z, column).predict(test) for column in Y.T]),
        pls.fit(Z, Y).predict(test),
    ]
    if not is_labels:
        return [fsdr.FourierRegressor().fit(X, y).predict(new), *found]
    found = [each.clip(0, 1) / each.clip(0, 1).sum(axis=1, keepdims=True) for each in found]
    axes, options = np.linalg.svd(Z, full_matrices=False)[2].T, {"scoring": "neg_log_loss", "cv": 4}
    ridge = LogisticRegressionCV(Cs=np.logspace(-3, 3, 7), **options).fit(Z @ axes, y)
    lasso = LogisticRegressionCV(
        Cs=np.logspace(-1.5, 1, 6), l1_ratios=[1], solver="liblinear", tol=1e-3, **options
    )
    found += (
        ridge.predict_proba(test @ axes),
        OneVsRestClassifier(lasso).fit(Z, y).predict_proba(test),
    )
    return [fsdr.FourierClassifier().fit(X, y).predict_proba(new), *found]


def real(folder):
    rows, ratios = [], []
    for name in TABLES if folder else ():
        X, y = read(folder, name)
        Y, losses = 1.0 * (y[:, None] == np.unique(y)) if y.dtype == object else y[:, None], []
        for seed in range(100, 104 if len(y) < 300 else 101):
            for train, test in KFold(5, shuffle=True, random_state=seed).split(X):
                found = predictions(X[train], y[train], Y[train], X[test])
                losses.append(
                    [np.mean((each.reshape(len(test), -1) - Y[test]) ** 2) for each in found]
                )
        ours, *peers = np.mean(losses, axis=0) / Y.var(axis=0).mean()
        ratios.append([ours / min(peers[:3]), ours / min(peers)])
        shown = [f"{x:.3f}" for x in (ours, *peers[:3])]
        shown += [f"{min(peers[3:]):.3f}" if peers[3:] else ""]
        rows.append([name, *shown, *(f"{x:.2f}" for x in ratios[-1])])
    if rows:
        rows.append(["Geometric mean", *[""] * 5, *(f"{x:.2f}" for x in stats.gmean(ratios))])
    headings = "fsdr", "Ridge", "Lasso", "PLS", "Logistic", "fsdr / best of three", "of all"
    print_table("Held-out 1 - R^2", ["Table", *headings], rows)


def shuffled(folder):
    tables = {name: read(folder, name) for name in TABLES if folder}
    tables |= {model: wide_suite.sample(model, "ar", 0)[:2] for model in ("linear", "scale")}
    tables |= {"genotypes": wide_designs.sample("censored", "genotypes", 0)[:2]}
    rng = np.random.default_rng(100)
    rows = (
        [name, sum(F().fit(X, rng.permutation(y)).n_components_ == 0 for _ in range(100))]
        for name, (X, y) in tables.items()
    )
    print_table("With y shuffled", ["Table", "Dimension 0 in 100 runs"], rows)


def features(folder):
    def counts(X, y, basis):
        active = basis.any(axis=0)
        passed = fsdr.feature_tests(F(), X, y).adjusted_pvalue <= 0.05
        kept = fsdr.select_features(F(), X, y).support
        alone = fsdr.feature_tests(F(), X[:, active], y).adjusted_pvalue <= 0.05
        return (
            passed[~active].any(),
            kept[~active].any(),
            *map(sum, (passed[active], kept[active], alone)),
        )

    found = {
        ", ".join(cell): [counts(*wide_suite.sample(*cell, seed)) for seed in range(100, 115)]
        for cell in CELLS
    }
    found["The suite"] = [each for runs in found.values() for each in runs]
    for design in wide_designs.DESIGNS:
        cases = [
            (link, design, k) for link in ("linear", "classes", "censored") for k in range(100, 108)
        ]
        found[design] = [counts(*wide_designs.sample(*case)) for case in cases]
    rows = (
        [name, *(f"{x:.0%}" for x in (*mean[:2], *mean[2:4] / mean[4]))]
        for name, mean in ((name, np.mean(runs, axis=0)) for name, runs in found.items())
    )
    headings = "An idle column passes", "is selected", "Active columns that pass", "are selected"
    print_table("Against the test on the true columns", ["Model", *headings], rows)


def sizes(folder):
    def row(n, p, density, active):
        rng, basis = np.random.default_rng(100), np.zeros((1, p))
        if density < 1:
            X = sparse.random_array((n, p), density=density, rng=rng, format="csr")
        else:
            X = rng.standard_normal((n, p))
        basis[0, rng.choice(p, active, replace=False)] = 1
        y = X @ basis[0] / np.std(X @ basis[0]) + rng.standard_normal(n) / 2
        tracemalloc.start()
        fit, seconds = timed(F().fit, X, y)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        found = f"{error(fit.components_, basis):.2f}", f"{seconds:.1f} s", f"{peak:.0f} MB"
        return f"{n:,} x {p:,}", f"{density:.1%}", active, fit.n_components_, *found

    cases = (1000, 10**4, 1, 8), (1000, 10**5, 1, 8), (100, 10**6, 1, 2), (20_000, 5000, 1, 8)
    cases += (50_000, 20_000, 0.001, 20), (50_000, 20_000, 0.001, 2000)
    headings = "Table", "Filled", "Active", "Dimension", "Error", "CPU time", "Memory above X"
    print_table("Large tables", headings, (row(*case) for case in cases))


if __name__ == "__main__":
    sections = {f.__name__: f for f in (suite, designs, widths, real, shuffled, features, sizes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    parser.add_argument("--tables", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.sections or sections:
        sections[name](arguments.tables)
