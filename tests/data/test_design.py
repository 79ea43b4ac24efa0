"""Censored times, weights, groups and the order of the rows."""

import numpy as np
import pytest
from every_estimator import ESTIMATORS, every_estimator, gap, sample
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal

import fsdr
from fsdr._data import Chunks, ScoreSums, Table, source_of, survey
from fsdr._data.surveying import reweighted

X, Y = sample(600)
TIME, EVENT = np.exp(-Y / 3), X[:, 4] > -0.5
GROUPS = np.random.default_rng(0).integers(40, size=len(Y))


def chunked(size, *arrays):
    def make_chunks():
        for k in range(0, len(arrays[0]), size):
            yield tuple(None if each is None else each[k : k + size] for each in arrays)

    return Chunks(make_chunks)


def joined(data, function):
    return np.concatenate(data.sum(lambda block: [function(block)]))


def series(rng, n, p, memory):
    return signal.lfilter([1], [1, -memory], rng.normal(size=(n + 100, p)), axis=0)[100:]


def test_censored_times_are_read_alike_from_every_source():
    da, dd, pd = map(pytest.importorskip, ("dask.array", "dask.dataframe", "pandas"))
    y = fsdr.censored(TIME, EVENT * 1)
    assert y.dtype.names == ("event", "time") and y["event"].dtype == bool
    table = dd.from_pandas(pd.DataFrame(X).add_prefix("x").assign(t=TIME, e=EVENT), 3)
    lazy = fsdr.censored(da.from_array(TIME, 250), da.from_array(EVENT, 100))
    assert isinstance(lazy, da.Array)
    for source in (
        Table(X, y),
        Table(X, y.astype([("Status", "?"), ("Days", ">f8")])),
        chunked(70, X, y),
        source_of(da.from_array(X, 200), lazy),
        source_of(table[["x0", "x1"]], fsdr.censored(table["t"], table["e"])),
    ):
        data = survey(source)
        assert data.response.kind == "censored"
        assert_array_equal(joined(data, lambda block: block.y), np.c_[TIME, EVENT])


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        (-TIME, EVENT, "time must be finite and not negative"),
        (TIME * np.nan, EVENT, "time must be .* got nan in row 0"),
        (TIME, EVENT + 1, "event must be 1 or True.*got 2"),
        (TIME, EVENT[1:], "unequal lengths"),
        (TIME, 0 * EVENT, "no events"),
    ],
)
def test_bad_censored_times_are_named(time, event, message):
    with pytest.raises(ValueError, match=message):
        survey(Table(X, fsdr.censored(time, event)))


def test_a_time_and_an_event_are_never_taken_for_two_numbers():
    for method in ESTIMATORS:
        if method.has_candidate_matrix:
            with pytest.raises(ValueError, match="Use FourierSDR"):
                method(1).fit(X, fsdr.censored(TIME, EVENT))
    for y in (np.c_[TIME, EVENT], np.c_[EVENT, TIME]):
        with pytest.raises(ValueError, match=r"fsdr\.censored.*response='numeric'"):
            fsdr.FourierSDR().fit(X, y)
        assert fsdr.SIR(1, response="numeric").fit(X, y).response_ == "numeric"
    assert fsdr.SIR(1).fit(X, np.c_[X[:, 0], EVENT]).response_ == "numeric"


@pytest.mark.sweep
@every_estimator
@pytest.mark.parametrize("low, high", [(1, 5), (5000, 50_000)])
def test_the_scale_of_sampling_weights_says_nothing(method, low, high):
    w = np.random.default_rng(1).integers(low, high, len(Y))
    fits = [method(2).fit(X, Y, each) for each in (w, w / w.sum(), w * 1e6)]
    assert max(gap(fits[0], other) for other in fits[1:]) < 1e-6
    assert "read as sampling weights" in str(fits[1].summary())


