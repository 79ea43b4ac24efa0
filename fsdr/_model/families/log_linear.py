"""The family for classes, counts, and shapes that a location and a scale cannot follow."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._backend import kernels
from ..._core.linalg import pair_positions
from ..._core.typing import Array
from ..settings import settings
from ..solver import Quadratic, Tile, fit_link, solve
from ..terms.bumps import FIRST_STRENGTHS
from ..terms.products import normal_sums, softmax
from .base import Derivatives, Family, Link, Refit
from .targets import Ranks, orthonormalising, rank_features


@dataclass(frozen=True)
class LogLinear(Family):
    """P(class | z) is proportional to the class's share times exp(contrasts . functions(z)).

    With two classes and a linear link, it is logistic regression.
    """

    contrasts: Array  # (classes, k), orthonormal under the shares
    log_shares: Array

    has_linear_planes = has_known_dispersion = True
    least_strengths = 0.03, 1e-3  # keep the logits finite where the classes are separable

    @staticmethod
    def parts(scores: Array, totals: Array) -> tuple[Array, Array]:
        shares = np.maximum(totals / totals.sum(), 1e-12)
        return orthonormalising(scores, shares)(scores), np.log(shares)

    @property
    def n_functions(self) -> int:
        return self.contrasts.shape[1]

    def most_terms(self, q: int, n: float) -> int:
        return max(
            3 * q + 8,
            int(settings.search_coefficients * min(2, n / 500) ** 0.5) // self.n_functions,
        )

    def first_strengths(self) -> Array:
        return np.tile(FIRST_STRENGTHS / 5, (self.n_functions, 1))

    def encode(self, y: Array) -> Any:
        return self.contrasts.T.take(y, axis=1)

    @cached_property
    def _powers(self) -> Array:
        """One, the contrasts and their products, for each class."""
        later, earlier = np.tril_indices(self.n_functions)
        contrasts = self.contrasts.T
        return np.vstack(
            [np.ones(len(contrasts.T)), contrasts, contrasts[later] * contrasts[earlier]]
        )

    def derivatives(self, values: Array, y: Any) -> Derivatives:
        found = softmax(values, y, self.contrasts, self.log_shares, self._powers)
        return Derivatives(found[0], found[1 : 1 + len(values)], found[1 + len(values) :])

    def cautious(self, derivatives: Derivatives) -> Derivatives:
        """The loss of a class that seemed impossible is nearly linear, and has no minimum near."""
        loss, score, information = derivatives
        later, earlier = np.tril_indices(len(score))
        squares = score[later] * score[earlier] * (loss > settings.surprise)
        return derivatives._replace(information=information + squares)

    def matched(self, start: Link, z: Array, values: Array, y: Any, w: Array) -> Link:
        """One step of reweighted least squares, since a logit far from zero hardly matters."""
        _, score, information = self.derivatives(values, y)
        working = score + np.einsum("kln,ln->kn", information[pair_positions(len(values))], values)
        sums = normal_sums(start.basis.at(z), working, information, w)
        return solve(start, Quadratic(w.sum(), 0.0, *sums)).link

    def refit(self, link: Link, z: Array, y: Any, w: Array) -> Refit:
        tile = Tile(link.basis.at(z), y, w)
        found = fit_link(tile, link, is_final=False)
        return Refit(found.link, found.held_out_loss, tile.terms, tile.derivatives(found.link))


@dataclass(frozen=True)
class SlicedLogLinear(LogLinear):
    """The classes are an ordered y's values, or slices of them that narrow towards the tails.

    The first contrast of a count is the count, so a linear link holds Poisson regression.
    """

    edges: Array  # the largest value of each slice but the last

    has_linear_planes = False

    @classmethod
    def of(cls, ranks: Ranks, is_discrete: bool) -> "SlicedLogLinear":
        cuts = np.floor(settings.slices * np.arcsin(2 * ranks(ranks.levels) - 1) / np.pi)
        ends = np.append(np.flatnonzero(np.diff(cuts)), len(cuts) - 1)
        slices = ends.searchsorted(np.arange(len(cuts)))
        shares = np.bincount(slices, ranks.shares)
        smooth = rank_features(ranks.bounded(shares.cumsum() - shares / 2), cosines=3)
        trend = smooth[:, 0]
        if is_discrete:
            trend = np.bincount(slices, ranks.shares * np.arange(len(cuts))) / shares
        atom = (shares == shares.max()) & (shares > 0.1)  # such as an excess of zeros
        scores = np.column_stack([trend, smooth[:, 0] ** 2, atom, smooth[:, 1:]])
        scores = scores[:, np.flatnonzero(np.ptp(scores, axis=0))[:5]]
        return cls(*cls.parts(scores, shares), ranks.levels[ends[:-1]])

    @property
    def sharing(self) -> tuple[int, ...]:
        return tuple(range(self.n_functions))

    def encode(self, y: Array) -> Array:
        return super().encode(kernels().count_below(self.edges, y[:, 0]))
