"""The cores that this process may run on."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from . import native


def count() -> int:
    affinity = bound_by_openmp() or hasattr(os, "sched_getaffinity") and os.sched_getaffinity(0)
    cores = len(affinity) if affinity else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


@cache
def bound_by_openmp() -> set[int]:
    """All the cores, where OMP_PROC_BIND or OMP_PLACES has pinned this thread to one of them."""
    is_asked = os.environ.keys() & {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}
    return native.module.openmp_cores() if is_asked and native.module else set()


def unpin() -> None:
    """Free a new thread from the one core that it inherited from a pinned thread."""
    if bound_by_openmp() and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, bound_by_openmp())


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The tightest CPU quota on this process's cgroups (v1 or v2), in whole cores."""
    quotas = []
    with suppress(OSError):
        groups = {}  # by controller, which v2 leaves empty
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
        for line in (root / "proc/self/mountinfo").read_text().splitlines():
            _, _, _, top, mount, *_, kind, _, options = line.split(" ")
            if kind == "cgroup2":
                group, names = groups.get(""), ["cpu.max"]
            elif kind == "cgroup" and "cpu" in options.split(","):
                group, names = groups.get("cpu"), ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
            else:
                continue
            below = group.relative_to(top) if group and group.is_relative_to(top) else Path()
            for ancestor in (below, *below.parents):
                folder = root / mount.lstrip("/") / ancestor
                with suppress(OSError, ValueError):  # absent, or "max"
                    quota, period = " ".join((folder / n).read_text() for n in names).split()
                    if int(quota) > 0:
                        quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)
