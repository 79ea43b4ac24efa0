"""Inference for FourierSDR where evidence is thin: rare events, faint slopes and few rows."""

import numpy as np
from scipy import stats

import fsdr
from fsdr import FourierSDR


def test_rare_dummies_are_not_blamed_for_a_rare_outcome():
    idle = []
    for rng in map(np.random.default_rng, range(8)):
        X = np.c_[rng.normal(size=(10_000, 3)), rng.random((10_000, 8)) < 0.005]
        result = fsdr.feature_tests(FourierSDR(), X, X[:, 0] + rng.logistic(size=10_000) > 5)
        assert result.adjusted_pvalue[0] < 1e-6
        idle += list(result.pvalue[1:])
    assert min(idle) > 0.01 / len(idle)
    assert np.less(idle, 0.05).sum() <= stats.binom.ppf(0.99, len(idle), 0.05)


def test_a_faint_slope_in_a_long_table_is_not_credited_to_a_correlated_column():
    rng, n = np.random.default_rng(2), 200_000
    X = rng.normal(size=(n, 6))
    X[:, 1] = 0.7 * X[:, 0] + 0.71 * X[:, 1]
    result = fsdr.feature_tests(FourierSDR(), X, 0.025 * X[:, 0] + rng.normal(size=n))
    assert result.adjusted_pvalue[0] < 1e-6
    assert result.adjusted_pvalue[1:].min() > 0.01


def test_a_strong_dummy_on_fifteen_rows_of_a_long_table_is_the_one_discovery():
    rng, n = np.random.default_rng(0), 150_000
    X = rng.normal(size=(n, 4))
    X[:, 3] = np.arange(n) < 15
    result = fsdr.feature_tests(FourierSDR(), X, 10 * X[:, 3] + rng.normal(size=n))
    assert np.flatnonzero(result.adjusted_pvalue < 0.01).tolist() == [3]


def test_intervals_cover_the_shares_of_small_loadings():
    slope, covered = np.r_[1, 0.06, 0.06, np.zeros(17)], []
    shares = slope[:3] ** 2 / (slope @ slope)
    for rng in map(np.random.default_rng, range(15)):
        X = rng.normal(size=(500, 20))
        y = X @ slope + 0.7 * rng.normal(size=500)
        result = fsdr.bootstrap(FourierSDR(1), X, y, n_resamples=50, max_components=1)
        low, high = result.intervals[:3].T
        covered.append((low <= shares) & (shares <= high))
        assert high[1:].max() < 0.05
    assert (np.sum(covered, axis=0) >= stats.binom.ppf(0.01, len(covered), 0.9)).all()


def test_cross_validation_finds_a_line_in_five_rows_a_column():
    for rng in map(np.random.default_rng, range(3)):
        X = rng.normal(size=(100, 20))
        y = X[:, 0] + X[:, 1] + rng.normal(size=100)
        result = fsdr.select_dimension(FourierSDR(), X, y, method="cv", max_components=3)
        assert result.n_components == 1
