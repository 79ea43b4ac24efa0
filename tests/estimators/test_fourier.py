"""FC and FM against the published formula, R's itdr and known subspaces."""

import numpy as np
import pytest
from instruction_sets import every_instruction_set  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from benchmarks.models import suite
from fsdr._candidates.fourier import densities, pairs, sketch
from fsdr._data import Table
from fsdr._estimators import fourier
from fsdr._estimators.candidate import CandidateEstimator

both_methods = pytest.mark.parametrize("method", [fsdr.FC, fsdr.FM])
every_response = pytest.mark.parametrize("kind", ["numeric", "columns", "labels"])
every_density = pytest.mark.parametrize("density", ["normal", "elliptical", "kde"])


def sample(n=150, p=5, kind="numeric", seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p)) @ (np.eye(p) + 0.3) + 1
    y = np.sin(X[:, 0]) + X[:, 1] ** 2 / 4 + 0.2 * rng.standard_normal(n)
    if kind == "columns":
        y = np.c_[y, X[:, 0] + rng.standard_normal(n)]
    elif kind == "labels":
        y = np.array(["low", "mid", "high"])[np.digitize(y, np.quantile(y, [0.2, 0.7]))]
    return X, y


def gap(first, second, q=2):
    return fsdr.subspace_distance(first.components_[:q], second.components_[:q], metric="sine")


def logistic_gradient(X):
    return -np.tanh((X - 1) / 2)


def literal(X, y, s, t2=None, gradient=None):
    """Zhu and Zeng's equation (22), a pair at a time: eigenvalues and the leading direction."""
    values, vectors = np.linalg.eigh(np.cov(X.T))
    root = vectors * np.sqrt(values) @ vectors.T
    Z = (X - X.mean(0)) @ np.linalg.inv(root)
    G = -Z if gradient is None else gradient(X) @ root
    is_labels = y.dtype.kind == "U"
    v = (y[:, None] == np.unique(y)) * 1.0 if is_labels else y.reshape(len(y), -1)
    v = (v - v.mean(0)) / (1 if is_labels else v.std(0, ddof=1))
    M = 0
    for i in range(len(X)):  # each line below holds the pairs (i, j) for every j
        d = Z[i] - Z
        if t2 is None:
            of_y = v @ v[i]
        else:
            of_y = y == y[i] if is_labels else np.exp(-t2 * ((v[i] - v) ** 2).sum(1) / 2)
        J = s * np.eye(X.shape[1]) + (G[i] - s * d)[:, :, None] * (G + s * d)[:, None, :]
        M += (J * (of_y * np.exp(-s * (d * d).sum(1) / 2))[:, None, None]).sum(0)
    values, vectors = np.linalg.eigh(M / len(X) ** 2)
    return values[::-1], np.linalg.solve(root, vectors[:, -1])


def assert_matches_literal(model, X, y):
    gradient = model.density if callable(model.density) else None
    values, direction = literal(X, y, model.sigma_w2_, getattr(model, "sigma_t2", None), gradient)
    assert_allclose(model.eigenvalues_, values, rtol=0, atol=1e-12 * values[0])
    direction *= np.sign(direction @ model.components_[0]) / np.linalg.norm(direction)
    assert_allclose(model.components_[0], direction, rtol=0, atol=1e-11)


@pytest.mark.usefixtures("every_instruction_set")
@both_methods
@every_response
@pytest.mark.parametrize("density", ["normal", logistic_gradient])
def test_matches_the_formula(method, kind, density):
    X, y = sample(139, 7, kind)
    assert_matches_literal(method(sigma_w2=0.2, density=density).fit(X, y), X, y)


@pytest.mark.sweep
@pytest.mark.usefixtures("every_instruction_set")
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_matches_the_formula_on_threads(n_jobs):
    X, y = sample(401, 9)
    assert_matches_literal(fsdr.FC(sigma_t2=0.6, n_jobs=n_jobs).fit(X, y), X, y)


