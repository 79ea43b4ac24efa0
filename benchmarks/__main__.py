"""Print the hardware and the timings that need no data files: `python -m benchmarks`."""

import os
import platform
import subprocess
import sys

import numpy as np

import fsdr

TIMINGS = [
    "index_model.speed",
    "kernels.pairs",
    "kernels.sketch",
    "inference.speed",
    "large",
    "sweep",
    "import_time",
]

print(subprocess.getoutput("lscpu | grep -E '^(Model name|CPU family|Model|Thread|L2)'"))
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, NumPy {np.__version__}")
print(fsdr.backend_info(), flush=True)
for name in TIMINGS:
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
