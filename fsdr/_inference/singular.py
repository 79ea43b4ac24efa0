"""How the span of a matrix's leading singular vectors moves with the matrix."""

from typing import Any, NamedTuple

import numpy as np

from .._core.checks import check_count
from .._core.typing import Array
from .._data import InputMatrix
from .._estimators.candidate import NEGLIGIBLE


class Perturbation(NamedTuple):
    """Outside their span, du_a = P dM r_a + Q dM' u_a for P, Q = factors(a)."""

    left: Array  # the u_a as columns
    right: Array  # the r_a as columns
    values: Array  # all the singular values
    left_rest: Array
    right_rest: Array

    @classmethod
    def of(cls, matrix: Array, q: int) -> "Perturbation":
        U, values, Rt = np.linalg.svd(matrix, full_matrices=len(matrix) > matrix.shape[1])
        values = np.append(values, np.zeros(len(U) + 1 - len(values)))
        if values[q - 1] - values[q] <= NEGLIGIBLE * values[0]:
            raise ValueError(
                f"The matrix does not determine {q} direction(s): its singular values {q} and "
                f"{q + 1} are equal. Lower n_components."
            )
        return cls(U[:, :q], Rt[:q].T, values[:-1], U[:, q:], Rt[q:].T)

    def factors(self, a: int) -> tuple[Array, Array]:
        """Bura and Pfeiffer's 1 / d_a if the matrix has rank q, and otherwise the gaps."""
        own, others = self.values[a], self.values[self.left.shape[1] :]
        ratios, paired = others / own, self.right_rest.shape[1]
        scaled = self.left_rest / (own * (1 - ratios**2))
        return scaled @ self.left_rest.T, (scaled * ratios)[:, :paired] @ self.right_rest.T


def _finite_matrix(values: Any, argument: str) -> Array:
    table = InputMatrix(values, argument)
    return table.finite_rows(0, table.length)


def singular_vector_covariance(matrix: Any, covariance: Any, n_components: int) -> Array:
    """The asymptotic covariance of the leading left singular vectors of a random matrix.

    It covers their movement out of their own span, which is all that a subspace can show. A
    rotation within the span is not described, so use it only for contrasts c with c'U = 0.

    Parameters
    ----------
    matrix : array-like of shape (p, m)
        An asymptotically normal estimate M.
    covariance : array-like of shape (p m, p m)
        The covariance V of vec(M), which stacks the columns. The result has the same scaling in n.
    n_components : int
        The number q of singular vectors.

    Returns
    -------
    ndarray of shape (p q, p q)
        The covariance of vec(U), for U the first q columns of ``numpy.linalg.svd(matrix)[0]``.
        Where M = U D R' has rank q it is (D^-1 R' x Q) V (R D^-1 x Q), with Q = I - U U'.
        Otherwise the gaps to the remaining singular values take the place of D.

    References
    ----------
    Bura and Pfeiffer (2008), On the distribution of the left singular vectors of a random matrix
    and its applications, Statistics and Probability Letters 78, 2275-2280.

    Examples
    --------
    >>> import fsdr, numpy as np
    >>> fsdr.singular_vector_covariance(np.diag([2.0, 0.0]), np.eye(4), 1).diagonal().tolist()
    [0.0, 0.25]
    """
    M, V = _finite_matrix(matrix, "matrix"), _finite_matrix(covariance, "covariance")
    if V.shape != (M.size, M.size):
        raise ValueError(
            f"covariance must have shape {(M.size, M.size)}, a row and a column for each entry of "
            f"matrix; got {V.shape}."
        )
    check_count("n_components", n_components, high=min(M.shape))
    moves, rows = Perturbation.of(M, n_components), []
    for a, (u, r) in enumerate(zip(moves.left.T, moves.right.T, strict=True)):
        through_right, through_left = moves.factors(a)
        rows.append(np.kron(r, through_right) + np.kron(through_left, u))
    jacobian = np.vstack(rows)
    return jacobian @ V @ jacobian.T
