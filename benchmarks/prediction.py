"""The predictors beside scikit-learn's: accuracy, coverage, survival and speed.

    python -m benchmarks.prediction TABLES [real | unseen | coverage | survival | speed ...]

TABLES is a folder of files such as energy.csv.gz, each with its response in the last column.
"""

import sys
import time
import warnings
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, linear_model, model_selection, preprocessing
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

import fsdr
from benchmarks.index_model.accuracy import geometric_mean
from benchmarks.models import survival_suite, unseen
from benchmarks.models.tables import frames
from benchmarks.timing import duration, print_table, race, ratio
from fsdr._model.predict.scores import concordance


def splits(n, seed):
    """Fifths of the shuffled rows: two of a large table, and ten of a small one."""
    folds = model_selection.RepeatedKFold(n_splits=5, n_repeats=2, random_state=seed)
    return list(folds.split(range(n)))[: 2 if n > 2500 else 5 if n > 700 else 10]


def linear(is_labels):
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    dummies = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    factors = compose.make_column_selector(dtype_include="category")
    model = linear_model.RidgeCV(np.logspace(-6, 4, 21))
    if is_labels:
        model = linear_model.LogisticRegressionCV(Cs=np.logspace(-3, 3, 7), scoring="neg_log_loss")
    return make_pipeline(
        compose.make_column_transformer((dummies, factors), remainder=numbers), model
    )


def boosting(is_labels):
    kinds = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
    return kinds[is_labels](random_state=0)


def held_out_loss(model, X, y):
    """The mean squared error, or the Brier score."""
    if y.dtype.kind == "U":
        return np.square(model.predict_proba(X) - (y[:, None] == model.classes_)).sum(1).mean()
    return np.square(model.predict(X) - y).mean()


def conformal_boosting(X, y, new):
    """Romano, Patterson and Candes's 90% intervals, calibrated on a quarter of the rows."""
    X, held, y, y_held = model_selection.train_test_split(X, y, random_state=0)
    ends = [boosting(False).set_params(loss="quantile", quantile=q).fit(X, y) for q in (0.05, 0.95)]
    excess = np.maximum(ends[0].predict(held) - y_held, y_held - ends[1].predict(held))
    margin = np.quantile(excess, min(0.9 * (1 + 1 / len(held)), 1), method="higher")
    return np.column_stack([ends[0].predict(new) - margin, ends[1].predict(new) + margin])


def interval_figures(interval, y):
    """The coverage, and the interval score at 90%."""
    low, high = interval.T
    miss = np.maximum(low - y, 0) + np.maximum(y - high, 0)
    return np.mean(miss == 0), np.mean(high - low + 20 * miss)


def peer_figures(X, y, train, test):
    """The losses of boosting and of the linear model, and conformal boosting's interval score."""
    is_labels, old, new = y.dtype.kind == "U", X.iloc[train], X.iloc[test]
    models = (make(is_labels).fit(old, y[train]) for make in (boosting, linear))
    losses = [held_out_loss(model, new, y[test]) for model in models]
    if is_labels:
        return [*losses, np.nan]
    return [*losses, interval_figures(conformal_boosting(old, y[train], new), y[test])[1]]


def real(folder, seed=1):
    rows, ratios = [], []
    for name, X, y in frames(folder):
        is_labels, figures = y.dtype.kind == "U", []
        for train, test in splits(len(y), seed):
            old, new, start = X.iloc[train], X.iloc[test], time.process_time()
            fsdr.FourierSDR().fit(old, y[train])
            middle = time.process_time()
            model = (fsdr.FourierClassifier if is_labels else fsdr.FourierRegressor)()
            model.fit(old, y[train])
            cost = middle - start, time.process_time() - middle
            interval = (
                (0, 0) if is_labels else interval_figures(model.predict_interval(new), y[test])
            )
            own = model.n_components_, held_out_loss(model, new, y[test])
            figures.append([*own, *peer_figures(X, y, train, test), *interval, *cost])
        q, loss, boosted, plain, conformal, coverage, score, base, cost = np.mean(figures, axis=0)
        interval = ["-"] * 2 if is_labels else [f"{coverage:.1%}", f"{score / conformal:.2f}"]
        losses = f"{loss:.3g}", f"{loss / boosted:.2f}", f"{loss / plain:.2f}"
        rows.append(
            [
                name,
                f"{len(X):,} x {X.shape[1]}",
                f"{q:.1f}",
                *losses,
                *interval,
                f"{cost / base:.1f}",
            ]
        )
        ratios.append(max(loss / boosted, 0.5))
    headings = "table, size, q, loss, / boosting, / linear, coverage, interval score, fit time"
    print_table("Real tables", headings.split(", "), rows)
    print(f"\nAgainst boosting, each ratio floored at 0.5: {geometric_mean(ratios):.3f}")


def true_mean(name, indices):
    rng, link = np.random.default_rng(0), unseen.MODELS[name][1]
    draws = (link(*indices.T, rng.standard_normal(len(indices)), rng) for _ in range(4000))
    return sum(each.astype(float) for each in draws) / 4000


def unseen_errors(name, design, seed, models):
    """Squared errors against the true mean on 500 new rows, from 400."""
    X, y, basis = unseen.sample(name, design, seed, n=900)
    truth, (centre, scale) = true_mean(name, X[400:] @ basis.T), (y.mean(), y.std())
    fits = (model.fit(X[:400], (y[:400] - centre) / scale) for model in models)
    return [np.mean((fit.predict(X[400:]) * scale + centre - truth) ** 2) for fit in fits]


