"""The moves of the search on a wide table. Each chooses a working table, and searches on that."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary, WeakSet

import numpy as np

from ..._core.typing import Array
from ..._data import Dataset
from ..directions import Fit
from ..families import families_for
from ..prior import Prior
from ..rows.sample import Sample
from ..search.in_sample import InSample, gain_over
from ..search.residual_test import Evidence
from ..settings import settings
from ..terms.products import gram
from .passes import clipped, unit_rows
from .permutation import dependence_pvalue
from .ridge import Ridge, fit_ridge
from .scores import best, conditional_scores, oscillating_columns, paired_columns
from .working import Working, draw_rows, working_table

# A step costs the square of a table's columns, and the ridge fits carry any more than these.
MOST_COLUMNS, MOST_CELLS = (60, 300), 1 << 21


class Screening:
    """Remembers the working table of each fit that it has returned, while that is in use."""

    def __init__(
        self, data: Dataset, least: int, is_mean: bool, rng: np.random.Generator, heeds_units: bool
    ) -> None:
        base, self._passes = draw_rows(data, is_mean, rng)
        n, self._rng, self._units = len(base.w), rng, None
        self.most_directions = max(
            min(n // settings.wide_rows_per_column, self._passes.n_columns), 1
        )
        if least > self.most_directions:
            raise self._too_many(least)
        self._families = families_for(base.targets, base.y, base.w)
        if heeds_units and base.units is not None:
            self._units, base = base.unit_codes, base.deflated(base.T[:, 0])
        self._base = base
        self._size = min(
            max(n // settings.wide_rows_per_column, 2), int(np.clip(MOST_CELLS // n, *MOST_COLUMNS))
        )
        self._chance_gain = np.log(self._passes.n_columns)  # of the best idle column
        self._tables = WeakKeyDictionary[Fit, Working]()
        self._stages = 1
        self._settled = WeakSet[Fit]()
        self._explored: tuple[Fit, Fit, InSample, Evidence] | None = None  # the latest

    def _too_many(self, q: int) -> ValueError:
        return ValueError(
            f"n_components={q} is more than a wide table allows: no more than the rank of X, and "
            f"one direction for every {settings.wide_rows_per_column} distinct rows."
        )

    @property
    def is_independent(self) -> bool:
        return self._units is None

    def design_effect(self, fit: Fit) -> float:
        return 1.0  # the weights have been divided by it

    def _ridge(self, target: Array, w: Array, stages: int = 1) -> Ridge | None:
        return fit_ridge(self._passes, target, w, self._base.n, self._units, stages)

    def _table(
        self, columns: Sequence[Array], ridges: Sequence[Ridge | None], related: Array
    ) -> Working:
        chosen = np.array(list(dict.fromkeys(np.concatenate(columns).tolist()))[: self._size], int)
        fitted = [ridge for ridge in ridges if ridge][: self._size // 2]
        return working_table(self._base, self._passes, chosen, fitted, related)

    def _moves(self, table: Working) -> InSample:
        return InSample(table.sample, self._families, not self.is_independent)

    def _noted(self, fit: Fit, table: Working) -> Fit:
        self._tables.setdefault(fit, table)
        return fit

    def _z_squared(self, fit: Fit) -> Array:
        return fit.z_squared[: len(self._tables[fit].chosen)]

    def _is_dense(self, fit: Fit) -> bool:
        sample, chosen, *_ = self._tables[fit]
        ridged = sample.X[:, len(chosen) :] @ fit.B[len(chosen) :]
        return bool((sample.w @ ridged**2).max() > settings.leading_share * sample.n)

    def honest_loss(self, fit: Fit) -> float:
        return fit.loss + fit.selection_penalty()

    def gain(self, incumbent: Fit, challenger: Fit) -> float:
        gain = gain_over(incumbent, challenger, lambda fit: self._tables[fit].sample)
        return gain + incumbent.selection_penalty() - challenger.selection_penalty()

    def _active(self, fit: Fit) -> Array:
        sizes = self._z_squared(fit)
        count = max(min(int((sizes > settings.active_score).sum()), 3 * self._size // 4), fit.q)
        return self._tables[fit].chosen[best(sizes + 1e-300, count)]

    def _carried(self, fit: Fit, table: Working, indices: Array) -> Fit:
        """The fit on another table, with the nearest indices there to these."""
        sample = table.sample
        matrix = sample.reading.matrix
        B = matrix @ (matrix.T @ gram(sample.X, indices, sample.w / sample.n))
        B += 1e-6 * np.eye(*B.shape)
        B, turn = sample.normalised(B)
        prior = Prior.flat(sample.reading.pools, *B.T.shape)
        return replace(fit, B=B, loo_shift=fit.turned_shift(turn), prior=prior)

    def _scores(self, fit: Fit, vectors: Array) -> tuple[Array, Array]:
        sizes = self._z_squared(fit)
        used = best(sizes - settings.used_score, len(sizes))
        return conditional_scores(self._passes, self._tables[fit], fit.B, used, vectors)

    def _leading(self) -> Array:
        """The features of y that a linear link reads."""
        T = (self._base.T * self._base.targets.emphasis).T
        return T if self._families[0].has_linear_planes else T[:1]

    def _opened(self) -> Fit:
        """A linear fit on the columns that go with y on their own."""
        T, w = self._leading(), self._base.w
        scores = np.square(self._passes.scores((clipped, unit_rows(T * w)))[0]).sum(axis=0)
        chosen = best(
            scores + 1e-9 * (self._passes.inverse_scale > 0), settings.new_columns + 2 * len(T)
        )
        ridges = [self._ridge(t, w, self._stages) for t in T]
        self._opening = self._table([chosen], ridges, np.zeros(len(scores), bool))
        return self._noted(self._moves(self._opening).first(), self._opening)

    def first(self) -> Fit:
        """The incumbent: one index and a linear link."""
        start = self._opened()
        fit, opening = self.settle(start), self._opening
        if self._is_dense(start) or self._is_dense(fit):
            # Sharpened ridge fits would hide the columns that stand out, so both are tried.
            self._stages = settings.ridge_stages
            rival = self.settle(self._opened())
            sparse, dense = (
                each.loss + each.selection_penalty(is_lenient=True) for each in (fit, rival)
            )
            if dense < sparse + settings.clear_gain:
                return rival
            self._opening, self._stages = opening, 1
        return fit

    def _working_indices(
        self, fit: Fit, z: Array, score: Array, weights: Array
    ) -> tuple[Array, Array]:
        """The (q, n) responses and weights of a Newton step's regressions."""
        if not fit.is_discriminant:
            weights = weights + 0.1 * weights.mean(axis=1, keepdims=True) + 1e-300
            return z.T + score / weights, weights
        # Where classes barely overlap, the likelihood's working index only repeats the fit.
        sample = self._tables[fit].sample
        cross = (z.T * sample.w) @ sample.T / sample.n
        return np.linalg.pinv(cross).T @ sample.T.T, np.ones(weights.shape)

    def _renewed(self, fit: Fit, is_needed: bool) -> Fit | None:
        """A Newton step's regression on all of X chooses a table, and the fit is refined there."""
        (sample, chosen, *_), link = self._tables[fit], fit.link
        terms = link.basis.at(z := fit.indices(sample))
        derivatives = link.family.derivatives(link.values(terms), sample.encoded(link.family))
        index = link.along_indices(terms, derivatives, np.ones(len(z)))
        score, weights = index.score, index.information
        scores, kinship = self._scores(fit, score * sample.w)
        stands_out = scores**2 / 2 > self._chance_gain
        if not is_needed and not np.delete(stands_out, chosen).any():
            return None
        fitted = sample.X[:, : len(chosen)] @ fit.B[: len(chosen)]
        targets, weights = self._working_indices(fit, z, score, weights)
        pairs = zip(targets - fitted.T, weights * sample.w, strict=True)
        ridges = [self._ridge(target, w, self._stages) for target, w in pairs]
        for a, ridge in enumerate(ridges):
            fitted[:, a] += ridge.held_out if ridge else 0
        beyond_chance = (np.sqrt(2 * self._chance_gain) + settings.related_margin) / sample.n**0.5
        active = self._active(fit)
        related = kinship > max(beyond_chance, settings.least_correlation)
        scores[active] = 0
        new = best(scores, settings.new_columns + min(int(stands_out.sum()), 2 * len(active)))
        kin = best(kinship * related, (settings.new_columns + len(active)) // 2)
        table = self._table([active, new[:3], kin, new], ridges, related)
        if table.sample.X.shape[1] < fit.q:
            return None
        start = self._carried(fit, table, fitted)
        return self._noted(self._moves(table).adopt(start, is_carried=False), table)

    def settle(self, fit: Fit) -> Fit:
        """Renew the table until no column outside it stands out, and no ridge fit gains."""
        if fit in self._settled or self.honest_loss(fit) > self._chance_gain:
            return fit
        is_needed = True
        for _ in range(settings.screening_rounds):
            renewed = self._renewed(fit, is_needed)
            if renewed is None or (gain := self.gain(fit, renewed)) < -settings.clear_gain:
                break
            fit = renewed
            is_needed = gain > settings.clear_gain and bool(self._tables[fit].ridges)
            if gain < 0:
                break
        self._settled.add(fit)
        return fit

    def _residual_ridges(self, fit: Fit, residuals: Array) -> list[Ridge | None]:
        """Where loadings are many and faint, so may be those of the spread."""
        return [
            self._ridge(each, self._tables[fit].sample.w)
            for each in residuals[1:2]
            if self._is_dense(fit)
        ]

    def _explore(self, fit: Fit) -> tuple[Fit, InSample, Evidence]:
        """The fit on a table of the columns that its residuals point to, and what they show."""
        (sample, _, ridges, related), link = self._tables[fit], fit.link
        z, active = fit.indices(sample), self._active(fit)
        if self.honest_loss(fit) > 0:  # its residuals would only add the luck of its columns to y
            order = np.argsort(-sample.targets.emphasis, kind="stable")
            residuals = sample.T.T[order]
            waves = oscillating_columns(self._passes, residuals[0] * sample.w, 1)
            active = np.append(active[: fit.q], waves)
        else:
            derivatives = link.family.derivatives(link(z), sample.encoded(link.family))
            residuals = link.family.residuals(derivatives)
        pulls = unit_rows(residuals[:2] * sample.w)
        linear = self._scores(fit, np.concatenate([pulls, pulls[0] * np.tanh(z.T / 2)]))[0]
        linear[active] = 0
        paired = paired_columns(self._passes, pulls, settings.explored_columns)
        more = self._residual_ridges(fit, residuals)
        columns = [active, paired, best(linear, settings.explored_columns // 2)]
        table = self._table(columns, [*ridges, *more], related)
        moves, start = self._moves(table), fit
        if table.sample.X.shape[1] > fit.q:
            start = self._noted(self._carried(fit, table, sample.X @ fit.B), table)
        else:
            moves = self._moves(self._tables[fit])
        # The test does not allow for the choice of columns: it calls for a search, and no more.
        pvalue, curvature, directions = moves.evidence(start)
        pvalue = max(pvalue, settings.level) if len(start.B) > fit.q else 1.0
        return start, moves, Evidence(pvalue, max(curvature, settings.level), directions)

    def _exploration(self, fit: Fit) -> tuple[Fit, InSample, Evidence]:
        if self._explored is None or self._explored[0] is not fit:
            self._explored = fit, *self._explore(fit)
        return self._explored[1:]

    def evidence(self, fit: Fit) -> Evidence:
        return self._exploration(fit)[2]

    def _challenger(self, incumbent: Fit, fit: Fit, table: Working) -> Fit:
        """A rough fit may lack some of its columns, so it is settled unless it is hopeless."""
        self._noted(fit, table)
        return self.settle(fit) if self.gain(incumbent, fit) > -self._chance_gain else fit

    def curve(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        start, moves, _ = self._exploration(fit)
        return self._challenger(fit, moves.curve(start, evidence, np.inf), self._tables[start])

    def extend(self, fit: Fit, evidence: Evidence, target: float) -> Fit:
        start, moves, _ = self._exploration(fit)
        if len(start.B) == fit.q:
            raise self._too_many(fit.q + 1)
        return self._challenger(fit, moves.extend(start, evidence, np.inf), self._tables[start])

    def extend_linear(self, fit: Fit) -> Fit:
        table = self._opening
        if table.sample.X.shape[1] <= fit.q:
            return fit
        start = self._carried(fit, table, self._tables[fit].sample.X @ fit.B)
        larger = self._moves(table).extend_linear(start)
        return fit if larger is start else self._challenger(fit, larger, table)

    def improve(self, fit: Fit, target: float) -> Fit:
        return fit

    def reduce(self, fit: Fit) -> Fit:
        return self._noted(self._moves(self._tables[fit]).reduce(fit), self._tables[fit])

    def rejects_independence(self, fit: Fit) -> bool:
        """Whether y depends on X at all."""
        base = self._base
        if self.honest_loss(fit) < -settings.clear_gain - 2 * self._chance_gain:
            return True
        T = base.T.T[base.targets.emphasis > 0.5][:3]
        return dependence_pvalue(self._passes, base, T, self._units, self._rng) <= settings.level

    def finish(self, fit: Fit) -> tuple[Fit, Sample]:
        """Try the other families, converge, and fit the link at the final B."""
        moves = self._moves(self._tables[fit])
        plain = moves.plain(fit) if fit.is_simple else None
        if plain and self._tables[fit].ridges:  # which should be fitted on y's own scale too
            plain = self.settle(self._noted(plain, self._tables[fit]))
            moves = self._moves(self._tables[plain])
        return moves.conclude(plain or moves.finish(fit)), moves.sample
