"""Rank the rows that a linear classifier's optimum leaves tied.

The *majority* class is that with the larger total weight. Under the hinge loss, w = 0
is optimal if the minority class's mean lies far enough inside the majority class. With
discrete features, w may be non-zero only for a few rare values. Either way most rows
lie on the majority class's margin, and only the solver's error would rank them. A
change of w that moves the decision values by less than `tol` keeps the KKT conditions,
so the fit adds a small multiple of the w that minimizes

    |w|^2 / 2 + sum(C_i * (y_i - w . x_i - b)^2)

As C falls, that direction tends to the difference of the class means.
"""

import warnings

import numpy as np

from ..._base.types import Array
from ..kernels.linear import LinearKernel
from ..problem.dual import Dual
from ..solvers.driver import BatchResult
from ..solvers.interface import PrimalModel, ProblemMonitor, SolverContext
from ..solvers.linear.augmented_lagrangian import solve_by_newton
from ..solvers.linear.newton_system import CholeskySystem, ConjugateGradientSystem
from .result import FitResult

# The range of the added values on the training rows, as a fraction of `tol`. The rest
# of `tol` is left for the solver's error.
TIE_BREAK_TOL_FRACTION = 0.5
# A problem has ties if this fraction of each class lies on the majority class's margin.
# Without ties, no row of the minority class lies there.
MIN_TIED_FRACTION = 0.1
# A row is on the margin if within this multiple of `tol`, which covers solver error.
TIE_WIDTH_TOLS = 2.0
# The gap is first reduced to this fraction of `tol`, so that the tie-break dominates.
REFINED_TOL_FRACTION = 1e-3
# The limit on Newton steps for that, beyond which the unrefined solution is used.
MAX_REFINEMENT_STEPS = 300
# A model differs from the constant one if it lowers the mean loss by this fraction of
# `tol`, plus the rounding error.
MIN_LOSS_IMPROVEMENT = 1e-6
# That rounding error, for a mean loss of about 1.
LOSS_ROUNDING = 1e-15
# Class means that differ by less than this fraction of a row's norm are equal.
MEAN_ROUNDING = 1e-12
# With more features, conjugate gradients cost less than the Gram matrix.
MAX_TIE_BREAK_GRAM_FEATURES = 500


class OneSidedModel(PrimalModel):
    """A tie-break that predicts the majority class for every training row."""

    is_positive = False  # Whether that class has the target +1.


class FlatModel(OneSidedModel):
    """A tie-break that replaces the optimum w = 0."""


def break_ties(
    problems: Dual,
    kernel: LinearKernel,
    result: BatchResult,
    context: SolverContext | None,
) -> None:
    """Put a primal model in `result` for each solved problem that has ties.

    With a `context`, the multipliers of those problems are refined first.
    """
    if (  # Only a soft-margin classifier with the hinge loss and an intercept has ties.
        not problems.supports_smo
        or problems.has_paired_variables
        or problems.is_hard_margin
        or not problems.target.any()
    ):
        return
    certificate = result.certificate
    is_solved = problems.compute_gaps() <= result.tol
    for index in np.flatnonzero(_find_ties(problems, result) & is_solved).tolist():
        problem, variables = problems.select_problems(np.array([index]))
        primal, tol = result.primals.get(index), result.tol[index]
        if context is not None:
            problem, primal = _refine_solution(problem, primal, kernel, context, tol)
        if (model := _build_tie_break(problem, primal, kernel, tol)) is None:
            continue
        perturbed = problem.copy()
        values = (
            kernel.backend.multiply_rows(problem.rows, model.weights) + model.intercept
        )
        perturbed.set_fitted_values(values)
        if not (gap := max(perturbed.compute_gap(), problem.compute_gap())) <= tol:
            continue
        problems.write_back(problem, variables)
        (objective,) = problem.compute_objectives()
        primal_objective = _compute_primal_objective(problem, model.weights, values)
        certificate.objective[index] = objective
        certificate.duality_gap[index] = primal_objective - objective
        certificate.gap[index] = max(certificate.gap[index], gap)
        certificate.intercept[index], result.primals[index] = model.intercept, model


def warn_of_tie_breaks(
    result: FitResult, classes: Array, pairs: Array | None, stacklevel: int
) -> None:
    """Warn if a class is never predicted. `pairs` is None for one-vs-rest."""
    models = {k: v for k, v in result.primals.items() if isinstance(v, OneSidedModel)}
    if not models:
        return
    index = min(models)
    is_positive = models[index].is_positive
    if len(classes) == 2 or pairs is not None:
        pair = classes[::-1] if pairs is None else classes[pairs[index]]
        predicted, unpredicted = (
            f"class {c}" for c in (pair if is_positive else pair[::-1])
        )
    else:
        names = f"class {classes[index]}", "the rest"
        predicted, unpredicted = names if is_positive else names[::-1]
    suffix = (
        f" ({len(models) - 1} more problems are affected)" if len(models) > 1 else ""
    )
    warnings.warn(
        f"The optimal linear model is constant on all or many rows, and {unpredicted} "
        f"is never predicted against {predicted}{suffix}. The decision values still "
        "rank the rows, by a tie-break within tol. To predict every class, set "
        "class_weight='balanced'.",
        UserWarning,
        stacklevel=stacklevel,
    )


