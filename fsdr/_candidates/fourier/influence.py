"""Each row's influence on l'Mu for FC and FM, under the normal density.

To first order l'Mu is the mean over rows of a function t(z, v). A row moves it directly, by its
own t, and by moving the mean and covariance that standardise every other row. The second part
needs the mean gradient of t, called the shift, and the mean of the gradient times (z, v)', called
the stretch. FM has one t for each response column, which the row's v multiplies.

Arrays of results have leading axes (q, m), for the q vectors u and the m vectors l of each.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._backend import kernels
from ..._core import threads
from ..._core.typing import Array
from ..._data import Block, Dataset
from ..._data.sources.table import block_rows
from .. import Influence
from .kernel import PairKernel
from .pairs import slab_rows
from .sketch import Sketch

MAX_STRETCH_CELLS = 1 << 26  # 512 MB


def _outer(a: Array, b: Array) -> Array:
    return a[..., :, None] * b[..., None, :]


def _factors(kernel: PairKernel, block: Block) -> Array:
    return block.v if kernel.sigma_t2 is None else np.ones((len(block), 1))


def _moving(kernel: PairKernel, block: Block) -> Array:
    """The standardised columns inside the kernel's exponential."""
    is_inside = kernel.sigma_t2 is not None and not kernel.is_labels
    return np.hstack([block.Z, block.v]) if is_inside else block.Z


def _total(
    kernel: PairKernel,
    direct: Callable[[Block], Array],
    shift: Array,
    stretch: Array,
    of_factors: Array,
    block: Block,
) -> Array:
    """Add the standardisation's share. `of_factors` holds the means of each t_c and v_c t_c."""
    Z, p = block.Z, block.Z.shape[1]
    total = direct(block) - shift @ Z.T
    for index in np.ndindex(stretch.shape[:2]):
        total[index] -= np.einsum("ij,ij->i", Z @ stretch[index][:p, :p], Z) / 2
    scaling = stretch.diagonal(axis1=2, axis2=3)[..., p:]
    if kernel.sigma_t2 is None:
        total -= of_factors[0] @ block.v.T
        scaling = of_factors[1]
    if not kernel.is_labels:
        total -= scaling @ (block.v**2).T / 2
    return total.swapaxes(1, 2)


def _check_size(data: Dataset, left: Array) -> None:
    if left.size * data.rank > MAX_STRETCH_CELLS:
        raise ValueError(
            f"With {data.rank:,} predictors, FC and FM take at most "
            f"{MAX_STRETCH_CELLS // data.rank**2:,} degrees of freedom. Test fewer predictors."
        )


