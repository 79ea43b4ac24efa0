"""The predictors against the distributions that made the data, and against the plain models."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, ndtr, softmax
from scipy.stats import norm

import fsdr
from fsdr import FourierClassifier, FourierRegressor, FourierSurvival
from fsdr._model.predict.scores import concordance


def draws(n, p=5, seed=0):
    """Normal columns, normal noise and their generator."""
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p)), rng.standard_normal(n), rng


def covers(model, X, y):
    low, high = np.moveaxis(model.predict_interval(X), -1, 0)
    return (low <= y) & (y <= high)


def squared_error(predicted, truth):
    return np.mean((predicted - truth) ** 2)


def classes_from(probabilities, rng):
    return (rng.random((len(probabilities), 1)) > probabilities.cumsum(axis=1)).sum(axis=1)


X, E, _ = draws(600)
NEW, NEW_E, _ = draws(4000, seed=1)
SIGNAL, NEW_SIGNAL = (np.sin(2 * each[:, 0]) + each[:, 1] for each in (X, NEW))
Y, NEW_Y = SIGNAL + 0.3 * E, NEW_SIGNAL + 0.3 * NEW_E
RESPONSES = {
    FourierRegressor: Y,
    FourierClassifier: np.array(["low", "mid", "top"])[np.digitize(Y, [-0.5, 0.5])],
    FourierSurvival: fsdr.censored(np.exp(np.minimum(Y, 1)), Y < 1),
}
every_predictor = pytest.mark.parametrize("kind", RESPONSES, ids=lambda cls: cls.__name__)


@pytest.fixture(scope="module")
def fitted():
    return {kind: kind().fit(X, y) for kind, y in RESPONSES.items()}


def outputs(model):
    """Each of a model's predictions, as a function of X."""
    if isinstance(model, FourierRegressor):
        return [model.predict, model.predict_interval]
    if isinstance(model, FourierClassifier):
        return [model.predict_proba, model.predict_log_proba]
    return [model.predict, lambda X: model.predict_survival(X, [0.5, 1, 2])]


# Numbers


def test_the_mean_quantiles_and_density_are_the_true_ones(fitted):
    model, levels = fitted[FourierRegressor], [1e-9, 0.01, 0.1, 0.5, 0.9, 0.99, 1 - 1e-9]
    assert model.n_components_ == 2
    assert squared_error(model.predict(NEW), NEW_SIGNAL) < 0.015
    quantiles = model.predict_quantiles(NEW, levels)
    assert (np.diff(quantiles) > 0).all()
    assert_allclose((NEW_Y[:, None] < quantiles).mean(axis=0), levels, atol=0.04)
    best = norm.logpdf(NEW_Y, NEW_SIGNAL, 0.3).mean()
    assert best - 0.1 < model.log_likelihood(NEW, NEW_Y).mean() < best
    grid = np.linspace(-8, 8, 16001)
    density = np.exp(model.log_likelihood(NEW[[0] * len(grid)], grid))
    assert np.interp(quantiles[0], grid, density.cumsum() / 1000) == pytest.approx(
        levels, abs=0.005
    )


def test_intervals_allow_for_the_fitting_of_the_directions():
    shares = []
    for seed in range(12):
        X, e, rng = draws(1100, 30, seed)
        y = X @ rng.standard_normal(30) / 4 + e
        shares.append(covers(FourierRegressor().fit(X[:100], y[:100]), X[100:], y[100:]).mean())
    assert 0.87 < np.mean(shares) < 0.93


def test_intervals_follow_a_spread_that_has_its_own_direction():
    X, e, _ = draws(12_000)
    y = X[:, 0] + np.exp(X[:, 1] / 2) * e / 2
    inside = covers(FourierRegressor().fit(X[:2000], y[:2000]), X[2000:], y[2000:])
    assert_allclose(inside[X[2000:, 1].argsort()].reshape(5, -1).mean(axis=1), 0.9, atol=0.04)


