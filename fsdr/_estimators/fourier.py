"""FC and FM: their arguments, and the choice of solver."""

import copy
from dataclasses import replace

import numpy as np

from .._candidates import Influence
from .._candidates.fourier.densities import Density, estimate_score
from .._candidates.fourier.influence import exact_influence, sketched_influence
from .._candidates.fourier.kernel import PairKernel
from .._candidates.fourier.pairs import exact_cost, exact_matrix, slab_rows
from .._candidates.fourier.resamples import BATCH_CELLS, resampled_matrices
from .._candidates.fourier.sketch import (
    Sketch,
    default_frequencies,
    draw_sketch,
    needed_frequencies,
    sketch_cost,
    sketched_matrix,
)
from .._core import threads
from .._core.checks import check_choice, check_count, check_positive, check_seed
from .._core.progress import Progress
from .._core.typing import Array
from .._data import Chunks, Dataset, Source, Table
from .base import Estimate, check_within_rank
from .candidate import CandidateEstimator, evidence

ALWAYS_EXACT_ROWS = 50_000
MAX_AUTO_WORK = 2e14  # multiply-adds: over two hours of one core
# Past these the pair weights are all one or all zero, and rounding decides the answer.
BANDWIDTH_RANGE = 1e-12, 1e6


def _check_bandwidth(name: str, value: float) -> None:
    check_positive(name, value)
    low, high = BANDWIDTH_RANGE
    if not low <= value <= high:
        raise ValueError(
            f"{name} must lie between {low:g} and {high:g}; got {value}. It applies to "
            "standardised data, so useful values are between 0.001 and 10."
        )


def auto_sigma_w2(rank: int) -> float:
    """Squared distances grow as p. Unless sigma_w2 falls as 1 / p, pairs soon weigh nothing."""
    return min(0.1, 2 / rank)


def gathered(data: Dataset) -> Dataset:
    """The same rows in memory, for a stream that is short enough."""
    if data.in_memory:
        return data
    if data.n_rows > ALWAYS_EXACT_ROWS:
        raise ValueError(
            f"solver='exact' holds the rows of a stream in memory, up to {ALWAYS_EXACT_ROWS:,}; "
            f"this one has {data.n_rows:,}. Use solver='sketch', or fit a memory map."
        )
    return data.gathered()


