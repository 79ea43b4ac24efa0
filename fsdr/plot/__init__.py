"""Figures of fitted estimators and of results. Needs Matplotlib: ``pip install "fsdr[plot]"``.

Each function draws on ``ax``, or on a new figure, and returns what it drew on. Those with a panel
for each direction or bandwidth take a sequence of axes, or one for the first panel alone.
Directions are counted from 0 in arguments, like the rows of ``components_``, and from 1 in labels,
like the summary.

>>> import fsdr
>>> X, y, _ = fsdr.datasets.make_quadrants()
>>> model = fsdr.SIR(2).fit(X, y)
>>> [ax.get_xlabel() for ax in fsdr.plot.projections(model, X, y)]
['direction 1', 'direction 2']
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.checks import check_choice, check_count
from .._core.typing import Array
from .._data import Table
from .._data.reading.response import ClassTotals, Labels
from .._estimators.base import Estimator
from .._inference.bootstrap import BootstrapResult, error_multiplier
from .._inference.dimension import METHODS, DimensionResult
from .._inference.tuning import TuningResult
from . import _marks as draw
from ._fitted import Fitted

__all__ = [
    "dimension",
    "loadings",
    "plane",
    "projections",
    "scree",
    "shares",
    "survival",
    "tuning",
    "variability",
]

MAX_PANELS = 4  # directions drawn when the caller names none
MAX_EIGENVALUES = 30


def _check_type(argument: str, value: Any, kind: type, maker: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{argument} must be {maker}; got a {type(value).__name__}.")


def _check_model(model: Any) -> None:
    _check_type("model", model, Estimator, "a fitted fsdr estimator")
    model.check_fitted()


def _chosen(model: Estimator, components: int | Sequence[int] | None, ax: Any) -> list[int]:
    """The directions to draw: those named, or else as many leading ones as there are axes."""
    _check_model(model)
    if model.n_components_ == 0:
        raise ValueError("The fit found no direction to draw. Set n_components to force some.")
    if components is None:
        return list(range(min(model.n_components_, MAX_PANELS if ax is None else np.size(ax))))
    chosen = np.ravel(components).tolist()
    for k in chosen:
        check_count("Each of components", k, low=0, high=model.n_components_ - 1)
    return chosen


def _view(model: Estimator, X: Any, y: Any, chosen: list[int]) -> tuple[Array, draw.Outcome]:
    """The projections, one direction a row, and the response, of the rows that have one."""
    is_structured = isinstance(y, np.ndarray) and y.dtype.names  # whatever the model was fitted to
    table = Table(X, y, response="censored" if is_structured else model.response_)
    rows = table.read(0, table.length) if table.length else None
    if rows is None or not len(rows.w):
        raise ValueError("There are no rows to draw: X is empty, or all of y is missing.")
    values, name = rows.y, getattr(y, "name", None)
    name = name if isinstance(name, str) and name else "y"
    if table.y.is_labels:
        labels = Labels(ClassTotals.of(values, np.ones(len(values))).totals)
        response = draw.Outcome(name, labels.encode(values), list(map(str, labels.classes)))
    elif table.y.kind == "censored":
        response = draw.Outcome("time", values[:, 0], censored=values[:, 1] == 0)
    elif values.shape[1] == 1:
        response = draw.Outcome(name, values[:, 0])
    else:
        raise ValueError(f"y has {values.shape[1]} columns. Pass the one to draw.")
    return model.project("default", X, chosen)[rows.index].T, response


def projections(
    model: Estimator, X: Any, y: Any, *, components: Sequence[int] | None = None, ax: Any = None
) -> Any:
    """Draw y against each direction. Class labels, or a few repeated values, get a strip each.

    Past 5,000 rows the points give way to shading by their density. Censored rows are crosses.
    A predictor adds its fitted mean or median time with a 90% band, or each class's probability.

    Parameters
    ----------
    model : fitted estimator
    X, y : array-like
        Rows in memory, such as the fitted ones or held-out ones.
    components : sequence of int, optional
        The directions to draw. By default the first four.
    ax : Axes or sequence of Axes, optional
    """
    chosen = _chosen(model, components, ax)
    projected, response = _view(model, X, y, chosen)
    ax, panels = draw.panels(ax, len(chosen))
    fitted = Fitted.of(model, X, response)
    for k, panel, along in zip(chosen, panels, projected, strict=True):
        if response.classes is None:
            draw.cloud(panel, along, response)
        else:
            draw.class_strips(panel, along, response, labelled=panel is panels[0])
        if fitted:
            fitted.curve(panel, k, along)
        panel.set_xlabel(f"direction {k + 1}")
    draw.censoring_key(panels[0], response)
    return ax


def plane(
    model: Estimator, X: Any, y: Any, *, components: Sequence[int] = (0, 1), ax: Any = None
) -> Any:
    """Draw the rows in the plane of two directions, coloured by y.

    Past 5,000 rows, small cells are coloured by their mean y, or a sample of each class is drawn.
    A predictor adds contours of its mean or its risk, or the region of each class. The arguments
    are those of `projections`.
    """
    _check_model(model)
    if model.n_components_ < 2 or np.size(components) != 2:
        raise ValueError(
            f"A plane needs two directions; the model has {model.n_components_}, and components "
            f"is {components!r}. For one direction, use projections."
        )
    chosen = _chosen(model, components, ax)
    (across, up), response = _view(model, X, y, chosen)
    ax = draw.single(ax)
    (draw.surface if response.classes is None else draw.class_points)(ax, across, up, response)
    if fitted := Fitted.of(model, X, response):
        fitted.surface(ax, chosen, across, up)
    ax.set(xlabel=f"direction {chosen[0] + 1}", ylabel=f"direction {chosen[1] + 1}")
    draw.censoring_key(ax, response)
    return ax


def _kaplan_meier(times: Array, censored: Array) -> tuple[Array, Array, Array]:
    """The distinct times, the share that survives each, and whether any row is censored there."""
    distinct, codes, leaving = np.unique(times, return_inverse=True, return_counts=True)
    events, at_risk = np.bincount(codes, ~censored), leaving[::-1].cumsum()[::-1]
    return distinct, (1 - events / at_risk).cumprod(), events < leaving


def survival(
    model: Estimator, X: Any, y: Any, *, component: int = 0, n_levels: int = 3, ax: Any = None
) -> Any:
    """Draw a Kaplan-Meier curve for each level of an index. Ticks mark censored rows.

    Parameters
    ----------
    model : fitted estimator
    X, y : array-like
        Rows in memory, with y from `fsdr.censored`. The fitted rows flatter the separation.
    component : int
        The direction whose index is cut.
    n_levels : int
        The most levels, of about equal size. Ties stay together.
    ax : Axes, optional
    """
    check_count("n_levels", n_levels, high=draw.MAX_LEGEND)
    check_count("component", component, low=0)
    (index,), response = _view(model, X, y, _chosen(model, component, ax))
    if response.censored is None:
        raise ValueError("y must hold censored times. Pass fsdr.censored(time, event).")
    cuts = np.quantile(index, np.arange(1, n_levels) / n_levels, method="inverted_cdf")
    levels, curves = cuts.searchsorted(index), []
    for level in np.unique(levels):
        rows = levels == level
        label = f"{index[rows].min():.3g} to {index[rows].max():.3g} ({rows.sum():,} rows)"
        curves.append((label, *_kaplan_meier(response.values[rows], response.censored[rows])))
    ax = draw.single(ax)
    draw.steps(ax, curves)
    ax.legend(title=f"direction {component + 1}", loc="upper right", fontsize="small")
    return ax


def _loading_margins(model: Estimator, result: BootstrapResult) -> Array:
    """Half-widths of intervals, from each direction's nearest point in each resampled subspace."""
    _check_type("bootstrap", result, BootstrapResult, "what fsdr.bootstrap returns")
    if result.bases.shape[1:] != model.components_.shape:
        raise ValueError(
            f"bootstrap has bases of shape {result.bases.shape[1:]}, and the model's is "
            f"{model.components_.shape}. Give both the same X and n_components."
        )
    bases = np.linalg.qr((result.bases * model.scale_).swapaxes(1, 2))[0]
    nearest = model.standardized_components_ @ bases @ bases.swapaxes(1, 2)
    nearest /= np.linalg.norm(nearest, axis=2, keepdims=True)
    return error_multiplier(result.confidence_level, result.n_units) * nearest.std(axis=0, ddof=1)


