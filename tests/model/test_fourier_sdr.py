"""FourierSDR against known subspaces, MAVE's errors, and its own invariances."""

import warnings

import numpy as np
import pytest

import fsdr
from benchmarks.index_model import accuracy, shuffled
from benchmarks.index_model.accuracy import error, rotated
from benchmarks.models import suite, unseen
from benchmarks.timing import peak_memory
from fsdr import FourierSDR
from fsdr._data import Table
from fsdr._model.settings import settings


def distance(first, second):
    return fsdr.subspace_distance(first, second, metric="sine")


def product(n=500, p=10, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, p))
    return X, X[:, 0] * (X[:, 0] + X[:, 1] + 1) + 0.5 * rng.standard_normal(n), np.eye(p)[:2]


def test_beats_mave_where_no_loading_is_zero():
    cells = accuracy.peer_errors()["central"]
    ratios = [error(*rotated(*suite.sample(*cell, 1))) / peer[1] for cell, peer in cells.items()]
    assert accuracy.geometric_mean(ratios) < 0.7


@pytest.mark.parametrize("model", suite.MODELS)
def test_chooses_the_true_dimension(model):
    X, y, truth = suite.sample(model, suite.DESIGNS[suite.MODELS.index(model) % 4], 7)
    fitted = FourierSDR().fit(X, y)
    assert fitted.n_components_ == len(truth) == fitted.dimension_criterion_.argmin()
    assert fitted.converged_


@pytest.mark.parametrize("model", ["ripple", "counts", "rare event", "survival", "four"])
def test_finds_other_links(model):
    assert error(*unseen.sample(model, "clusters", 0, n=1000)) < 0.2


def test_six_directions_among_many_columns():
    rng = np.random.default_rng(0)
    X, truth = rng.standard_normal((2000, 30)), np.linalg.qr(rng.standard_normal((30, 6)))[0].T
    z = X @ truth.T
    y = z[:, 0] * z[:, 1] + z[:, 2] ** 2 + 2 * np.abs(z[:, 3]) + z[:, 4] + 2 * np.cos(z[:, 5])
    assert error(X, y + 0.2 * rng.standard_normal(2000), truth) < 0.15


def test_mean_subspace_leaves_out_the_variance():
    X, y, truth = fsdr.datasets.make_heteroscedastic(3000)
    fitted = FourierSDR(subspace="mean").fit(X, y)
    assert fitted.n_components_ == 1
    assert distance(fitted, truth[0]) < 0.35


def test_several_response_columns_and_their_dependence():
    X, _, truth = product()
    first, second = np.random.default_rng(1).standard_normal((2, 500))
    # Each column's distribution is free of x1: only their correlation follows it.
    coupled = np.tanh(2 * X[:, 1]) * first + second / np.cosh(2 * X[:, 1])
    assert error(X, np.column_stack([X[:, 0] + first, coupled]), truth) < 0.2


def test_many_classes():
    X, _, truth = product(1000)
    centres = np.random.default_rng(1).standard_normal((40, 2))
    labels = np.square(X[:, None, :2] - centres).sum(axis=2).argmin(axis=1).astype(str)
    assert error(*rotated(X, labels, truth)) < 0.05


def test_separable_classes_keep_the_direction_that_only_parts_them_further():
    means, y = 6 * np.array([[-2, 0], [0, 1], [2, 0]]) @ np.eye(2, 8), np.arange(150) % 3
    samples = (means[y] + np.random.default_rng(k).standard_normal((150, 8)) for k in range(10))
    assert sum(FourierSDR().fit(X, y.astype(str)).n_components_ == 2 for X in samples) >= 8


@pytest.mark.parametrize("has_factor", [False, True])
def test_directions_are_charged_only_for_leaving_their_span(has_factor):
    """The q-dimensional subspaces of p dimensions have q (p - q) degrees of freedom."""
    rng = np.random.default_rng(0)
    X, level = rng.standard_normal((1000, 6)), rng.integers(3, size=1000)
    table = np.column_stack([X.astype(object), level.astype(str)]) if has_factor else X
    X = np.column_stack([X, np.eye(3)[level]]) if has_factor else X
    y = X @ rng.standard_normal((X.shape[1], 3)) + rng.standard_normal((1000, 3)) / 3
    model = FourierSDR(3, subspace="mean")
    fit = model.index_model(model.survey(Table(table, y), is_fit=True)).fit
    assert fit.df.sum() == pytest.approx(3 * (6 + 2 * has_factor - 3), abs=1)


def test_components_come_in_order_of_importance():
    X = product()[0]
    y = 0.4 * X[:, 0] ** 2 + 3 * X[:, 1] + 0.3 * np.random.default_rng(1).standard_normal(500)
    assert np.abs(FourierSDR(2).fit(X, y).components_).argmax(axis=1).tolist() == [1, 0]


