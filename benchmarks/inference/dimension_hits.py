"""How often each method of `select_dimension` finds the true dimension on the suite.

    python -m benchmarks.inference.dimension_hits [ESTIMATOR ...]

All estimators together take about 7 minutes.
"""

import sys

import numpy as np

import fsdr
from benchmarks.models import suite
from benchmarks.timing import print_table

SEEDS = range(3)
GENERAL = ["cv", "ladle", "bootstrap", "permutation"]
METHODS = {
    "FC": (fsdr.FC(), GENERAL),
    "FM": (fsdr.FM(), GENERAL),
    "SIR": (fsdr.SIR(), [*GENERAL, "asymptotic"]),
    "SAVE": (fsdr.SAVE(), [*GENERAL, "asymptotic"]),
    "DR": (fsdr.DR(), GENERAL),
    "PHD": (fsdr.PHD(residuals=True), [*GENERAL, "asymptotic"]),
    "IHT": (fsdr.IHT(), GENERAL),
    "FourierSDR": (fsdr.FourierSDR(), ["criterion", "cv", "bootstrap"]),
}
OF_THE_MEAN = {"FM", "PHD", "IHT"}


def dimension(estimator, X, y, options):
    """-1 where the method refuses the data."""
    try:
        return fsdr.select_dimension(estimator, X, y, **options).n_components
    except ValueError:
        return -1


def hit_rates(name, method):
    """Right on all designs, and on the normal one; too high; and not above 0 with y shuffled."""
    estimator, excess, nulls = METHODS[name][0], {design: [] for design in suite.DESIGNS}, []
    is_slow = name == "FourierSDR" and method != "criterion"
    options = {"method": method, "n_resamples": 10 if is_slow else 100}
    models = suite.MEAN_MODELS if name in OF_THE_MEAN else suite.MODELS
    for design in suite.DESIGNS:
        for model in models:
            for seed in SEEDS[:1] if is_slow else range(len(SEEDS) * 8 // len(models)):
                X, y, basis = suite.sample(model, design, seed)
                excess[design].append(dimension(estimator, X, y, options) - len(basis))
            nulls.append(dimension(estimator, X, np.random.default_rng(0).permutation(y), options))
    everywhere = np.array(list(excess.values()))
    outcomes = everywhere == 0, np.equal(excess["normal"], 0), everywhere > 0, np.less(nulls, 1)
    return " / ".join(f"{np.mean(each):.0%}" for each in outcomes)


if __name__ == "__main__":
    columns = [*GENERAL, "asymptotic", "criterion"]
    print_table(
        "Right on all designs / right on the normal one / too high / no direction in shuffled y",
        ["estimator", *columns],
        (
            [name, *(hit_rates(name, m) if m in METHODS[name][1] else "" for m in columns)]
            for name in sys.argv[1:] or METHODS
        ),
    )
