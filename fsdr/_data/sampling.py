"""A bounded random sample of any source, the same however its rows are cut into blocks."""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._typing import Array
from .response import Labels, Numeric
from .table import Rows, Source, join

Boost = Callable[[Array], Array]  # from encoded responses to a factor on each row's chance


def scramble(integers: Array, seed: int) -> Array:
    """Random-looking 64-bit integers, from the SplitMix64 mixing function."""
    state = integers.astype(np.uint64) + np.uint64((int(seed) * 0xD1B54A32D192ED03 + 1) % 2**64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))


def _uniform(index: Array, seed: int) -> Array:
    """A number in [0, 1) for each row index."""
    return (scramble(index, seed) >> np.uint64(11)) * 2.0**-53


def _thin(
    response: Numeric | Labels, share: float, seed: int, boost: Boost | None, rows: Rows
) -> list[Rows]:
    chance = share * rows.w
    if boost:
        chance = chance * boost(response.encode(rows.y))
    elif isinstance(response, Labels):
        # Half the draws are spread evenly over the classes, so that rare ones are seen.
        by_class = (1 + response.totals.mean() / response.totals) / 2
        chance = chance * by_class[response.encode(rows.y)]
    kept = np.flatnonzero(_uniform(rows.index, seed) < chance)
    weights = rows.w[kept] / np.minimum(chance[kept], 1)
    return [Rows(rows.X[kept], rows.y[kept], weights, rows.index[kept])] if len(kept) else []


def draw(
    source: Source, response: Numeric | Labels, share: float, seed: int, boost: Boost | None
) -> Rows:
    """Keep each row with chance `share` times its weight, and divide its weight by that chance."""
    return join(source.sum(partial(_thin, response, share, seed, boost)))
