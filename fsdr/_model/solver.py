"""The penalised Newton solver, over any rows, terms and family.

Rows give the quadratic expansion of the loss, as a sum over tiles. The solver steps to its minimum
under a penalty for each group of terms, and learns those penalties by marginal likelihood.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from .._backend import kernels
from .._core.linalg import pair_positions
from .._core.typing import Array
from .families.base import Derivatives, Link, charge
from .settings import settings
from .terms.bumps import FIRST_STRENGTHS
from .terms.products import normal_sums


class Quadratic(NamedTuple):
    """The loss of some rows about a link's coefficients. Those of two tiles add."""

    n: float
    loss: float
    gradient: Array  # (k, m) of the log-likelihood
    hessian: Any  # (r, m, m), for each row of the family's information; or None if not asked for
    scatter: Array | None = None  # (k, k) of y, if this is least squares about zero

    @property
    def matrix(self) -> Array:
        """The Hessian as one matrix, where the information has a row for each pair."""
        k, m = self.gradient.shape
        return self.hessian[pair_positions(k)].swapaxes(1, 2).reshape(k * m, k * m)


class Rows(Protocol):
    def loss(self, link: Link) -> float: ...

    def quadratic(self, link: Link) -> Quadratic: ...


class Tile:
    """Rows in memory: their terms (n, m), y as the family encodes it, and weights."""

    def __init__(self, terms: Array, y: Any, w: Array) -> None:
        self.terms, self.y, self.w = terms, y, w
        self._last: tuple[Array, Derivatives] | None = None

    def derivatives(self, link: Link) -> Derivatives:
        if self._last is None or self._last[0] is not link.coef:
            self._last = link.coef, link.family.derivatives(link.values(self.terms), self.y)
        return self._last[1]

    def loss(self, link: Link) -> float:
        return float(self.w @ self.derivatives(link).loss)

    def quadratic(self, link: Link, with_hessian: bool = True) -> Quadratic:
        _, score, information = self.derivatives(link)
        information = information if with_hessian else information[:0]
        gradient, hessian = normal_sums(self.terms, score, information, self.w)
        return Quadratic(self.w.sum(), self.loss(link), gradient, hessian if with_hessian else None)

    def hessian(self, link: Link, of_tails: bool) -> Array:
        """For a step whose length will not be checked: of the rows that a sample has too few of,
        since they lie far out or surprise the link; or else of the other rows."""
        derivatives, family = self.derivatives(link), link.family
        is_outer = link.basis.is_outer(self.terms, settings.sample_reach)
        rows = np.flatnonzero((is_outer | (derivatives.loss > settings.surprise)) == of_tails)
        _, score, information = family.cautious(Derivatives(*(x[..., rows] for x in derivatives)))
        return normal_sums(self.terms[rows], score[:0], information, self.w[rows])[1]


class Squares(Tile):
    """The same for least squares on a (k, n) y. Its expansion about zero serves every link."""

    def quadratic(self, link: Link, with_hessian: bool = True) -> Quadratic:
        information = np.ones((int(with_hessian), len(self.w)))
        gradient, hessian = normal_sums(self.terms, self.y, information, self.w)
        return Quadratic(self.w.sum(), 0.0, gradient, hessian, (self.y * self.w) @ self.y.T)


class Streamed:
    """Rows that are read afresh for each link, by a function that sums its quadratic over tiles."""

    def __init__(self, quadratic_of: Callable[[Link], Quadratic]) -> None:
        self._quadratic_of = quadratic_of
        self._last: tuple[Array, Quadratic] | None = None

    def loss(self, link: Link) -> float:
        return self.quadratic(link).loss

    def quadratic(self, link: Link) -> Quadratic:
        if self._last is None or self._last[0] is not link.coef:
            self._last = link.coef, self._quadratic_of(link)
        return self._last[1]


class Step(NamedTuple):
    change: Array  # (k, m)
    roots: list[Array]  # of the covariance: one for all the functions, or one for each
    df: Array  # (k, m) of each coefficient, or one row for all the functions
    decrement: float  # twice the gain that it promises


