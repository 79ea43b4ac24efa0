"""Factors of many levels, which stay codes and get a prior of their own."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr._data.reading.cells import read_cells
from fsdr._model.settings import settings

pd = pytest.importorskip("pandas")


def postcodes(n, levels, seed=0, size=0.5):
    """A frame, y and its mean. The noise's deviation is 0.5."""
    rng = np.random.default_rng(seed)
    X, code = pd.DataFrame(rng.normal(size=(n, 3))).add_prefix("x"), rng.integers(levels, size=n)
    mean = X["x0"].to_numpy() + size * rng.normal(size=levels)[code]
    return X.assign(postcode=[f"P{k}" for k in code]), mean + rng.normal(size=n) / 2, mean


def coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


def test_levels_are_shrunk_as_by_the_true_random_effects_model():
    X, y, mean = postcodes(6000, 600)
    model, old, new = fsdr.FourierRegressor().fit(X[:2400], y[:2400]), X[:2400], X[2400:]
    groups = (y[:2400] - old["x0"]).groupby(old["postcode"])
    best = new["x0"] + new["postcode"].map(groups.sum() / (groups.count() + 1)).fillna(0)
    errors = [np.mean((each - mean[2400:]) ** 2) for each in (model.predict(new), best)]
    assert model.n_components_ == 1 and errors[0] < 1.3 * errors[1]
    assert 0.87 < coverage(model, new, y[2400:]) < 0.93


@pytest.mark.slow
def test_an_idle_factor_costs_little_and_alone_has_no_direction():
    X, y, mean = postcodes(1500, 300, size=0)
    assert np.mean((fsdr.FourierRegressor().fit(X, y).predict(X) - mean) ** 2) < 0.01
    samples = (postcodes(300, 60, seed, size=0) for seed in range(20))
    assert sum(fsdr.FourierSDR().fit(X[["postcode"]], y).n_components_ for X, y, _ in samples) <= 3


def test_the_dummies_of_many_rare_levels_give_no_direction_in_noise():
    found = 0
    for rng in map(np.random.default_rng, range(12)):
        X = np.column_stack([rng.normal(size=(1000, 2)), np.eye(100)[rng.integers(100, size=1000)]])
        found += fsdr.FourierSDR().fit(X, rng.normal(size=1000)).n_components_ > 0
    assert found <= 2


def test_a_direction_of_uncommon_levels_alone_is_found():
    X, y, mean = postcodes(2000, 150, size=1)
    effect = mean - X["x0"]
    assert (
        abs(np.corrcoef(fsdr.FourierSDR().fit_transform(X[["postcode"]], y).T, effect)[0, 1]) > 0.9
    )
    model = fsdr.FourierSDR().fit(X, y - effect / 2 - X["x0"] + 2 * X["x1"] ** 2)
    assert model.n_components_ == 2
    assert np.square(np.corrcoef(model.transform(X).T, effect)[2, :2]).sum() > 0.8


def test_every_level_is_described_as_its_dummy_would_be():
    X, y, _ = postcodes(1500, 120)
    model, dummies = fsdr.FourierSDR().fit(X, y), pd.get_dummies(X, prefix_sep="=")
    dummies = dummies[list(model.encoded_feature_names_)].to_numpy(float)
    projected = model.transform(X)
    assert_allclose(projected, (dummies - model.mean_) @ model.components_.T, atol=1e-12)
    assert_allclose([model.mean_, model.scale_], [dummies.mean(0), dummies.std(0)], atol=1e-12)
    assert_allclose(model.correlations_[0], np.corrcoef(projected.T, dummies.T)[0, 1:], atol=1e-9)


def test_thousands_of_levels_take_little_memory_and_are_all_kept():
    X, y, _ = postcodes(12_000, 3000)
    tracemalloc.start()
    model = fsdr.FourierSDR(1).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 48e6  # the dummies alone would take 260 MB
    assert len(model.encoded_feature_names_) == 4 + (X["postcode"].value_counts() > 1).sum()


@pytest.mark.slow
def test_two_factors_of_over_a_thousand_levels_are_read_as_a_sparse_table():
    (X, y, mean), (other, *_) = postcodes(8000, 1100), postcodes(8000, 1100, seed=1)
    X = X.assign(shop=other["postcode"], x1=X["x1"].mask(X["x2"] > 1))
    assert np.corrcoef(fsdr.FourierSDR(1).fit_transform(X, y).T, mean)[0, 1] > 0.96


@pytest.mark.parametrize("method", [fsdr.FourierRegressor, fsdr.SIR])
def test_nothing_is_stored_of_a_level_of_one_row(method):
    X, y, _ = postcodes(600, 5)
    X.loc[:299, "postcode"], y[:300] = [f"Name{k}" for k in range(300)], y[:300] + 3
    model = method(1).fit(X, y)
    stored, code = pickle.dumps(model), read_cells(np.array(["Name7"], object))[0]
    assert b"Name" not in stored and code.tobytes() not in stored
    seen, unseen, usual = (model.transform(X[:1].assign(postcode=p)) for p in ("Name7", "?", "P1"))
    assert_array_equal(seen, unseen)
    assert abs(seen - usual) > model.transform(X).std()  # a new level is like the other rare ones


@pytest.mark.slow
def test_past_the_sample_any_source_gives_the_fit_and_honest_intervals(monkeypatch):
    for name in "held_rows", "sample_rows", "most_rows_for_levels":
        monkeypatch.setitem(vars(settings), name, 2000)
    X, y, _ = postcodes(10_000, 1000)
    model = fsdr.FourierRegressor().fit(X[:6000], y[:6000])
    assert 0.87 < coverage(model, X[6000:], y[6000:]) < 0.93
    pieces = [slice(k, k + 750) for k in range(0, 6000, 750)]
    chunked = fsdr.FourierRegressor().fit_chunks(lambda: ((X[each], y[each]) for each in pieces))
    assert_allclose(chunked.predict(X), model.predict(X), atol=1e-7)


def test_intervals_allow_for_a_new_group_that_is_also_a_level():
    (X, y, _), (new, later, _) = (postcodes(1500, 150, seed, size=1) for seed in (0, 1))
    model = fsdr.FourierRegressor().fit(X, y, groups=X["postcode"])
    assert 0.84 < coverage(model, new.assign(postcode="opened later"), later) < 0.96


def test_the_order_of_the_rows_and_the_names_of_uncommon_levels_do_not_matter():
    X, y, _ = postcodes(1200, 100)
    rows, expected = (
        np.random.default_rng(0).permutation(1200),
        fsdr.FourierSDR().fit_transform(X, y),
    )
    assert_allclose(fsdr.FourierSDR().fit(X.iloc[rows], y[rows]).transform(X), expected, atol=1e-8)
    renamed = X.assign(postcode=X["postcode"].str[::-1])
    assert_allclose(fsdr.FourierSDR().fit_transform(renamed, y), expected, atol=1e-4)
