"""The FourierSDR estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from .._core.checks import check_choice, check_count, check_seed
from .._core.progress import Advance, Progress, track
from .._core.typing import Array
from .._data import Dataset
from .._data.encoding.gaps import GapModel
from .._model import IndexModel, fit_index_model
from .._model.resampling import resampled_directions
from .._model.rows.outliers import Outlying
from .._model.settings import settings
from .._model.wide.working import WideReading
from .base import Estimate, Estimator

MAX_COMPONENTS = 30
ROWS_IN_SUMMARY = 10
LEAST_UNITS = 10
PROGRESS_STEPS = 12
# If outliers inflate a column's spread by this factor, the fit is described without them.
DISTORTION = 1.5


def _outlying_note(outlying: Outlying) -> str:
    named = ", ".join(map(str, outlying.first[:ROWS_IN_SUMMARY]))
    more = outlying.count - ROWS_IN_SUMMARY
    return (
        "These rows, counted from 0, have a value far from the rest of its column and were given "
        f"less weight: {named}{f' and {more:,} more' if more > 0 else ''}."
    )


def _placed(data: Dataset, model: IndexModel) -> Estimate:
    """The directions, in the data's whitened coordinates or in those that describe them better."""
    reading, q = model.sample.reading, model.n_components
    directions, bulk = reading.to_original(model.B)[0], reading.whitening
    directions = directions[data.encoding.formed_columns]
    basis = data.whitening.to_whitened(directions)
    if isinstance(reading, WideReading):
        own = reading.along(data, model.B)
        return Estimate(
            basis, robust=(own, np.eye(q)), gaps=GapModel(own.mean, own.scale**2, data.n)
        )
    robust = gaps = None
    if (data.whitening.scale > DISTORTION * bulk.scale)[bulk.kept].any():
        gaps = GapModel.of_complete(bulk.mean, bulk.root @ bulk.root.T, data.n)
        robust = bulk, bulk.to_whitened(directions)
    if data.encoding.formed is not None:
        robust = reading.along(data, model.B), np.eye(q)
    return Estimate(basis, robust=robust, gaps=gaps)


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
    weight_kind : {"auto", "counts", "sampling"}
        Whether a weight counts observations, or only shapes the estimate.
    row_order : {"auto", "independent", "series"}
        Whether runs of neighbouring rows are the units. ``"auto"`` looks at the rows.
    random_state : int, generator or None
        Seeds the starts, the test of dimension 0, and the sample of a large table.
    n_jobs : int or None
        The most threads to use; None means all usable cores.
    progress : bool or callable
        True shows a tqdm bar; a callable gets the steps done and the most that there can be.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, encoded columns)
        The directions in the units of X, as rows of unit length, the most informative first.
    explained_shares_ : ndarray
        The share of the fit that each direction brings.
    dimension_criterion_ : ndarray
        After ``"auto"``, the held-out loss of dimension 0, 1, 2 and so on. Lower is better.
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

    takes_censored = takes_wide = True
    least_level_rows = None  # the prior shrinks rare levels

    def __init__(
        self,
        n_components: int | Literal["auto"] = "auto",
        *,
        subspace: str = "central",
        max_components: int = 10,
        response: str = "auto",
        weight_kind: str = "auto",
        row_order: str = "auto",
        random_state: int | None = 0,
        n_jobs: int | None = None,
        progress: Progress = False,
    ) -> None:
        self.n_components = n_components
        self.subspace = subspace
        self.max_components = max_components
        self.response = response
        self.weight_kind = weight_kind
        self.row_order = row_order
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.progress = progress

    @property
    def targets_mean(self) -> bool:  # type: ignore[override]
        return self.subspace == "mean"

    @property
    def search_range(self) -> tuple[int, int]:  # type: ignore[override]
        least = 0 if self.n_components == "auto" else self.n_components
        return least, max(least, self.max_components)

    def _check_params(self) -> None:
        if isinstance(self.n_components, str):
            check_choice("n_components", self.n_components, ("auto",))
        else:
            check_count("n_components", self.n_components, high=MAX_COMPONENTS)
        check_choice("subspace", self.subspace, ("central", "mean"))
        check_count("max_components", self.max_components, high=MAX_COMPONENTS)
        check_seed(self.random_state)

    def _heeds_units(self, data: Dataset) -> bool:
        return data.design.unit_kind != "rows"

    def _may_screen(self, data: Dataset) -> bool:
        return True

    def index_model(self, data: Dataset, advance: Advance = lambda steps: None) -> IndexModel:
        """Fit the index model. With the dimension given, groups and order play no part."""
        q, seed = self.n_components, check_seed(self.random_state)
        least, most = (0, self.max_components) if q == "auto" else (q, q)
        if heeds_units := not least and self._heeds_units(data):
            data.design.check_units(LEAST_UNITS, "Choosing the dimension")
        return fit_index_model(
            data, least, most, self.targets_mean, seed, advance, heeds_units, self._may_screen(data)
        )

    def estimate(self, data: Dataset) -> Estimate:
        return self.describe(data, self.tracked_model(data))

    def tracked_model(self, data: Dataset) -> IndexModel:
        with track(self.progress, PROGRESS_STEPS, "FourierSDR") as advance:
            steps = iter([1] * (PROGRESS_STEPS - 1))
            return self.index_model(data, lambda _: advance(next(steps, 0)))

    def describe(self, data: Dataset, model: IndexModel) -> Estimate:
        fit, q, cautions = model.fit, model.n_components, []
        attributes: dict[str, Any] = {
            "converged_": bool(q == 0 or fit.error <= settings.passes.tolerance),
            "outlying_rows_": np.array(model.outlying.first, dtype=np.intp),
        }
        if self.n_components == "auto":
            attributes["dimension_criterion_"] = model.criterion
            if q == self.max_components < data.rank:
                cautions.append(
                    f"The search stopped at max_components={q}, and more directions may matter."
                )
        if not attributes["converged_"]:
            cautions.append("The Newton steps did not converge: the directions may be imprecise.")
        assert fit.information is not None
        information = np.maximum(np.linalg.eigvalsh(fit.information)[::-1][:q], 1e-300)
        return replace(
            _placed(data, model),
            attributes=attributes,
            notes=(_outlying_note(model.outlying),) if model.outlying.count else (),
            weak=tuple(np.flatnonzero(fit.angles[:q] > settings.weak_angle).tolist()),
            warnings=tuple(cautions),
            shares=information / information.sum(),
        )

    def resampler(self, data: Dataset, q: int) -> Callable[[Array], Array]:
        """A function from a batch of resamples' weights to their directions (B, rank, q), in the
        coordinates of `data`. A resample that cannot be fitted gets zeros."""
        seed = check_seed(self.random_state)
        model = fit_index_model(
            data, q, q, self.targets_mean, seed, heeds_units=False, may_screen=False
        )
        return lambda counts: data.whitening.to_whitened(resampled_directions(model, data, counts))
