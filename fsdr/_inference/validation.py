"""Score projections by how well a smoother on them predicts held-out rows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from .._core.checks import check_count
from .._core.typing import Array
from .._data import Dataset
from .._data.surveying import reweighted
from .._estimators.base import Estimator
from .._estimators.candidate import NEGLIGIBLE
from .._model.families.least_squares import SeparateSquares, in_own_units
from .._model.families.targets import targets_of
from .._model.solver import Squares, fit_link
from .._model.terms.bumps import Basis
from .resampling import MIN_UNITS, evenly_spaced, fit_quietly

MAX_FOLDS = 1_000
MAX_SMOOTHED_ROWS = 20_000  # of a fold's training or held-out rows; the estimator gets them all
MAX_REPEATED_ROWS = 2_000  # the observations that stand for a small table of counts
# In standard errors. A pair of rows enters twice, each predicting the other, which doubles the
# variance that the rows show: this is a one-sided test at about 2%.
CLEAR_AGREEMENT = 3.0


def _given_splits(data: Dataset, cv: Any, X: Any, y: Any, groups: Any) -> Iterator[Array]:
    """A splitter's training and held-out rows, as weights. No unit is on both sides."""
    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        raise TypeError(
            f"cv must be a number of folds, a splitter or (train, test) pairs; got {cv!r}."
        )
    units = data.design.unit_codes
    for split in cv.split(X, y, groups) if hasattr(cv, "split") else cv:
        masks = np.zeros((2, data.table.length), dtype=bool)
        try:
            train, test = split
            masks[0, train] = masks[1, test] = True
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cv must give (train, test) row numbers of X: {error}.") from None
        masks = masks[:, data.whole.index]
        masks[0] &= ~np.isin(units, units[masks[1]])
        if not masks[0].any():
            raise ValueError(
                "cv leaves no training rows outside the held-out rows' own copies, groups or runs. "
                "Give a number of folds, or a splitter that keeps those whole."
            )
        yield masks * data.whole.w


def _random_splits(data: Dataset, n_folds: int, seed: int) -> Iterator[Array]:
    check_count("cv", n_folds, low=2, high=MAX_FOLDS)
    w = data.whole.w
    if _counts_rows(data):  # a row's observations are units, and go to different folds
        data.design.check_units(n_folds, f"Cross-validation with {n_folds} folds")
        whole = np.ceil(w).astype(np.int64)
        dealt = np.random.default_rng(seed).multinomial(whole, np.full(n_folds, 1 / n_folds))
        held_out: Iterable[Array] = dealt.T / whole * w
    else:  # dealing units out in order of y spreads a rare outcome over the folds
        folds = data.design.folds(n_folds, seed, data.whole.y.reshape(len(w), -1)[:, 0])
        held_out = (w * (folds == fold) for fold in range(n_folds))
    return (np.array([w - test, test]) for test in held_out)


def _counts_rows(data: Dataset) -> bool:
    design = data.design
    return design.weight_kind == "counts" and design.weights.are_given and data.whole.units is None


def _predicted(indices: Array, targets: Array, w: Array, new: Array, is_linear: bool) -> Array:
    """A ridge fit's or a smooth fit's predictions at new indices."""
    centre, mean = w @ indices / len(w), w @ targets / len(w)
    scale = 1 if is_linear else np.sqrt(w @ (indices - centre) ** 2 / len(w)) + 1e-300
    z = (indices - centre) / scale
    basis = Basis.linear(z.shape[1]) if is_linear else Basis.curved(z, len(w))
    start = SeparateSquares.start_for(len(mean), basis)
    link = fit_link(Squares(basis.at(z), (targets - mean).T, w), start).link
    new = (new - centre) / scale
    new = new if is_linear else new.clip(z.min(axis=0), z.max(axis=0))
    return mean + basis.at(new) @ in_own_units(link).T


@dataclass(frozen=True)
class Losses:
    """For each held-out row, the squared errors in predicting y and the estimator's target."""

    plain: Array
    target: Array
    agreement: Array  # the product of the target and its prediction, both less the training mean


class Side(NamedTuple):
    """A fold's training or held-out rows in random order, with copies merged."""

    rows: Array
    weights: Array


