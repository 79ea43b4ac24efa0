"""A bounded random sample of any source, the same however its rows are cut into blocks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from .._core.typing import Array
from .moments import centre
from .reduction import Whitening
from .response import Labels, Numeric
from .sources.table import Rows, Source, join

Boost = Callable[[Array], Array]  # from encoded responses to a factor on each row's chance
Tickets = Callable[[Rows], Array]  # a number in [0, 1) for each row: below its chance, it is kept


def scramble(integers: Array, seed: int) -> Array:
    """Random-looking 64-bit integers, from the SplitMix64 mixing function."""
    state = integers.astype(np.uint64) + np.uint64((int(seed) * 0xD1B54A32D192ED03 + 1) % 2**64)
    state *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return state ^ (state >> np.uint64(31))


def by_position(seed: int, rows: Rows) -> Array:
    """Tickets that are independent from row to row."""
    return (scramble(rows.index, seed) >> np.uint64(11)) * 2.0**-53


def by_content(whitening: Whitening, seed: int, rows: Rows) -> Array:
    """Tickets that do not depend on the order of rows or columns, nor on the units.

    They are the late digits of a row's distance from the mean, so rows with one X share a ticket.
    """
    inverse = np.zeros(len(whitening.scale))
    inverse[whitening.kept] = 1 / whitening.scale[whitening.kept]
    digits = np.square(centre(rows.X, whitening.mean) * inverse) @ np.full(
        len(inverse), 100 * math.e
    )
    digits += seed * math.pi % 1
    return digits - np.floor(digits)


def _thin(
    response: Numeric | Labels, share: float, tickets: Tickets, boost: Boost | None, rows: Rows
) -> list[Rows]:
    chance = share * rows.w
    if boost:
        chance = chance * boost(response.encode(rows.y))
    elif isinstance(response, Labels):
        # Half the draws are spread evenly over the classes, so that rare ones are seen.
        by_class = (1 + response.totals.mean() / response.totals) / 2
        chance = chance * by_class[response.encode(rows.y)]
    chance = np.minimum(chance, 1)
    # Only many rows with one ticket can reach this cap, which keeps the sample bounded.
    kept = np.flatnonzero(tickets(rows) < chance)[: int(4 * chance.sum()) + 64]
    weights = rows.w[kept] / chance[kept]
    return [Rows(rows.X[kept], rows.y[kept], weights, rows.index[kept])]


def draw(
    source: Source, response: Numeric | Labels, share: float, tickets: Tickets, boost: Boost | None
) -> Rows:
    """Keep each row with chance `share` times its weight, and divide its weight by that chance."""
    return join(source.sum(partial(_thin, response, share, tickets, boost)))
