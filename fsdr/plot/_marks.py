"""The Matplotlib marks behind `fsdr.plot`, chosen to stay legible and quick at any size.

Text that comes from the user's data is set with ``parse_math=False``.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.typing import Array

MAX_POINTS = 5_000  # more would hide one another
MAX_DOTS = 30  # predictors named along an axis
MAX_LEGEND = 20  # classes that colours can tell apart
MAX_NAME = 30  # characters
CELLS = 100  # along each side of a shaded grid
TAIL = 0.0005  # the share of rows at each end that may not stretch a shaded grid


class Outcome(NamedTuple):
    name: str
    values: Array  # numbers, or positions in `classes`
    classes: list[str] | None


def _new(count: int, rows: int) -> Array:
    import matplotlib.pyplot as plt

    size = (2.4 + 3.2 * count, max(2.4, 0.9 + 0.22 * rows)) if rows else (1.6 + 3.2 * count, 3.6)
    return plt.subplots(1, count, figsize=size, layout="constrained", squeeze=False)[1][0]


def single(ax: Any, rows: int = 0) -> Any:
    """The caller's axes, or new ones with room for `rows` names."""
    return _new(1, rows)[0] if ax is None else ax


def panels(ax: Any, count: int, rows: int = 0) -> tuple[Any, list[Any]]:
    """The caller's axes or `count` new ones, and the same as a list."""
    ax = _new(count, rows) if ax is None else ax
    if np.size(ax) < count:
        raise ValueError(f"There are {count} panels to draw, and ax holds {np.size(ax)} axes.")
    return ax, list(np.ravel(ax)[:count])


def _short(name: str) -> str:
    return name if len(name) <= MAX_NAME else name[: MAX_NAME - 3] + "..."


def curve(ax: Any, x: Array, y: Array, chosen: float | None) -> None:
    ax.plot(x, y, "o-", color="C0")
    if chosen is not None and x.min() <= chosen <= x.max():
        ax.axvline(chosen, color="C1", linestyle="--", zorder=1)
    if x.dtype.kind == "i":
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)


def largest(sizes: Array) -> Array:
    """The positions of the largest few, in their original order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:MAX_DOTS])


def dots(
    ax: Any, names: Sequence[str], shown: Array, values: Array, limits: Array | None, labelled: bool
) -> None:
    """A row for each predictor in `shown`, with a line between its (lower, upper) limits."""
    rows = np.arange(len(shown))
    ax.plot(values[shown], rows, "o", color="C0", markersize=5)
    if limits is not None:
        ax.hlines(rows, *limits[shown].T, color="C0")
    ax.axvline(0, color="0.5", linewidth=0.8, zorder=1)
    ax.set_yticks(rows, [_short(names[j]) for j in shown], parse_math=False)
    ax.tick_params(labelleft=labelled)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    if labelled and len(shown) < len(names):
        ax.set_ylabel(f"the largest {len(shown)} of {len(names):,} predictors")


def _span(values: Array) -> tuple[float, float]:
    """A range that a few wild rows among many do not stretch."""
    low, high = np.quantile(values, [TAIL, 1 - TAIL] if len(values) > MAX_POINTS else [0, 1])
    if low == high:
        low, high = values.min(), values.max()
    return (low, high) if low < high else (low - 0.5, high + 0.5)


def _bins(values: Array, count: int) -> tuple[Array, Array]:
    """Edges, and each value's bin. Bins 0 and count + 1 hold those outside the edges."""
    low, high = _span(values)
    margin = 0.03 * (high - low)
    edges = np.linspace(low - margin, high + margin, count + 1)
    return edges, np.clip((values - edges[0]) / (edges[1] - edges[0]) + 1, 0, count + 1).astype(int)


def _grid(across: Array, up: Array, values: Array | None = None) -> tuple[Array, Array, Array]:
    """Edges, and each cell's count or its mean of `values`. Empty cells are masked."""
    (x, column), (y, row), side = _bins(across, CELLS), _bins(up, CELLS), CELLS + 2
    cells = row * side + column
    shade = np.ma.masked_equal(np.bincount(cells, minlength=side**2), 0)
    if values is not None:
        shade = np.ma.divide(np.bincount(cells, values, side**2), shade)
    return x, y, shade.reshape(side, side)[1:-1, 1:-1]


