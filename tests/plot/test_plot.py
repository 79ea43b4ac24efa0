"""Each figure holds the numbers that it claims to show."""

import io

import numpy as np
import pytest
from every_estimator import sample
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr import plot

Figure = pytest.importorskip("matplotlib.figure").Figure
X, Y = sample()
MODEL = fsdr.DR(2).fit(X, Y)


def axes(count=1):
    return Figure().subplots(1, count)


@pytest.fixture(scope="module")
def resampled():
    return fsdr.bootstrap(MODEL, X, Y, n_resamples=50)


def test_y_against_the_directions_and_over_their_plane():
    given, projected = axes(2), MODEL.transform(X)
    assert plot.projections(MODEL, X, Y, ax=given) is given
    for ax, along in zip(given, projected.T, strict=True):
        assert_allclose(ax.collections[0].get_offsets(), np.column_stack([along, Y]))
    assert plot.projections(MODEL, X, Y, components=[1], ax=axes()).get_xlabel() == "direction 2"
    marks = plot.plane(MODEL, X, Y, components=(1, 0), ax=axes()).collections[0]
    assert_allclose(marks.get_offsets(), projected[:, ::-1])
    assert_array_equal(marks.get_array(), Y)


def test_many_rows_are_shaded_and_a_wild_one_does_not_stretch_the_axes():
    X, y = sample(100_000)
    X[0] = 1e9
    ax = plot.projections(MODEL, X, y, ax=axes())
    assert 0.997 * len(y) < ax.collections[0].get_array().sum() < len(y)
    assert np.abs(ax.get_xlim()).max() < 5
    across = MODEL.transform(X)[:, 0]
    mesh = plot.plane(MODEL, X, across, ax=axes()).collections[0]
    edges = mesh.get_coordinates()[0, :, 0]
    assert (edges[:-1] <= mesh.get_array()).all() and (mesh.get_array() <= edges[1:]).all()


def test_a_rare_class_shows_among_many_rows():
    X, _ = sample(100_000)
    labels = np.where(X[:, 0] > 3.5, "rare", np.where(X[:, 1] > 0, "high", "low"))
    model = fsdr.SIR(2).fit(X, labels)
    points = plot.plane(model, X, labels, ax=axes()).collections[0].get_offsets()
    assert len(points) < 5000
    assert np.isin(model.transform(X)[labels == "rare", 0].round(9), points[:, 0].round(9)).all()
    strips = plot.projections(model, X, labels, ax=axes()).collections[0].get_array()
    assert strips.shape == (3, 100)


def test_names_and_labels_are_drawn_as_plain_text():
    pd = pytest.importorskip("pandas")
    names = [r"$\nonsense$", "_private", "$a^$", "<b>", "e"]  # as formulas, these cannot be drawn
    frame = pd.DataFrame(X, columns=names)
    labels = pd.Series(np.array(names)[np.digitize(Y, [1, 2])], name="$y^$")
    model = fsdr.DR(2).fit(frame, labels)
    first, second, third, fourth = axes(4)
    plot.loadings(model, ax=first)
    plot.plane(model, frame, labels, ax=second)
    plot.projections(model, frame, labels, ax=third)
    plot.plane(MODEL, X, pd.Series(Y, name="$y^$"), ax=fourth)
    for ax in first, third:
        ax.spines["left"].set_position(("outward", 5))  # which makes new ticks
    first.figure.savefig(io.BytesIO())
    assert [label.get_text().replace(r"\$", "$") for label in first.get_yticklabels()] == names
    assert [text.get_text() for text in second.get_legend().get_texts()] == sorted(names[:3])


def test_curves(resampled):
    chosen = fsdr.select_dimension(fsdr.SIR(), X, Y, method="asymptotic")
    for draw, source, heights, marked in (
        (plot.scree, MODEL, MODEL.eigenvalues_, 2),
        (plot.variability, resampled, resampled.variability, 2),
        (plot.dimension, chosen, chosen.criterion, chosen.n_components),
    ):
        curve, mark = draw(source, ax=axes()).lines
        assert_array_equal(curve.get_ydata(), heights)
        assert mark.get_xdata()[0] == marked


def test_tuning_curves_pass_through_the_best_setting():
    grid = {"sigma_w2": [0.3, 0.03, 0.1], "sigma_t2": [1.0, 3.0]}
    result = fsdr.tune_bandwidths(fsdr.FC(2), X, Y, search="grid", n_resamples=10, **grid)
    for ax, name in zip(plot.tuning(result, ax=axes(2)), grid, strict=True):
        curve = dict(ax.lines[1].get_xydata())
        assert list(curve) == sorted(grid[name])
        assert curve[result.best_params[name]] == result.variability[result.eligible].min()


def test_loadings_and_shares_with_intervals(resampled):
    ax = plot.shares(resampled, ax=axes())
    assert_array_equal(np.array(ax.collections[0].get_segments())[:, :, 0], resampled.intervals)
    ax = plot.loadings(MODEL, resampled, components=[1], ax=axes())
    assert_array_equal(ax.lines[0].get_xdata(), MODEL.standardized_components_[1])


