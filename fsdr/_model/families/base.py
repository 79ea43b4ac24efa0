"""What a family offers, and the link that it fits.

A family is a working model of y given k smooth functions of the indices. It gives each row a loss,
a score and an information in those functions, and that is all that the solver needs.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..._core.typing import Array
from ..settings import settings
from ..terms.bumps import FIRST_STRENGTHS, Basis
from ..terms.products import index_derivatives, linear_values


class Derivatives(NamedTuple):
    """Each row's negative log-likelihood, less that of y on its own, and how it changes."""

    loss: Array  # (n,)
    score: Array  # (k, n)
    information: Array  # one row for all k functions, one for each, or one for each pair


class IndexDerivatives(NamedTuple):
    """The same in the indices, under the rows' weights."""

    score: Array  # (q, n)
    pairs: Array  # (q, q, n): the information in each pair of them

    @property
    def information(self) -> Array:
        """(q, n) in each index on its own."""
        q, n = self.score.shape
        return self.pairs.reshape(q * q, n)[:: q + 1]


@dataclass(frozen=True)
class Link:
    """A family with its fitted functions of the indices. It holds no rows."""

    family: "Family"
    basis: Basis
    coef: Array  # (k, m)
    strengths: Array  # (k, groups of terms)

    def __call__(self, z: Array) -> Array:
        """The k functions at some rows' indices, as (k, n)."""
        return self.values(self.basis.at(z))

    def values(self, terms: Array) -> Array:
        return linear_values(terms, None, self.coef)

    def with_coef(self, coef: Array) -> "Link":
        return Link(self.family, self.basis, coef, self.strengths)

    @property
    def is_rough(self) -> bool:
        """Whether the finest bumps are in use, so that the basis may be too coarse."""
        return not self.basis.is_linear and self.strengths[:, -1].min() < settings.active_strength

    def along_indices(self, terms: Array, derivatives: Derivatives, w: Array) -> IndexDerivatives:
        k, basis, (_, score, information) = self.family.n_steering, self.basis, derivatives
        if k < len(score):
            score, information = score[:k], information[:k]
        return IndexDerivatives._make(
            index_derivatives(
                terms, basis.centres, basis.precisions, self.coef[:k], score, information, w
            )
        )

    def slopes(self, terms: Array, function: int = 0) -> Array:
        """Of one function along each index, as (q, n)."""
        basis, coef, ones = self.basis, self.coef[function, None], np.ones((1, len(terms)))
        return index_derivatives(terms, basis.centres, basis.precisions, coef, ones, ones, *ones)[0]

    def moved_to(self, basis: Basis, z: Array, values: Array, y: Any, w: Array) -> "Link":
        """The link on another basis that best matches its `values` at the indices z."""
        strengths = self.strengths
        if basis.centres.shape[1] != self.basis.centres.shape[1] or self.basis.is_linear:
            # A group that had dropped out gets another chance.
            first = self.family.first_strengths()
            strengths = np.minimum(strengths, first)
            strengths[:, 2:] = np.maximum(strengths[:, 2:], first[:, 2:] / 30)
        start = replace(self.family.start(basis), strengths=strengths)
        return self.family.matched(start, z, values, y, w)


class Refit(NamedTuple):
    """A link that was improved on some rows, with what the directions' step needs of them."""

    link: Link
    loss: float  # an estimate of the held-out loss, with a charge for the link's complexity
    terms: Array
    derivatives: Derivatives
    # (2, n) held-out squared residuals and their variances, if the loss ignores the variances
    squares: Array | None = None


@dataclass(frozen=True)
class Family:
    """A subclass is frozen, and declares its traits by overriding these."""

    # Whether a linear link in several indices is a model of its own, as it is for classes.
    has_linear_planes: ClassVar[bool] = False
    has_known_dispersion: ClassVar[bool] = False  # as counts and classes have
    is_least_squares: ClassVar[bool] = False  # so that one Newton step is exact
    least_strengths: ClassVar[tuple[float, float]] = 1e-6, 1e-9  # in a search, and at the end

    @property
    def n_functions(self) -> int:
        raise NotImplementedError

    @property
    def n_steering(self) -> int:
        """How many of the functions, from the first, bear on the subspace."""
        return self.n_functions

    @property
    def sharing(self) -> tuple[int, ...]:
        """A number for each function. Those with the same one share their penalties."""
        return (0,) * self.n_functions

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
        return FIRST_STRENGTHS[None].repeat(self.n_functions, axis=0)

    def start(self, basis: Basis) -> Link:
        """The link under which y ignores the indices."""
        return Link(self, basis, np.zeros((self.n_functions, len(basis))), self.first_strengths())

    def encode(self, y: Array) -> Any:
        """What the family reads of each row's response. Fitting does not change it."""
        raise NotImplementedError

    def derivatives(self, values: Array, y: Any) -> Derivatives:
        """At the functions' (k, n) values."""
        raise NotImplementedError

    def cautious(self, derivatives: Derivatives) -> Derivatives:
        """With information enough that no row can throw a step which is taken unchecked."""
        return derivatives

    def with_noise(self, covariance: Array) -> tuple["Family", Array]:
        """For least squares: the family whose noise this is, and the matrix that whitens it."""
        raise NotImplementedError

    def refit(self, link: Link, z: Array, y: Any, w: Array) -> Refit:
        """Improve the link's coefficients and penalties, and the family's own parameters."""
        raise NotImplementedError

    def matched(self, start: Link, z: Array, values: Array, y: Any, w: Array) -> Link:
        """A link on the basis of `start` that comes near some (k, n) values at the indices z."""
        basis, rows = start.basis, slice(settings.smoothing_rows)
        coef = basis.mean_coef(basis.at(z[rows]), values.T[rows], w[rows], firmness=0.03)
        return start.with_coef(coef.T.copy())

    def residuals(self, derivatives: Derivatives) -> Array:
        """(r, n) values whose means do not depend on X if the indices miss nothing."""
        return derivatives.score[: self.n_steering]


def charge(df: float, n: float) -> float:
    """What a link's degrees of freedom add to its loss on new rows. It grows as they near n."""
    return df / max(1 - df / n, 0.1) + settings.parsimony * df
