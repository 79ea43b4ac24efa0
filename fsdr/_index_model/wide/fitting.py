"""Fit the index model to a wide table."""

import numpy as np

from ..._data import Dataset
from .. import settings
from ..families import families_for
from ..fitting import IndexModel, _is_simple
from ..search.dimension import grow
from .search import Screening
from .working import draw_rows


def fit_wide_model(data, least, most, is_mean, seed, advance, heeds_units):
    base, passes = draw_rows(data, is_mean, np.random.default_rng(seed))
    moves = Screening(base, passes, families_for(base.targets, base.y, base.w), heeds_units)
    gains = []
    fit = grow(moves, moves.first(least), least, most, settings.SEARCH_LEVEL, gains)
    table = moves.tables[fit]
    q = fit.q if least or fit.loss + moves.charge(fit) < -3 else 0
    fit = table.moves.finish(fit)
    fit = (_is_simple(fit) and table.moves.plain(fit)) or fit
    fit = table.moves.conclude(fit)
    return IndexModel(q, fit, table.moves.sample, np.zeros(q + 1), table.moves.sample.outlying)
