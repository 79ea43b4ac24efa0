import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fsdr import datasets


def simulate(make):
    X, y, basis = make(20_000, 12)
    u, v = X[:, :4].sum(axis=1), X[:, -4:].sum(axis=1)
    assert_allclose(basis @ X.T, [u, v], atol=1e-12)
    assert_allclose(np.cov(X.T), np.eye(12), atol=0.04)
    return u, v, y


def test_the_noise_is_standard_normal():
    u, v, y = simulate(datasets.make_ratio)
    additive = (y - u**2 / (3 + (v + 2) ** 2)) / 0.2
    u, v, y = simulate(datasets.make_heteroscedastic)
    for noise in (additive, (y - u) / (4 * v)):
        assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.03)


def test_the_quadrants_differ_from_the_noiseless_ones_only_at_their_edges():
    u, v, y = simulate(datasets.make_quadrants)
    differs = y != (u > 1) + 2 * (v > 0)
    assert differs.any() and not differs[(abs(u - 1) > 1) & (abs(v) > 1)].any()


def test_seeds_and_sizes():
    make = datasets.make_ratio
    assert_array_equal(make()[1], make()[1])
    assert not np.array_equal(make()[1], make(random_state=1)[1])
    with pytest.raises(ValueError, match="n_features must be at least 5"):
        make(10, 4)
