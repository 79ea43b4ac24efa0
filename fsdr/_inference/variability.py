"""How far resampled subspaces lie from the fitted one, and the dimension that this suggests."""

from collections.abc import Callable

import numpy as np

from .._core.progress import Advance
from .._core.typing import Array
from .._data import Dataset
from .._estimators.base import Estimate, Estimator
from .resampling import fit_basis, refits

VALLEY_DEPTH = 1 / 3  # of the climb to the peak; shares from 0.3 to 0.5 did about equally well

# Gets the counts and the bases of each batch of resamples.
Keep = Callable[[Array, Array], object]


def _trace_distances(overlaps: Array) -> Array:
    """Zhu and Zeng's 1 - r for the first 1, 2, ... columns, from a stack of products A'B."""
    shared = (overlaps**2).cumsum(axis=1).cumsum(axis=2).diagonal(axis1=1, axis2=2)
    return np.maximum(1 - np.sqrt(shared / np.arange(1, overlaps.shape[1] + 1)), 0)


def ladle_reach(rank: int) -> int:
    """The largest dimension that Luo and Li (2016) consider."""
    return rank - 1 if rank <= 10 else int(rank / np.log(rank))


def nested_variability(
    estimator: Estimator,
    data: Dataset,
    basis: Array,
    n_resamples: int,
    seed: int,
    advance: Advance,
    reach: int = 0,
    keep: Keep | None = None,
) -> tuple[Array, Array]:
    """Mean distances of the resamples' first q directions from those of `basis`.

    Returns 1 - r for q = 1, 2, ..., and the ladle's 1 - |det| for q = 0 to `reach`.
    """
    traces, determinants, total = np.zeros(basis.shape[1]), np.zeros(reach + 1), 0
    for counts, bases in refits(estimator, data, basis.shape[1], n_resamples, seed, advance):
        overlaps = basis.T @ bases
        traces += _trace_distances(overlaps).sum(axis=0)
        for q in range(1, reach + 1):
            determinants[q] += (1 - np.abs(np.linalg.det(overlaps[:, :q, :q]))).sum()
        total += len(counts)
        if keep:
            keep(counts, bases)
    return traces / total, determinants / total


def refitted_variability(
    estimator: Estimator,
    data: Dataset,
    q: int,
    n_resamples: int,
    seed: int,
    advance: Advance,
    keep: Keep | None = None,
) -> tuple[Array, Array]:
    """For an estimator whose subspaces are not nested: the variability of the first 1, 2, ... of
    its q directions, and their basis."""
    basis = fit_basis(estimator, data, q)
    curve = nested_variability(estimator, data, basis, n_resamples, seed, advance, keep=keep)[0]
    return curve, basis


def ladle(fit: Estimate, determinants: Array) -> Array:
    """Luo and Li's criterion for q = 0, 1, ...: the next eigenvalue plus the variability."""
    values = fit.attributes["eigenvalues_"]
    sizes = values**2 if values.min() < -1e-9 * values[0] else np.abs(values)  # PHD's have signs
    shares = sizes[: len(determinants)] / (sizes.sum() or 1)
    return shares / (1 + shares.sum()) + determinants / (1 + determinants.sum())


def ladle_choice(criterion: Array) -> int:
    """The best dimension above 0, as scaled eigenvalues cannot tell noise from signal."""
    return 1 + int(criterion[1:].argmin()) if len(criterion) > 1 else 1


def valley(variability: Array, rank: int) -> int:
    """Zhu and Zeng's rule: the valley before the highest peak that the curve climbs to.

    A strong first direction is steadier than the whole subspace, so the valley's far end is
    taken and not its lowest point.
    """
    climbs = np.flatnonzero(np.diff(variability) > 0) + 1
    if len(climbs):
        peak = climbs[variability[climbs].argmax()]
        heights = variability[: peak + 1] - variability[:peak].min()
        return 1 + int(np.flatnonzero(heights <= VALLEY_DEPTH * heights[peak])[-1])
    # A curve that only falls is compared with that of subspaces drawn at random.
    q = np.arange(1, min(len(variability) + 1, rank))
    return 1 + int((variability[q - 1] / (1 - np.sqrt(q / rank))).argmin()) if len(q) else 1
