"""Pickles carry a format number, and load under either backend.

golden/models.pkl holds each estimator, fitted on the native backend, with its projections. When a
fitted attribute changes its name or meaning, raise PICKLE_FORMAT and write the file again with
``python -m tests.test_pickle``, under the oldest supported NumPy: it cannot read NumPy 2's pickles.
"""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fsdr
from fsdr._estimators import base as _base

FIXTURE = Path(__file__).parent / "golden" / "format1" / "numpy1.pkl"
METHODS = ["FourierSDR", "FC", "FM", "SIR", "SAVE", "DR", "PHD", "IHT"]
TABLE = np.loadtxt(FIXTURE.parents[1] / "sample.csv", delimiter=",", skiprows=1)
X, Y = TABLE[:, :-1], TABLE[:, -1]


def fitted(name):
    return getattr(fsdr, name)(2).fit(X, Y)


@pytest.mark.parametrize("name", METHODS)
def test_a_stored_pickle_loads_and_works(name):
    model, projected = pickle.loads(FIXTURE.read_bytes())[name]
    assert vars(model).keys() == vars(fitted(name)).keys()
    assert_allclose(model.transform(X[:3]), projected, atol=1e-12)
    assert "2 directions from 120 rows" in str(model.summary())
    assert model.fit(X[:100], Y[:100]).n_samples_ == 100


@pytest.mark.parametrize("name", METHODS)
def test_a_pickle_holds_no_rows_and_nothing_of_a_backend(name):
    X, y, _ = fsdr.datasets.make_ratio(1000, 5)
    pickled = pickle.dumps(getattr(fsdr, name)(2).fit(X, y))
    assert len(pickled) < y.nbytes / 2
    assert b"_kernels" not in pickled and b"_reference" not in pickled


def test_another_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(_base, "PICKLE_FORMAT", 99)
        pickled = pickle.dumps(fitted("SIR"))
    with pytest.raises(ValueError, match="format 99"):
        pickle.loads(pickled)


if __name__ == "__main__":
    with fsdr.use_backend("native"):
        models = {name: fitted(name) for name in METHODS}
    stored = {name: (model, model.transform(X[:3])) for name, model in models.items()}
    FIXTURE.write_bytes(pickle.dumps(stored, protocol=4))