class FourierEstimator(CandidateEstimator):
    """What FC and FM share."""

    _ddof = 1
    sigma_w2: float | str
    density: Density
    solver: str
    n_frequencies: int | None
    random_state: int | None
    progress: Progress
    sigma_w2_: float
    solver_: str

    def _kernel(self, data: Dataset) -> PairKernel:
        widths = self.bandwidths(data)
        return PairKernel(widths["sigma_w2"], widths.get("sigma_t2"), data.rank, data.response)

    def bandwidths(self, data: Dataset) -> dict[str, float]:
        """The value that each bandwidth takes on these data."""
        is_auto = self.sigma_w2 == "auto"
        return {"sigma_w2": auto_sigma_w2(data.rank) if is_auto else float(self.sigma_w2)}

    @property
    def assumption(self) -> str | None:
        return None if callable(self.density) or self.density == "kde" else self.density

    def _check_params(self) -> None:
        super()._check_params()
        if isinstance(self.sigma_w2, str):
            check_choice("sigma_w2, if not a number,", self.sigma_w2, ("auto",))
        else:
            _check_bandwidth("sigma_w2", self.sigma_w2)
        if not callable(self.density):
            check_choice(
                "density, if not a function,", self.density, ("normal", "elliptical", "kde")
            )
        check_choice("solver", self.solver, ("auto", "exact", "sketch"))
        if self.n_frequencies is not None:
            check_count("n_frequencies", self.n_frequencies)
        check_seed(self.random_state)

    def survey(self, source: Source, is_fit: bool = False) -> Dataset:
        if not isinstance(source, Table):
            if self.density == "kde":
                raise ValueError(
                    "density='kde' needs all rows in memory, so it cannot fit chunks or Dask "
                    "collections. Use density='elliptical', or FourierSDR, which needs no density."
                )
            if self.solver == "exact" and not isinstance(source, Chunks):
                raise ValueError(
                    "solver='exact' visits every pair of rows, which would send every Dask "
                    "partition to every worker. Use solver='sketch' or 'auto'."
                )
        return super().survey(source)

    def _frequency_count(self, kernel: PairKernel) -> int:
        return int(self.n_frequencies or default_frequencies(kernel))

    def _is_coarse(self, kernel: PairKernel) -> bool:
        """Whether the default sketch stops short of the size that this kernel needs."""
        shortfall = needed_frequencies(kernel) / default_frequencies(kernel)
        return self.n_frequencies is None and shortfall > 2

    def _solver(self, data: Dataset) -> str:
        if self.solver != "auto":
            return self.solver
        if data.n_rows <= ALWAYS_EXACT_ROWS:
            return "exact"
        kernel = self._kernel(data)
        cost = exact_cost(kernel, data.n_rows)
        is_faster = sketch_cost(kernel, self._frequency_count(kernel)) < cost
        if not data.in_memory or (is_faster and not self._is_coarse(kernel)):
            return "sketch"
        if cost * data.n_rows > MAX_AUTO_WORK:
            raise ValueError(
                f"These bandwidths are too large for the sketch on {data.rank} predictors, and the "
                f"exact sum over {data.n_rows:,} rows would take hours. Lower sigma_w2 to about "
                f"{1 / data.rank:.2g}, or set solver to 'exact' or 'sketch'."
            )
        return "exact"

    def _sketch(self, data: Dataset) -> Sketch:
        kernel = self._kernel(data)
        return draw_sketch(kernel, self._frequency_count(kernel), check_seed(self.random_state))

    def candidate_matrix(self, data: Dataset) -> Array:
        return self._matrix(data, self._kernel(data), self._solver(data), None)

    def _matrix(self, data: Dataset, kernel: PairKernel, solver: str, progress: Progress) -> Array:
        if solver == "exact":
            data = gathered(data)
            return exact_matrix(data, kernel, estimate_score(self.density, data), progress)
        sketch = self._sketch(data)
        return sketched_matrix(data, sketch, estimate_score(self.density, data), progress)

    def estimate(self, data: Dataset) -> Estimate:
        check_within_rank(self.n_components or 0, data)
        kernel, solver = self._kernel(data), self._solver(data)
        matrix = self._matrix(data, kernel, solver, self.progress)
        noise_level = kernel.null_eigenvalue(evidence(data))
        estimate = self._decompose(matrix, noise_level, sigma_w2_=kernel.sigma_w2, solver_=solver)
        if solver == "sketch" and self._is_coarse(kernel):
            note = (
                "Most pairs of rows weigh almost nothing at these bandwidths, so the sketch is "
                f"less accurate than the exact sum. Try sigma_w2 near {1 / data.rank:.2g}."
            )
            return replace(estimate, notes=(note,))
        return estimate

    @property
    def has_influence(self) -> bool:
        return self.density == "normal"

    def influence(self, data: Dataset, left: Array, right: Array) -> Influence:
        if self._solver(data) == "exact":
            return exact_influence(gathered(data), self._kernel(data), left, right)
        return sketched_influence(data, self._sketch(data), left, right)

    def resampled_bases(self, data: Dataset, counts: Array, q: int) -> Array:
        # A resample has fewer distinct rows, which must not change the solver.
        pinned, kernel = copy.copy(self), self._kernel(data)
        pinned.solver = self._solver(data)
        one_by_one = super(FourierEstimator, pinned).resampled_bases
        if (self.density, pinned.solver) != ("normal", "exact") or (
            data.n_rows > slab_rows(data, kernel)
        ):
            return one_by_one(data, counts, q)

        def together(batch: Array) -> Array:
            try:
                matrices, whitenings = resampled_matrices(data, kernel, batch)
            except np.linalg.LinAlgError:
                return one_by_one(data, batch, q)
            return whitenings @ self.eigen(matrices)[1][:, :, :q]

        size = 1 + BATCH_CELLS // (data.n_rows * (data.rank + kernel.width))
        order = np.count_nonzero(counts, axis=1).argsort()  # like with like needs little padding
        batches = (counts[order[start : start + size]] for start in range(0, len(counts), size))
        return np.concatenate(list(threads.map_in_order(together, batches)))[order.argsort()]


