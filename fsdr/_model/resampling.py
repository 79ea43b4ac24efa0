"""Refit an index model under the weights of bootstrap resamples."""

from dataclasses import replace

import numpy as np

from .._core.typing import Array
from .._data import Dataset
from .directions import Fit, refine
from .fitting import IndexModel
from .prior import Prior
from .settings import settings


def resampled_directions(model: IndexModel, data: Dataset, weights: Array) -> Array:
    """Directions (B, p, q) in the data's units, for each row of `weights` over `data.whole`.

    Each refit starts from the model's directions, but from scratch for those that did not pay. Its
    loadings are not shrunk, so their spread about the model's includes the shrinkage's bias. A
    resample that cannot be fitted gets zeros.
    """
    sample, fit, whole = model.sample, model.fit, data.whole
    if not sample.is_complete:
        X, columns, y, w, _ = sample.reading(whole)
        positions = np.arange(len(w))
        sample = replace(sample, X=X, columns=columns, y=y, w=w, positions=positions, _encoded={})
    (p, q), paid = fit.B.shape, max(int(model.criterion.argmin()), 1)
    found, flat = np.zeros((len(weights), whole.X.shape[1], q)), Prior.flat((), q, p)
    for b, factors in enumerate((weights / whole.w)[:, sample.positions]):
        rows = sample.reweighted(sample.w * factors)
        B = fit.B @ fit.axes[:, :paid]
        for row in np.argsort(-factors, kind="stable")[: q - paid]:
            fresh = sample.reading.matrix @ (sample.X[row, None] @ sample.reading.matrix).T
            B = sample.appended(B, sample.reading.loadings(fresh)[:, 0])
        try:
            refit = refine(rows, Fit(B @ fit.axes.T, fit.link, flat), settings.resample_steps)
        except np.linalg.LinAlgError:
            continue
        if np.isfinite(refit.B).all():
            found[b] = sample.reading.to_original(refit.B @ fit.axes)[0]
    return found
