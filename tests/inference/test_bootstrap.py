"""The bootstrap, the tuning that rests on it, and what every inference function promises."""

import pickle
from functools import partial

import numpy as np
import pytest

import fsdr
from benchmarks.inference import coverage
from benchmarks.models import suite
from fsdr._data import Table
from fsdr._inference.variability import valley

FUNCTIONS = {
    "bootstrap": partial(fsdr.bootstrap, n_resamples=20),
    "select_dimension": fsdr.select_dimension,
    "tune_bandwidths": partial(fsdr.tune_bandwidths, n_resamples=10),
    "wald_test": partial(fsdr.wald_test, features=4, n_resamples=10),
    "candidate_covariance": fsdr.candidate_covariance,
}


@pytest.fixture
def sample():
    return fsdr.datasets.make_quadrants(150, 9)[:2]


@pytest.mark.parametrize("estimator", [fsdr.FC(2), fsdr.FM(2), fsdr.SAVE(2), fsdr.PHD(2)], ids=repr)
def test_resamples_equal_fits_to_the_drawn_rows(estimator, golden_sample):
    X, y = golden_sample
    result = fsdr.bootstrap(estimator, X, y, n_resamples=4, random_state=7)
    counts = next(estimator.survey(Table(X, y)).design.resamples(4, 7)).astype(int)
    whole, distances = estimator.fit_transform(X, y), []
    for drawn, basis in zip(counts, result.bases, strict=True):
        estimator.fit(X.repeat(drawn, axis=0), y.repeat(drawn))
        assert fsdr.subspace_distance(estimator, basis) < 1e-12
        distances.append(fsdr.subspace_distance(whole.T, (X - X.mean(0)).dot(basis.T).T))
    assert result.variability[1] == pytest.approx(np.mean(distances))
    assert result.variability[-1] < 1e-12
    assert result.shares.sum() == pytest.approx(2)


def test_integer_weights_give_the_resamples_of_repeated_rows(sample):
    X, y = sample
    counts = np.random.default_rng(0).integers(0, 3, len(y))
    weighted = fsdr.bootstrap(fsdr.FC(2), X, y, n_resamples=10, sample_weight=counts)
    repeated = fsdr.bootstrap(fsdr.FC(2), X.repeat(counts, 0), y.repeat(counts), n_resamples=10)
    np.testing.assert_allclose(weighted.intervals, repeated.intervals, atol=1e-9)


def test_huge_weights_narrow_the_intervals_without_being_expanded(sample):
    plain = fsdr.bootstrap(fsdr.SIR(2), *sample, n_resamples=50)
    counting = fsdr.SIR(2, weight_kind="counts")
    heavy = fsdr.bootstrap(counting, *sample, n_resamples=50, sample_weight=np.full(150, 10**8))
    assert 0.5e-4 < np.ptp(heavy.intervals[0]) / np.ptp(plain.intervals[0]) < 2e-4


def test_intervals_cover(monkeypatch):
    monkeypatch.setattr(coverage, "INTERVALS", 200)
    assert 0.9 <= coverage.coverage("SIR", "correlated") <= 0.99


@pytest.mark.parametrize(
    "estimator",
    [fsdr.FC(), fsdr.FC(2, solver="sketch"), fsdr.SIR(), fsdr.FourierSDR(2)],
    ids=repr,
)
def test_variability_is_least_at_the_true_dimension(estimator):
    X, y, _ = fsdr.datasets.make_quadrants(300, 8)
    result = fsdr.bootstrap(estimator, X, y, n_resamples=4, max_components=3)
    assert result.n_components == 2
    assert result.variability[1] < result.variability[2] / 3


def test_resamples_that_cannot_be_fitted_are_left_out_or_refused():
    X = np.random.default_rng(0).standard_normal((60, 2))
    rare = np.arange(60) < 2
    assert 150 < len(fsdr.bootstrap(fsdr.FC(1), X, rare, n_resamples=200).bases) < 200
    with pytest.raises(ValueError, match="too few"):
        fsdr.bootstrap(fsdr.FC(1), X.reshape(12, 10)[:, :9], np.arange(12.0))


@pytest.mark.parametrize(
    ("curve", "dimension"),
    [
        ([0.1, 0.02, 0.2, 0.1, 0], 2),
        ([0.4, 0.02, 0.2, 0.1, 0], 2),
        ([0.01, 0.2, 0.15, 0.1, 0], 1),
        ([0.002, 0.01, 0.2, 0.1, 0], 2),
        ([0.3, 0.001, 0], 2),
        ([0], 1),
    ],
)
def test_the_valley_before_the_peak(curve, dimension):
    assert valley(np.array(curve), len(curve)) == dimension


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("search", "solver"), [("alternating", "exact"), ("grid", "exact"), ("alternating", "sketch")]
)
def test_tuning_finds_the_bandwidth_that_an_oscillating_link_needs(search, solver):
    X, y, basis = suite.sample("cosine", "normal", 0)
    start = fsdr.FC(solver=solver, n_frequencies=1024)
    grids = {"sigma_w2": [0.001, 0.3], "sigma_t2": [1e-4, 1]}
    result = fsdr.tune_bandwidths(start, X, y, search=search, n_resamples=10, **grids)
    assert result.best_params == {"sigma_w2": 0.3, "sigma_t2": 1, "n_components": 1}
    assert suite.error(result.best_estimator.components_, basis) < 0.2


def test_a_bandwidth_does_not_win_by_ignoring_y():
    # With sigma_t2 near 0, FC steadily finds the one predictor that is not normal.
    rng = np.random.default_rng(0)
    X = np.c_[rng.standard_normal((400, 4)), rng.random(400) < 0.5]
    y = X[:, 0] + rng.standard_normal(400)
    result = fsdr.tune_bandwidths(fsdr.FC(1, sigma_w2=1), X, y, sigma_w2=[1], sigma_t2=[1e-6])
    assert result.sigma_t2[result.variability.argmin()] == 1e-6
    assert result.best_params["sigma_t2"] == 1