def test_only_a_tabulation_is_taken_for_counts():
    rng = np.random.default_rng(0)
    rows, survey_weights = rng.integers(0, 2, (2000, 5)), rng.integers(5000, 50_000, 2000)
    cells, counts = np.unique(rows, axis=0, return_counts=True)
    flags = rng.integers(0, 2, (2000, 40))
    for table, w, kind in (
        (cells, counts, "counts"),
        (cells[:4, 3:], counts[:4] * 1000, "counts"),
        (cells, counts / 7, "sampling"),
        (rows, survey_weights, "sampling"),
        (flags, survey_weights, "sampling"),  # discrete, but too sparse to repeat
        (np.c_[X, Y > 1], GROUPS + 1, "sampling"),
    ):
        arguments = table[:, :-1], table[:, -1], w
        for source in (Table(*arguments), chunked(300, *arguments)):
            design = survey(source).design
            assert design.weight_kind == kind
            kish = w.sum() ** 2 / (w @ w)
            assert design.effective_n == pytest.approx(w.sum() if kind == "counts" else kish)


def test_groups_are_the_same_units_from_every_source():
    da, pl = map(pytest.importorskip, ("dask.array", "polars"))
    names = np.array([f"ward {g}" for g in GROUPS])
    mixed = [(X[:99], Y[:99], None, GROUPS[:99]), (X[99:], Y[99:], None, 1.0 * GROUPS[99:])]
    for source in (
        Table(X, Y, groups=pl.Series(names)),
        chunked(70, X, Y, None, names),
        Chunks(lambda: mixed),
        source_of(da.from_array(X, 200), Y, groups=da.from_array(names, 250)),
    ):
        data = survey(source)
        units = joined(data, lambda block: block.units)
        assert (data.design.unit_kind, data.design.n_units) == ("groups", 40)
        assert_array_equal(units[:, None] == units, GROUPS[:, None] == GROUPS)
        drawn = data.sample(100)
        assert_array_equal(drawn.units, units[drawn.index])
    with pytest.raises(ValueError, match="at least 50 independent units, and groups holds 40"):
        data.design.check_units(50, "The test")
    for groups, message in ((GROUPS[1:], "one entry"), ([None, *GROUPS[1:]], "missing label")):
        with pytest.raises(ValueError, match=message):
            fsdr.SIR(1).fit(X, Y, groups=groups)


@pytest.mark.parametrize("n_groups", [None, 50, 20_000])
def test_the_covariance_of_a_sum_is_the_sandwich(n_groups):
    rng, (X, y) = np.random.default_rng(0), sample(70_000)
    groups, w = rng.integers(n_groups or 1, size=len(y)), rng.uniform(1, 3, len(y))
    X += rng.normal(size=(n_groups or 1, 5))[groups]
    data = survey(Table(X, y, w, groups=groups if n_groups else None))
    sums = data.sum(lambda block: ScoreSums.of(block, block.X))
    parts = (X - np.average(X, axis=0, weights=w)) * (w / w.mean())[:, None]
    if n_groups:
        parts = np.array([np.bincount(groups, column) for column in parts.T]).T
        parts *= np.sqrt(n_groups / (n_groups - 1))
    truth = parts.T @ parts
    assert len(sums.parts) <= 4096
    assert_allclose(
        sums.covariance(), truth, atol=truth.max() * (0.07 if sums.is_bucketed else 1e-9)
    )


def test_copies_are_one_piece_of_evidence_unless_they_are_declared_counts():
    once, thrice = survey(Table(X, Y)), survey(Table(np.tile(X, (3, 1)), np.tile(Y, 3)))
    assert thrice.design.effective_n == thrice.design.n_units == 600
    covariances = [ScoreSums.of(d.whole, d.whole.X).covariance() / d.n**2 for d in (once, thrice)]
    assert_allclose(*covariances, rtol=0.01)
    weights = next(thrice.design.resamples(5, 0))
    assert_array_equal(weights[:, :600], weights[:, 600:1200])
    counted = survey(thrice.source, weight_kind="counts").design
    assert counted.effective_n == 1800
    assert np.ptp(next(counted.resamples(1, 0)).reshape(3, -1), axis=0).any()


