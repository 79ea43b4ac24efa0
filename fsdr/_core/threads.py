"""How many threads a call may use, and an ordered map over them.

A public call enters ``budget``. Inside it NumPy's BLAS runs on one thread, and all parallelism is
ours: OpenMP in the pair sum, and ``map_in_order`` over serial code that releases the GIL. Two
pools that spin while they wait would otherwise take each other's cores.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from numbers import Integral
from typing import Any, TypeVar

from . import cores, native

Item = TypeVar("Item")
Result = TypeVar("Result")

_allowed: ContextVar[int | None] = ContextVar("fsdr_threads", default=None)


def count() -> int:
    """Return the number of threads that the calling code may use now."""
    return _allowed.get() or min(cores.count(), _library_limit())


def budget(n_jobs: int | None = None, is_small: bool = False) -> AbstractContextManager[None]:
    """Allow at most ``n_jobs`` threads, and never more than ``count()`` already allows.

    None and -1 mean all of those, -2 all but one, and so on. Work that `is_small` needs no
    limit, unless it must keep to an ``n_jobs``: BLAS would not thread it, and setting one would add
    a tenth to its time.
    """
    return nullcontext() if is_small and n_jobs is None else _limited(n_jobs)


@contextmanager
def _limited(n_jobs: int | None) -> Iterator[None]:
    threads = count()
    if n_jobs is not None:
        if isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0:
            raise ValueError(f"n_jobs must be None or an integer other than 0, not {n_jobs!r}.")
        threads = int(min(threads, n_jobs) if n_jobs > 0 else max(1, threads + 1 + n_jobs))
    token = _allowed.set(threads)
    try:
        with _serial_blas():
            yield
    finally:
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
        with _serial_blas():
            return function(item)

    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="fsdr", initializer=cores.unpin)
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, serially, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _library_limit() -> int:
    """The limit that the environment or threadpoolctl has set on OpenMP, or else on BLAS."""
    limit = native.module and native.module.openmp_threads()
    return limit or min((each.num_threads for each in _blas(True).lib_controllers), default=1 << 30)


@cache
def _blas(with_shared: bool) -> Any:
    """The BLAS libraries whose limit is each thread's own, and if asked the others too."""
    from threadpoolctl import ThreadpoolController

    found = ThreadpoolController().select(user_api="blas")
    return found.select(
        filepath=[
            each["filepath"]
            for each in found.info()
            if with_shared
            or each["internal_api"] == "mkl"
            or each.get("threading_layer") == "openmp"
        ]
    )


def _serial_blas() -> AbstractContextManager[object]:
    # A limit that all threads share is the main thread's to set. If two threads saved and restored
    # it, one could restore the other's temporary value, for good.
    libraries = _blas(threading.current_thread() is threading.main_thread())
    is_threaded = any(each.num_threads > 1 for each in libraries.lib_controllers)
    return _one_thread(libraries) if is_threaded else nullcontext()


@contextmanager
def _one_thread(libraries: Any) -> Iterator[None]:
    set_since = []
    try:
        with libraries.limit(limits=1):
            try:
                yield
            finally:
                set_since = [(each, each.num_threads) for each in libraries.lib_controllers]
    finally:
        for each, limit in set_since:
            if limit > 1:  # someone else's choice, which the saved value must not undo
                each.set_num_threads(limit)
