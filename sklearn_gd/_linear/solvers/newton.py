"""Proximal Newton steps, which verify and refine a fit with L1 or `positive`.

A small gradient does not prove optimality there: along nearly collinear columns, or
with a tiny penalty, the cost can still decrease substantially. A duality gap or a
Newton step detects that. See Lee, Sun and Saunders, "Proximal Newton-type methods for
minimizing composite functions" (2014).
"""

import math
from collections.abc import Iterator

import numpy as np

from ..._base.types import Array
from ..._optim import active_set
from ..._optim.active_set import QuadraticSolution
from ..._optim.monitor import ConvergenceMonitor, EvaluatedPoint
from ..._optim.status import Status
from ..data.dataset import Dataset, RFactor
from ..preconditioning.factor import factorize_data
from ..preconditioning.preconditioner import choose_block
from ..preconditioning.problem import LinearProblem
from .working_set import MIN_ENTERING_LIMIT, compute_kkt_violations, select_largest

# The limit on the entries of a step's matrix, which bounds the memory.
_MAX_NEWTON_ENTRIES = 3000**2
# The Python overhead of a gradient step, in multiply-adds of a factorization.
_STEP_OVERHEAD_COST = 1e6
# The cost of a gradient step for each entry of the data, in the same unit.
_STEP_COST_PER_ENTRY = 50
# Newton's method takes over once the gradient steps have cost this number of its own.
_NEWTON_SWITCH_RATIO = 300
# A fit passes if its cost exceeds the minimum by at most this fraction.
_MAX_RELATIVE_GAP = 1e-7
# The limit on the duality gap, a looser bound, if a Newton step is too large to take.
_MAX_UNVERIFIED_GAP = 1e-3
# A predicted decrease below this fraction of the cost is rounding error.
_MIN_RELATIVE_DECREASE = 1e-12
# Stochastic steps on a robust loss may end a hundredth above the minimum cost.
_MAX_STOCHASTIC_DISTANCE = 0.1
# A step must achieve this fraction of its predicted decrease.
_ARMIJO_FRACTION = 0.1
# A step below 1e-9 of the Newton step makes no useful progress.
_MAX_STEP_HALVINGS = 30
# A feature enters the active set only a few times, so this limit only ends cycling.
_ACTIVE_SET_STEPS_PER_FEATURE = 20
# The steps allowed in addition, for problems with very few features.
_BASE_ACTIVE_SET_STEPS = 100


