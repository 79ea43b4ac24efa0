"""Fit the index model: search a few rows, go on with the sample, and finish on all the rows."""

from dataclasses import dataclass, replace

import numpy as np

from .._core.progress import Advance
from .._core.typing import Array
from .._data import Dataset
from .._data.dataset import check_within_rank
from . import settings
from .directions import Fit
from .families import families_for
from .families.base import Link
from .rows.outliers import Outlying
from .rows.sample import Sample, draw_sample
from .search.all_rows import AllRows
from .search.dimension import Moves, grow, least_gain
from .search.in_sample import InSample, search_rows
from .wide.search import Screening
from .wide.working import is_screened


@dataclass(frozen=True)
class IndexModel:
    """Directions, the most informative first, and the link that was fitted at them.

    At dimension 0, `fit` is the one direction that was found wanting.
    """

    n_components: int
    fit: Fit
    sample: Sample  # whose standardised columns the fit's loadings are for
    criterion: Array  # the held-out loss of dimension 0, 1, ..., plus what each had to gain
    outlying: Outlying

    @property
    def directions(self) -> Array:
        """(p, q) in the data's units. They give uncorrelated indices of unit variance."""
        return self.sample.reading.to_original((self.fit.B @ self.fit.axes)[:, : self.n_components])

    @property
    def origin(self) -> Array:
        """A row of the data's columns at which the indices are zero."""
        return self.sample.reading.origin(self.fit.B)

    @property
    def link(self) -> Link:
        """Of the indices `sample.X @ fit.B`, which span the same subspace."""
        return self.fit.link


def _stands(moves: Moves, plain: Fit | None, least: int, level: float) -> bool:
    """Whether least squares on y's own scale finds a clear index, and leaves nothing to explain."""
    if plain is None or least > 1 or plain.loss > -2 * settings.CLEAR_GAIN:
        return False
    if plain.angles[0] < settings.EXACT_ANGLE:  # what is left is rounding
        return True
    evidence = moves.evidence(plain)
    return min(evidence.pvalue, evidence.curvature_pvalue) > level


def _depends(moves: InSample, fit: Fit) -> bool:
    """Whether y depends on X at all."""
    # The prior can pick the luckiest of p columns, which the held-out indices barely charge for.
    clear = least_gain(fit, is_tested=False) + max(np.log(len(fit.B) / 10), 0)
    if fit.loss < -clear and moves.is_independent:
        return True
    if fit.loss > settings.SLACK:
        return False
    # On a dozen rows, random signs are too few to show even a near-perfect line.
    is_line = moves.is_independent and moves.trend_pvalue() < settings.LEVEL / 6
    return is_line or moves.evidence(None).pvalue < settings.LEVEL


def _criterion(loss: float, q: int, gains: list[float]) -> Array:
    first = max(-loss - sum(gains[: q - 1]), 1e-3) if q else min(-loss, -1e-3)
    return -np.cumsum([0.0, first, *gains[:q]])


def _fit_wide(moves: Screening, least: int, most: int, advance: Advance) -> IndexModel:
    gains, fit = list[float](), moves.first()
    advance(1)
    fit = grow(moves, fit, least, min(most, moves.most_directions), settings.SEARCH_LEVEL, gains)
    advance(1)
    q, loss = fit.q if least or moves.depends(fit) else 0, moves.honest_loss(fit)
    fit, last = moves.finish(fit)
    return IndexModel(q, fit, last, _criterion(loss, q, gains), last.outlying)


def fit_index_model(
    data: Dataset,
    least: int,
    most: int,
    is_mean: bool,
    seed: int,
    advance: Advance = lambda steps: None,
    heeds_units: bool = True,
    may_screen: bool = True,
) -> IndexModel:
    """Choose among the dimensions from `least` to `most`, and fit that one to all rows.

    Unless it `may_screen`, the sample has all the columns, and the data must not be wide.
    """
    if may_screen and is_screened(data):
        moves_on_few = Screening(data, least, is_mean, np.random.default_rng(seed), heeds_units)
        return _fit_wide(moves_on_few, least, most, advance)
    most, gains = min(most, data.rank), list[float]()
    sample = draw_sample(data, is_mean, np.random.default_rng(seed))
    check_within_rank(least, data)
    families = families_for(sample.targets, sample.y, sample.w)
    size = search_rows(data.rank)
    parts = [sample.take(slice(size))] if len(sample.w) > 1.5 * size else []
    fit = plain = None
    for rows in (*parts, sample):
        moves = InSample(rows, families, heeds_units)
        is_last = rows is sample and sample.is_complete
        # On few rows a search costs little, and sees more than the test does.
        is_cheap = moves.is_independent and len(rows.w) <= 1.5 * size
        level = settings.SEARCH_LEVEL if is_cheap else settings.LEVEL
        if is_cheap and rows.n < settings.TESTED_ROWS_PER_COLUMN * data.rank:
            level = np.inf
        is_faint = fit is None or fit.loss > -4 * settings.CLEAR_GAIN
        fit = moves.first() if fit is None or is_faint else moves.adopt(fit)
        plain = moves.plain(fit) if fit.is_simple else None
        if not _stands(moves, plain, least, min(level, settings.SEARCH_LEVEL)):
            fit = grow(moves, fit, least * is_last, most, level, gains)
            fit = moves.finish(fit) if rows is sample else fit
            # A curve may only be mending what the ranks lost of an almost exact line.
            is_better = plain and fit.q == 1 and plain.loss < fit.loss
            if not (
                fit.is_simple or (is_better and _stands(moves, plain, least, settings.LEVEL / 10))
            ):
                plain = None
        advance(1)
    assert fit
    outlying = sample.outlying
    if sample.is_complete:
        fit = moves.conclude(plain or fit)
    else:
        passes = AllRows(data, moves, most, advance)
        plain = plain and passes.adopt(plain)
        if not _stands(passes, plain, least, settings.LEVEL):
            fit = grow(passes, passes.adopt(fit), least, most, settings.LEVEL, gains)
            plain = plain if fit.is_simple else None
        fit, outlying = plain or fit, passes.outlying
    q = fit.q if least or _depends(moves, fit) else 0
    fit = replace(fit, B=moves.without_harmful_noise(fit, data))
    return IndexModel(q, fit, moves.sample, _criterion(fit.loss, q, gains), outlying)