@pytest.mark.sweep
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_results_repeat_on_any_threads_and_leave_the_estimator_alone(function, sample):
    estimator = fsdr.FC(2).fit(sample[0][:100], sample[1][:100])
    before = pickle.dumps(estimator)
    alone, together = (function(estimator, *sample, n_jobs=jobs) for jobs in (1, 2))
    assert pickle.dumps(alone) == pickle.dumps(together)
    assert pickle.dumps(estimator) == before
    assert "---" in str(alone)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_foreign_estimators_are_refused(function, sample):
    with pytest.raises(TypeError, match="FC"):
        function("pca", *sample)


@pytest.mark.parametrize("name", list(FUNCTIONS)[:-1])
def test_progress_reaches_its_total(name, sample):
    calls = []
    FUNCTIONS[name](fsdr.FC(2), *sample, progress=lambda *counts: calls.append(counts))
    assert calls[-1][0] == calls[-1][1] > 0


@pytest.mark.parametrize(
    ("function", "estimator", "options", "message"),
    [
        (fsdr.bootstrap, fsdr.FC(), {"n_resamples": 10**9}, "at most 100,000"),
        (fsdr.bootstrap, fsdr.FC(), {"confidence_level": 95}, "below 1"),
        (fsdr.bootstrap, fsdr.FC(10), {}, "rank"),
        (fsdr.tune_bandwidths, fsdr.SIR(), {}, "Only FC and FM"),
        (fsdr.tune_bandwidths, fsdr.FM(), {"sigma_t2": [1]}, "no sigma_t2"),
        (fsdr.tune_bandwidths, fsdr.FC(), {"sigma_w2": [0.1, -1]}, "positive"),
    ],
)
def test_refusals_name_the_cause(function, estimator, options, message, sample):
    with pytest.raises((TypeError, ValueError), match=message):
        function(estimator, *sample, **options)


@pytest.mark.sweep
@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_the_scale_of_sampling_weights_says_nothing(function, sample):
    weights = np.random.default_rng(0).lognormal(0, 0.5, 150)
    small, large = (function(fsdr.FC(2), *sample, sample_weight=weights * k) for k in (1e-3, 1e6))
    assert str(small) == str(large)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_too_few_groups_are_named(function, sample):
    with pytest.raises(ValueError, match="Too few groups.*holds 6"):
        function(fsdr.FC(2), *sample, groups=np.arange(150) % 6)


def test_a_row_measured_four_times_is_no_more_evidence(sample):
    X, y = sample
    groups = np.tile(np.arange(150), 4)
    again = X[groups] + 1e-7 * np.random.default_rng(0).standard_normal((600, 9)), y[groups]
    for function, read in (
        (partial(fsdr.bootstrap, n_resamples=20), lambda result: result.intervals),
        (fsdr.candidate_covariance, lambda result: result.standard_errors),
    ):
        once, repeated = function(fsdr.SIR(2), X, y), function(fsdr.SIR(2), *again, groups=groups)
        np.testing.assert_allclose(read(repeated), read(once), rtol=0.01, atol=1e-6)


@pytest.fixture(scope="module")
def with_factor():
    """x and a factor whose effects have the same variance, and an idle factor with a rare level."""
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    x, codes = rng.standard_normal(1500), rng.choice(3, 1500, p=[0.5, 0.25, 0.25])
    idle = rng.choice(list("uvw"), 1500, p=[0.6, 0.38, 0.02])
    frame = pd.DataFrame({"site": np.array(list("abc"))[codes], "x": 10 * x, "idle": idle})
    return frame, x + np.array([0, 2**0.5, -(2**0.5)])[codes] + rng.standard_normal(1500)


def test_a_factor_has_one_share_whichever_level_is_first(with_factor):
    frame, y = with_factor
    result = fsdr.bootstrap(fsdr.SIR(1), frame, y, n_resamples=50)
    assert result.feature_names == ("site", "x", "idle")
    np.testing.assert_allclose(result.shares, [0.5, 0.5, 0], atol=0.05)
    assert result.intervals[0, 0] < 0.5 < result.intervals[0, 1]
    components = fsdr.SIR(1).fit(frame, y).components_
    np.testing.assert_allclose(result.bases.mean(axis=0), components, atol=0.05)
    renamed = fsdr.bootstrap(fsdr.SIR(1), frame.replace({"a": "z", "w": "b"}), y, n_resamples=50)
    np.testing.assert_allclose(renamed.intervals, result.intervals, atol=1e-9)


def test_a_factor_is_tested_as_a_whole(with_factor):
    with pytest.warns(UserWarning, match="not elliptical"):
        site, idle = (
            fsdr.wald_test(fsdr.SIR(1), *with_factor, features=name, n_resamples=20)
            for name in ("site", 2)
        )
    assert (site.df, idle.df) == (2, 2) and site.null.endswith("involve site.")
    assert site.pvalue < 1e-6 < 0.05 < idle.pvalue


def test_only_the_dimensions_that_are_asked_for_are_refitted():
    X, y, _ = fsdr.datasets.make_ratio(200)
    for most, refits in (None, 1), (3, 3):
        totals = set()
        options = {
            "max_components": most,
            "progress": lambda _, total, seen=totals: seen.add(total),
        }
        result = fsdr.bootstrap(fsdr.FourierSDR(2), X, y, n_resamples=3, **options)
        assert totals == {3 * refits} and list(result.dimensions) == [1, 2, 3][: most or 2]
