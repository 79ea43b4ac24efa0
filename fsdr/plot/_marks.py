"""The Matplotlib marks behind `fsdr.plot`, chosen to stay legible and quick at any size.

Text that comes from the user's data is set with ``parse_math=False``, or escaped in ticks.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._core.typing import Array

MAX_POINTS = 5_000  # more would hide one another
MAX_DOTS = 30  # predictors named along an axis
MAX_RANKED = 100  # with more predictors than this, loadings are drawn as a curve
NAMED_PEAKS = 5
MAX_LEGEND = 20  # classes that colours can tell apart
MAX_NAME = 30  # characters
CELLS = 100  # along each side of a shaded grid
TAIL = 0.0005  # the share of rows at each end that may not stretch a shaded grid


class Outcome(NamedTuple):
    name: str
    values: Array  # numbers, or positions in `classes`
    classes: list[str] | None = None
    censored: Array | None = None  # which values are only lower limits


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


def _name_rows(ax: Any, rows: Any, names: Sequence[str]) -> None:
    """Escape the names, as ticks forget `parse_math` whenever Matplotlib rebuilds them."""
    from matplotlib import rcParams

    dollar = r"\$" if rcParams["text.parse_math"] else "$"
    ax.set_yticks(rows, [_short(name).replace("$", dollar) for name in names])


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
    _name_rows(ax, rows, [names[j] for j in shown])
    ax.tick_params(labelleft=labelled)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    if labelled and len(shown) < len(names):
        ax.set_ylabel(f"the largest {len(shown)} of {len(names):,}")


def bands(ax: Any, shown: Array, blocks: list[tuple[int, ...]]) -> None:
    """Shade the rows that `dots` gave to each block of columns."""
    for block in blocks:
        rows = np.flatnonzero(np.isin(shown, block))
        if len(rows):
            ax.axhspan(rows[0] - 0.4, rows[-1] + 0.4, color="C0", alpha=0.08, linewidth=0)


def spectrum(ax: Any, names: Sequence[str], values: Array, limits: Array | None) -> None:
    """Values against the predictors' positions, with the highest peaks named."""
    positions, heights = np.arange(len(values)), np.abs(values)
    ax.plot(positions, values, color="C0", linewidth=0.8)
    if limits is not None:
        ax.fill_between(positions, *limits.T, color="C0", alpha=0.25, linewidth=0)
    ax.axhline(0, color="0.5", linewidth=0.8, zorder=1)
    least = heights.max() / 2
    for _ in range(NAMED_PEAKS):
        j = int(heights.argmax())
        if heights[j] > least:
            side = "bottom" if values[j] > 0 else "top"
            ax.text(j, values[j], _short(names[j]), ha="center", va=side, parse_math=False, size=8)
        heights[np.abs(positions - j) < len(values) / 10] = 0  # leaves room for the name
    ax.margins(y=0.1)
    ax.set_xlabel("position of the predictor")


def steps(ax: Any, curves: list[tuple[str, Array, Array, Array]]) -> None:
    """Survival curves, each a label, its times and heights, and which times have censored rows."""
    from matplotlib import colormaps

    colours = colormaps["viridis"](np.linspace(0, 0.85, len(curves)))
    for colour, (label, times, heights, is_censored) in zip(colours, curves, strict=True):
        ax.step(
            np.r_[min(0, times[0]), times], np.r_[1, heights], where="post", c=colour, label=label
        )
        if np.count_nonzero(is_censored) * len(curves) <= MAX_POINTS / 5:
            ax.plot(times[is_censored], heights[is_censored], "|", color=colour, markersize=5)
    ax.set(xlabel="time", ylabel="share surviving", ylim=(0, 1.03))


def span(values: Array) -> tuple[float, float]:
    """A range that a few wild rows among many do not stretch."""
    low, high = np.quantile(values, [TAIL, 1 - TAIL] if len(values) > MAX_POINTS else [0, 1])
    if low == high:
        low, high = values.min(), values.max()
    return (low, high) if low < high else (low - 0.5, high + 0.5)


def _bins(values: Array, count: int) -> tuple[Array, Array]:
    """Edges, and each value's bin. Bins 0 and count + 1 hold those outside the edges."""
    low, high = span(values)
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


def _levels(values: Array) -> Array:
    """The values of a response that has only a few, and otherwise none."""
    levels = np.unique(values)
    return levels if 1 < len(levels) <= min(MAX_LEGEND, len(values) / 2) else levels[:0]


def _jittered(values: Array, levels: Array) -> Array:
    """Spread out a response of a few values, whose points would fall on a few lines."""
    if not len(levels):
        return values
    return values + np.diff(levels).min() * np.random.default_rng(0).uniform(-0.3, 0.3, len(values))


