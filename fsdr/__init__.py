"""Sufficient dimension reduction: the few linear combinations of X that carry y."""

from . import datasets as datasets
from . import plot as plot
from ._backend import backend_info as backend_info
from ._backend import use_backend as use_backend
from ._distance import subspace_distance as subspace_distance
from ._voronoi import voronoi_weights as voronoi_weights
from .estimators.classical import DR as DR
from .estimators.classical import IHT as IHT
from .estimators.classical import PHD as PHD
from .estimators.classical import SAVE as SAVE
from .estimators.classical import SIR as SIR
from .estimators.fourier import FC as FC
from .estimators.fourier import FM as FM
from .estimators.refined import FourierSDR as FourierSDR
from .inference._bootstrap import bootstrap as bootstrap
from .inference._covariance import candidate_covariance as candidate_covariance
from .inference._dimension import select_dimension as select_dimension
from .inference._features import feature_tests as feature_tests
from .inference._features import select_features as select_features
from .inference._singular import singular_vector_covariance as singular_vector_covariance
from .inference._tuning import tune_bandwidths as tune_bandwidths
from .inference._wald import wald_test as wald_test
