"""fit_chunks, and the block machinery under every source."""

import sqlite3
import tracemalloc
from itertools import count, pairwise

import numpy as np
import pytest
from every_estimator import NAMES, every_estimator, gap, sample
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr._data import Chunks, Table, survey

X, Y = sample(1200)


def in_chunks(edges, *arrays):
    return lambda: (tuple(each[a:b] for each in arrays) for a, b in pairwise(edges))


def streaming(method):
    """Settings under which a table in memory is fitted as a stream is."""
    return method(2, solver="sketch") if "solver" in method().get_params() else method(2)


@every_estimator
def test_chunks_give_the_fit_of_the_whole_table(method):
    weights = np.arange(len(Y)) % 3
    chunked = streaming(method).fit_chunks(in_chunks([0, 0, 1, 8, 8, 700, 1200], X, Y, weights))
    assert gap(chunked, streaming(method).fit(X, Y, weights)) < 0.01
    whole = streaming(method).fit_chunks(in_chunks([0, 1200], X, Y, weights))
    assert_array_equal(chunked.components_, whole.components_)


@pytest.mark.sweep
@every_estimator
@pytest.mark.parametrize("as_labels", [False, True])
def test_sorted_rows_with_a_degenerate_first_chunk(method, as_labels):
    X, y = sample(3000)
    X[:, 4] = y > np.quantile(y, 0.6) + X[:, 4] / 4  # constant in the first chunk
    order = np.argsort(y)
    y = np.array(["low", "mid", "top"])[np.digitize(y, [1, 2])] if as_labels else y
    edges = [0, 100, 2000, 3000]
    assert np.ptp(X[order[:100], 4]) == 0
    try:
        shuffled = method(2).fit_chunks(in_chunks(edges, X, y))
    except (ValueError, TypeError) as error:  # a method for numbers alone
        expected = "must hold numbers" if method is fsdr.FourierRegressor else "numeric"
        assert as_labels and expected in str(error)
        return
    assert gap(method(2).fit_chunks(in_chunks(edges, X[order], y[order])), shuffled) < 0.01


def test_many_blocks_are_cut_alike_whatever_the_chunks_and_threads():
    X, y = sample(70_000)
    fits = [
        fsdr.PHD(2, n_jobs=n_jobs).fit_chunks(in_chunks([*range(0, 70_000, size), 70_000], X, y))
        for size, n_jobs in ((997, 1), (26_214, 2), (60_000, None))
    ]
    for model in fits:
        assert_array_equal(model.components_, fsdr.PHD(2).fit(X, y).components_)


def test_a_reused_buffer_is_read_before_it_is_refilled():
    X, y = sample(120_000)

    def make_chunks():
        buffer = np.empty((30_000, 5))
        for start in range(0, len(y), len(buffer)):
            buffer[:] = X[start : start + len(buffer)]
            yield buffer, y[start : start + len(buffer)]

    assert gap(fsdr.PHD(2).fit_chunks(make_chunks), fsdr.PHD(2).fit(X, y)) < 1e-12


def test_parquet_row_groups_csv_chunks_and_a_cursor(tmp_path):
    pd, parquet = map(pytest.importorskip, ("pandas", "pyarrow.parquet"))
    frame = pd.DataFrame(X, columns=NAMES).assign(y=Y)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_csv(tmp_path / "t.csv", index=False)
    database = sqlite3.connect(":memory:")
    frame.to_sql("t", database, index=False)

    def batches():
        for batch in parquet.ParquetFile(tmp_path / "t.parquet").iter_batches(500):
            yield batch.select(NAMES), batch["y"]

    def lines():
        with pd.read_csv(tmp_path / "t.csv", chunksize=500) as reader:
            yield from ((chunk[NAMES], chunk["y"]) for chunk in reader)

    def records():
        cursor, rows = database.execute("select * from t"), [None]
        while rows:  # the last chunk is empty
            rows = cursor.fetchmany(500)
            yield [row[:-1] for row in rows], [row[-1] for row in rows]

    for make_chunks in (records, batches, lines):
        model = fsdr.PHD(2).fit_chunks(make_chunks)
        assert gap(model, fsdr.PHD(2).fit(X, Y)) < 1e-10
    assert list(model.feature_names_in_) == NAMES
    database.close()


def test_memory_does_not_grow_with_the_rows():
    def peak(n_chunks):
        tracemalloc.start()
        fsdr.PHD(2, n_jobs=1).fit_chunks(lambda: (chunk for _ in range(n_chunks)))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    chunk = sample(20_000)
    assert peak(50) < 1.1 * peak(5)


ONES = np.ones(len(Y))
CHANGES = {
    "fewer rows": (X[1:], Y[1:], ONES[1:]),
    "one bit": (np.where(X[5, 2] == X, np.nextafter(X, 9), X), Y, ONES),
    "two signs": (X * [-1, -1, 1, 1, 1], Y, ONES),
    "swapped columns": (X[:, ::-1], Y, ONES),
    "y paired otherwise": (X, Y[::-1], ONES),
    "weights": (X, Y, 2 * ONES),
}


