"""Every method of select_dimension, on known dimensions and against R's dr."""

from contextlib import suppress

import numpy as np
import pytest

import fsdr
from benchmarks.inference import design_level
from benchmarks.models import suite


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("SIR", fsdr.SIR(n_slices=6)),
        ("SAVE", fsdr.SAVE(n_slices=6)),
        ("PHD-r", fsdr.PHD(residuals=True)),
    ],
)
def test_asymptotic_tests_match_r(name, estimator, golden_sample, expected):
    result = fsdr.select_dimension(estimator, *golden_sample, method="asymptotic")
    figures = expected["sample"][name]
    np.testing.assert_allclose(result.statistic[:3], figures["dimension_statistic"], rtol=1e-9)
    np.testing.assert_array_equal(result.df[:3], figures["dimension_df"])
    np.testing.assert_allclose(result.criterion[:3], figures["dimension_pvalue"], atol=1e-9)
    assert result.n_components == 1


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("estimator", "method"),
    [
        *((fsdr.FC(), method) for method in ("auto", "ladle", "bootstrap", "permutation")),
        *((fsdr.SIR(), method) for method in ("cv", "asymptotic")),
        *((fsdr.FourierSDR(), method) for method in ("auto", "cv", "bootstrap")),
    ],
    ids=str,
)
def test_two_clear_directions_are_found(estimator, method):
    X, y, _ = fsdr.datasets.make_quadrants(300, 8)
    options = {"n_resamples": 40 if method == "permutation" else 5, "max_components": 3}
    if method in ("auto", "cv"):
        y = np.array(list("abcd"))[y.astype(int)]
    assert fsdr.select_dimension(estimator, X, y, method=method, **options).n_components == 2


@pytest.mark.sweep
@pytest.mark.parametrize("method", ["cv", "ladle", "permutation", "asymptotic"])
def test_noise_seldom_has_a_direction(method):
    rng = np.random.default_rng(0)
    found = [
        fsdr.select_dimension(
            fsdr.SIR(),
            rng.normal(size=(150, 4)),
            rng.normal(size=150),
            method=method,
            n_resamples=20,
        ).n_components
        for _ in range(20)
    ]
    assert np.count_nonzero(found) <= 3


@pytest.mark.parametrize(
    "cv", [None, [(np.arange(k, 400, 2), np.arange(k + 1, 100, 2)) for k in (0, 1)]]
)
def test_copies_of_a_row_are_held_out_together(cv):
    rng = np.random.default_rng(1)
    rows = rng.integers(80, size=400)
    X, y = rng.standard_normal((80, 8))[rows], rng.standard_normal(80)[rows]
    result = fsdr.select_dimension(fsdr.FC(), X, y, cv=cv, max_components=4)
    assert result.n_components == 0
    assert result.score.max() < 0.05


def test_auto_permutes_for_fm_unless_rows_repeat(golden_sample):
    X, y = golden_sample
    assert fsdr.select_dimension(fsdr.FM(), X, y, n_resamples=20).method == "permutation"
    assert fsdr.select_dimension(fsdr.FM(), np.r_[X, X], np.r_[y, y]).method == "cv"


def test_weights_and_repeated_rows_score_alike():
    X, y, _ = fsdr.datasets.make_quadrants(300, 8)
    counts = np.random.default_rng(2).integers(0, 3, 300)
    weighted = fsdr.select_dimension(fsdr.SIR(), X, y, sample_weight=counts)
    repeated = fsdr.select_dimension(fsdr.SIR(), X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.score, repeated.score, atol=1e-9)


def test_groups_hide_what_only_a_rows_own_group_predicts():
    rng = np.random.default_rng(3)
    groups = np.arange(300) // 20
    X = rng.standard_normal((15, 8))[groups] + 0.05 * rng.standard_normal((300, 8))
    y = rng.standard_normal(15)[groups] + 0.1 * rng.standard_normal(300)
    assert fsdr.select_dimension(fsdr.SIR(row_order="independent"), X, y).n_components > 0
    assert fsdr.select_dimension(fsdr.SIR(), X, y, groups=groups).n_components == 0
    splitter = pytest.importorskip("sklearn.model_selection").GroupKFold(5)
    assert fsdr.select_dimension(fsdr.SIR(), X, y, cv=splitter, groups=groups).n_components == 0


def test_a_rare_outcome_is_spread_over_the_folds(golden_sample):
    X = golden_sample[0]
    for seed in range(10):
        result = fsdr.select_dimension(fsdr.SIR(), X, np.arange(120) < 3, random_state=seed)
        assert result.n_components == 0


