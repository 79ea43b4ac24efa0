"""The solver against textbook fits, and its factors against their dummies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

from fsdr._data.sources.table import add
from fsdr._model.families.least_squares import SeparateSquares, in_own_units
from fsdr._model.families.log_linear import LogLinear
from fsdr._model.solver import Squares, Streamed, Tile, fit_link, loo_shifts, solve
from fsdr._model.terms.bumps import Basis
from fsdr._model.terms.columns import Columns

RNG = np.random.default_rng(0)
Z = RNG.standard_normal((200, 2))
W = RNG.uniform(0.5, 1.5, 200)
Y = np.sin(2 * Z[:, 0]) + Z[:, 1] + 0.3 * RNG.standard_normal(200)


def test_least_squares_is_the_ridge_fit_and_holds_out_each_row():
    basis = Basis.curved(Z, 200)
    start, tile = SeparateSquares.start_for(1, basis), Squares(basis.at(Z), Y[None], W)
    solution, terms = solve(start, tile.quadratic(start)), tile.terms

    def ridge(w):
        squares = terms.T * w @ terms + basis.penalty(start.strengths[0])
        return np.linalg.solve(squares, terms.T @ (w * Y))

    assert_allclose(terms @ in_own_units(solution.link)[0], terms @ ridge(W), atol=1e-6)
    shifts = in_own_units(solution.link.with_coef(loo_shifts(tile, solution)))[0]
    for i in range(5):
        moved = terms[i] @ (ridge(W) - ridge(W * (np.arange(200) != i)))
        assert shifts[i] == pytest.approx(moved, abs=1e-6)


def test_the_learnt_ridge_maximises_the_marginal_likelihood():
    X = np.random.default_rng(1).standard_normal((200, 40))
    y, basis = X.sum(axis=1) / 8 + Y, Basis.linear(40)
    link = fit_link(
        Squares(basis.at(X), y[None], np.ones(200)), SeparateSquares.start_for(1, basis)
    ).link

    def deviance(log_strength):
        covariance = np.eye(200) + 1e6 + X @ X.T / np.exp(log_strength)
        return np.linalg.slogdet(covariance)[1] + 200 * np.log(y @ np.linalg.solve(covariance, y))

    best = optimize.minimize_scalar(deviance, bounds=(0, 10)).x
    assert np.log(link.strengths[0, 1]) == pytest.approx(best, abs=0.1)


def test_classes_get_the_penalised_softmax_in_memory_and_in_tiles():
    y, basis = np.digitize(Y, [-0.5, 0.7]), Basis.linear(2)
    family = LogLinear(*LogLinear.parts(np.eye(3, 2), np.bincount(y, W)))

    def tile(rows):
        return Tile(basis.at(Z[rows]), family.encode(y[rows]), W[rows])

    def in_halves(link):
        first, second = (tile(slice(k, None, 2)).quadratic(link) for k in (0, 1))
        return add(first, second)

    link = fit_link(tile(slice(None)), family.start(basis)).link
    assert_allclose(fit_link(Streamed(in_halves), family.start(basis)).link.coef, link.coef)

    def objective(flat):
        coef = flat.reshape(2, 3)
        logits = basis.at(Z) @ coef.T @ family.contrasts.T + family.log_shares
        penalty = np.vdot(coef @ basis.penalty(link.strengths[0]), coef) / 2
        return penalty - W @ special.log_softmax(logits, axis=1)[np.arange(200), y]

    assert objective(link.coef) < optimize.minimize(objective, np.zeros(6)).fun + 0.01


@pytest.mark.parametrize("d", [0, 3])
def test_the_posterior_on_codes_is_that_on_dummies(d):
    rng, sizes = np.random.default_rng(d), [1, 3, 7, 60]
    codes = (rng.integers(sizes, size=(150, 4)) + np.cumsum([0, *sizes[:-1]])).astype(np.intc)
    columns = Columns(rng.standard_normal((150, d)), codes, 71, 11)
    X = np.hstack([columns.numbers, np.eye(71)[codes].sum(axis=1)])
    score, weights, precision = rng.random((2, 150)), rng.random((2, 150)), rng.random((2, 71 + d))
    gradient, products = columns.sums(score, weights)
    posterior, squares = products.posterior(precision, gradient), X.T * weights[:, None] @ X
    covariance = np.linalg.inv(squares + precision[:, None] * np.eye(71 + d))
    assert_allclose(products.times(precision), np.einsum("aij,aj->ai", squares, precision))
    assert_allclose(posterior.step, np.einsum("aij,aj->ai", covariance, score @ X), atol=1e-7)
    assert_allclose(posterior.variances, covariance.diagonal(0, 1, 2), rtol=1e-6)
    assert_allclose(columns.variances(posterior), (X @ covariance * X).sum(axis=2), rtol=1e-6)
    B, span = rng.standard_normal((2, 71 + d, 2))
    rest = X - X @ B @ span.T
    across = columns.variances(posterior.across(B, span))
    assert_allclose(across, (rest @ covariance * rest).sum(axis=2), rtol=1e-6)
