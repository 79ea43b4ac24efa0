"""Sufficient dimension reduction: the few linear combinations of X that carry y."""

from . import datasets as datasets
from . import plot as plot
from ._backend import backend_info as backend_info
from ._backend import use_backend as use_backend
from ._candidates.voronoi import voronoi_weights as voronoi_weights
from ._core import stored as _stored
from ._data.reading.response import censored as censored
from ._estimators.fourier import FC as FC
from ._estimators.fourier import FM as FM
from ._estimators.fourier_sdr import FourierSDR as FourierSDR
from ._estimators.hessian import IHT as IHT
from ._estimators.hessian import PHD as PHD
from ._estimators.predictors import FourierClassifier as FourierClassifier
from ._estimators.predictors import FourierRegressor as FourierRegressor
from ._estimators.predictors import FourierSurvival as FourierSurvival
from ._estimators.sliced import DR as DR
from ._estimators.sliced import SAVE as SAVE
from ._estimators.sliced import SIR as SIR
from ._inference.bootstrap import bootstrap as bootstrap
from ._inference.covariance import candidate_covariance as candidate_covariance
from ._inference.dimension import select_dimension as select_dimension
from ._inference.distance import subspace_distance as subspace_distance
from ._inference.features import feature_tests as feature_tests
from ._inference.features import select_features as select_features
from ._inference.singular import singular_vector_covariance as singular_vector_covariance
from ._inference.tuning import tune_bandwidths as tune_bandwidths
from ._inference.wald import wald_test as wald_test

__version__ = "0.2.0"

_stored.register(__name__)