def test_resamples_and_folds_keep_groups_whole():
    w = np.random.default_rng(0).uniform(1, 2, len(Y))
    data = survey(Table(X, Y, w, groups=GROUPS))
    drawn, folds = np.vstack(list(data.design.resamples(300, 0))), data.design.folds(5, 0, Y)
    assert_allclose(drawn.sum(axis=1), data.n)
    assert (drawn == 0).mean() == pytest.approx((1 - 1 / 40) ** 40, abs=0.02)
    for g in range(40):
        assert np.ptp((drawn / w)[:, g == GROUPS], axis=1).max() < 1e-12
        assert np.ptp(folds[g == GROUPS]) == 0
    assert [len(set(GROUPS[folds == k])) for k in range(5)] == [8] * 5
    assert reweighted(data, drawn[0]).design.n_units == len(set(GROUPS[drawn[0] > 0]))


@pytest.mark.sweep
@pytest.mark.parametrize("memory", [0.5, 0.9, 0.95, "specimens"])
def test_sums_over_runs_hold_their_level(memory):
    rejected = []
    for rng in map(np.random.default_rng, range(120)):
        if memory == "specimens":
            table = rng.normal(size=(150, 6)).repeat(3, axis=0) + rng.normal(0, 0.4, (450, 6))
        else:
            table = series(rng, 600, 6, memory)
        data = survey(Table(table[:, 1:], table[:, 0]))
        assert data.design.unit_kind == "runs"
        sums = ScoreSums.of(data.whole, data.whole.Z * data.whole.v)
        rejected += list(sums.total**2 > 3.84 * sums.covariance(centred=False).diagonal())
    assert 0.025 < np.mean(rejected) < 0.08


@pytest.mark.parametrize("response", ["numbers", "ties", "classes"])
@pytest.mark.parametrize("is_discrete", [False, True])
def test_sorted_rows_stay_independent(response, is_discrete):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 5)).round(0 if is_discrete else 9)
    X[:, 1] += X[:, 0]
    for signal_ in (0, X[:, 1], np.sin(3 * X[:, 0]) + X[:, 0] ** 2, X[:, 0] * X[:, 2]):
        y = signal_ + 0.1 * rng.normal(size=len(X))
        classes = np.array(list("cab"))[np.digitize(y, [0, 0.1])]
        y = {"numbers": y, "ties": y.round(1), "classes": classes}[response]
        for keys in ([y], [X[:, 0]], [X[:, 2], -X[:, 0]], [X[:, 0], y], [y, X[:, 0]]):
            order = np.lexsort(keys)
            assert survey(Table(X[order], y[order])).design.unit_kind == "rows"


def test_a_grid_and_repeated_rows_are_no_series():
    grid = np.indices((6, 8, 5, 4)).reshape(4, -1).T
    assert survey(Table(grid, np.sin(grid[:, 0] * grid[:, 1]))).design.unit_kind == "rows"
    assert survey(Table(X.repeat(3, axis=0), Y.repeat(3))).design.unit_kind == "rows"


@pytest.mark.parametrize("n", [900, 40_000])
def test_runs_are_the_same_from_every_source(n):
    da, rng = pytest.importorskip("dask.array"), np.random.default_rng(0)
    X, y = series(rng, n, 5, 0.8), series(rng, n, 1, 0.8)[:, 0]
    data = survey(Table(X, y))
    assert data.design.notes == ()  # nothing has asked yet
    units = data.whole.units
    assert len(set(units)) == pytest.approx(data.design.n_units, rel=0.02)
    assert "Neighbouring rows are alike" in data.design.notes[0]
    for source in (chunked(777, X, y), source_of(da.from_array(X, n // 3), y)):
        assert_array_equal(joined(survey(source), lambda block: block.units), units)
    assert survey(Table(X, y), row_order="independent").whole.units is None
    assert survey(Table(*sample(n)), row_order="series").design.unit_kind == "runs"
    parts = np.array_split(np.arange(n), 9)
    shuffled = Chunks(lambda: ((X[parts[k]], y[parts[k]]) for k in rng.permutation(9)))
    assert survey(shuffled).design.unit_kind == "rows"
