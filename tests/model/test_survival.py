"""FourierSDR on censored times, against known subspaces and a literal Cox fit."""

import numpy as np
import pytest
from scipy import optimize, stats

import fsdr
from benchmarks.models import suite, survival_suite
from fsdr import FourierSDR

SLOPE = np.array([0.7, 0.7, 0, 0, 0, 0])


def distance(first, second):
    return fsdr.subspace_distance(first, second, metric="sine")


def cohort(n=500, seed=0, follow_up=1.0):
    """Proportional hazards along SLOPE. Column 2 drives the censoring and nothing else."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 6))
    failure = rng.exponential(np.exp(-X @ SLOPE))
    end = follow_up * np.exp(0.5 * X[:, 2]) * rng.uniform(0.5, 1.5, n)
    return X, np.minimum(failure, end), failure <= end


def cox(X, time, event):
    """The slopes that maximise Cox's partial likelihood, with Breslow's rule for ties."""
    at_risk = 1.0 * (time >= time[event, None])

    def loss(slope):
        risk = np.exp(X @ slope)
        totals = at_risk @ risk
        gradient = (risk * (at_risk.T @ (1 / totals)) - event) @ X
        return np.log(totals).sum() - (X[event] @ slope).sum(), gradient

    return optimize.minimize(loss, np.zeros(X.shape[1]), jac=True).x


def test_the_subspaces_and_dimensions_of_the_suite_are_found():
    errors, is_right = [], []
    for model in survival_suite.MODELS:
        for design in survival_suite.DESIGNS:
            X, y, truth = survival_suite.sample(model, design, 0)
            y = fsdr.censored(*y.T)
            errors.append(suite.error(FourierSDR(len(truth)).fit(X, y).components_, truth))
            is_right.append(FourierSDR().fit(X, y).n_components_ == len(truth))
    assert stats.gmean(errors) < 0.16  # the best peer in each cell averages 0.18
    assert max(errors) < 0.45
    assert sum(is_right) >= 9


@pytest.mark.sweep
@pytest.mark.parametrize("kind", ["exact times", "tied times", "80% censored"])
def test_proportional_hazards_give_the_direction_of_a_cox_fit(kind):
    dimensions, distances = [], []
    for seed in range(6):
        X, time, event = cohort(seed=seed, follow_up=0.14 if kind == "80% censored" else 1)
        if kind == "tied times":
            time = np.ceil(4 * time)
        if kind == "80% censored":
            assert event.mean() == pytest.approx(0.2, abs=0.06)
        fitted = FourierSDR().fit(X, fsdr.censored(time, event))
        ours, plain = fitted.components_[0], cox(X, time, event)
        dimensions.append(fitted.n_components_)
        distances.append([distance(ours, SLOPE), distance(plain, SLOPE), distance(ours, plain)])
    error, cox_error, apart = np.mean(distances, axis=0)
    assert dimensions.count(1) >= 5
    assert error < 1.15 * cox_error
    assert apart < cox_error


def test_whole_weights_give_the_fit_of_repeated_patients():
    X, time, event = cohort(300)
    y, w = fsdr.censored(time, event), np.random.default_rng(1).integers(4, size=300)
    weighted = FourierSDR(1).fit(X, y, w)
    assert distance(weighted, FourierSDR(1).fit(X.repeat(w, axis=0), y.repeat(w))) < 1e-6
    assert distance(weighted, FourierSDR(1).fit(X, y)) > 0.01


@pytest.mark.sweep
@pytest.mark.parametrize("n", [600, 20_000])
@pytest.mark.parametrize("source", ["chunks", "dask"])
def test_every_source_gives_the_fit_in_memory(source, n):
    X, time, event = cohort(n)
    y = fsdr.censored(time, event)
    if source == "dask":
        da = pytest.importorskip("dask.array")
        lazy_X, lazy_time, lazy_event = (da.from_array(each, n // 3) for each in (X, time, event))
        fitted = FourierSDR().fit(lazy_X, fsdr.censored(lazy_time, lazy_event))
    else:
        fitted = FourierSDR().fit_chunks(lambda: zip(np.split(X, 5), np.split(y, 5), strict=True))
    assert fitted.n_components_ == 1
    assert distance(fitted, FourierSDR().fit(X, y)) < 1e-6
    assert distance(fitted, SLOPE) < 5 / np.sqrt(n)


def test_elimination_keeps_the_predictors_of_failure():
    X, time, event = cohort()
    result = fsdr.select_features(FourierSDR(), X, fsdr.censored(time, event), alpha=0.01)
    assert result.selected == ("x0", "x1")


def test_bootstrap_intervals_hold_the_true_shares():
    X, time, event = cohort()
    y = fsdr.censored(time, event)
    low, high = fsdr.bootstrap(FourierSDR(1), X, y, n_resamples=100, max_components=1).intervals.T
    assert (low[:2] > 0.25).all() and (low[:2] < 0.5).all()
    assert (high[:2] > 0.5).all() and (high[:2] < 0.75).all()
    assert high[2:].max() < 0.08


@pytest.mark.parametrize("limits", [(0, None), (None, 0.5), (-1, 1)], ids=str)
def test_a_detection_limit_adds_no_direction(limits):
    dimensions = []
    for rng in map(np.random.default_rng, range(6)):
        X = rng.normal(size=(500, 6))
        fitted = FourierSDR().fit(X, np.clip(X @ SLOPE + 0.5 * rng.normal(size=500), *limits))
        dimensions.append(fitted.n_components_)
        assert distance(fitted.components_[0], SLOPE) < 0.13
    assert dimensions.count(1) >= 5


@pytest.mark.slow
def test_a_wide_clustered_frame_with_gaps_and_a_category():
    pd, rng = pytest.importorskip("pandas"), np.random.default_rng(0)
    n, p = 300, 400
    genes, stage, clinic = rng.normal(size=(n, p)), rng.integers(3, size=n), np.arange(n) % 60
    risk = genes[:, 0] - genes[:, 1] + stage
    failure = rng.exponential(np.exp(1 - risk - 0.3 * rng.normal(size=60)[clinic]))
    end = rng.exponential(4, n)
    genes[rng.random((n, p)) < 0.03] = np.nan
    frame = pd.DataFrame(genes).add_prefix("gene")
    frame["stage"] = pd.Categorical.from_codes(stage, ["early", "middle", "late"])
    y, groups = fsdr.censored(np.minimum(failure, end), failure <= end), pd.Series(clinic).map(str)
    fitted = FourierSDR().fit(frame, y, groups=groups)
    assert fitted.n_components_ == 1
    assert abs(np.corrcoef(np.asarray(fitted.transform(frame))[:, 0], risk)[0, 1]) > 0.9
    assert "gene0" in str(fitted.summary())
    selection = fsdr.select_features(FourierSDR(), frame, y, groups=groups)
    assert selection.selected == ("gene0", "gene1", "stage")
