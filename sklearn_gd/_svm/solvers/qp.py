"""Solve a subproblem as a quadratic program, by cvxopt's interior-point method.

Andersen, Dahl, Liu and Vandenberghe, "Interior-Point Methods for Large-Scale Cone
Programming" (2011). An iteration costs the cube of the number of variables, so
`smo.decomposition` passes a large problem one working set at a time.
"""

from typing import Any

import numpy as np

from ..._base.types import Array
from ..kernels.interface import KernelMatrix, is_semidefinite
from ..problem.dual import Dual
from ..problem.optimality import HARD_MARGIN_MESSAGE
from .interface import ProblemMonitor
from .smo.subproblem import as_block
from .status import SolverBreakdownError

# cvxopt's own default. A well-posed subproblem takes a few dozen at most.
MAX_CVXOPT_ITERATIONS = 100
# Tight enough to decide whether each variable is at a bound.
CVXOPT_TOLERANCES = {"abstol": 1e-30, "reltol": 1e-10, "feastol": 1e-8}
# A larger residual of the constraints means failure, and not just rounding.
MAX_INFEASIBILITY = 1e-4
# The unit of the multipliers is the width of the box, but at most this multiple of a
# typical step, gap / K[i, i], as the box may be infinite.
MAX_UNIT_STEPS = 1e3


def solve_by_cvxopt(
    subproblem: Dual, kernel: KernelMatrix, tol: float, monitor: ProblemMonitor
) -> None:
    """Solve, and put each variable whose bound is active exactly on that bound."""
    K = as_block(kernel.compute_block(subproblem.rows)).matrix[:, : len(subproblem)]
    try:
        coef = _run_interior_point(subproblem, K, monitor)
    except ArithmeticError as error:
        if subproblem.is_hard_margin:
            raise SolverBreakdownError(HARD_MARGIN_MESSAGE) from error
        raise SolverBreakdownError(
            f"solver='qp' failed numerically in cvxopt ({error}), on kernel values of "
            f"up to {abs(K).max():.1e}. Scale the features, lower gamma or degree, or "
            "use solver='auto'."
        ) from error
    coef = subproblem.make_feasible(coef, subproblem.sum_by_problem(subproblem.coef))
    change, gradient = coef - subproblem.coef, subproblem.gradient
    product = K @ change
    # Near the optimum, cvxopt's solution can be worse than the initial multipliers.
    gain = change @ (gradient - gradient.mean() - product / 2)
    if gain > 0 or not subproblem.coef.any():
        subproblem.coef[:] = coef
        subproblem.gradient -= product


def _run_interior_point(problem: Dual, K: Array, monitor: ProblemMonitor) -> Array:
    """Return cvxopt's multipliers, snapped to their active bounds.

    The unknown x is their change, so that cvxopt's relative tolerance applies to the
    remaining gain in the objective.
    """
    try:
        # cvxopt is under the GPL, so it is imported only on request.
        from cvxopt import matrix, misc, solvers, spmatrix
    except ImportError as error:
        raise ImportError(
            f"solver='qp' needs cvxopt ({error}), which is not installed on platforms "
            "where it has no wheel. Build it with `pip install cvxopt`, or use "
            "solver='auto'."
        ) from error

    n, max_up, min_low = len(problem), *problem.compute_gradient_bounds()[:, 0]
    if not is_semidefinite(K):
        raise ValueError(
            "solver='qp' needs a positive semidefinite kernel, but the kernel matrix "
            "has a negative eigenvalue (as is usual for kernel='sigmoid'). "
            "Use solver='smo'."
        )
    # In these units x and the gradient are near 1, as cvxopt's initial point is.
    gradient_unit = max_up - min_low
    max_unit = MAX_UNIT_STEPS * gradient_unit / max(K.trace() / n, 1e-300)
    coef_unit = min((problem.upper - problem.lower).max(), max_unit)
    # The constraints are sign * x[variable] <= h, one for each finite bound.
    bounds = np.concatenate([problem.upper, problem.lower])
    (finite,) = np.isfinite(bounds).nonzero()
    bounds, variables = bounds[finite], finite % n
    signs = np.where(finite < n, 1.0, -1.0)

    P = matrix(coef_unit / gradient_unit * K)
    G = spmatrix(signs, range(len(signs)), variables.tolist(), (len(signs), n))
    A = matrix(np.ones((1, n)))
    cholesky = misc.kkt_chol2(G, {"l": len(signs), "q": [], "s": []}, A)

    def factorize_kkt_matrix(scaling: Any) -> Any:
        """Run cvxopt's default factorization, after a check for cancellation."""
        monitor.context.workers.raise_if_cancelled()
        return cholesky(scaling, P)

    max_iter = monitor.limit_steps(MAX_CVXOPT_ITERATIONS)
    try:
        result = solvers.qp(
            P=P,
            q=matrix(((max_up + min_low) / 2 - problem.gradient) / gradient_unit),
            G=G,
            h=matrix(signs * (bounds - problem.coef[variables]) / coef_unit),
            A=A,
            b=matrix(0.0),
            kktsolver=factorize_kkt_matrix,
            options={"show_progress": False, "maxiters": max_iter, **CVXOPT_TOLERANCES},
        )
    except ValueError as error:  # cvxopt raises it if its first KKT matrix is singular.
        raise ArithmeticError(error) from error
    monitor.n_steps += max(result["iterations"], 1)
    # The status is "unknown" both at the limit of precision and after a failure.
    status, infeasibility = result["status"], result["primal infeasibility"]
    has_failed = status != "optimal" and not infeasibility < MAX_INFEASIBILITY
    if has_failed and not monitor.should_stop:
        raise ArithmeticError(
            f"status {status!r} with primal infeasibility {infeasibility:.1e}; "
            f"expected less than {MAX_INFEASIBILITY}"
        )

    # Complementary slackness: of a constraint's slack and its multiplier, one is zero.
    x, slack, multiplier = (np.array(result[name]).ravel() for name in "xsz")
    is_active = slack < multiplier * abs(x).max()
    coef = problem.coef + coef_unit * x
    coef[variables[is_active]] = bounds[is_active]
    return coef