def test_intervals_cover_new_groups():
    shares = []
    for seed in range(8):
        (centres, effects, rng), groups = draws(560, seed=seed), np.arange(560).repeat(8)
        X = centres[groups] + 0.1 * rng.standard_normal((len(groups), 5))
        y = 2 * X[:, 0] + effects[groups] + 0.3 * rng.standard_normal(len(X))
        model = FourierRegressor().fit(X[:480], y[:480], groups=groups[:480])
        shares.append(covers(model, X[480:], y[480:]).mean())
    assert 0.86 < np.mean(shares) < 0.94


def test_gaps_widen_intervals_as_far_as_they_must():
    X, e, rng = draws(8000)
    y, lacks = X[:, 0] + X[:, 1] + 0.2 * e, rng.random(8000) < 0.3
    X[lacks, 0] = np.nan
    inside = covers(FourierRegressor().fit(X[:2000], y[:2000]), X[2000:], y[2000:])
    assert_allclose([inside[lacks[2000:]].mean(), inside[~lacks[2000:]].mean()], 0.9, atol=0.03)


def test_a_tight_line_is_followed_beyond_the_rows_and_a_floor_is_kept():
    line = FourierRegressor().fit(X, 2 * X[:, 0] + 0.01 * E)
    assert line.predict(np.eye(1, 5) * 6) == pytest.approx(12, abs=0.02)
    counts = FourierRegressor().fit(X, np.random.default_rng(0).poisson(np.exp(X[:, 0] - 1)))
    assert counts.predict(3 * NEW).min() >= 0 and counts.predict_interval(NEW).min() == 0


@pytest.mark.parametrize("column", [0, 5])
def test_one_mistyped_cell_does_no_harm(column):
    table = np.column_stack([X, X[:, 0] + 0.1 * E])
    table[3, column] = 1e7
    model = FourierRegressor().fit(table[:, :5], table[:, 5])
    assert squared_error(model.predict(NEW), NEW[:, 0]) < 5e-4


def test_rows_that_hold_a_code_get_about_the_mean():
    coded, y = X.copy(), X[:, 0] + 0.1 * E
    coded[:40, 0] = -999
    model = FourierRegressor().fit(coded, y)
    assert abs(model.predict(coded[:40]).mean()) < 0.5
    assert squared_error(model.predict(NEW), NEW[:, 0]) < 0.1


def test_each_response_gets_bumps_along_its_own_direction():
    X, _, rng = draws(3000)
    mean = np.column_stack([np.sin(2 * X[:, 0]), X[:, 1] ** 2, np.tanh(2 * X[:, 2])])
    model = FourierRegressor(3).fit(X[:1000], mean[:1000] + 0.3 * rng.standard_normal((1000, 3)))
    assert np.median((model.predict(X[1000:]) - mean[1000:]) ** 2) < 0.0016


def test_several_responses_and_a_constant_one():
    y, new_y = (
        np.c_[X[:, 0] ** 2 + 0.2 * e, 0 * e + 7, 100 * X[:, 2] + e[::-1]]
        for X, e in ((X, E), (NEW, NEW_E))
    )
    model = FourierRegressor().fit(X, y)
    assert model.predict_quantiles(NEW, [0.1, 0.5]).shape == (4000, 3, 2)
    assert_array_equal(model.predict(NEW)[:, 1], 7)
    assert_allclose(covers(model, NEW, new_y).mean(axis=0), [0.9, 1, 0.9], atol=0.04)
    assert model.score(NEW, new_y) > 0.95


# Classes and times


def test_probabilities_are_the_true_ones_with_and_without_gaps():
    X, e, _ = draws(3000)
    model, new = FourierClassifier().fit(X, 2 * X[:, 0] + X[:, 1] + e > 0), NEW.copy()
    assert np.abs(model.predict_proba(new)[:, 1] - ndtr(new[:, :2] @ [2, 1])).mean() < 0.02
    new[:, 0] = np.nan
    assert np.abs(model.predict_proba(new)[:, 1] - ndtr(new[:, 1] / 5**0.5)).mean() < 0.03


