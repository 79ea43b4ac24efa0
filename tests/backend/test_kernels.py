"""Every build of every primitive, against its formula written out in full."""

import numpy as np
import pytest
from instruction_sets import every_instruction_set  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.stats import norm, t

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
def test_waves_match_their_formulas(n, m, d):
    rng = np.random.default_rng(n)
    points, others, values = (rng.standard_normal(shape) for shape in [(n, d), (m, d), (n, 7)])
    phases = points @ others.T
    waves = np.hstack([np.cos(phases), np.sin(phases)])
    assert_close(kernels().waves(points, others), waves)
    assert_close(kernels().wave_sums(points, others, values), waves.T @ values)


def link(rng, n, q, m):
    """Indices, centres and precisions. The constant and the linear terms have no precision."""
    precisions = 3 * rng.random((m, q)) * (np.arange(m) > q)[:, None]
    return 2 * rng.standard_normal((q, n)), rng.standard_normal((m, q)), precisions


def terms_in_full(z, centres, precisions):
    gaps = 2 * np.arcsinh(z.T[:, None] / 2) - centres
    terms = np.exp(-(gaps**2 * precisions).sum(axis=2) / 2)
    terms[:, 1 : 1 + len(z)] = z.T
    return terms


@pytest.mark.parametrize(("n", "q", "m"), [(0, 1, 3), (1, 1, 2), (5, 0, 1), (67, 2, 43), (9, 3, 4)])
def test_link_terms_match_their_formula(n, q, m):
    rng = np.random.default_rng(n)
    arguments, others = link(rng, n, q, m), rng.standard_normal((n, 3))
    assert_close(kernels().link_terms(*arguments), terms_in_full(*arguments))
    expected = np.hstack([terms_in_full(*arguments), others])
    assert_close(kernels().link_terms(*arguments, others.T), expected)


