"""The Wald test: its formula, its level, its hypotheses and its refusals."""

import numpy as np
import pytest

import fsdr
from benchmarks.inference import design_level
from benchmarks.models import suite


def plain(estimator, X, y, **options):
    return fsdr.wald_test(estimator, X, y, corrected=False, **options)


@pytest.fixture
def sample():
    return fsdr.datasets.make_quadrants()[:2]


def test_the_plain_statistic_is_bura_and_pfeiffers(sample):
    # With three classes SIR's matrix has rank 2 exactly, so both routes are the same algebra.
    X, y = sample[0] @ np.triu(np.full((10, 10), 0.1) + np.eye(10)).T, np.minimum(sample[1], 2)
    estimator = fsdr.SIR(2).fit(X, y)
    contrast = np.linalg.svd(estimator.components_)[2][-1] + 1e-6 * estimator.components_[0]
    found = fsdr.candidate_covariance(estimator, X, y, whitened=False)
    C = np.kron(np.eye(2), contrast)
    theta = C @ np.linalg.svd(found.matrix)[0][:, :2].T.ravel()
    covariance = C @ fsdr.singular_vector_covariance(found.matrix, found.covariance, 2) @ C.T
    result = plain(estimator, X, y, contrast=contrast)
    assert result.statistic == pytest.approx(theta @ np.linalg.solve(covariance, theta), rel=1e-4)
    assert result.df == 2


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("estimator", "model"), [(fsdr.FC(2), "zz3"), (fsdr.SIR(2), "signlog")], ids=repr
)
def test_true_hypotheses_give_the_chi_square_mean(estimator, model):
    samples = (suite.sample(model, "normal", seed, 300)[:2] for seed in range(100))
    statistics = [plain(estimator, X, y, features=[4, 5]).statistic for X, y in samples]
    assert np.mean(statistics) == pytest.approx(4, abs=0.9)  # three standard errors


@pytest.mark.sweep
@pytest.mark.parametrize(
    "estimator",
    [
        fsdr.FC(2),
        fsdr.FC(2, solver="sketch", n_frequencies=256),
        fsdr.FC(2, density="elliptical"),
        fsdr.FM(2),
        fsdr.SIR(2),
        fsdr.SAVE(1),
        fsdr.DR(2),
        fsdr.PHD(2),
        fsdr.IHT(2),
    ],
    ids=repr,
)
def test_a_predictor_that_is_an_index_is_found(estimator):
    X, y, _ = suite.sample("product", "normal", 0, 800)
    active, inactive = (fsdr.wald_test(estimator, X, y, features=j, n_resamples=30) for j in (0, 9))
    assert active.pvalue < 1e-4 < 0.01 < inactive.pvalue


def test_hypotheses_concern_the_columns_of_x_in_any_units():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1000, 4)).cumsum(axis=1)
    y = X[:, 1] + 2 * X[:, 2] + rng.standard_normal(1000)
    units = np.array([1e-8, 1e8, 1, 1e3])
    first = fsdr.wald_test(fsdr.SIR(1), X, y, features=[0, 3])
    assert first.pvalue > 0.01
    scaled = fsdr.wald_test(fsdr.SIR(1), X * units, y, contrast=[[1, 0, 0, 0], [0, 0, 0, 5]])
    assert scaled.statistic == pytest.approx(first.statistic)
    assert plain(fsdr.SIR(1), X * units, y, contrast=[0, 2e8, -1, 0]).pvalue > 0.01
    assert plain(fsdr.SIR(1), X, y, contrast=[0, 1, -1, 0]).pvalue < 1e-6


def test_names_long_contrasts_and_weights_state_the_same_test(sample):
    X, y = sample
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdefghij"))
    named = plain(fsdr.FC(2), frame, y, features="e")
    assert "FC's first 2 direction(s) do not involve e" in named.null
    long = plain(fsdr.FC(2), X, y, contrast=np.eye(20)[[4, 14]])
    assert long.statistic == pytest.approx(named.statistic)
    counts = np.arange(500) % 3
    estimator = fsdr.SIR(2, weight_kind="counts", row_order="independent")
    weighted = fsdr.wald_test(estimator, X, y, features=4, sample_weight=counts, n_resamples=20)
    X, y = X.repeat(counts, axis=0), y.repeat(counts)
    repeated = fsdr.wald_test(estimator, X, y, features=4, n_resamples=20)
    assert weighted.statistic == pytest.approx(repeated.statistic)


