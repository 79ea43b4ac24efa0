"""feature_tests and select_features against their nominal level and known active sets."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from benchmarks.inference import feature_level
from benchmarks.models import suite

X, Y, TRUTH = suite.sample("rational", "mixed", 0)
MODEL = fsdr.FourierSDR(2)


def test_level_and_power_on_predictors_that_are_not_normal():
    cells = [("rational", "mixed"), ("scale", "skewed"), ("product", "heavy")]
    null, active = zip(*(feature_level.pvalues(*cell, 80, 9000) for cell in cells), strict=True)
    null = np.concatenate(null)
    assert 0.015 < np.mean(null < 0.05) < 0.09
    assert abs(null.mean() - 0.5) < 0.06
    assert all((each < 0.05).mean() >= 0.95 for each in active)


def test_level_when_no_predictor_matters():
    rng = np.random.default_rng(0)
    results = [fsdr.feature_tests(fsdr.SIR(2), X, rng.permutation(Y)) for _ in range(8)]
    assert np.median([result.n_components for result in results]) == 0
    assert abs(np.mean([result.pvalue for result in results]) - 0.5) < 0.1


def test_holm_adjustment():
    result = fsdr.feature_tests(MODEL, X, Y)
    ordered = np.sort(result.pvalue)
    expected = [min(1, max((10 - i) * ordered[i] for i in range(k + 1))) for k in range(10)]
    assert_allclose(np.sort(result.adjusted_pvalue), expected)
    assert_array_equal(result.adjusted_pvalue < 0.05, TRUTH.any(axis=0))


def test_an_estimator_of_too_few_directions_does_not_mislead_it():
    for estimator in fsdr.SIR(1), fsdr.FourierSDR(1):
        result = fsdr.feature_tests(estimator, X, Y)
        assert result.n_components == 2
        assert_array_equal(result.adjusted_pvalue < 0.05, TRUTH.any(axis=0))


def test_an_estimator_of_the_mean_asks_about_the_mean():
    rng = np.random.default_rng(0)
    y = X[:, 0] + np.exp(X[:, 6] / 2) * rng.standard_normal(500)
    assert fsdr.feature_tests(fsdr.FC(), X, y).pvalue[6] < 1e-4
    of_mean = fsdr.feature_tests(fsdr.FM(), X, y)
    assert of_mean.pvalue[0] < 1e-4 < 0.05 < of_mean.pvalue[6]
    assert "mean of y" in str(of_mean)


def test_collinear_columns_are_named_and_tested_together():
    table = np.column_stack([X, X[:, 0] + X[:, 6], np.ones(500)])
    result = fsdr.feature_tests(MODEL, table, Y)
    assert result.pvalue[0] == result.pvalue[6] == result.pvalue[10] < 1e-6
    assert "x0, x6, x10" in str(result)
    assert result.df[11] == 0
    assert "not tested: x11" in str(result)
    support = fsdr.select_features(MODEL, table, Y, alpha=0.001).support
    assert support.nonzero()[0].tolist() == [0, 1, 6, 10]


def test_groups_by_name():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=list("abcdefghij"))
    result = fsdr.feature_tests(
        MODEL, frame, Y, feature_groups={"live": ["a", "j"], "idle": [6, 7]}
    )
    assert result.features == ("live", "idle", *"bcdefi")
    assert result.pvalue[0] < 1e-6 < 0.01 < result.pvalue[1]
    assert result.to_frame().index.tolist() == list(result.features)


def test_elimination_keeps_one_of_two_near_twins():
    twin = X[:, 0] + 1e-3 * np.random.default_rng(0).standard_normal(500)
    result = fsdr.select_features(MODEL, np.column_stack([X, twin]), Y, alpha=0.001)
    assert result.support[1]
    assert result.support[[0, 10]].sum() == 1 == result.support.sum() - 1
    assert len(result.path) == 9
    assert (result.path_pvalue > 0.001).all()


def test_a_single_predictor():
    assert fsdr.feature_tests(fsdr.SIR(), X[:, :1], Y).pvalue[0] < 1e-6


def test_integer_weights_are_repeated_rows():
    weights = np.arange(500) % 3
    weighted = fsdr.feature_tests(MODEL, X, Y, sample_weight=weights)
    repeated = fsdr.feature_tests(MODEL, X.repeat(weights, axis=0), Y.repeat(weights))
    assert_allclose(weighted.statistic, repeated.statistic, rtol=1e-6)


def test_rows_beyond_the_sample_add_power():
    rng = np.random.default_rng(0)
    table = rng.standard_normal((150_000, 3))
    y = table @ [1, 0.018, 0] + rng.standard_normal(150_000)  # z is 7, and 2.3 in the sample
    pvalue = fsdr.feature_tests(fsdr.FourierSDR(1, max_components=1), table, y).pvalue
    assert pvalue[1] < 1e-6 < 0.01 < pvalue[2]


def test_dask_gives_the_same_statistics():
    lazy = pytest.importorskip("dask.array")
    rng = np.random.default_rng(0)
    table = rng.standard_normal((20_000, 2))
    y, model = table[:, 0] + rng.standard_normal(20_000), fsdr.FourierSDR(1, max_components=1)
    results = [
        fsdr.feature_tests(model, each, y) for each in (table, lazy.array(table).rechunk(7000))
    ]
    assert_allclose(results[0].statistic, results[1].statistic, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"feature_groups": [[0, 1], [1, 2]]}, "more than once"),
        ({"feature_groups": [["height"]]}, "not a column"),
        ({"alpha": 1.0}, "alpha"),
    ],
)
def test_bad_arguments(settings, message):
    with pytest.raises(ValueError, match=message):
        fsdr.select_features(MODEL, X, Y, **settings)
