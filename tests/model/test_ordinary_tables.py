"""FourierSDR on the tables that most people have: few rows, dummies, rare events, codes, gaps."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fsdr
from fsdr import FourierSDR
from fsdr._core import threads


def distance(first, second):
    return fsdr.subspace_distance(first, second, metric="sine")


def least_squares(X, y):
    return np.linalg.lstsq(np.c_[np.ones(len(X)), X], y, rcond=None)[0][1:]


def generators(count):
    return map(np.random.default_rng, range(count))


def test_a_planted_line_is_recovered_as_well_as_by_least_squares():
    errors = []
    for rng in map(np.random.default_rng, range(10)):
        X, truth = rng.normal(size=(300, 10)), rng.normal(size=10)
        y = X @ truth + 2 * rng.normal(size=300)
        errors.append(
            [distance(fit, truth) for fit in (FourierSDR().fit(X, y), least_squares(X, y))]
        )
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 1.1 * theirs


@pytest.mark.parametrize(("n", "p"), [(60, 15), (100, 25), (200, 50), (750, 150)])
def test_a_line_in_few_rows_a_column_has_one_direction(n, p):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, p))
    y = X.sum(axis=1) + rng.normal(size=n)
    fitted = FourierSDR().fit(X, y)
    assert fitted.n_components_ == 1
    assert distance(fitted, np.ones(p)) < 1.25 * distance(least_squares(X, y), np.ones(p))


def test_ten_rows_show_a_tight_line():
    for rng in generators(5):
        X = rng.uniform(-1, 1, (10, 2))
        fitted = FourierSDR().fit(X, X.sum(axis=1) + 0.05 * rng.normal(size=10))
        assert fitted.n_components_ == 1
        assert distance(fitted, [1, 1]) < 0.1


@pytest.mark.parametrize("kind", ["flags", "one-hot"])
def test_dummies_get_the_loadings_of_least_squares(kind):
    rng, slope = np.random.default_rng(3), np.r_[2, 2, -2, 1, np.zeros(6)]
    if kind == "flags":
        X = rng.random((2000, 10)) < 0.1
    else:
        X = np.eye(6)[rng.integers(6, size=(2000, 2))][:, :, 1:].reshape(2000, 10)
    y = X @ slope + rng.normal(size=2000)
    fitted = FourierSDR().fit(X, y)
    assert fitted.n_components_ == 1
    assert distance(fitted, slope) < 1.25 * distance(least_squares(X, y), slope)


def test_one_common_row_does_not_flatten_the_loadings():
    rng = np.random.default_rng(1)
    X = rng.gamma(2, size=(5000, 6))
    X[rng.random(5000) < 0.45] = 0
    fitted = FourierSDR().fit(X, X[:, 0] + 0.3 * X[:, 1] + rng.logistic(size=5000) > 3)
    assert fitted.n_components_ == 1
    assert distance(fitted, [1, 0.3, 0, 0, 0, 0]) < 0.12


def test_a_response_that_equals_its_one_discrete_predictor_has_a_direction():
    X = np.random.default_rng(1).integers(1, 7, (1000, 1))
    assert FourierSDR().fit(X, X[:, 0]).n_components_ == 1


def test_a_near_copy_of_a_rare_dummy_leaves_the_index_alone():
    rng = np.random.default_rng(1)
    flags = 1.0 * (rng.random((250, 4)) < [0.5, 0.5, 0.01, 0.01])
    X = np.c_[flags, flags[:, 2] + 1e-6 * rng.normal(size=250)]
    index = FourierSDR().fit_transform(X, X[:, 0] + rng.normal(size=250))
    assert index.shape == (250, 1)
    assert abs(np.corrcoef(index[:, 0], X[:, 0])[0, 1]) > 0.9


def test_rare_large_claims_count_towards_the_mean():
    rng, n = np.random.default_rng(0), 50_000
    X = rng.normal(size=(n, 6))
    y = X[:, 0] + rng.normal(size=n) + 1000 * (rng.random(n) < 0.006 * np.exp(X[:, 1]))
    # The mean is x0 + 6 exp(x1), whose average slope along x1 is about 10.
    assert distance(FourierSDR(subspace="mean").fit(X, y).components_[0], [1, 10, 0, 0, 0, 0]) < 0.2


@pytest.mark.slow
def test_a_faint_line_that_only_all_the_rows_show_is_found():
    rng, n = np.random.default_rng(2), 200_000
    X = rng.normal(size=(n, 6))
    X[:, 1] = 0.7 * X[:, 0] + 0.71 * X[:, 1]
    y = 0.025 * X[:, 0] + rng.normal(size=n)
    for fitted in (
        FourierSDR().fit(X, y),
        FourierSDR().fit_chunks(lambda: zip(np.split(X, 8), np.split(y, 8), strict=True)),
    ):
        assert fitted.n_components_ == 1
        assert abs(np.corrcoef(fitted.transform(X)[:, 0], X[:, 0])[0, 1]) > 0.93


@pytest.mark.slow
def test_a_strong_dummy_on_fifteen_rows_of_a_long_table_is_found():
    rng, n = np.random.default_rng(0), 150_000
    X = rng.normal(size=(n, 4))
    X[:, 3] = np.arange(n) < 15
    fitted = FourierSDR().fit(X, 10 * X[:, 3] + rng.normal(size=n))
    assert fitted.n_components_ == 1
    assert abs(np.corrcoef(fitted.transform(X)[:, 0], X[:, 3])[0, 1]) > 0.95


def test_two_hundred_classes_in_a_plane_have_two_directions():
    rng, y = np.random.default_rng(1), np.arange(2000) % 200
    X = rng.normal(size=(2000, 10))
    X[:, :2] += 2 * rng.normal(size=(200, 2))[y]
    fitted = FourierSDR(response="labels").fit(X, y)
    assert fitted.n_components_ == 2
    assert distance(fitted, np.eye(10)[:2]) < 0.15


@pytest.mark.parametrize("noise", [1e-2, 1e-4])
def test_the_steps_converge_on_a_nearly_noiseless_curve(noise):
    rng, slope = np.random.default_rng(0), np.arange(1, 11) / 20
    X = rng.normal(size=(2000, 10))
    fitted = FourierSDR().fit(X, np.exp(X @ slope) + noise * rng.normal(size=2000))
    assert fitted.converged_
    assert fitted.n_components_ == 1
    assert distance(fitted, slope) < 0.005


def test_the_steps_converge_on_classes_that_follow_many_dummies():
    rng, n = np.random.default_rng(0), 2000
    shares = 0.7 ** np.arange(12)
    levels = np.eye(12)[rng.choice(12, n, p=shares / shares.sum())][:, 1:]
    X = np.c_[rng.lognormal(size=(n, 2)), levels, rng.random((n, 6)) < 0.05]
    index = X @ rng.normal(0, 2, X.shape[1])
    latent = index + rng.logistic(size=n)
    y = np.array(list("abcd"))[np.digitize(latent, np.quantile(latent, [0.5, 0.8, 0.94]))]
    fitted = FourierSDR().fit(X, y)
    assert fitted.converged_
    assert abs(np.corrcoef(fitted.transform(X)[:, 0], index)[0, 1]) > 0.98


@pytest.mark.parametrize("share", [0.019, 0.05, 0.3])
def test_a_code_for_a_missing_value_is_discounted_and_named(share):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 5))
    y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=1000)
    coded = np.flatnonzero(rng.random(1000) < share)
    X[coded, 0] = -999
    fitted = FourierSDR().fit(X, y)
    assert fitted.n_components_ == 1
    assert distance(fitted, [1, 1, 0, 0, 0]) < 0.07
    assert fitted.outlying_rows_.tolist() == coded[:100].tolist()


@pytest.mark.slow
def test_five_hundred_responses_fit_in_little_memory():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 50))
    y = X[:, :2] @ rng.normal(size=(2, 500)) + rng.normal(size=(2000, 500))
    tracemalloc.start()
    try:
        fitted, peak = FourierSDR().fit(X, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 16 * y.nbytes
    assert fitted.n_components_ == 2
    assert distance(fitted, np.eye(50)[:2]) < 0.05


def correlated(rng, n):
    return 0.85 * rng.normal(size=(n, 6)) + 0.5 * rng.normal(size=(n, 1))


@pytest.mark.sweep
@pytest.mark.parametrize("link", [np.positive, np.square], ids=["line", "square"])
@pytest.mark.parametrize("follows_a_column", [False, True])
def test_gaps_in_an_active_column_add_no_direction_and_little_error(link, follows_a_column):
    truth, dimensions, errors = [1, 1, 0, 0, 0, 0], [], []
    for rng in generators(8):
        X = correlated(rng, 500)
        y = link(X @ truth) + 0.5 * rng.normal(size=500)
        is_gap = rng.random(500) < (1 / (1 + np.exp(1 - X[:, 2])) if follows_a_column else 0.3)
        X[is_gap, 0] = np.nan
        fitted, complete = FourierSDR().fit(X, y), FourierSDR(1).fit(X[~is_gap], y[~is_gap])
        dimensions.append(fitted.n_components_)
        errors.append([distance(each.components_[0], truth) for each in (fitted, complete)])
    assert dimensions.count(1) >= 7
    with_gaps, on_complete_rows = np.mean(errors, axis=0)
    assert with_gaps < 1.25 * on_complete_rows


def test_a_table_without_one_complete_row_gives_the_direction():
    for rng in generators(3):
        X = correlated(rng, 500)
        y = X[:, 0] + X[:, 1] + 0.5 * rng.normal(size=500)
        X[np.arange(500), rng.integers(6, size=500)] = np.nan
        fitted = FourierSDR().fit(X, y)
        assert fitted.n_components_ == 1
        assert distance(fitted, [1, 1, 0, 0, 0, 0]) < 0.12
        assert np.isfinite(fitted.transform(X)).all()


def test_one_thread_and_two_give_the_same_fit(monkeypatch):
    # Two threads even where the machine or the environment allows one.
    monkeypatch.setattr(threads.cores, "count", lambda: 2)
    monkeypatch.setattr(threads, "_library_limit", lambda: 2)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 20))
    y = X[:, 0] * (X[:, 0] + X[:, 1] + 1) + 0.5 * rng.normal(size=6000)
    alone, together = (FourierSDR(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    assert distance(alone, np.eye(20)[:2]) < 0.05
    assert_allclose(together.components_, alone.components_, atol=1e-8)
