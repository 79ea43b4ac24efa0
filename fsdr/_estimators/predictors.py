"""The regressor, the classifier and the survival model: FourierSDR with a final link."""

import copy
import math
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from .._core import threads
from .._core.checks import check_probability
from .._core.progress import Progress
from .._core.typing import Array
from .._data import Dataset, InputMatrix, Source, Table
from .._data.reading.matrix import is_dask
from .._data.reading.response import Labels, Numeric
from .._data.reading.rows import Rows, join
from .._model.predict import scores
from .._model.predict.choice import related_by_chance
from .._model.predict.classes import Classes, fit_classes
from .._model.predict.numbers import Numbers, fit_numbers
from .._model.predict.surface import Distribution
from .._model.predict.times import Times, fit_times
from .._model.predict.training import Training
from .base import Estimate
from .fourier_sdr import MAX_COMPONENTS, FourierSDR
from .projection import project_few
from .sklearn import SklearnPredictor

UNSCREENED_COLUMNS = 250  # the ridge needs all the columns, and a search costs their cube
OUTPUT_CELLS = 1 << 17  # of one block of results, so that its temporaries stay small
FEW_ROWS = 2_000  # are predicted in one block, however many results each has
# A result for each row, from its indices and, if some row has gaps, their covariances.
OfIndices = Callable[[Array, Array | None], Array]


def _vector(values: Any, argument: str) -> Array:
    vector = InputMatrix.of_column(values if np.ndim(values) else [values], argument)
    if not vector.length:
        raise ValueError(f"{argument} is empty.")
    return vector.finite_rows(0, vector.length)[:, 0]


def _without_columns(rows: Rows) -> list[Rows]:
    return [rows._replace(X=np.empty((len(rows.w), 0)), missing=None, levels=None)]