def test_scores_approach_the_share_of_variance_explained():
    rng = np.random.default_rng(4)
    X = rng.standard_normal((3000, 4))
    y = X[:, 0] + X[:, 0] ** 2 + rng.standard_normal(3000)  # variances 1, 2 and 1
    result = fsdr.select_dimension(fsdr.DR(), X, y)
    assert result.score[1] == pytest.approx(0.75, abs=0.04)
    assert result.linear_score == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (fsdr.FC(), {"method": "elbow"}, "must be one of"),
        (fsdr.FC(), {"method": "asymptotic"}, "no asymptotic test"),
        (fsdr.FC(), {"method": "criterion"}, "FourierSDR's own"),
        (fsdr.FourierSDR(), {"method": "ladle"}, "candidate matrix"),
        (fsdr.FC(), {"method": "ladle", "cv": 3}, "method='cv' only"),
        (fsdr.FC(), {"method": "permutation", "n_resamples": 10}, "Raise n_resamples"),
        (fsdr.FC(), {"cv": 200}, "Too few rows"),
        (fsdr.FC(), {"cv": "five"}, "number of folds"),
        (fsdr.FC(), {"cv": []}, "no rows"),
        (fsdr.FC(), {"cv": [([0], [999])]}, "row numbers"),
        (fsdr.FC(), {"cv": [([], [0])]}, "no training rows"),
        (fsdr.FC(), {"groups": [1, 2]}, "one entry for each of"),
    ],
)
def test_refusals_name_the_cause(estimator, options, message, golden_sample):
    with pytest.raises((TypeError, ValueError), match=message):
        fsdr.select_dimension(estimator, *golden_sample, **options)


def test_ihts_permutation_test_sees_a_trend(golden_sample):
    X = golden_sample[0]
    y = X[:, 0] / X[:, 0].std() + np.random.default_rng(0).normal(size=120)
    assert fsdr.select_dimension(fsdr.IHT(), X, y, method="permutation").criterion[0] < 0.01


def test_saves_asymptotic_test_allows_for_slightly_heavy_tails():
    rng, found = np.random.default_rng(0), []
    for _ in range(60):
        X = rng.normal(size=(500, 10)) / np.sqrt(rng.chisquare(40, (500, 1)))
        with suppress(ValueError):  # a few samples are clearly not normal
            result = fsdr.select_dimension(
                fsdr.SAVE(), X, rng.normal(size=500), method="asymptotic"
            )
            found.append(result.n_components > 0)
    assert len(found) > 40 and sum(found) <= 5


@pytest.mark.parametrize(
    ("estimator", "method"), [(fsdr.SAVE(), "asymptotic"), (fsdr.FC(), "permutation")], ids=str
)
def test_tests_that_skewed_predictors_would_fool_refuse(estimator, method):
    X, y, _ = suite.sample("scale", "skewed", 0)
    with pytest.raises(ValueError, match="not normal.*method='cv'"):
        fsdr.select_dimension(estimator, X, y, method=method, n_resamples=20)


@pytest.mark.sweep
@pytest.mark.parametrize("estimator", [fsdr.SIR(), fsdr.FourierSDR()], ids=repr)
def test_cross_validation_sees_a_clear_trend_in_few_rows(estimator):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, 20))
    y = X[:, 0] + X[:, 1] + rng.normal(size=100)
    assert fsdr.select_dimension(estimator, X, y, method="cv", max_components=2).n_components == 1


def test_a_table_of_counts_is_split_by_observation():
    X = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]).repeat(2, axis=0)
    y, counts = np.tile([False, True], 4), [300, 100, 300, 100, 100, 300, 100, 300]
    result = fsdr.select_dimension(fsdr.SIR(), X, y, sample_weight=counts)
    assert result.n_components == 1
    assert result.score[1] == pytest.approx(0.25, abs=0.02)


@pytest.mark.sweep
@pytest.mark.parametrize("design", ["30 groups of 8", "60 groups of 1 to 15", "AR(0.9)"])
def test_permutations_keep_units_whole(design):
    error = design_level.ERRORS["permutation on noise"]
    assert design_level.rate(error, fsdr.SIR(), design, 15) <= 0.2


@pytest.mark.parametrize(
    ("method", "design"),
    [
        ("asymptotic", {"groups": np.arange(120) % 30}),
        ("asymptotic", {"sample_weight": np.linspace(1, 2, 120)}),
        ("permutation", {"sample_weight": np.linspace(1, 2, 120)}),
        ("permutation", {"groups": np.arange(15).repeat(np.arange(1, 16))}),
    ],
)
def test_a_design_that_a_test_cannot_take_is_refused(method, design, golden_sample):
    with pytest.raises(ValueError, match="method='cv'"):
        fsdr.select_dimension(fsdr.SIR(), *golden_sample, method=method, **design)


def test_censored_times_have_a_dimension_and_shares():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 4))
    failure, limit = rng.exponential(np.exp(X[:, 0] + X[:, 1])), rng.exponential(np.exp(X[:, 2]))
    y = fsdr.censored(np.minimum(failure, limit), failure <= limit)
    for method in "criterion", "cv":
        found = fsdr.select_dimension(fsdr.FourierSDR(), X, y, method=method, max_components=2)
        assert found.n_components == 1
    result = fsdr.bootstrap(fsdr.FourierSDR(1), X, y, n_resamples=20, max_components=1)
    np.testing.assert_allclose(result.shares, [0.5, 0.5, 0, 0], atol=0.12)
