"""Other implementations to time against. None is installed from here: absent ones are skipped."""

import shutil
import subprocess
import tempfile
from functools import cache

import numpy as np


@cache
def has_r_package(package):
    command = ["Rscript", "-e", f"library({package})"]
    return (
        bool(shutil.which("Rscript"))
        and not subprocess.run(command, capture_output=True).returncode
    )


def run_r(package, code, X, y):
    """Run R code with the matrix `x` and the vector `y` defined; return the numbers it prints."""
    with tempfile.NamedTemporaryFile() as table:
        np.column_stack([X, y]).tofile(table.name)
        n, p = X.shape
        script = f"""
            suppressMessages(library({package}))
            both <- matrix(readBin("{table.name}", "double", {n * (p + 1)}), {n}, byrow = TRUE)
            x <- both[, 1:{p}]; y <- both[, {p + 1}]
            {code}"""
        output = subprocess.check_output(["Rscript", "-"], input=script, text=True)
    return np.array(output.split(), dtype=float)


def time_r(package, call, X, y, seconds=1.0):
    """The best time of an R call, by R's own clock, or None if the package is absent."""
    if not has_r_package(package):
        return None
    code = f"""
        now <- function() as.numeric(Sys.time())
        best <- Inf; deadline <- now() + {seconds}
        invisible(capture.output(repeat {{
            start <- now(); {call}; best <- min(best, now() - start)
            if (now() >= deadline) break
        }}))
        cat(best)"""
    return float(run_r(package, code, X, y)[-1])


_TIME_RELEASE = """
import sys, time, warnings, numpy as np, fsdr
from fsdr import FourierSDR
warnings.simplefilter("ignore")
X, y = np.load(sys.argv[1]).values()
times = []
while sum(times) < {seconds}:
    start = time.perf_counter()
    {call}
    times.append(time.perf_counter() - start)
print(min(times))
"""


def time_release(python, call, X, y, seconds=0.5):
    """The best time of a call under the fsdr that the interpreter `python` has installed."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as table:
        np.savez(table.name, X, y)
        code = _TIME_RELEASE.format(call=call, seconds=seconds)
        return float(subprocess.check_output([python, "-I", "-c", code, table.name]))


ITDR_FC = 'itdr(y, x, 2, wx = 0.1, wy = 1, space = "pdf", xdensity = "normal", method = "FM")'


def keops_eigenvalues(X, y, s=0.1):
    """FC's eigenvalues, with the pair sum as one KeOps reduction on the CPU."""
    from pykeops.numpy import LazyTensor

    n, p = X.shape
    Z = (X - X.mean(0)) @ np.linalg.inv(np.linalg.cholesky(np.cov(X.T))).T
    U = np.c_[Z * np.sqrt(s), (y - y.mean()) / y.std(ddof=1)]
    W = (-LazyTensor(U[:, None]).sqdist(LazyTensor(U[None])) / 2).exp()
    sums = (W * LazyTensor(np.c_[Z, np.ones(n)][None])).sum(axis=1, backend="CPU")
    r = sums[:, p]
    M = Z.T @ ((1 + 2 * s + 2 * s * s) * sums[:, :p] - 2 * s * (1 + s) * r[:, None] * Z)
    return np.linalg.eigvalsh(M + s * r.sum() * np.eye(p))[::-1] / n**2
