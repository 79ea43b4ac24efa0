"""Fit 20 million generated rows under a memory cap, and compare two Dask workers with one.

Run as ``python -m benchmarks.large``, on Linux. ``--rows`` sets the largest size.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fsdr
from benchmarks.timing import best_time, duration, print_table, ratio

P, CHUNK_ROWS, CAP_MB = 20, 50_000, 512
ESTIMATORS = {"FourierSDR": lambda: fsdr.FourierSDR(2), "FC": lambda: fsdr.FC(2)}
TRUTH = fsdr.datasets.make_ratio(1, P)[2]


def chunk(seed):
    return fsdr.datasets.make_ratio(CHUNK_ROWS, P, random_state=seed)[:2]


def fit_under_cap(name, n):
    """Runs in a fresh process, where an allocation past the cap fails."""
    resource.setrlimit(resource.RLIMIT_DATA, (CAP_MB << 20, CAP_MB << 20))
    passes, generating = 0, 0.0

    def make_chunks():
        nonlocal passes, generating
        passes += 1
        for seed in range(n // CHUNK_ROWS):
            start = time.perf_counter()
            rows = chunk(seed)
            generating += time.perf_counter() - start
            yield rows

    start = time.perf_counter()
    model = ESTIMATORS[name]().fit_chunks(make_chunks)
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    error = fsdr.subspace_distance(model, TRUTH, metric="sine")
    times = duration(seconds), duration(generating)
    return name, f"{n:,}", passes, *times, f"{peak:.0f} MB", f"{error:.2g}"


def capped_rows(largest):
    for name in ESTIMATORS:
        for n in (largest // 100, largest // 10, largest):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                yield pool.submit(fit_under_cap, name, n).result()


def cluster_times(n, n_workers):
    """Seconds for each estimator, on rows that the workers already hold."""
    import dask
    import dask.array as da
    from distributed import LocalCluster, wait

    partition = dask.delayed(lambda seeds: np.vstack([np.column_stack(chunk(k)) for k in seeds]))
    groups = np.array_split(range(n // CHUNK_ROWS), min(8, n // CHUNK_ROWS))
    table = da.concatenate(
        [da.from_delayed(partition(k), (len(k) * CHUNK_ROWS, P + 1), float) for k in groups]
    )
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **settings) as cluster, cluster.get_client():
        X, y = dask.persist(table[:, :P], table[:, P])
        wait([X, y])
        fsdr.SIR().fit(X, y)  # so that the workers have imported fsdr
        return [best_time(lambda make=make: make().fit(X, y), 0) for make in ESTIMATORS.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    largest = parser.parse_args().rows
    print_table(
        f"Generated chunks of {CHUNK_ROWS:,} x {P}, under a cap of {CAP_MB} MB",
        ["estimator", "rows", "passes", "time", "of it generating", "process peak", "error (sine)"],
        capped_rows(largest),
    )
    one, two = (cluster_times(largest // 10, n_workers) for n_workers in (1, 2))
    print_table(
        f"Dask workers of one thread, {largest // 10:,} x {P} in their memory",
        ["estimator", "one worker", "two workers", "speed-up"],
        (
            (name, duration(slow), duration(fast), ratio(slow, fast))
            for name, slow, fast in zip(ESTIMATORS, one, two, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
