"""Choose between the search's directions and the incumbent's: a ridge fit on all the columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..._core.typing import Array
from .. import IndexModel, settings
from ..directions import Fit
from ..prior import Prior
from ..rows.outliers import MISTYPED
from ..search.in_sample import InSample
from .training import Training

# In log-likelihood, and then for each effective loading. The search's loss flatters it, as it has
# chosen among starts and priors.
HEAD_START, HEAD_START_PER_LOADING = 2.0, 0.5
RUNS_LEVEL = 0.15  # held-out rows have shown a dependence already, and the runs may be few
HOPELESS = 0.25  # a ridge that falls short of the search's gain by this share is not relinked


class Judged(Protocol):
    @property
    def loss(self) -> float:
        """An estimate of the negative log-likelihood of as many new rows."""


Linked = TypeVar("Linked", bound=Judged)


class Ridge(NamedTuple):
    """Linear functions of all the columns."""

    rows: Training
    coef: Array  # (k, 1 + columns)
    held_out: Array  # (n, k) values
    df: float
    loss: float

    def reduced(self, fit: Fit, most: int) -> Fit | None:
        """`fit` with the functions' principal directions, unless they have none."""
        sample, slopes = self.rows.sample, self.rows.B @ self.coef[:, 1:].T
        values = sample.X @ slopes
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T, aweights=sample.w, ddof=0)))
        kept = np.flatnonzero(sizes > max(1e-8 * sizes[-1], 1e-12))[::-1][:most]
        if not len(kept):
            return None
        turn = axes[:, kept] / np.sqrt(sizes[kept])
        offset, B = (values + self.coef[:, 0] - self.held_out) @ turn, slopes @ turn
        information, df = np.diag(sizes[kept] * sample.n), np.full(len(kept), self.df / len(sizes))
        return Fit(B, fit.link, Prior.flat(B.T.shape), offset, fit.loss, information, df, 0.0)


def related_by_chance(model: IndexModel, heeded_units: bool) -> bool:
    """Whether rows that depend on each other only make it look as if y depends on X."""
    if model.sample.units is None or heeded_units:
        return heeded_units and not model.n_components
    evidence = InSample(model.sample, [model.link.family], heeds_units=True).evidence(None)
    return evidence.pvalue > (RUNS_LEVEL if model.n_components else settings.LEVEL)


def choose(
    rows: Training,
    model: IndexModel,
    most: int,
    link: Callable[[Training], Linked],
    ridge: Callable[[Training], Ridge] | None = None,
    relink: Callable[[Linked, Ridge], Linked] = lambda linked, ridge: linked,
) -> tuple[IndexModel, Linked]:
    """The directions that predict best, and their link. The ridge may have `most` of them."""
    searched = rows.along(model.fit, model.n_components)
    best = link(searched)
    if searched.q and rows.sample.outlying.count > MISTYPED:
        # Enough outlying rows for the link to learn what becomes of them.
        best = min(best, link(searched.undiscounted()), key=lambda each: each.loss)
    # On columns that were chosen from many, a ridge would count their luck.
    if not ridge or not most or model.sample.reading.pools:
        return model, best
    assert model.fit.df is not None
    head_start = HEAD_START + HEAD_START_PER_LOADING * model.fit.df.sum()
    bar, incumbent = best.loss + (head_start if searched.q else -HEAD_START), ridge(rows)
    fit = incumbent.reduced(model.fit, most)
    if not fit or incumbent.loss > bar + (HOPELESS * abs(best.loss) if searched.q else 0):
        return model, best
    rival = relink(link(rows.along(fit, fit.q).undiscounted()), incumbent)
    is_whole = len(incumbent.coef) <= most  # or else its own loss is that of more directions
    if rival.loss < bar or (is_whole and incumbent.loss < bar):
        assert fit.information is not None
        shares = np.cumsum([0, *fit.information.diagonal()]) / fit.information.trace()
        criterion = shares * min(model.criterion.min(), -HEAD_START)
        return replace(model, n_components=fit.q, fit=fit, criterion=criterion), rival
    return model, best
