"""The inputs behind tests/golden/format2, and the answers that were stored with each model.

Neither may change. RandomState's streams are the same in every version of NumPy.
"""

import numpy as np
import pytest
from scipy import sparse

import fsdr

FRAMES = ["pandas", "polars", "arrow", "chunks", "dask"]
ARRAYS = ["array", "float32", "gaps", "weights", "groups", "responses", "labels", "censored"]
KINDS = [*ARRAYS, "noise", "large", "wide", "sparse", *FRAMES]
N_NEW = 6


def _frame(X, rng):
    pd, n = pytest.importorskip("pandas"), len(X)
    frame = pd.DataFrame(X).add_prefix("c")
    frame["ward"] = np.array(["east", "west", "north"])[(X[:, 1] > 0) * 1 + (X[:, 2] > 1)]
    frame["site"] = [
        f"s{k}" for k in np.append(np.zeros(N_NEW, int), rng.geometric(0.1, n - N_NEW))
    ]
    frame["grade"] = pd.Categorical(rng.randint(1, 4, n))
    frame["insured"] = rng.rand(n) < 0.4
    frame["admitted"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.randint(0, 900, n), "D")
    frame["id"] = [f"patient {k}" for k in range(n)]
    frame.loc[20::15, "c0"] = np.nan
    frame.loc[21::17, "ward"] = None
    return frame


def inputs(kind, estimator):
    """X, y, the other arguments of `fit`, and complete rows of known levels to ask about."""
    rng = np.random.RandomState(KINDS.index(kind))
    n, p = {"large": (20_000, 4), "wide": (60, 150), "sparse": (200, 1100)}.get(kind, (300, 4))
    X = rng.randn(n, p)
    if kind == "sparse":
        X[:, 3:] *= rng.rand(n, p - 3) < 0.01
    y = 2 * X[:, 0] + X[:, 1] ** 2 * (kind != "wide") + 0.3 * rng.randn(n)
    y = rng.randn(n) if kind == "noise" else y
    if estimator == "FourierClassifier" or kind == "labels":
        y = np.array(["low", "middle", "high"])[np.digitize(y, [0, 2])]
    elif estimator == "FourierSurvival" or kind == "censored":
        time, end = np.exp(y / 2), rng.exponential(8, n)
        y = fsdr.censored(np.minimum(time, end), time <= end)
    elif kind == "responses":
        y = np.column_stack([y, X[:, 2] + 0.3 * rng.randn(n), np.ones(n)])
    others = {
        "weights": {"sample_weight": rng.rand(n) + 0.5},
        "groups": {"groups": np.arange(n) // 3},
    }
    if kind == "gaps":
        X[N_NEW:][rng.rand(n - N_NEW, p) < 0.05] = np.nan
    elif kind == "float32":
        X = X.astype(np.float32)
    elif kind == "sparse":
        X = sparse.csr_array(X)
    elif kind in FRAMES:
        X = _frame(X, rng)
    if kind == "polars":
        X = pytest.importorskip("polars").from_pandas(X)
    elif kind == "arrow":
        X = pytest.importorskip("pyarrow").table(X)
    return X, y, others.get(kind, {}), X[:N_NEW]


def answers(model, X, y):
    """What each method gives for these rows."""
    arguments = {
        "transform": (),
        "predict": (),
        "predict_proba": (),
        "predict_interval": (),
        "predict_quantiles": ([0.01, 0.5, 0.8],),
        "predict_survival": ([0.5, 2, 6],),
        "log_likelihood": (y[:N_NEW],),
    }
    if isinstance(model, fsdr.FourierSurvival):
        del arguments["predict_quantiles"]
    methods = [name for name in arguments if hasattr(model, name)]
    return {name: getattr(model, name)(X, *arguments[name]) for name in methods}
