"""Accuracy and levels of the default fit, over many samples."""

import numpy as np
import pytest
from model.test_survival import cohort
from model.test_wide import ACTIVE, F, regression
from scipy import stats

import fsdr
from benchmarks.index_model import accuracy
from benchmarks.index_model.accuracy import error
from benchmarks.models import suite
from fsdr import FourierSDR


@pytest.mark.parametrize(("subspace", "bound"), [("central", 0.60), ("mean", 0.72)])
def test_beats_mave_on_the_suite(subspace, bound):
    cells = accuracy.peer_errors()[subspace]
    ratios = [
        error(*suite.sample(*cell, 0), subspace=subspace) / peer[0] for cell, peer in cells.items()
    ]
    assert accuracy.geometric_mean(ratios) < bound


def test_a_planted_glm_is_recovered_as_well_as_by_the_glm_itself():
    for package in ("pandas", "sklearn", "statsmodels"):
        pytest.importorskip(package)
    from benchmarks.index_model import ordinary

    rows = ordinary.table(ordinary.DESIGNS, [(60, 10), (500, 10)], [0])
    overall = ordinary.margins(rows).loc["all"]
    assert overall["error"] < 1.05
    assert overall["default error"] < 1.10
    for mistake, rate in {"too many": 0.03, "missed": 0.02, "false discovery": 0.06}.items():
        assert rows[mistake].sum() <= stats.binom.ppf(0.99, rows[mistake].count(), rate), mistake
    assert overall["found"] > 0.85 * overall["OLS found"]


def test_a_predictor_of_the_censoring_alone_has_no_loading_and_holds_its_level():
    loadings, pvalues = [], []
    for seed in range(40):
        X, time, event = cohort(300, seed)
        y = fsdr.censored(time, event)
        direction = FourierSDR(1).fit(X, y).components_[0]
        loadings.append(direction[2] * np.sign(direction[0]))
        pvalues.append(fsdr.feature_tests(FourierSDR(), X, y).pvalue)
    rejections = np.less(pvalues, 0.05).sum(axis=0)
    assert abs(np.mean(loadings)) < 0.03
    assert rejections[:2].tolist() == [40, 40]
    assert rejections[2] <= stats.binom.ppf(0.99, 40, 0.05)


@pytest.mark.parametrize(("classes", "size"), [(8, 0.25), (20, 0.3)])
def test_many_classes_are_told_apart_as_by_their_nearest_means(classes, size):
    rng, y = np.random.default_rng(0), np.arange(1200) % classes
    means = rng.standard_normal((classes, 7)) @ rng.standard_normal((7, 1500)) * size / 7**0.5
    X = means[y] + rng.standard_normal((1200, 1500))
    centres = np.array([X[k:400:classes].mean(axis=0) for k in range(classes)])
    nearest = (X[400:] @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1)
    model = fsdr.FourierClassifier().fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > np.mean(nearest == y[400:]) - 0.05


def test_unrelated_series_are_seldom_related():
    found = 0
    for seed in range(10):
        X, _, y, _ = regression(200, seed=seed)
        for i in range(1, 200):
            X[i], y[i] = X[i] + 0.9 * X[i - 1], y[i] + 0.9 * y[i - 1]
        found += F().fit(X, y).n_components_ > 0
    assert found <= 4


def test_no_idle_column_passes_where_a_few_rows_are_very_precise():
    passed = 0
    for seed in range(12):
        X, u, e, _ = regression(200, seed=seed)
        y = u * np.exp(X[:, 7] + e / 2)
        pvalues = fsdr.feature_tests(F(), X, y).adjusted_pvalue
        passed += np.delete(pvalues, [7, *ACTIVE]).min() < 0.05
    assert passed <= 1


def test_no_link_reads_noise_from_the_held_out_indices_of_flags():
    gains = []
    for rng in map(np.random.default_rng, range(200)):
        X = rng.standard_normal((5000, 12)) + rng.standard_normal((5000, 1)) > 1.4
        model = FourierSDR().fit(X, rng.standard_normal(5000))
        gains.append(-model.dimension_criterion_.min())
    assert max(gains) < 50
    assert np.count_nonzero(gains) <= stats.binom.ppf(0.99, 200, 0.035)


def test_passes_improve_on_the_sample_under_a_link_that_nearly_separates_the_slices():
    def error(n, seed):
        X, y, basis = suite.sample("signlog", "heavy", seed, n)
        return suite.error(FourierSDR(2).fit(X, y).components_, basis)

    few, many = (np.mean([error(n, seed) for seed in range(8)]) for n in (16_000, 200_000))
    assert many < few / 2
