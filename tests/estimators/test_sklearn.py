"""The estimators inside scikit-learn, which they do not import."""

import subprocess
import sys

import numpy as np
import pytest
from every_estimator import NAMES, every_estimator, sample
from numpy.testing import assert_allclose, assert_array_equal

import fsdr

sklearn = pytest.importorskip("sklearn")
pd = pytest.importorskip("pandas")
pl = pytest.importorskip("polars")

from sklearn.base import clone  # noqa: E402
from sklearn.compose import ColumnTransformer  # noqa: E402
from sklearn.exceptions import NotFittedError, UnsetMetadataPassedError  # noqa: E402
from sklearn.model_selection import GridSearchCV, cross_val_score  # noqa: E402
from sklearn.neighbors import KNeighborsRegressor  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402
from sklearn.utils import estimator_checks, estimator_html_repr  # noqa: E402

X, Y = sample()
FRAME = pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1])
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "It fits 9 distinct rows of rank 8. They whiten to a regular simplex whatever X was, so "
        "any direction would be noise, and the fit is refused."
    ),
}


@pytest.mark.sweep
@every_estimator
@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:The fit found no")
def test_check_estimator(method):
    results = estimator_checks.check_estimator(
        method(),
        expected_failed_checks={} if method.takes_wide else EXPECTED_FAILURES,
        on_skip=None,
    )
    assert sum(result["status"] == "passed" for result in results) > 40
    for result in results:
        if result["status"] == "xfail":
            assert "Too few rows" in str(result["exception"])


@pytest.mark.sweep
@every_estimator
def test_checks_of_names_and_output(method):
    for check in (
        "dataframe_column_names_consistency",
        "get_feature_names_out_error",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform",
        "set_output_transform_pandas",
        "set_output_transform_polars",
        "global_output_transform_pandas",
        "global_set_output_transform_polars",
    ):
        getattr(estimator_checks, f"check_{check}")(method.__name__, method(1))


@every_estimator
def test_weights_arrive_under_metadata_routing(method):
    weights = np.arange(len(Y)) % 3
    expected = method(1).fit(X, Y, weights).components_
    with sklearn.config_context(enable_metadata_routing=True):
        for name, request in (("sample_weight", True), ("counts", "counts")):
            reducer = method(1).set_fit_request(sample_weight=request)
            pipeline = clone(make_pipeline(reducer, KNeighborsRegressor()))
            assert_array_equal(pipeline.fit(X, Y, **{name: weights})[0].components_, expected)
        with pytest.raises(UnsetMetadataPassedError):
            make_pipeline(method(1), KNeighborsRegressor()).fit(X, Y, sample_weight=weights)


def test_weights_arrive_without_routing():
    weights = np.arange(len(Y)) % 3
    pipeline = make_pipeline(fsdr.SIR(1), KNeighborsRegressor())
    pipeline.fit(X, Y, sir__sample_weight=weights)
    assert_array_equal(pipeline[0].components_, fsdr.SIR(1).fit(X, Y, weights).components_)


@pytest.mark.slow
@every_estimator
def test_model_selection_in_two_processes(method):
    pipeline = make_pipeline(method(2), KNeighborsRegressor())
    serial = cross_val_score(pipeline, FRAME, Y, cv=2)
    assert_allclose(cross_val_score(pipeline, FRAME, Y, cv=2, n_jobs=2), serial, atol=1e-9)
    grid = {f"{method.__name__.lower()}__n_components": [1, 2]}
    search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, refit=False).fit(FRAME, Y)
    scores = search.cv_results_["mean_test_score"]
    assert scores[1] == pytest.approx(serial.mean()) and scores[0] != scores[1]


@every_estimator
def test_column_transformer(method):
    columns = ColumnTransformer([("sdr", method(1), NAMES[:4])], remainder="passthrough")
    result = columns.set_output(transform="pandas").fit_transform(FRAME, Y)
    assert list(result) == [f"sdr__{method.__name__.lower()}0", "remainder__weight"]
    assert_array_equal(result.index, FRAME.index)
    assert_allclose(result.iloc[:, :1], method(1).fit_transform(X[:, :4], Y))
    assert method.__name__ in estimator_html_repr(columns)


def test_clone_keeps_the_settings_and_drops_the_fit():
    model = fsdr.SIR(2, n_slices=4).set_output(transform="polars").fit(X, Y)
    copied = clone(model)
    assert repr(copied) == "SIR(n_components=2, n_slices=4)"
    with pytest.raises(NotFittedError):
        copied.transform(X)
    result = copied.fit_transform(X.astype(np.float32), Y)
    assert result.schema == {"sir0": pl.Float32, "sir1": pl.Float32}
    with pytest.raises(ValueError, match="Invalid parameter 'slices'"):
        copied.set_params(slices=3)


@pytest.mark.slow
def test_using_an_estimator_imports_no_optional_package():
    script = """
import pickle, sys, fsdr
X, y, _ = fsdr.datasets.make_ratio()
model = pickle.loads(pickle.dumps(fsdr.SIR(2).set_params(n_slices=5).fit(X, y)))
model.transform(X), str(model.summary()), fsdr.plot.scree
print(*sys.modules.keys() & {"sklearn", "pandas", "polars", "dask", "matplotlib", "tqdm"})
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (run.stdout, run.stderr) == ("\n", "")


def test_requests_follow_scikit_learns_rules():
    from sklearn.utils.metadata_routing import UNCHANGED

    with pytest.raises(RuntimeError, match="routing is enabled"):
        fsdr.SIR().set_fit_request(sample_weight=True)
    with sklearn.config_context(enable_metadata_routing=True):
        model = fsdr.SIR().set_fit_request(sample_weight="w")
        model.set_fit_request(sample_weight=UNCHANGED, groups=False)
        assert model.get_metadata_routing().fit.requests == {"sample_weight": "w", "groups": False}
        assert fsdr.SIR().get_metadata_routing().fit.requests["groups"] is True
        with pytest.raises(ValueError, match="alias"):
            model.set_fit_request(groups="not a name")


def test_a_generator_is_a_random_state():
    for make in np.random.RandomState, np.random.default_rng:
        fits = [fsdr.FC(solver="sketch", random_state=make(k)).fit(X, Y) for k in (0, 0, 1)]
        assert_array_equal(fits[0].eigenvalues_, fits[1].eigenvalues_)
        assert fits[0].eigenvalues_[0] != fits[2].eigenvalues_[0]


def test_a_routed_pipeline_under_group_folds_gets_groups_and_weights():
    from sklearn.model_selection import GroupKFold, cross_validate

    params = {"groups": np.arange(len(Y)) % 30, "sample_weight": np.linspace(1, 2, len(Y))}
    with sklearn.config_context(enable_metadata_routing=True):
        reducer = fsdr.SIR(1).set_fit_request(sample_weight=True)
        last = KNeighborsRegressor().set_score_request(sample_weight=True)
        found = cross_validate(
            make_pipeline(reducer, last),
            X,
            Y,
            cv=GroupKFold(3),
            params=params,
            return_estimator=True,
        )
    assert np.isfinite(found["test_score"]).all()
    notes = " ".join(found["estimator"][0][0].notes_)
    assert "20 groups" in notes and "sampling weights" in notes