@pytest.mark.sweep
@pytest.mark.parametrize(
    "draw",
    [
        shuffled.shuffled(*shuffled.simulated(60, 15, "heavy")),
        shuffled.with_copies(*shuffled.simulated(80, 10)),
        shuffled.with_weights(*shuffled.simulated(80, 10)),
    ],
    ids=["small", "copies", "weights"],
)
@pytest.mark.filterwarnings("ignore:The search stopped")
def test_shuffled_y_has_dimension_zero(draw):
    assert shuffled.share_of_zeros(draw, 15) >= 0.93


def test_dimension_zero_transforms_to_no_columns():
    X, y, _ = product()
    fitted = FourierSDR().fit(X, y[::-1])
    with pytest.warns(UserWarning, match="no direction"):
        assert fitted.transform(X).shape == (500, 0)


def test_counts_of_a_contingency_table_are_not_copies():
    cells, outcome = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (2, 1)), np.repeat([0, 1], 4)
    dependent = FourierSDR().fit(cells, outcome, [301, 290, 200, 205, 199, 210, 300, 295])
    assert distance(dependent, [1, 0]) < 0.2
    independent = FourierSDR().fit(cells, outcome, [301, 290, 200, 205, 299, 310, 198, 195])
    assert independent.n_components_ == 0


def test_copies_change_nothing():
    X, y, _ = product(100)
    copied = FourierSDR(2).fit(X.repeat(5, axis=0), y.repeat(5))
    assert distance(copied, FourierSDR(2).fit(X, y)) < 1e-8


def test_says_when_it_stops_at_its_cap():
    X, y, _ = product()
    with pytest.warns(UserWarning, match="max_components=1"):
        fitted = FourierSDR(max_components=1).fit(X, y)
    assert "max_components=1" in str(fitted.summary())


def test_says_when_it_does_not_converge(monkeypatch):
    monkeypatch.setitem(vars(settings), "longest_step", 1e-3)
    with pytest.warns(UserWarning, match="did not converge"):
        assert not FourierSDR(2).fit(*suite.sample("zz1", "heavy", 0)[:2]).converged_


def test_progress_ends_at_its_total():
    counts = []
    FourierSDR(progress=lambda *now: counts.append(now)).fit(*product()[:2])
    assert counts[0][0] == 1
    assert counts[-1][0] == counts[-1][1]


def test_flags_a_surplus_direction():
    X, y, _ = suite.sample("cosine", "normal", 0)
    with warnings.catch_warnings(action="ignore"):
        assert FourierSDR(2).fit(X, X[:, 0] + y[::-1]).weak_components_ == (1,)


@pytest.mark.parametrize("factor", [100, 1e30])
def test_a_mistyped_cell_barely_moves_the_fit_and_is_named(factor):
    X, y, truth = rotated(*product())
    clean, typed = FourierSDR(2).fit(X, y), X.copy()
    typed[7, np.abs(X[7]).argmax()] *= factor
    fitted = FourierSDR(2).fit(typed, y)
    assert distance(fitted, clean) < distance(clean, truth) / 3
    assert np.corrcoef(fitted.transform(X)[:, 0], clean.transform(X)[:, 0])[0, 1] > 0.99
    assert fitted.outlying_rows_.tolist() == [7]
    assert "less weight: 7." in str(fitted.summary())


def test_a_row_that_would_hide_columns_is_refused():
    X, y, truth = product()
    X[3] = 999_999
    with_total = np.column_stack([X, X[:, 2] + X[:, 3]])
    assert distance(FourierSDR(2).fit(with_total, y).components_[:, :10], truth) < 0.15
    X[3] = 999_999_999
    with pytest.raises(ValueError, match="far out in column 'x1'"):
        FourierSDR(2).fit(X, y)


def test_a_mistyped_y_barely_moves_the_mean_subspace():
    X, y, truth = rotated(*product())
    clean = FourierSDR(2, subspace="mean").fit(X, y)
    y[3] = 1000
    fitted = FourierSDR(2, subspace="mean").fit(X, y)
    assert distance(fitted, clean) < distance(clean, truth) / 3
    assert 3 in fitted.outlying_rows_


def test_discounts_few_rows_however_heavy_the_tails():
    rng = np.random.default_rng(0)
    X = rng.standard_cauchy((500, 50))
    fitted = FourierSDR(1).fit(X, np.tanh(X[:, 0] + X[:, 1]) + 0.2 * rng.standard_normal(500))
    assert 0 < len(fitted.outlying_rows_) <= 10
    assert distance(fitted, np.eye(50)[:2].sum(axis=0)) < 0.1