class Solution(NamedTuple):
    link: Link  # with the penalties of any next step
    step: Step  # the last one
    df: float
    loss: float  # of the rows themselves
    n: float

    @property
    def held_out_loss(self) -> float:
        """An estimate for as many new rows."""
        k = len(self.link.coef) if self.link.family.is_least_squares else 1
        return self.loss + k * charge(self.df / k, self.n)


def function_step(
    link: Link, j: int, hessian: Array, gradient: Array, coef: Array
) -> tuple[Array, Array, Array, float]:
    """The fields of a `Step` for one function alone. Any terms after its basis's are adjusted for,
    under whatever prior the gradient and the Hessian include."""
    basis, size = link.basis, len(coef)
    roughness, strengths = basis.roughness, link.strengths[j].take(basis.group)
    if size > (m := len(basis)):
        roughness, strengths = np.zeros((size, size)), np.concatenate([strengths, coef[m:] * 0])
        roughness[:m, :m] = basis.roughness
    (change,), *rest = kernels().penalised_step(
        hessian, gradient[None], coef[None], roughness, strengths
    )
    return change, *rest


def newton_step(link: Link, quadratic: Quadratic) -> Step:
    """To the minimum of the quadratic, under the link's penalties."""
    (k, m), roughness, solve = link.coef.shape, link.basis.roughness, kernels().penalised_step
    gradient, hessian = quadratic.gradient, quadratic.hessian
    strengths = link.strengths.take(link.basis.group, axis=1)
    if len(hessian) > k:
        flat = gradient.reshape(1, -1), link.coef.reshape(1, -1)
        change, root, df, decrement = solve(quadratic.matrix, *flat, roughness, strengths.ravel())
        return Step(change.reshape(k, m), [root], df.reshape(k, m), decrement)
    if len(hessian) == 1 and not any(link.family.sharing):
        change, root, df, decrement = solve(
            hessian[0], gradient, link.coef, roughness, strengths[0]
        )
        return Step(change, [root], df[None].repeat(k, axis=0), decrement)
    steps = [
        function_step(link, j, hessian[j % len(hessian)], gradient[j], link.coef[j])
        for j in range(k)
    ]
    changes, roots, dfs, decrements = zip(*steps, strict=True)
    return Step(np.array(changes), list(roots), np.array(dfs), sum(decrements))


@cache
def _averaging(sharing: tuple[int, ...]) -> Array:
    alike = np.equal.outer(sharing, sharing)
    return alike / alike.sum(axis=1, keepdims=True)


def relearn(link: Link, df: Array, is_final: bool = False) -> tuple[Link, Array]:
    """One Fellner-Schall update of the penalties, from each coefficient's degrees of freedom. Also
    those of each function, without its constant."""
    family, basis, coef = link.family, link.basis, link.coef
    both = np.array([df, coef * (coef @ basis.roughness)]) @ basis.members
    df, size = _averaging(family.sharing) @ both
    evidence = np.maximum(df, 1e-9)
    evidence[:, 2:] += settings.reluctance * np.minimum(evidence[:, 2:], 1)
    strengths = np.minimum(evidence / (size + 1e-12), settings.largest_strength)
    np.maximum(strengths, family.least_strengths[is_final], out=strengths)
    strengths[:, 0] = FIRST_STRENGTHS[0]
    if not is_final:  # the leading slope never drops out, or a faint direction could not move
        strengths[: family.sharing.count(0), 1] = min(strengths[0, 1], 1)
    return Link(family, basis, coef, strengths), df[:, 1:].sum(axis=1)


def _has_settled(df: float, earlier: float) -> bool:
    return abs(df - earlier) < 0.1 + 0.02 * df


