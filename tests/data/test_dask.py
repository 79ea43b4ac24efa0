"""Fitting and projecting Dask collections, on local schedulers and on a real cluster."""

import os

import numpy as np
import pytest
from every_estimator import NAMES, every_estimator, gap, sample
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr._core import threads
from fsdr._data import source_of

dask, da, dd, pd = map(pytest.importorskip, ("dask", "dask.array", "dask.dataframe", "pandas"))

X, Y = sample(1200)
FRAME = pd.DataFrame(X, columns=NAMES).assign(y=Y, w=np.arange(len(Y)) % 3)


def unknown(array, rows):
    lazy = da.from_array(array, (rows, *array.shape[1:]))
    return lazy[da.ones(len(array), dtype=bool, chunks=rows)]


@pytest.fixture(scope="module")
def parquet(tmp_path_factory):
    """Twelve files, one of them empty, whose indexes repeat."""
    folder = tmp_path_factory.mktemp("table")
    edges = [0, 50, 50, *range(300, 1201, 100)]
    for k in range(12):
        part = FRAME[edges[k] : edges[k + 1]].reset_index(drop=True)
        part.to_parquet(folder / f"{k:02}.parquet")
    return folder


@pytest.mark.sweep
@every_estimator
def test_dask_gives_the_fit_of_the_same_rows_in_chunks(method):
    model = method(2).fit(da.from_array(X, (500, 2)), da.from_array(Y, 700))
    assert gap(model, method(2).fit_chunks(lambda: [(X, Y)])) < 1e-6


LAYOUTS = {
    "y in memory": lambda table: (da.from_array(X, 500), Y.tolist(), FRAME["w"]),
    "empty chunks": lambda table: (da.from_array(X, ((0, 700, 0, 500), 5)), Y, FRAME["w"]),
    "unknown sizes": lambda table: (unknown(X, 500), unknown(Y, 500), table["w"]),
    "unknown and unlike": lambda table: (
        unknown(X, 500),
        unknown(Y, 450),
        unknown(FRAME["w"].to_numpy(), 400),
    ),
    "one table": lambda table: (table.drop(columns=["y", "w"]), table["y"], table["w"]),
    "y as a frame": lambda table: (table[NAMES], table[["y"]], table["w"] + 0),
    "frame and memory": lambda table: (table[NAMES], FRAME["y"], FRAME["w"].to_numpy()),
    "arrays of a table": lambda table: tuple(table[key].values for key in (NAMES, "y", "w")),
    "two tables": lambda table: (table[NAMES], dd.from_pandas(FRAME["y"], 12), table["w"]),
}


@pytest.mark.sweep
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_are_paired_by_position(layout, parquet):
    arguments = LAYOUTS[layout](dd.read_parquet(parquet))
    assert gap(fsdr.PHD(2).fit(*arguments), fsdr.PHD(2).fit(X, Y, FRAME["w"])) < 1e-10
    source = source_of(*arguments)
    for _ in range(2):  # the first pass learns the lengths
        positions = source.sum(lambda rows: rows.index.tolist())
    assert_array_equal(positions, np.flatnonzero(FRAME["w"]))


@pytest.mark.slow
def test_tables_that_dask_optimises_into_unlike_partitions(tmp_path):
    dd.from_pandas(FRAME, 12).to_parquet(tmp_path / "all")
    dd.from_pandas(FRAME[NAMES], 12).to_parquet(tmp_path / "X")
    y = dd.read_parquet(tmp_path / "all")["y"]
    for table in (dd.read_parquet(tmp_path / "X"), dd.from_pandas(FRAME[NAMES], 12)):
        assert gap(fsdr.PHD(2).fit(table, y), fsdr.PHD(2).fit(X, Y)) < 1e-10


@pytest.mark.slow
def test_a_filtered_and_shuffled_table_with_labels(parquet):
    table = dd.read_parquet(parquet)
    table = table[table["age"] > -1].shuffle("w")
    kept = FRAME[FRAME["age"] > -1]
    expected = fsdr.SIR(1).fit(kept[NAMES], kept["y"] > 1)
    for kind in (object, "category"):
        model = fsdr.SIR(1).fit(table[NAMES], (table["y"] > 1).astype(kind))
        assert model.response_ == "labels" and gap(model, expected) < 1e-10
    assert list(model.feature_names_in_) == NAMES


