"""Refit an index model under the weights of bootstrap resamples."""

from dataclasses import replace

import numpy as np

from .._core.typing import Array
from .._data import Dataset
from . import settings
from .directions import Fit, normalising, refine
from .fitting import IndexModel
from .prior import Prior


def resampled_directions(model: IndexModel, data: Dataset, weights: Array) -> Array:
    """Directions (B, p, q) in the data's units, for each row of `weights` over `data.whole`.

    Each refit starts from the model's directions, but from scratch for those that did not pay. Its
    loadings are not shrunk, so their spread about the model's includes the shrinkage's bias. A
    resample that cannot be fitted gets zeros.
    """
    sample, fit, whole = model.sample, model.fit, data.whole
    if not sample.is_complete:
        X, y, w, _ = sample.reading(whole)
        sample = replace(sample, X=X, y=y, w=w, positions=np.arange(len(w)), block=whole).take(
            slice(None)
        )
    (p, q), paid = fit.B.shape, max(int(model.criterion.argmin()), 1)
    found, flat = np.zeros((len(weights), whole.X.shape[1], q)), Prior.flat((q, p), learns=False)
    idle = fit.axes[:, paid:]
    for b, factors in enumerate((weights / whole.w)[:, sample.positions]):
        rows = sample.reweighted(sample.w * factors)
        fresh = (
            sample.X[np.argsort(-factors, kind="stable")[: idle.shape[1]]] @ sample.reading.matrix
        )
        axes = sample.reading.root.T @ fit.B
        fresh = sample.reading.matrix @ (fresh - fresh @ axes @ axes.T).T
        B = fit.B + (fresh - fit.B @ idle) @ idle.T
        try:
            start = Fit(B @ normalising(sample.covariance(B)), fit.link, flat)
            refit = refine(rows, start, settings.RESAMPLE)
        except np.linalg.LinAlgError:
            continue
        if np.isfinite(refit.B).all():
            found[b] = sample.reading.to_original(refit.B @ fit.axes)
    return found
