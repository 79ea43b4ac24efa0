"""The exact solver against its peers and the processor's peak.

python -m benchmarks.kernels.pairs
"""

import contextlib
import os
import subprocess
import tempfile
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import fsdr
from benchmarks import peers
from benchmarks.kernels import baseline
from benchmarks.models import suite
from benchmarks.timing import duration, peak_memory, print_table, race, ratio
from fsdr._backend import kernels

# (n, p) and how many times faster than `baseline.py` a whole fit should be.
BASELINE_TARGETS = {(500, 10): 2, (20_000, 10): 3, (5_000, 50): 2.5, (2_000, 200): 1.5}
# Multiplications in the exponential of each instruction set: see fsdr/_simd/vector.h.
EXP_COST = {"avx512": 7, "avx2": 10, "baseline": 10}


def sample(n, p):
    return suite.sample("zz1", "normal", 0, n, p)[:2]


def fit(X, y, backend="native", **settings):
    with fsdr.use_backend(backend):
        return fsdr.FC(2, solver="exact", **settings).fit(X, y).eigenvalues_


def on_instruction_set(name, function):
    def run():
        kernels().select_instruction_set(name)
        function()
        kernels().select_instruction_set(kernels().instruction_sets()[0])

    return run


def wide_sets():
    return kernels().instruction_sets()[:-1] or ["baseline"]


def against_baseline():
    for (n, p), target in BASELINE_TARGETS.items():
        X, y = sample(n, p)
        np.testing.assert_allclose(fit(X, y), baseline.fc_eigenvalues(X, y), rtol=1e-8)
        theirs, *ours = race(
            partial(baseline.fc_eigenvalues, X, y),
            *(on_instruction_set(name, partial(fit, X, y)) for name in wide_sets()),
            partial(fit, X, y, "numpy"),
        )
        cells = (f"{duration(each)} ({ratio(theirs, each)})" for each in ours)
        yield f"{n:,}, {p}", duration(theirs), *cells, f"{target}x"


def against_peers():
    for n, target in [(200, 10), (5_000, 100)]:
        X, y = sample(n, 10)
        theirs, (ours,) = peers.time_r("itdr", peers.ITDR_FC, X, y, 2), race(partial(fit, X, y))
        yield f"{n:,}, 10", "R itdr", *map(duration, (theirs, ours)), ratio(theirs, ours), target
    if find_spec("pykeops"):
        X, y = sample(20_000, 10)
        with contextlib.redirect_stdout(None):  # it reports its compilation
            np.testing.assert_allclose(fit(X, y), peers.keops_eigenvalues(X, y), rtol=1e-8)
        theirs, ours = race(partial(peers.keops_eigenvalues, X, y), partial(fit, X, y), rounds=2)
        yield "20,000, 10", "KeOps", *map(duration, (theirs, ours)), ratio(theirs, ours), 20


def fma_peak():
    """Multiply-adds a second on one core."""
    with tempfile.TemporaryDirectory() as folder:
        program, source = f"{folder}/peak", Path(__file__).with_name("fma_peak.c")
        flags = ["-O3", "-march=native", "-ffp-contract=fast"]
        subprocess.check_call([os.environ.get("CC", "cc"), *flags, source, "-o", program])
        return float(subprocess.check_output(program))


def share_of_peak(peak, n=4096):
    threads = fsdr.backend_info().threads
    for p in (10, 50, 200):
        points = np.random.default_rng(0).standard_normal((n, p + 1)) / np.sqrt(p)
        pairs = partial(kernels().pair_product, (points, None, None), None, points[:, :p].copy())
        for name in wide_sets():
            one, every = race(*(on_instruction_set(name, partial(pairs, t)) for t in (1, threads)))
            work = n * n / 2 * (2 * p + 1 + EXP_COST[name]) / peak
            shares = f"{work / one:.0%}", f"{work / every / threads:.0%}"
            yield p, name, f"{n * n / 2 / every:.3g}", *shares


def thread_scaling():
    for n, p in [(200, 10), (500, 10), (2_000, 10), (20_000, 10), (500, 100), (2_000, 200)]:
        X, y = sample(n, p)
        one, two = race(*(partial(fit, X, y, n_jobs=n_jobs) for n_jobs in (1, 2)), seconds=0.3)
        yield f"{n:,}, {p}", duration(one), duration(two), ratio(one, two)


def memory():
    for n in (25_000, 100_000):
        setup = f"import fsdr, numpy; X = numpy.random.default_rng(0).standard_normal(({n}, 50))"
        fits = (f"fsdr.FC(solver='{name}').fit(X, X[:, 0])" for name in ("exact", "sketch"))
        yield f"{n:,}, 50", *(f"{peak_memory(setup, each):.1f} MB" for each in fits)


if __name__ == "__main__":
    print_table(
        "A whole FC fit against baseline.py",
        ["n, p", "baseline.py", *wide_sets(), "NumPy backend", "target"],
        against_baseline(),
    )
    print_table(
        "Against other software",
        ["n, p", "peer", "its time", "fsdr", "ratio", "target"],
        against_peers(),
    )
    peak = fma_peak()
    print_table(
        f"Share of the peak of {peak:.3g} multiply-adds a second a core",
        ["p", "instructions", "pairs a second", "one core", "all cores"],
        share_of_peak(peak),
    )
    print_table("Threads", ["n, p", "one", "two", "ratio"], thread_scaling())
    print_table("Peak memory above the data", ["n, p", "exact", "sketch"], memory())
