"""Voronoi weights against exact cell probabilities, and their effect on FC."""

import numpy as np
import pytest
from scipy.special import ndtr

import fsdr
from benchmarks.models import suite
from fsdr._candidates import voronoi


def test_weights_are_the_normal_probabilities_of_the_cells():
    x = np.array([0.0, 1, 1, 2, 7])
    middles = (np.array([-np.inf, 0.5, 1.5, 4.5, np.inf]) - x.mean()) / x.std()
    truth = 5 * np.diff(ndtr(middles))[[0, 1, 1, 2, 3]] / [1, 2, 2, 1, 1]
    weights = fsdr.voronoi_weights(x[:, None], draws_per_row=5000)
    np.testing.assert_allclose(weights, truth, atol=0.05)
    assert weights.sum() == pytest.approx(5)


def test_the_tree_and_the_pairs_agree_on_any_threads_and_units(monkeypatch):
    X = np.random.default_rng(0).exponential(size=(700, 3))
    by_tree = fsdr.voronoi_weights(X, n_jobs=1)
    monkeypatch.setattr(voronoi, "TREE_RANK", 0)
    np.testing.assert_array_equal(fsdr.voronoi_weights(X * [1e-8, 1, 1e8], n_jobs=2), by_tree)


def test_weights_lower_the_error_of_fc_on_skewed_predictors():
    errors = [
        [
            suite.error(fsdr.FC(2).fit(X, y, w).components_, basis)
            for w in (None, fsdr.voronoi_weights(X))
        ]
        for X, y, basis in (suite.sample("rational", "skewed", seed) for seed in range(4))
    ]
    unweighted, weighted = np.mean(errors, axis=0)
    assert weighted < 0.9 * unweighted


@pytest.mark.parametrize(
    ("X", "message"),
    [([[1.0]], "at least 2"), (np.ones((5, 2)), "constant"), ([[0], [np.nan]], "NaN")],
)
def test_refusals_name_the_cause(X, message):
    with pytest.raises(ValueError, match=message):
        fsdr.voronoi_weights(X)
