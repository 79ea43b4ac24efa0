"""Fit the index model: search a few rows, go on with the sample, and finish on all the rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._core.progress import Advance
from .._core.typing import Array
from .._data import Dataset
from .._data.dataset import check_within_rank
from .directions import Fit
from .families import families_for
from .families.base import Link
from .rows.outliers import Outlying
from .rows.sample import Sample, draw_sample
from .search.all_rows import AllRows
from .search.dimension import History, Moves, grow, least_gain
from .search.in_sample import InSample, search_rows
from .settings import settings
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
    def B(self) -> Array:
        """The loadings of the directions that were kept."""
        return (self.fit.B @ self.fit.axes)[:, : self.n_components]

    @property
    def link(self) -> Link:
        """Of the indices that `fit.B` gives, which span the same subspace."""
        return self.fit.link


def _is_adequate(moves: Moves, plain: Fit | None, least: int, level: float) -> bool:
    """Whether least squares on y's own scale finds a clear index, and leaves nothing to explain."""
    if plain is None or least > 1 or plain.loss > -2 * settings.clear_gain:
        return False
    if plain.angles[0] < settings.exact_angle:  # what is left is rounding
        return True
    evidence = moves.evidence(plain)
    return min(evidence.pvalue, evidence.curvature_pvalue) > level


def _rejects_independence(moves: InSample, fit: Fit) -> bool:
    """Whether y depends on X at all."""
    # The prior can pick the luckiest of p columns, which the held-out indices barely charge for.
    clear = least_gain(fit, is_tested=False) + max(np.log(len(fit.B) / 10), 0)
    if fit.loss < -clear and moves.is_independent:
        # Among very many levels a search can be luckier still, so the test must not be against it.
        is_at_risk = moves.sample.reading.layout.has_many_levels
        return not is_at_risk or moves.evidence(None).pvalue < settings.search_level
    if fit.loss > settings.harmful_loss:
        return False
    # On a dozen rows, random signs are too few to show even a near-perfect line.
    is_line = moves.is_independent and moves.trend_pvalue() < settings.level / 6
    return is_line or moves.evidence(None).pvalue < settings.level


def _fit_wide(moves: Screening, least: int, most: int, advance: Advance) -> IndexModel:
    history, fit = History(), moves.first()
    advance(1)
    fit = grow(moves, fit, least, min(most, moves.most_directions), settings.search_level, history)
    advance(1)
    q = fit.q if least or moves.rejects_independence(fit) else 0
    criterion = history.criterion(moves.honest_loss(fit), q)
    fit, last = moves.finish(fit)
    return IndexModel(q, fit, last, criterion, last.outlying)


class _Fits(NamedTuple):
    """What a stage hands on."""

    grown: Fit
    plain: Fit | None  # least squares on y's own scale, if it is to be preferred


def _search_level(moves: InSample) -> float:
    """The p-value below which a search is made. On few rows one costs little, and sees more."""
    if not moves.is_independent or moves.is_large:
        return settings.level
    has_power = moves.sample.n >= settings.tested_rows_per_column * moves.sample.rank
    return settings.search_level if has_power else np.inf


def _search_in_memory(
    moves: InSample, earlier: Fit | None, least: int, most: int, history: History, is_whole: bool
) -> _Fits:
    """Grow a fit on a part of the sample, or go on from that fit on the whole of it."""
    level = _search_level(moves)
    is_clear = earlier is not None and earlier.loss <= -4 * settings.clear_gain
    fit = moves.adopt(earlier) if earlier and is_clear else moves.first()
    plain = moves.plain(fit) if fit.is_simple else None
    if _is_adequate(moves, plain, least, min(level, settings.search_level)):
        return _Fits(fit, plain)
    is_last = is_whole and moves.sample.is_complete
    fit = grow(moves, fit, least if is_last else 0, most, level, history)
    fit = moves.finish(fit) if is_whole else fit
    # A curve may only be mending what the ranks lost of an almost exact line.
    is_better = plain and fit.q == 1 and plain.loss < fit.loss
    is_kept = fit.is_simple or (
        is_better and _is_adequate(moves, plain, least, settings.level / 10)
    )
    return _Fits(fit, plain if is_kept else None)


def _search_part(whole: InSample, least: int, most: int, history: History) -> Fit:
    """A fit from the sample's first rows, with loadings for all of its columns."""
    part, kept = whole.sample.part(search_rows(whole.sample))
    moves = InSample(part, whole.families, whole.heeds_units)
    fit = _search_in_memory(moves, None, least, most, history, is_whole=False).grown
    if part.reading is whole.sample.reading:
        return fit
    B = np.zeros((len(whole.sample.reading.layout.encoded), fit.q))
    B[kept] = fit.B
    start = Fit.start(whole.sample, whole.sample.normalised(B)[0], fit.link)
    return replace(start, loss=fit.loss, information=fit.information, df=fit.df)


def _search_all_rows(passes: AllRows, fits: _Fits, least: int, most: int, history: History) -> Fit:
    plain = fits.plain and passes.adopt(fits.plain)
    if plain and _is_adequate(passes, plain, least, settings.level):
        return plain
    fit = grow(passes, passes.adopt(fits.grown), least, most, settings.level, history)
    return plain if plain and fit.is_simple else fit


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
    rng = np.random.default_rng(seed)
    if may_screen and is_screened(data):
        return _fit_wide(Screening(data, least, is_mean, rng, heeds_units), least, most, advance)
    sample, most, history = draw_sample(data, is_mean, rng), min(most, data.rank), History()
    check_within_rank(least, data)
    families = families_for(sample.targets, sample.y, sample.w)
    moves, earlier = InSample(sample, families, heeds_units), None
    if moves.is_large:
        earlier = _search_part(moves, least, most, history)
        advance(1)
    fits = _search_in_memory(moves, earlier, least, most, history, is_whole=True)
    advance(1)
    if sample.is_complete:
        fit, outlying = moves.conclude(fits.plain or fits.grown), sample.outlying
    else:
        passes = AllRows(data, moves, most, advance)
        fit = passes.held_out(_search_all_rows(passes, fits, least, most, history))
        outlying = passes.outlying
    q = fit.q if least or _rejects_independence(moves, fit) else 0
    fit = replace(fit, B=moves.without_harmful_noise(fit, data))
    return IndexModel(q, fit, moves.sample, history.criterion(fit.loss, q), outlying)
