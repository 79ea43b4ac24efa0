"""FourierSDR's error beside that of R's MAVE, and how often it finds the dimension.

    python -m benchmarks.index_model.accuracy [suite] [unseen] [hard] [growth]

The error is the root mean square sine of the principal angles, with the true dimension given.
"""

import csv
import sys
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np

import fsdr
from benchmarks.models import suite, unseen
from benchmarks.peers import has_r_package, run_r
from benchmarks.timing import print_table


def error(X, y, truth, **settings):
    return suite.error(fsdr.FourierSDR(len(truth), **settings).fit(X, y).components_, truth)


def finds_dimension(X, y, truth, **settings):
    return fsdr.FourierSDR(**settings).fit(X, y).n_components_ == len(truth)


def rotated(X, y, truth):
    """The same regression with every loading in use. MAVE's error does not depend on sparsity."""
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((X.shape[1],) * 2))[0]
    return X @ turn, y, truth @ turn


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def peer_errors():
    """MAVE's error for each subspace, (model, design) and seed."""
    errors = defaultdict(lambda: defaultdict(dict))
    with (Path(__file__).parents[1] / "models" / "peer_errors.csv").open() as lines:
        for row in csv.DictReader(lines):
            cell = errors[row["subspace"]][row["model"], row["design"]]
            cell[int(row["seed"])] = float(row["mave_error"])
    return errors


def suite_rows():
    for subspace, cells in peer_errors().items():
        for name, prepare in ("as given", lambda *sample: sample), ("rotated", rotated):
            ratios, hits = [], []
            for cell, peer in cells.items():
                samples = [prepare(*suite.sample(*cell, seed)) for seed in peer]
                ours = sum(error(*sample, subspace=subspace) for sample in samples)
                ratios.append(ours / sum(peer.values()))
                hits += [finds_dimension(*sample, subspace=subspace) for sample in samples]
            figures = f"{geometric_mean(ratios):.2f}", f"{max(ratios):.2f}", f"{np.mean(hits):.1%}"
            yield [subspace, name, *figures]


def mave_error(X, y, truth):
    q = len(truth)
    code = f'cat(coef(mave(y ~ x, method = "CSMAVE", max.dim = {q}), {q}))'
    return suite.error(run_r("MAVE", code, X, y)[-truth.size :].reshape(truth.shape), truth)


def unseen_rows(seeds=3):
    ratios, all_hits = [], []
    for model, (q, _) in unseen.MODELS.items():
        cells = [[unseen.sample(model, d, seed) for seed in range(seeds)] for d in unseen.DESIGNS]
        ours = np.array([np.mean([error(*sample) for sample in cell]) for cell in cells])
        hits = [finds_dimension(*sample) for cell in cells for sample in cell]
        all_hits += hits
        compared = ["-", "-"]
        if has_r_package("MAVE"):
            theirs = np.array([np.mean([mave_error(*s) for s in cell]) for cell in cells])
            ratios += list(ours / theirs)
            compared = f"{geometric_mean(theirs):.3f}", f"{geometric_mean(ours / theirs):.2f}"
        yield [model, q, f"{geometric_mean(ours):.3f}", *compared, f"{np.mean(hits):.0%}"]
    overall = f"{geometric_mean(ratios):.2f}" if ratios else "-"
    yield ["all", "", "", "", overall, f"{np.mean(all_hits):.0%}"]


def hard_case(name, seed):
    rng = np.random.default_rng(seed)
    n, p = {"n = 60": (60, 10), "n = 1,000, p = 200": (1000, 200)}.get(name, (500, 10))
    X, noise, truth = rng.standard_normal((n, p)), rng.standard_normal(n), np.eye(p)[:2]
    y = X[:, 0] * (X[:, 0] + X[:, 1] + 1) + 0.5 * noise
    if name == "y = sin(6u) + 0.2e":
        return X, np.sin(6 * X[:, 0]) + 0.2 * noise, truth[:1]
    if name == "y = u, no noise":
        return X, X[:, 0], truth[:1]
    if name.startswith("100 rows"):
        rows = np.arange(100).repeat(5 if "five" in name else 1)
        return X[rows], y[rows], truth
    if name.startswith("one y"):
        y[0] = 1000
    return X, y, truth


def hard_rows(seeds=10):
    for name in [
        "clean",
        "one cell of X 100 times too large",
        "clean, mean subspace",
        "one y of 1,000, mean subspace",
        "100 rows",
        "100 rows, five times each",
        "n = 60",
        "n = 1,000, p = 200",
        "y = sin(6u) + 0.2e",
        "y = u, no noise",
    ]:
        errors = np.zeros((seeds, 2))
        for seed in range(seeds):
            given = hard_case(name, seed)
            for j, (X, y, truth) in enumerate([given, rotated(*given)]):
                if name.startswith("one cell"):
                    X[0, seed % 10] *= 100
                errors[seed, j] = error(
                    X, y, truth, subspace="mean" if "mean" in name else "central"
                )
        yield [name, *(f"{mean:.2g}" for mean in errors.mean(axis=0))]


def growth_rows(sizes=(1_000, 10_000, 100_000, 1_000_000), seeds=3):
    for cell in ("zz1", "mixed"), ("product", "heavy"), ("signlog", "skewed"):
        errors = [
            np.mean([error(*rotated(*suite.sample(*cell, seed, n))) for seed in range(seeds)])
            for n in sizes
        ]
        yield [", ".join(cell), *(f"{each:.2g}" for each in errors)]


TABLES = {
    "suite": (
        "The suite, seeds 0 to 5",
        ["subspace", "predictors", "error / MAVE's", "worst cell", "right dimension"],
        suite_rows,
    ),
    "unseen": (
        "The second set",
        ["model", "q", "FourierSDR", "csMAVE", "ratio", "right dimension"],
        unseen_rows,
    ),
    "hard": ("Hard cases", ["case", "two columns matter", "rotated"], hard_rows),
    "growth": (
        "Error as n grows",
        ["model", "1,000", "10,000", "100,000", "1,000,000"],
        growth_rows,
    ),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for title, headings, rows in map(TABLES.get, sys.argv[1:] or TABLES):
        print_table(title, headings, rows())
