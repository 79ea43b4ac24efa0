"""Time the classical estimators and the inference functions beside their peers.

python -m benchmarks.inference.speed
"""

from functools import partial
from importlib.util import find_spec

import fsdr
from benchmarks.kernels.baseline import fc_eigenvalues
from benchmarks.models import suite
from benchmarks.peers import time_r
from benchmarks.timing import best_time, duration, print_table, race, ratio

R_METHODS = {"SIR": "sir", "SAVE": "save", "PHD": "phdy"}
R_ROWS = 100_000  # dr takes minutes beyond this
R_RESAMPLES = 100  # d.boots refits each resample from scratch, so its time is scaled up from these


def statsmodels_fit(name, X, y):
    from statsmodels.regression import dimred

    size = len(y) // 10
    if name == "SAVE":
        return dimred.SAVE(y, X, slice_n=size).fit()
    return dimred.SIR(y, X).fit(slice_n=size) if name == "SIR" else dimred.PHD(y, X).fit()


def classical_rows():
    for n in (1_000, 100_000, 1_000_000):
        X, y, _ = suite.sample("rational", "normal", 0, n)
        for name, method in R_METHODS.items():
            calls = [partial(getattr(fsdr, name)(2).fit, X, y)]
            if find_spec("statsmodels"):
                calls.append(partial(statsmodels_fit, name, X, y))
            ours, python, *_ = *race(*calls, seconds=0.2), None
            call = f'dr(y ~ x, method = "{method}", nslices = 10)'
            r = time_r("dr", call, X, y, 0.5) if n <= R_ROWS else None
            cells = duration(python), ratio(python, ours), duration(r), ratio(r, ours)
            yield name, f"{n:,}", duration(ours), *cells


def bootstrap_rows():
    X, y, _ = suite.sample("zz1", "normal", 0)
    ours, once = race(partial(fsdr.bootstrap, fsdr.FC(), X, y), partial(fc_eigenvalues, X, y))
    yield "fsdr.bootstrap", duration(ours), ""
    yield "500 calls of the NumPy baseline", duration(500 * once), ratio(500 * once, ours)
    call = f'd.boots(y, x, wx = 0.1, wy = 1, B = {R_RESAMPLES}, space = "pdf")'
    r = time_r("itdr", call, X, y)
    r = r and r * 500 / R_RESAMPLES
    yield f"itdr's d.boots, scaled from {R_RESAMPLES} resamples", duration(r), ratio(r, ours)


def inference_rows():
    calls = {
        "select_dimension(FC())": partial(fsdr.select_dimension, fsdr.FC()),
        "tune_bandwidths(FC(2))": partial(fsdr.tune_bandwidths, fsdr.FC(2)),
        "wald_test(FC(2))": partial(fsdr.wald_test, fsdr.FC(2), features=4),
        "wald_test(FC(2), corrected=False)": partial(
            fsdr.wald_test, fsdr.FC(2), features=4, corrected=False
        ),
        "wald_test(SIR(2))": partial(fsdr.wald_test, fsdr.SIR(2), features=4),
        "bootstrap(SIR(2))": partial(fsdr.bootstrap, fsdr.SIR(2)),
        "candidate_covariance(FC())": partial(fsdr.candidate_covariance, fsdr.FC()),
    }
    samples = [suite.sample("signlog", "normal", 0, n)[:2] for n in (500, 5_000)]
    for name, call in calls.items():
        yield f"`{name}`", *(duration(best_time(partial(call, X, y), 0.5)) for X, y in samples)


if __name__ == "__main__":
    print_table(
        "Classical estimators, p = 10",
        ["method", "n", "fsdr", "statsmodels", "ratio", "R dr", "ratio"],
        classical_rows(),
    )
    print_table(
        "Bootstrap of FC: n = 500, p = 10, 500 resamples, all dimensions",
        ["", "time", "ratio"],
        bootstrap_rows(),
    )
    print_table("Inference, p = 10", ["call", "n = 500", "n = 5,000"], inference_rows())
