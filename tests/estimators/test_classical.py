"""SIR, SAVE, DR, PHD and IHT against R's dr, literal formulas and known subspaces."""

import tracemalloc

import numpy as np
import pytest

import fsdr
from fsdr._candidates import slicing

SLICED = [fsdr.SIR, fsdr.SAVE, fsdr.DR]
ALL = [*SLICED, fsdr.PHD, fsdr.IHT]


def whiten(X):
    values, vectors = np.linalg.eigh(np.cov(X.T, ddof=0))
    return (X - X.mean(0)) @ vectors / np.sqrt(values)


def spectrum(matrix):
    return np.linalg.eigvalsh(matrix)[::-1]


@pytest.mark.parametrize(
    ("name", "estimator"),
    [
        ("SIR", fsdr.SIR(2, n_slices=6)),
        ("SAVE", fsdr.SAVE(2, n_slices=6)),
        ("PHD-y", fsdr.PHD(2)),
        ("PHD-r", fsdr.PHD(2, residuals=True)),
    ],
)
def test_matches_r(name, estimator, golden_sample, expected):
    model, figures = estimator.fit(*golden_sample), expected["sample"][name]
    np.testing.assert_allclose(model.eigenvalues_, figures["eigenvalues"], rtol=1e-9)
    directions = np.array(figures["directions"])[:2]
    signs = np.sign((directions * model.components_).sum(1))[:, None]
    np.testing.assert_allclose(model.components_, signs * directions, atol=1e-9)


def test_dr_is_the_mean_square_of_its_pair_differences(golden_sample):
    X, y = golden_sample
    Z, slices = whiten(X), y.argsort().reshape(6, -1)
    total = 0
    for first in slices:
        for second in slices:
            gaps = (Z[first, None] - Z[second]).reshape(-1, 5)
            excess = 2 * np.eye(5) - gaps.T @ gaps / len(gaps)
            total += excess @ excess / 36
    np.testing.assert_allclose(fsdr.DR(n_slices=6).fit(X, y).eigenvalues_, spectrum(total))


def test_iht_spans_the_normalised_iterates(golden_sample):
    X, y = golden_sample
    Z, r = whiten(X), y - y.mean()
    iterates = np.array([np.linalg.matrix_power((Z.T * r) @ Z, k) @ (r @ Z) for k in range(5)])
    iterates /= np.linalg.norm(iterates, axis=1, keepdims=True)
    found = fsdr.IHT().fit(X, y).eigenvalues_
    np.testing.assert_allclose(found, spectrum(iterates.T @ iterates), atol=1e-12)


def test_binary_save_lies_in_the_span_of_the_moment_differences():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.4
    X = rng.standard_normal((4000, 5))
    X[y] = X[y] * [1, 2, 1, 1, 1] + [1.5, 0, 0, 0, 0]
    assert fsdr.subspace_distance(fsdr.SAVE(2).fit(X, y), np.eye(5)[:2]) < 0.01
    fisher = np.linalg.solve(np.cov(X.T), X[y].mean(0) - X[~y].mean(0))
    assert fsdr.subspace_distance(fsdr.SIR(1).fit(X, y), fisher) < 1e-12


@pytest.mark.parametrize("method", ALL)
def test_integer_weights_equal_repeated_rows(method, golden_sample):
    X, y = golden_sample
    counts = np.random.default_rng(1).integers(0, 4, len(y))
    weighted = method(2).fit(X, y, counts)
    repeated = method(2).fit(X.repeat(counts, axis=0), y.repeat(counts))
    np.testing.assert_allclose(weighted.components_, repeated.components_, atol=1e-9)
    np.testing.assert_allclose(weighted.eigenvalues_, repeated.eigenvalues_, atol=1e-9)


@pytest.mark.parametrize("method", ALL)
def test_units_row_order_and_redundant_columns_do_not_matter(method, golden_sample):
    X, y = golden_sample
    y, order = y.round(), np.random.default_rng(2).permutation(len(y))
    odd = np.c_[X * [1e-8, 1, 1e8, 3, 1] + [0, 1e4, 0, 0, 0], X[:, 3] + X[:, 4], np.ones(len(X))]
    found = method(2).fit(odd[order], 1e30 * y[order]).transform(odd)
    assert fsdr.subspace_distance(found.T, method(2).fit(X, y).transform(X).T) < 1e-12