@pytest.mark.sweep
@pytest.mark.parametrize(("count", "n"), [(8, 400), (40, 2000)])
def test_many_classes_do_as_well_as_logistic_regression(count, n):
    logistic = pytest.importorskip("sklearn.linear_model").LogisticRegression(C=0.3)
    X, _, rng = draws(2 * n, 16)
    y = np.arange(2 * n) % count
    X += 0.7 * rng.standard_normal((count, 16))[y]
    ours, theirs = (
        squared_error(model.fit(X[:n], y[:n]).predict_proba(X[n:]), np.eye(count)[y[n:]])
        for model in (FourierClassifier(), logistic)
    )
    assert ours < 1.05 * theirs


@pytest.mark.slow
def test_a_rare_class_is_calibrated_on_more_rows_than_the_sample():
    X, _, rng = draws(40_000, 3)
    truth = softmax(np.c_[0 * X[:, 0], X[:, 0], -X[:, 0] - 6], axis=1)
    y = classes_from(truth, rng)
    chunks = list(zip(np.split(X, 4), np.split(y, 4), strict=True))
    probabilities = FourierClassifier().fit_chunks(lambda: chunks).predict_proba(X)
    assert_allclose(probabilities.sum(axis=0), np.bincount(y), rtol=0.01)
    assert np.abs(np.log(probabilities / truth)).mean() < 0.1


@pytest.mark.parametrize("labels", [[3, 10], [0.0, 1.0], ["no", "yes"], [False, True]])
def test_labels_come_back_as_they_were_given(labels):
    y = np.array(labels)[(X[:, 0] > 0).astype(int)]
    model = FourierClassifier().fit(X, y)
    assert model.classes_.tolist() == labels and model.predict(X).dtype == y.dtype
    assert model.score(X, y) > 0.97


@pytest.mark.parametrize("is_proportional", [True, False])
def test_survival_curves_are_the_true_ones_when_censoring_depends_on_X(is_proportional):
    (X, e, rng), times = draws(3000), np.array([0, 0.3, 1, 2])
    if is_proportional:
        time, truth = rng.exponential(np.exp(-X[:, 0])), np.exp(-np.exp(X[:, :1]) * times)
    else:
        time, truth = np.exp(X[:, 0] + e), ndtr(X[:, :1] - np.log(times + 1e-99))
    limit = rng.exponential(3 * np.exp(X[:, 0] / 2 + X[:, 1] / 2))
    model = FourierSurvival().fit(X, fsdr.censored(np.minimum(time, limit), time < limit))
    assert model.n_components_ == 1
    assert np.abs(model.predict_survival(X, times) - truth).mean(axis=0).max() < 0.03
    assert model.score(X, fsdr.censored(time, time > 0)) > 0.7


def test_survival_curves_of_times_in_whole_years():
    X, _, rng = draws(3000)
    years = np.ceil(rng.exponential(np.exp(-X[:, 0])))
    model = FourierSurvival().fit(X, fsdr.censored(np.minimum(years, 4), years <= 4))
    errors = model.predict_survival(X, [1, 2]) - np.exp(-np.exp(X[:, :1]) * [1, 2])
    assert np.abs(errors).mean(axis=0).max() < 0.04


def test_a_hazard_that_is_symmetric_in_the_index_is_found():
    for seed in range(5):
        X, _, rng = draws(400, seed=seed)
        time = rng.exponential(np.exp(-(X[:, 0] ** 2)))
        model = FourierSurvival().fit(X, fsdr.censored(np.minimum(time, 1), time < 1))
        assert model.score(NEW, fsdr.censored(np.exp(-np.abs(NEW[:, 0])), np.ones(4000))) > 0.8


def test_concordance_is_the_sum_over_pairs():
    time, event, risk, w = np.random.default_rng(0).integers([9, 2, 7, 4], size=(200, 4)).T
    is_first = (time[:, None] < time) | ((time[:, None] == time) & (event == 0))
    pairs = is_first * np.outer(w * event, w)
    expected = (pairs * (1 + np.sign(risk[:, None] - risk)) / 2).sum() / pairs.sum()
    assert concordance(time, event, risk, 1.0 * w) == pytest.approx(expected)


# All three


