"""A fixture that repeats a test on NumPy and on each instruction set that this machine has."""

import pytest

import fsdr
from fsdr._backend import kernels

NATIVE = kernels().instruction_sets() if fsdr.backend_info().name == "native" else []


@pytest.fixture(params=[*NATIVE, "numpy"])
def every_instruction_set(request):
    with fsdr.use_backend("numpy" if request.param == "numpy" else "native"):
        if request.param == "numpy":
            yield
            return
        kernels().select_instruction_set(request.param)
        yield
        kernels().select_instruction_set(NATIVE[0])