def _points(ax: Any, x: Array, y: Array, outcome: Outcome, **colours: Any) -> Any:
    """A point for each row, and a cross for each censored one."""
    style = _point_style(len(x))
    if outcome.censored is None:
        return ax.scatter(x, y, **style, **colours)
    shown = np.random.default_rng(0).random(len(x)) < MAX_POINTS / len(x)  # shading has no marks
    if not shown.all():
        ax.set_title(f"{shown.sum():,} of {len(x):,} rows", loc="right", fontsize="small")
    crosses = style | {"marker": "+", "linewidths": 0.8, "s": 1.5 * style["s"]}
    for rows, look, label in (
        (shown & outcome.censored, crosses, "censored"),
        (shown & ~outcome.censored, style, "event"),
    ):
        own = colours | {"c": colours["c"][rows]} if colours else {}
        marks = ax.scatter(x[rows], y[rows], label=label, **look, **own)
    return marks


def censoring_key(ax: Any, outcome: Outcome) -> None:
    if outcome.censored is not None:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0)


def cloud(ax: Any, along: Array, outcome: Outcome) -> None:
    levels = _levels(outcome.values)
    heights = _jittered(outcome.values, levels)
    if len(along) <= MAX_POINTS or outcome.censored is not None:
        _points(ax, along, heights, outcome)
    else:
        # The scale starts below one row, so that a lone row shows.
        ax.pcolormesh(*_grid(along, heights), cmap="Blues", norm="log", vmin=0.2, rasterized=True)
    if len(levels) and np.diff(levels).min() > np.ptp(levels) / 25:  # their labels have room
        ax.set_yticks(levels)
    ax.set_ylabel(outcome.name, parse_math=False)


def surface(ax: Any, across: Array, up: Array, outcome: Outcome) -> None:
    values = outcome.values
    # A long tail would otherwise leave one colour for all the other rows.
    low, high = np.quantile(values, [0.01, 0.99])
    low, high = (low, high) if low < high else span(values)
    scale = {"vmin": low, "vmax": high}
    if len(values) <= MAX_POINTS or outcome.censored is not None:
        marks = _points(ax, across, up, outcome, c=values, **scale)
    else:
        marks = ax.pcolormesh(*_grid(across, up, values), **scale, rasterized=True)
    ax.figure.colorbar(marks, ax=ax, extend="both").set_label(outcome.name, parse_math=False)


def palette(count: int) -> Array:
    from matplotlib import colormaps

    if count > MAX_LEGEND:
        return colormaps["turbo"](np.linspace(0, 1, count))
    return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))


def _legend(ax: Any, outcome: Outcome) -> None:
    from matplotlib.patches import Patch

    classes = outcome.classes or []
    if len(classes) > MAX_LEGEND:
        ax.set_title(f"{len(classes):,} classes", loc="right", fontsize="small")
        return
    legend = ax.legend(
        [Patch(color=colour) for colour in palette(len(classes))],
        ["class"] * len(classes),  # named below: Matplotlib hides labels that start with "_"
        title=_short(outcome.name),
        ncols=1 + (len(classes) > 10),
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        fontsize="small",
    )
    legend.get_title().set_parse_math(False)
    for text, name in zip(legend.get_texts(), classes, strict=True):
        text.set(text=_short(name), parse_math=False)


def class_strips(ax: Any, along: Array, outcome: Outcome, labelled: bool) -> None:
    """A strip for each class: its points, jittered, or shading by its own density."""
    codes, classes = outcome.values, outcome.classes or []
    if len(along) <= MAX_POINTS:
        ax.scatter(
            along,
            _jittered(codes, _levels(codes)),
            c=palette(len(classes))[codes],
            **_point_style(len(along)),
        )
    else:
        (edges, bins), side = _bins(along, CELLS), CELLS + 2
        counts = np.bincount(codes * side + bins, minlength=len(classes) * side).reshape(-1, side)
        shade = np.ma.masked_equal(counts / counts.max(axis=1, keepdims=True), 0)[:, 1:-1]
        strips = np.arange(len(classes) + 1) - 0.5
        ax.pcolormesh(edges, strips, shade, cmap="Blues", vmin=-0.1, rasterized=True)
    named = range(0, len(classes), 1 + (len(classes) - 1) // MAX_LEGEND)
    _name_rows(ax, named, [classes[code] for code in named])
    ax.tick_params(labelleft=labelled)
    ax.set_ylabel(outcome.name if labelled else "", parse_math=False)


def class_points(ax: Any, across: Array, up: Array, outcome: Outcome) -> None:
    rng, codes = np.random.default_rng(0), outcome.values
    sizes, shown = np.bincount(codes), np.arange(len(codes))
    if len(codes) > MAX_POINTS:
        # About as many from each class, so that a rare one shows.
        shown = np.flatnonzero(rng.random(len(codes)) < (MAX_POINTS / len(sizes) / sizes)[codes])
        ax.set_title(f"{len(shown):,} of {len(codes):,} rows", loc="left", fontsize="small")
    rng.shuffle(shown)  # so that no class is painted over the others
    colours = palette(len(sizes))[codes[shown]]
    ax.scatter(across[shown], up[shown], c=colours, **_point_style(len(shown)))
    _legend(ax, outcome)
