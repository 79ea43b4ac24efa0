"""Data frames as they come: categories, identifiers, dates, gaps and rounded columns."""

import datetime
import pickle
import re

import numpy as np
import pytest
from every_estimator import every_estimator, gap, sample
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr._data import Table, Whitening, survey
from fsdr._data.surveying import reweighted
from fsdr._inference.inputs import column_indices

pd, pa, pl, dd = map(pytest.importorskip, ("pandas", "pyarrow", "polars", "dask.dataframe"))

X, Y = sample(600)
CODES = np.random.default_rng(1).integers(3, size=len(Y))
Y = Y + CODES % 2
TOWNS = np.array(["Bath", "Ely", "York"], object)[CODES]
NUMBERS = pd.DataFrame(X).add_prefix("x")
FRAME = NUMBERS.assign(town=TOWNS)


def raw_table():
    rng = np.random.default_rng(2)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=len(Y)), "D")
    table = FRAME.assign(day=days, wait=days - days[::-1], key=[f"P{k}" for k in range(len(Y))])
    for name in ("x0", "town", "day"):
        table[name] = table[name].mask(rng.random(len(Y)) < 0.1)
    return table


def correlated(n, p, rng):
    covariance = 0.8 ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return rng.multivariate_normal(np.zeros(p), covariance, n), covariance


def test_a_factor_gives_the_projections_of_its_dummies():
    for method in (fsdr.SIR, fsdr.SAVE, fsdr.PHD, fsdr.FC):
        model, dummies = method(2).fit(FRAME, Y), np.c_[X, np.eye(3)[CODES, 1:]]
        both = np.c_[model.transform(FRAME), method(2).fit_transform(dummies, Y)]
        assert_allclose(np.abs(np.corrcoef(both.T)[[0, 1], [2, 3]]), 1)
        assert_allclose(model.components_[:, 5:] @ np.bincount(CODES), 0, atol=1e-9)
    assert list(model.encoded_feature_names_[4:]) == ["x4", "town=Bath", "town=Ely", "town=York"]
    assert list(model.feature_names_in_) == list(FRAME) and model.n_features_in_ == 6
    assert not len(model.redundant_features_)


def test_levels_are_matched_whatever_their_order_and_type():
    model = fsdr.SIR(2).fit(NUMBERS.assign(site=pd.Categorical(CODES, [2, 0, 1])), Y)
    expected = model.transform(NUMBERS.assign(site=CODES))
    assert_allclose(expected, fsdr.SIR(2).fit_transform(FRAME, Y), atol=1e-10)
    renamed = NUMBERS.assign(site=np.array(["z", "a", "m"])[CODES])
    assert_allclose(expected, fsdr.SIR(2).fit_transform(renamed, Y), atol=1e-10)
    for site in (CODES * 1.0, CODES.astype(str), pd.Categorical(CODES.astype(str))):
        assert_array_equal(model.transform(NUMBERS.assign(site=site)), expected)
    large = NUMBERS.assign(site=pd.Categorical(CODES + 2**60))
    assert_allclose(expected, fsdr.SIR(2).fit_transform(large, Y), atol=1e-10)
    by_level = [model.transform(NUMBERS.assign(site=k)) for k in range(3)]
    average = np.average(by_level, axis=0, weights=np.bincount(CODES))
    for unseen in ("new", None):
        assert_allclose(model.transform(NUMBERS.assign(site=unseen)), average, atol=1e-12)


@every_estimator
def test_a_raw_table_fits_and_survives_a_pickle(method):
    table = raw_table()
    model = pickle.loads(pickle.dumps(method(2).fit(table, Y)))
    assert b"_data" not in pickle.dumps(model)
    projected = model.transform(table)
    assert_allclose(projected.mean(axis=0), 0, atol=1e-8)
    assert_allclose(model.transform(table[7:8]), projected[7:8], atol=1e-10)
    text = " ".join(str(model.summary()).split())
    assert "8 predictors" in text and "(missing)" in text and "values differ: key." in text