@both_methods
@every_response
@pytest.mark.parametrize("density", ["normal", logistic_gradient])
def test_slabs_do_not_change_the_sum(method, kind, density, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_SLAB_ROWS", 37)
    X, y = sample(kind=kind)
    weights = np.ones(len(X))
    weights[30:80] = 0  # a whole slab, and parts of two more
    model = method(density=density).fit(X, y, weights)
    assert_matches_literal(model, X[weights > 0], y[weights > 0])


def assert_matches_itdr(model, figures):
    assert_allclose(model.eigenvalues_, figures["eigenvalues"], rtol=0, atol=1e-9)
    directions = np.array(figures["directions"])
    ours = model.components_[: len(directions)]
    assert_allclose(ours * np.sign((ours * directions).sum(1))[:, None], directions, atol=1e-9)


@pytest.mark.usefixtures("every_instruction_set")
@both_methods
def test_matches_itdr(method, golden_sample, expected):
    assert_matches_itdr(method().fit(*golden_sample), expected["sample"][method.__name__])


@pytest.mark.parametrize("model", [fsdr.FC(sigma_w2=0.08, sigma_t2=0.6), fsdr.FM(sigma_w2=0.08)])
def test_matches_itdr_on_the_automobile_data(model, automobile, expected):
    X, price = automobile
    model.fit((X - X.mean(0)) / X.std(0, ddof=1), np.log(price))
    assert_matches_itdr(model, expected["automobile"][type(model).__name__])


@both_methods
@every_density
@pytest.mark.parametrize(("solver", "kind"), [("exact", "labels"), ("sketch", "numeric")])
def test_integer_weights_are_repeated_rows(method, density, solver, kind):
    X, y = sample(kind=kind)
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = method(density=density, solver=solver).fit(X, y, counts)
    repeated = method(density=density, solver=solver).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.eigenvalues_, repeated.eigenvalues_, rtol=1e-9)
    assert gap(weighted, repeated) < 1e-9


@both_methods
@every_density
def test_row_order_and_units_do_not_matter(method, density):
    X, y = sample(700)
    order, units = np.random.default_rng(0).permutation(len(X)), np.logspace(-8, 8, 5)
    plain = method(2, density=density).fit(X, y)
    moved = method(2, density=density).fit((X[order] + 1e3) * units, y[order] * 1e8 - 5)
    assert (
        fsdr.subspace_distance(plain.components_, moved.components_ * units, metric="sine") < 1e-8
    )


@both_methods
@every_density
def test_redundant_columns_change_no_projection(method, density):
    X, y = sample()
    wide = np.c_[X, np.ones(len(X)), X[:, 0] - 2 * X[:, 3]]
    projections = method(2, density=density).fit_transform(X, y)
    assert_allclose(method(2, density=density).fit_transform(wide, y), projections, atol=1e-9)


