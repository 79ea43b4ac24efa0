"""Score projections by how well a smoother on them predicts held-out rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._backend import kernels
from .._core.checks import check_count
from .._core.linalg import distinct_rows
from .._core.typing import Array
from .._data import Dataset
from .._data.predictors import as_array
from .._data.response import factorize
from .._estimators.base import Estimator
from .._estimators.candidate import NEGLIGIBLE
from .resampling import fit_quietly

MAX_FOLDS = 1_000
MAX_SMOOTHED_ROWS = 20_000  # of a fold's training or held-out rows; the estimator gets them all
MAX_SCORED_CLASSES = 50  # the rarer ones count as one
N_COSINES = 4
WIDTHS = (0.7, 1.5)  # of the smoother's bumps, in standard deviations of a projection
PENALTIES = np.logspace(-3, 3, 13)[:, None]


def _given_splits(data: Dataset, cv: Any, X: Any, y: Any, groups: Any) -> Iterator[list[Array]]:
    """A splitter's row numbers, as masks over the rows of positive weight."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise TypeError(
            f"cv must be a number of folds, a splitter or (train, test) pairs; got {cv!r}."
        )
    for split in cv.split(X, y, groups) if hasattr(cv, "split") else cv:
        masks = np.zeros((2, data.table.length), dtype=bool)
        try:
            train, test = split
            masks[0, train] = masks[1, test] = True
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cv must give (train, test) row numbers of X: {error}.") from None
        yield list(masks[:, data.whole.index])


def _random_splits(
    data: Dataset, n_folds: int, groups: Any, rng: np.random.Generator
) -> Iterator[list[Array]]:
    check_count("cv", n_folds, low=2, high=MAX_FOLDS)
    if groups is None:
        ids = distinct_rows(data.whole.X)[1]
    else:
        labels = as_array(groups, "groups")
        if labels.shape != (data.table.length,):
            raise ValueError(f"groups must have one entry for each row of X; got {labels.shape}.")
        ids = factorize(labels[data.whole.index])[1]
    if ids.max() < n_folds - 1:
        raise ValueError(f"cv={n_folds} is more than the {ids.max() + 1} distinct rows or groups.")
    # Dealing them out in order of y spreads a rare outcome over the folds.
    y, w = data.whole.y.reshape(len(ids), -1)[:, 0], data.whole.w
    order = np.lexsort([rng.random(ids.max() + 1), np.bincount(ids, w * y) / np.bincount(ids, w)])
    folds = order.argsort()[ids] % n_folds
    for fold in range(n_folds):
        yield [folds != fold, folds == fold]


def _targets(data: Dataset, targets_mean: bool) -> tuple[Array, Array]:
    """Columns that stand for y: y itself, and what the estimator's subspace should predict."""
    y, w = data.whole.y, data.whole.w
    if data.is_labels:
        places = (-np.bincount(y, w)).argsort(kind="stable").argsort()
        indicators = np.eye(min(len(places), MAX_SCORED_CLASSES))
        plain = indicators[np.minimum(places, MAX_SCORED_CLASSES - 1)[y]]
        return plain, plain
    if targets_mean:
        return data.whole.v, data.whole.v
    cosines = []
    for column in y.T:
        codes = np.unique(column, return_inverse=True)[1]
        totals = np.bincount(codes, w)
        ranks = ((totals.cumsum() - totals / 2) / data.n)[codes]
        cosines.append(np.cos(np.pi * np.outer(ranks, np.arange(1, N_COSINES + 1))))
    return data.whole.v, np.hstack(cosines)


def _ridge(features: Array, targets: Array, w: Array, n_train: int) -> tuple[Array, Array]:
    """Fit each target on the first rows and predict the rest, by generalised cross-validation."""
    features = features - w @ features[:n_train] / n_train
    centre, train = w @ targets / n_train, features[:n_train]
    values, vectors = np.linalg.eigh(kernels().gram(train, train, w))
    values, moments = np.maximum(values, 0), vectors.T @ kernels().gram(train, targets, w)
    shrink = 1 / (values + PENALTIES)
    residual = w @ (targets - centre) ** 2 - (shrink * (2 - values * shrink)) @ moments**2
    risks = residual / np.maximum(n_train - 1 - shrink @ values, 1e-3)[:, None] ** 2
    coefficients = vectors @ (moments * shrink[risks.argmin(axis=0)].T)
    return risks.min(axis=0), centre + features[n_train:] @ coefficients


