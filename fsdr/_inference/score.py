"""Tests that some columns say nothing more about y than the others do.

The main test is of their loadings. One unshrunk Newton step from the fit removes the prior's bias,
and a sandwich gives the variance, so for a linear link it is a GLM's robust Wald test. A smaller
share of the level looks for what the fit left out: its residuals against each column's own part,
and against a bounded square of that. All columns are tested in two passes over the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc, stdtr

from .._core.typing import Array
from .._data import Block, Dataset
from .._data.sandwich import ScoreSums
from .._model import IndexModel
from .._model.directions import refit_link
from .._model.families.base import Link
from .._model.families.least_squares import LeastSquares
from .._model.rows.reading import Reading
from .._model.solver import Quadratic, Tile
from .._model.terms.bumps import Basis
from .._model.terms.products import inverse_root, leverages, normal_sums, project

MAIN_SHARE = 0.85  # of the level
MOST_RESIDUALS = 3
# A sandwich that rests on few rows is pooled with the model's variance, worth this many degrees
# of freedom. Alone, it takes a rare flag with no events for proof of an effect.
MODEL_DF = 30


class Outcome(NamedTuple):
    statistic: float
    df: int
    pvalue: float


class _Rows(NamedTuple):
    """A block under the fit. Weights are the block's own times `factor`."""

    design: Array  # (n, rank): Z, less the curved part of its mean given the indices
    score: Array  # (q, n) in the indices
    information: Array  # (q, q, n)
    residuals: Array  # (r, n)
    own_parts: Array  # (n, 2 rank): each column less the others, and a bounded square of that
    factor: Array


@dataclass(frozen=True)
class _Tester:
    """All that a block needs. Directions are in the whitened coordinates Z."""

    reading: Reading
    B: Array  # of the model's columns
    axes: Array  # the same in Z
    link: Link
    contrasts: Array  # (rank, rank): unit rows that read each kept column's loading
    mean_coef: Any = None  # of the design's and the own parts' means given the indices

    def features(self, X: Array) -> Array:
        Z = project(X, None, self.reading.matrix)
        own = project(Z, None, self.contrasts.T)
        return np.concatenate([Z, own, 1 / (1 + own * own)], axis=1)

    def read(self, block: Block) -> _Rows:
        (X, columns, y, w, _), link, rank = self.reading(block), self.link, len(self.contrasts)
        z = columns.times(self.B)
        tile = Tile(link.basis.at(z), link.family.encode(y), w)
        index = link.along_indices(tile.terms, tile.derivatives(link), np.ones(len(w)))
        rest = self.features(X) - project(tile.terms, None, self.mean_coef)
        design = rest[:, :rank] + z @ self.axes.T
        residuals = link.family.residuals(tile.derivatives(link))[:MOST_RESIDUALS]
        return _Rows(design, *index, residuals, rest[:, rank:], w / block.w)

    def newton_sums(self, block: Block) -> tuple[Quadratic, Array, Array]:
        """The loss's expansion in all the loadings, and sums of the residuals and own parts."""
        rows = self.read(block)
        w, pairs = block.w * rows.factor, rows.information[np.tril_indices(len(rows.score))]
        quadratic = Quadratic(w.sum(), 0.0, *normal_sums(rows.design, rows.score, pairs, w))
        return quadratic, rows.residuals @ w, w @ rows.own_parts

    def spread_sums(
        self, root: Array, step: Array, means: tuple[Array, Array], block: Block
    ) -> tuple[Any, ...]:
        rows = self.read(block)
        (n, rank), q, w = rows.design.shape, len(rows.score), block.w * rows.factor
        trace = np.einsum("aan->n", rows.information)
        score = rows.score - np.einsum("abn,bn->an", rows.information, step @ rows.design.T)
        leverage = sum(
            rows.information[a, a] * leverages(rows.design, root[:, a * rank : (a + 1) * rank])
            for a in range(q)
        )
        counts = block.w**2 / block.variance_weights
        score /= np.sqrt(1 - np.minimum(w / counts * leverage, 0.9))
        residuals, own_parts = rows.residuals - means[0][:, None], rows.own_parts - means[1]
        main = (score * rows.factor).T[:, :, None] * rows.design[:, None]
        others = (residuals * rows.factor).T[:, :, None] * own_parts[:, None]
        v, scale = block.variance_weights * rows.factor**2, np.sqrt(trace)
        standard = np.sqrt((score * score).sum(axis=0)) * np.sign(score[-1]) / (scale + 1e-300)
        contrasted = rows.design @ self.contrasts.T * scale[:, None]
        return (
            ScoreSums.of(block, main.reshape(n, -1)),
            ScoreSums.of(block, others.reshape(n, -1), is_diagonal=True),
            _Moments.of(standard[None], contrasted, v, counts, w * trace**2),
            _Moments.of(residuals, own_parts, v, counts, w),
        )


