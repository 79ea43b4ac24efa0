"""Printed tables, the summary and progress reports."""

from dataclasses import dataclass

import numpy as np
import pytest
from every_estimator import NAMES, every_estimator, sample
from numpy.testing import assert_array_equal

import fsdr
from fsdr._core.progress import track
from fsdr._core.reports import Report

X, Y = sample()


@dataclass(frozen=True, eq=False)
class Example(Report):
    name: str = "age"

    def _title(self):
        return f"Test of {self.name}"

    def _columns(self):
        return {
            "feature": [self.name, ("a", "b"), "two\nlines"],
            "statistic": np.array([1234.567, -0.0001, np.nan]),
            "small": [1.5e-7, 0.0, None],
            "pvalue": np.array([1e-30, 0.00312, np.nan]),
            "kept": np.array([True, False, True]),
        }

    def _notes(self):
        return [f"About {self.name}."]


def test_a_report_prints_as_an_aligned_table():
    expected = """\
Test of age

feature    statistic     small   pvalue  kept
---------  ---------  --------  -------  ----
age          1234.57  1.50e-07  <0.0001  yes
a, b            0.00  0.00e+00   0.0031  no
two lines          -         -        -  yes

About age."""
    assert str(Example()) == repr(Example()) == expected


def test_html_is_escaped():
    html = Example("<script>&")._repr_html_()
    assert html.count("&lt;script&gt;&amp;") == 3 and "<script>" not in html
    assert html.count("<tr>") == 4


def test_a_frame_keeps_full_precision():
    pytest.importorskip("pandas")
    assert Example().to_frame().loc["age", "pvalue"] == 1e-30


@every_estimator
def test_the_summary_shows_names_loadings_and_redundant_columns(method):
    frame = pytest.importorskip("pandas").DataFrame(X, columns=NAMES)
    model = method(2).fit(frame.assign(total=frame["age"] + frame["dose"]), Y)
    table, text = model.summary().to_frame(), " ".join(str(model.summary()).split())
    assert list(table.index) == [*NAMES, "total"]
    assert_array_equal(table.T, np.vstack([model.standardized_components_, model.correlations_]))
    assert "2 directions from 300 rows and 6 predictors" in text
    assert f"pulse {model.standardized_components_[0, 3]:.4f}" in text
    assert "y was read as numeric" in text and "earlier predictors: total." in text


def test_the_summary_of_all_directions_prints_the_leading_ones():
    model = fsdr.SAVE().fit(X, Y > 1)
    text = str(model.summary())
    assert "labels, with 2 classes" in text and f"{model.eigenvalues_[0]:.4f}" in text
    assert "loading 3" in text and "loading 4" not in text and "not printed" in text
    assert "loading 5" in str(model.summary(5))
    assert max(map(len, str(model.summary(5)).splitlines())) <= 88


def test_the_summary_flags_a_direction_that_is_noise():
    noise = np.random.default_rng(5).standard_normal(len(X))
    text = str(fsdr.SIR(2).fit(X, X[:, 0] + noise / 2).summary())
    assert "barely determine direction 2" in text and "loading 2*" in text
    assert "direction 1" not in text


def test_a_callable_gets_the_counts():
    calls = []
    with track(lambda *counts: calls.append(counts), 5, "work") as advance:
        advance(2)
        advance(3)
    assert calls == [(2, 5), (5, 5)]


@pytest.mark.parametrize("progress", [None, False, True])
def test_only_true_shows_a_bar(progress, capsys):
    pytest.importorskip("tqdm")
    with track(progress, 5, "work") as advance:
        advance(5)
    printed = "".join(capsys.readouterr())
    assert "5/5" in printed if progress else not printed
