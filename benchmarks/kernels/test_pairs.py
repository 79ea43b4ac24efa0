"""Whole FC fits beside their peers, one table for each shape: `pytest benchmarks/kernels`."""

import time

import pytest

from benchmarks import peers
from benchmarks.kernels import baseline
from benchmarks.kernels.pairs import BASELINE_TARGETS, fit, sample
from benchmarks.timing import SETTLE_SECONDS


def measure(benchmark, function, n, p):
    benchmark.group = f"FC, n={n}, p={p}"
    time.sleep(SETTLE_SECONDS)
    benchmark(function, *sample(n, p))


@pytest.mark.parametrize(("n", "p"), BASELINE_TARGETS)
@pytest.mark.parametrize("function", [fit, baseline.fc_eigenvalues], ids=["fsdr", "baseline"])
def test_against_baseline(benchmark, function, n, p):
    measure(benchmark, function, n, p)


def test_keops(benchmark):
    pytest.importorskip("pykeops")
    peers.keops_eigenvalues(*sample(100, 10))  # compiles its kernel
    measure(benchmark, peers.keops_eigenvalues, 20_000, 10)


def test_fsdr_beside_itdr(benchmark):
    measure(benchmark, fit, 5_000, 10)


class RClock:
    """A timer that advances only by R's own measurements, so that starting R is not counted."""

    elapsed = 0.0

    def __call__(self):
        return self.elapsed


R_CLOCK = RClock()


@pytest.mark.skipif(not peers.has_r_package("itdr"), reason="needs R and its itdr package")
@pytest.mark.benchmark(group="FC, n=5000, p=10", timer=R_CLOCK)
def test_itdr(benchmark):
    def run():
        R_CLOCK.elapsed += peers.time_r("itdr", peers.ITDR_FC, *sample(5_000, 10), seconds=0)

    benchmark.pedantic(run, rounds=3)
