"""Each rule of the search against samples that go wrong without it."""

import pytest

from benchmarks.index_model import rules

# rule: a case, and seeds of it
WITNESSES = {
    "held-out indices": ("spectra", [3, 5]),
    "bounded offsets": ("rare columns, noise", [1, 4]),
    "damped offsets": ("rare columns", [2, 3]),
    "least squares on y itself": ("nearly exact", [4, 5]),
    "Fisher's discriminant": ("classes, rare columns", [3, 4]),
    "search on weak evidence": ("zz1, 100 rows", [8, 25]),
    "search untested on few rows a column": ("square among many", [4]),
    "a gain for each loading": ("square, 240 x 60", [9]),
    "a second try": ("steep", [16, 19]),
    "parsimony": ("rare columns, noise", [1, 2]),
    "drop the weakest direction": ("square among many", [3, 4]),
    "finer bumps": ("scale, mixed", [0, 1]),
    "the leading index's bumps": ("zz2, mixed", [0, 4]),
    "no bumps finer than a lattice": ("lattice", [8, 15]),
    "no curve on a rare flag": ("rare flags, noise", [4, 21]),
    "another family at the end": ("signlog, mixed", [5, 12]),
    "floors and ceilings": ("survival", [1, 2]),
    "restrain high leverage": ("rare columns", [0, 1]),
    "start at the periodogram's peaks": ("sine among many", [1, 2]),
    "start from screened columns": ("square, 300 x 90", [0, 1]),
}


@pytest.mark.parametrize("rule", rules.RULES)
def test_the_loss_rises_without_the_rule(rule):
    case, seeds = WITNESSES[rule]
    with_it = sum(rules.loss(case, seed) for seed in seeds)
    with rules.switched_off(rule):
        assert sum(rules.loss(case, seed) for seed in seeds) > 1.2 * with_it