def _point_style(count: int) -> dict[str, float]:
    return {"s": float(np.clip(9000 / count, 5, 20)), "linewidths": 0, "alpha": 0.75}


def _jittered(values: Array) -> Array:
    """Spread out a response of a few values, whose points would fall on a few lines."""
    levels = np.unique(values)
    if not 1 < len(levels) <= min(MAX_LEGEND, len(values) / 2):
        return values
    return values + np.diff(levels).min() * np.random.default_rng(0).uniform(-0.3, 0.3, len(values))


def cloud(ax: Any, along: Array, response: Outcome) -> None:
    if len(along) <= MAX_POINTS:
        ax.scatter(along, _jittered(response.values), **_point_style(len(along)))
    else:
        # The scale starts below one row, so that a lone row shows.
        grid = _grid(along, response.values)
        ax.pcolormesh(*grid, cmap="Blues", norm="log", vmin=0.2, rasterized=True)
    ax.set_ylabel(response.name, parse_math=False)


def surface(ax: Any, across: Array, up: Array, response: Outcome) -> None:
    values = response.values
    # A long tail would otherwise leave one colour for all the other rows.
    low, high = np.quantile(values, [0.01, 0.99])
    scale = {"vmin": low, "vmax": high} if low < high else {}
    if len(values) <= MAX_POINTS:
        marks = ax.scatter(across, up, c=values, **scale, **_point_style(len(values)))
    else:
        marks = ax.pcolormesh(*_grid(across, up, values), **scale, rasterized=True)
    ax.figure.colorbar(marks, ax=ax, extend="both").set_label(response.name, parse_math=False)


def _colours(count: int) -> Array:
    from matplotlib import colormaps

    if count > MAX_LEGEND:
        return colormaps["turbo"](np.linspace(0, 1, count))
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))


def _legend(ax: Any, response: Outcome) -> None:
    from matplotlib.patches import Patch

    classes = response.classes or []
    if len(classes) > MAX_LEGEND:
        ax.set_title(f"{len(classes):,} classes", loc="right", fontsize="small")
        return
    legend = ax.legend(
        [Patch(color=colour) for colour in _colours(len(classes))],
        ["class"] * len(classes),  # named below: Matplotlib hides labels that start with "_"
        title=_short(response.name),
        ncols=1 + (len(classes) > 10),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    legend.get_title().set_parse_math(False)
    for text, name in zip(legend.get_texts(), classes, strict=True):
        text.set(text=_short(name), parse_math=False)


def class_strips(ax: Any, along: Array, response: Outcome, labelled: bool) -> None:
    """A strip for each class: its points, jittered, or shading by its own density."""
    codes, classes = response.values, response.classes or []
    if len(along) <= MAX_POINTS:
        ax.scatter(
            along, _jittered(codes), c=_colours(len(classes))[codes], **_point_style(len(along))
        )
    else:
        (edges, bins), side = _bins(along, CELLS), CELLS + 2
        counts = np.bincount(codes * side + bins, minlength=len(classes) * side).reshape(-1, side)
        shade = np.ma.masked_equal(counts / counts.max(axis=1, keepdims=True), 0)[:, 1:-1]
        strips = np.arange(len(classes) + 1) - 0.5
        ax.pcolormesh(edges, strips, shade, cmap="Blues", vmin=-0.1, rasterized=True)
    named = range(0, len(classes), 1 + (len(classes) - 1) // MAX_LEGEND)
    ax.set_yticks(named, [_short(classes[code]) for code in named], parse_math=False)
    ax.tick_params(labelleft=labelled)
    ax.set_ylabel(response.name if labelled else "", parse_math=False)


def class_points(ax: Any, across: Array, up: Array, response: Outcome) -> None:
    rng, codes = np.random.default_rng(0), response.values
    sizes, shown = np.bincount(codes), np.arange(len(codes))
    if len(codes) > MAX_POINTS:
        # About as many from each class, so that a rare one shows.
        shown = np.flatnonzero(rng.random(len(codes)) < (MAX_POINTS / len(sizes) / sizes)[codes])
        ax.set_title(f"{len(shown):,} of {len(codes):,} rows", loc="left", fontsize="small")
    rng.shuffle(shown)  # so that no class is painted over the others
    colours = _colours(len(sizes))[codes[shown]]
    ax.scatter(across[shown], up[shown], c=colours, **_point_style(len(shown)))
    _legend(ax, response)
