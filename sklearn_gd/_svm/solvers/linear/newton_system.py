"""The linear system of a Newton step in (w, b).

Its matrix is the identity on w, plus the free rows' outer products times their
penalties. With few features it is factorized; with many it is never formed.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils import gen_batches
from sklearn.utils.extmath import safe_sqr

from ...._base.types import Array
from ...kernels.linear import LinearKernel
from ...problem.dual import Dual

# With more features, the matrix would take too long to factorize in every step.
MAX_FACTORIZED_FEATURES = 2000
# The diagonal is increased by this fraction, as columns of X may be collinear.
DIAGONAL_DAMPING = 1e-13
# The relative residual of conjugate gradients while the free set still changes.
LOOSE_CG_TOL = 1e-2
# The same once it has stopped changing, when the step decides the round's accuracy.
FINAL_CG_TOL = 1e-6
# It only ends a solve that rounding keeps from converging.
MAX_CG_ITERATIONS = 2000
# The preconditioner converts this many rows to float64 at a time, to bound its memory.
PRECONDITIONER_BATCH_ROWS = 1024


class NewtonSystem(ABC):
    """The systems of one round, which differ in the set of free variables."""

    def __init__(self, kernel: LinearKernel, problem: Dual, penalties: Array) -> None:
        self._kernel, self._rows, self._penalties = kernel, problem.rows, penalties
        self._n_features = kernel.X.shape[1]
        self._n_unknowns = self._n_features + problem.has_intercept
        # With no free variable, b would have no curvature.
        self._fallback_curvature = float(penalties.max(initial=0)) or 1.0

    @abstractmethod
    def solve_step(
        self, is_free: Array, rhs: Array, must_be_exact: bool
    ) -> tuple[Array, bool]:
        """Return the step in w and then b, and whether it is exact."""


class CholeskySystem(NewtonSystem):
    """A Cholesky factorization, of a matrix that is updated incrementally."""

    def __init__(self, kernel: LinearKernel, problem: Dual, penalties: Array) -> None:
        super().__init__(kernel, problem, penalties)
        self._was_free = np.zeros(len(problem), bool)
        # The trace of each row's term, and of all terms added or removed by updates.
        self._traces = penalties * (1 + kernel.diagonal[problem.rows])
        self._updated_trace = np.inf

    def solve_step(
        self, is_free: Array, rhs: Array, must_be_exact: bool
    ) -> tuple[Array, bool]:
        self._update_scatter(is_free)
        hessian, unknowns = self._scatter.copy(), slice(self._n_unknowns)
        diagonal = hessian.ravel()[:: len(rhs) + 1]
        diagonal[:-1] += 1
        diagonal[-1] = diagonal[-1] or self._fallback_curvature
        diagonal *= 1 + DIAGONAL_DAMPING
        # If the factorization fails, LAPACK returns `rhs`: the steepest descent.
        step = np.zeros(len(rhs))
        _, step[unknowns], error_code = dposv(
            hessian[unknowns, unknowns].T, rhs[unknowns], lower=True
        )
        return step, not error_code

    def _update_scatter(self, is_free: Array) -> None:
        """Add and remove the changed rows, or recompute before errors accumulate."""
        (changed,) = (is_free != self._was_free).nonzero()
        self._updated_trace += self._traces[changed].sum()
        if self._updated_trace >= self._traces @ is_free:
            self._scatter = self._compute_scatter(is_free.nonzero()[0])
            self._updated_trace = 0.0
        else:
            if len(added := changed[is_free[changed]]):
                self._scatter += self._compute_scatter(added)
            if len(removed := changed[~is_free[changed]]):
                self._scatter -= self._compute_scatter(removed)
        self._was_free = is_free

    def _compute_scatter(self, variables: Array) -> Array:
        return self._kernel.backend.compute_scatter_matrix(
            self._rows[variables], self._penalties[variables]
        )


class NuSystem(CholeskySystem):
    """The system in (w, b, level) of a nu problem.

    It is solved for an intercept per sign, b - level and b + level, so that a sign with
    no free variable leaves a zero on the diagonal rather than two equal columns.
    """

    def __init__(self, kernel: LinearKernel, problem: Dual, penalties: Array) -> None:
        super().__init__(kernel, problem, penalties)
        self._sign_masks = problem.upper > 0, problem.lower < 0

    def solve_step(
        self, is_free: Array, rhs: Array, must_be_exact: bool
    ) -> tuple[Array, bool]:
        self._update_scatter(is_free)
        d, hessian = self._n_features, np.zeros((len(rhs), len(rhs)))
        hessian[:d, :d] = self._scatter[:d, :d] + np.eye(d)
        for index, has_sign in enumerate(self._sign_masks, d):
            is_included = is_free & has_sign
            rows, penalties = self._rows[is_included], self._penalties[is_included]
            if len(rows):
                hessian[:d, index] = self._kernel.backend.sum_rows(rows, penalties)
            hessian[index, index] = penalties.sum() or self._fallback_curvature
        hessian.ravel()[:: len(rhs) + 1] *= 1 + DIAGONAL_DAMPING
        # It maps the two intercepts to (b, level).
        transform = np.array([[0.5, 0.5], [-0.5, 0.5]])
        rhs = np.append(rhs[:d], transform.T @ rhs[d:])
        _, step, error_code = dposv(hessian.T, rhs, lower=True)
        return np.append(step[:d], transform @ step[d:]), not error_code


class ConjugateGradientSystem(NewtonSystem):
    """Conjugate gradients, with a diagonal preconditioner for the features' scales."""

    def solve_step(
        self, is_free: Array, rhs: Array, must_be_exact: bool
    ) -> tuple[Array, bool]:
        backend, d = self._kernel.backend, self._n_features
        rows, penalties = self._rows[is_free], self._penalties[is_free]
        diagonal = np.append(np.ones(d), penalties.sum() or self._fallback_curvature)
        batches = gen_batches(len(rows), PRECONDITIONER_BATCH_ROWS) if len(rows) else ()
        for batch in batches:
            X = self._kernel.X[rows[batch]].astype(np.float64)
            diagonal[:d] += penalties[batch] @ safe_sqr(X, copy=False)
        # Without an intercept, a scale of zero keeps b fixed.
        b_curvature = diagonal[d] if self._n_unknowns > d else np.inf
        scales = np.append(diagonal[:d], b_curvature) ** -0.5

        def multiply_hessian(scaled_step: Array) -> Array:
            backend.workers.raise_if_cancelled()
            step = scales * scaled_step
            row_weights = penalties * (backend.multiply_rows(rows, step[:d]) + step[d])
            b_product = row_weights.sum() if len(rows) else diagonal[d] * step[d]
            w_product = step[:d] + backend.sum_rows(rows, row_weights)
            return scales * np.append(w_product, b_product)

        hessian = LinearOperator((d + 1, d + 1), multiply_hessian, dtype=np.float64)
        rtol = FINAL_CG_TOL if must_be_exact else LOOSE_CG_TOL
        scaled_step, _ = cg(hessian, scales * rhs, rtol=rtol, maxiter=MAX_CG_ITERATIONS)
        return scales * scaled_step, must_be_exact
