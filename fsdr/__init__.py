"""Sufficient dimension reduction: the few linear combinations of X that carry y."""

from . import datasets as datasets
from ._backend import backend_info as backend_info
from ._backend import use_backend as use_backend
from ._distance import subspace_distance as subspace_distance
