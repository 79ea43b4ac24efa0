"""Draw what a predictor has fitted, along one direction or over the plane of two.

At each point the other directions take the values that they have in the nearest rows, and the
predictions are averaged. A model with no other directions is drawn exactly.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._core.typing import Array
from .._estimators.base import Estimator
from .._estimators.predictors import FourierPredictor
from .._model.predict.classes import Classes
from .._model.predict.numbers import Numbers
from .._model.predict.times import Times
from . import _marks as draw

POINTS, SIDE = 100, 40  # along a curve, and along each side of a surface
MOST_ROWS = 1_000  # from which the nearest are taken
CURVE_SHARE, SURFACE_SHARE = 0.2, 0.05  # of those, that are averaged at a point
BAND = 0.05, 0.95


def _steps(values: Array, count: int) -> Array:
    low, high = draw.span(values)
    return low + (high - low) * np.linspace(-0.03, 1.03, count)


class Fitted:
    """A predictor's distribution, and some rows' projections on all of its directions."""

    def __init__(self, model: FourierPredictor, X: Any) -> None:
        projected = model.project("default", X).astype(float)
        rows = np.random.default_rng(0).permutation(len(projected))[:MOST_ROWS]
        self.model, self.distribution, self.rows = model, model.distribution(), projected[rows]

    @classmethod
    def of(cls, model: Estimator, X: Any, outcome: draw.Outcome) -> "Fitted | None":
        """None unless the model predicts this outcome, and it has few enough classes to draw."""
        if not isinstance(model, FourierPredictor):
            return None
        distribution = model.distribution()
        if isinstance(distribution, Classes):
            names = list(map(str, vars(model)["classes_"]))
            suits = outcome.classes == names and len(names) <= draw.MAX_LEGEND
        elif isinstance(distribution, Numbers):
            suits = outcome.censored is None and len(distribution.unit) == 1
        else:
            suits = True
        return cls(model, X) if suits else None

    def _near(self, function: Callable[..., Array], chosen: list[int], points: Array) -> Array:
        """A function's values (points, rows, ...) at the nearest rows, moved to each point."""
        from scipy.spatial import KDTree

        along, share = self.rows[:, chosen], (CURVE_SHARE, SURFACE_SHARE)[len(chosen) - 1]
        count = int(np.ceil(share * len(along))) if self.rows.shape[1] > len(chosen) else 1
        scale = along.std(axis=0) + (np.ptp(along, axis=0) == 0)
        moved = self.rows[KDTree(along / scale).query(points / scale, 1 + np.arange(count))[1]]
        moved[:, :, chosen] = points[:, None]
        values = self.model.at_projections(function, moved.reshape(-1, moved.shape[2]))
        return values.reshape(len(points), count, *values.shape[1:])

    def curve(self, ax: Any, k: int, along: Array) -> None:
        """The mean or the median time, with a 90% band; or each class's probability."""
        x, fitted = _steps(along, POINTS), self.distribution
        if isinstance(fitted, Classes):
            heights = self._near(fitted.probabilities, [k], x[:, None]).mean(axis=1)
            # Two strips lie at 0 and 1. With more, each has its own scale.
            strips = np.arange(heights.shape[1]) - 0.45 + 0.9 * heights
            ax.plot(x, heights[:, 1] if heights.shape[1] == 2 else strips, color="0.15")
            return
        if isinstance(fitted, Times):
            curves = self._near(partial(fitted.survival, fitted.steps), [k], x[:, None])
            passed = [(curves.mean(axis=1) > 1 - p).sum(axis=1) for p in (0.5, *BAND)]
            middle = np.append(fitted.steps, np.nan)[passed[0]]
            band = fitted.steps.take(passed[1:], mode="clip")
        else:
            middle = self._near(fitted.mean, [k], x[:, None]).mean(axis=(1, 2))
            levels = (np.arange(POINTS) + 0.5) / POINTS
            pooled = self._near(partial(fitted.quantiles, levels), [k], x[:, None])
            band = np.quantile(pooled.reshape(POINTS, -1), BAND, axis=1, method="hazen")
        ax.plot(x, middle, color="0.15")
        ax.fill_between(x, *band, color="0.15", alpha=0.12, linewidth=0)

    def surface(self, ax: Any, chosen: list[int], across: Array, up: Array) -> None:
        """Contours of the mean or of the risk, or the regions of the most likely classes."""
        from matplotlib.ticker import MaxNLocator

        fitted = self.distribution
        side = SIDE * (1 if self.rows.shape[1] > 2 else 3)
        x, y = np.meshgrid(*(_steps(each, side) for each in (across, up)))
        points = np.column_stack([x.ravel(), y.ravel()])
        if isinstance(fitted, Classes):
            shares = self._near(fitted.probabilities, chosen, points).mean(axis=1)
            for k, colour in enumerate(draw.palette(shares.shape[1])):
                lead = (shares[:, k] - np.delete(shares, k, axis=1).max(axis=1)).reshape(x.shape)
                ax.contourf(x, y, lead, [0, 2], colors=[colour], alpha=0.15, zorder=0)
            return
        function = fitted.risk if isinstance(fitted, Times) else fitted.mean
        heights = self._near(function, chosen, points).mean(axis=1).reshape(x.shape)
        # Only levels that rows reach, or the corners would decide them.
        reached = self.model.at_projections(function, self.rows)
        levels = MaxNLocator(7).tick_values(*np.quantile(reached, [0.02, 0.98]))
        lines = ax.contour(x, y, heights, levels, colors="0.2", linewidths=0.8, linestyles="-")
        ax.clabel(lines, fontsize="x-small", fmt="risk %g" if isinstance(fitted, Times) else "%g")