def loadings(
    model: Estimator,
    bootstrap: BootstrapResult | None = None,
    *,
    components: Sequence[int] | None = None,
    ax: Any = None,
) -> Any:
    """Draw each direction's standardised loadings, for the 30 predictors with the largest.

    A shaded band joins a factor's levels. Past 100 predictors all the loadings are drawn, as a
    curve with its highest peaks named.

    Parameters
    ----------
    model : fitted estimator
    bootstrap : result of `fsdr.bootstrap`, optional
        Adds normal intervals at its confidence level. They show how far the subspace is in doubt,
        and not how the directions might turn within it.
    components, ax
        As in `projections`.
    """
    chosen = _chosen(model, components, ax)
    values, names = model.standardized_components_, model.encoding().names
    margins = None if bootstrap is None else _loading_margins(model, bootstrap)
    blocks = [each.columns for each in model.encoding().by_input.values()]
    sizes = np.abs(values[chosen]).max(axis=0)
    # A factor's levels are ranked together, unless they would fill half of the figure.
    for block in blocks:
        if 1 < len(block) <= draw.MAX_DOTS / 2:
            sizes[list(block)] = sizes[list(block)].max()
    shown, is_curve = draw.largest(sizes), len(blocks) > draw.MAX_RANKED
    ax, panels = draw.panels(ax, len(chosen), rows=0 if is_curve else len(shown))
    for k, panel in zip(chosen, panels, strict=True):
        label, limits = f"standardised loading, direction {k + 1}", None
        if margins is not None:
            limits = np.clip(values[k, :, None] + margins[k, :, None] * [-1, 1], -1, 1)
        if is_curve:
            draw.spectrum(panel, names, values[k], limits)
            panel.set_ylabel(label)
        else:
            draw.dots(panel, names, shown, values[k], limits, labelled=panel is panels[0])
            draw.bands(panel, shown, [block for block in blocks if len(block) > 1])
            panel.set(xlabel=label, xlim=(-1.05, 1.05), xticks=[-1, -0.5, 0, 0.5, 1])
    return ax


