import numpy as np
import pytest
from scipy.linalg import subspace_angles

import fsdr


@pytest.mark.parametrize(("first", "second"), [(1, 1), (3, 3), (2, 4), (4, 2)])
def test_distances_match_scipys_principal_angles(first, second):
    rng = np.random.default_rng(0)
    A, B = rng.standard_normal((first, 7)), rng.standard_normal((second, 7))
    angles = subspace_angles(A.T, B.T)
    expected = {
        "trace": 1 - np.sqrt(np.mean(np.cos(angles) ** 2)),
        "sine": np.sqrt(np.mean(np.sin(angles) ** 2)),
        "max_angle": angles.max(),
    }
    other_basis = rng.standard_normal((first, first)) @ A * 1e-200
    for metric, value in expected.items():
        assert fsdr.subspace_distance(A, B, metric=metric) == pytest.approx(value)
        assert fsdr.subspace_distance(other_basis, B, metric=metric) == pytest.approx(value)


def test_small_and_right_angles_keep_their_digits():
    assert fsdr.subspace_distance([1, 0], [1, 1e-12]) == pytest.approx(5e-25, abs=0)
    assert fsdr.subspace_distance([1, 0], [0, 2]) == 1
    assert fsdr.subspace_distance([1, 0], [1e-10, 1], metric="max_angle") == pytest.approx(
        np.pi / 2 - 1e-10, rel=1e-14, abs=0
    )


def test_a_fitted_estimator_stands_for_its_components():
    X, y, basis = fsdr.datasets.make_quadrants()
    model = fsdr.SIR(2).fit(X, y)
    assert fsdr.subspace_distance(model, basis) == fsdr.subspace_distance(model.components_, basis)


@pytest.mark.parametrize(
    ("A", "message"),
    [
        ([1, 0], "same number of columns"),
        ([0, 0, 0], "not linearly independent"),
        (np.ones((3, 1)), r"shape \(q, p\)"),
        ([1, np.nan, 0], "NaN"),
        (np.empty((0, 3)), "no directions"),
        (fsdr.SIR(), "not fitted"),
    ],
)
def test_bad_bases_are_named(A, message):
    with pytest.raises(ValueError, match=message):
        fsdr.subspace_distance(A, [1, 0, 0])