@pytest.mark.sweep
@pytest.mark.parametrize("model", ["zz1", "zz3"])
def test_invariances(model):
    X, y, _ = suite.sample(model, "mixed", 3)
    rng, fitted = np.random.default_rng(0), FourierSDR(2).fit(X, y).components_
    rows, columns, units = rng.permutation(500), rng.permutation(10), 10 ** rng.uniform(-8, 8, 10)
    assert distance(FourierSDR(2).fit(X, np.exp(y / 3)), fitted) < 1e-8
    assert distance(FourierSDR(2).fit((X + 100) * units, y).components_ * units, fitted) < 1e-8
    assert distance(FourierSDR(2).fit(X[rows], y[rows]), fitted) < 1e-8
    assert distance(FourierSDR(2).fit(X[:, columns], y), fitted[:, columns]) < 1e-4


def test_renamed_classes():
    X, y, _ = suite.sample("zz3", "skewed", 3)
    first, second = (np.array(list(names))[y.astype(int)] for names in ("abcd", "zqbm"))
    assert distance(FourierSDR(2).fit(X, first), FourierSDR(2).fit(X, second)) < 1e-8


@pytest.mark.parametrize("subspace", ["central", "mean"])
def test_noise_free_linear_y(subspace):
    X, slope = product()[0], np.arange(1.0, 11)
    fitted = FourierSDR(subspace=subspace).fit(X, X @ slope)
    assert fitted.n_components_ == 1
    assert distance(fitted, slope) < 1e-6


def test_a_link_that_oscillates():
    X, _, truth = product()
    y = np.sin(6 * X[:, 0]) + 0.2 * np.random.default_rng(1).standard_normal(500)
    assert distance(FourierSDR().fit(X, y), truth[0]) < 0.02


def test_nearly_collinear_columns_keep_their_difference():
    X, _, _ = product()
    y = X[:, 1] + 0.3 * np.random.default_rng(1).standard_normal(500)
    close = np.column_stack([X[:, 0] + 1e-4 * X[:, 1], X[:, [0, 2, 3]]])
    assert abs(np.corrcoef(FourierSDR(1).fit_transform(close, y)[:, 0], X[:, 1])[0, 1]) > 0.999


def test_rows_beyond_the_sample_lower_the_error_in_any_order():
    X, y, truth = rotated(*suite.sample("cosine", "skewed", 0, n=300_000))
    fitted, order = FourierSDR(1).fit(X, y), y.argsort()
    assert distance(fitted, truth) < error(X[:16_000], y[:16_000], truth) / 2
    assert distance(FourierSDR(1).fit(X[order], y[order]), fitted) < distance(fitted, truth) / 10


def test_a_rare_event_and_a_rare_dummy_in_a_large_table():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((200_000, 5))
    X[:, 4] = np.arange(200_000) < 3
    event = (X[:, 0] + X[:, 1] + rng.standard_normal(200_000) > 5.5).astype(float)
    assert event.mean() < 0.001
    assert distance(FourierSDR(1).fit(X, event).standardized_components_, [1, 1, 0, 0, 0]) < 0.12


@pytest.mark.slow
def test_memory_does_not_grow_with_the_table(backend):
    setup = (
        "import numpy as np, fsdr\n"
        "X = np.random.default_rng(0).standard_normal((150_000, 50))\n"
        "y = X[:, 0] * (X[:, 0] + X[:, 1] + 1) + np.sin(np.arange(150_000.0))"
    )
    fit = f"with fsdr.use_backend({backend!r}): fsdr.FourierSDR(2).fit(X, y)"
    assert peak_memory(setup, fit) < 128


@pytest.mark.sweep
@pytest.mark.parametrize(("table", "q", "least_lead"), [("wine", 2, -0.02), ("digits", 2, 0.03)])
def test_real_tables_against_lda(table, q, least_lead):
    pytest.importorskip("sklearn")
    from benchmarks.index_model import real
    from benchmarks.models import tables

    X, y = tables.bundled(table)
    ours = FourierSDR() if table == "wine" else FourierSDR(q)
    scores = [real.held_out_score(m, X, y, repeats=1)[0] for m in (ours, real.linear_peer(y, q))]
    assert scores[0] - scores[1] > least_lead


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_components": "best"}, "n_components"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 11}, "rank of X"),
        ({"subspace": "median"}, "subspace"),
        ({"max_components": 0}, "max_components"),
        ({"random_state": -1}, "random_state"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        FourierSDR(**settings).fit(*product()[:2])


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("subspace", ["central", "mean"])
def test_barely_enough_rows_give_finite_directions(subspace):
    for seed in range(8):
        X = np.exp(4 * np.random.default_rng(seed).standard_normal((14, 12)))
        assert np.isfinite(FourierSDR(3, subspace=subspace).fit(X, X[:, 0]).components_).all()


def test_copies_of_too_few_rows_are_refused():
    X, y, _ = product(8)
    with pytest.raises(ValueError, match="distinct"):
        FourierSDR(1).fit(X.repeat(20, axis=0), y.repeat(20))


@pytest.mark.slow
def test_rows_far_in_the_tails_do_not_undo_the_passes_over_all_rows():
    X, y, truth = rotated(*suite.sample("product", "heavy", 1, 200_000))
    assert error(X, y, truth) < 0.008  # the sample alone gives 0.02
