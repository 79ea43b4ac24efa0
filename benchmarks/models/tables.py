"""Real tables: those that ship with scikit-learn and statsmodels, and others from a folder."""

from pathlib import Path

import numpy as np

FILES = "energy kin8nm naval power wine_red meats cells ames chem_proc_yield credit_data"
FILES += " deliveries hpc_data penguins"
BUNDLED = "diabetes wine breast_cancer iris digits"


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


def frames(folder):
    """Each table's name, frame and response, which is text for classes."""
    import pandas as pd

    for name in FILES.split():
        table = pd.read_csv(Path(folder) / f"{name}.csv.gz")
        table = table[table.iloc[:, -1].notna()]
        X, y = table.iloc[:, :-1], table.iloc[:, -1].to_numpy()
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        yield name, X, y.astype(str if y.dtype == object else float)
    for name in BUNDLED.split():
        X, y = bundled(name)
        yield name, pd.DataFrame(X).add_prefix("x"), y