@pytest.mark.parametrize("method", ALL)
def test_two_labels_equal_their_indicator(method, golden_sample):
    X, y = golden_sample
    above = y > np.quantile(y, 0.7)
    named = method(1).fit(X, np.where(above, "yes", "no"))
    np.testing.assert_allclose(
        named.eigenvalues_, method(1).fit(X, above * 1.0).eigenvalues_, atol=1e-12
    )


@pytest.mark.parametrize("seed", range(20))
def test_slices_keep_ties_together_and_are_large_enough(seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(40, 200), rng.integers(2, 6)
    y = np.maximum(rng.normal(size=n), rng.normal() / 2).round(rng.integers(3))
    for method, least in ((fsdr.SIR, 2), (fsdr.SAVE, p + 1)):
        estimator = method(n_slices=int(rng.integers(2, 150)))
        data = estimator.survey(fsdr._data.Table(rng.normal(size=(n, p)), y))
        slices = estimator._slices(data).of(data.whole)[y.argsort()]
        assert 2 <= slices.max() + 1 <= estimator.n_slices
        assert np.bincount(slices).min() >= least
        assert (np.diff(slices) >= 0).all()
        assert not np.diff(slices)[np.diff(np.sort(y)) == 0].any()


def test_a_rare_outcome_keeps_its_slice_and_a_lone_one_is_refused(golden_sample):
    X, _ = golden_sample
    assert fsdr.SAVE().fit(X, np.arange(120.0) // 117).n_slices_ == 2
    with pytest.raises(ValueError, match="two slices"):
        fsdr.SIR().fit(X, np.arange(120.0) // 119)


def test_edges_from_a_sample_barely_change_the_fit(monkeypatch):
    X, y, basis = fsdr.datasets.make_heteroscedastic(100_000)
    exact = fsdr.SIR(2).fit(X, y)
    monkeypatch.setattr(slicing, "EXACT_ROWS", 1000)
    moved = fsdr.subspace_distance(fsdr.SIR(2).fit(X, y), exact, metric="sine")
    assert 0 < moved < fsdr.subspace_distance(exact, basis, metric="sine") / 3


@pytest.mark.parametrize("method", SLICED)
def test_several_response_columns_are_sliced_jointly(method):
    rng = np.random.default_rng(3)
    X = rng.standard_normal((3000, 6))
    model = method(2).fit(X, X[:, :2] + 0.3 * rng.standard_normal((3000, 2)))
    assert model.n_slices_ == 9
    assert fsdr.subspace_distance(model, np.eye(6)[:2]) < 0.01


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (fsdr.PHD(), np.arange(240.0).reshape(120, 2), "one response column"),
        (fsdr.IHT(), np.array(list("abc") * 40), "two classes"),
        (fsdr.SIR(), np.arange(840.0).reshape(120, 7), "at most 6"),
        (fsdr.SIR(n_slices=1), np.arange(120.0), "n_slices"),
        (fsdr.DR(6), np.arange(120.0), "rank"),
        (fsdr.PHD(residuals="yes"), np.arange(120.0), "residuals"),
    ],
)
def test_refusals_name_the_cause(estimator, y, message, golden_sample):
    with pytest.raises((TypeError, ValueError), match=message):
        estimator.fit(golden_sample[0], y)


@pytest.mark.parametrize("method", [*SLICED, fsdr.PHD])
def test_only_directions_without_signal_are_weak(method):
    rng = np.random.default_rng(4)
    X = rng.standard_normal((2000, 8))
    y = (X[:, 0] + 1) ** 2 + 0.2 * rng.standard_normal(2000)
    assert method(3).fit(X, y).weak_components_ == (1, 2)
    assert method(1).fit(X, rng.permutation(y)).weak_components_ == (0,)


@pytest.mark.parametrize("method", [fsdr.SAVE, fsdr.DR])
def test_many_classes_are_gathered_a_few_at_a_time(method, monkeypatch):
    X = np.random.default_rng(0).standard_normal((1200, 40))
    model, classes = method(1, response="labels", n_jobs=1), np.arange(1200) % 401
    expected = model.fit(X, classes).eigenvalues_
    monkeypatch.setattr(slicing, "PASS_CELLS", 7 * 40**2)
    tracemalloc.start()
    found = model.fit(X, classes).eigenvalues_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert peak < 401 * 40**2 * 8 / 2