@every_estimator
def test_a_shared_source_is_read_once_a_pass_and_passes_are_few(method):
    reads = []

    def read(k):
        reads.append(k)
        return np.column_stack(sample(1000, seed=k))

    parts = [da.from_delayed(dask.delayed(read)(k), (1000, 6), float) for k in range(3)]
    table, passes = da.concatenate(parts), []
    with dask.callbacks.Callback(start=passes.append):
        method(2).fit(table[:, :5], table[:, 5])
    assert len(reads) == 3 * len(passes)
    assert len(passes) <= (8 if method.__name__ == "FourierSDR" else 4)


def test_objects_are_read_as_what_they_are_past_an_empty_partition():
    for cells, kind in ((Y, "numeric"), (np.where(Y > 1, "high", "low"), "labels")):
        y = da.from_array(cells.astype(object), ((0, 700, 500),))
        assert fsdr.SIR(1).fit(da.from_array(X, 500), y).response_ == kind


def test_transform_stays_lazy(parquet):
    model = fsdr.SIR(2).fit(FRAME[NAMES], Y)
    expected, runs = model.transform(X), []
    frame = dd.from_pandas(FRAME[NAMES].set_axis(np.arange(len(Y)) * 2), 3)
    inputs = [da.from_array(X.astype(np.float32), (500, 2)), unknown(X, 500), frame]
    inputs.append(dd.read_parquet(parquet)[NAMES])
    with dask.callbacks.Callback(start=runs.append):
        lazy = list(map(model.transform, inputs))
        with pytest.raises(ValueError, match="same order"):
            model.transform(frame[NAMES[::-1]])
    assert not runs
    assert (lazy[0].shape, lazy[0].dtype) == ((1200, 2), np.float32)
    model.fit(X, -(X[:, 4] ** 3))
    for result in lazy:
        assert_allclose(result.compute(), expected, atol=1e-6)
    assert_array_equal(lazy[2]["sir1"].compute().index, np.arange(len(Y)) * 2)


def test_bad_collections_are_named():
    lazy, spoilt = da.from_array(X, 500), np.where(Y[600] == Y, np.inf, Y)
    drifting = lazy.map_blocks(lambda part: part + np.random.default_rng().random())
    for arguments, message in (
        ((lazy, Y[1:]), "unequal lengths: 1,200 and 1,199"),
        ((unknown(X, 500), unknown(Y[1:], 500)), "unequal lengths: 1,200 and 1,199"),
        ((lazy, spoilt), "partition 1: .*y holds infinity.*row 100"),
        ((lazy[:0], Y[:0]), "no rows"),
        ((lazy[:, 0], Y), "2D"),
        ((lazy, None), "y is None"),
        ((X, da.from_array(Y)), r"y\.compute\(\)"),
        ((dd.from_pandas(FRAME.assign(town=np.inf), 2), Y), "Column 'town'"),
        ((drifting, Y), "different rows on a later pass.*persist"),
    ):
        with pytest.raises((TypeError, ValueError), match=message):
            fsdr.SIR().fit(*arguments)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        # A peer of a lost worker may wait this long before it gives up on it.
        dask.config.set({"distributed.comm.timeouts.connect": "4s"}),
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def on_cluster(client):
    with dask.config.set(scheduler=client):
        yield


@pytest.mark.slow
@every_estimator
def test_a_cluster_gives_the_local_result(method, client):
    arguments = da.from_array(X, 300), da.from_array(Y, 300)
    local = method(2).fit(*arguments)
    with dask.config.set(scheduler=client):
        assert gap(method(2).fit(*arguments), local) < 1e-9


@pytest.mark.slow
def test_workers_use_the_clients_backend_and_one_thread(on_cluster, backend):
    def report(rows):
        return [(fsdr.backend_info().name, threads.count(), os.getpid())]

    for name in {backend, "numpy"}:
        with fsdr.use_backend(name):
            reports = source_of(da.from_array(X, 100), Y).sum(report)
        assert {each[:2] for each in reports} == {(name, 1)}
        assert os.getpid() not in {each[2] for each in reports}


@pytest.mark.slow
def test_a_worker_that_is_lost_during_the_fit(on_cluster, parquet, tmp_path):
    def exit_on_the_second_pass(part):
        if len(part) and part["y"].iloc[-1] == Y[-1]:
            (tmp_path / f"read {len(list(tmp_path.iterdir()))}").touch()
            if len(list(tmp_path.iterdir())) == 2:
                os._exit(1)
        return part

    table = dd.read_parquet(parquet)
    table = table.map_partitions(exit_on_the_second_pass, meta=table._meta)
    assert gap(fsdr.PHD(2).fit(table[NAMES], table["y"]), fsdr.PHD(2).fit(X, Y)) < 1e-10
    assert len(list(tmp_path.iterdir())) > 2
