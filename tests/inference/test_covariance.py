"""The covariance of candidate matrices and singular vectors, against derivatives and simulation."""

import numpy as np
import pytest

import fsdr
from fsdr._data import Table

ESTIMATORS = [
    fsdr.SIR(),
    fsdr.SAVE(),
    fsdr.DR(),
    fsdr.PHD(),
    fsdr.PHD(residuals=True),
    fsdr.IHT(),
]
FOURIER = [
    method(sigma_w2=0.3, solver=solver, n_frequencies=16)
    for method in (fsdr.FC, fsdr.FM)
    for solver in ("exact", "sketch")
]


def skewed_sample(n=60):
    rng = np.random.default_rng(0)
    X = rng.exponential(size=(n, 3)) @ [[1, 0.5, 0], [0, 2, 1], [0, 0, 0.5]]
    y = X[:, 0] * X[:, 2] + rng.standard_normal(n)
    return X, np.digitize(y, np.quantile(y, [0.2, 0.5, 0.8])) ** 2.0  # so that no edge moves


def weighted_matrix(estimator, X, y, weights, whitened):
    data = estimator.survey(Table(X, y, weights))
    W = data.whitening.matrix
    matrix = W @ estimator.candidate_matrix(data) @ W.T
    if not whitened:
        return matrix
    values, vectors = np.linalg.eigh(np.cov(X.T, aweights=weights, ddof=0))
    root = vectors * np.sqrt(values) @ vectors.T
    return root @ matrix @ root


def differenced_covariance(estimator, X, y, whitened):
    """The infinitesimal jackknife, on weights so large that ddof cannot matter."""
    weights, step = np.full(len(X), 1e9), 1e-4
    slopes = [
        weighted_matrix(estimator, X, y, weights * (1 + step * row), whitened)
        - weighted_matrix(estimator, X, y, weights * (1 - step * row), whitened)
        for row in np.eye(len(X))
    ]
    slopes = np.reshape(slopes, (len(X), -1)) / (2 * step)
    return slopes.T @ slopes / 1e9


@pytest.mark.sweep
@pytest.mark.parametrize("whitened", [True, False])
@pytest.mark.parametrize("estimator", ESTIMATORS + FOURIER, ids=repr)
def test_influence_matches_finite_differences_in_the_weights(estimator, whitened):
    assert_matches_differences(estimator, *skewed_sample(), whitened)


@pytest.mark.parametrize("estimator", FOURIER, ids=repr)
def test_fourier_influence_with_labels_and_with_two_responses(estimator):
    X, y = skewed_sample(30)
    assert_matches_differences(estimator, X, y.astype(str), True)
    assert_matches_differences(estimator, X, np.c_[y, np.sin(3 * X[:, 1])], True)


def test_the_matrix_is_the_one_that_r_computes(golden_sample, expected):
    found = fsdr.candidate_covariance(fsdr.FC(), *golden_sample).matrix
    np.testing.assert_allclose(found, expected["sample"]["FC"]["matrix"], atol=1e-12)


def assert_matches_differences(estimator, X, y, whitened):
    estimator.weight_kind = "counts"
    weights = np.full(len(X), 1e9)
    result = fsdr.candidate_covariance(estimator, X, y, whitened=whitened, sample_weight=weights)
    truth = differenced_covariance(estimator, X, y, whitened)
    np.testing.assert_allclose(result.covariance, truth, atol=1e-5 * truth.max())


@pytest.mark.parametrize(("shape", "values"), [((4, 3), [3, 2, 0]), ((3, 5), [3, 2, 1.5])])
def test_singular_vector_covariance_matches_simulation(shape, values):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((size, 3)))[0] for size in shape)
    matrix, root = left * values @ right.T, rng.standard_normal((np.prod(shape),) * 2)
    noise = (rng.standard_normal((20_000, matrix.size)) @ root.T).reshape(-1, *shape[::-1])
    U = np.linalg.svd(matrix)[0][:, :2]
    moved = np.linalg.svd(matrix + 1e-6 * noise.swapaxes(1, 2))[0][:, :, :2]
    outside = (moved @ moved.swapaxes(1, 2) @ U - U).swapaxes(1, 2).reshape(len(moved), -1)
    found = fsdr.singular_vector_covariance(matrix, root @ root.T, 2)
    np.testing.assert_allclose(found, np.cov(outside.T) * 1e12, atol=0.05 * found.max())


@pytest.mark.parametrize(
    ("matrix", "covariance", "q", "message"),
    [
        (np.eye(2), np.eye(4), 1, "are equal"),
        (np.diag([2, 1]), np.eye(3), 1, "shape"),
        (np.diag([2, 1]), np.eye(4), 3, "n_components"),
        (np.diag([2, np.nan]), np.eye(4), 1, "NaN"),
    ],
)
def test_singular_vector_covariance_refuses(matrix, covariance, q, message):
    with pytest.raises(ValueError, match=message):
        fsdr.singular_vector_covariance(matrix, covariance, q)