class FourierPredictor(FourierSDR, SklearnPredictor):
    """A subclass names the response that it takes, and fits that response's distribution."""

    subspace = "central"
    _distribution_type: ClassVar[type[Distribution]]
    _fit_distribution: ClassVar[Any]
    _distribution_: dict[str, Any]
    _to_indices_: tuple[Array, Array]  # a factor and a shift for each projection

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        max_components: int = MAX_COMPONENTS,
        weight_kind: str = "auto",
        row_order: str = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: Progress = False,
    ) -> None:
        self.n_components = n_components
        self.max_components = max_components
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _heeds_units(self, data: Dataset) -> bool:
        """Whether new rows will come from new units. A sorted table is no sign of that."""
        return self.row_order == "series" or data.design.unit_kind == "groups"

    def _may_screen(self, data: Dataset) -> bool:
        return data.is_wide or data.rank > UNSCREENED_COLUMNS

    def _own_attributes(self, data: Dataset) -> dict[str, Any]:
        return {}

    def estimate(self, data: Dataset) -> Estimate:
        own, model = self._own_attributes(data), self.tracked_model(data)
        heeds_units = self._heeds_units(data)
        most = self.max_components if self.n_components == "auto" else 0
        if most and related_by_chance(model, heeds_units):
            model, most = replace(model, n_components=0, criterion=np.zeros(1)), 0
        rows = Training.of(data, model, heeds_units)
        model, distribution = type(self)._fit_distribution(rows, model, most)
        own["_distribution_"] = distribution.state()
        own["_to_indices_"] = model.sample.reading.to_original(model.B)
        estimate = self.describe(data, model)
        return replace(estimate, attributes=estimate.attributes | own)

    def _finished(self, fitted: dict[str, Any]) -> dict[str, Any]:
        """The link's indices differ from the projections in sign, scale and origin."""
        directions, constant = fitted["_to_indices_"]
        cross = fitted["correlations_"] * fitted["scale_"]
        factor = (cross * directions.T).sum(axis=1) / (cross * fitted["components_"]).sum(axis=1)
        return fitted | {"_to_indices_": (factor, fitted["mean_"] @ directions + constant)}

    def distribution(self) -> Any:
        """The fitted distribution of y, whose methods take the link's indices."""
        self.check_fitted()
        return self._distribution_type.from_state(self._distribution_)

    def at_projections(
        self, function: OfIndices, projected: Array, covariance: Array | None = None
    ) -> Array:
        """One of that distribution's methods, at the rows that have these projections."""
        factor, shift = self._to_indices_
        covariance = None if covariance is None else covariance * factor * factor[:, None]
        return function(projected * factor + shift, covariance)

    def _at_block(self, function: OfIndices, block: tuple[Array, Array | None]) -> Array:
        with np.errstate(over="ignore"):  # a cell may be near the largest float
            return self.at_projections(function, np.nan_to_num(block[0]), block[1])

    def _in_memory(self, function: OfIndices, none: Array, X: Any) -> Array:
        table, start = InputMatrix(X), 0
        result = np.empty((table.length, *none.shape[1:]), none.dtype)
        with threads.budget(self.n_jobs):
            size = max(1, OUTPUT_CELLS // math.prod(none.shape[1:]))
            blocks = (
                (z[k : k + size], None if blur is None else blur[k : k + size])
                for z, blur in self.projections(table)
                for k in range(0, len(z), size)
            )
            for block in threads.map_in_order(partial(self._at_block, function), blocks):
                result[start : start + len(block)] = block
                start += len(block)
        return result

    def _at_rows(self, function: OfIndices, X: Any) -> Any:
        """`function` at the rows of X: a block at a time, and lazily for a Dask collection."""
        if not (self._encoding_["factors"] or self._encoding_["unused"]):
            projected = project_few(X, self.mean_, self.components_, keeps_type=False)
            if projected is not None and len(projected) <= FEW_ROWS:
                return self.at_projections(function, projected)
        none = function(np.empty((0, self.n_components_)), None)
        if not is_dask(X):
            return self._in_memory(function, none, X)
        from .._data.sources.partitions import map_rows

        # A copy, so that a later fit cannot change what has yet to be computed.
        frozen = copy.copy(self).set_params(n_jobs=1)
        return map_rows(partial(frozen._in_memory, function, none), X)

    def _scored_rows(self, X: Any, y: Any, sample_weight: Any) -> Rows:
        """The responses, weights and positions of the rows that have both."""
        self.check_fitted()
        parts = Table(X, y, sample_weight, self.response).scan(_without_columns)
        if not parts or not len((rows := join(parts)).w):
            raise ValueError("No row has both a response and a positive weight.")
        if rows.left_out:
            warnings.warn(f"Left out {rows.left_out:,} row(s) that lack a response.", stacklevel=3)
        return rows._replace(w=rows.w / rows.w.max())


class FourierRegressor(FourierPredictor):
    """Predict numbers, with their intervals, from a few directions that can be drawn.

    Its parameters, attributes and `transform` are `FourierSDR`'s. With several responses, each
    result has an axis for them after that of the rows.

    Examples
    --------
    >>> import fsdr
    >>> X, y, _ = fsdr.datasets.make_ratio(1000)
    >>> model = fsdr.FourierRegressor().fit(X[:500], y[:500])
    >>> low, high = model.predict_interval(X[500:], level=0.9).T
    >>> model.n_components_, 0.85 < float(((low <= y[500:]) & (y[500:] <= high)).mean()) < 0.95
    (2, True)
    """

    response = "numeric"
    estimator_type = "regressor"
    _distribution_type, _fit_distribution = Numbers, fit_numbers
    _constants_: Array  # for each response: its value if it was constant, and otherwise NaN

    def _own_attributes(self, data: Dataset) -> dict[str, Any]:
        assert isinstance(data.response, Numeric)
        constants, varying = np.full(len(data.response.mean), np.nan), data.response.varying
        if varying is not None:
            constants = data.source.sum(lambda rows: rows.y[:1].tolist())[0]
            constants = np.where(np.isin(np.arange(len(constants)), varying), np.nan, constants)
        return {"_constants_": constants}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _for_each_response(self, function: OfIndices, X: Any) -> Any:
        return self._at_rows(partial(_with_constants, function, self._constants_), X)

    def _check_width(self, y: Array) -> None:
        if y.shape[1] != len(self._constants_):
            raise ValueError(
                f"y has {y.shape[1]} columns, and the fit had {len(self._constants_)}."
            )

    def predict(self, X: Any) -> Any:
        """The mean of y for each row."""
        return self._for_each_response(self.distribution().mean, X)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Any:
        """An (n, k) array of y's quantiles, at k probabilities between 0 and 1."""
        numbers, levels = self.distribution(), _vector(quantiles, "quantiles")
        if not 0 < levels.min() <= levels.max() < 1:
            raise ValueError(f"quantiles must lie strictly between 0 and 1; got {quantiles!r}.")
        return self._for_each_response(partial(numbers.quantiles, levels), X)

    def predict_interval(self, X: Any, level: float = 0.9) -> Any:
        """An (n, 2) array of central intervals, each of which holds y with this probability."""
        check_probability("level", level, 0.9)
        return self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2])

    def log_likelihood(self, X: Any, y: Any) -> Array:
        """The log of each row's predictive density at y, summed over the responses that vary."""
        numbers, table = self.distribution(), Table(X, y, None, self.response)
        result, start = np.empty(table.length), 0
        for block in self.projections(table.X):
            stop = start + len(block[0])
            self._check_width(values := table.y.rows(start, stop))
            density = partial(numbers.log_density, values[:, np.isnan(self._constants_)])
            result[start:stop], start = self._at_block(density, block).sum(axis=1), stop
        return result

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2, averaged over the responses."""
        rows = self._scored_rows(X, y, sample_weight)
        self._check_width(rows.y)
        return scores.r_squared(rows.y, self.predict(X)[rows.index].reshape(rows.y.shape), rows.w)


def _with_constants(function: OfIndices, constants: Array, z: Array, covariance: Any) -> Array:
    """Put back the constant responses, and drop the axis of a single one."""
    values = function(z, covariance)
    if len(constants) == 1:
        return values[:, 0]
    result = np.empty((len(z), len(constants), *values.shape[2:]))
    result.swapaxes(1, -1)[:] = constants
    result[:, np.isnan(constants)] = values
    return result


class FourierClassifier(FourierPredictor):
    """Predict classes, with their probabilities, from a few directions that can be drawn.

    Its parameters, attributes and `transform` are `FourierSDR`'s. The labels may be integers,
    whole floats, text or booleans, and `classes_` lists them in sorted order.

    Examples
    --------
    >>> import fsdr
    >>> X, _, _ = fsdr.datasets.make_ratio(1000)
    >>> inside = X[:, 0] ** 2 + X[:, 1] ** 2 < 1.5
    >>> model = fsdr.FourierClassifier().fit(X[:500], inside[:500])
    >>> model.n_components_, model.score(X[500:], inside[500:]) > 0.9
    (2, True)
    """

    response = "labels"
    estimator_type = "classifier"
    _distribution_type, _fit_distribution = Classes, fit_classes
    classes_: Array

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Any:
        if getattr(y, "shape", ())[1:] == (1,):
            exceptions = sys.modules.get("sklearn.exceptions")
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, getattr(exceptions, "DataConversionWarning", UserWarning), 2)
        return super().fit(X, y, sample_weight, groups=groups)

    fit.__doc__ = FourierSDR.fit.__doc__

    def survey(self, source: Source, is_fit: bool = False) -> Dataset:
        data = super().survey(source, is_fit)
        assert isinstance(data.response, Labels)
        for label in data.response.classes:
            if isinstance(label, float | np.floating) and not float(label).is_integer():
                raise ValueError(
                    f"Unknown label type: y is continuous, with values such as {label}. Use "
                    "FourierRegressor, or pass the labels as text."
                )
        return data

    def _own_attributes(self, data: Dataset) -> dict[str, Any]:
        assert isinstance(data.response, Labels)
        labels = data.response.classes
        classes, kinds = np.fromiter(labels, object), set(map(type, labels))
        is_plain = len(kinds) == 1 and np.isscalar(labels[0])
        return {"classes_": np.array(labels) if is_plain else classes}

    def predict_proba(self, X: Any) -> Any:
        """Each row's probabilities, in the order of `classes_`."""
        return self._at_rows(self.distribution().probabilities, X)

    def predict_log_proba(self, X: Any) -> Any:
        """Their logarithms, which are finite."""
        return self._at_rows(self.distribution().log_probabilities, X)

    def predict(self, X: Any) -> Any:
        """The most likely class of each row."""
        classes = self.distribution()
        return self._at_rows(partial(classes.most_likely, self.classes_), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows whose class is predicted."""
        rows = self._scored_rows(X, y, sample_weight)
        return float(np.average(self.predict(X)[rows.index] == rows.y, weights=rows.w))


class FourierSurvival(FourierPredictor):
    """Predict survival curves from a few directions. The hazards need not be proportional.

    y is `censored(time, event)`. Its parameters, attributes and `transform` are `FourierSDR`'s.

    Examples
    --------
    >>> import fsdr, numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(500, 5))
    >>> time = rng.exponential(np.exp(1 - X[:, 0] ** 2))
    >>> model = fsdr.FourierSurvival().fit(X, fsdr.censored(np.minimum(time, 3), time < 3))
    >>> model.n_components_, model.predict_survival(X, [1, 2]).shape
    (1, (500, 2))
    """

    response = "censored"
    _distribution_type, _fit_distribution = Times, fit_times

    def predict(self, X: Any) -> Any:
        """A risk score between 0 and 1 for each row: a higher one fails sooner."""
        return self._at_rows(self.distribution().risk, X)

    def predict_survival(self, X: Any, times: Any) -> Any:
        """An (n, k) array: each row's chance of outliving each of k times."""
        curves = self.distribution()
        return self._at_rows(partial(curves.survival, _vector(times, "times")), X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Harrell's concordance of the risk scores."""
        rows = self._scored_rows(X, y, sample_weight)
        return scores.concordance(rows.y[:, 0], rows.y[:, 1], self.predict(X)[rows.index], rows.w)
