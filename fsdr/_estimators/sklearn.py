"""scikit-learn's estimator protocol, spoken without importing scikit-learn until it asks."""

import inspect
import sys
from typing import Any, ClassVar, Self

from .._core.checks import check_choice

_OUTPUTS = ("default", "pandas", "polars")
UNCHANGED = "$UNCHANGED$"  # scikit-learn's marker
Request = bool | str | None


class NotFittedError(ValueError, AttributeError):
    """Stands in for scikit-learn's error of this name in programs that do not import it."""


class SklearnTransformer:
    """Parameters, cloning, tags, metadata routing and the choice of output container."""

    estimator_type: ClassVar[str | None] = None  # or "regressor" or "classifier"
    _output: str | None = None  # None follows scikit-learn's global setting
    # The metadata that each method takes. Groups are requested, as splitters request them.
    _requests: dict[str, dict[str, Request]] = {"fit": {"sample_weight": None, "groups": True}}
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
        for name in vars(self).keys() & {"_output", "_requests"}:
            setattr(clone, name, getattr(self, name))
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error(f"This {type(self).__name__} is not fitted yet. Call fit first.")

    def __sklearn_tags__(self) -> Any:
        from sklearn import utils

        kind = self.estimator_type
        return utils.Tags(
            estimator_type=kind,
            input_tags=utils.InputTags(allow_nan=True, categorical=True, string=True),
            target_tags=utils.TargetTags(required=True),
            transformer_tags=utils.TransformerTags(preserves_dtype=["float64", "float32"]),
            regressor_tags=utils.RegressorTags() if kind == "regressor" else None,
            classifier_tags=utils.ClassifierTags() if kind == "classifier" else None,
        )

    def set_fit_request(
        self, *, sample_weight: Request = UNCHANGED, groups: Request = UNCHANGED
    ) -> Self:
        """Say whether, or under which name, metadata routing passes these to `fit`."""
        return self._request("fit", sample_weight=sample_weight, groups=groups)

    def _request(self, method: str, **requests: Request) -> Self:
        if not _config("enable_metadata_routing", False):
            raise RuntimeError(
                f"set_{method}_request is only available when metadata routing is enabled. Call "
                "sklearn.set_config(enable_metadata_routing=True) first."
            )
        changed = {name: alias for name, alias in requests.items() if alias != UNCHANGED}
        for name, alias in changed.items():  # scikit-learn checks each
            getattr(self.get_metadata_routing(), method).add_request(param=name, alias=alias)
        self._requests = self._requests | {method: self._requests[method] | changed}
        return self

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn which metadata each method takes."""
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        for method, requests in self._requests.items():
            for name, alias in requests.items():
                getattr(routing, method).add_request(param=name, alias=alias)
        return routing

    def set_output(self, *, transform: str | None = None) -> Self:
        """Make `transform` return a "pandas" or "polars" frame, or the "default" array."""
        if transform is not None:
            check_choice("transform", transform, _OUTPUTS)
            self._output = transform
        return self

    def _output_kind(self) -> str:
        return self._output or _config("transform_output", "default")


class SklearnPredictor(SklearnTransformer):
    """The same for an estimator that also has `predict` and a weighted `score`."""

    _requests = SklearnTransformer._requests | {"score": {"sample_weight": None}}

    def set_score_request(self, *, sample_weight: Request = UNCHANGED) -> Self:
        """Say whether, or under which name, metadata routing passes weights to `score`."""
        return self._request("score", sample_weight=sample_weight)


def _config(name: str, default: Any) -> Any:
    # Another thread may be half way through importing it.
    get_config = getattr(sys.modules.get("sklearn"), "get_config", None)
    return get_config()[name] if get_config else default