@dataclass(frozen=True)
class _Pairs:
    """t_i is twice the mean over j of W_ij [gain (l.z_i u.z_j + u.z_i l.z_j) + b_i + b_j]."""

    kernel: PairKernel
    slabs: list[Block]
    n: float
    left: Array  # (q, m, rank)
    right: Array  # (q, 1, rank)

    @property
    def gain(self) -> float:
        return 0.5 + self.kernel.sigma_w2 * (1 + self.kernel.sigma_w2)

    def terms(self, block: Block) -> tuple[Array, Array, Array]:
        """l.z, u.z and b, with the rows along the last axis."""
        s, on_left, on_right = self.kernel.sigma_w2, self.left @ block.Z.T, self.right @ block.Z.T
        constant = s / 2 * self.left @ self.right.swapaxes(1, 2)
        return on_left, on_right, constant - s * (1 + s) * on_left * on_right

    def sums(self, block: Block, column: int, values: Callable[[Block], Array]) -> Array:
        """The mean over j of W_ij values[..., j], with row i's factor left out."""
        kernel, total = self.kernel, np.zeros(())
        points = kernel.cloud(block.Z, kernel.response(block), None)[0]
        for slab in self.slabs:
            others = kernel.cloud(slab.Z, kernel.response(slab), None)[0]
            terms = values(slab) * (_factors(kernel, slab)[:, column] * slab.w / self.n)
            flat = terms.reshape(-1, len(slab)).T
            product = np.zeros((len(block), terms[..., 0].size))
            for code in np.unique(block.y) if kernel.within_classes else [None]:
                i, j = (slice(None) if code is None else y == code for y in (block.y, slab.y))
                product[i] = kernels().pair_product(
                    (points[i], None, None), (others[j], None, None), flat[j], threads.count()
                )[0]
            total = total + product.T.reshape(*terms.shape[:-1], -1)
        return total

    def _row_means(self, block: Block, ones: Array, left: Array, right: Array, b: Array) -> Array:
        on_left, on_right, own = self.terms(block)
        return 2 * (self.gain * (on_left * right + on_right * left) + own * ones + b)

    def direct(self, block: Block) -> Array:
        def values(slab: Block) -> Array:
            on_left, on_right, b = self.terms(slab)
            return np.concatenate([np.ones_like(on_right), on_right, on_left, b], axis=1)

        total = np.zeros((*self.left.shape[:2], len(block)))
        for column, factor in enumerate(_factors(self.kernel, block).T):
            sums = self.sums(block, column, values)
            left, b = np.split(sums[:, 2:], 2, axis=1)
            total += factor * self._row_means(block, sums[:, :1], left, sums[:, 1:2], b)
        return total

    def gradients(self, column: int, block: Block) -> tuple[Array, Array, Array]:
        """The block's share of the shift, the stretch, and the means of t_c and v_c t_c."""

        def values(slab: Block) -> Array:
            ones = np.ones((1, len(slab)))
            scalars = np.vstack([ones, self.right[:, 0] @ slab.Z.T])
            return scalars[:, None] * np.vstack([ones, _moving(self.kernel, slab).T])

        sums, s, p = self.sums(block, column, values), self.kernel.sigma_w2, block.Z.shape[1]
        ones, near, near_right = sums[0, 0], sums[0, 1:], sums[1:, 1:]
        on_left, on_right, b = self.terms(block)
        near_b = s / 2 * self.left @ self.right.swapaxes(1, 2) * ones
        near_b -= s * (1 + s) * self.left @ near_right[:, :p]
        t = self._row_means(block, ones, self.left @ near[:p], sums[1:, :1], near_b)
        w = block.w / self.n * _factors(self.kernel, block)[:, column]
        P, mean = _moving(self.kernel, block), (w * ones) @ block.Z
        shift = (
            self.left * (self.right @ mean)[..., None] + self.right * (self.left @ mean)[..., None]
        )

        # The gradient of the exponential, and then that of the bracket.
        rates = np.where(np.arange(P.shape[1]) < p, s, self.kernel.sigma_t2 or 0)
        stretch = np.empty((*t.shape[:2], P.shape[1], P.shape[1]))
        for a, k in np.ndindex(t.shape[:2]):
            pulled = (
                4 * (self.gain * on_left[a, k] * near_right[a] + b[a, k] * near) - t[a, k] * P.T
            )
            stretch[a, k] = rates[:, None] * (pulled * w) @ P
        inner = (2 * self.gain * near[:p] - 2 * s * (1 + s) * ones * block.Z.T) * w @ block.Z
        stretch[..., :p, :p] += _outer(self.left, self.right @ inner)
        stretch[..., :p, :p] += _outer(self.right, self.left @ inner)
        return shift, stretch, np.array([t @ block.w / self.n, t @ w])