def _smooth(indices: Array, targets: Array, w: Array) -> Array:
    """Kernel ridge regression from the first len(w) rows, in random order, to the others."""
    n_centres, fits = min(len(w), 20 + 20 * indices.shape[1], 100), []
    points = 2 * np.arcsinh(indices / 2)  # pulls in the tails, which no bump would reach
    for width in WIDTHS:
        scaled = points / (width * indices.shape[1] ** 0.25)
        bumps = kernels().bumps(scaled, scaled[:n_centres])
        values, vectors = np.linalg.eigh(bumps[:n_centres])
        features = bumps @ (vectors / np.sqrt(np.abs(values) + 1e-6))
        fits.append(_ridge(np.hstack([features, indices]), targets, w, len(w)))
    risks, predictions = map(np.array, zip(*fits, strict=True))
    return predictions[risks.argmin(axis=0), :, np.arange(targets.shape[1])].T


@dataclass(frozen=True)
class Losses:
    """Squared errors of the held-out rows, in predicting y and the estimator's target."""

    plain: Array
    target: Array


class Side(NamedTuple):
    """A fold's training or held-out rows in random order, with copies merged."""

    rows: Array
    weights: Array


class Folds:
    """Splits of a dataset that keep all copies of a row on one side."""

    def __init__(
        self,
        estimator: Any,
        data: Dataset,
        seed: int,
        cv: Any = 5,
        given: tuple[Any, Any, Any] = (None, None, None),
    ) -> None:
        """`given` is the caller's X, y and groups, for a splitter."""
        rng, rows = np.random.default_rng(seed), data.whole
        if isinstance(cv, Integral):
            splits = _random_splits(data, int(cv), given[2], rng)
        else:
            splits = _given_splits(data, cv, *given)
        copies = distinct_rows(np.column_stack([rows.X, rows.y]))[1]
        first = np.unique(copies, return_index=True)[1]
        order = rng.permutation(len(first))

        def side(mask: Array) -> Side:
            totals = np.bincount(copies, rows.w * mask)
            present = order[totals[order] > 0][:MAX_SMOOTHED_ROWS]
            return Side(first[present], totals[present])

        self.data = data
        self.splits: list[tuple[Array, Side, Side]] = []
        for train, test in splits:
            train = train & ~np.isin(copies, copies[test])
            if not train.any():
                raise ValueError("cv leaves no training rows that are not copies of held-out ones.")
            self.splits.append((train, side(train), side(test)))
        if not any(len(test.rows) for _, _, test in self.splits):
            raise ValueError("cv holds out no rows.")
        self.weights = np.concatenate([test.weights for _, _, test in self.splits])
        plain, target = _targets(data, estimator.targets_mean)
        self._n_plain, self._targets = plain.shape[1], np.hstack([plain, target])
        self.null = self.losses([np.empty((data.rank, 0))] * len(self.splits))

    def bases(self, estimator: Estimator, q: int) -> list[Array]:
        """Each fold's directions from its training rows, in the whole data's coordinates.

        Those with no eigenvalue are arbitrary, and are left out.
        """
        bases = []
        for train, _, _ in self.splits:
            try:
                part = self.data.reweighted(self.data.whole.w * train)
                fit = fit_quietly(estimator, part, n_components=min(q, part.rank))
            except ValueError as error:
                raise ValueError(
                    f"The training rows of a cross-validation fold cannot be fitted. {error}"
                ) from None
            sizes = np.abs(fit.attributes.get("eigenvalues_", np.ones(q)))
            basis = fit.basis[:, : np.count_nonzero(sizes > NEGLIGIBLE * sizes[0])]
            bases.append(self.data.whitening.to_whitened(part.whitening.to_original(basis)))
        return bases

    def losses(self, bases: list[Array] | None) -> Losses:
        """Of a smoother on each fold's directions, or with None of a linear fit on all of X."""
        rows, errors = self.data.whole, []
        for fold, (_, train, test) in enumerate(self.splits):
            targets, w = self._targets[train.rows], train.weights / train.weights.mean()
            Z = rows.Z[np.concatenate([train.rows, test.rows])]
            if bases is None:
                predicted = _ridge(Z, targets, w, len(w))[1]
            elif bases[fold].size:
                predicted = _smooth(Z @ bases[fold], targets, w)
            else:
                predicted = w @ targets / len(w)
            errors.append((self._targets[test.rows] - predicted) ** 2)
        plain, target = np.split(np.concatenate(errors), [self._n_plain], axis=1)
        return Losses(plain.sum(axis=1), target.sum(axis=1))

    def explained(self, losses: Losses) -> tuple[float, float]:
        """Held-out R^2 for y, and for the estimator's target."""
        w = self.weights
        return (
            1 - w @ losses.plain / (w @ self.null.plain or 1),
            1 - w @ losses.target / (w @ self.null.target or 1),
        )

    def is_worse(self, losses: Losses, other: Losses, margin: float) -> bool:
        """Whether the target's loss exceeds the other's by `margin` standard errors."""
        gaps = losses.target - other.target
        mean = self.weights @ gaps / self.weights.sum()
        spread = np.linalg.norm(self.weights * (gaps - mean)) / self.weights.sum()
        return bool(mean > margin * spread)