@dataclass(frozen=True)
class _Moments:
    """What decides how far each sum of residuals times a feature is from normal."""

    of_residuals: Array  # (3, r): sums of the powers 0, 2 and 4
    of_features: Array  # (2, features): of the variances that the rows add, and of their squares
    of_products: Array  # (2, r, features): of the squares, and of the cubes
    variance_weight: float

    @classmethod
    def of(
        cls, residuals: Array, features: Array, v: Array, counts: Array, weights: Array
    ) -> "_Moments":
        """`v` multiplies the variance of each row, which stands for `counts` observations."""
        squares, sizes = residuals * residuals, features * features * v[:, None]
        powers = [
            np.full(len(squares), weights.sum()),
            squares @ weights,
            (squares * squares) @ weights,
        ]
        products = [squares @ sizes, (squares * residuals) @ (sizes * features)]
        of_features = [sizes.sum(axis=0), (1 / counts) @ (sizes * sizes)]
        return cls(np.array(powers), np.array(of_features), np.array(products), v.sum())

    def __add__(self, other: "_Moments") -> "_Moments":
        return _Moments(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def corrections(self) -> tuple[Array, Array, Array]:
        """For each sum: a factor on its sandwich variance, its degrees of freedom, its skewness."""
        total, second, fourth = self.of_residuals[:, :, None] + 1e-300
        rows = self.of_features[0] ** 2 / (self.of_features[1] + 1e-300) + 1e-300
        kurtosis = np.maximum(fourth / second * (total / second), 1.5)
        df = 2 * rows / (kurtosis - 1)
        model = second / total * self.of_features[0] / (self.of_products[0] + 1e-300)
        skewness = np.sqrt(np.maximum(kurtosis - 3, 0) / rows) * np.sign(self.of_products[1])
        return (df + MODEL_DF * model) / (df + MODEL_DF), (df + MODEL_DF) ** 2 / df, skewness


def _tempering(z: Array, skewness: Array) -> Array:
    """A factor that makes a z-score normal on its heavy side, were the sum a Poisson count."""
    excess = np.maximum(z * skewness, 1e-4)
    return np.sqrt(2 * ((1 + excess) * np.log1p(excess) - excess)) / excess


def _at_share(pvalue: float, share: float) -> float:
    """The p-value of a test that has this share of the level, by Sidak's rule."""
    return float(-np.expm1(np.log1p(-min(pvalue, 1 - 1e-16)) / share))


class ScoreTest:
    """Tests of groups of columns, under a model whose directions miss none of the subspace."""

    def __init__(
        self, data: Dataset, model: IndexModel, is_mean: bool, were_chosen: bool = False
    ) -> None:
        sample, B = model.sample, model.fit.B
        link = refit_link(sample, model.fit).link if sample.is_complete else model.link
        if model.n_components == 0:  # y's leading feature, on X itself
            B, link = 0 * B[:, :1], LeastSquares.of(sample.targets).start(Basis.linear(1))
            link.coef[0, 1] = 1
        reading, self.kept = sample.reading, sample.reading.whitening.kept
        contrasts = reading.whitening.matrix[self.kept]
        contrasts = contrasts / np.linalg.norm(contrasts, axis=1, keepdims=True)
        axes = reading.root.T @ (B[reading.layout.loadings] / reading.units)
        tester = _Tester(reading, B, axes, link, contrasts)
        terms = link.basis.at(sample.columns.times(B))
        mean_coef = link.basis.mean_coef(terms, tester.features(sample.X), sample.w)
        tester, (q, rank) = replace(tester, mean_coef=mean_coef), (B.shape[1], len(contrasts))
        width = len(link.basis) + 6 * rank
        quadratic, residuals, parts = data.sum(tester.newton_sums, width)
        hessian, n = quadratic.matrix, quadratic.n
        hessian.flat[:: len(hessian) + 1] += 1e-9 * hessian.max() + 1e-300
        root = inverse_root(hessian)
        step = (root @ quadratic.gradient.ravel() @ root).reshape(q, rank)
        means = residuals / n, parts / n
        main, others, *moments = data.sum(
            partial(tester.spread_sums, root, step, means), width + q * rank
        )

        is_row = data.design.unit_kind == "rows"
        # Only under the null of the central subspace is the model's variance the right one.
        is_plain = data.design.weight_kind == "counts" or not data.design.weights.are_given
        least = 0.0 if is_row and is_plain and not is_mean else 1.0
        units = data.design.n_units
        fitted = 1 if is_row else units / max(units - 1 - q * rank, units / 2)
        self._most_df = max(units - 1 - q * rank, 2) if is_row else units - 1

        turned = (root.reshape(-1, rank) @ contrasts.T).reshape(q * rank, -1)
        inverse = root.T @ turned
        self._model = turned.T @ turned
        covariance = inverse.T @ main.covariance() @ inverse * fitted
        np.fill_diagonal(covariance, np.abs(covariance.diagonal()) + 1e-300)  # despite rounding
        estimate = (axes.T + step) @ contrasts.T
        factor, self._df, skewness = (each[0] for each in moments[0].corrections())
        scale = np.tile(np.sqrt(np.maximum(factor, least)), q)
        covariance *= scale * scale[:, None]
        if link.family.has_known_dispersion or were_chosen:
            # Rows near separation have small residuals only because the fit has used them, and
            # among very many columns some have a small sandwich by luck.
            per_weight = moments[1].variance_weight / n
            scale = np.sqrt(
                np.maximum(per_weight * self._model.diagonal() / covariance.diagonal(), 1)
            )
            covariance *= scale * scale[:, None]
        z = estimate / np.sqrt(covariance.diagonal()).reshape(q, rank)
        size = np.linalg.norm(z, axis=0)
        scale = np.tile(
            1 / _tempering(size, skewness * np.sign(z[-1]) if q == 1 else np.abs(skewness)), q
        )
        self._estimate, self._covariance = estimate.ravel(), covariance * scale * scale[:, None]
        if not is_row:
            self._df = np.minimum(
                self._df, main.effective_units(inverse).reshape(q, rank).mean(axis=0)
            )

        factor, df, skewness = moments[1].corrections()
        variance = others.null_variances().reshape(df.shape) * np.maximum(factor, least)
        z = others.total.reshape(df.shape) / np.sqrt(variance * fitted + 1e-300)
        z *= _tempering(z, skewness)
        self._side_pvalues = 2 * stdtr(np.minimum(df, n + 30), -np.abs(z)).reshape(-1, rank)
        self._q, self.n_components = q, model.n_components

    def _entries(self, columns: Sequence[int]) -> tuple[Array, Array]:
        own = np.flatnonzero(np.isin(self.kept, columns))
        return own, (own + len(self.kept) * np.arange(self._q)[:, None]).ravel()

    def drop(self, columns: Sequence[int]) -> None:
        """Take these columns' loadings to be zero in all later tests."""
        entries = self._entries(columns)[1]
        slopes = np.linalg.solve(self._model[np.ix_(entries, entries)], self._model[entries]).T
        self._estimate = self._estimate - slopes @ self._estimate[entries]
        self._model = self._model - slopes @ self._model[entries]
        covariance = self._covariance - slopes @ self._covariance[entries]
        self._covariance = covariance - covariance[:, entries] @ slopes.T

    def __call__(self, columns: Sequence[int]) -> Outcome:
        """Test `columns`, given all the others that have not been dropped."""
        own, entries = self._entries(columns)
        if not len(own):
            return Outcome(0.0, 0, 1.0)
        covariance = self._covariance[np.ix_(entries, entries)]
        scale = 1 / np.sqrt(np.abs(covariance.diagonal()) + 1e-300)
        values, vectors = np.linalg.eigh(covariance * scale * scale[:, None])
        distinct = values > 1e-9
        parts = (self._estimate[entries] * scale) @ vectors[:, distinct]
        statistic, df = float(parts**2 @ (1 / values[distinct])), int(distinct.sum())
        # Hotelling's law allows for the noise in the variance.
        spare = min(self._df[own].mean(), self._most_df)
        main = (
            fdtrc(df, spare - df + 1, statistic / df * (1 - (df - 1) / spare))
            if 0 < df < spare + 1
            else 1.0
        )
        side = self._side_pvalues[:, own]
        pvalue = min(
            _at_share(main, MAIN_SHARE), _at_share(side.min(), (1 - MAIN_SHARE) / side.size)
        )
        return Outcome(statistic, df, pvalue)