class Folds:
    """Splits of a dataset that keep each unit on one side."""

    def __init__(
        self,
        estimator: Estimator,
        data: Dataset,
        seed: int,
        cv: Any = 5,
        given: tuple[Any, Any, Any] = (None, None, None),
    ) -> None:
        """`given` is the caller's X, y and groups, for a splitter."""
        data.design.check_units(MIN_UNITS, "Cross-validation")
        if isinstance(cv, Integral):
            splits = _random_splits(data, int(cv), seed)
        else:
            splits = _given_splits(data, cv, *given)
        units = data.design.unit_codes
        copies = units if data.whole.units is None else np.arange(len(units))
        first = np.unique(copies, return_index=True)[1]
        order = np.random.default_rng([seed, 1]).permutation(len(first))

        def side(weights: Array) -> Side:
            totals = np.bincount(copies, weights)
            present = order[totals[order] > 0][:MAX_SMOOTHED_ROWS]
            return Side(first[present], totals[present])

        def training_side(weights: Array) -> Side:
            if not _counts_rows(data):
                return side(weights)
            # A smoother judges its evidence by the rows that it gets.
            size = min(round(weights.sum()), max(data.n_rows, MAX_REPEATED_ROWS), MAX_SMOOTHED_ROWS)
            rows = np.random.default_rng(seed).permutation(evenly_spaced(weights, size))
            return Side(rows, np.ones(size))

        self.data = data
        self.splits = [(train, training_side(train), side(test)) for train, test in splits]
        if not any(len(test.rows) for _, _, test in self.splits):
            raise ValueError("cv holds out no rows.")
        rows, self.weights = map(
            np.concatenate, zip(*(each[2] for each in self.splits), strict=True)
        )
        self._units = np.unique(units[rows], return_inverse=True)[1]
        self._targets = targets_of(data, estimator.targets_mean)
        self._plain = data.whole.v if data.response.kind == "numeric" else None
        self.null = self.losses([np.empty((data.rank, 0))] * len(self.splits))

    def bases(self, estimator: Estimator, q: int) -> list[Array]:
        """Each fold's directions from its training rows, in the whole data's coordinates.

        Those with no eigenvalue are arbitrary, and are left out.
        """
        bases = []
        for train, _, _ in self.splits:
            try:
                part = reweighted(self.data, train)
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
        errors, agreement = self._errors(bases, self._targets)
        plain = errors if self._plain is None else self._errors(bases, self._plain)[0]
        return Losses(plain, errors, agreement)

    def _errors(self, bases: list[Array] | None, targets: Array) -> tuple[Array, Array]:
        errors, products = [], []
        for fold, (_, train, test) in enumerate(self.splits):
            known, w = targets[train.rows], train.weights / train.weights.mean()
            Z = self.data.whole.Z if bases is None else self.data.whole.Z @ bases[fold]
            predicted = centre = w @ known / len(w)
            if Z.size and len(test.rows):
                predicted = _predicted(Z[train.rows], known, w, Z[test.rows], bases is None)
            errors.append(np.square(targets[test.rows] - predicted).sum(axis=1))
            products.append(((targets[test.rows] - centre) * (predicted - centre)).sum(axis=1))
        return np.concatenate(errors), np.concatenate(products)

    def explained(self, losses: Losses) -> tuple[float, float]:
        """Held-out R^2 for y, and for the estimator's target."""
        w = self.weights
        return (
            1 - w @ losses.plain / (w @ self.null.plain or 1),
            1 - w @ losses.target / (w @ self.null.target or 1),
        )

    def is_worse(self, losses: Losses, other: Losses, margin: float) -> bool:
        """Whether the target's loss exceeds the other's by `margin` standard errors."""
        return self._errors_above_zero(losses.target - other.target) > margin

    def predicts(self, losses: Losses) -> bool:
        """Whether the predictions go with the held-out targets more than chance allows.

        A gain in loss is this agreement less the noise of the fit, so on few rows it shows a
        real direction much less clearly.
        """
        return self._errors_above_zero(losses.agreement) > CLEAR_AGREEMENT

    def _errors_above_zero(self, values: Array) -> float:
        """The weighted mean over the held-out rows, in standard errors among units."""
        w, count = self.weights, self._units.max() + 1
        centred = values - w @ values / w.sum()
        if _counts_rows(self.data):
            variance = w @ centred**2
        else:
            variance = (
                np.square(np.bincount(self._units, w * centred)).sum() * count / max(count - 1, 1)
            )
        return float(w @ values / (np.sqrt(variance) + 1e-300))
