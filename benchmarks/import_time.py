"""What `import fsdr` costs beside `import scipy.linalg`: `python -m benchmarks.import_time`."""

import os
import subprocess
import sys
import tempfile

from benchmarks.timing import ROOT, duration, peak_memory, print_table

MODULES = ["numpy", "scipy.linalg", "fsdr"]


def import_time(module, cache):
    # With compiled bytecode, as an installed package has.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    code = f"from time import perf_counter as now; t = now(); import {module}; print(now() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        rounds = [[import_time(module, cache) for module in MODULES] for _ in range(12)]
    times = dict(zip(MODULES, map(min, zip(*rounds, strict=True)), strict=True))
    print_table(
        "Import",
        ["module", "time", "of scipy.linalg's", "memory"],
        (
            (name, duration(t), f"{t / times['scipy.linalg']:.2f}", f"{memory:.0f} MB")
            for name, t in times.items()
            for memory in [peak_memory("", f"import {name}")]
        ),
    )
