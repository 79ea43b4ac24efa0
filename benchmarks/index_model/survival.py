"""FourierSDR on censored times, beside Cox's model and R's orthoDr and hMave.

    python -m benchmarks.index_model.survival

The peers' errors are stored for seeds 0 to 2. The dimension is counted on ten seeds.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import fsdr
from benchmarks.index_model.accuracy import geometric_mean
from benchmarks.models import suite, survival_suite
from benchmarks.timing import best_time, duration, print_table


def sample(model, design, seed):
    X, y, basis = survival_suite.sample(model, design, seed)
    return X, fsdr.censored(*y.T), basis


def rows():
    peers = pd.read_csv(Path(survival_suite.__file__).with_name("survival_peers.csv"))
    figures = []
    for (model, design), cell in peers.groupby(["model", "design"], sort=False):
        samples = [sample(model, design, seed) for seed in range(10)]
        given = fsdr.FourierSDR(len(samples[0][2]))
        ours = np.mean([suite.error(given.fit(X, y).components_, B) for X, y, B in samples[:3]])
        hits = np.mean([fsdr.FourierSDR().fit(X, y).n_components_ == len(B) for X, y, B in samples])
        seconds = best_time(partial(given.fit, *samples[0][:2]), 0.1)
        errors = cell.groupby("peer").error.mean()
        figures.append((ours, errors.min(), hits))
        best = f"{errors.min():.3f} ({errors.idxmin()})"
        yield model, design, f"{ours:.3f}", best, f"{hits:.0%}", duration(seconds)
    *errors, hits = np.transpose(figures)
    yield "all", "", *(f"{geometric_mean(e):.3f}" for e in errors), f"{hits.mean():.0%}", ""


if __name__ == "__main__":
    headings = ["model", "design", "error", "best peer", "right dimension", "time, q given"]
    print_table("Censored times, n = 400", headings, rows())
