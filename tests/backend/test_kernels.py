"""Every build of every primitive, against its formula written out in full."""

import numpy as np
import pytest
from instruction_sets import every_instruction_set  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

from fsdr import _reference
from fsdr._backend import kernels

pytestmark = pytest.mark.usefixtures("every_instruction_set")


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert_allclose(actual, expected, rtol=0, atol=1e-13 * np.abs(expected).max(initial=0) + 1e-140)


def gaussians(u, v):
    return np.exp(-((u[..., :, None, :] - v[..., None, :, :]) ** 2).sum(-1) / 2)


def cloud(rng, shape, d, c):
    weights = rng.integers(0, 4, shape) * rng.random(shape)
    factors = rng.standard_normal((*shape, c)) if c else None
    return rng.standard_normal((*shape, d)) / np.sqrt(d), weights, factors


def dense_weights(left, right):
    (u, a, f), (v, b, g) = left, right or left
    W = gaussians(u, v) * a[..., :, None] * b[..., None, :]
    if f is not None:
        W *= f @ g.swapaxes(-1, -2)
    return W if right else (np.triu(W) + np.triu(W, 1)) / 2


@pytest.mark.parametrize("triangle", [True, False])
@pytest.mark.parametrize(
    ("batch", "n", "m", "d", "c", "k"),
    [
        ((), 1, 1, 1, 0, 1),
        ((), 31, 65, 2, 1, 7),
        ((), 128, 64, 11, 0, 10),
        ((), 129, 300, 3, 3, 13),
        ((), 333, 257, 17, 0, 2),
        ((), 70, 5, 4, 0, 0),
        ((3,), 150, 33, 5, 2, 5),
    ],
)
def test_pair_product_matches_the_dense_matrix(batch, n, m, d, c, k, triangle):
    rng = np.random.default_rng(n)
    left = cloud(rng, (*batch, n), d, c)
    right = None if triangle else cloud(rng, (*batch, m), d, c)
    W = dense_weights(left, right)
    values = rng.standard_normal((*batch, W.shape[-1], k))
    results = kernels().pair_product(left, right, values)
    for actual, expected in zip(results, (W @ values, W.sum(-1), W.sum(-2)), strict=True):
        assert_close(actual, expected)


def test_pair_product_gives_the_same_bits_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    left, values = cloud(rng, (700,), 9, 0), rng.standard_normal((700, 8))
    alone = kernels().pair_product(left, None, values, 1)
    for threads in (2, 3, 7):
        together = kernels().pair_product(left, None, values, threads)
        for actual, expected in zip(together, alone, strict=True):
            assert_array_equal(actual, expected)


def test_distant_points_weigh_nothing():
    points = np.array([[0.0], [40.0], [-1e5]])
    product, *_ = kernels().pair_product((points, None, None), (points, None, None), np.eye(3))
    assert_allclose(product, np.eye(3), atol=1e-5)
    assert product[0, 1:].max() < 1e-140


@pytest.mark.parametrize(("n", "m", "d"), [(0, 3, 2), (1, 1, 1), (67, 13, 3), (130, 75, 9)])
def test_waves_and_bumps_match_their_formulas(n, m, d):
    rng = np.random.default_rng(n)
    points, others, values = (rng.standard_normal(shape) for shape in [(n, d), (m, d), (n, 7)])
    phases = points @ others.T
    waves = np.hstack([np.cos(phases), np.sin(phases)])
    assert_close(kernels().waves(points, others), waves)
    assert_close(kernels().wave_sums(points, others, values), waves.T @ values)
    assert_close(kernels().bumps(points, others, np.ones((m, d))), gaussians(points, others))


def test_each_bump_has_its_own_precision_along_each_axis():
    rng = np.random.default_rng(0)
    points, centres, precisions = rng.random((9, 2)), rng.random((43, 2)), 9 * rng.random((43, 2))
    precisions[0] = 0
    bumps = kernels().bumps(points, centres, precisions)
    assert_close(bumps, np.exp(-((points[:, None] - centres) ** 2 * precisions).sum(axis=2) / 2))
    assert_array_equal(bumps[:, 0], 1)


@pytest.mark.parametrize(("n", "d", "k"), [(0, 2, 2), (1, 1, 1), (131, 70, 70), (65, 9, 37)])
@pytest.mark.parametrize("shape", [np.asarray, np.tril])
def test_leverages_are_squared_lengths(n, d, k, shape):
    rng = np.random.default_rng(n)
    points, root = rng.standard_normal((n, d)), shape(rng.standard_normal((k, d)))
    assert_close(kernels().leverages(points, root), ((points @ root.T) ** 2).sum(axis=1))


def test_spread_out_takes_the_farthest_point_each_time():
    points = np.random.default_rng(0).standard_normal((200, 3))
    distances, chosen = ((points[:, None] - points) ** 2).sum(axis=2), [0]
    for _ in range(24):
        chosen.append(distances[chosen].min(axis=0).argmax())
    assert_array_equal(kernels().spread_out(points, 25), chosen)
    assert_array_equal(kernels().spread_out(points[[0, 1, 0, 1]], 25), [0, 1])


@pytest.mark.parametrize("m", [1, 7, 32, 33, 101])
def test_inverse_root_inverts_the_cholesky_factor(m):
    rows = np.random.default_rng(m).standard_normal((3 * m, m))
    root = kernels().inverse_root(rows.T @ rows)
    assert_close(root @ np.linalg.cholesky(rows.T @ rows), np.eye(m))
    assert not np.triu(root, 1).any()
    batch = kernels().inverse_root(np.array([rows.T @ rows, 4 * np.eye(m)]))
    assert_close(batch, np.array([root, np.eye(m) / 2]))