def _select_features(problem: LinearProblem, current: EvaluatedPoint) -> Array:
    """Return the active features, and the inactive ones closest to entering.

    The KKT violators alone are not enough, as rounding error can hide a violation.
    """
    coef, columns = current.point[1:], problem.columns
    gradient = columns.center_gradient(current.gradient)
    n_active = int(np.count_nonzero(coef))
    violations = compute_kkt_violations(
        problem.objective.penalty, columns, coef, gradient
    )
    return select_largest(violations, n_active + max(n_active // 2, MIN_ENTERING_LIMIT))


def _estimate_step_cost(problem: LinearProblem, n_features: int) -> float:
    """Estimate a Newton step's cost in gradient steps, or infinity if too large."""
    data = problem.objective.data
    height = min(data.n_rows, n_features)
    if problem.objective.penalty.l2:
        height = n_features
    if height * n_features > _MAX_NEWTON_ENTRIES:
        return math.inf
    work = float(height**2 * n_features)
    # Add the cost of the Gram matrix.
    if not (isinstance(data, RFactor) or data.is_wide):
        work += (data.n_entries * n_features / data.n_features) ** 2 / data.n_rows
    return 1 + work / (_STEP_COST_PER_ENTRY * data.n_entries + _STEP_OVERHEAD_COST)


def should_switch_to_newton(
    problem: LinearProblem, monitor: ConvergenceMonitor
) -> bool:
    """Return True if the gradient steps so far justify switching to Newton steps."""
    n_steps = len(monitor.costs)
    if n_steps < _NEWTON_SWITCH_RATIO:
        return False
    n_features = len(_select_features(problem, monitor.last_step))
    return n_steps >= _NEWTON_SWITCH_RATIO * _estimate_step_cost(problem, n_features)


def _solve_quadratic_model(
    problem: LinearProblem, current: EvaluatedPoint, features: Array
) -> QuadraticSolution:
    """Minimize the cost's quadratic model over `features` and the intercept."""
    objective, penalty = problem.objective, problem.objective.penalty
    typical_curvature = problem.derivative_scale / problem.residual_scale
    data, curvature = objective.build_quadratic_model(current.point, typical_curvature)
    rows = math.sqrt(curvature) * _compute_r_factor(
        data.select_columns(features), penalty.min_l2
    )
    ones, matrix = rows[:, 0], rows[:, 1:-1]
    mean = ones @ matrix / curvature
    matrix = matrix - np.outer(ones, mean)
    l1, l2 = penalty.get_strengths(features)
    if penalty.l2:
        matrix = np.vstack([matrix, np.diag(np.sqrt(l2))])

    coef, intercept_derivative = current.point[1 + features], current.gradient[0]
    model = active_set.L1Quadratic(
        matrix,
        current.gradient[1 + features] - intercept_derivative * mean,
        coef,
        l1,
        penalty.positive,
        problem.columns.rank_tolerance[features] * math.sqrt(curvature) * (l2 == 0),
        _compute_typical_derivative(problem, current) / math.sqrt(curvature),
    )
    max_steps = _BASE_ACTIVE_SET_STEPS + _ACTIVE_SET_STEPS_PER_FEATURE * len(features)
    solution = active_set.solve_l1_quadratic(model, max_steps)
    point = current.point.copy()
    point[1 + features] = solution.point
    point[0] -= intercept_derivative / curvature + mean @ (solution.point - coef)
    decrease = solution.decrease + intercept_derivative**2 / curvature / 2
    return QuadraticSolution(point, decrease, solution.is_exact)


def take_block_step(problem: LinearProblem, current: EvaluatedPoint) -> EvaluatedPoint:
    """Take a Newton step on the few features that are most likely to be collinear."""
    features = _get_collinear_candidates(problem)
    if not len(features):
        return current
    # For squared error the model equals the cost, and resolves decreases that rounding
    # would hide in a difference of costs.
    proposal = _solve_quadratic_model(problem, current, features)
    return (
        problem.objective.evaluate(proposal.point) if proposal.decrease > 0 else current
    )


def is_gap_closed(problem: LinearProblem, current: EvaluatedPoint, tol: float) -> bool:
    gap = problem.objective.compute_duality_gap(
        current, problem.columns.center_gradient(current.gradient)
    )
    cost = _compute_reducible_cost(problem, current)
    return gap <= max(_MAX_RELATIVE_GAP, tol**2) * cost


def estimate_remaining_distance(
    problem: LinearProblem, current: EvaluatedPoint, tol: float
) -> float | None:
    """Return sqrt(achievable decrease / cost), or zero if that is negligible.

    Return None if the problem is too large to decide, and a step on the features most
    likely to be collinear gains nothing.
    """
    objective, cost = problem.objective, _compute_reducible_cost(problem, current)
    # The duality gap assumes that the unpenalized coefficients are optimal.
    is_closed, penalty = is_gap_closed(problem, current, tol), objective.penalty
    features = penalty.unpenalized if is_closed else _select_features(problem, current)
    if not (cost and len(features)):
        return 0.0
    is_affordable = _estimate_step_cost(problem, len(features)) < math.inf
    if not is_affordable:
        features = _get_collinear_candidates(problem)
    if len(features):
        proposal = _solve_quadratic_model(problem, current, features)
        distance = _convert_to_distance(problem, current, proposal)
        if distance**2 > _MAX_RELATIVE_GAP:
            return distance
    if is_affordable:
        return 0.0
    # The remaining gradient of those features is rounding error, and would dominate the
    # gap.
    gradient = problem.columns.center_gradient(current.gradient)
    subgradient = penalty.compute_min_subgradient(current.point[1:], gradient)
    gradient[features] -= subgradient[features]
    gap = objective.compute_duality_gap(current, gradient)
    is_gap_tight = objective.loss.is_squared_error and penalty.l1
    return (
        math.sqrt(gap / cost)
        if is_gap_tight and gap > _MAX_UNVERIFIED_GAP * cost
        else None
    )


def verify_solution(problem: LinearProblem, monitor: ConvergenceMonitor) -> Status:
    """Revise the distance of the last step, if a Newton step can determine it."""
    tolerance = max(monitor.tol, monitor.resolution)
    distance = estimate_remaining_distance(problem, monitor.last_step, tolerance)
    if distance is None or (distance <= tolerance and monitor.is_converged):
        return monitor.status
    return monitor.revise_distance(distance)


def verify_stochastic_solution(
    problem: LinearProblem, monitor: ConvergenceMonitor
) -> Status:
    """Reject convergence if a step from `problem.start` lowers the cost notably."""
    current = problem.objective.evaluate(problem.start)
    features = _select_features(problem, current)
    cost = _compute_reducible_cost(problem, current)
    if not cost or _estimate_step_cost(problem, len(features)) > len(monitor.costs):
        return monitor.status
    trial = _search_line(
        problem, current, _solve_quadratic_model(problem, current, features)
    )
    distance = math.sqrt((current.cost - trial.cost) / cost)
    if distance > max(monitor.tol, _MAX_STOCHASTIC_DISTANCE):
        return monitor.reject_convergence(distance)
    return monitor.status


def refine_solution(problem: LinearProblem, monitor: ConvergenceMonitor) -> Status:
    """Take Newton steps until the predicted decrease is negligible."""
    distance = math.inf

    def generate_steps() -> Iterator[EvaluatedPoint]:
        nonlocal distance
        current = problem.objective.evaluate(problem.start)
        while True:
            features = _select_features(problem, current)
            if _estimate_step_cost(problem, len(features)) == math.inf:
                break
            proposal = _solve_quadratic_model(problem, current, features)
            distance = _convert_to_distance(problem, current, proposal)
            yield current
            previous, current = current, _search_line(problem, current, proposal)
            if current is previous:
                return
        newton_distance = estimate_remaining_distance(problem, current, monitor.tol)
        distance = max(problem.compute_distance(current), newton_distance or 0.0)
        yield current

    return monitor.run(generate_steps(), lambda _: distance)


def _get_collinear_candidates(problem: LinearProblem) -> Array:
    block = choose_block(problem.objective.data, problem.columns)
    return block[problem.columns.is_varying[block]]


def _compute_r_factor(data: Dataset, l2: float) -> Array:
    if isinstance(data, RFactor) or data.is_wide:
        return data.to_dense()
    return factorize_data(data, l2).compute_r_factor(data.has_intercept)


def _compute_reducible_cost(problem: LinearProblem, current: EvaluatedPoint) -> float:
    """Return the cost without the contribution of outliers."""
    return min(
        current.cost + current.offset, problem.derivative_scale * problem.residual_scale
    )


def _compute_typical_derivative(
    problem: LinearProblem, current: EvaluatedPoint
) -> float:
    curvature = problem.objective.loss.get_peak_curvature(problem.curvature)
    cost = _compute_reducible_cost(problem, current)
    return min(problem.derivative_scale, math.sqrt(2 * curvature * cost))


def _convert_to_distance(
    problem: LinearProblem, current: EvaluatedPoint, proposal: QuadraticSolution
) -> float:
    cost, loss = _compute_reducible_cost(problem, current), problem.objective.loss
    rounding_error = problem.estimate_residual_error(current.point)
    derivative = min(
        loss.get_peak_curvature(problem.curvature) * rounding_error / 2,
        loss.max_derivative,
    )
    typical_derivative = _compute_typical_derivative(problem, current)
    derivative += typical_derivative / math.sqrt(problem.data.n_rows)
    min_decrease = _MIN_RELATIVE_DECREASE * cost + derivative * rounding_error
    decrease = proposal.decrease if proposal.is_exact else max(proposal.decrease, cost)
    return math.sqrt(decrease / cost) if decrease > min_decrease and cost else 0.0


def _search_line(
    problem: LinearProblem, current: EvaluatedPoint, proposal: QuadraticSolution
) -> EvaluatedPoint:
    """Halve the step until it lowers the cost. Return `current` if none does."""
    if proposal.decrease > 0:
        for step_length in 0.5 ** np.arange(_MAX_STEP_HALVINGS):
            point = (1 - step_length) * current.point + step_length * proposal.point
            trial = problem.objective.evaluate(point)
            if (
                trial.cost
                < current.cost - _ARMIJO_FRACTION * step_length * proposal.decrease
            ):
                return trial
    return current