@pytest.mark.parametrize("change", CHANGES)
def test_different_rows_on_a_later_pass_are_an_error(change):
    calls = count()
    with pytest.raises(ValueError, match="different rows on a later pass"):
        fsdr.PHD().fit_chunks(lambda: [CHANGES[change] if next(calls) else (X, Y, ONES)])


def test_changed_labels_and_a_spent_iterator_are_errors():
    calls, spent = count(), iter([(X, Y)])
    with pytest.raises(ValueError, match="different rows"):
        fsdr.SIR().fit_chunks(lambda: [(X, np.roll(Y > 1, next(calls)))])
    with pytest.raises(ValueError, match=r"\(0, not 1,200\).*fresh iterator"):
        fsdr.SIR().fit_chunks(lambda: spent)


def test_the_same_rows_in_another_order_are_accepted():
    rng = np.random.default_rng(0)
    model = fsdr.PHD(2).fit_chunks(
        lambda: ((X[rows], Y[rows]) for rows in np.split(rng.permutation(len(Y)), 3))
    )
    assert gap(model, fsdr.PHD(2).fit(X, Y)) < 1e-10


@pytest.mark.parametrize(
    ("chunks", "message"),
    [
        ([], "no rows"),
        ([X], "must be a tuple"),
        ([(X, Y), (X[:, :4], Y)], "chunk 1: X has 4 columns, but the first chunk has 5"),
        ([(X, Y), (X, Y > 1)], "chunk 1: y holds labels"),
        ([(X, Y), (X, Y[1:])], "chunk 1: X and y have unequal lengths"),
        ([(X, Y), (X, Y), (X * np.inf, Y)], "chunk 2: Column 0 of X holds infinity"),
    ],
)
def test_bad_chunks_are_named(chunks, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fsdr.SIR().fit_chunks(lambda: chunks)


def test_an_iterator_or_reordered_columns_are_refused():
    with pytest.raises(TypeError, match="function that returns a fresh iterator"):
        fsdr.SIR().fit_chunks(iter([(X, Y)]))
    frame = pytest.importorskip("pandas").DataFrame(X, columns=NAMES)
    with pytest.raises(ValueError, match=r"chunk 1: X has the columns \['weight'"):
        fsdr.SIR().fit_chunks(lambda: [(frame, Y), (frame[NAMES[::-1]], Y)])


def test_merged_moments_keep_their_digits():
    X, y = sample(100_000)
    X = np.round(X * 64) / 64  # so that the shift is exact
    weights = np.random.default_rng(0).random(len(y))
    data = survey(Table(X + 2.0**30, y, weights), weight_kind="counts")
    centred = X - np.average(X, axis=0, weights=weights)
    assert_allclose(data.moments.scatter[:5, :5], centred.T * weights @ centred, atol=1e-3)


def test_whitened_blocks_have_unit_covariance():
    X, y = sample(60_000)
    data = survey(Table(X @ np.triu(np.ones((5, 5))) * [1e-9, 1, 1e9, 1, 1] + 1e-7, y))
    assert_allclose(data.sum(lambda block: block.Z.T @ block.Z) / data.n, np.eye(5), atol=1e-10)


def test_a_sample_is_the_same_from_any_source_and_stands_for_all_rows():
    X, y = sample(60_000)
    labels = np.where(np.arange(len(y)) % 1000, "common", "rare")
    drawn = survey(Table(X, labels)).sample(2000)
    streamed = survey(Chunks(in_chunks([0, 11, 40_000, 60_000], X, labels))).sample(2000)
    assert_array_equal(drawn.index, streamed.index)
    assert_array_equal(drawn.X, X[drawn.index])
    assert 900 < len(drawn) < 2200
    assert_allclose(np.bincount(drawn.y, drawn.w), [59_940, 60], rtol=0.1)


def test_a_sample_does_not_depend_on_the_order_of_the_rows():
    X, y = sample(60_000)
    order = np.argsort(y)
    drawn, resorted = (survey(Table(X[k], y[k])).sample(2000) for k in (slice(None), order))
    assert_array_equal(np.sort(order[resorted.index]), drawn.index)


@pytest.mark.parametrize("reshape", [np.sign, np.reciprocal, lambda X: X[:, :1]])
def test_a_sample_is_fair_where_content_cannot_pick_it(reshape):
    X, y = sample(60_000)
    X = reshape(X)
    drawn = survey(Table(X, y)).sample(2000)
    assert 1800 < len(drawn) < 2200
    inner = np.abs(X[:, 0]) <= np.quantile(np.abs(X[:, 0]), 0.1)
    assert inner[drawn.index].mean() == pytest.approx(inner.mean(), abs=0.03)
