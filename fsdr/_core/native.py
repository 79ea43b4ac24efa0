"""The compiled kernels, which a machine with no C compiler lacks."""

from importlib import import_module
from types import ModuleType

module: ModuleType | None = None
why_missing: str | None = None
try:
    module = import_module(".._kernels", __package__)
except ImportError as error:
    why_missing = f"the compiled kernels did not load ({error})"
