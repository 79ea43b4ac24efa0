"""The index model: y depends on X through a few indices, by way of a link."""

from .fitting import IndexModel, fit_index_model

__all__ = ["IndexModel", "fit_index_model"]
