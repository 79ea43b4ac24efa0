"""Test the predictors of a wide table: choose a few, and test each given its likeliest rivals.

A column that is not chosen has the p-value 1. The level is shared among all the columns, chosen or
not, and that is what allows for the choice.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from .._core.typing import Array
from .._data import Dataset
from .._data.encoding.columns import Encoding
from .._data.encoding.gaps import GapModel
from .._data.reading.rows import Rows
from .._data.sources.table import Held
from .._data.surveying import resurvey
from .._model import IndexModel
from .._model.rows.sample import Sample
from .._model.settings import settings
from .._model.wide.passes import Passes, clipped, unit_rows
from .._model.wide.ridge import fit_ridge
from .._model.wide.scores import best
from .._model.wide.working import draw_rows

CANDIDATE = 2.0  # the squared z-score of a shrunk loading whose column is tested
LEAST_CANDIDATES, MOST_TESTED = 3, 600
RIVALS = 2  # the columns most correlated with a candidate, which it might only stand in for
BATCH = 8


def _candidates(data: Dataset, model: IndexModel, most: int) -> Array:
    fit = model.fit
    assert fit.information is not None
    loadings = model.sample.reading.to_original(fit.B)[0] * data.whitening.scale[:, None]
    sizes = np.einsum("ja,ab,jb->j", loadings, fit.information, loadings)
    return best(sizes, min(max(int((sizes > CANDIDATE).sum()), LEAST_CANDIDATES), most))


def _rivals(passes: Passes, sample: Sample, candidates: Array) -> list[int]:
    """Those whose correlation with a candidate is beyond chance, the closest first."""
    found, chance = [], np.sqrt(2 * np.log(passes.n_columns)) + 1
    for start in range(0, len(candidates), BATCH):
        own = candidates[start : start + BATCH]
        cells = passes.standardized(own).T
        vectors = unit_rows((cells - (cells @ sample.w)[:, None] / sample.n) * sample.w)
        scores = np.abs(passes.scores((clipped, vectors))[0])
        scores[np.arange(len(own)), own] = 0
        found += [(-row[j], int(j)) for row in scores for j in best(row - chance, RIVALS)]
    return [j for _, j in sorted(found)]


def narrowed(
    data: Dataset, model: IndexModel, members: Sequence[list[int]], is_mean: bool, seed: int
) -> tuple[Dataset, Array]:
    """A table of the groups of columns that are worth testing, and which columns those are.

    After them come held-out ridge fits on all the others, which stand for what those share.
    """
    sample, passes = draw_rows(data, is_mean, np.random.default_rng(seed))
    room = min(max(len(sample.w) // settings.wide_rows_per_column, 1), MOST_TESTED)
    candidates, columns = _candidates(data, model, max(room // 2, 1)), dict[int, None]()
    group_of = {j: group for group in members for j in group}
    for j in [*candidates.tolist(), *_rivals(passes, sample, candidates)]:
        if len(columns.keys() | group_of[j]) <= room:
            columns |= dict.fromkeys(group_of[j])
        elif not columns:
            raise ValueError(
                f"{data.names[j]!r} is one of {len(group_of[j]):,} columns that are tested "
                f"together, and these rows allow {room:,}. Use smaller groups, or merge levels."
            )
    chosen = np.array(sorted(columns))
    passes.prior_variances[chosen] = 0
    targets = sample.T.T[sample.targets.emphasis == 1][: room // 2][:3]
    ridges = [fit_ridge(passes, target, sample.w, sample.n, sample.units) for target in targets]
    X = np.column_stack([passes.take(chosen), *(each.held_out for each in ridges if each)])
    (positions, first), block = np.unique(sample.positions, return_index=True), sample.block
    units = None if sample.units is None else sample.units[first]
    rows = Rows(X[first], block.y[positions], block.w[positions], np.arange(len(first)), units)
    plain = Encoding(X.shape[1], None, {}, (), GapModel(X.mean(axis=0), X.var(axis=0)))
    return resurvey(replace(data, encoding=plain), Held(rows, data.response.kind)), chosen