@pytest.mark.slow
def test_loading_intervals_cover_the_truth():
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = rng.standard_normal((300, 6))
        y = X[:, :3].sum(axis=1) + rng.standard_normal(300)
        X *= [1, 100, 0.01, 1, 5, 1]
        model = fsdr.SIR(1).fit(X, y)
        margins = plot._loading_margins(model, fsdr.bootstrap(model, X, y, n_resamples=50))
        truth = np.array([1, 1, 1, 0, 0, 0]) * X.std(axis=0) / [1, 100, 0.01, 1, 5, 1]
        covered.append(
            abs(model.standardized_components_ - truth / np.linalg.norm(truth)) < margins
        )
    assert 0.9 < np.mean(covered) < 0.995


def test_a_wide_model_shows_its_largest_loadings_on_a_new_figure():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    X, _, _ = fsdr.datasets.make_ratio(1000, 100)
    (ax,) = plot.loadings(fsdr.SIR(1).fit(X, X[:, 77]))
    names = [label.get_text() for label in ax.get_yticklabels()]
    pyplot.close(ax.figure)
    assert len(names) == 30 and "x77" in names


def test_what_cannot_be_drawn_is_named(resampled):
    single = fsdr.SIR(1).fit(X, Y)
    for message, call in {
        "not fitted": lambda: plot.scree(fsdr.SIR()),
        "needs two directions": lambda: plot.plane(single, X, Y),
        "components must be at most 1": lambda: plot.loadings(MODEL, components=[2]),
        "ax holds 1": lambda: plot.loadings(MODEL, components=[0, 1], ax=axes()),
        "same X and n_components": lambda: plot.loadings(single, resampled),
        "y has 2 columns": lambda: plot.projections(MODEL, X, X[:, :2]),
        "unequal lengths": lambda: plot.projections(MODEL, X, Y[1:]),
        "fsdr.bootstrap returns": lambda: plot.variability(MODEL),
    }.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_a_response_of_two_values_is_labelled_with_them():
    assert_array_equal(plot.projections(MODEL, X, 1.0 * (Y > 1), ax=axes()).get_yticks(), [0, 1])


def test_loading_intervals_stay_on_the_panel():
    y = X[:, 0] + 3 * np.random.default_rng(1).standard_normal(len(X))
    model = fsdr.SIR(1).fit(X, y)
    ax = plot.loadings(model, fsdr.bootstrap(model, X, y, n_resamples=30), ax=axes())
    assert np.array(ax.collections[0].get_segments())[:, :, 0].max() == 1


def test_hundreds_of_loadings_are_a_curve_with_its_peak_named():
    X, _, _ = fsdr.datasets.make_ratio(1000, 200)
    model = fsdr.SIR(1).fit(X, X[:, 77])
    ax = plot.loadings(model, ax=axes())
    assert_array_equal(ax.lines[0].get_ydata(), model.standardized_components_[0])
    assert [text.get_text() for text in ax.texts] == ["x77"]


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    failure, limit = rng.exponential(np.exp(X[:, 0])).round(1), rng.uniform(0, 3, len(X)).round(1)
    time, event = np.minimum(failure, limit) + 0.1, failure <= limit
    y = fsdr.censored(time, event)
    return MODEL, y, time, event


def test_censored_rows_have_their_own_mark(cohort):
    model, y, time, event = cohort
    crosses, points = plot.projections(model, X, y, ax=axes()).collections
    assert_array_equal(crosses.get_offsets()[:, 1], time[~event])
    assert_array_equal(points.get_offsets()[:, 1], time[event])
    crosses = plot.plane(model, X, y, ax=axes()).collections[0]
    assert_allclose(crosses.get_offsets(), model.transform(X)[~event])


def test_survival_curves_are_kaplan_meiers(cohort):
    survfunc = pytest.importorskip("statsmodels.duration.survfunc")
    model, y, time, event = cohort
    lowest = model.transform(X)[:, 0].argsort()[:100]
    expected = survfunc.SurvfuncRight(time[lowest], event[lowest])
    ax = plot.survival(model, X, y, ax=axes())
    curve = dict(ax.lines[0].get_xydata())
    assert_allclose([curve[t] for t in expected.surv_times], expected.surv_prob, atol=1e-12)
    assert len(ax.get_legend().get_texts()) == 3
    with pytest.raises(ValueError, match="fsdr.censored"):
        plot.survival(MODEL, X, Y)


def test_a_frame_with_a_factor_and_gaps_is_drawn():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame({"x": X[:, 0], "site": np.array(list("abc"))[np.arange(len(X)) % 3]})
    frame.loc[:9, "x"], y = np.nan, np.where(np.arange(len(Y)) % 100, Y, np.nan)
    with pytest.warns(UserWarning, match="lack a response"):
        model = fsdr.SIR(1).fit(frame, y)
    points = plot.projections(model, frame, y, ax=axes()).collections[0].get_offsets()
    assert_allclose(points, np.c_[model.transform(frame), y][~np.isnan(y)])
    ax = plot.loadings(model, ax=axes())
    assert [label.get_text() for label in ax.get_yticklabels()] == [
        "x",
        "site=a",
        "site=b",
        "site=c",
    ]
    assert len(ax.patches) == 1
