"""FourierSDR and its tests under survey weights, clusters and time order."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import fsdr
from fsdr import FourierSDR


def weighted_survey(rng, slope):
    X = rng.integers(0, 2, (1000, 5))
    y = 1 * (slope * X[:, 0] + rng.logistic(size=1000) > 0)
    return X, y, {"sample_weight": rng.integers(5000, 50_000, 1000)}


def clusters(rng, slope):
    groups = rng.permutation(np.arange(480) % 60)  # scattered, so that order cannot reveal them
    X = rng.normal(size=(60, 5))[groups] + 0.3 * rng.normal(size=(480, 5))
    y = slope * X[:, 0] + rng.normal(size=60)[groups] + rng.normal(size=480)
    return X, y, {"groups": groups}


def series(rng, slope):
    table = signal.lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(600, 6)), axis=0)
    return table[100:, :5], slope * table[100:, 0] + table[100:, 5], {}


every_design = pytest.mark.parametrize("design", [weighted_survey, clusters, series])


def samples(design, slope, count):
    return (design(np.random.default_rng(seed), slope) for seed in range(count))


def dimensions_and_pvalues(runs):
    dimensions, pvalues = [], []
    for X, y, given in runs:
        dimensions.append(FourierSDR().fit(X, y, **given).n_components_)
        pvalues.append(fsdr.feature_tests(FourierSDR(), X, y, **given).pvalue)
    return dimensions, pvalues


def assert_rate_at_most(rate, happened):
    assert np.sum(happened) <= stats.binom.ppf(0.99, np.size(happened), rate)


@pytest.mark.sweep
@every_design
def test_noise_has_no_direction_and_its_tests_hold_their_level(design):
    dimensions, pvalues = dimensions_and_pvalues(samples(design, 0, 30))
    assert_rate_at_most(0.05, np.greater(dimensions, 0))
    assert_rate_at_most(0.05, np.less(pvalues, 0.05))
    assert 0.4 < np.mean(pvalues) < 0.6


@pytest.mark.sweep
@every_design
def test_a_real_signal_is_found_and_credited_to_its_own_column(design):
    dimensions, pvalues = dimensions_and_pvalues(samples(design, 1, 15))
    rejected = np.less(pvalues, 0.05)
    assert_rate_at_most(0.05, np.not_equal(dimensions, 1))
    assert rejected[:, 0].sum() >= 14
    assert_rate_at_most(0.05, rejected[:, 1:])


@pytest.mark.sweep
@pytest.mark.parametrize("key", ["y", "an active column", "an idle column"])
def test_sorting_independent_rows_changes_no_answer(key):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5))
    y = X[:, 0] * (X[:, 0] + X[:, 1] + 1) + 0.5 * rng.normal(size=400)
    order = {"y": y, "an active column": X[:, 0], "an idle column": X[:, 4]}[key].argsort()
    tables = (X, y), (X[order], y[order])
    before, after = (FourierSDR().fit(*table).components_ for table in tables)
    assert len(before) == 2
    assert_allclose(after, before, atol=1e-6)
    before, after = (fsdr.feature_tests(FourierSDR(), *table).pvalue for table in tables)
    assert_allclose(after, before, atol=1e-6)


@pytest.mark.parametrize("q", [1, 2])
def test_with_the_dimension_given_the_order_of_a_series_changes_no_direction(q):
    rng = np.random.default_rng(0)
    X, y, _ = series(rng, 2)
    y, order = y + (q - 1) * X[:, 1] ** 2, rng.permutation(len(y))
    shuffled = FourierSDR(q).fit(X[order], y[order]).components_
    for row_order in ("auto", "series", "independent"):
        fitted = FourierSDR(q, row_order=row_order).fit(X, y)
        assert_allclose(fitted.components_, shuffled, atol=1e-6)


def test_a_table_of_counts_is_tested_as_its_observations_are():
    rng = np.random.default_rng(0)
    X = rng.integers(0, 3, (3000, 3))
    y = 1 * (0.4 * X[:, 0] + rng.logistic(size=3000) > 0.4)
    cells, counts = np.unique(np.c_[X, y], axis=0, return_counts=True)
    estimator = FourierSDR(weight_kind="counts")
    tabulated = fsdr.feature_tests(estimator, cells[:, :3], cells[:, 3], sample_weight=counts)
    listed = fsdr.feature_tests(estimator, X, y)
    assert_allclose(tabulated.statistic, listed.statistic, rtol=1e-6)
    assert_allclose(tabulated.pvalue, listed.pvalue, rtol=1e-4)
    assert np.flatnonzero(tabulated.adjusted_pvalue < 0.01).tolist() == [0]


def test_groups_that_carry_no_noise_do_not_hide_a_second_discriminant():
    rng = np.random.default_rng(0)
    y, found = np.arange(3).repeat(48), []
    for _ in range(20):
        X = rng.standard_normal((144, 13))
        X[:, :2] += np.array([[-3.5, 3.5], [0, 0], [3.5, 3.5]])[y]
        found.append(FourierSDR().fit(X, y.astype(str), groups=np.arange(144) // 6).n_components_)
    assert found.count(2) >= 17
