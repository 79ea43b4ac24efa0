"""scikit-learn's estimator protocol, spoken without importing scikit-learn until it asks."""

import inspect
import sys
from typing import Any, ClassVar, Self

from .._core.checks import check_choice

_OUTPUTS = ("default", "pandas", "polars")


class NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's error of this name in programs that do not import it."""


class SklearnTransformer:
    """Parameters, cloning, tags, metadata routing and the choice of output container."""

    _output: str | None = None  # None follows scikit-learn's global setting
    _weight_request: bool | str | None = None
    _defaults: ClassVar[dict[str, Any]]

    def __init_subclass__(cls) -> None:
        _self, *parameters = inspect.signature(cls.__init__).parameters.values()
        cls._defaults = {parameter.name: parameter.default for parameter in parameters}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the constructor's arguments by name."""
        return {name: getattr(self, name) for name in self._defaults}

    def set_params(self, **params: Any) -> Self:
        """Change some of the constructor's arguments. They are checked at the next fit."""
        known = self.get_params()
        for name in params.keys() - known.keys():
            raise ValueError(
                f"Invalid parameter {name!r} for {type(self).__name__}, which takes "
                f"{', '.join(known)}."
            )
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (
            f"{name}={getattr(self, name)!r}"
            for name, default in self._defaults.items()
            if repr(getattr(self, name)) != repr(default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def _settings(self) -> dict[str, Any]:
        """Everything that a fit does not set."""
        return {name: value for name, value in vars(self).items() if name[-1] != "_"}

    def __sklearn_clone__(self) -> Self:
        clone = type(self)(**self.get_params())
        for name in vars(self).keys() & {"_output", "_weight_request"}:
            setattr(clone, name, getattr(self, name))
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=True),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
        )

    def set_fit_request(self, *, sample_weight: bool | str | None) -> Self:
        """Say whether, or under which name, metadata routing passes weights to `fit`."""
        if not isinstance(sample_weight, bool | str | None):
            raise TypeError(
                f"sample_weight must be True, False, None or a name; got {sample_weight!r}."
            )
        self._weight_request = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn which metadata `fit` takes."""
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.fit.add_request(param="sample_weight", alias=self._weight_request)
        return request

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" frame, or the "default" array."""
        if transform is not None:
            check_choice("transform", transform, _OUTPUTS)
            self._output = transform
        return self

    def _output_kind(self) -> str:
        if self._output:
            return self._output
        # Another thread may be half way through importing it.
        get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
        return get_config()["transform_output"] if get_config else "default"