@pytest.mark.parametrize("solver", ["exact", "sketch"])
def test_the_bits_repeat_on_any_number_of_threads(solver, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_SLAB_ROWS", 600)
    X, y = sample(1300, 12)
    fits = [fsdr.FC(solver=solver, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 2)]
    for fit in fits[1:]:
        assert_array_equal(fit.components_, fits[0].components_)


def mean_errors(draw, densities, n=1000, seeds=4):
    errors = []
    for seed in range(seeds):
        rng = np.random.default_rng(seed)
        X = draw(rng, n)
        y = np.abs(X[:, 0] + X[:, 1]) + 0.2 * rng.standard_normal(n)
        truth = np.eye(X.shape[1])[:2].sum(0, keepdims=True)
        fits = [fsdr.FC(1, density=density).fit(X, y) for density in densities]
        errors.append([suite.error(fit.components_, truth) for fit in fits])
    return np.mean(errors, axis=0)


def test_the_elliptical_density_beats_the_normal_on_heavy_tails():
    def student(rng, n):
        return rng.standard_normal((n, 4)) / np.sqrt(rng.chisquare(3, (n, 1)) / 3)

    normal, elliptical = mean_errors(student, ["normal", "elliptical"], n=2500, seeds=12)
    assert elliptical < 0.7 * normal


def test_the_elliptical_density_approaches_the_true_score():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((100_000, 3)) / np.sqrt(rng.chisquare(6, (100_000, 1)) / 6)
    data = fsdr.FC().survey(Table(X, X[:, 0]))
    truth = -9 * X / (6 + (X * X).sum(1, keepdims=True)) @ data.whitening.root
    estimate = densities.estimate_score("elliptical", data)(data.whole)
    assert np.linalg.norm(estimate - truth) < 0.1 * np.linalg.norm(data.whole.Z + truth)


def test_the_kernel_density_beats_the_normal_on_curved_predictors():
    def banana(rng, n):
        X = rng.standard_normal((n, 4))
        X[:, 2] = 0.7 * X[:, 0] ** 2 + 0.6 * X[:, 2]
        return X

    normal, kde = mean_errors(banana, ["normal", "kde"])
    assert kde < 0.5 * normal


def test_estimated_densities_cost_little_on_normal_predictors():
    errors = mean_errors(
        lambda rng, n: rng.standard_normal((n, 6)), ["normal", "elliptical", "kde"]
    )
    assert errors.max() < 1.15 * errors[0]


@pytest.mark.parametrize("density", ["elliptical", "kde"])
def test_estimated_densities_survive_factorial_designs_and_outliers(density):
    X = np.tile(np.indices([2] * 4).reshape(4, -1).T * 1.0, (10, 1))
    y = X[:, 0] + 0.1 * np.random.default_rng(0).standard_normal(len(X))
    assert fsdr.FC(1, density=density).fit(X, y).components_[0, 0] > 0.99
    X, y = sample(2000)
    X[0, 4] = 1e9
    assert np.isfinite(fsdr.FC(density=density).fit(X, y).eigenvalues_).all()


@both_methods
@every_response
@pytest.mark.parametrize("density", ["normal", logistic_gradient])
def test_the_sketch_converges_to_the_exact_sum(method, kind, density):
    X, y = sample(100, 4, kind)
    exact = method(density=density).fit(X, y)
    sketch = method(density=density, solver="sketch", n_frequencies=30_000).fit(X, y)
    assert (exact.solver_, sketch.solver_) == ("exact", "sketch")
    assert_allclose(sketch.eigenvalues_, exact.eigenvalues_, rtol=0.04)
    assert gap(exact, sketch, q=1) < 0.03


def test_the_default_sketch_is_as_accurate_as_the_exact_sum():
    ratios = []
    for model in suite.MODELS:
        X, y, truth = suite.sample(model, "normal", 0, n=3000)
        fits = [fsdr.FC(len(truth), solver=solver).fit(X, y) for solver in ("sketch", "exact")]
        ratios.append(np.divide(*(suite.error(fit.components_, truth) for fit in fits)))
    assert np.mean(ratios) < 1.1


def test_the_sketch_follows_its_seed_and_not_its_batches(monkeypatch):
    X, y = sample()
    model = fsdr.FC(solver="sketch", n_frequencies=3000)
    first = model.fit(X, y).eigenvalues_
    monkeypatch.setattr(sketch, "PASS_CELLS", 1)
    assert_allclose(model.fit(X, y).eigenvalues_, first, rtol=1e-12)
    assert not np.allclose(model.set_params(random_state=1).fit(X, y).eigenvalues_, first)


@pytest.mark.parametrize(
    ("n", "p", "settings", "solver"),
    [
        (50_000, 3, {}, "exact"),
        (50_001, 3, {}, "sketch"),
        (50_001, 3, {"n_frequencies": 100_000}, "exact"),  # the sketch would be slower
        (50_001, 20, {"sigma_w2": 1.0}, "exact"),  # it would be less accurate
    ],
)
def test_auto_takes_the_sketch_only_where_it_pays(n, p, settings, solver):
    model = fsdr.FC(**settings)
    assert model._solver(model.survey(Table(*sample(n, p)))) == solver


def test_auto_refuses_hours_of_work(monkeypatch):
    monkeypatch.setattr(fourier, "MAX_AUTO_WORK", 1e9)
    with pytest.raises(ValueError, match="Lower sigma_w2 to about 0.05"):
        fsdr.FC(sigma_w2=1.0).fit(*sample(50_001, 20))


def chunks(X, y):
    return lambda: zip(np.array_split(X, 4), np.array_split(y, 4), strict=True)


@both_methods
@every_response
@pytest.mark.parametrize("solver", ["auto", "exact", "sketch"])
def test_chunks_give_the_fit_of_the_whole_table(method, kind, solver):
    X, y = sample(kind=kind)
    whole = method(solver=solver, density="elliptical").fit(X, y)
    streamed = method(solver=solver, density="elliptical").fit_chunks(chunks(X, y))
    assert streamed.solver_ == whole.solver_
    assert_allclose(streamed.eigenvalues_, whole.eigenvalues_, rtol=1e-9)


def test_options_that_cannot_stream_refuse_before_reading(monkeypatch):
    def unread(*_):
        pytest.fail("the rows were read")

    with pytest.raises(ValueError, match="kde.*elliptical"):
        fsdr.FC(density="kde").fit_chunks(unread)
    X, y = sample()
    monkeypatch.setattr(fourier, "ALWAYS_EXACT_ROWS", 100)
    assert fsdr.FC().fit_chunks(chunks(X, y)).solver_ == "sketch"
    with pytest.raises(ValueError, match="solver='sketch'"):
        fsdr.FC(solver="exact").fit_chunks(chunks(X, y))
    da = pytest.importorskip("dask.array")
    with pytest.raises(ValueError, match="solver='sketch'"):
        fsdr.FM(solver="exact").fit(da.from_array(X).map_blocks(unread, meta=X), da.from_array(y))


def test_a_sketch_that_is_too_small_for_its_bandwidth_says_so(monkeypatch):
    monkeypatch.setattr(sketch, "MAX_FREQUENCY_CELLS", 10_000)
    X, y = sample()
    assert not fsdr.FC(solver="sketch").fit(X, y).notes_
    assert "sigma_w2" in fsdr.FC(solver="sketch", sigma_w2=5).fit(X, y).notes_[0]


@both_methods
@every_response
@pytest.mark.parametrize("degenerate", [False, True])
def test_batched_resamples_equal_separate_fits(method, kind, degenerate):
    X, y = sample(kind=kind)
    X[:, 4] = np.arange(len(X)) < 12  # a rare dummy
    counts = np.random.default_rng(0).poisson(1.0, (6, len(X))) * 1.0
    if degenerate:
        counts[1, :12] = counts[2, 5:] = 0
    model = method()
    data = model.survey(Table(X, y))
    directions = model.resampled_bases(data, counts, data.rank)
    separate = CandidateEstimator.resampled_bases(model, data, counts, data.rank)
    assert_allclose(np.abs(directions), np.abs(separate), atol=1e-8)


@both_methods
@every_response
def test_directions_found_in_noise_are_flagged(method, kind):
    X, y = sample(300, 6, kind)
    rng = np.random.default_rng(0)
    assert 0 not in method().fit(X, y).weak_components_
    assert sum(0 in method().fit(X, rng.permutation(y)).weak_components_ for _ in range(20)) >= 17


@pytest.mark.parametrize("solver", ["exact", "sketch"])
def test_progress_counts_up_to_its_total(solver, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_SLAB_ROWS", 50)
    seen = []
    model = fsdr.FC(solver=solver, n_frequencies=30_000, progress=lambda *now: seen.append(now))
    model.fit(*sample())
    assert len(seen) > 1
    assert seen == [(done + 1, len(seen)) for done in range(len(seen))]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sigma_w2": 0}, "sigma_w2"),
        ({"sigma_w2": np.nan}, "sigma_w2"),
        ({"sigma_w2": 1e30}, "sigma_w2"),
        ({"sigma_t2": -1.0}, "sigma_t2"),
        ({"sigma_t2": "1"}, "sigma_t2"),
        ({"density": "uniform"}, "density"),
        ({"density": np.ones(3)}, "density"),
        ({"density": lambda X: X[:, 0]}, "density.*shape"),
        ({"density": lambda X: X * [1, 1, np.nan, 1, 1]}, "density.*column 2"),
        ({"density": lambda X: X * 1e200}, "density.*too large"),
        ({"solver": "fast"}, "solver"),
        ({"n_frequencies": 0}, "n_frequencies"),
        ({"n_frequencies": 10**12, "solver": "sketch"}, "n_frequencies"),
        ({"random_state": -1}, "random_state"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_components": 6}, "rank"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fsdr.FC(**settings).fit(*sample())


def test_a_density_cannot_write_to_the_callers_rows():
    X, y = sample()
    original = X.copy()
    fsdr.FC(density=lambda rows: np.negative(rows, out=rows)).fit(X, y)
    assert_array_equal(X, original)


def test_the_default_bandwidth_suits_many_columns():
    X, y, basis = suite.sample("zz3", "normal", 0, 2000, 100)
    auto, fixed = (fsdr.FC(2, sigma_w2=width).fit(X, y) for width in ("auto", 0.1))
    assert auto.sigma_w2_ == 0.02
    assert suite.error(auto.components_, basis) < 0.7 * suite.error(fixed.components_, basis)
    assert fsdr.FM().fit(X[:100, :20], y[:100]).sigma_w2_ == 0.1


@pytest.mark.parametrize("far", [1e11, 1e12, 1e13])
def test_far_rows_of_tiny_weight_do_not_overflow(far):
    X, y, basis = fsdr.datasets.make_quadrants()
    weights = np.r_[np.full(20, far**-2), np.ones(480)]
    X[:20] *= far
    assert fsdr.subspace_distance(fsdr.FC(2).fit(X, y, weights), basis) < 0.03