def unseen_peers():
    net = MLPRegressor(alpha=1.0, solver="lbfgs", max_iter=300, random_state=0)
    return boosting(False), ensemble.RandomForestRegressor(min_samples_leaf=3, random_state=0), net


def unseen_models(folder, seed=1):
    rows, ratios = [], []
    for name in unseen.MODELS:
        models = fsdr.FourierRegressor(), *unseen_peers()
        errors = np.array([unseen_errors(name, each, seed, models) for each in unseen.DESIGNS])
        ratios.append(geometric_mean(errors[:, 0] / errors[:, 1:].min(axis=1)))
        rows.append(
            [name, *(f"{geometric_mean(each):.3g}" for each in errors.T), f"{ratios[-1]:.2f}"]
        )
    print_table("Unseen models", ["model", "fsdr", "boosting", "forest", "net", "/ best"], rows)
    print(f"\nAgainst the best in each cell: {geometric_mean(ratios):.3f}")


# name: the mean and the spread, from three of eight normal columns
SPREADS = {
    "line": lambda a, b, c: (a + b, 1 + 0 * c),
    "curve": lambda a, b, c: (np.sin(2 * a) + b * b / 2, 0.3 + 0 * c),
    "fan": lambda a, b, c: (np.exp((a + b) / 2), 0.3 * np.exp((a + b) / 2)),
    "other direction": lambda a, b, c: (a + b, 0.5 * np.exp(c / 2)),
    "bowl": lambda a, b, c: (np.tanh(a + b), 0.2 + 0.3 * np.abs(c)),
}


def covered(name, n, seed, missing=0.0):
    """For 2,000 new rows: whether the 90% interval holds y, the spread, and whether it has gaps."""
    rng = np.random.default_rng([seed, n])
    X = rng.standard_normal((n + 2000, 8))
    mean, spread = SPREADS[name](*X.T[:3])
    y = mean + spread * rng.standard_normal(len(X))
    X[rng.random(len(X)) < missing, 0] = np.nan
    low, high = fsdr.FourierRegressor().fit(X[:n], y[:n]).predict_interval(X[n:]).T
    return (low <= y[n:]) & (y[n:] <= high), spread[n:], np.isnan(X[n:, 0])


def coverage(folder, seeds=range(100, 130)):
    rows = []
    for name in SPREADS:
        small, large, gappy = (
            np.concatenate([covered(name, n, seed, missing) for seed in seeds], axis=1)
            for n, missing in ((100, 0), (1000, 0), (1000, 0.3))
        )
        fifths = [each.mean() for each in np.split(large[0, large[1].argsort(kind="stable")], 5)]
        shares = (
            small[0].mean(),
            large[0].mean(),
            min(fifths),
            max(fifths),
            gappy[0, gappy[2] > 0].mean(),
        )
        rows.append([name, *(f"{each:.1%}" for each in shares)])
    headings = ["model", "n = 100", "n = 1,000", "lowest fifth", "highest fifth", "rows with a gap"]
    print_table("Coverage of 90% intervals", headings, rows)


def concordances(X, y, train, test):
    """Ours and Cox's, which gets standardised columns with their gaps filled by the mean."""
    from statsmodels.duration.hazard_regression import PHReg

    ours = fsdr.FourierSurvival().fit(X[train], y[train]).score(X[test], y[test])
    X = np.nan_to_num((X - np.nanmean(X[train], axis=0)) / np.nanstd(X[train], axis=0))
    cox = PHReg(y["time"][train], X[train], y["event"][train]).fit(method="bfgs").params
    return ours, concordance(y["time"][test], y["event"][test], X[test] @ cox, np.ones(len(test)))


def survival(folder, seeds=range(100, 105)):
    table = pd.read_csv(Path(folder) / "pbc.csv.gz")
    X = pd.get_dummies(table.drop(columns=["id", "time", "status"]), drop_first=True)
    X, y = X.to_numpy(float), fsdr.censored(table["time"], table["status"] == 2)
    found = {"pbc": [concordances(X, y, *each) for seed in seeds for each in splits(len(y), seed)]}
    for name, design, seed in product(survival_suite.MODELS, survival_suite.DESIGNS, seeds):
        X, y, _ = survival_suite.sample(name, design, seed, n=2400)
        pair = concordances(X, fsdr.censored(*y.T), np.arange(400), np.arange(400, 2400))
        found.setdefault(name, []).append(pair)
    rows = [[name, *(f"{c:.3f}" for c in np.mean(each, axis=0))] for name, each in found.items()]
    print_table("Held-out concordance", ["data", "fsdr", "Cox"], rows)


def speed(folder):
    rows = []
    for name, X, y in frames(folder):
        if name in ("kin8nm", "power", "cells", "diabetes"):
            is_labels, X = y.dtype.kind == "U", X.to_numpy(float)
            ours = (fsdr.FourierClassifier if is_labels else fsdr.FourierRegressor)().fit(X, y)
            models, times = (ours, boosting(is_labels).fit(X, y)), []
            for new in X[np.arange(1_000_000) % len(X)], X[:1]:
                own, theirs = race(*(partial(each.predict, new) for each in models), rounds=2)
                times += [duration(own), ratio(theirs, own)]
            rows.append([name, *times])
    print_table("Time to predict", ["table", "a million rows", "faster", "one row", "faster"], rows)


PARTS = {
    "real": real,
    "unseen": unseen_models,
    "coverage": coverage,
    "survival": survival,
    "speed": speed,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[2:] or PARTS:
        PARTS[part](sys.argv[1])
