"""Carry the sample's directions to all rows, by Newton steps that are sums over blocks."""

from dataclasses import replace
from functools import partial
from typing import Any

from .._backend import kernels
from .._core.progress import Advance
from .._core.typing import Array
from .._data import Block, Dataset
from .newton import Fit, Schedule, descend, newton_sums
from .sample import Sample
from .shrinkage import LoadingPrior
from .weighting import Outlying

# Each step leaves about a tenth of the distance, so one of a sampling error is the last needed.
PASSES = Schedule(least=1, most=6, tolerance=1.0, first_length=1.0)


def _block_sums(sample: Sample, fit: Fit, mean_coef: Array, block: Block) -> tuple[Any, ...]:
    Z, y, w, _ = sample.read(block)
    features = fit.basis.at(Z @ fit.B)
    F, scores = features.values, fit.model.scores(features, fit.model.encode(y))
    rest = Z - F @ mean_coef
    gram, cross = kernels().gram(F, F, w), kernels().gram(F, rest, w)
    return (
        *newton_sums(scores, rest, w),
        (scores.gradient() * w) @ F,
        gram,
        cross,
        sample.fence.outlying(block),
    )


def pass_over_rows(
    data: Dataset, sample: Sample, fit: Fit, advance: Advance
) -> tuple[Fit, Outlying]:
    """The links stay the sample's. Their error costs no bias, because `rest` has mean zero."""
    basis = fit.basis
    F = basis.at(sample.Z @ fit.B).values
    gram = kernels().gram(F, F, sample.w)
    mean_coef = basis.conditional_mean(gram, kernels().gram(F, sample.Z, sample.w))
    light, outlying = sample.part(slice(0)), sample.outlying  # workers need none of its rows
    model = fit.model.without_rows()

    def sums(B: Array) -> tuple[float, Array, Array]:
        nonlocal mean_coef, outlying
        visit = partial(_block_sums, light, replace(fit, B=B, model=model), mean_coef)
        gradient, hessian, gradient_cross, gram, cross, outlying = data.sum(visit, len(basis))
        correction = basis.conditional_mean(gram, cross)
        mean_coef = mean_coef + correction
        advance(1)
        return 0.0, gradient - gradient_cross @ correction, hessian

    prior = LoadingPrior(sample.loadings, fit.B.shape[1])
    B, error = descend(sums, fit.B, PASSES, sample.restraint, prior)
    growth = max(1, data.n * sample.observations_per_weight / sample.n)
    return replace(fit, B=B, information=fit.information * growth, error=error), outlying
