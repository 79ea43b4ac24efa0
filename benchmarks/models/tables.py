"""Real tables: those that ship with scikit-learn and statsmodels, and the automobile data."""

import numpy as np


def bundled(name):
    from sklearn import datasets

    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return X, y if name == "diabetes" else y.astype(str)


def _statsmodels(name, response, dropped=(), labels=False):
    from statsmodels import datasets

    frame = getattr(datasets, name).load_pandas().data.dropna()
    y = frame[response].to_numpy()
    X = frame.drop(columns=[response, *dropped]).to_numpy(float)
    return X, (y > 0).astype(str) if labels == "positive" else y.astype(str) if labels else y


def real_tables(automobile=None):
    """Yield each table's name, X, y (text for classes) and the dimension to compare it at."""
    yield "diabetes", *bundled("diabetes"), 1
    yield "wine", *bundled("wine"), 2
    yield "breast cancer", *bundled("breast_cancer"), 1
    yield "iris", *bundled("iris"), 2
    yield "digits", *bundled("digits"), 3
    yield "election vote", *_statsmodels("anes96", "vote", ["popul"], labels=True), 1
    yield "affairs", *_statsmodels("fair", "affairs", labels="positive"), 1
    X, passed = _statsmodels("star98", "NABOVE")
    yield "school results", X[:, 1:], passed / (passed + X[:, 0]), 2
    X, spent = _statsmodels("ccard", "AVGEXP")
    yield "card spending", X, np.log(spent), 1
    if automobile:
        table = np.loadtxt(automobile, delimiter=",", skiprows=1)
        yield "automobile", table[:, :-1], np.log(table[:, -1]), 2
