"""A bounded random sample of any source, the same however its rows are cut into blocks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from ..._core.typing import Array
from ..encoding.moments import centre
from ..encoding.whitening import Whitening
from ..reading.response import Labels, Response
from ..reading.rows import Rows, join, scramble
from ..sources.table import Source

Boost = Callable[[Array], Array]  # from encoded responses to a factor on each row's chance
Tickets = Callable[[Rows], Array]  # a number in [0, 1) for each row: below its chance, it is kept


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
    response: Response, share: float, tickets: Tickets, boost: Boost | None, rows: Rows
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
    return [rows.take(kept)._replace(w=rows.w[kept] / chance[kept])]


def draw(
    source: Source, response: Response, share: float, tickets: Tickets, boost: Boost | None
) -> Rows:
    """Keep each row with chance `share` times its weight, and divide its weight by that chance."""
    return join(source.sum(partial(_thin, response, share, tickets, boost)))
