"""What every estimator shares: fitting from a source of rows, and projecting."""

import warnings
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from .. import _threads
from .._data import Dataset, Predictors, Source, Table, survey
from .._data.response import Labels
from .._data.table import block_rows
from .._typing import Array

Self = TypeVar("Self", bound="Estimator")


@dataclass(frozen=True)
class Estimate:
    """What a method finds."""

    basis: Array  # (rank, q) in whitened coordinates, the most important direction first
    attributes: dict[str, Any] = field(default_factory=dict)  # fitted attributes of its own
    notes: tuple[str, ...] = ()  # sentences for the summary
    weak: tuple[int, ...] = ()  # the directions that the data barely determine


def _unit_rows(matrix: Array) -> Array:
    matrix = matrix / np.abs(matrix).max(axis=1, keepdims=True)  # so that squares stay in range
    return matrix / np.sqrt((matrix * matrix).sum(axis=1, keepdims=True))


def _describe(data: Dataset, estimate: Estimate) -> dict[str, Any]:
    """The fitted attributes, in the units of X."""
    whitening = data.whitening
    directions = whitening.to_original(estimate.basis).T
    standardized = _unit_rows(directions * whitening.scale)
    # The sign rule reads standardised loadings, so that it does not depend on the units.
    largest = standardized[np.arange(len(directions)), np.abs(standardized).argmax(axis=1)]
    signs = np.sign(largest)[:, None]
    covariances = _unit_rows(estimate.basis.T) @ whitening.root.T
    redundant = np.ones(len(whitening.mean), dtype=bool)
    redundant[whitening.kept] = False
    fitted = {
        "components_": signs * _unit_rows(directions),
        "standardized_components_": signs * standardized,
        "correlations_": signs * covariances / np.where(whitening.scale > 0, whitening.scale, 1),
        "mean_": whitening.mean.copy(),
        "n_components_": len(directions),
        "n_features_in_": len(whitening.mean),
        "n_samples_": data.n,
        "redundant_features_": redundant.nonzero()[0],
        "response_": "labels" if data.is_labels else "numeric",
        "weak_components_": estimate.weak,
        "notes_": estimate.notes,
    }
    if isinstance(data.response, Labels):
        fitted["classes_"] = np.array(data.response.classes, dtype=object)
    if data.source.names:
        fitted["feature_names_in_"] = np.array(data.source.names, dtype=object)
    return fitted | estimate.attributes


class Estimator:
    """A method supplies `_check_params` and `_estimate`, and keeps its arguments as attributes."""

    _ddof: ClassVar[int] = 0
    n_components: Any
    response: str
    n_jobs: int | None
    components_: Array
    standardized_components_: Array
    correlations_: Array
    mean_: Array
    n_components_: int
    n_features_in_: int

    def _check_params(self) -> None:
        """Refuse bad arguments, before any row is read."""
        raise NotImplementedError

    def _estimate(self, data: Dataset) -> Estimate:
        """Run the method without changing the estimator."""
        raise NotImplementedError

    def _survey(self, source: Source) -> Dataset:
        self._check_params()
        return survey(source, self._ddof)

    def _fit_source(self: Self, source: Source) -> Self:
        with _threads.budget(self.n_jobs):
            data = self._survey(source)
            fitted = _describe(data, self._estimate(data))
        # One assignment, so that an error or Ctrl-C leaves the earlier fit whole.
        settings = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        self.__dict__ = settings | fitted
        return self

    def fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find the directions. Weights are frequencies: weight 2 is the row twice."""
        return self._fit_source(Table(X, y, sample_weight, self.response))

    def transform(self, X: Any) -> Any:
        """Project rows on the directions: (X - mean_) @ components_.T."""
        rows = Predictors(X)
        if rows.width != self.n_features_in_:
            raise ValueError(
                f"X has {rows.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if self.n_components_ == 0:
            warnings.warn(
                "The fit found no direction along which y depends on X, so the result has no "
                "columns. Set n_components to force some.",
                stacklevel=2,
            )
        dtype = np.float32 if rows.is_float32 else np.float64
        projected, size = np.empty((rows.length, self.n_components_), dtype), block_rows(rows.width)
        for start in range(0, rows.length, size):
            block = rows.finite_rows(start, start + size)
            projected[start : start + size] = (block - self.mean_) @ self.components_.T
        return projected

    def fit_transform(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit, and project the same rows."""
        return self.fit(X, y, sample_weight).transform(X)


def check_within_rank(n_components: int, data: Dataset) -> None:
    if n_components > data.rank:
        raise ValueError(
            f"n_components={n_components} is more than the rank of X, which is {data.rank} "
            f"(n_features={data.source.width}, less any constant or collinear columns)."
        )
