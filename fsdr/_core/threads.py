"""How many threads a call may use, and an ordered map over them.

A public call enters ``budget``. Inside it NumPy's BLAS runs on one thread, and all parallelism is
ours: OpenMP in the pair sum, and ``map_in_order`` over serial code that releases the GIL. Two
pools that spin while they wait would otherwise take each other's cores.
"""

from __future__ import annotations

import ctypes
import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from numbers import Integral
from pathlib import Path
from typing import TypeVar

import numpy as np

from .._backend import kernels

Item = TypeVar("Item")
Result = TypeVar("Result")

_allowed: ContextVar[int | None] = ContextVar("fsdr_threads", default=None)


def count() -> int:
    """Return the number of threads that the calling code may use now."""
    return _allowed.get() or min(_usable_cores(), _library_limit())


@contextmanager
def budget(n_jobs: int | None = None) -> Iterator[None]:
    """Allow at most ``n_jobs`` threads, and never more than ``count()`` already allows.

    None and -1 mean all of those, -2 all but one, and so on.
    """
    threads = count()
    if n_jobs is not None:
        if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
        threads = int(min(threads, n_jobs) if n_jobs > 0 else max(1, threads + 1 + n_jobs))
    token, holder = _allowed.set(threads), object()
    try:
        _blas.hold(holder)
        yield
    finally:
        _blas.release(holder)
        _allowed.reset(token)


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Yield ``function(item)`` in order, computed on up to ``count()`` threads.

    The calling thread draws the items, a few ahead of the results. The threads end with the
    iteration, so none is left to trouble a later fork.
    """
    threads, items = count(), iter(items)
    first = list(islice(items, 2 if threads > 1 else 0))
    alone, items = len(first) < 2, chain(iter(first), items)
    del first
    if alone:
        yield from map(function, items)
        return

    def serially(item: Item) -> Result:
        _allowed.set(1)
        return function(item)

    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="fsdr")
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, serially, item))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _cpu_quota() or cores or 1)


def _library_limit() -> int:
    """Read the limit that OMP_NUM_THREADS or threadpoolctl has set on our threading library."""
    limit = kernels().openmp_threads() or _blas.limit()
    if limit is None:
        setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
        limit = int(setting) if setting.isdecimal() else 0
    return limit or _usable_cores()


@cache
def _cpu_quota(root: Path = Path("/")) -> int | None:
    """Return the tightest CPU quota on this process's cgroups (v1 or v2), in whole cores."""
    quotas = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(path.lstrip("/"))
            for ancestor in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / controllers / ancestor
                with suppress(OSError, ValueError):  # absent, or "max"
                    quota, period = " ".join((folder / n).read_text() for n in names).split()
                    if int(quota) > 0:
                        quotas.append(math.ceil(int(quota) / int(period)))
    return min(quotas, default=None)


@cache
def _blas_controls() -> tuple[Callable[[], int | None], Callable[[int | None], object]]:
    """Find the getter and setter of the thread count in the OpenBLAS or MKL that NumPy links."""
    library = ctypes.CDLL(np.linalg._umath_linalg.__file__)
    names = [("MKL_Get_Max_Threads", "MKL_Set_Num_Threads")] + [
        (f"{prefix}openblas_get_num_threads{suffix}", f"{prefix}openblas_set_num_threads{suffix}")
        for prefix in ("scipy_", "")
        for suffix in ("64_", "")
    ]
    for getter, setter in names:
        if hasattr(library, getter):
            return getattr(library, getter), getattr(library, setter)
    return lambda: None, lambda threads: None


class _SerialBlas:
    """Keeps BLAS, whose setting is process-wide, on one thread while any call holds it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        self._outside: int | None = None

    def limit(self) -> int | None:
        """Return the thread count that the user gave BLAS."""
        with self._lock:
            return self._outside if self._holders else _blas_controls()[0]()

    def hold(self, holder: object) -> None:
        with self._lock:
            self._outside = self.limit()
            self._holders.add(holder)
            if len(self._holders) == 1:
                _blas_controls()[1](1)

    def release(self, holder: object) -> None:
        with self._lock:
            if self._holders == {holder}:
                _blas_controls()[1](self._outside)
            self._holders.discard(holder)

    def reset_after_fork(self) -> None:
        """Forget the parent's other threads, which will never release in the child."""
        self._lock = threading.RLock()
        for holder in list(self._holders):
            self.release(holder)


_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_blas.reset_after_fork)
