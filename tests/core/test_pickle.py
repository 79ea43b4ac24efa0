"""Stored models load in later releases, under either backend and either major version of NumPy.

tests/golden/format1 and format2 hold pickles that fsdr 0.1.0 and 0.2.0 wrote, each beside its
answers. Never rewrite them.
"""

import gzip
import io
import pickle
import subprocess
import sys
from pathlib import Path

import frozen_inputs
import numpy as np
import pytest
from every_estimator import every_estimator
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr._core import stored

FROZEN = Path(__file__).parents[1] / "golden" / "format1"
FORMAT_2 = pickle.loads(gzip.decompress((FROZEN.parent / "format2/models.pkl.gz").read_bytes()))
METHODS = ["FourierSDR", "FC", "FM", "SIR", "SAVE", "DR", "PHD", "IHT"]
TABLE = np.loadtxt(FROZEN.parent / "sample.csv", delimiter=",", skiprows=1)
X, Y = TABLE[:, :-1], TABLE[:, -1]
needs_numpy_2 = pytest.mark.skipif(np.__version__ < "2", reason="NumPy 2 wrote these arrays")


def frozen(name):
    return pickle.loads((FROZEN / f"{name}.pkl").read_bytes())


def loads_alone(pickled, cls):
    """Load a pickle that may name nothing but its own class."""

    class Strict(pickle.Unpickler):
        def find_class(self, module, name):
            assert (module, name) == ("fsdr", cls.__name__)
            return cls

    return Strict(io.BytesIO(pickled)).load()


@pytest.mark.parametrize("name", METHODS)
def test_format_1_transforms_summarises_and_refits(name):
    model, projected = frozen("numpy1")[name]
    assert model.get_params().keys() == getattr(fsdr, name)().get_params().keys()
    assert_allclose(model.transform(X[:3]), projected, atol=1e-12)
    assert "2 directions from 120 rows" in str(model.summary())
    assert model.fit(X[:100], Y[:100]).n_samples_ == 100


@needs_numpy_2
@pytest.mark.parametrize("kind", ["array", "default", "frame", "unfitted"])
@pytest.mark.parametrize("name", METHODS)
def test_format_1_keeps_weights_names_labels_and_settings(name, kind):
    model, projected, summary = frozen("numpy2")[name, kind]
    table = X
    if kind == "frame":
        table = pytest.importorskip("pandas").DataFrame(X).add_prefix("c")
        assert list(model.transform(table).columns) == [f"{name.lower()}0"]
        assert list(model.classes_) == ["high", "low"]
    if kind != "unfitted":
        for each in model, pickle.loads(pickle.dumps(model)):
            assert_allclose(each.transform(table[:3]), projected, atol=1e-12)
            rows = [line.split() for line in str(each.summary()).splitlines()]
            loadings = [line for line in summary.splitlines() if line[:2] in ("x0", "c0")]
            assert loadings and loadings[0].split() in rows
    assert model.fit(table, Y).n_samples_ == len(Y)


@pytest.mark.slow
@needs_numpy_2
def test_format_1_pipelines_load_in_a_process_that_has_not_imported_fsdr():
    pytest.importorskip("sklearn")
    program = f"""if True:
        import pickle, numpy as np
        table = np.loadtxt({str(FROZEN.parent / "sample.csv")!r}, delimiter=",", skiprows=1)
        with open({str(FROZEN / "pipelines.pkl")!r}, "rb") as file:
            for pipeline, projected in pickle.load(file).values():
                assert np.allclose(pipeline.transform(table[:3, :-1]), projected)
                pipeline.fit(table[:, :-1], table[:, -1])
    """
    subprocess.run([sys.executable, "-c", program], check=True)


@every_estimator
def test_a_pickle_names_only_its_class_and_holds_no_rows(method):
    X, y, _ = fsdr.datasets.make_ratio(1000, 5)
    model = method(np.int64(2)).fit(X, y)
    pickled = pickle.dumps(model)
    link = pickle.dumps(getattr(model, "_distribution_", None))  # see test_predictors.py
    assert len(pickled) - len(link) < y.nbytes / 2
    assert_array_equal(loads_alone(pickled, method).transform(X), model.transform(X))


def test_nested_arrays_come_back_as_they_were():
    arrays = [
        np.arange(6.0).reshape(2, 3).T,
        np.empty((0, 4), np.float32),
        np.array(["a", "bc"]),
        np.array([np.int8(1), "b", None, (2, 3)], dtype=object),
        np.array(["2020-01-01"], "M8[D]"),
        np.array([(True, 2.0)], [("event", "?"), ("time", "f8")]),
        np.array(3),
        np.float32(3),
    ]
    model = fsdr.SIR()
    model.extra_ = {"nested": (arrays,)}
    (loaded,) = loads_alone(pickle.dumps(model), fsdr.SIR).extra_["nested"]
    for after, before in zip(loaded, arrays, strict=True):
        assert type(after) is type(before)
        assert_array_equal(after, before, strict=True)
    assert loaded[0].flags.writeable


def test_a_newer_format_is_refused(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(stored, "FORMAT", 99)
        pickled = pickle.dumps(fsdr.SIR())
    with pytest.raises(ValueError, match="format 99.*Upgrade"):
        pickle.loads(pickled)


@pytest.mark.filterwarnings("ignore:The fit found no direction")
@pytest.mark.parametrize("kind", frozen_inputs.KINDS)
def test_format_2_gives_the_answers_that_it_gave(kind):
    models = {name: each for (name, own), each in FORMAT_2.items() if own == kind}
    assert models
    for name, (pickled, expected) in models.items():
        _, y, _, rows = frozen_inputs.inputs(kind, name)
        model = pickle.loads(pickled)
        assert name in str(model.summary())
        for each in model, pickle.loads(pickle.dumps(model)):
            found = frozen_inputs.answers(each, rows, y)
            for method, values in expected.items():
                if np.asarray(values).dtype.kind == "U":
                    assert list(found[method]) == values
                else:  # float32 in, float32 out: its last bit may differ between processors
                    is_single = found[method].dtype == np.float32
                    assert_allclose(found[method], values, 1e-6 * is_single, 1e-10, err_msg=name)


def test_format_2_keeps_the_settings_of_unfitted_models():
    for (name, kind), (pickled, _) in FORMAT_2.items():
        if kind == "unfitted":
            assert pickle.loads(pickled).get_params() == getattr(fsdr, name)().get_params()