def test_collinear_columns_are_tested_only_together(sample):
    X, y = sample
    wider = np.c_[X, X[:, 4] + X[:, 5], np.ones(500)]
    with pytest.raises(ValueError, match="together: 'x4', 'x5', 'x10'"):
        plain(fsdr.SIR(2), wider, y, features=[3, 10])
    with pytest.raises(ValueError, match="constant"):
        plain(fsdr.SIR(2), wider, y, features=11)
    with pytest.raises(ValueError, match="no meaning"):
        plain(fsdr.SIR(2), wider, y, contrast=np.eye(12)[4])
    together = plain(fsdr.SIR(2), wider, y, features=[4, 5, 10])
    assert together.df == 4
    assert together.statistic == pytest.approx(plain(fsdr.SIR(2), X, y, features=[4, 5]).statistic)


@pytest.mark.parametrize(
    ("estimator", "design", "is_broken"),
    [
        (fsdr.FC(2), "normal", False),
        (fsdr.FC(2), "skewed", True),
        (fsdr.FC(2), "heavy", True),
        (fsdr.SIR(2), "heavy", False),
        (fsdr.SIR(2), "mixed", True),
    ],
    ids=str,
)
def test_it_warns_where_the_predictors_break_the_assumption(estimator, design, is_broken, recwarn):
    result = plain(estimator, *suite.sample("zz3", design, 0)[:2], features=4)
    assert ("feature_tests" in str(result)) == is_broken
    assert len(recwarn) == is_broken


@pytest.mark.parametrize("shape", [(40, 2), (150, 100), (2000, 150)])
def test_normal_predictors_of_any_shape_raise_no_caution(shape):
    X = np.random.default_rng(0).standard_normal(shape)
    assert plain(fsdr.PHD(1), X, X[:, 0] ** 2, features=1).caution is None


@pytest.mark.parametrize("estimator", [fsdr.FC(2), fsdr.SAVE(2)], ids=repr)
def test_dask_rows_give_the_same_statistic(estimator, sample):
    da = pytest.importorskip("dask.array")
    lazy = [da.from_array(part, chunks=200) for part in sample]
    options = {"features": 4, "n_resamples": 10}
    found = fsdr.wald_test(estimator, *lazy, **options).statistic
    assert found == pytest.approx(fsdr.wald_test(estimator, *sample, **options).statistic)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (fsdr.FourierSDR(2), {"features": 0}, "Use feature_tests"),
        (fsdr.FC(), {"features": 0}, "needs the dimension"),
        (fsdr.FC(2), {}, "either features or contrast"),
        (fsdr.FC(2), {"features": "price"}, "not a column"),
        (fsdr.FC(2), {"features": 10}, "10 columns"),
        (fsdr.FC(2), {"features": [True]}, "names or positions"),
        (fsdr.FC(2), {"features": range(9)}, "cannot be true"),
        (fsdr.FC(2), {"contrast": np.eye(20)[0]}, "choice of basis"),
        (fsdr.FC(2), {"contrast": np.zeros(10)}, "all zeros"),
        (fsdr.FC(2), {"contrast": np.ones(3)}, "a column for each"),
        (fsdr.SIR(4), {"features": 0}, "does not determine"),
    ],
)
def test_refusals_name_the_cause(estimator, options, message, sample):
    with pytest.raises((TypeError, ValueError), match=message):
        fsdr.wald_test(estimator, *sample, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("design", ["60 groups of 1 to 15", "AR(0.9)", "survey weights"])
def test_the_level_holds_under_a_design(design):
    assert design_level.rate(design_level.ERRORS["Wald, three"], fsdr.SIR(1), design, 15) <= 0.2