def test_at_dimension_0_the_prediction_is_the_marginal_distribution():
    y, w = np.exp(E), 1 + (E > 0)
    model = FourierRegressor().fit(X, y, w)
    assert model.n_components_ == 0
    assert_allclose(model.predict(NEW), np.average(y, weights=w), rtol=0.01)
    expected = np.quantile(y.repeat(w), [0.05, 0.95])
    assert_allclose(model.predict_interval(NEW[:1])[0], expected, rtol=0.05)
    assert_allclose(FourierClassifier().fit(X, E > 1).predict_proba(NEW)[:, 1], np.mean(E > 1))
    curves = FourierSurvival().fit(X, fsdr.censored(np.minimum(y, 3), y < 3))
    assert_allclose(
        curves.predict_survival(NEW[:1], [1, 2])[0], (y[:, None] > [1, 2]).mean(0), 0.03
    )


@pytest.mark.slow
def test_a_faint_line_is_not_lost_to_the_test_of_dimension_0():
    errors = []
    for seed in range(10):
        X, e, _ = draws(1080, 30, seed)
        mean = X.sum(axis=1) / 30**0.5
        model = FourierRegressor().fit(X[:80], (mean + e)[:80])
        errors.append(squared_error(model.predict(X[80:]), mean[80:]))
    assert max(errors) < 0.7  # the marginal mean leaves 1


@pytest.mark.slow
def test_unrelated_series_seldom_get_a_direction():
    found = 0
    for seed in range(10):
        table = draws(400, seed=seed)[0]
        for k in range(1, 400):
            table[k] += 0.9 * table[k - 1]
        found += FourierRegressor().fit(table[:, 1:], table[:, 0]).n_components_ > 0
    assert found <= 3


@every_predictor
def test_a_prediction_depends_on_the_projections_alone_and_is_bounded(kind, fitted):
    model = fitted[kind]
    idle = np.linalg.svd(model.components_)[2][-1]
    for output in outputs(model):
        assert_allclose(output(NEW + 50 * idle), output(NEW), atol=1e-8)
        assert_allclose(output(NEW[:1]), output(np.tile(NEW, (8, 1)))[:1], atol=1e-10)
        far = output(np.vstack([1e6 * NEW[:50], 1.7e308 * np.sign(NEW[:50]), np.full(5, np.nan)]))
        assert np.abs(far).max() < 3 * np.abs(output(NEW)).max()
        assert output(NEW[:0]).shape == (0, *far.shape[1:])


@pytest.mark.sweep
@every_predictor
def test_weights_units_and_a_pickle_change_nothing(kind, fitted):
    y, w = RESPONSES[kind], 1 + np.arange(600) % 2
    weighted, repeated = kind(2).fit(X, y, w), kind(2).fit(1e3 * X.repeat(w, 0) + 5, y.repeat(w))
    assert_allclose(outputs(weighted)[0](NEW), outputs(repeated)[0](1e3 * NEW + 5), atol=1e-3)
    assert weighted.score(X, y, w) == pytest.approx(weighted.score(X.repeat(w, 0), y.repeat(w)))
    pickled = pickle.dumps(fitted[kind])
    assert b"fsdr._" not in pickled and len(pickled) < X.nbytes
    assert_array_equal(pickle.loads(pickled).predict(NEW), fitted[kind].predict(NEW))


@pytest.mark.sweep
@every_predictor
def test_frames_and_lazy_dask(kind):
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"a": X[:, 0], "sign": np.where(X[:, 1] > 0, "plus", "minus")})
    frame.loc[::9, "a"] = np.nan
    model = kind().fit(frame, RESPONSES[kind])
    for output in outputs(model):
        assert_allclose(output(dd.from_pandas(frame, 3)).compute(), output(frame))
    model = kind(1).fit(X, RESPONSES[kind])
    lazy = model.predict(pytest.importorskip("dask.array").from_array(X, (250, 3)))
    expected = model.predict(X)
    model.fit(-X, RESPONSES[kind])
    assert lazy.shape == expected.shape and lazy.compute() == pytest.approx(expected)


