"""Inference for FourierSDR where evidence is thin: rare events, faint slopes and few rows."""

import numpy as np
import pytest

import fsdr
from fsdr import FourierSDR


@pytest.mark.slow
def test_a_faint_slope_in_a_long_table_is_not_credited_to_a_correlated_column():
    rng, n = np.random.default_rng(2), 200_000
    X = rng.normal(size=(n, 6))
    X[:, 1] = 0.7 * X[:, 0] + 0.71 * X[:, 1]
    result = fsdr.feature_tests(FourierSDR(), X, 0.025 * X[:, 0] + rng.normal(size=n))
    assert result.adjusted_pvalue[0] < 1e-6
    assert result.adjusted_pvalue[1:].min() > 0.01


@pytest.mark.slow
def test_a_strong_dummy_on_fifteen_rows_of_a_long_table_is_the_one_discovery():
    rng, n = np.random.default_rng(0), 150_000
    X = rng.normal(size=(n, 4))
    X[:, 3] = np.arange(n) < 15
    result = fsdr.feature_tests(FourierSDR(), X, 10 * X[:, 3] + rng.normal(size=n))
    assert np.flatnonzero(result.adjusted_pvalue < 0.01).tolist() == [3]
