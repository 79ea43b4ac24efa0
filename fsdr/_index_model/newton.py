"""The one Newton step that moves the directions, under any working model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._backend import kernels
from .._core.typing import Array
from .models import Model, Scores
from .sample import Sample
from .shrinkage import LoadingPrior
from .smoother import Basis

LONGEST_STEP = 0.7  # the tangent of the angle that a direction may turn in one step
LOADING_CHARGE = 1.5  # log-likelihood charged for each effective parameter of B


class Schedule(NamedTuple):
    """How many steps to take."""

    least: int
    most: int
    tolerance: float  # stop at a step of this many sampling errors
    first_length: float = 1.2  # a noisy link overstates the curvature


@dataclass(frozen=True, eq=False)
class Fit:
    """Directions, with the working model that was fitted at them."""

    B: Array  # (rank, q), orthonormal
    model: Model
    basis: Basis
    loss: float  # the model's, and a charge for B
    information: Array  # (q, q): how sharply the loss curves as the directions turn
    error: float  # the last step, in sampling errors

    def principal_axes(self) -> tuple[Array, Array]:
        """The directions turned into order of information, and the angle that each may be off."""
        values, vectors = np.linalg.eigh(self.information)
        freedom = max(1, len(self.B) - len(values))
        return self.B @ vectors[:, ::-1], np.sqrt(freedom / np.maximum(values[::-1], 1e-12))

    @property
    def angle(self) -> float:
        """The angle that the weakest direction may be off."""
        return float(self.principal_axes()[1][-1])


def orthonormal(B: Array) -> Array:
    """The orthonormal matrix nearest to B, which turns its columns least."""
    values, vectors = np.linalg.eigh(B.T @ B)
    return B @ (vectors / np.sqrt(values) @ vectors.T)


def newton_sums(scores: Scores, rest: Array, w: Array) -> tuple[Array, Array]:
    """The gradient (q, rank) and each direction's own Hessian (q, rank, rank).

    `rest` is Z less its mean given the indices, which is why no density of X is needed.
    """
    curvature = np.einsum("akn,akn->an", scores.slopes, scores.curved) * w
    hessian = np.array([kernels().gram(rest, rest, weights) for weights in curvature])
    return (scores.gradient() * w) @ rest, hessian


def descend(
    sums: Callable[[Array], tuple[float, Array, Array]],
    B: Array,
    schedule: Schedule,
    restraint: Array,
    prior: LoadingPrior | None,
) -> tuple[Array, float]:
    """Step from B by its loss, gradient and Hessian; also return the size of the last step."""
    (rank, q), length = B.shape, schedule.first_length
    last_B, last_loss, last_push, error = B, np.inf, None, np.inf
    damping = restraint + np.eye(rank)
    for done in range(1, schedule.most + 1):
        loss, gradient, hessian = sums(B)
        if loss > last_loss + 0.02 * abs(last_loss) + B.size / 2:  # the last step overshot
            B, length, last_loss, last_push = orthonormal(0.7 * last_B + 0.3 * B), 0.5, loss, None
            continue
        # A stiff spring along the span keeps the step orthogonal to it.
        stiffness = 1e4 * (hessian.max(axis=(1, 2), keepdims=True) + rank)
        spring = B @ B.T + 1e-11 * np.eye(rank)  # the trace keeps an exact fit's Hessian invertible
        gradient, hessian = gradient - B.T @ restraint, hessian + stiffness * spring + damping
        if prior:
            step = prior.step(B, gradient, hessian)
        else:
            step = np.linalg.solve(hessian, gradient[:, :, None])[:, :, 0]
        push = np.einsum("aij,aj->ai", hessian, step)
        size = max(np.vdot(push, step), 1e-12)
        if last_push is not None:  # a secant rule: further while steps agree, less if they swing
            length = min(max(length / max(1 - np.vdot(last_push, step), 0.1), 0.3), 2.0)
        last_B, last_loss, last_push = B, loss, push / size
        turn = np.sqrt(np.einsum("ai,ai->a", step, step))
        B = orthonormal(B + step.T * (LONGEST_STEP / np.maximum(turn, LONGEST_STEP / length)))
        error = (size / (q * max(1, rank - q))) ** 0.5
        if error <= schedule.tolerance and done >= schedule.least:
            break
    return B, error


def alternate(
    sample: Sample,
    model: Model,
    basis: Basis,
    B: Array,
    schedule: Schedule,
    prior: LoadingPrior | None,
) -> Fit:
    """Alternate between fitting the model and moving B."""
    q = B.shape[1]
    information = np.zeros((q, q))

    def sums(B: Array) -> tuple[float, Array, Array]:
        features = basis.at(sample.Z @ B)
        gram = kernels().gram(features.values, features.values, sample.w)
        trust = model.update(features, sample.w, gram)
        scores, rest = model.scores(features, model.y), features.residuals(sample.Z, sample.w, gram)
        information[:] = (scores.slopes * trust).reshape(q, -1) @ scores.curved.reshape(q, -1).T
        return model.loss, *newton_sums(scores, rest, trust)

    B, error = descend(sums, B, schedule, sample.restraint, prior)
    loss = model.loss + LOADING_CHARGE * (prior.freedom if prior else B.size)
    return Fit(B, model, basis, loss, information, error)
