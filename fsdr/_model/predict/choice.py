"""Choose between the search's directions and the incumbent's: a ridge fit on all the columns."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from ..._core.typing import Array
from .. import IndexModel
from ..directions import Fit
from ..search.in_sample import InSample
from ..settings import settings
from .training import Training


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
        values = self.rows.z @ self.coef[:, 1:].T
        sizes, axes = np.linalg.eigh(np.atleast_2d(np.cov(values.T, aweights=sample.w, ddof=0)))
        kept = np.flatnonzero(sizes > max(1e-8 * sizes[-1], 1e-12))[::-1][:most]
        if not len(kept):
            return None
        turn = axes[:, kept] / np.sqrt(sizes[kept])
        shift, B = (values + self.coef[:, 0] - self.held_out) @ turn, slopes @ turn
        information, df = np.diag(sizes[kept] * sample.n), np.full(len(kept), self.df / len(sizes))
        start = Fit.start(sample, B, fit.link, shift)
        return replace(start, loss=fit.loss, information=information, df=df, error=0.0)


def related_by_chance(model: IndexModel, heeded_units: bool) -> bool:
    """Whether rows that depend on each other only make it look as if y depends on X."""
    if model.sample.units is None or heeded_units:
        return heeded_units and not model.n_components
    evidence = InSample(model.sample, [model.link.family], heeds_units=True).evidence(None)
    return evidence.pvalue > (settings.runs_level if model.n_components else settings.level)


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
    if searched.q and rows.sample.outlying.count > settings.mistyped_rows:
        # Enough outlying rows for the link to learn what becomes of them.
        best = min(best, link(searched.undiscounted()), key=lambda each: each.loss)
    # On columns that were chosen from many, a ridge would count their luck.
    if not ridge or not most or model.fit.prior.is_screened:
        return model, best
    assert model.fit.df is not None
    head_start = settings.ridge_head_start(model.fit.df.sum())
    bar = best.loss + (head_start if searched.q else -settings.ridge_head_start.constant)
    incumbent = ridge(rows)
    fit = incumbent.reduced(model.fit, most)
    if not fit or incumbent.loss > bar + (
        settings.hopeless_share * abs(best.loss) if searched.q else 0
    ):
        return model, best
    rival = relink(link(rows.along(fit, fit.q).undiscounted()), incumbent)
    is_whole = len(incumbent.coef) <= most  # or else its own loss is that of more directions
    if rival.loss < bar or (is_whole and incumbent.loss < bar):
        assert fit.information is not None
        shares = np.cumsum([0, *fit.information.diagonal()]) / fit.information.trace()
        criterion = shares * min(model.criterion.min(), -settings.ridge_head_start.constant)
        return replace(model, n_components=fit.q, fit=fit, criterion=criterion), rival
    return model, best