def shares(result: BootstrapResult, *, ax: Any = None) -> Any:
    """Draw each predictor's share of the subspace with its interval, from `fsdr.bootstrap`."""
    _check_type("result", result, BootstrapResult, "what fsdr.bootstrap returns")
    shown = draw.largest(result.shares)
    ax = draw.single(ax, rows=len(shown))
    draw.dots(ax, result.feature_names, shown, result.shares, result.intervals, labelled=True)
    ax.set_xlabel(f"share of the subspace, {100 * result.confidence_level:g}% interval")
    return ax


def scree(model: Estimator, *, ax: Any = None) -> Any:
    """Draw the first 30 eigenvalues of a published estimator, and mark the last one kept."""
    _check_model(model)
    if not hasattr(model, "eigenvalues_"):
        raise TypeError(
            f"{type(model).__name__} has no eigenvalues. Draw the result of fsdr.select_dimension "
            "with fsdr.plot.dimension."
        )
    values, ax = model.eigenvalues_[:MAX_EIGENVALUES], draw.single(ax)
    draw.curve(ax, np.arange(1, len(values) + 1), values, model.n_components)
    ax.set(xlabel="direction", ylabel="eigenvalue")
    return ax


def variability(result: BootstrapResult, *, ax: Any = None) -> Any:
    """Draw how far the subspace of each dimension moves between resamples of `fsdr.bootstrap`."""
    _check_type("result", result, BootstrapResult, "what fsdr.bootstrap returns")
    ax = draw.single(ax)
    draw.curve(ax, result.dimensions, result.variability, result.n_components)
    ax.set(xlabel="dimension", ylabel="variability, 1 - r")
    return ax


def dimension(result: DimensionResult, *, ax: Any = None) -> Any:
    """Draw the criterion of `fsdr.select_dimension` for each candidate, and mark its choice."""
    _check_type("result", result, DimensionResult, "what fsdr.select_dimension returns")
    ax = draw.single(ax)
    draw.curve(ax, result.dimensions, result.criterion, result.n_components)
    ax.set(xlabel="dimension", ylabel=METHODS[result.method][0])
    return ax


def tuning(result: TuningResult, *, bandwidth: str | None = None, ax: Any = None) -> Any:
    """Draw variability against each bandwidth that `fsdr.tune_bandwidths` tried.

    The curve holds the other bandwidth at its best value. Hollow points predicted too poorly to
    compete, and grey ones have another value of the other bandwidth.

    Parameters
    ----------
    result : result of `fsdr.tune_bandwidths`
    bandwidth : {"sigma_w2", "sigma_t2"}, optional
        Draw this one alone.
    ax : Axes or sequence of Axes, optional
    """
    _check_type("result", result, TuningResult, "what fsdr.tune_bandwidths returns")
    best = {name: getattr(result, name) == value for name, value in result.best_params.items()}
    names = [name for name in best if name != "n_components"][: None if ax is None else np.size(ax)]
    if bandwidth is not None:
        check_choice("bandwidth", bandwidth, best.keys() - {"n_components"})
        names = [bandwidth]
    ax, panels = draw.panels(ax, len(names))
    for name, panel in zip(names, panels, strict=True):
        tried, heights = getattr(result, name), result.variability
        on_curve = np.all([matches for other, matches in best.items() if other != name], axis=0)
        others = best["n_components"] & ~on_curve
        panel.plot(tried[others], heights[others], ".", color="0.7")
        order = np.flatnonzero(on_curve)[tried[on_curve].argsort()]
        draw.curve(panel, tried[order], heights[order], result.best_params[name])
        weak = on_curve & ~result.eligible
        panel.plot(tried[weak], heights[weak], "o", color="C0", markerfacecolor="white")
        panel.set(xscale="log", xlabel=name, ylabel="variability, 1 - r")
        ticks = tried[order][:: 1 + len(order) // 7]
        panel.set_xticks(ticks, [f"{tick:.3g}" for tick in ticks])
        panel.minorticks_off()
    return ax
