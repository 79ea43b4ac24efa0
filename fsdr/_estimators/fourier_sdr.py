"""The FourierSDR estimator."""

from typing import Any, Literal, NamedTuple

import numpy as np

from .._core.checks import check_choice, check_count, check_seed
from .._core.progress import Advance, Progress, track
from .._core.typing import Array
from .._data import Dataset
from .._index_model.challenges import WEAK_ANGLE
from .._index_model.dimension import depends, grow
from .._index_model.passes import PASSES, pass_over_rows
from .._index_model.response import Response
from .._index_model.sample import draw_sample
from .._index_model.search import Search
from .._index_model.weighting import Outlying
from .base import Estimate, Estimator, check_within_rank

MAX_COMPONENTS = 30
ROWS_IN_SUMMARY = 10
# If outliers inflate a column's spread by this factor, the fit is described without them.
DISTORTION = 1.5


class Found(NamedTuple):
    """What the search found, in the whitened coordinates of its sample."""

    search: Search
    B: Array
    angles: Array  # by which each direction may be off
    criterion: list[float]
    outlying: Outlying
    converged: bool

    def basis_in(self, data: Dataset) -> Array:
        return data.whitening.to_whitened(self.search.sample.whitening.to_original(self.B))


def _outlying_note(outlying: Outlying) -> str:
    named = ", ".join(map(str, outlying.first[:ROWS_IN_SUMMARY]))
    more = outlying.count - ROWS_IN_SUMMARY
    return (
        "These rows, counted from 0, have a value far from the rest of its column and were given "
        f"less weight: {named}{f' and {more:,} more' if more > 0 else ''}."
    )


class FourierSDR(Estimator):
    """Find the directions that carry y, with no assumed distribution for X and nothing to tune.

    Fourier estimates start a search, and Newton steps under a working model of y refine it.

    Parameters
    ----------
    n_components : int or "auto"
        The number of directions. ``"auto"`` chooses it, and gives 0 if y shows no dependence on X.
    subspace : {"central", "mean"}
        Whether to keep all that X says about y, or only what it says about y's mean.
    max_components : int
        The most directions that ``"auto"`` tries.
    response : {"auto", "numeric", "labels"}
        How to read y. ``"auto"`` reads text, booleans and categoricals as class labels.
    random_state : int or None
        Seeds the starts, the test of dimension 0, and the sample of a large table.
    n_jobs : int or None
        The most threads to use; None means all usable cores.
    progress : bool or callable
        True shows a tqdm bar; a callable gets the steps done and the most that there can be.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features_in_)
        The directions in the units of X, as rows of unit length, the most informative first.
    dimension_criterion_ : ndarray
        After ``"auto"``, the charged loss of dimension 0, 1, 2 and so on. Lower is better.
    converged_ : bool
        Whether the last Newton step was smaller than the sampling error.
    outlying_rows_ : ndarray
        The positions of the rows whose influence was bounded, at most the first 100.

    References
    ----------
    Zhu, Y. and Zeng, P. (2006). Fourier methods for estimating the central subspace and the
    central mean subspace in regression. Journal of the American Statistical Association, 101.

    Examples
    --------
    >>> import fsdr
    >>> X, y, basis = fsdr.datasets.make_ratio()
    >>> model = fsdr.FourierSDR().fit(X, y)
    >>> model.n_components_, fsdr.subspace_distance(model, basis, metric="sine") < 0.1
    (2, True)
    """

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        subspace: str = "central",
        max_components: int = 10,
        response: str = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: Progress = False,
    ) -> None:
        self.n_components = n_components
        self.subspace = subspace
        self.max_components = max_components
        self.response = response
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    @property
    def targets_mean(self) -> bool:  # type: ignore[override]
        return self.subspace == "mean"

    def _check_params(self) -> None:
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, ("auto",))
        else:
            check_count("n_components", self.n_components, high=MAX_COMPONENTS)
        check_choice("subspace", self.subspace, ("central", "mean"))
        check_count("max_components", self.max_components, high=MAX_COMPONENTS)
        check_seed(self.random_state)

    def _find(
        self, data: Dataset, least: int, most: int, advance: Advance = lambda steps: None
    ) -> Found:
        """Choose among the dimensions from `least` to `most`, and fit that one to all rows."""
        rng = np.random.default_rng(check_seed(self.random_state))
        sample = draw_sample(data, self.targets_mean, rng)
        check_within_rank(least, data)
        search = Search(sample, Response(sample, self.targets_mean, rng))
        if least == 0 and not depends(search, rng):
            return Found(search, np.empty((data.rank, 0)), np.empty(0), [], sample.outlying, True)
        fit, criterion = grow(search, max(least, 1), min(most, data.rank), advance)
        outlying = sample.outlying
        if not sample.is_complete:
            fit, outlying = pass_over_rows(data, sample, fit, advance)
        converged = bool(fit.error <= PASSES.tolerance)
        return Found(search, *fit.principal_axes(), criterion, outlying, converged)

    def estimate(self, data: Dataset) -> Estimate:
        q = self.n_components
        least, most = (0, self.max_components) if q == "auto" else (q, q)
        with track(self.progress, most - max(least - 1, 0) + PASSES.most, "FourierSDR") as advance:
            found = self._find(data, least, most, advance)
        attributes: dict[str, Any] = {
            "converged_": found.converged,
            "outlying_rows_": np.array(found.outlying.first, dtype=np.intp),
        }
        cautions = []
        if q == "auto":
            attributes["dimension_criterion_"] = np.array([0.0, *found.criterion])
            if found.B.shape[1] == most < data.rank:
                cautions.append(
                    f"The search stopped at max_components={most}, and more directions may matter."
                )
        if not found.converged:
            cautions.append("The Newton steps did not converge: the directions may be imprecise.")
        whitening = found.search.sample.whitening
        is_distorted = (data.whitening.scale > DISTORTION * whitening.scale)[whitening.kept].any()
        return Estimate(
            found.basis_in(data),
            attributes,
            notes=(_outlying_note(found.outlying),) if found.outlying.count else (),
            weak=tuple(np.flatnonzero(found.angles > WEAK_ANGLE).tolist()),
            warnings=tuple(cautions),
            robust=(whitening, found.B) if found.outlying.count and is_distorted else None,
        )

    def resampled_bases(self, data: Dataset, counts: Array, q: int) -> Array:
        """Directions (B, rank, q) under each row of `counts`, in the coordinates of `data`.

        A resample that cannot be fitted gets zeros.
        """

        def refit(weights: Array) -> Array:
            try:
                return self._find(data.reweighted(weights), q, q).basis_in(data)
            except ValueError:
                return np.zeros((data.rank, q))

        return np.array([refit(weights) for weights in counts])