def exact_influence(data: Dataset, kernel: PairKernel, left: Array, right: Array) -> Influence:
    """Two passes over all pairs of an in-memory table."""
    _check_size(data, left)
    size = min(slab_rows(data, kernel), 1 + (1 << 20) // (len(right) * data.rank + left[:, 0].size))
    starts = range(0, data.table.length, size)
    slabs = [data.whole] if len(starts) == 1 else [data.block(i, i + size) for i in starts]
    pairs = _Pairs(
        kernel, list(filter(len, slabs)), data.n, left.swapaxes(1, 2), right.swapaxes(1, 2)
    )
    parts = [
        data.sum(partial(pairs.gradients, column), (1 + len(right)) * data.rank)
        for column in range(kernel.width if kernel.sigma_t2 is None else 1)
    ]
    shift, stretch, of_factors = (np.stack(part, axis=-1) for part in zip(*parts, strict=True))
    return partial(_total, kernel, pairs.direct, shift.sum(-1), stretch.sum(-1), of_factors)


def _transforms(sketch: Sketch, projections: Array, n: float, block: Block) -> tuple[Array, Array]:
    """Wave sums of [factors, 1] x [1, z], and of factors x projections of z x moving columns."""
    points, factors = sketch.rows(block)
    ones, weighted = np.ones((len(block), 1)), factors * (block.w / n)[:, None]
    P = np.hstack([ones, _moving(sketch.kernel, block)])
    scalars = np.hstack([ones, block.Z @ projections.T])
    values = _outer(weighted, scalars)[..., None] * P[:, None, None]
    plain = (block.w / n)[:, None] * P[:, : 1 + block.Z.shape[1]]
    sums = kernels().wave_sums(
        points, sketch.frequencies, np.hstack([plain, values.reshape(len(block), -1)])
    )
    cosines, sines = np.split(sums, 2)
    plain_sums, rest = np.split(cosines + 1j * sines, [plain.shape[1]], axis=1)
    return plain_sums, rest.reshape(len(rest), *values.shape[1:])


def _sketched_direct(
    sketch: Sketch, left: Array, right: Array, terms: Array, block: Block
) -> Array:
    """t = Re sum over frequencies of exp(i f.point) (terms[0] - l.z terms[1] - u.z terms[2])."""
    points, factors = sketch.rows(block)
    flat, step = terms.reshape(-1, terms.shape[-1]), block_rows(terms.shape[-1])
    parts = [
        flat @ kernels().waves(points[start : start + step], sketch.frequencies).T
        for start in range(0, len(points), step)
    ]
    sums = np.hstack(parts).reshape(*terms.shape[:-1], -1)
    constant, of_left, of_right = np.einsum("jqkcn,nc->jqkn", sums, factors)
    return constant - (left @ block.Z.T) * of_left - (right @ block.Z.T) * of_right


def sketched_influence(data: Dataset, sketch: Sketch, left: Array, right: Array) -> Influence:
    """The influence on the sketch itself, whose frequencies stay fixed. Two passes."""
    _check_size(data, left)
    left, right, p = left.swapaxes(1, 2), right.swapaxes(1, 2), data.rank
    (q, m), omega = left.shape[:2], sketch.frequencies[:, :p]
    projections = np.vstack([right[:, 0], left.reshape(-1, p)])
    width = (1 + len(projections)) * (2 + p) * sketch.kernel.width
    plain, sums = data.sum(partial(_transforms, sketch, projections, data.n), width)
    sums = sums.transpose(2, 1, 0, 3)  # projection, factor, frequency, [1, moving columns]
    mass, first = sums[0, ..., 0], sums[0, ..., 1:]
    by_right, by_left = sums[1 : 1 + q, None], sums[1 + q :].reshape(q, m, *sums.shape[1:])
    psi = 1j * omega * mass[..., None] - first[..., :p]

    # With k = weight * conj(l u.psi + u l.psi), t = Re sum of exp(i f.point) (i w - z).k.
    def dot(vectors: Array, with_rows: Array) -> Array:
        return np.tensordot(vectors, with_rows, (2, -1))

    of_left, of_right = (sketch.weights * dot(side, psi).conj() for side in (right, left))

    def along_k(rows: Array) -> Array:
        return dot(left, rows) * of_left + dot(right, rows) * of_right

    def mean_k(sums: Array) -> Array:
        """The sum over factors and frequencies of Re k sums'."""
        on_left, on_right = (np.tensordot(part, sums, 2).real for part in (of_left, of_right))
        return _outer(left, on_left) + _outer(right, on_right)

    constant, own = along_k(1j * omega[None]), along_k(psi)
    shift = -own.sum(axis=2).imag @ omega - mean_k(mass[..., None])[..., 0]
    pulled = constant[..., None] * first - of_left[..., None] * by_left[..., 1:]
    pulled -= of_right[..., None] * by_right[..., 1:]
    stretch = -sketch.frequencies[:, : first.shape[-1]].T @ pulled.sum(axis=2).imag
    stretch[..., :p, :] -= mean_k(first)

    # The frequencies turn with the triangular whitening, which the exact sum cannot feel.
    turning = stretch[..., :p, :p] - mean_k(psi)
    stretch[..., :p, :p] += np.sign(np.subtract.outer(range(p), range(p))) * turning

    unweighted = 1j * omega * plain[:, :1] - plain[:, 1:]
    of_factors = np.array([along_k(unweighted[None]), own]).sum(axis=-1).real
    terms = np.array(np.broadcast_arrays(constant, of_left, of_right))
    terms = np.concatenate([terms.real, -terms.imag], axis=-1)
    direct = partial(_sketched_direct, sketch, left, right, terms)
    return partial(_total, sketch.kernel, direct, shift, stretch, of_factors)
