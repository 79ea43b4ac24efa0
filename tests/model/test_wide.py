"""Tables with more columns than rows, and sparse matrices."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from benchmarks.index_model import rules
from benchmarks.models import rule_cases

F = fsdr.FourierSDR
ACTIVE = [3, 170, 333, 599]


def regression(n=150, p=600, seed=0):
    """X, the index of four scattered columns, noise and the basis."""
    rng = np.random.default_rng(seed)
    X, basis = rng.standard_normal((n, p)), np.zeros((1, p))
    basis[0, ACTIVE] = 0.5, -0.5, 0.5, 0.5
    return X, X @ basis[0], rng.standard_normal(n), basis


def spectra(n, seed=0):
    """Mixtures of six broad peaks, and the amount of one that overlaps the others."""
    rng = np.random.default_rng(seed)
    peaks = np.exp(-np.square(np.linspace(0, 5, 400) - np.arange(6)[:, None]))
    amounts = rng.standard_normal((n, 6))
    return amounts @ peaks + rng.standard_normal((n, 400)), amounts[:, 2]


def error(model, basis):
    return fsdr.subspace_distance(model, basis, metric="sine")


def ridge(X, y, penalty):
    X = X - X.mean(axis=0)
    return X.T @ np.linalg.solve(X @ X.T + penalty * np.eye(len(X)), y - y.mean())


def censored(u, e):
    return fsdr.censored(np.minimum(np.exp(u + e / 3), 2), np.exp(u + e / 3) < 2)


@pytest.mark.parametrize(
    ("link", "limit"),
    [
        (lambda u, e: u + e / 3, 0.1),
        (lambda u, e: u * u + e / 5, 0.1),
        (lambda u, e: u + e / 5 > 0, 0.25),
        (censored, 0.1),
    ],
    ids=["linear", "symmetric", "classes", "censored"],
)
def test_a_few_active_columns_are_found(link, limit):
    X, u, e, basis = regression(300)
    model = F().fit(X, link(u, e))
    assert model.n_components_ == 1 and error(model, basis) < limit


def test_a_link_that_oscillates_in_one_column():
    X, _, e, _ = regression(300)
    assert F().fit(X, np.sin(4 * X[:, 170]) + e / 5).components_[0, 170] > 0.99


def test_a_second_direction_and_its_description():
    X, u, e, basis = regression(300)
    y = u + (X[:, 7] + X[:, 400]) ** 2 / 3 + e / 5
    model = F().fit(10 + 3 * X, y)
    assert error(model, np.vstack([basis, np.isin(np.arange(600), [7, 400])])) < 0.1
    assert_allclose(model.correlations_, np.corrcoef(model.transform(X).T, X.T)[:2, 2:], atol=1e-9)
    assert_allclose(model.mean_, 10 + 3 * X.mean(axis=0))
    printed = str(model.summary())
    assert all(f"x{j} " in printed for j in ACTIVE) and printed.count("\n") < 40
    assert len(model.summary().loadings.T) == 600


@pytest.mark.sweep
@pytest.mark.parametrize("p", [45, 55, 140, 160, 300])
def test_faint_loadings_on_every_column_match_the_best_ridge(p):
    rng = np.random.default_rng(p)
    X, coef = rng.standard_normal((150, p)), rng.standard_normal((1, p)) / p**0.5
    y = X @ coef[0] + rng.standard_normal(150) / 2
    assert error(F(1).fit(X, y), coef) < 1.1 * error(ridge(X, y, p / 4)[None], coef)


def test_spectra_are_predicted_as_by_the_best_ridge_with_honest_intervals():
    (X, y), (new, truth) = spectra(80), spectra(2000, seed=1)
    model = pickle.loads(pickle.dumps(fsdr.FourierRegressor().fit(X + 5, y)))
    best = min(np.var(truth - new @ ridge(X, y, penalty)) for penalty in 2.0 ** np.arange(12))
    assert np.mean(np.square(truth - model.predict(new + 5))) < 1.25 * best
    low, high = model.predict_interval(new + 5, level=0.9).T
    assert 0.83 < np.mean((low < truth) & (truth < high)) < 0.97


def test_classes_that_one_index_puts_in_order_still_get_their_plane():
    rng = np.random.default_rng(0)
    means, y = rng.standard_normal((2, 1000)) / 4, np.arange(48) % 3
    X = np.array([[-2, 0], [0, 1], [2, 0]])[y] @ means + rng.standard_normal((48, 1000))
    assert fsdr.FourierClassifier().fit(X, y).n_components_ == 2


@pytest.mark.filterwarnings("ignore:The fit found no")
def test_noise_has_dimension_zero_and_no_significant_column():
    X, y = np.exp(spectra(60)[0]), np.random.default_rng(0).exponential(size=(20, 60))
    assert (
        sum(F().fit(X, each if k % 2 else each > 1).n_components_ for k, each in enumerate(y)) <= 2
    )
    assert fsdr.feature_tests(F(1), X, y[0]).adjusted_pvalue.min() == 1
    assert not fsdr.select_features(F(), X, y[0]).support.any()
    assert_allclose(fsdr.FourierRegressor().fit(X, y[0]).predict(X), y[0].mean(), rtol=0.1)


def test_groups_are_the_units():
    found, groups = [], np.arange(160) // 4
    for seed in range(6):
        X, _, e, _ = regression(200, seed=seed)
        X, shared = X[groups] + X[40:] / 3, e[groups] + e[40:] / 3
        found.append(F().fit(X, shared, groups=groups).n_components_)
    assert sum(found) <= 1 and F(row_order="independent").fit(X, shared).n_components_
    model = F().fit(X, 3 * X[:, 3] + shared, groups=groups)
    assert model.n_components_ == 1 and model.components_[0, 3] > 0.9


def test_weights_are_repeated_rows_in_any_order_and_units():
    X, u, e, _ = regression(120)
    y, rng = u + e / 3, np.random.default_rng(0)
    counts, units = rng.integers(0, 4, 120), rng.uniform(0.1, 10, 600)
    rows = rng.permutation(np.arange(120).repeat(counts))
    weighted, repeated = F(1).fit(X, y, counts), F(1).fit(X[rows] * units, y[rows])
    assert_allclose(weighted.standardized_components_, repeated.standardized_components_, atol=1e-5)


def test_a_mistyped_cell_matters_only_in_a_column_that_does():
    X, u, e, basis = regression()
    X[np.arange(100), np.arange(400, 500)] = X[120, 170] = 1e6
    model = F().fit(X, u + e / 3)
    assert error(model, basis) < 0.15 and 120 in model.outlying_rows_
    assert len(model.outlying_rows_) <= 10
    assert_allclose(np.abs(model.standardized_components_[0, ACTIVE]), 0.5, atol=0.12)


def test_categories_and_gaps():
    pd = pytest.importorskip("pandas")
    X, u, e, _ = regression()
    X[np.random.default_rng(0).random(X.shape) < 0.01] = np.nan
    site = np.array(["north", "south", "west"])[np.random.default_rng(1).integers(3, size=150)]
    frame, y = pd.DataFrame(X).add_prefix("x").assign(site=site), u + 2 * (site == "west") + e / 3
    selected = fsdr.select_features(F(), frame, y).selected
    assert selected == (*(f"x{j}" for j in ACTIVE), "site")
    assert fsdr.FourierRegressor().fit(frame, y).score(frame, y) > 0.85


def test_feature_tests_share_the_level_among_all_columns():
    X, u, e, _ = regression()
    tests = fsdr.feature_tests(F(), X, u + e / 2, feature_groups={"pair": [3, 4]})
    assert np.array(tests.features)[tests.adjusted_pvalue < 0.05].tolist() == [
        "pair", "x170", "x333", "x599"
    ]  # fmt: skip
    first = tests.pvalue.argmin()
    assert tests.adjusted_pvalue[first] == pytest.approx(599 * tests.pvalue[first], abs=0)
    assert str(tests).count("\n") < 30


def test_near_copies_hide_each_other_and_selection_keeps_one():
    X, u, e, _ = regression()
    X[:, 4], X[:, 171] = X[:, 3] + X[:, 4] / 50, X[:, 170]
    tests = fsdr.feature_tests(F(), X, u + e / 2)
    assert_array_equal(np.flatnonzero(tests.adjusted_pvalue < 0.05), [170, 171, 333, 599])
    support = fsdr.select_features(F(), X, u + e / 2).support
    assert support[3] != support[4] and support.sum() == 5


@pytest.mark.sweep
@pytest.mark.parametrize("holder", ["memory map", "chunks", "dask", "sparse", "sparse chunks"])
def test_every_source_gives_the_fit_of_an_array(holder, tmp_path):
    X, _, e, basis = regression(200, 1100)
    X *= np.abs(X) > 1
    y = X @ basis[0] + e / 3
    expected, given = F(1).fit(X, y), X
    if holder == "memory map":
        np.save(tmp_path / "X.npy", X)
        given = np.load(tmp_path / "X.npy", mmap_mode="r")
    elif holder == "dask":
        given = pytest.importorskip("dask.array").from_array(X, (90, 600))
    elif "sparse" in holder:
        given = pytest.importorskip("scipy.sparse").csr_matrix(X)
    if "chunks" in holder:
        model = F(1).fit_chunks(lambda: ((given[k : k + 70], y[k : k + 70]) for k in (0, 70, 140)))
    else:
        model = F(1).fit(given, y)
    assert error(model, basis) < 0.15
    assert_allclose(np.asarray(model.transform(given)), expected.transform(X), atol=1e-5)


def test_chunks_must_keep_their_order():
    X, u, *_ = regression(60)
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="another order"):
        F().fit_chunks(lambda: ((X[k::6], u[k::6]) for k in rng.permutation(6)))


def peak_bytes(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.slow
def test_a_wide_array_is_not_copied():
    X, u, e, basis = regression(200, 40_000)
    model, peak = peak_bytes(lambda: F(1, n_jobs=1).fit(X, u + e / 3))
    assert peak < X.nbytes / 2 and error(model, basis) < 0.1


def test_a_sparse_matrix_stays_sparse_and_untouched():
    sparse, rng = pytest.importorskip("scipy.sparse"), np.random.default_rng(0)
    n, p, cells = 3000, 50_000, 150_000
    columns = rng.integers(p, size=cells)
    columns[::100] = rng.choice(ACTIVE, cells // 100)
    starts = np.concatenate([[0], np.sort(rng.integers(cells, size=n - 1)), [cells]])
    X = sparse.csr_array((np.ones(cells, int), columns.copy(), starts), shape=(n, p))
    basis = 1.0 * np.isin(np.arange(p), ACTIVE)[None]
    y = X @ basis[0] + rng.standard_normal(n) / 2
    model, peak = peak_bytes(lambda: fsdr.FourierRegressor().fit(X, y))
    assert peak < 8 * n * p / 20 and error(model, basis) < 0.1
    assert np.std(model.predict(X) - X @ basis[0]) < 0.1
    assert_array_equal(X.indices, columns)


def test_refusals():
    sparse = pytest.importorskip("scipy.sparse")
    X, y, *_ = regression(30, 1100)
    for given in X, sparse.csr_array(X[:, :3]), np.broadcast_to(0.0, (30, 10_001)):
        with pytest.raises((TypeError, ValueError), match="FourierSDR"):
            fsdr.SIR().fit(given, y)
    for function in fsdr.bootstrap, fsdr.select_dimension:
        with pytest.raises(ValueError, match="too wide"):
            function(F(1), X, y)
    with pytest.raises(ValueError, match="n_components=11"):
        F(11).fit(X, y)
    model = F(1).fit(X, y)
    for cell, cause in (np.nan, "NaN"), (np.inf, "infinity"):
        X[4, 9] = cell
        for method in model.transform, lambda X: model.fit(X, y):
            with pytest.raises(ValueError, match=f"Column 9 of X holds {cause}.* row 4"):
                method(sparse.csr_array(X))


def test_a_smooth_spectrum_of_few_rows_keeps_its_second_direction():
    assert (
        np.mean([rules.search_loss(*rule_cases.SEARCH["spectra"](seed)) for seed in range(4)])
        < 0.05
    )


@pytest.mark.parametrize("seed", [0, 5])
def test_faint_bands_of_a_smooth_spectrum_are_not_screened_out(seed):
    rng, orders = np.random.default_rng(seed), np.arange(20)
    amounts = rng.standard_normal((160, 20))
    X = (amounts * 0.4**orders) @ np.cos(orders[:, None] * np.linspace(0, np.pi, 100))
    X += 1e-5 * rng.standard_normal(X.shape)
    u, v = indices = np.array([np.ones(10), np.resize([1, -1], 10)]) @ amounts[:, :10].T / 3
    projected = F().fit_transform(X, u + v * v / 4 + rng.standard_normal(160) / 20)
    assert projected.shape == (160, 2)
    assert error(projected.T, indices - indices.mean(axis=1, keepdims=True)) < 0.12
