"""What every estimator shares: fitting from a source of rows, and projecting."""

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from .._core import threads
from .._core.checks import check_count
from .._core.stored import Stored
from .._core.typing import Array
from .._data import Chunks, Dataset, InputMatrix, Source, Whitening, source_of, survey
from .._data.dataset import check_within_rank as check_within_rank
from .._data.encoding.columns import Encoding
from .._data.encoding.gaps import GapModel
from .._data.reading.matrix import Columns, is_dask, is_frame
from .._data.reading.response import Labels, Numeric
from .._data.surveying import LEVEL_ROWS
from .projection import as_frame, check_same_columns, project_blocks, project_few
from .sklearn import SklearnTransformer
from .summary import Summary

# How many directions a summary prints for a model that was told to keep them all.
LEADING_DIRECTIONS = 3
# Loadings this close to the largest tie with it, and the first of them is made positive.
TIED = 1e-3


@dataclass(frozen=True)
class Estimate:
    """What a method finds."""

    basis: Array  # (rank, q) in whitened coordinates, the most important direction first
    attributes: dict[str, Any] = field(default_factory=dict)  # fitted attributes of its own
    notes: tuple[str, ...] = ()  # sentences for the summary
    weak: tuple[int, ...] = ()  # the directions that the data barely determine
    warnings: tuple[str, ...] = ()  # notes that `fit` also raises as warnings
    # The same directions under another whitening, if outliers distort the data's or it has none.
    robust: tuple[Whitening, Array] | None = None
    gaps: GapModel | None = None  # if the data's model for them has the same fault
    shares: Array | None = None  # of what the fit explains, for each direction


def signs_of(standardized: Array) -> Array:
    """The sign rule. It reads standardised loadings, so that it does not depend on the units."""
    sizes = np.abs(standardized)
    leading = (sizes >= (1 - TIED) * sizes.max(axis=1, keepdims=True)).argmax(axis=1)
    return np.sign(standardized[np.arange(len(sizes)), leading])


def _describe(data: Dataset, estimate: Estimate) -> dict[str, Any]:
    """The fitted attributes, in the units of X."""
    whitening, columns = estimate.robust or (data.whitening, estimate.basis)
    basis = columns.T
    directions = data.encoding.centred(basis.dot(whitening.matrix.T))
    standardized = directions * whitening.scale
    correlations = basis.dot(whitening.root.T) / (whitening.scale + (whitening.scale == 0))
    signs = signs_of(standardized)

    def over_length(matrix: Array, rows: Array) -> Array:
        return matrix * (signs / np.hypot.reduce(rows, axis=1, initial=0))[:, None]

    labels, encoding = data.source.columns.labels, data.encoding
    if estimate.gaps and encoding.gaps.n:
        encoding = replace(encoding, gaps=estimate.gaps)
    fitted = {
        "_column_labels_": labels,
        "_encoding_": encoding.state(),
        "components_": over_length(directions, directions),
        "standardized_components_": over_length(standardized, standardized),
        "correlations_": over_length(correlations, basis),
        "mean_": whitening.mean.copy(),
        "scale_": whitening.scale,
        "n_components_": len(directions),
        "n_features_in_": data.encoding.n_inputs,
        "n_samples_": data.n,
        "redundant_features_": data.encoding.redundant(whitening.kept),
        "response_": data.response.kind,
        "weak_components_": estimate.weak,
        "notes_": estimate.warnings + estimate.notes + data.notes + data.design.notes,
    }
    if isinstance(data.response, Labels):
        fitted["classes_"] = np.array(data.response.classes, dtype=object)
    if labels and all(isinstance(label, str) for label in labels):
        fitted["feature_names_in_"] = np.array(labels, dtype=object)
    if estimate.shares is not None:
        fitted["explained_shares_"] = estimate.shares
    return fitted | estimate.attributes


