"""What a family offers, and the link that it fits.

A family is a working model of y given k smooth functions of the indices. It gives each row a loss,
a score and an information in those functions, and that is all that the Newton step needs.
"""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._core.typing import Array
from .. import settings
from ..terms.bumps import FIRST_STRENGTHS, Basis, inverse_root
from ..terms.products import gram


class Derivatives(NamedTuple):
    """Each row's negative log-likelihood, less that of y on its own, and how it changes."""

    loss: Array  # (n,)
    score: Array  # (k, n)
    information: Array  # (k, k, n); or its diagonal, which may be one row for all k

    def through(self, slopes: Array) -> tuple[Array, Array]:
        """The score in the indices (q, n), and the information times the slopes (q, k, n)."""
        k = slopes.shape[1]
        gradient = np.einsum("akn,kn->an", slopes, self.score[:k])
        if self.information.ndim == 2:
            return gradient, slopes * self.information[:k]
        return gradient, np.einsum("kln,aln->akn", self.information, slopes)

    def hessian(self, terms: Array, w: Array) -> Array:
        """The information in the coefficients: (k, m, k, m), or its diagonal blocks."""
        k, m, weights = len(self.score), terms.shape[1], self.information * w
        if weights.ndim == 2:
            return np.array([gram(terms, terms, each) for each in weights])
        blocks = np.empty((k, m, k, m))
        for a, b in combinations_with_replacement(range(k), 2):
            blocks[a, :, b] = blocks[b, :, a] = gram(terms, terms, weights[a, b])
        return blocks


@dataclass(frozen=True)
class Link:
    """A family with its fitted functions of the indices. It holds no rows."""

    family: "Family"
    basis: Basis
    coef: Array  # (k, m)
    strengths: Array  # (k, groups of terms)

    def __call__(self, z: Array) -> Array:
        """The k functions at some rows' indices, as (k, n)."""
        return self.coef @ self.basis.at(z).T

    @property
    def is_rough(self) -> bool:
        """Whether the finest bumps are in use, so that the basis may be too coarse."""
        return not self.basis.is_linear and self.strengths[:, -1].min() < settings.ACTIVE_STRENGTH

    def slopes(self, terms: Array) -> Array:
        """Those of the functions that bear on the subspace, as (q, k, n)."""
        return self.basis.slopes(terms, self.coef[: self.family.n_steering])

    def moved_to(self, basis: Basis, z: Array, values: Array, w: Array) -> "Link":
        """The link on another basis that best matches its `values` at the indices z."""
        terms, strengths = basis.at(z), self.strengths
        coef = basis.regress(gram(terms, terms, w), gram(terms, values.T, w), 0.03).T
        if basis.centres.shape[1] != self.basis.centres.shape[1] or self.basis.is_linear:
            # A group that had dropped out gets another chance.
            first = self.family.first_strengths()
            strengths = np.minimum(strengths, first)
            strengths[:, 2:] = np.maximum(strengths[:, 2:], first[:, 2:] / 30)
        return replace(self, basis=basis, coef=coef, strengths=strengths)

    def newton_step(self, hessian: Array, gradient: Array) -> tuple[Array, Array, float]:
        """From the likelihood's derivatives: the penalised step, each function's covariance, and
        twice the gain that the step promises."""
        (k, m), penalties = self.coef.shape, self.basis.penalty(self.strengths)
        gradient = gradient - (penalties @ self.coef[:, :, None])[:, :, 0]
        if hessian.ndim == 3:
            roots = inverse_root(hessian + penalties)
            covariances = roots.transpose(0, 2, 1) @ roots
            step = (covariances @ gradient[:, :, None])[:, :, 0]
        else:
            hessian, each = hessian.copy(), np.arange(k)
            hessian[each, :, each] += penalties
            root = inverse_root(hessian.reshape(k * m, k * m))
            step = (root @ gradient.ravel() @ root).reshape(k, m)
            columns = root.reshape(k * m, k, m).transpose(1, 0, 2)
            covariances = columns.transpose(0, 2, 1) @ columns
        return step, covariances, float(np.vdot(step, gradient))

    def next_strengths(self, covariances: Any, least: float) -> tuple[Array, Array]:
        """Updated penalties, at least `least`, and the degrees of freedom of each shared group."""
        strengths, dfs = self.strengths.copy(), []
        for shared in self.family.sharing:
            coef, own = self.coef[shared], covariances[shared]
            covariance = own[0] if len(own) == 1 else own.mean(axis=0)
            strengths[shared], df = self.basis.relearn(strengths[shared.start], covariance, coef)
            dfs.append(df * len(coef))
        strengths[:, 1:] = np.maximum(strengths[:, 1:], least)
        return strengths, np.array(dfs)

    def relearnt(self, covariances: Any) -> tuple["Link", Array]:
        """The link under those penalties as the search bounds them, and the degrees of freedom."""
        family = self.family
        strengths, dfs = self.next_strengths(covariances, family.least_strength)
        # The leading slope never drops out, or a faint direction could not move.
        strengths[family.sharing[0], 1] = min(strengths[0, 1], 1)
        return Link(family, self.basis, self.coef, strengths), dfs