@pytest.mark.parametrize("last", [0.0, -1.0, np.nan, np.inf])
def test_inverse_root_refuses_a_matrix_that_is_not_positive_definite(last):
    with pytest.raises(np.linalg.LinAlgError):
        kernels().inverse_root(np.diag([1.0] * 40 + [last]))


def test_elementary_functions_hold_over_their_range():
    x = np.linspace(-26, 26, 20_001)[:, None]
    assert_allclose(
        kernels().bumps(x, np.zeros((1, 1)), np.ones((1, 1))), np.exp(-x * x / 2), rtol=2e-13
    )
    expected = np.hstack([np.cos(40 * x), np.sin(40 * x)])
    assert_allclose(kernels().waves(x, np.full((1, 1), 40.0)), expected, rtol=0, atol=5e-13)


@pytest.mark.parametrize("n", [0, 1, 131])
@pytest.mark.parametrize(("a", "b"), [(1, 1), (10, 3), (7, 33), (32, 17), (45, 64), (75, 8)])
def test_gram_matches_the_matrix_product(n, a, b):
    rng = np.random.default_rng(a)
    left, right, w = (rng.standard_normal(shape) for shape in [(n, a), (n, b), n])
    assert_close(kernels().gram(left, right), left.T @ right)
    assert_close(kernels().gram(left, right, w), left.T * w @ right)
    assert_close(kernels().gram(left, left, w), left.T * w @ left)


def test_gram_takes_a_batch():
    rng = np.random.default_rng(0)
    left, right, w = (rng.standard_normal((3, 70, *rest)) for rest in [[9], [4], []])
    assert_close(kernels().gram(left, right, w), np.einsum("bia,bic,bi->bac", left, right, w))


@pytest.mark.parametrize(
    ("batch", "n", "d", "k"), [((), 0, 2, 2), ((), 1, 1, 1), ((), 131, 70, 67), ((2,), 65, 9, 3)]
)
@pytest.mark.parametrize("shape", [np.asarray, np.triu, np.zeros_like])
def test_project_subtracts_before_it_multiplies(batch, n, d, k, shape):
    rng = np.random.default_rng(n)
    points, origin, B = (rng.standard_normal(batch + rest) for rest in [(n, d), (d,), (d, k)])
    points, origin = points + 1e9, origin + 1e9
    expected = (points - origin[..., None, :]) @ shape(B)
    assert_close(kernels().project(points, origin, shape(B)), expected)


@pytest.mark.parametrize("name", ["gram", "symmetric gram", "bumps", "project", "leverages"])
def test_many_rows_match_numpy_with_the_same_bits_on_any_number_of_threads(name):
    rng = np.random.default_rng(0)
    # Enough work for several slabs, and a last one that is shorter.
    points, others, w = (rng.standard_normal(shape) / 6 for shape in [(5003, 45), (43, 45), 5003])
    arguments = {
        "gram": (points, points[:, :21], w),
        "symmetric gram": (points, points, w),
        "bumps": (points, others, np.abs(others)),
        "project": (points, others[0], others.T),
        "leverages": (points, others),
    }[name]
    primitive = name.removeprefix("symmetric ")
    alone = getattr(kernels(), primitive)(*arguments, threads=1)
    assert_close(alone, getattr(_reference, primitive)(*arguments))
    for threads in (2, 3, 7):
        assert_array_equal(getattr(kernels(), primitive)(*arguments, threads=threads), alone)


def test_spread_out_breaks_the_ties_of_a_lattice_as_numpy_does():
    points = 1.0 * np.random.default_rng(0).integers(3, size=(500, 3))
    chosen = kernels().spread_out(points, 40)
    assert_array_equal(chosen, _reference.spread_out(points, 40))
    assert_array_equal(np.sort(chosen), np.sort(np.unique(points, axis=0, return_index=True)[1]))


def unaligned(array):
    view = np.zeros(array.nbytes + 1, np.uint8)[1:].view(np.float64).reshape(array.shape)
    view[...] = array
    return view


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1].copy()[::-1],
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "padded": lambda x: np.concatenate([x, x], axis=-1)[..., : x.shape[-1]],
    "read-only": lambda x: np.broadcast_to(x, x.shape),
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same_result(layout):
    def results(x, w):
        return [
            kernels().gram(x, x[:, :2], w),
            kernels().bumps(x, x, x * x),
            kernels().leverages(x, x),
            kernels().wave_sums(x, x, x),
            *kernels().pair_product((x, w, x), None, x),
        ]

    x, w, _ = cloud(np.random.default_rng(0), (37,), 5, 0)
    for actual, expected in zip(results(layout(x), layout(w)), results(x, w), strict=True):
        assert_close(actual, expected)


def test_mismatched_shapes_are_refused():
    x, narrow, short = np.ones((5, 3)), np.ones((5, 2)), np.ones((4, 3))
    for name, arguments in [
        ("gram", (x, short)),
        ("gram", (x, x, np.ones(4))),
        ("bumps", (x, narrow, narrow)),
        ("bumps", (x, x, short)),
        ("leverages", (x, narrow)),
        ("inverse_root", (x,)),
        ("project", (x, np.ones(2), x.T)),
        ("project", (x, np.ones(3), x)),
        ("waves", (x, narrow)),
        ("wave_sums", (x, x, short)),
        ("pair_product", ((x, None, None), None, short)),
        ("pair_product", ((x, np.ones(4), None), None, x)),
        ("pair_product", ((x, None, x), (x, None, narrow), x)),
        ("pair_product", ((x, None, None), (narrow, None, None), x)),
    ]:
        with pytest.raises(ValueError):
            getattr(kernels(), name)(*arguments)
