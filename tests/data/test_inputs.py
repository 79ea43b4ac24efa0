"""Data as users hold it gives the result of a clean array, and bad input a clear error."""

import copy
from decimal import Decimal
from functools import cache

import numpy as np
import pytest
from every_estimator import ESTIMATORS, NAMES, every_estimator, gap, sample
from numpy.testing import assert_allclose, assert_array_equal

import fsdr
from fsdr._data import Table, survey

X, Y = sample()
X.flags.writeable = Y.flags.writeable = False


@cache
def clean_fit(method):
    return method(2).fit(X, Y)


def pandas_frame(values, dtype=None):
    return pytest.importorskip("pandas").DataFrame(values, columns=NAMES).astype(dtype or float)


def polars_frame(values):
    return pytest.importorskip("polars").DataFrame(values, schema=NAMES, orient="row")


def arrow_table(values):
    return pytest.importorskip("pyarrow").table(dict(zip(NAMES, values.T, strict=True)))


def with_cell(value, dtype=float):
    spoilt = X.astype(dtype)
    spoilt[7, 3] = value
    return spoilt


HOLDERS = {
    "list": np.ndarray.tolist,
    "float32": lambda values: values.astype(np.float32),
    "longdouble": lambda values: values.astype(np.longdouble),
    "big-endian": lambda values: values.astype(">f8"),
    "objects": lambda values: values.astype(object),
    "fortran": np.asfortranarray,
    "strided": lambda values: np.repeat(values, 2, axis=1)[:, ::2],
    "reversed": lambda values: values[::-1].copy()[::-1],
    "unmasked": np.ma.masked_invalid,
    "pandas": pandas_frame,
    "pandas-nullable": lambda values: pandas_frame(values, "Float64"),
    "pandas-decimals": lambda values: pandas_frame(values).map(Decimal),
    "polars": polars_frame,
    "arrow": arrow_table,
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("n", [300, 30_000], ids=["one block", "two blocks"])
def test_every_container_gives_the_same_bits(holder, n):
    X, y = sample(n)
    held, clean = HOLDERS[holder](X), fsdr.SIR(2).fit(X, y)
    model = fsdr.SIR(2).fit(held, y)
    assert_array_equal(model.components_, clean.components_)
    assert_allclose(model.transform(held), clean.transform(X), atol=1e-6)


@every_estimator
def test_memory_maps_and_odd_layouts(method, tmp_path):
    np.save(tmp_path / "X.npy", np.asfortranarray(X, np.float32))
    np.save(tmp_path / "y.npy", Y)
    mapped = [np.load(tmp_path / name, mmap_mode="r") for name in ("X.npy", "y.npy")]
    assert_array_equal(method(2).fit(*mapped).components_, clean_fit(method).components_)


@every_estimator
def test_the_callers_arrays_are_left_alone(method):
    given = X.copy(), Y.copy(), np.full(len(Y), 2.0)
    method(2).fit_transform(*given)
    for after, before in zip(given, (X, Y, 2.0), strict=True):
        assert_array_equal(after, before)


@pytest.mark.parametrize(
    "library", ["pandas", "pandas-nullable", "pandas-arrow", "polars", "arrow"]
)
def test_integer_and_boolean_columns(library):
    pd, pa, pl = map(pytest.importorskip, ("pandas", "pyarrow", "polars"))
    columns = {
        "count": (X[:, 0] * 1e8).astype(np.int32),  # not exact in float32
        "flag": X[:, 1] > 0,
        "level": (X[:, 2] * 9 + 50).astype(np.uint8),
        "size": X[:, 3].astype(np.float32),
    }
    frame = {
        "pandas": lambda: pd.DataFrame(columns),
        "pandas-nullable": lambda: pd.DataFrame(columns).convert_dtypes(),
        "pandas-arrow": lambda: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        "polars": lambda: pl.DataFrame(columns),
        "arrow": lambda: pa.table(columns),
    }[library]()
    clean = np.array(list(columns.values()), dtype=float).T
    model = fsdr.SIR(2).fit(frame, Y)
    assert_array_equal(model.components_, fsdr.SIR(2).fit(clean, Y).components_)
    assert list(model.feature_names_in_) == list(columns)
    assert model.transform(frame).dtype == np.float64


@pytest.mark.parametrize("holder", [np.asarray, polars_frame, arrow_table, "pandas"])
def test_float32_in_gives_float32_out_computed_in_float64(holder):
    shifted = (X + 1000).astype(np.float32)
    held = pandas_frame(shifted, "float32") if holder == "pandas" else holder(shifted)
    model = fsdr.SIR(2).fit(held, Y)
    exact = (shifted.astype(float) - model.mean_) @ model.components_.T
    assert model.transform(held).dtype == np.float32
    assert_allclose(model.transform(held), exact, rtol=1e-7)


def test_responses_as_users_hold_them():
    pd, pa, pl = map(pytest.importorskip, ("pandas", "pyarrow", "polars"))
    numbers = [Y.tolist(), Y[:, None], Y.astype(object), pd.Series(Y, dtype="Float64")]
    numbers += [pd.DataFrame({"y": Y}), pl.Series(Y), pl.DataFrame({"y": Y}), pa.table({"y": Y})]
    for y in numbers:
        model = fsdr.SIR(2).fit(X, y)
        assert model.response_ == "numeric"
        assert_array_equal(model.components_, clean_fit(fsdr.SIR).components_)

    codes = np.digitize(Y, [1, 2])
    text = np.array(["a", "b", "c"])[codes]
    labels = [text, text.tolist(), text.astype(object), pd.Series(text), pd.Categorical(codes)]
    labels += [pd.Series(codes, dtype="category"), pl.Series(text), pa.array(text)]
    labels += [pl.Series(text, dtype=pl.Categorical), pa.array(codes).dictionary_encode()]
    for y in labels:
        model = fsdr.SIR(2).fit(X, y)
        assert (model.response_, len(model.classes_)) == ("labels", 3)
        assert gap(model, fsdr.SIR(2, response="labels").fit(X, codes)) < 1e-12
    for y in (Y > 1, pd.Series(Y > 1, dtype="boolean"), pl.Series(Y > 1), (Y > 1).tolist()):
        assert list(fsdr.SIR(1).fit(X, y).classes_) == [False, True]


@every_estimator
def test_units_and_origins_do_not_matter(method):
    units = np.array([1e-8, 1e8, 1.0, 1e-100, 1e100])
    moved = (X + [0, 0, 2.0**20, 5, -5]) * units
    model = method(2).fit(moved, Y * 1e9 + 1e10)
    assert_allclose(
        model.standardized_components_, clean_fit(method).standardized_components_, atol=1e-6
    )
    assert_allclose(model.correlations_, clean_fit(method).correlations_, atol=1e-6)


@every_estimator
def test_redundant_columns_leave_the_projections_unchanged(method):
    dummies = np.eye(3)[np.arange(len(X)) % 3]
    plain = np.column_stack([X, dummies[:, :2]])
    padded = np.column_stack([np.full(len(X), 0.1), X, X[:, 0] - 3 * X[:, 4], dummies, 0 * Y])
    model = method(2).fit(padded, Y)
    assert list(model.redundant_features_) == [0, 6, 9, 10]
    assert not model.components_[:, model.redundant_features_].any()
    assert_allclose(model.transform(padded), method(2).fit_transform(plain, Y), atol=1e-6)


@every_estimator
def test_integer_weights_equal_repeated_rows(method):
    counts = np.random.default_rng(1).integers(0, 4, len(Y))
    weighted = method(2).fit(X, Y, counts)
    repeated = method(2).fit(X.repeat(counts, axis=0), Y.repeat(counts))
    assert weighted.n_samples_ == counts.sum()
    assert_allclose(weighted.components_, repeated.components_, atol=1e-6)


@every_estimator
def test_fitted_attributes_mean_what_they_say(method):
    scaled = X @ np.triu(np.ones((5, 5))) * [1, 10, 100, 0.1, 3]
    model = method(2).fit(scaled, Y)
    projected = model.transform(scaled)
    assert_allclose(projected, (scaled - scaled.mean(axis=0)) @ model.components_.T, atol=1e-10)
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    standardized = model.components_ * scaled.std(axis=0)
    standardized /= np.linalg.norm(standardized, axis=1, keepdims=True)
    assert_allclose(model.standardized_components_, standardized, atol=1e-12)
    assert_array_equal(standardized.max(axis=1), np.abs(standardized).max(axis=1))
    assert_allclose(model.correlations_, np.corrcoef(projected.T, scaled.T)[:2, 2:], atol=1e-10)


ONES = np.ones(len(Y))
BAD_INPUT = {
    "Column 3 of X holds infinity": lambda: (with_cell(-np.inf), Y),
    "Column 3 of X cannot be read": lambda: (with_cell({}, object), Y),
    "Column 3 of X holds text": lambda: (with_cell("1.5", object).tolist(), Y),
    "Column 3 of X is too large": lambda: (with_cell(1e200), Y),
    "Column 1 of X is too large or too small": lambda: (X * [1, 1e-200, 1, 1, 1], Y),
    "masked": lambda: (np.ma.masked_invalid(with_cell(np.nan)), Y),
    "Complex": lambda: (X + 1j, Y),
    "X must be a 2D table": lambda: (X[:, 0], Y),
    "X has rows of unequal length": lambda: ([[1, 2], [3]], [1, 2]),
    "no rows": lambda: (X[:0], Y[:0]),
    "Every column of X is constant": lambda: (X * 0 + 0.1, Y),
    "limit is 1,000,000": lambda: (np.broadcast_to(0.0, (len(Y), 10**7)), Y),
    "unequal lengths: 300 and 299": lambda: (X, Y[1:]),
    "y is missing in every row": lambda: (X, Y * np.nan),
    "y holds infinity": lambda: (X, np.where(Y > 3, np.inf, Y)),
    "No column of X can be used": lambda: ([[f"row {k}"] for k in range(len(Y))], Y),
    "y is constant, so": lambda: (X, ONES / 3),
    "y is constant: it has only one class": lambda: (X, ["a"] * len(Y)),
    "class of its own": lambda: (X, [f"row {k}" for k in range(len(Y))]),
    "y holds text": lambda: (X, [*Y[1:].round(), "n/a"]),
    "X must be an array or a table; got dict": lambda: ({"age": Y}, Y),
    "sample_weight is too large": lambda: (X, Y, ONES * 1e307),
    "y is None": lambda: (X, None),
    "sample_weight is negative in row 0": lambda: (X, Y, -ONES),
    "sample_weight holds NaN": lambda: (X, Y, ONES * np.nan),
    "sample_weight must have one entry": lambda: (X, Y, ONES[1:]),
    "all weights are zero": lambda: (X, Y, 0 * ONES),
    "Too few rows.* 5 ": lambda: (X[:5], Y[:5]),
    "Too few rows.* 4 ": lambda: (X, Y, 100 * (np.arange(len(Y)) < 4)),
    "more than the rank of X, which is 1": lambda: (np.outer(X[:, 0], [1, 2, 3]), Y),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("message", BAD_INPUT)
def test_bad_input_is_named_and_leaves_the_fit_whole(message):
    for method in ESTIMATORS:
        model = copy.copy(clean_fit(method))
        before = dict(vars(model))
        refuses_labels = method is fsdr.FourierRegressor and "class" in message
        expected = "y holds text" if refuses_labels else message
        with pytest.raises((ValueError, TypeError), match=expected):
            model.fit(*BAD_INPUT[message]())
        assert vars(model).keys() == before.keys()
        assert all(vars(model)[name] is value for name, value in before.items())


def test_missing_labels_are_left_out_in_any_container():
    pd, pl = map(pytest.importorskip, ("pandas", "polars"))
    text, flags = ["a", "b", "b", None] * 75, [True, False, False, None] * 75
    holders = [pd.Series(text, dtype=kind) for kind in (object, "string", "category")]
    holders += [pd.Series(flags, dtype="boolean"), pl.Series(text), pl.Series(flags)]
    for y in (*holders, np.array(flags, dtype=float)):
        with pytest.warns(UserWarning, match="Left out 75 row"):
            assert len(fsdr.SIR(response="labels").fit(X, y).classes_) == 2


def test_rare_labels_are_counted():
    X, y = sample(60_000)
    labels = np.minimum(y, 12).astype(int)
    for held in (labels, labels.astype(str), labels.astype(object)):
        response = survey(Table(X, held, response="labels")).response
        classes, counts = np.unique(held, return_counts=True)
        assert response.classes == list(classes)
        assert_array_equal(response.totals, counts)
        assert_array_equal(classes[response.encode(held)], held)


def test_errors_name_a_frames_column():
    pd, pa, pl = map(pytest.importorskip, ("pandas", "pyarrow", "polars"))
    spoilt = pandas_frame(with_cell(np.inf), "Float64")
    for frame in (spoilt, spoilt.assign(age=spoilt["age"] > 0), spoilt.assign(age="text")):
        for held in (frame, pl.from_pandas(frame), pa.Table.from_pandas(frame)):
            with pytest.raises(ValueError, match="Column 'pulse' of X holds infinity.*row 7"):
                fsdr.SIR().fit(held, Y)
    frame = pandas_frame(X).assign(dose=[[1, 2]] * len(Y))
    for held in (frame, pa.Table.from_pandas(frame)):
        with pytest.raises(TypeError, match="Column 'dose' of X cannot be read"):
            fsdr.SIR().fit(held, Y)
    with pytest.raises(ValueError, match="more than one column named 'age'"):
        fsdr.SIR().fit(pandas_frame(X).rename(columns={"dose": "age"}), Y)
    with pytest.raises(TypeError, match=r"X\.collect\(\)"):
        fsdr.SIR().fit(polars_frame(X).lazy(), Y)


@every_estimator
@pytest.mark.parametrize(
    "setting", [{"n_components": -1}, {"n_components": 1.5}, {"response": "x"}, {"n_jobs": 0}]
)
def test_bad_arguments_are_named(method, setting):
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        method(**setting).fit(X, Y)


@every_estimator
def test_an_unfitted_model_says_so(method):
    model = method()
    for call in (lambda: model.transform(X), model.summary, model.get_feature_names_out):
        with pytest.raises(ValueError, match="not fitted") as caught:
            call()
        assert type(caught.value).__name__ == "NotFittedError"


def test_a_refit_forgets_the_earlier_one():
    model = fsdr.SIR(1).fit(pandas_frame(X), Y > 1).fit(X, Y)
    assert not hasattr(model, "classes_") and not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize("n", [1, 50, 60_000, 500_000])
def test_transform_at_every_size(n):
    model, rows = clean_fit(fsdr.SIR), sample(n, seed=1)[0]
    assert_allclose(model.transform(rows), (rows - model.mean_) @ model.components_.T, atol=1e-13)
    rows[-1, 4] = np.inf
    with pytest.raises(ValueError, match=f"Column 4 of X holds infinity, first in row {n - 1}"):
        model.transform(rows)


def test_transform_keeps_its_digits_far_from_the_origin():
    rows = np.round(sample(60_000)[0] * 64) / 64 + 2.0**40
    model = fsdr.SIR(2).fit(rows[:300], Y)
    assert_allclose(model.transform(rows), (rows - model.mean_) @ model.components_.T, atol=1e-13)


def test_transform_refuses_what_it_would_misread():
    frame = pandas_frame(X)
    named = fsdr.SIR(2).fit(frame, Y)
    assert named.transform(frame[:0]).shape == named.transform(X[:0]).shape == (0, 2)
    with pytest.raises(ValueError, match="same order"):
        named.transform(polars_frame(X)[NAMES[::-1]])
    with pytest.raises(ValueError, match="unseen at fit time:\n- mass"):
        named.transform(frame.rename(columns={"weight": "mass"}))
    with pytest.raises(ValueError, match="has 1 features"):
        named.transform(X[:, :1])
    with pytest.raises(ValueError, match="2D"):
        named.transform(X[0])
    frame.columns = range(5)
    with pytest.raises(ValueError, match="same order"):
        fsdr.SIR(2).fit(frame, Y).transform(frame[[4, 3, 2, 1, 0]])