def solve(link: Link, quadratic: Quadratic, rounds: int = 1, is_final: bool = False) -> Solution:
    """Minimise one quadratic, and update the penalties up to `rounds` times.

    Least squares also finds its noise, in whose units the functions then are.
    """
    if quadratic.scatter is not None:
        link = link.with_coef(np.zeros(link.coef.shape))
    df = np.inf
    for _ in range(rounds):
        step = newton_step(link, quadratic)
        family, coef = link.family, link.coef + step.change
        if quadratic.scatter is None:
            objective = quadratic.loss + _penalty(link) - step.decrement / 2
            loss = objective - _penalty(link.with_coef(coef))
        else:
            left = (quadratic.scatter - quadratic.gradient @ coef.T) / quadratic.n
            family, whitening = family.with_noise(left)
            coef, loss = whitening @ coef, -quadratic.n * np.log(whitening.diagonal()).sum()
        moved, dfs = relearn(Link(family, link.basis, coef, link.strengths), step.df, is_final)
        earlier, df = df, float(dfs.sum())
        if _has_settled(df, earlier):
            break
        link = Link(link.family, link.basis, link.coef, moved.strengths)
    return Solution(moved, step, df, loss, quadratic.n)


def _penalty(link: Link) -> float:
    pulls = (link.coef @ link.basis.roughness) * link.strengths.take(link.basis.group, axis=1)
    return float(np.vdot(pulls, link.coef)) / 2


def fit_link(rows: Rows, link: Link, is_final: bool = True) -> Solution:
    """Newton steps from `link`, each of which also updates the penalties.

    A search stops at the first short one, since its next step will bring another.
    """
    if link.family.is_least_squares:
        return solve(link, rows.quadratic(link), settings.link_steps if is_final else 1, is_final)
    objective, earlier = rows.loss(link) + _penalty(link), np.inf
    if objective > 0:  # worse than no fit at all
        link = link.with_coef(0 * link.coef)
        objective = rows.loss(link)
    for _ in range(settings.link_steps):
        step = newton_step(link, quadratic := rows.quadratic(link))
        df, start = float(step.df[:, 1:].sum()), link
        if is_final and step.decrement < 0.3 + 0.1 * df and _has_settled(df, earlier):
            link = link.with_coef(link.coef + step.change)
            loss = objective - step.decrement / 2 - _penalty(link)
            return Solution(link, step, df, loss, quadratic.n)
        is_near = step.decrement < 5 - 0.03 * objective
        for length in 1, 0.4, 0.1, 0.01:
            trial = link.with_coef(link.coef + length * step.change)
            if rows.loss(trial) + _penalty(trial) <= objective - length * step.decrement / 20:
                link = trial
                break
        link, earlier = relearn(link, step.df, is_final)[0], df
        if (is_near and not is_final) or link.coef is start.coef:
            break
        objective = rows.loss(link) + _penalty(link)
    return Solution(link, step, df, rows.loss(link), quadratic.n)


def loo_shifts(tile: Tile, solution: Solution, most_leverage: float = 0.99) -> Array:
    """How far each row has pulled its own (k, n) values, to first order."""
    (k, m), roots, w = solution.link.coef.shape, solution.step.roots, tile.w
    _, score, information = tile.derivatives(solution.link)
    if len(information) <= k:
        each = zip(roots, solution.step.df.sum(axis=1), strict=False)
        basis, weights = solution.link.basis, w * information[0]
        variances = (
            np.array([basis.variances(tile.terms, root, weights, df) for root, df in each]) * w
        )
        leverage = np.minimum(variances * information, most_leverage)
        return leverage / (1 - leverage) * score / (information + 1e-300)
    covariance, variances = (roots[0].T @ roots[0]).reshape(k, m, k, m), np.empty((len(w), k, k))
    for a in range(k):
        spread = (tile.terms @ covariance[a, :, : a + 1].reshape(m, -1)).reshape(len(w), -1, m)
        products = np.einsum("nbm,nm->nb", spread, tile.terms) * w[:, None]
        variances[:, a, : a + 1] = variances[:, : a + 1, a] = products
    kept = np.eye(k) - most_leverage * variances @ information[pair_positions(k)].T
    return np.linalg.solve(kept, variances @ score.T[:, :, None])[:, :, 0].T