@pytest.mark.sweep
@every_predictor
def test_inference_and_model_selection_accept_them(kind, fitted):
    model, y = fitted[kind], RESPONSES[kind]
    assert kind.__name__ in str(model.summary())
    assert model.dimension_criterion_.argmin() == model.n_components_
    assert (fsdr.feature_tests(model, X, y).pvalue < 1e-4).tolist() == [True] * 2 + [False] * 3
    selection = pytest.importorskip("sklearn.model_selection")
    search = selection.GridSearchCV(kind(), {"n_components": [1, 2]}, cv=2).fit(X, y)
    assert search.best_params_ == {"n_components": 2}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Estimator .* does not inherit", "ignore:The fit found no")
def test_the_classifier_in_scikit_learn():
    checks = pytest.importorskip("sklearn.utils.estimator_checks")
    checks.check_estimator(FourierClassifier(), on_skip=None)
    calibrated = pytest.importorskip("sklearn.calibration").CalibratedClassifierCV
    model = calibrated(FourierClassifier(), cv=2, ensemble=False).fit(X, X[:, 0] + E > 0)
    assert np.abs(model.predict_proba(NEW)[:, 1] - expit(1.7 * NEW[:, 0])).mean() < 0.06


def test_bad_input_is_named(fitted):
    numbers, classes, times = fitted.values()
    for call, words in (
        (lambda: numbers.predict_interval(X, 90), "level must be below 1"),
        (lambda: numbers.predict_quantiles(X, [0.5, 1]), "strictly between"),
        (lambda: numbers.predict_quantiles(X, []), "quantiles is empty"),
        (lambda: numbers.log_likelihood(X, X), "y has 5 columns"),
        (lambda: numbers.predict(X[:, :4]), "4 features"),
        (lambda: numbers.predict(X * np.inf), "infinity"),
        (lambda: numbers.score(X, Y, 0 * Y), "No row has"),
        (lambda: classes.fit(X, Y.round(1)), "continuous"),
        (lambda: times.fit(X, Y), "censored"),
        (lambda: times.predict_survival(X, [np.nan]), "times holds NaN"),
        (lambda: times.score(X, fsdr.censored(Y**2, 0 * Y)), "no pair"),
        (lambda: FourierRegressor().predict(X), "not fitted"),
    ):
        with pytest.raises(ValueError, match=words):
            call()
    assert classes.classes_.tolist() == ["low", "mid", "top"]
    with pytest.warns(UserWarning, match="Left out 1 row"):
        assert numbers.score(X, np.r_[np.nan, Y[1:]]) == pytest.approx(numbers.score(X[1:], Y[1:]))


def test_figures_show_the_fit(fitted):
    figure = pytest.importorskip("matplotlib.figure").Figure
    model = FourierRegressor(1).fit(X, np.sin(2 * X[:, 0]) + 0.2 * E)
    ax = fsdr.plot.projections(model, X, Y, ax=figure().subplots())
    along, curve = ax.lines[0].get_data()
    rows, band = model.inverse_transform(along[:, None]), ax.collections[1].get_paths()[0].vertices
    assert_allclose(curve, model.predict(rows))
    assert_allclose(band[1:101, 1], model.predict_interval(rows)[:, 0], atol=0.005)
    for kind, model in fitted.items():
        assert fsdr.plot.projections(model, X, RESPONSES[kind], ax=figure().subplots()).lines
    model = fitted[FourierRegressor]
    contours = fsdr.plot.plane(model, X, Y, ax=figure().subplots()).collections[1]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        assert_allclose(model.predict(model.inverse_transform(path.vertices)), level, atol=0.05)


def test_many_times_with_gaps_take_little_more_memory_than_their_curves():
    rng = np.random.default_rng(0)
    X, times = rng.normal(size=(10_000, 2)), np.linspace(0, 6, 300)
    y = fsdr.censored(rng.exponential(np.exp(X[:600, 0])), np.ones(600))
    model, gappy = fsdr.FourierSurvival().fit(X[:600], y), X.copy()
    gappy[::2, 0] = np.nan
    tracemalloc.start()
    curves = model.predict_survival(gappy, times)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.7 * curves.nbytes
    filled = np.column_stack([X[:, 0], np.full(len(X), X[0, 1])])
    assert_allclose(curves[0], model.predict_survival(filled, times).mean(axis=0), atol=0.03)
