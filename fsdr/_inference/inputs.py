"""What every inference function does with its arguments."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from .._core import threads
from .._data import Dataset, Table, source_of
from .._estimators.base import Estimator

Method = TypeVar("Method", bound=Estimator)


@contextmanager
def prepared(
    estimator: Estimator,
    X: Any,
    y: Any,
    sample_weight: Any,
    n_jobs: int | None,
    streams: bool = False,
    *,
    groups: Any = None,
    takes_wide: bool = False,
) -> Iterator[Dataset]:
    """Survey the data as the estimator would, within its thread limit and the caller's.

    Dask collections are refused unless `streams` is set, and wide tables unless `takes_wide` is.
    """
    if not isinstance(estimator, Estimator):
        raise TypeError(
            f"estimator must be an fsdr estimator, such as fsdr.FC(2); got {estimator!r}."
        )
    with threads.budget(estimator.n_jobs), threads.budget(n_jobs):
        read = source_of if streams else Table
        data = estimator.survey(read(X, y, sample_weight, estimator.response, groups))
        if data.is_wide and not takes_wide:
            raise ValueError(
                f"X is too wide for this function, which must whiten it: {data.n_rows:,} rows and "
                f"{data.source.width:,} columns. FourierSDR chooses its own dimension, and "
                "feature_tests tells which columns matter."
            )
        yield data


def with_params(estimator: Method, **params: Any) -> Method:
    """An unfitted copy with some arguments changed."""
    return estimator.__sklearn_clone__().set_params(**params)


def column_indices(data: Dataset, features: Any, argument: str = "features") -> list[int]:
    """The distinct encoded columns of one or several of the caller's, by name or by position.

    A factor gives all of its levels, unless one is named as in `encoded_feature_names_`.
    """
    if isinstance(features, str) or not np.iterable(features):
        features = [features]
    encoding, p = data.encoding, data.encoding.n_inputs
    inputs = {encoding.input_name(j): j for j in range(p)}
    positions: list[int] = []
    for feature in features:
        if isinstance(feature, str):
            if feature not in inputs and feature in data.names:
                positions.append(data.names.index(feature))
                continue
            if feature not in inputs:
                raise ValueError(f"{argument} names {feature!r}, which is not a column of X.")
            j = inputs[feature]
        elif isinstance(feature, bool) or not isinstance(feature, Integral):
            raise TypeError(f"{argument} must hold column names or positions; got {feature!r}.")
        elif -p <= int(feature) < p:
            j = int(feature) % p
        else:
            raise ValueError(f"{argument} holds position {feature}, and X has {p} columns.")
        if j in encoding.unused:
            raise ValueError(
                f"{argument} holds {encoding.input_name(j)!r}, which was set aside because its "
                "values hardly repeat."
            )
        positions += encoding.by_input[j].columns
    if not positions:
        raise ValueError(f"{argument} is empty. Name at least one column.")
    return list(dict.fromkeys(positions))
