"""Pickles that outlive the package's layout and NumPy's.

Format 1 (fsdr 0.1) names private modules and holds NumPy's own pickles of arrays. Later ones name
only ``fsdr.<Class>``, and spell arrays in built-in types, as NumPy 1 cannot read NumPy 2's.
Format 3 adds two fields to an encoding, whose defaults are what format 2 meant.
"""

import sys
from typing import Any, ClassVar, Self

import numpy as np

# Raise it, and add a step to `_migrate`, when an attribute changes its name or meaning.
FORMAT = 3
_ARRAY = "__array__"
_FORMAT_1_MODULES = (
    "estimators",
    "estimators.classical",
    "estimators.classical._hessian",
    "estimators.classical._sliced",
    "estimators.fourier",
    "estimators.fourier._estimators",
    "estimators.refined",
    "estimators.refined._estimator",
)


class Stored:
    """Pickles an estimator's attributes: arrays and built-in types, which may be nested."""

    _defaults: ClassVar[dict[str, Any]]  # of the constructor's parameters

    def __getstate__(self) -> dict[str, Any]:
        return {"format": FORMAT, "attributes": _encode(vars(self))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > FORMAT:
            raise ValueError(
                f"This pickle has format {state['format']}, and this version of fsdr reads "
                f"formats up to {FORMAT}. Upgrade fsdr, or refit."
            )
        vars(self).update(self._defaults | _migrate(_decode(state["attributes"]), state["format"]))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin


def register(package: str) -> None:
    """Give the exported classes their public names, and let format 1's modules lead to them."""
    module = sys.modules[package]
    for value in vars(module).values():
        if isinstance(value, type) and issubclass(value, Stored):
            value.__module__ = package
    sys.modules.update({f"{package}.{name}": module for name in _FORMAT_1_MODULES})


def _migrate(attributes: dict[str, Any], written_as: int) -> dict[str, Any]:
    if written_as < 2 and "_weight_request" in attributes:
        weights = attributes.pop("_weight_request")
        attributes["_requests"] = {"fit": {"sample_weight": weights, "groups": True}}
    if written_as < 2 and "solver_" in attributes:
        attributes["sigma_w2_"] = attributes["sigma_w2"]
    if "components_" in attributes and "_encoding_" not in attributes:
        # Without the covariances, a gap gets its column's mean.
        labels, p = attributes["_column_labels_"], attributes["n_features_in_"]
        names = tuple(map(str, labels)) if labels and labels != tuple(range(p)) else None
        gaps = attributes["mean_"], attributes["scale_"] ** 2, None
        plain = {"n_inputs": p, "input_names": names, "factors": {}, "unused": (), "gaps": gaps}
        attributes["_encoding_"] = plain
    return attributes


def _encode(value: Any) -> Any:
    if isinstance(value, np.str_ | np.bytes_):  # an empty one has no array of its own size
        return value.item()
    if type(value) is np.ndarray or isinstance(value, np.generic):
        array = np.asarray(value)
        data = _encode(array.ravel().tolist()) if array.dtype.hasobject else array.tobytes()
        shape = array.shape if array is value else None  # None marks a scalar
        return {_ARRAY: (np.lib.format.dtype_to_descr(array.dtype), shape, data)}
    return _map(_encode, value)


def _decode(value: Any) -> Any:
    if type(value) is not dict or _ARRAY not in value:
        return _map(_decode, value)
    description, shape, data = value[_ARRAY]
    dtype = np.lib.format.descr_to_dtype(description)
    flat = np.fromiter(_decode(data), dtype) if dtype.hasobject else np.frombuffer(data, dtype)
    return flat[0] if shape is None else flat.reshape(shape).copy()


def _map(function: Any, value: Any) -> Any:
    """Apply `function` to the items of a built-in container, and leave anything else."""
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value
