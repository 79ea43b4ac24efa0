"""The exact matrices of many resamples at once, for small tables under the normal density."""

import numpy as np

from ..._backend import kernels
from ..._core.typing import Array
from ..._data import Dataset
from .kernel import PairKernel
from .pairs import Slab, class_slices, single_slab_matrix

# A batch's rows have about this many cells, so that its few arrays stay in the L2 cache.
BATCH_CELLS = 1 << 16
# A resample that keeps less than this share of some variance needs the careful whitening.
LEAST_VARIANCE = 1e-6


def _drawn_rows(counts: Array) -> Array:
    """For each resample, the rows that it drew, padded to one length by some that it did not."""
    absent = counts == 0
    longest = counts.shape[1] - absent.sum(axis=1).min()
    return absent.argsort(axis=1, kind="stable")[:, :longest]


def resampled_matrices(data: Dataset, kernel: PairKernel, counts: Array) -> tuple[Array, Array]:
    """Each resample's candidate matrix, and the map from the whitening of `data` to its own.

    Raises LinAlgError if any resample is close to degenerate.
    """
    whole, classes = data.whole, None
    if kernel.within_classes:
        order = whole.y.argsort(kind="stable")
        members = (order[part] for part in class_slices(whole.y[order]).values())
        drawn = [each[_drawn_rows(counts[:, each])] for each in members]
        rows = np.hstack(drawn)
        classes = class_slices(whole.y[rows[0]])
    else:
        rows = _drawn_rows(counts)
    n = counts.sum(axis=1)[:, None, None]
    weights = counts.take(rows + counts.shape[1] * np.arange(len(rows))[:, None])[:, None] / n
    unbiased = n / (n - data.ddof)

    Z, v = whole.Z.take(rows, axis=0), kernel.response(whole).take(rows, axis=0)
    means = weights @ Z  # small beside the spread, so one pass gives the covariance
    covariances = kernels().gram(Z, Z, weights[:, 0]) - means.swapaxes(1, 2) * means
    whitenings = kernels().inverse_root(unbiased * covariances).swapaxes(1, 2)
    v = v - weights @ v
    variances = unbiased * (weights @ (v * v))
    if (
        np.count_nonzero(weights, axis=2).min() <= data.rank + 1
        or whitenings.diagonal(axis1=1, axis2=2).max() ** 2 > 1 / LEAST_VARIANCE
        or (variances.max(axis=2) if data.is_labels else variances).min() < LEAST_VARIANCE
    ):
        raise np.linalg.LinAlgError("A resample is degenerate.")
    Z = kernels().project(Z, means[:, 0], whitenings)
    cloud = kernel.cloud(Z, v if data.is_labels else v / np.sqrt(variances), weights[:, 0])
    return single_slab_matrix(Slab(cloud, Z, data.rank, classes), kernel.sigma_w2), whitenings
