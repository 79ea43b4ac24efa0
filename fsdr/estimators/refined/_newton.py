"""The one Newton step that moves the directions, under any working model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._backend import kernels
from ..._typing import Array
from ._models import Model, Scores
from ._sample import Sample
from ._shrinkage import LoadingPrior
from ._smoother import Basis, Features, first_strengths, solve_root

LONGEST_STEP = 0.7  # the tangent of the angle that a direction may turn in one step
SETTLED = 1.0  # a last step below this many sampling errors is no failure to converge


class Schedule(NamedTuple):
    least: int
    most: int
    tolerance: float  # stop at a step of this many sampling errors
    first_length: float = 1.2  # a noisy link overstates the curvature


@dataclass(eq=False)
class Fit:
    """Directions, with the working model that was fitted at them."""

    B: Array  # (rank, q), orthonormal
    model: Model
    basis: Basis
    information: Array  # (q, q): how sharply the loss curves as each direction turns
    converged: bool

    @property
    def loss(self) -> float:
        return self.model.loss

    def principal_axes(self) -> tuple[Array, Array]:
        """The directions turned into order of information, and the angle that each may be off."""
        values, vectors = np.linalg.eigh(self.information)
        freedom = max(1, len(self.B) - len(values))
        return self.B @ vectors[:, ::-1], np.sqrt(freedom / np.maximum(values[::-1], 1e-12))


def orthonormal(B: Array) -> Array:
    """The orthonormal matrix nearest to B, which turns its columns least."""
    values, vectors = np.linalg.eigh(B.T @ B)
    return B @ (vectors / np.sqrt(values) @ vectors.T)


def conditional_mean(basis: Basis, gram: Array, cross: Array) -> Array:
    """Coefficients of E[Z | indices], from the features' Gram matrix and products with Z."""
    root = solve_root(gram + basis.penalty(first_strengths()))
    return root.T @ (root @ cross)


def newton_sums(scores: Scores, rest: Array, w: Array) -> tuple[Array, Array]:
    """The gradient (q, rank) and each direction's own Hessian (q, rank, rank).

    `rest` is Z less its mean given the indices, which is why no density of X is needed.
    """
    curvature = np.einsum("akn,akn->an", scores.slopes, scores.curved) * w
    hessian = np.array([kernels().gram(rest, rest, weights) for weights in curvature])
    return (scores.gradient() * w) @ rest, hessian


def descend(
    sums: Callable[[Array], tuple[Array, Array]],
    B: Array,
    schedule: Schedule,
    prior: LoadingPrior | None,
) -> tuple[Array, bool]:
    """Take Newton steps from B, given its gradient and Hessian; also say if they converged."""
    (rank, q), length, previous = B.shape, schedule.first_length, None
    for done in range(1, schedule.most + 1):
        gradient, hessian = sums(B)
        # A stiff spring along the span keeps the step orthogonal to it.
        stiffness = 1e4 * (hessian.max(axis=(1, 2), keepdims=True) + 1)
        hessian = hessian + stiffness * (B @ B.T) + np.eye(rank)
        if prior:
            step = prior.step(B, gradient, hessian)
        else:
            step = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        push = np.einsum("aij,aj->ai", hessian, step)
        size = np.vdot(push, step)
        if previous is not None:  # a secant rule: go further while steps agree, less if they swing
            agreement = np.vdot(previous[0], step) / previous[1]
            length = min(max(length / max(1 - agreement, 0.1), 0.3), 2.0)
        previous = push, size + 1e-300
        turn = np.sqrt(np.einsum("ai,ai->a", step, step))
        B = orthonormal(B + step.T * (LONGEST_STEP / np.maximum(turn, LONGEST_STEP / length)))
        error = np.sqrt(size / (q * max(1, rank - q)))
        if error <= schedule.tolerance and done >= schedule.least:
            return B, True
    return B, bool(error <= SETTLED)


class Local(NamedTuple):
    """A working model's view of the sample at one set of directions."""

    features: Features
    scores: Scores
    rest: Array
    trust: Array


def update(sample: Sample, model: Model, basis: Basis, y: Array, B: Array) -> Local:
    """Improve the model at B, and score the rows."""
    features = basis.at(sample.Z @ B)
    F, w = features.values, sample.w
    gram = kernels().gram(F, F, w)
    trust = model.update(features, y, w, gram)
    rest = sample.Z - F @ conditional_mean(basis, gram, kernels().gram(F, sample.Z, w))
    return Local(features, model.scores(features, y), rest, trust)


def refine(
    sample: Sample,
    model: Model,
    B: Array,
    schedule: Schedule,
    prior: LoadingPrior | None = None,
    stretch: Array | float = 1.0,
) -> Fit:
    """Alternate between fitting the model and moving B."""
    basis = Basis(sample.Z @ B, sample.n, stretch, model.most_features)
    y, q = model.encode(sample.y), B.shape[1]
    information = np.zeros((q, q))

    def sums(B: Array) -> tuple[Array, Array]:
        _, scores, rest, trust = update(sample, model, basis, y, B)
        information[:] = (scores.slopes * trust).reshape(q, -1) @ scores.curved.reshape(q, -1).T
        return newton_sums(scores, rest, trust)

    B, converged = descend(sums, B, schedule, prior)
    return Fit(B, model, basis, information, converged)