class Refit(NamedTuple):
    """A link that was improved on some rows, with what the Newton step needs of them."""

    link: Link
    loss: float  # an estimate of the held-out loss, with a charge for the link's complexity
    derivatives: Derivatives
    weights: Array  # (n,) that follow the information
    gram: Array  # of the terms, under those weights
    # (2, n) held-out squared residuals and their variances, if the loss ignores the variances
    squares: Array | None = None


@dataclass(frozen=True)
class Family:
    """A subclass is frozen, and declares its traits by overriding these."""

    # Whether a linear link in several indices is a model of its own, as it is for classes.
    has_linear_planes: ClassVar[bool] = False
    has_known_dispersion: ClassVar[bool] = False  # as counts and classes have
    least_strength: ClassVar[float] = 1e-6  # of a penalty

    @property
    def n_functions(self) -> int:
        raise NotImplementedError

    @property
    def n_steering(self) -> int:
        """How many of the functions, from the first, bear on the subspace."""
        return self.n_functions

    @property
    def sharing(self) -> list[slice]:
        """The runs of functions that share their penalties."""
        return [slice(0, self.n_functions)]

    @property
    def plain_rival(self) -> "Family | None":
        """Least squares on y's own scale, if it competes for a linear link."""
        return None

    @property
    def encoding_key(self) -> Any:
        """Equal for families that encode y alike."""
        return type(self)

    def is_doubtful(self, basis: Basis) -> bool:
        """Whether a fit of this family on this basis calls for trying another."""
        return True

    def most_terms(self, q: int, n: float) -> int:
        return 200

    def first_strengths(self) -> Array:
        return np.tile(FIRST_STRENGTHS, (self.n_functions, 1))

    def start(self, basis: Basis) -> Link:
        """The link under which y ignores the indices."""
        return Link(self, basis, np.zeros((self.n_functions, len(basis))), self.first_strengths())

    def encode(self, y: Array) -> Any:
        """What the family reads of each row's response. Fitting does not change it."""
        raise NotImplementedError

    def derivatives(self, values: Array, y: Any) -> Derivatives:
        """At the functions' (k, n) values."""
        raise NotImplementedError

    def refit(self, link: Link, terms: Array, y: Any, w: Array) -> Refit:
        """Improve the link's coefficients and penalties, and the family's own parameters."""
        raise NotImplementedError

    def residuals(self, derivatives: Derivatives) -> Array:
        """(r, n) values whose means do not depend on X if the indices miss nothing."""
        return derivatives.score[: self.n_steering]


def charge(df: float, n: float) -> float:
    """What a link's degrees of freedom add to its loss on new rows. It grows as they near n."""
    return df / max(1 - df / n, 0.1) + settings.PARSIMONY * df
