"""Carry the sample's directions to all rows, by Newton steps that are sums over blocks."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._backend import kernels
from ..._data import Block, Dataset
from ..._progress import Advance
from ..._typing import Array
from ._newton import Fit, Schedule, conditional_mean, descend, newton_sums
from ._sample import Sample
from ._search import Search
from ._weighting import Outlying

# Each step leaves about a tenth of the distance, so one of a sampling error is the last needed.
PASSES = Schedule(least=1, most=6, tolerance=1.0, first_length=1.0)


def _block_sums(sample: Sample, fit: Fit, mean_coef: Array, block: Block) -> tuple:
    y, discount = block.y, sample.fence.discount(block.X, block.y)
    w = block.w * discount * sample.observations_per_weight
    if sample.tilt:
        w *= sample.tilt(y)
    if sample.class_codes is not None:
        y = sample.class_codes[y]
        w *= y >= 0  # the model knows nothing of a class that the sample missed
    Z = sample.whitening(block.X)
    features = fit.basis.at(Z @ fit.B)
    F, scores = features.values, fit.model.scores(features, fit.model.encode(y))
    rest = Z - F @ mean_coef
    gram, cross = kernels().gram(F, F, w), kernels().gram(F, rest, w)
    return (
        *newton_sums(scores, rest, w),
        (scores.gradient() * w) @ F,
        gram,
        cross,
        Outlying.of(block.index[discount < 1]),
    )


def pass_over_rows(
    data: Dataset, search: Search, fit: Fit, advance: Advance
) -> tuple[Fit, Outlying]:
    """The links stay the sample's. Their error costs no bias, because `rest` has mean zero."""
    sample, basis = search.sample, fit.basis
    F = basis.at(sample.Z @ fit.B).values
    gram = kernels().gram(F, F, sample.w)
    mean_coef = conditional_mean(basis, gram, kernels().gram(F, sample.Z, sample.w))
    light, outlying = sample.part(slice(0)), sample.outlying  # workers need none of its rows
    fit.model.drop_rows()

    def sums(B: Array) -> tuple[Array, Array]:
        nonlocal mean_coef, outlying
        visit = partial(_block_sums, light, replace(fit, B=B), mean_coef)
        gradient, hessian, gradient_cross, gram, cross, outlying = data.sum(visit, len(basis))
        correction = conditional_mean(basis, gram, cross)
        mean_coef = mean_coef + correction
        advance(1)
        return gradient - gradient_cross @ correction, hessian

    B, converged = descend(sums, fit.B, PASSES, search.prior(fit.B.shape[1], sweeps=4))
    growth = max(1, data.n * sample.observations_per_weight / sample.n)
    return replace(fit, B=B, information=fit.information * growth, converged=converged), outlying
