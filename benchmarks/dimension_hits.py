"""How often each method of `select_dimension` finds the true dimension on the suite.

    python -m benchmarks.dimension_hits [ESTIMATOR ...]

All estimators together take about 7 minutes.
"""

import sys

import numpy as np

import fsdr
from benchmarks import suite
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


def hit_rates(name, method):
    """On all designs, on the normal one, and with y shuffled."""
    estimator, hits, nulls = METHODS[name][0], {design: [] for design in suite.DESIGNS}, []
    is_slow = name == "FourierSDR" and method != "criterion"
    options = {"method": method, "n_resamples": 10 if is_slow else 100}
    models = suite.MEAN_MODELS if name in OF_THE_MEAN else suite.MODELS
    for design in suite.DESIGNS:
        for model in models:
            for seed in SEEDS[:1] if is_slow else range(len(SEEDS) * 8 // len(models)):
                X, y, basis = suite.sample(model, design, seed)
                found = fsdr.select_dimension(estimator, X, y, **options).n_components
                hits[design].append(found == len(basis))
            if method != "bootstrap":
                shuffled = np.random.default_rng(0).permutation(y)
                nulls.append(fsdr.select_dimension(estimator, X, shuffled, **options).n_components)
    rates = np.mean(list(hits.values())), np.mean(hits["normal"])
    none = f"{np.mean(np.equal(nulls, 0)):.0%}" if nulls else "-"
    return " / ".join([*(f"{rate:.0%}" for rate in rates), none])


if __name__ == "__main__":
    columns = [*GENERAL, "asymptotic", "criterion"]
    print_table(
        "Right dimension: all designs / normal design / shuffled y",
        ["estimator", *columns],
        (
            [name, *(hit_rates(name, m) if m in METHODS[name][1] else "" for m in columns)]
            for name in sys.argv[1:] or METHODS
        ),
    )
