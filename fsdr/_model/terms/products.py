"""The primitives that pass over the rows, on as many threads as the call may use."""

from collections.abc import Callable
from typing import Any

from ..._backend import kernels
from ..._core import threads
from ..._core.typing import Array


def _threaded(name: str) -> Callable[..., Any]:
    return lambda *arguments: getattr(kernels(), name)(*arguments, threads=threads.count())


gram = _threaded("gram")
index_derivatives = _threaded("index_derivatives")
index_variances = _threaded("index_variances")
level_sums = _threaded("level_sums")
leverages = _threaded("leverages")
linear_values = _threaded("linear_values")
link_terms = _threaded("link_terms")
normal_sums = _threaded("normal_sums")
posterior = _threaded("posterior")
project = _threaded("project")
softmax = _threaded("softmax")
student = _threaded("student")


def inverse_root(matrix: Array) -> Array:
    """R with R.T @ R the inverse of a penalised Gram matrix, or of each in a stack."""
    size = matrix.shape[-1]
    matrix.reshape(*matrix.shape[:-2], size * size)[..., :: size + 1] *= 1 + 1e-11  # for rounding
    return kernels().inverse_root(matrix)