class Estimator(SklearnTransformer, Stored):
    """A method supplies `_check_params` and `estimate`, and keeps its arguments as attributes.

    Inference and plots use `survey`, `estimate`, `check_fitted`, `project`, `projections`,
    `encoding` and the traits below, and nothing private.
    """

    _ddof: ClassVar[int] = 0
    targets_mean = False  # whether it estimates the mean subspace or the central one
    has_candidate_matrix: ClassVar[bool] = False
    takes_censored: ClassVar[bool] = False  # whether y may be censored times
    takes_wide: ClassVar[bool] = False  # whether X may be sparse, or have more columns than rows
    # A factor's rarer levels may be pooled. None, if the method shrinks them instead.
    least_level_rows: ClassVar[int | None] = LEVEL_ROWS
    search_range = 0, 10  # the least and most directions of the model behind `feature_tests`
    weight_kind: str = "auto"
    row_order: str = "auto"
    n_components: Any
    response: str
    n_jobs: int | None
    components_: Array
    standardized_components_: Array
    correlations_: Array
    mean_: Array
    scale_: Array
    n_components_: int
    n_features_in_: int
    n_samples_: float
    redundant_features_: Array
    response_: str
    weak_components_: tuple[int, ...]
    notes_: tuple[str, ...]
    _column_labels_: tuple[Any, ...] | None
    _encoding_: dict[str, Any]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.takes_wide
        return tags

    def encoding(self) -> Encoding:
        """How the fit turned the caller's columns into those of `components_`."""
        self.check_fitted()
        return Encoding.from_state(self._encoding_)

    @property
    def encoded_feature_names_(self) -> Array:
        """The names of the columns of `components_`: a factor has one for each level."""
        return np.array(self.encoding().names, dtype=object)

    def _check_params(self) -> None:
        """Refuse bad arguments, before any row is read."""
        raise NotImplementedError

    def estimate(self, data: Dataset) -> Estimate:
        """Run the method without changing the estimator."""
        raise NotImplementedError

    def survey(self, source: Source, is_fit: bool = False) -> Dataset:
        """Check the arguments and the rows, and read them as this estimator does.

        Inference works on the whitened columns, so only a fit may leave factors as codes.
        """
        self._check_params()
        if source.response_kind == "censored" and not self.takes_censored:
            raise ValueError(f"{type(self).__name__} cannot fit censored times. Use FourierSDR.")
        reading = self.weight_kind, self.row_order, self.least_level_rows, self.takes_wide
        data = survey(source, self._ddof, *reading, is_fit and not self.least_level_rows)
        y = data.response
        if self.response == "auto" and isinstance(y, Numeric) and y.resembles_censored:
            raise ValueError(
                "y has two columns that look like a time and an event. For censored times, pass "
                "fsdr.censored(time, event) to FourierSDR. For two numeric responses, set "
                "response='numeric'."
            )
        if data.left_out:
            warnings.warn(f"Left out {data.left_out:,} row(s) that lack a response.", stacklevel=4)
        return data

    def _is_small(self, source: Source) -> bool:
        return False

    def _finished(self, fitted: dict[str, Any]) -> dict[str, Any]:
        """The fitted attributes, with any that depend on the final components."""
        return fitted

    def _fit_source(self, source: Source) -> Self:
        with threads.budget(self.n_jobs, self._is_small(source)):
            data = self.survey(source, is_fit=True)
            estimate = self.estimate(data)
            fitted = self._finished(_describe(data, estimate))
        for message in estimate.warnings:
            warnings.warn(message, stacklevel=3)
        # One assignment, so that an error or Ctrl-C leaves the earlier fit whole.
        self.__dict__ = self._settings() | fitted
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Find the directions.

        Parameters
        ----------
        X : array, memory map, data frame or Dask collection of shape (n, p)
            Numbers, dates and categories, any of which may be missing.
        y : array-like of shape (n,) or (n, k)
            Numbers, one column of class labels, or `censored` times. Rows are paired with X's by
            position.
        sample_weight : array-like of shape (n,), optional
            Counts or sampling weights, as `weight_kind` says.
        groups : array-like of shape (n,), optional
            Labels: the rows that share one are a single independent unit.
        """
        return self._fit_source(source_of(X, y, sample_weight, self.response, groups))

    def fit_chunks(self, make_chunks: Callable[[], Iterable[Any]]) -> Self:
        """Find the directions from rows that are read a chunk at a time.

        Parameters
        ----------
        make_chunks : callable
            Returns a fresh iterator of ``(X, y)``, ``(X, y, weight)`` or ``(X, y, weight,
            groups)``, as arrays or data frames. The weight may be None. It is called once for
            each pass, and must give the same rows every time.

        Examples
        --------
        >>> import fsdr
        >>> def make_chunks():
        ...     for seed in range(10):
        ...         yield fsdr.datasets.make_quadrants(1000, random_state=seed)[:2]
        >>> fsdr.SIR(2).fit_chunks(make_chunks).n_samples_
        10000.0
        """
        return self._fit_source(Chunks(make_chunks, self.response))

    def transform(self, X: Any) -> Any:
        """Project rows on the directions: ``(X - mean_) @ components_.T``.

        Categories are expanded and gaps are filled first, as they were in the fit. The result is
        float32 if X is, and lazy if X is a Dask collection. A data frame must have the columns of
        the one that was fitted, in the same order.
        """
        self.check_fitted()
        if self.n_components_ == 0:
            warnings.warn(
                "The fit found no direction along which y depends on X, so the result has no "
                "columns. Set n_components to force some.",
                stacklevel=2,
            )
        output = self._output_kind()
        if output == "default" and not (self._encoding_["factors"] or self._encoding_["unused"]):
            projected = project_few(X, self.mean_, self.components_)
            if projected is not None:
                return projected
        if not is_dask(X):
            return self.project(output, X)
        from .._data.sources.partitions import map_rows

        # A copy, so that a later fit cannot change what has yet to be computed.
        frozen = copy.copy(self)
        return map_rows(partial(frozen.project, "pandas" if is_frame(X) else "default"), X)

    def projections(
        self, X: Any, chosen: Any = slice(None), with_covariance: bool = True
    ) -> Iterator[tuple[Array, Array | None]]:
        """For each block of rows in memory, the float64 projections on the `chosen` directions.

        Each comes with their (n, q, q) covariance given the observed cells, or with None if the
        block has no gaps. An X without rows has no blocks.
        """
        encoding, components = self.encoding(), self.components_[chosen]
        table = X if isinstance(X, InputMatrix) else InputMatrix(X)
        self._check_columns(table.columns)
        for projected, gaps in project_blocks(table, encoding, self.mean_, self.scale_, components):
            if gaps is None or not with_covariance:
                yield projected, None
            else:
                yield projected, encoding.gap_covariance(gaps, components.T)

    def project(self, output: str, X: Any, chosen: Any = slice(None)) -> Any:
        """`transform` for rows in memory, on the `chosen` directions and in a given container."""
        table, start = InputMatrix(X), 0
        projected = np.empty((table.length, len(self.components_[chosen])), table.output_dtype)
        with threads.budget(1):
            for block, _ in self.projections(table, chosen, with_covariance=False):
                projected[start : start + len(block)] = block
                start += len(block)
        if output == "default":
            return projected
        return as_frame(projected, output, self.get_feature_names_out(), X)

    def _check_columns(self, columns: Columns) -> None:
        """Refuse a table that the fitted directions would misread."""
        if self._column_labels_ and columns.labels:
            check_same_columns(self._column_labels_, columns.labels)
        if columns.width != self.n_features_in_:
            raise ValueError(
                f"X has {columns.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )

    def fit_transform(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None
    ) -> Any:
        """Fit, and project the same rows."""
        return self.fit(X, y, sample_weight, groups=groups).transform(X)

    def inverse_transform(self, X: Any) -> Array:
        """Reconstruct the encoded columns from projections, by least squares.

        The columns are those that `encoded_feature_names_` names, in their own units. Projecting
        a reconstructed row of numbers gives its projections back.
        """
        self.check_fitted()
        q = self.n_components_
        if q == 0 and np.shape(X)[1:] == (0,):
            return np.tile(self.mean_, (len(X), 1))
        table = InputMatrix(X)
        if table.width != q:
            raise ValueError(f"X has {table.width} columns, and the fit has {q} direction(s).")
        # The covariances of the projections with the columns, up to a factor in each row.
        cross = self.correlations_ * self.scale_
        slopes = np.linalg.solve(cross @ self.components_.T, cross)
        restored = table.finite_rows(0, table.length) @ slopes + self.mean_
        return restored.astype(table.output_dtype, copy=False)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Name the projections after the estimator: ``sir0``, ``sir1`` and so on."""
        self.check_fitted()
        if input_features is not None:
            given = list(input_features)
            if given != list(getattr(self, "feature_names_in_", given)):
                raise ValueError("input_features is not equal to feature_names_in_.")
            if len(given) != self.n_features_in_:
                raise ValueError(
                    "input_features should have length equal to the number of features "
                    f"({self.n_features_in_}); got {len(given)}."
                )
        prefix = type(self).__name__.lower()
        return np.array([f"{prefix}{k}" for k in range(self.n_components_)], dtype=object)

    def summary(self, n_components: int | None = None) -> Summary:
        """Report the standardised loadings, the correlations and what the fit noticed.

        Parameters
        ----------
        n_components : int, optional
            How many directions to print. By default all of them, or the first three if the
            estimator's own ``n_components`` is None.

        Examples
        --------
        >>> import fsdr
        >>> X, y, _ = fsdr.datasets.make_quadrants()
        >>> fsdr.SIR(2).fit(X, y).summary().to_frame().columns.tolist()
        ['loading 1', 'loading 2', 'corr 1', 'corr 2']
        """
        self.check_fitted()
        if n_components is not None:
            check_count("n_components", n_components, high=self.n_components_)
        elif self.n_components is None:
            n_components = min(LEADING_DIRECTIONS, self.n_components_)
        encoding = self.encoding()
        names = encoding.names
        return Summary(
            estimator=repr(self),
            n_samples=self.n_samples_,
            feature_names=names,
            encoding=encoding,
            shares=getattr(self, "explained_shares_", None),
            loadings=self.standardized_components_,
            correlations=self.correlations_,
            eigenvalues=getattr(self, "eigenvalues_", None),
            response=self.response_,
            classes=getattr(self, "classes_", None),
            redundant_features=tuple(names[j] for j in self.redundant_features_),
            weak_components=self.weak_components_,
            notes=self.notes_,
            n_printed=n_components or self.n_components_,
        )
