"""Levels, coverage and power of the inference functions, over many samples."""

import numpy as np
import pytest
from inference.test_wald import plain
from scipy import stats

import fsdr
from benchmarks.models import suite
from fsdr import FourierSDR


@pytest.mark.parametrize("method", ["ladle", "bootstrap", "permutation"])
@pytest.mark.parametrize("estimator", [fsdr.FC(), fsdr.SAVE(), fsdr.IHT()], ids=repr)
def test_the_shape_of_x_is_not_a_direction(estimator, method):
    rng, options = np.random.default_rng(0), {"method": method, "n_resamples": 20}
    samples = ((rng.exponential(size=(150, 4)), rng.normal(size=150)) for _ in range(8))
    assert sum(fsdr.select_dimension(estimator, *s, **options).n_components for s in samples) <= 1


def test_rare_dummies_are_not_blamed_for_a_rare_outcome():
    idle = []
    for rng in map(np.random.default_rng, range(8)):
        X = np.c_[rng.normal(size=(10_000, 3)), rng.random((10_000, 8)) < 0.005]
        result = fsdr.feature_tests(FourierSDR(), X, X[:, 0] + rng.logistic(size=10_000) > 5)
        assert result.adjusted_pvalue[0] < 1e-6
        idle += list(result.pvalue[1:])
    assert min(idle) > 0.01 / len(idle)
    assert np.less(idle, 0.05).sum() <= stats.binom.ppf(0.99, len(idle), 0.05)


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


def test_the_correction_restores_the_level_of_a_group():
    options = {"features": range(2, 10), "n_resamples": 10}
    samples = [suite.sample("rational", "normal", seed)[:2] for seed in range(40)]
    assert sum(plain(fsdr.PHD(2), *s, **options).pvalue < 0.05 for s in samples) > 15
    assert sum(fsdr.wald_test(fsdr.PHD(2), *s, **options).pvalue < 0.05 for s in samples) <= 5


def test_a_direction_that_is_often_lost_does_not_break_the_level():
    estimator, options = fsdr.PHD(2, residuals=True), {"features": range(2, 10), "n_resamples": 10}
    samples = (suite.sample("product", "normal", seed, 300)[:2] for seed in range(60))
    assert sum(fsdr.wald_test(estimator, *s, **options).pvalue < 0.05 for s in samples) <= 5
