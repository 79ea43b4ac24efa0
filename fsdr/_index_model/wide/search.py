"""The moves of the search on a wide table. Each chooses a working table, and searches on that."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from ..._core.typing import Array
from .. import settings
from ..families.base import Family
from ..newton import Fit, normalising, refine
from ..prior import Prior
from ..sample import Sample
from ..search.in_sample import InSample
from ..search.residual_test import Evidence
from .passes import Passes, clipped, folded
from .ridge import Ridge, fit_ridge
from .working import WideReading, working_sample

NEW_COLUMNS = 20  # that a pass adds, and as many again as the fit already uses
MOST_COLUMNS, ROWS_PER_COLUMN = 300, 3
MOST_ROUNDS = 6
ACTIVE = 0.3  # the squared z-score of a shrunk loading whose column stays
ANCHOR_CELLS = 1 << 21
RELATED = 2.5
ANCHORS = 200  # columns whose products with all the others are scored
CONTROLS = 8  # combinations of the columns in use, whose share of the others is allowed for
FOLDS, FOLDS_OF_MANY, MANY_ROWS = 10, 5, 2_000
EXPLORE = 10
CHARGE = 1.0


class Working(NamedTuple):
    """A working table, and the moves on it."""

    moves: InSample
    chosen: Array
    ridges: list[Ridge]
    related: Array


def unit_rows(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300)


def best(scores: Array, count: int) -> Array:
    """The positions of the highest positive scores, in order."""
    top = np.argpartition(-scores, min(count, len(scores) - 1))[:count]
    top = top[np.lexsort((top, -scores[top]))]
    return top[scores[top] > 0]


class Screening:
    """Remembers the working table of each fit that it has returned."""

    def __init__(
        self, base: Sample, passes: Passes, families: list[Family], heeds_units: bool
    ) -> None:
        self.base, self.passes, self._families = base, passes, families
        self._heeds_units = heeds_units
        self.tables: dict[Fit, Working] = {}
        self._settled: set[Fit] = set()
        self._explored: dict[Fit, tuple[Fit, Evidence]] = {}
        self._size = int(min(max(len(base.w) // ROWS_PER_COLUMN, 2), MOST_COLUMNS))
        self._luck = np.log(passes.n_columns)  # what the best of the idle columns gains

    @property
    def is_independent(self) -> bool:
        return not self._heeds_units or self.base.units is None

    @cached_property
    def _folds(self) -> Array:
        n, units = len(self.base.w), self.base.units
        units = np.arange(n) if units is None else np.unique(units, return_inverse=True)[1]
        units = units if units.max() >= FOLDS_OF_MANY else np.arange(n)
        return units % (FOLDS if n <= MANY_ROWS else FOLDS_OF_MANY)

    def _ridge(self, target: Array, w: Array) -> Ridge | None:
        return fit_ridge(self.passes, target, w, self._folds)

    def _working(self, columns: Sequence[Array], ridges: Sequence[Ridge | None], related: Array) -> Working:
        chosen = np.array(list(dict.fromkeys(np.concatenate(columns).tolist()))[: self._size], int)
        fitted = [ridge for ridge in ridges if ridge][: max(self._size // 2, 1)]
        sample, kept = working_sample(self.base, self.passes, chosen, fitted, related)
        k, moves = len(chosen), InSample(sample, self._families, self._heeds_units)
        return Working(moves, chosen[kept[kept < k]], [fitted[j - k] for j in kept[kept >= k]], related)

    def _noted(self, fit: Fit, table: Working) -> Fit:
        self.tables[fit] = table
        return fit

    def sample(self, fit: Fit) -> Sample:
        return self.tables[fit].moves.sample

    def sizes(self, fit: Fit) -> Array:
        """The squared z-score of each chosen column's shrunk loadings."""
        assert fit.information is not None
        B = fit.B[: len(self.tables[fit].chosen)]
        return np.einsum("ja,ab,jb->j", B, fit.information, B)

    def charge(self, fit: Fit) -> float:
        """What the choice of columns may have gained by luck, which held-out indices miss."""
        sizes, pools = self.sizes(fit), self.sample(fit).reading.pools
        return CHARGE * sum(np.minimum(sizes[each], np.log(size)).sum() for each, size in pools)

    def honest(self, fit: Fit) -> float:
        return fit.loss + self.charge(fit)

    def _active(self, fit: Fit) -> Array:
        sizes = self.sizes(fit)
        count = np.clip(np.count_nonzero(sizes > ACTIVE), fit.q, max(3 * self._size // 4, fit.q))
        return self.tables[fit].chosen[best(sizes + 1e-300, count)]

    def _carried(self, fit: Fit, table: Working, fitted: Array) -> Fit:
        """The fit on another table: the nearest indices there to those that it has."""
        sample = table.moves.sample
        B = sample.reading.matrix @ ((sample.Z.T * sample.w) @ fitted / sample.n)
        B += 1e-6 * np.eye(*B.shape)
        turn = normalising(sample.covariance(B))
        prior = Prior.flat(B.T.shape)
        return self._noted(replace(fit, B=B @ turn, offset=fit.offset @ turn, prior=prior), table)

    def _scores(self, fit: Fit, vectors: Array) -> tuple[Array, Array]:
        """Of each column against each vector, given the columns in use."""
        sample, active = self.sample(fit), self.sizes(fit) > 4 * ACTIVE
        root = np.sqrt(sample.w / sample.n)
        used = np.column_stack([3 * sample.X @ fit.B, sample.X[:, np.flatnonzero(active)]])
        values, axes = np.linalg.eigh((used.T * root**2) @ used)
        axes = (axes / np.sqrt(np.abs(values) + 1e-300))[:, values > 1e-6 * values[-1]]
        controls = (used @ axes[:, -CONTROLS:]).T
        vectors = unit_rows(vectors - vectors @ controls.T @ (controls * root**2))
        chosen = self.tables[fit].chosen
        both = np.concatenate([controls, (sample.X @ fit.B).T]) * root**2
        (sums,) = self.passes.scores((clipped, np.concatenate([vectors, both])))
        scores, shares, correlations = np.split(sums, [len(vectors), len(sums) - fit.q])
        own = fit.B[: len(chosen)].T
        correlations[:, chosen] = (correlations[:, chosen] - own) / np.sqrt(np.maximum(1 - own**2, 0.1))
        scores /= np.sqrt(np.maximum(1 - np.einsum("kp,kp->p", shares, shares), 0.02))
        return np.abs(scores).max(axis=0), np.abs(correlations).max(axis=0) * sample.n**0.5

    def first(self, least: int) -> Fit:
        base = self.base
        T = (base.T * base.targets.emphasis).T
        T = T[: None if self._families[0].has_linear_planes else 1]
        (scores,) = self.passes.scores((clipped, unit_rows(T * base.w)))
        chosen = best(np.square(scores).sum(axis=0) + 1e-9 * self.passes.inverse_scale.astype(bool), NEW_COLUMNS)
        table = self._working([chosen], [self._ridge(t, base.w) for t in T], np.zeros(scores.shape[1], bool))
        self._first_table = table
        return self.settle(self._noted(table.moves.first(), table))

    def _renewed(self, fit: Fit, is_needed: bool) -> Fit | None:
        """One Newton step's regression on all of X chooses a table, and the fit is refined there."""
        table, sample, link = self.tables[fit], self.sample(fit), fit.link
        z, k = fit.indices(sample), len(table.chosen)
        terms = link.basis.at(z)
        derivatives = link.family.derivatives(link.coef @ terms.T, sample.encoded(link.family))
        slopes = link.slopes(terms)
        score, curved = derivatives.through(slopes)
        scores, kinship = self._scores(fit, score * sample.w)
        outside = np.delete(scores, table.chosen).max(initial=0)
        if not is_needed and outside**2 / 2 < self._luck:
            return None
        weights = np.einsum("akn,akn->an", slopes, curved)
        weights += 0.1 * weights.mean(axis=1, keepdims=True) + 1e-300
        fitted = sample.X[:, :k] @ fit.B[:k]
        targets = (z - fitted).T + score / weights
        ridges = [self._ridge(*each) for each in zip(targets, weights * sample.w, strict=True)]
        for a, ridge in enumerate(ridges):
            fitted[:, a] += ridge.held_out if ridge else 0
        active = self._active(fit)
        scores[active] = 0
        count = NEW_COLUMNS + np.count_nonzero(scores**2 / 2 > self._luck)
        related = kinship > RELATED
        kin = best(kinship * related, NEW_COLUMNS // 2 + len(active) // 2)
        new = best(scores, min(count, NEW_COLUMNS + 2 * len(active)))
        table = self._working([active, new[:3], kin, new], ridges, related)
        if len(table.chosen) + len(table.ridges) < fit.q:
            return None
        start = self._carried(fit, table, fitted)
        return self._noted(table.moves.adopt(start, is_carried=False), table)

    def settle(self, fit: Fit) -> Fit:
        """Renew the table until no column outside it stands out, and the ridge fits gain no more."""
        is_needed = True
        for _ in range(MOST_ROUNDS * (fit not in self._settled and self.honest(fit) < self._luck)):
            renewed = self._renewed(fit, is_needed)
            if renewed is None:
                break
            gain = self.gain(fit, renewed)
            if gain < -settings.CLEAR_GAIN:
                break
            fit, is_needed = renewed, gain > settings.CLEAR_GAIN and bool(self.tables[renewed].ridges)
            if gain < 0:
                break
        self._settled.add(fit)
        return fit

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        gain = self.tables[incumbent].moves.gain(incumbent, challenger)
        return gain + self.charge(incumbent) - self.charge(challenger)

    def _explore(self, fit: Fit) -> tuple[Fit, Evidence]:
        """The fit on a table of the columns that its residuals point to, and the evidence."""
        table, sample, link = self.tables[fit], self.sample(fit), fit.link
        z, active = fit.indices(sample), self._active(fit)
        if self.honest(fit) > 0:  # the residuals would only add the luck of its columns to y
            residuals, active = (sample.T * sample.targets.emphasis).T, active[: fit.q]
            residuals = residuals[np.argsort(-sample.targets.emphasis, kind="stable")]
        else:
            derivatives = link.family.derivatives(link(z), sample.encoded(link.family))
            residuals = link.family.residuals(derivatives)
        residuals = unit_rows(residuals[:2] * sample.w)
        linear = self._scores(fit, np.concatenate([residuals, residuals[0] * np.tanh(z.T / 2)]))[0]
        linear[active] = 0
        (even,) = self.passes.scores((folded, residuals))
        even = np.square(even).sum(axis=0)
        anchors = best(even, int(np.clip(ANCHOR_CELLS // len(z), EXPLORE, ANCHORS)))
        cells = self.passes.standardized(anchors)
        # A column that matters through a product shows in its square too.
        products = sum(np.square(cells.T * each.astype(np.float32) @ cells) for each in residuals)
        np.fill_diagonal(products, 0)
        paired = (products + even[anchors]).max(axis=1, initial=0) + even[anchors]
        ridges = [*table.ridges]
        if table.ridges:
            ridges += [self._ridge(each / sample.w, sample.w) for each in residuals[1:]]
        new = [anchors[best(paired, EXPLORE)], anchors[:2], best(linear, EXPLORE // 2)]
        wider = self._working([active, *new], ridges, table.related)
        start = self._carried(fit, wider, sample.X @ fit.B)
        return start, wider.moves.evidence(start)

    def evidence(self, fit: Fit) -> Evidence:
        if fit not in self._explored:
            self._explored[fit] = self._explore(fit)
        return self._explored[fit][1]

    def curve(self, fit: Fit, evidence: Evidence) -> Fit:
        start = self._explored[fit][0]
        table = self.tables[start]
        return self._challenger(fit, self._noted(table.moves.curve(start, evidence), table))

    def extend(self, fit: Fit, evidence: Evidence) -> Fit:
        start = self._explored[fit][0]
        table = self.tables[start]
        if len(start.B) <= fit.q:
            raise NotImplementedError
        return self._challenger(fit, self._noted(table.moves.extend(start, evidence), table))

    def _challenger(self, incumbent: Fit, fit: Fit) -> Fit:
        return self.settle(fit) if self.gain(incumbent, fit) > -self._luck else fit

    def extend_linear(self, fit: Fit) -> Fit:
        table = self._first_table
        return self.settle(self._noted(table.moves.extend_linear(fit), table))

    def reduce(self, fit: Fit) -> Fit:
        return self._noted(self.tables[fit].moves.reduce(fit), self.tables[fit])