def test_every_library_and_source_gives_one_fit(tmp_path):
    table = raw_table()
    expected = fsdr.SIR(2).fit(table, Y)
    coded = table.astype({"town": "category"})
    dates = table.assign(day=table["day"].dt.date)
    zoned = table.assign(day=table["day"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"))
    holders = [coded, dates, zoned, table.convert_dtypes(), table.astype(object), table.to_numpy()]
    for each in (table, coded, dates, zoned):
        holders += [pl.from_pandas(each), pa.Table.from_pandas(each), dd.from_pandas(each, 3)]
    holders.pop(-4)  # Dask would turn date objects into text
    for held in holders:
        assert_allclose(fsdr.SIR(2).fit(held, Y).components_, expected.components_, atol=1e-8)
        assert_allclose(np.asarray(expected.transform(held)), expected.transform(table), atol=1e-8)
    # Sorted so that the first chunk has no town, which makes its column one of floats.
    rows = table.assign(y=Y).sort_values("town", na_position="first").drop(columns=["day", "wait"])
    rows.to_csv(tmp_path / "t.csv", index=False)

    def make_chunks():
        with pd.read_csv(tmp_path / "t.csv", chunksize=40) as reader:
            yield from ((chunk.drop(columns="y"), chunk["y"]) for chunk in reader)

    whole = fsdr.SIR(2).fit(rows.drop(columns="y"), rows["y"])
    assert_allclose(fsdr.SIR(2).fit_chunks(make_chunks).components_, whole.components_, atol=1e-8)


def test_dates_and_durations_are_days():
    days = np.random.default_rng(0).integers(10_000, size=len(Y))
    expected = fsdr.SIR(2).fit(NUMBERS.assign(t=days), Y)
    stamps = pd.to_datetime(days, unit="D")
    spans = [datetime.timedelta(int(each)) for each in days]
    for t in (stamps, stamps.to_period("D"), spans, np.array(spans, object)):
        model = fsdr.SIR(2).fit(NUMBERS.assign(t=t), Y)
        assert_allclose(model.components_, expected.components_, atol=1e-10)
    y = pd.Series(pd.to_datetime(Y, unit="D")).dt.tz_localize("Europe/Paris")
    for held in (y, pl.from_pandas(y), pa.array(y), y.astype(object)):
        assert gap(fsdr.PHD(2).fit(X, held), fsdr.PHD(2).fit(X, Y)) < 1e-6


def test_unusual_numeric_types():
    whole = (X * 100).round()
    expected = fsdr.SIR(2).fit(whole, Y).components_
    big = pl.DataFrame(whole, orient="row").cast(pl.Int128)
    for held in (pd.DataFrame(whole.astype(">f8")), big):
        assert_array_equal(fsdr.SIR(2).fit(held, Y).components_, expected)

    class Labelled:
        """As xarray's DataArray, which speaks Dask's protocol even when it is in memory."""

        def __dask_graph__(self):
            return None

        def __array__(self, dtype=None, copy=None):
            return whole

    assert_array_equal(fsdr.SIR(2).fit(Labelled(), Y).components_, expected)


@every_estimator
def test_rare_levels_cannot_capture_a_direction(method):
    towns = TOWNS.copy()
    towns[:9] = list("aabbcdefg")
    X, y = sample(600)
    model = method(2).fit(NUMBERS.assign(town=towns), y)
    assert (np.square(model.standardized_components_[:, 5:]).sum(axis=1) < 0.2).all()


def test_a_summary_shows_a_factor_as_one_block():
    model = fsdr.SIR(1).fit(FRAME, Y)
    lines = str(model.summary()).splitlines()[9:13]
    assert [line[:6] for line in lines] == ["town  ", "  Bath", "  Ely ", "  York"]
    effect, b = model.components_[0, 5:][CODES], model.components_[0]
    size = effect.std() / np.linalg.norm(b * model.scale_)
    assert float(lines[0].split()[1]) == pytest.approx(size, abs=1e-4)
    data = survey(Table(FRAME[["town", "x0"]], Y))
    assert data.predictors == (("town", (0, 1, 2), True), ("x0", (3,), False))
    assert column_indices(data, [1, "town"]) == [3, 0, 1, 2]


def test_measurements_held_as_text_are_refused():
    for cell in ("?", "n/a", "1,5"):
        spoilt = NUMBERS["x1"].round(2).astype(str).where(np.arange(len(Y)) % 50 > 0, cell)
        with pytest.raises(TypeError, match=f"'x1' of X holds text, such as '{re.escape(cell)}'"):
            fsdr.SIR().fit(NUMBERS.assign(x1=spoilt), Y)
    with pytest.raises(ValueError, match="y holds text"):
        fsdr.SIR().fit(X, Y.round(2).astype(str))
    with pytest.raises(TypeError, match="Column 'x1' of X holds text.*numbers in the fit"):
        fsdr.SIR().fit(NUMBERS, Y).transform(NUMBERS.assign(x1="?"))
    rooms = np.array(["1", "2", "3+"])[CODES]
    assert fsdr.SIR().fit(NUMBERS.assign(rooms=rooms), Y).encoded_feature_names_[-1] == "rooms=3+"
    declared = pd.Categorical(Y.round(1).astype(str))
    assert fsdr.SIR().fit(NUMBERS.assign(x1=declared), declared).response_ == "labels"


def test_indexes_in_different_orders_are_refused():
    y, ordered = pd.Series(Y), NUMBERS.sort_values("x1")
    for arguments in ({"y": y}, {"y": Y, "sample_weight": y**2}, {"y": Y, "groups": y > 1}):
        with pytest.raises(ValueError, match="same index labels in different orders"):
            fsdr.SIR().fit(ordered, **arguments)
    fsdr.SIR().fit(NUMBERS.set_axis(np.arange(len(Y)) + 5), y)


def test_rows_without_a_response_are_left_out():
    lacks = np.arange(len(Y)) % 4 == 0
    text = np.where(lacks, None, TOWNS).tolist()
    labels = [text, pd.Series(text, dtype="category"), pl.Series(text), pd.array(text, "string")]
    labels.append(pa.chunked_array([pa.array(text).dictionary_encode()]))
    cases = [(y, TOWNS) for y in labels] + [(np.where(lacks, np.nan, Y), Y)]
    cases.append((pd.Series(Y > 1, dtype="boolean").mask(lacks), Y > 1))
    for y, full in cases:
        with pytest.warns(UserWarning, match="Left out 150 row"):
            model = fsdr.SIR(1).fit(X, y)
        assert gap(model, fsdr.SIR(1).fit(X[~lacks], full[~lacks])) < 1e-10


@pytest.mark.parametrize("k", [1, 40])
def test_a_constant_response_among_others_is_ignored(k):
    y = Y[:, None] + np.random.default_rng(0).normal(size=(len(Y), k))
    for method in (fsdr.FC, fsdr.PHD, fsdr.SIR) if k == 1 else (fsdr.FC,):
        assert gap(method(2).fit(X, np.c_[0 * Y + 3, y]), method(2).fit(X, y)) < 1e-10


@pytest.mark.parametrize("fitted_on", ["complete rows", "gaps", "no complete row"])
def test_gaps_get_the_normal_conditional_mean_and_covariance(fitted_on):
    rng = np.random.default_rng(0)
    X, covariance = correlated(6000, 6, rng)
    missing = (rng.random(X.shape) < 0.4) & (X[:, :1] > 0)  # at random, but not completely
    missing[:, 0] = False
    if fitted_on == "no complete row":
        missing[np.arange(len(X)), rng.integers(1, 6, len(X))] = True
    holed, y = np.where(missing, np.nan, X), X[:, 1] + X[:, 4] ** 2
    model = fsdr.DR(2).fit(X if fitted_on == "complete rows" else holed, y)
    [(projected, variances)] = model.projections(holed[:200])
    for row, gaps, found, variance in zip(X, missing, projected, variances, strict=False):
        slopes = np.linalg.solve(covariance[~gaps][:, ~gaps], covariance[~gaps])
        left = covariance - covariance[:, ~gaps] @ slopes
        B = model.components_
        assert_allclose(found, B @ (row[~gaps] @ slopes - model.mean_), atol=0.15)
        assert_allclose(variance, B @ left @ B.T, atol=0.04)
    assert next(model.projections(X))[1] is None


def test_gaps_reach_samples_and_resamples_and_follow_the_weights():
    rng = np.random.default_rng(0)
    missing, counts = rng.random(X.shape) < 0.1, rng.integers(4, size=len(Y))
    holed = np.where(missing, np.nan, X)
    data = survey(Table(holed, Y))
    drawn = data.sample(100)
    assert_array_equal(drawn.missing, missing[drawn.index])
    assert_array_equal(reweighted(data, counts).whole.missing, missing[counts > 0])
    repeated = fsdr.SIR(2).fit(holed.repeat(counts, axis=0), Y.repeat(counts))
    assert gap(fsdr.SIR(2).fit(holed, Y, counts), repeated) < 1e-10


def test_a_mistyped_cell_does_not_decide_what_fills_the_gaps():
    X = correlated(1000, 4, np.random.default_rng(0))[0]
    holed = np.where((np.arange(1000) % 3 == 0)[:, None] & (np.arange(4) == 1), np.nan, X)
    clean = survey(Table(holed, X[:, 0])).whole.X
    holed[1, 1] = 1e6
    assert_allclose(survey(Table(holed, X[:, 0])).whole.X[2:], clean[2:], atol=0.02)


def test_gaps_in_empty_collinear_and_very_many_columns():
    total = np.c_[X, X.sum(axis=1), np.nan * Y]
    total[::7, 2] = np.nan
    model = fsdr.SAVE(2).fit(total, Y)
    assert list(model.redundant_features_) == [5, 6]
    assert_allclose(model.transform(total), fsdr.SAVE(2).fit_transform(X, Y), atol=1e-4)
    rng = np.random.default_rng(0)
    wide = np.where(rng.random((700, 520)) < 0.2, np.nan, rng.normal(size=(700, 520)))
    filled = np.where(np.isnan(wide), np.nanmean(wide, axis=0), wide)
    assert_allclose(survey(Table(wide, filled[:, 0])).whole.X, filled, atol=1e-12)


@every_estimator
def test_rounded_shares_give_what_exact_ones_give(method):
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([2, 3, 4, 5, 6], 300)
    y = np.exp(5 * shares[:, 0] - 5 * shares[:, 1]) + 0.05 * rng.normal(size=300)
    expected = method(1).fit(shares, y).standardized_components_
    for held in (*map(shares.round, (3, 4, 6)), (shares + 300).astype(np.float32)):
        assert_allclose(method(1).fit(held, y).standardized_components_, expected, atol=0.03)


def test_real_differences_between_close_columns_are_kept():
    rng = np.random.default_rng(0)
    close = np.c_[X, X[:, 0] + 1e-4 * rng.normal(size=len(X))]
    bands = np.exp(-(np.subtract.outer(np.linspace(0, 1, 60), np.linspace(0, 1, 50)) ** 2) * 200)
    spectra = (rng.normal(size=(len(X), 60)) @ bands).round(5)
    for table in (close, close.round(6), spectra):
        exact = Whitening.of(table.mean(axis=0), np.cov(table.T)).rank
        assert survey(Table(table, Y)).rank == exact


@pytest.mark.parametrize("n, p", [(900, 300), (100, 300)])
def test_whitening_keeps_the_first_independent_columns(n, p):
    table = np.random.default_rng(0).normal(size=(n, p))
    table[:, 5], table[:, 70] = 0, table[:, 3] - table[:, 69]
    covariance = table.T @ table / n
    whitening = Whitening.of(np.zeros(p), covariance)
    assert_array_equal(whitening.kept, np.delete(np.arange(p), [5, 70])[:n])
    identity = whitening.matrix.T @ covariance @ whitening.matrix
    assert_allclose(identity, np.eye(whitening.rank), atol=1e-8)
    assert_allclose(whitening.root @ whitening.root.T, covariance, atol=1e-8)


def test_the_sign_of_tied_loadings_does_not_depend_on_the_order_of_the_rows():
    grid = np.indices((5, 5, 5)).reshape(3, -1).T * 0.1
    for seed in range(8):
        rows = np.random.default_rng(seed).permutation(grid)
        for method in (fsdr.FM, fsdr.FourierSDR):
            found = method(1).fit(rows, rows[:, 0] - rows[:, 1]).components_[0]
            assert_allclose(found, [0.5**0.5, -(0.5**0.5), 0], atol=1e-3)


@every_estimator
def test_inverse_transform_is_the_least_squares_reconstruction(method):
    mixed = X @ np.triu(np.ones((5, 5))) * [1, 10, 100, 0.1, 3] + 7
    model = method(2).fit(mixed, Y)
    projected = model.transform(mixed)
    design = np.c_[projected, np.ones(len(Y))]
    best = design @ np.linalg.lstsq(design, mixed, rcond=None)[0]
    assert_allclose(model.inverse_transform(projected), best, atol=1e-8)
    with pytest.raises(ValueError, match="has 5 columns, and the fit has 2"):
        model.inverse_transform(mixed)
