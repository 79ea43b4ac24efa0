"""The choice between the native primitives and their NumPy twins."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType

from . import _reference
from ._core import native, threads

_MODULES = {"numpy": _reference} | ({"native": native.module} if native.module else {})
_active = ContextVar("fsdr_backend", default="native" if native.module else "numpy")


def kernels() -> ModuleType:
    """Return the module that holds the active backend's primitives."""
    return _MODULES[_active.get()]


@dataclass(frozen=True)
class BackendInfo:
    """What computes fsdr's inner loops.

    Attributes
    ----------
    name : {"native", "numpy"}
    instruction_set : {"avx512", "avx2", "baseline"} or None
        The vector code in use. None on the NumPy backend.
    openmp : bool
        Whether the pair sum runs on OpenMP threads.
    threads : int
        The threads that a call with ``n_jobs=None`` would use now.
    fallback_reason : str or None
        Why the native backend is missing, if it is.
    """

    name: str
    instruction_set: str | None
    openmp: bool
    threads: int
    fallback_reason: str | None


def backend_info() -> BackendInfo:
    """Report the active backend, its instruction set and its threads.

    Examples
    --------
    >>> import fsdr
    >>> fsdr.backend_info().name in ("native", "numpy")
    True
    """
    return BackendInfo(
        name=_active.get(),
        instruction_set=kernels().instruction_set(),
        openmp=kernels().openmp_threads() is not None,
        threads=threads.count(),
        fallback_reason=native.why_missing,
    )


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Use the ``"native"`` or ``"numpy"`` backend inside a ``with`` block.

    The choice holds for the calling thread or asyncio task alone.

    Examples
    --------
    >>> import fsdr
    >>> with fsdr.use_backend("numpy"):
    ...     fsdr.backend_info().name
    'numpy'
    """
    if name not in ("native", "numpy"):
        raise ValueError(f"The backend must be 'native' or 'numpy', not {name!r}.")
    if name not in _MODULES:
        raise RuntimeError(
            f"The native backend is missing: {native.why_missing}. Reinstall fsdr with a C "
            "compiler."
        )
    token = _active.set(name)
    try:
        yield
    finally:
        _active.reset(token)
