"""What the benchmarks share: timing side by side, peak memory, and Markdown tables."""

import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Idle BLAS and OpenMP threads spin for up to this long, and would slow the next contestant.
SETTLE_SECONDS = 0.15


def best_time(function, seconds=1.0):
    """The shortest wall time of a call, over about `seconds` and at least one call."""
    best, deadline = float("inf"), time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        function()
        end = time.perf_counter()
        best = min(best, end - start)
        if end >= deadline:
            return best


def race(*functions, seconds=0.4, rounds=3):
    """Each function's best time. They take turns, so that a busy spell slows all alike."""
    times = [float("inf")] * len(functions)
    for _ in range(rounds):
        for k, function in enumerate(functions):
            time.sleep(SETTLE_SECONDS)
            times[k] = min(times[k], best_time(function, seconds))
    return times


_MEASURE_PEAK = """
def _megabytes(field):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) / 1024

{setup}
with open("/proc/self/clear_refs", "w") as _peak:
    _peak.write("5")
_before = _megabytes("VmRSS")
{statement}
print(_megabytes("VmHWM") - _before)
"""


def peak_memory(setup, statement, timeout=600):
    """Megabytes that `statement` adds to a fresh process's resident peak after `setup` (Linux)."""
    code = _MEASURE_PEAK.format(setup=setup, statement=statement)
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, timeout=timeout)
    return float(output.split()[-1])


def duration(seconds):
    """Three significant digits in a fitting unit, or a dash for a peer that is absent."""
    if seconds is None:
        return "-"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.3g}'):,g} {unit}"


def ratio(theirs, ours):
    if theirs is None:
        return "-"
    return f"{theirs / ours:,.0f}x" if theirs > 20 * ours else f"{theirs / ours:.2f}x"


def print_table(title, headings, rows):
    """Print a Markdown table, each row as soon as it is ready."""
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