def compute_held_out_values(
    problem: Dual, kernel: LinearKernel, values: Array, fold_indices: Array
) -> Array:
    """Return each row's value from a direction that was fitted without its fold.

    Each fold is shifted and scaled to match `values` on its training rows.
    """
    held_out, costs = np.full(len(values), values.mean()), problem.upper - problem.lower
    for fold_index in np.unique(fold_indices):
        is_training = fold_indices != fold_index
        fold_costs = costs * is_training / (is_training.mean() or 1)
        if (w := _fit_least_squares(problem, kernel, fold_costs)) is not None:
            scores = kernel.backend.multiply_rows(problem.rows, w)
            scores -= scores[is_training].mean()
            training_scores, center = scores[is_training], values[is_training].mean()
            covariance = training_scores @ (values[is_training] - center)
            slope = covariance / (training_scores @ training_scores)
            held_out[~is_training] = center + slope * scores[~is_training]
    return held_out


def _find_ties(problems: Dual, result: BatchResult) -> Array:
    """Mark the problems with many rows of both classes on the majority's margin."""
    costs_by_class = problems.upper, -problems.lower
    majority_signs = np.sign(
        problems.sum_by_problem(costs_by_class[0])
        - problems.sum_by_problem(costs_by_class[1])
    )
    problem_of = problems.problem_of_variable
    offsets = (result.certificate.intercept - majority_signs)[problem_of]
    distances = abs(problems.compute_fitted_values() + offsets)
    is_tied = distances <= TIE_WIDTH_TOLS * result.tol[problem_of]
    has_ties = majority_signs != 0
    for costs in costs_by_class:
        threshold = MIN_TIED_FRACTION * problems.sum_by_problem(costs)
        has_ties &= problems.sum_by_problem(costs * is_tied) > threshold
    return has_ties


def _refine_solution(
    problem: Dual,
    primal: PrimalModel | None,
    kernel: LinearKernel,
    context: SolverContext,
    tol: float,
) -> tuple[Dual, PrimalModel | None]:
    """Return a more accurate solution, or the given one."""
    if problem.compute_gap() <= REFINED_TOL_FRACTION * tol:
        return problem, primal
    refined = problem.copy()
    monitor = ProblemMonitor(
        context, REFINED_TOL_FRACTION * tol, MAX_REFINEMENT_STEPS, None
    )
    refined_primal = solve_by_newton(refined, kernel, monitor)
    if monitor.should_stop or not refined.compute_gap() < problem.compute_gap():
        return problem, primal
    return refined, refined_primal


def _compute_primal_objective(problem: Dual, w: Array, values: Array) -> float:
    costs = problem.upper - problem.lower
    return float(w @ w / 2 + costs @ (1 - problem.target * values).clip(0))


def _build_tie_break(
    problem: Dual, primal: PrimalModel | None, kernel: LinearKernel, tol: float
) -> PrimalModel | None:
    """Add the scaled direction, centered on the majority class, to the solution."""
    costs, rows = problem.upper - problem.lower, problem.rows
    if (direction := _fit_least_squares(problem, kernel, costs)) is None:
        return None
    majority_sign = np.sign(costs @ problem.target)
    scores = kernel.backend.multiply_rows(rows, direction)
    factor = TIE_BREAK_TOL_FRACTION * tol / np.ptp(scores)
    center = factor * np.average(
        scores, weights=costs * (problem.target == majority_sign)
    )
    w, b = primal or (
        kernel.backend.sum_rows(rows, problem.coef),
        problem.compute_intercepts()[0],
    )
    values = kernel.backend.multiply_rows(rows, w) + b
    flat_objective = _compute_primal_objective(
        problem, 0 * w, np.full(len(rows), majority_sign)
    )
    objective = _compute_primal_objective(problem, w, values)
    improvement = (flat_objective - objective) / costs.sum()
    if improvement <= MIN_LOSS_IMPROVEMENT * tol + LOSS_ROUNDING:
        model: OneSidedModel = FlatModel(
            factor * direction, float(majority_sign - center)
        )
    elif (majority_sign * values > 0).all():
        model = OneSidedModel(w + factor * direction, float(b - center))
    else:
        return PrimalModel(w + factor * direction, float(b - center))
    model.is_positive = bool(majority_sign > 0)
    return model


def _fit_least_squares(
    problem: Dual, kernel: LinearKernel, costs: Array
) -> Array | None:
    """Return the weights, or None if a class is missing or the class means agree."""
    is_used = costs > 0
    if len(np.unique(problem.target[is_used])) < 2:
        return None
    residuals = 2 * costs * (problem.target - np.average(problem.target, weights=costs))
    rhs = kernel.backend.sum_rows(problem.rows, residuals)
    rounding_error = (
        MEAN_ROUNDING * abs(residuals) @ np.sqrt(kernel.diagonal[problem.rows])
    )
    if not np.linalg.norm(rhs) > rounding_error:
        return None
    is_narrow = len(rhs) <= MAX_TIE_BREAK_GRAM_FEATURES
    system_class = CholeskySystem if is_narrow else ConjugateGradientSystem
    system = system_class(kernel, problem, 2 * costs)
    step, _ = system.solve_step(is_used, np.append(rhs, 0), must_be_exact=True)
    return step[:-1]