def test_terms_on_very_many_rows_serve_as_their_array_would():
    rng, n = np.random.default_rng(0), 70_001
    z, *basis = link(rng, n, 2, 59)
    others, (w, *rows), coef = (rng.standard_normal(s) for s in [(2, n), (3, n), (2, 61)])
    terms, rows = kernels().link_terms(z, *basis, others), np.array(rows)
    whole = np.hstack([terms_in_full(z, *basis), others.T])
    for key in np.s_[:], np.s_[:, :60], np.s_[:9, :20], np.s_[:, 1:3], w > 2:
        assert_close(np.asarray(terms[key]), whole[key])
    for call in (
        lambda x: [kernels().gram(x, x, w), kernels().gram(x, rows.T)],
        lambda x: [kernels().linear_values(x, None, coef), kernels().project(x, None, coef.T)],
        lambda x: [*kernels().normal_sums(x, rows, rows, w), kernels().leverages(x, coef)],
        lambda x: kernels().index_derivatives(x[:, :59], *basis, coef[:, :59], rows, rows, w),
    ):
        for actual, expected in zip(call(terms), call(whole), strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("rows", [1, 3, 6])
@pytest.mark.parametrize("m", [3, 21])
def test_index_derivatives_follow_the_chain_rule(m, rows):
    rng, n, q, k = np.random.default_rng(m), 300, 2, 3
    z, *basis = link(rng, n, q, m)
    coef, score, given, w = (rng.standard_normal(s) for s in [(k, m), (k, n), (rows, n), n])
    # A complex step gives a derivative to full precision.
    stepped = [terms_in_full(z + 1e-30j * step[:, None], *basis) for step in np.eye(q)]
    slopes = coef @ np.imag(stepped).swapaxes(1, 2) * 1e30
    information = np.eye(k)[:, :, None] * given[: k if rows == k else 1]
    if rows > k:
        information[np.tril_indices(k)] = information.swapaxes(0, 1)[np.tril_indices(k)] = given
    curved = np.einsum("kln,aln->akn", information, slopes) * w
    expected = (slopes * score).sum(1) * w, np.einsum("akn,bkn->abn", slopes, curved)
    found = kernels().index_derivatives(terms_in_full(z, *basis), *basis, coef, score, given, w)
    for actual, each in zip(found, expected, strict=True):
        assert_close(actual, each)


def factors(rng, n, sizes):
    """Codes, their indicators, and which pairs of levels are of a later and an earlier factor."""
    codes = rng.integers(sizes, size=(n, len(sizes))) + np.cumsum([0, *sizes[:-1]])
    owner = np.arange(len(sizes)).repeat(sizes)
    return codes, np.eye(len(owner))[codes].sum(axis=1), owner[:, None] > owner[owner < owner[-1]]


@pytest.mark.parametrize("sizes", [[5], [1, 3, 4, 30]])
@pytest.mark.parametrize(("n", "d"), [(0, 2), (70, 0), (131, 11)])
def test_codes_give_what_their_indicators_would(n, d, sizes):
    rng = np.random.default_rng(n)
    codes, D, is_pair = factors(rng, n, sizes)
    (levels, paired), X = is_pair.shape, rng.standard_normal((n, d))
    coef, (score, weights) = rng.standard_normal((3, d + levels)), rng.standard_normal((2, 2, n))
    assert_close(kernels().linear_values(X, codes, coef), coef @ np.hstack([X, D]).T)
    assert_close(kernels().linear_values(X, None, coef[:, :d]), coef[:, :d] @ X.T)

    weighted = D.T * weights[:, None]
    cross = np.concatenate([weighted @ X, weighted @ D[:, :paired] * is_pair], axis=2)
    expected = score @ D, weights @ D, cross
    found = kernels().level_sums(X, codes, score, weights, levels, paired)
    for actual, each in zip(found, expected, strict=True):
        assert_close(actual, each)


@pytest.mark.parametrize(("d", "sizes"), [(1, []), (37, []), (0, [1, 6]), (9, [1, 3, 30, 41])])
def test_the_posterior_is_that_of_the_dense_hessian(d, sizes):
    rng, n = np.random.default_rng(d), 301
    X, weights = rng.standard_normal((n, d)), rng.random((2, n))
    codes, whole, levels = None, X, (np.empty((2, 0)), np.empty((2, 0, d)))
    if sizes:
        codes, D, is_pair = factors(rng, n, sizes)
        whole = np.hstack([X, D])
        levels = kernels().level_sums(X, codes, weights, weights, *is_pair.shape)[1:]
    precision, gradient = 0.5 + rng.random((2, 2, p := whole.shape[1]))
    inverse = np.linalg.inv(whole.T * weights[:, None] @ whole + precision[:, None] * np.eye(p))
    step, *rest = kernels().posterior(X.T * weights[:, None] @ X, *levels, precision, gradient)
    assert_allclose(step, np.einsum("aij,aj->ai", inverse, gradient), atol=1e-7)
    assert_allclose(rest[0], inverse.diagonal(0, 1, 2), atol=1e-7)
    assert_allclose(rest[1], inverse[:, :, : p - sum(sizes[-1:])], atol=1e-7)
    variances = kernels().index_variances(X, codes, *rest)
    assert_allclose(variances, (whole @ inverse * whole).sum(axis=2), atol=1e-7)
    with pytest.raises(np.linalg.LinAlgError):
        kernels().posterior(X.T * weights[:, None] @ X, *levels, precision - 1e3, gradient)


@pytest.mark.parametrize("p", [1, 10, 77])
def test_shrinkage_follows_bayes_rule(p):
    rng = np.random.default_rng(p)
    estimates, variances = rng.standard_normal((2, p)), 0.1 + rng.random((2, p))
    widths, priors = rng.random((2, 4)) * [0, 1, 2, 9], rng.dirichlet(np.ones(4), 7)
    log_odds = rng.standard_normal((2, 7))
    found = kernels().shrinkage(estimates**2, variances, widths, priors, log_odds)
    for a, (x, v, width) in enumerate(zip(estimates, variances, widths[:, :, None], strict=True)):
        joint = priors[:, :, None] * norm.pdf(x, 0, np.sqrt(width + v))
        belief = special.softmax(np.log(joint.sum(axis=1)).sum(axis=1) + log_odds[a])
        chance = np.tensordot(belief, joint / joint.sum(axis=1, keepdims=True), 1)
        kept = width / (width + v)
        mean, square = (chance * kept * x).sum(0), (chance * (kept * v + (kept * x) ** 2)).sum(0)
        assert_allclose(found[:, a], [mean / x, (square - mean**2) / v], rtol=1e-9)


def classes(rng, n, k, count):
    """The arguments of `softmax`, and each row's class."""
    contrasts, y = rng.standard_normal((count, k)), rng.integers(count, size=n)
    later, earlier = np.tril_indices(k)
    powers = np.vstack(
        [np.ones(count), contrasts.T, (contrasts[:, later] * contrasts[:, earlier]).T]
    )
    return (rng.standard_normal((k, n)), contrasts[y].T, contrasts, rng.random(count), powers), y


@pytest.mark.parametrize(("n", "k", "count"), [(1, 1, 2), (301, 3, 5), (70, 2, 700)])
def test_softmax_gives_the_moments_of_the_contrasts(n, k, count):
    arguments, y = classes(np.random.default_rng(n), n, k, count)
    values, own, contrasts, log_shares, _ = arguments
    logs = special.log_softmax(values.T @ contrasts.T + log_shares, axis=1)
    gaps = contrasts - (np.exp(logs) @ contrasts)[:, None]
    covariance = np.einsum("nc,nca,ncb->abn", np.exp(logs), gaps, gaps)[np.tril_indices(k)]
    expected = log_shares[y] - logs[np.arange(n), y], gaps[np.arange(n), y].T, covariance
    assert_allclose(kernels().softmax(*arguments), np.vstack(expected), atol=1e-10)


@pytest.mark.parametrize("size", [0, 1, 2, 7, 1000])
def test_count_below_counts(size):
    rng = np.random.default_rng(size)
    ordered, values = np.sort(rng.integers(50, size=size)) * 1.0, rng.integers(-2, 104, 77) / 2
    assert_array_equal(kernels().count_below(ordered, values), (ordered < values[:, None]).sum(1))


@pytest.mark.parametrize("code", [-1, 4, 2**31 - 1])
def test_a_code_out_of_range_is_refused(code):
    if kernels() is _reference:
        pytest.skip("only native code could write out of bounds")
    X, ones = np.ones((2, 1)), np.ones((1, 2))
    for codes in [[0, 3], [1, code]], [[0, 3], [code, 3]], [[0, 3], [2, 3]]:
        with pytest.raises(ValueError):
            kernels().level_sums(X, np.array(codes), ones, ones, 4, 2)


@pytest.mark.parametrize(("n", "m", "k", "r"), [(0, 2, 1, 1), (67, 1, 2, 0), (131, 45, 3, 6)])
def test_normal_sums_are_a_gradient_and_gram_matrices(n, m, k, r):
    rng = np.random.default_rng(n)
    X, score, information, w = (rng.standard_normal(s) for s in [(n, m), (k, n), (r, n), n])
    for weights, given in (w, w), (1, None):
        gradient, hessian = kernels().normal_sums(X, score, information, given)
        assert_close(gradient, score * weights @ X)
        assert_close(hessian, np.einsum("rn,na,nb->rab", information * weights, X, X))


@pytest.mark.parametrize(("m", "blocks", "r"), [(1, 1, 1), (37, 1, 3), (11, 4, 1)])
def test_penalised_step_solves_the_normal_equations(m, blocks, r):
    rng, size = np.random.default_rng(m), m * blocks
    hessian, roughness = (np.cov(rng.random((k, 9 * k))).reshape(k, k) for k in (size, m))
    (gradient, coef), strengths = rng.standard_normal((2, r, size)), rng.random(blocks)
    penalty = np.kron(np.diag(strengths), roughness)
    covariance, pull = np.linalg.inv(hessian + penalty), gradient - coef @ penalty
    step, root, df, decrement = kernels().penalised_step(
        hessian, gradient, coef, roughness, strengths.repeat(m)
    )
    assert_allclose(step, pull @ covariance, atol=1e-8)
    assert_allclose(root.T @ root, covariance, atol=1e-8)
    assert_allclose(df, (covariance @ hessian).diagonal(), atol=1e-8)
    assert decrement == pytest.approx(np.vdot(pull @ covariance, pull))


@pytest.mark.parametrize("df", [3.0, 1e6])
def test_student_is_the_t_density_with_its_scores(df):
    rng = np.random.default_rng(0)
    residuals, log_scales = rng.standard_cauchy(203), rng.uniform(-9, 3, 203)

    def loss(mean, log_scale):
        return t.logpdf(0, df) - t.logpdf(residuals, df, mean, np.exp(log_scale))

    found, h = kernels().student(residuals, log_scales, df, df), 1e-5
    assert_allclose(found[0], loss(0, log_scales), rtol=1e-9, atol=1e-8)
    shift = h * np.exp(log_scales)
    in_mean = (loss(-shift, log_scales) - loss(shift, log_scales)) / 2 / shift
    in_scale = (loss(0, log_scales - h) - loss(0, log_scales + h)) / 2 / h
    assert_allclose(found[1:3], [in_mean, in_scale], rtol=1e-3, atol=1e-4)
    assert_allclose(found[3], found[1] / residuals * (df + 1) / (df + 3))
    assert_allclose(found[4], 2 * df / (df + 3))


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
    bumps = kernels().link_terms(2 * np.sinh(x.T / 2), np.zeros((3, 1)), np.ones((3, 1)))[:, 2:]
    assert_allclose(bumps, np.exp(-x * x / 2), rtol=1e-12)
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


def many_rows():
    """Enough work for several slabs, and a last one that is shorter."""
    rng, n = np.random.default_rng(0), 7003
    X, others, (w, *rows) = (rng.standard_normal(s) / 6 for s in [(n, 45), (43, 45), (4, n)])
    (codes, _, pairs), rows = factors(rng, n, [1, 4, 38]), np.array(rows)
    z, *basis = link(rng, n, 2, 45)
    return [
        ("gram", (X, X[:, :21], w)),
        ("gram", (X, X, w)),
        ("project", (X, others[0], others.T)),
        ("leverages", (X, others)),
        ("gram", (batch := X.reshape(47, 149, 45), batch, w.reshape(47, 149))),
        (
            "index_variances",
            (X[:, :2], codes, others[:3], np.array([(others.T @ others)[:, :7]] * 3)),
        ),
        ("softmax", classes(rng, n, 3, 9)[0]),
        ("link_terms", (z, *basis, X.T[:3])),
        ("linear_values", (X[:, :2], codes, others)),
        ("normal_sums", (X, rows, rows, w)),
        ("level_sums", (X, codes, rows, rows, *pairs.shape)),
        ("student", (w, rows[0], 8, 7)),
        ("index_derivatives", (X, *basis, others[:3], rows, rows, w)),
    ]


def test_many_rows_match_numpy_with_the_same_bits_on_any_number_of_threads():
    def parts(result):
        return result if isinstance(result, tuple) else (result,)

    for name, arguments in many_rows():
        alone = parts(getattr(kernels(), name)(*arguments, threads=1))
        for actual, each in zip(alone, parts(getattr(_reference, name)(*arguments)), strict=True):
            assert_close(actual, each)
        for threads in (2, 3, 7):
            together = parts(getattr(kernels(), name)(*arguments, threads=threads))
            assert all(map(np.array_equal, together, alone)), name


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
            kernels().link_terms(x.T, x, x * x, x.T),
            *kernels().normal_sums(x, x.T, x.T, w),
            kernels().linear_values(x, None, x),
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
        ("link_terms", (x.T, narrow, narrow)),
        ("link_terms", (x.T, x, short)),
        ("linear_values", (x, None, narrow)),
        ("normal_sums", (x, short.T, x.T)),
        ("student", (np.ones(3), np.ones(4), 3, 3)),
        ("leverages", (x, narrow)),
        ("softmax", (x, x, short, np.ones(4), x)),
        ("shrinkage", (x, x, narrow, x, x)),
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
