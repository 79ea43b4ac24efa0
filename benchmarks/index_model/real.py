"""Score projections of real tables by a cross-validated nearest-neighbour fit.

    python -m benchmarks.index_model.real [automobile.csv]

The score is accuracy for classes and R^2 for numbers. Every reduction is fitted inside the folds,
and its projections are scaled to unit variance.
"""

import math
import sys
import warnings

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import RepeatedKFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.preprocessing import StandardScaler

import fsdr
from benchmarks.models.tables import real_tables
from benchmarks.timing import print_table

NEIGHBOURS = 10


def held_out_score(reduction, X, y, repeats=2):
    """The mean score over five folds, and the median dimension."""
    is_labels = y.dtype.kind == "U"
    scores, dimensions = [], []
    for train, test in RepeatedKFold(n_splits=5, n_repeats=repeats, random_state=0).split(X):
        projected = reduction.fit(X[train], y[train]).transform(X)
        dimensions.append(projected.shape[1])
        if not projected.size:
            projected = np.zeros((len(X), 1))
        projected = StandardScaler().fit(projected[train]).transform(projected)
        neighbours = (KNeighborsClassifier if is_labels else KNeighborsRegressor)(NEIGHBOURS)
        scores.append(neighbours.fit(projected[train], y[train]).score(projected[test], y[test]))
    return np.mean(scores), np.median(dimensions)


def linear_peer(y, q):
    return LinearDiscriminantAnalysis(n_components=q) if y.dtype.kind == "U" else fsdr.SIR(q)


def most_directions(y):
    return len(set(y)) - 1 if y.dtype.kind == "U" else 9


def main(automobile=None):
    warnings.simplefilter("ignore")
    rows = []
    for name, X, y, q in real_tables(automobile):
        peer, given = (held_out_score(m, X, y)[0] for m in (linear_peer(y, q), fsdr.FourierSDR(q)))
        default, chosen = held_out_score(fsdr.FourierSDR(), X, y)
        alike = held_out_score(linear_peer(y, min(math.ceil(chosen), most_directions(y))), X, y)[0]
        scores = [f"{peer:.3f}", f"{given:.3f}", f"{chosen:g}", f"{alike:.3f}", f"{default:.3f}"]
        rows.append([name, f"{len(X):,} x {X.shape[1]}", q, *scores])
    headings = [
        "table",
        "size",
        "q",
        "SIR or LDA",
        "FourierSDR(q)",
        "q chosen",
        "SIR or LDA",
        "default",
    ]
    print_table("Nearest-neighbour score on real tables", headings, rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