class FC(FourierEstimator):
    """Zhu and Zeng's Fourier estimator of the central subspace.

    It finds every direction along which the distribution of y changes, provided that `density`
    describes X. `FourierSDR` needs no density, and is more accurate.

    Parameters
    ----------
    n_components : int, optional
        How many directions to keep. By default all of them.
    sigma_w2 : float or "auto", default "auto"
        The variance of the frequencies of the whitened predictors. Larger values see finer
        detail, and more noise. "auto" is 0.1 up to 20 predictors, and then ``2 / p``.
    sigma_t2 : float, default 1.0
        The same for the standardised response. Class labels do not use it.
    density : {"normal", "elliptical", "kde"} or callable, default "normal"
        The density f of X. The elliptical and kernel estimates choose their own smoothness.
        A callable takes an array of rows of X and returns the gradient of log f at each, in the
        units of X; it may be called on any rows, more than once, from any thread.
    solver : {"auto", "exact", "sketch"}, default "auto"
        The sum over all pairs of rows, or its approximation in linear time by sampled
        frequencies. "auto" is exact up to 50,000 rows, and after that while exact is faster.
    n_frequencies : int, optional
        The size of the sketch. The default grows with the number of predictors and `sigma_w2`.
    response : {"auto", "numeric", "labels"}, default "auto"
        "auto" reads strings, booleans and categoricals as labels, and all numbers as numeric.
    weight_kind : {"auto", "counts", "sampling"}
        Whether weights count observations, or are any positive numbers whose scale says nothing.
    row_order : {"auto", "independent", "series"}
        Whether inference takes neighbouring rows to depend on each other.
    random_state : int or None, default 0
        The seed of the sketch's frequencies.
    n_jobs : int, optional
        The most threads to use. By default, all usable cores.
    progress : bool or callable, default False
        Show a tqdm bar, or call ``progress(done, total)``.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, p)
        The directions, as rows of unit length in the units of X.
    standardized_components_ : ndarray of shape (n_components_, p)
        The same for standardised predictors: the ones to read.
    eigenvalues_ : ndarray
        All eigenvalues of the candidate matrix, largest first.
    sigma_w2_ : float
        The bandwidth that was used.
    solver_ : {"exact", "sketch"}
        The solver that ran.

    References
    ----------
    Zhu, Y. and Zeng, P. (2006). Fourier methods for estimating the central subspace and the
    central mean subspace in regression. JASA 101, 1638-1651.

    Examples
    --------
    >>> import fsdr
    >>> X, y, truth = fsdr.datasets.make_heteroscedastic(2000)
    >>> model = fsdr.FC(2).fit(X, y)
    >>> bool(fsdr.subspace_distance(model.components_, truth) < 0.05)
    True
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sigma_w2: float | str = "auto",
        sigma_t2: float = 1.0,
        density: Density = "normal",
        solver: str = "auto",
        n_frequencies: int | None = None,
        response: str = "auto",
        weight_kind: str = "auto",
        row_order: str = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: Progress = False,
    ) -> None:
        self.n_components = n_components
        self.sigma_w2 = sigma_w2
        self.sigma_t2 = sigma_t2
        self.density = density
        self.solver = solver
        self.n_frequencies = n_frequencies
        self.response = response
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    def _check_params(self) -> None:
        super()._check_params()
        _check_bandwidth("sigma_t2", self.sigma_t2)

    def bandwidths(self, data: Dataset) -> dict[str, float]:
        return super().bandwidths(data) | {"sigma_t2": float(self.sigma_t2)}


class FM(FourierEstimator):
    """Zhu and Zeng's Fourier estimator of the central mean subspace.

    It finds every direction along which the mean of y changes, provided that `density` describes
    X. Class labels enter as centred indicators. The parameters, attributes and reference are
    those of `FC`, without `sigma_t2`.

    Examples
    --------
    >>> import fsdr
    >>> X, y, truth = fsdr.datasets.make_ratio(2000)
    >>> model = fsdr.FM(2).fit(X, y)
    >>> bool(fsdr.subspace_distance(model.components_, truth) < 0.05)
    True
    """

    targets_mean = True
    prefers_permutation = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        sigma_w2: float | str = "auto",
        density: Density = "normal",
        solver: str = "auto",
        n_frequencies: int | None = None,
        response: str = "auto",
        weight_kind: str = "auto",
        row_order: str = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: Progress = False,
    ) -> None:
        self.n_components = n_components
        self.sigma_w2 = sigma_w2
        self.density = density
        self.solver = solver
        self.n_frequencies = n_frequencies
        self.response = response
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress
