"""Find a given number of directions on the sample: start, refine by least squares, then polish."""

from functools import cached_property

import numpy as np

from ..._backend import kernels
from ..._typing import Array
from ._models import LeastSquares, LocationScale, LogLinear, Model
from ._newton import Fit, Schedule, conditional_mean, orthonormal, refine
from ._response import Response
from ._sample import Sample
from ._shrinkage import LoadingPrior
from ._smoother import O, Basis
from ._starts import gradient_start, pair_start, peak_start

# A direction whose sampling error may be a larger angle than this is searched for again.
DOUBTFUL_ANGLE = 0.12
# Location and scale describe y only if no one value holds more of its weight than this.
LARGEST_TIE = 0.1


def _leading(matrix: Array, count: int) -> Array:
    return np.linalg.eigh(matrix)[1][:, : -count - 1 : -1]


class Search:
    """The searches for every dimension on one sample, which share their starts."""

    def __init__(self, sample: Sample, response: Response) -> None:
        self.sample, self.response = sample, response
        self.T = response.features(sample.y)
        self.log = {}

    def _start_matrices(self, T: Array, known: Array) -> list[Array]:
        Z, w, (rank, q) = self.sample.Z, self.sample.w, known.shape
        guess = np.eye(rank) + rank * known @ known.T
        return [
            pair_start(Z, T * self.response.emphasis, w),
            gradient_start(Z, T, w, guess, **O.get("g", {})),
            peak_start(Z, T[:, 0], w, **O.get("k", {})),
        ]

    @cached_property
    def _first_matrices(self) -> list[Array]:
        return self._start_matrices(self.T, np.empty((self.sample.Z.shape[1], 0)))

    def _completions(self, known: Array, count: int) -> list[Array]:
        """Starts that add `count` directions, found in what the known ones leave of y."""
        z, w = self.sample.Z @ known, self.sample.w
        basis = Basis(z, self.sample.n, 1.0)
        F, gram = basis.at(z).values, kernels().gram
        left = self.T - F @ conditional_mean(basis, gram(F, F, w), gram(F, self.T, w))
        others = np.linalg.qr(known, mode="complete")[0][:, known.shape[1] :]
        return [
            np.column_stack([known, others @ _leading(others.T @ matrix @ others, count)])
            for matrix in self._start_matrices(left, known)
        ]

    def _least_squares(self, B: Array, schedule: Schedule) -> Fit:
        prior = self.prior(B.shape[1]) if O.get("s1") else None
        return refine(self.sample, LeastSquares(self.response, learns=False), B, schedule, prior)

    def _race(self, starts: list[Array]) -> Fit:
        """Give every start a few steps, and the best one the rest."""
        fits = [self._least_squares(B, Schedule(1, O.get("r0", 4), 0.5)) for B in starts]
        best = min(fits, key=lambda fit: fit.loss)
        self.log.setdefault("wins", []).append(fits.index(best))
        return self._least_squares(best.B, Schedule(1, 10, 0.5))

    def rough(self, q: int) -> Fit:
        """The best least-squares fit that the starts lead to."""
        best = self._race([_leading(matrix, q) for matrix in self._first_matrices])
        for _ in range(q - 1):
            B, angles = best.principal_axes()
            sure = max(1, np.count_nonzero(angles < O.get("doubt", DOUBTFUL_ANGLE)))
            if sure == q or q == len(B):
                break
            rival = self._race(self._completions(B[:, :sure], q - sure))
            gain = best.loss - rival.loss
            best = rival if gain > 0 else best
            if gain < len(B):
                break
        return best

    def prior(self, q: int, sweeps: int = 1) -> LoadingPrior:
        whitening = self.sample.whitening
        return LoadingPrior((whitening.matrix * whitening.scale[:, None])[whitening.kept], q, sweeps)

    def polish(self, model: Model, fit: Fit) -> Fit:
        """Refine under a fuller model. Halfway, lay out the bumps again for where B has gone."""
        for schedule in (Schedule(3, O["r2"], O["t3"]), Schedule(3, O["r3"], O["t3"])):
            B, angles = fit.principal_axes()
            stretch = np.maximum(angles[0] / angles, 0.15) ** (2 * O["aniso"])
            fit = refine(self.sample, model, B, schedule, self.prior(B.shape[1]) if O["shrink"] else None, stretch)
        return fit

    def finish(self, rough: Fit) -> Fit:
        """Polish under the working model that suits y."""
        sample, response = self.sample, self.response
        if len(response.ranks) > 1:
            return self.polish(LeastSquares(response, learns=True), rough)
        fits = []
        self.log["rough"] = rough
        self.log["fits"] = fits
        if response.is_mean or (response.ranks and response.ranks[0].shares.max() < LARGEST_TIE):
            fits.append(self.polish(LocationScale(response), rough))
            if response.is_mean or (not O["both"] and fits[0].loss < O.get("mis", 1) * rough.loss):
                return fits[0]
        model = LogLinear(response, sample.Z @ rough.B, sample.y, sample.w)
        fits.append(self.polish(model, rough))
        return min(fits, key=lambda fit: fit.loss)

    def fit(self, q: int) -> Fit:
        return self.finish(self.rough(q))
