"""Fit each problem's sigmoid to the decision values of held-out rows."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..cost_model.solvers import MAX_SMALL_VARIABLES
from ..kernels.kernel_set import KernelSet
from ..prediction.probability import UNCALIBRATED_SIGMOID, SigmoidFits, fit_sigmoids
from ..problem.dual import Dual
from ..solvers.driver import BatchResult
from .tie_break import FlatModel, compute_held_out_values

# Each fold costs a solve, and a sigmoid gains little from more.
N_CALIBRATION_FOLDS = 3
# A sigmoid has two parameters. The remaining folds are skipped once this many rows of
# each class have been held out,
MIN_HELD_OUT_ROWS = 500
# if their total log-loss is at least this. Estimating the two adds about 1 to it.
MIN_HELD_OUT_LOSS = 100.0
# A fold is solved on the *candidates*, which may become its support vectors. They are
# the rows of smallest margin: this many for each current support vector,
CANDIDATES_PER_SUPPORT_VECTOR = 4
# plus this many, for a model with very few support vectors,
MIN_CANDIDATES = 50
# and all rows with a margin below this.
MAX_CANDIDATE_MARGIN = 1.1
# A fold's KKT gap, as a fraction of the margin or, if less, of the values' range. That
# is well below the sampling noise of the held-out values.
FOLD_TOL_FRACTION = 0.1
# Decision values that vary by less than this fraction of their scale are solver error.
MAX_FLAT_SPREAD = 1e-3
# Those that differ by less than this differ only by rounding.
MIN_DECISION_SPREAD = 1e-12


class CalibrationFolds(NamedTuple):
    """Each row's fold and weight, and the number of classes with a positive weight."""

    fold_of_row: Array
    weights: Array
    n_classes: int
    # If given, it receives the held-out decision values, by problem and row of X.
    decisions: Array | None = None


def assign_folds(
    labels: Array, weights: Array, n_classes: int, random_state: np.random.RandomState
) -> CalibrationFolds:
    """Assign each class's rows to the folds round-robin, in random order."""
    shuffled = random_state.permutation(weights.nonzero()[0])
    by_class = shuffled[labels[shuffled].argsort(kind="stable")]
    fold_of_row = np.zeros(len(labels), np.intp)
    fold_of_row[by_class] = np.arange(len(by_class)) % N_CALIBRATION_FOLDS
    return CalibrationFolds(fold_of_row, weights, n_classes)


def calibrate_problems(
    problems: Dual,
    problem_indices: Array,
    result: BatchResult,
    kernels: KernelSet,
    tol: float,
    folds: CalibrationFolds,
    solve_folds: Callable[[Dual, Array], None],
) -> Array:
    """Return a row of `SigmoidFits`'s fields for each of the solved `problems`.

    `problem_indices` are their indices in the fit. They have been solved to `tol`, each
    on its own scale.
    """
    scales, problem_of = result.tol / tol, problems.problem_of_variable
    fitted, spreads, is_flat = _compute_decision_values(
        problems, result, kernels, scales
    )
    fold_of, weights = folds.fold_of_row[problems.rows], folds.weights[problems.rows]
    decisions = fitted.copy()
    is_candidate = _find_candidate_rows(problems, fitted) & ~is_flat[problem_of]
    for index, model in _get_flat_models(result).items():
        assert kernels.linear is not None  # Only a linear model has tie-breaks.
        problem, variables = problems.select_problems(np.array([index]))
        values = kernels.linear.backend.multiply_rows(problem.rows, model.weights)
        values = values + model.intercept
        fitted[variables], spreads[index] = values, values.std()
        decisions[variables] = compute_held_out_values(
            problem, kernels.linear, values, fold_of[variables]
        )

    sigmoids = np.tile(UNCALIBRATED_SIGMOID, (problems.n_problems, 1))
    fold_tols = np.maximum(FOLD_TOL_FRACTION * np.minimum(2 * spreads, 1), tol * scales)
    is_positive = problems.target > 0
    minority_counts = np.minimum(
        problems.sum_by_problem(is_positive), problems.sum_by_problem(~is_positive)
    )
    needs_folds = minority_counts > 0
    # A small problem needs all its folds, and one call has less overhead than three.
    is_small = np.diff(problems.starts).max() <= MAX_SMALL_VARIABLES
    folds_per_call = N_CALIBRATION_FOLDS if is_small else 1
    for n_solved in range(folds_per_call, N_CALIBRATION_FOLDS + 1, folds_per_call):
        (candidates,) = (is_candidate & needs_folds[problem_of]).nonzero()
        if len(candidates):
            # Make one copy of each problem for each fold of this call.
            fold_indices = np.arange(n_solved - folds_per_call, n_solved)
            held_out_fold = fold_indices.repeat(len(candidates))
            originals = np.tile(np.arange(problems.n_problems), folds_per_call)
            subproblems = problems.select_variables(candidates)
            copies, copied_variables = subproblems.select_problems(originals)
            candidates = candidates[copied_variables]
            is_held_out = fold_of[candidates] == held_out_fold
            values = _compute_fold_decisions(
                copies,
                is_held_out,
                fitted[candidates],
                solve_folds,
                fold_tols[originals],
            )
            decisions[candidates[is_held_out]] = values[is_held_out]
        min_count = MIN_HELD_OUT_ROWS * N_CALIBRATION_FOLDS
        has_enough_rows = ~is_flat & (minority_counts * n_solved >= min_count)
        is_ready = needs_folds & (has_enough_rows | (n_solved == N_CALIBRATION_FOLDS))
        (held_out,) = (is_ready[problem_of] & (fold_of < n_solved)).nonzero()
        if folds.decisions is not None:
            entries = problem_indices[problem_of[held_out]], problems.rows[held_out]
            folds.decisions[entries] = decisions[held_out]
        fit_sigmoids(
            decisions[held_out],
            is_positive[held_out],
            weights[held_out],
            held_out.searchsorted(problems.starts),
            spreads,
            int(folds.n_classes),
            sigmoids,
        )
        needs_folds &= ~(
            is_ready & (SigmoidFits(*sigmoids.T).loss >= MIN_HELD_OUT_LOSS)
        )
    _relax_one_sided_sigmoids(
        sigmoids, problems, fitted, minority_counts > 0, folds.n_classes
    )
    return sigmoids


def _get_flat_models(result: BatchResult) -> dict[int, FlatModel]:
    return {k: v for k, v in result.primals.items() if isinstance(v, FlatModel)}


def _compute_decision_values(
    problems: Dual, result: BatchResult, kernels: KernelSet, scales: Array
) -> tuple[Array, Array, Array]:
    """Return the decision values, their standard deviations, and the flat problems.

    The optimum may be constant, or *flat*, as a linear one often is with a rare class.
    What varies is then solver error, which no fold would repeat and no row can overfit.
    """
    problem_of, ones = problems.problem_of_variable, np.ones(len(problems))
    intercepts = problems.compute_intercepts()[problem_of]
    fitted = problems.compute_fitted_values() + intercepts
    deviations = fitted - _average_by_problem(problems, fitted, ones)[problem_of]
    variances = _average_by_problem(problems, deviations**2, ones)
    spreads = np.sqrt(variances).clip(MIN_DECISION_SPREAD)
    is_flat = spreads <= MAX_FLAT_SPREAD * scales
    is_flat[[*_get_flat_models(result)]] = True
    (flat,) = is_flat[problem_of].nonzero()
    products = problems.multiply_kernel(kernels.float64, problems.coef, flat)
    fitted[flat] = products + intercepts[flat]
    spreads[is_flat] = MIN_DECISION_SPREAD
    return fitted, spreads, is_flat


def _relax_one_sided_sigmoids(
    sigmoids: Array,
    problems: Dual,
    fitted: Array,
    has_both_classes: Array,
    n_classes: int,
) -> None:
    """Replace the `agreeing_*` fields where all decision values have the same sign.

    There is then no decision boundary for a sigmoid to pass through, so the
    unconstrained one is used. Its loss is set to infinity, unless there are other pairs
    and it agrees with that sign on every row.
    """
    problem_of = problems.problem_of_variable
    A, B, loss = sigmoids.T[:3]
    max_fitted = problems.max_by_problem(fitted)
    is_one_sided = np.minimum(max_fitted, problems.max_by_problem(-fitted)) < 0
    is_disagreement = (A[problem_of] * fitted + B[problem_of]) * fitted >= 0
    is_usable = (n_classes > 2) & (problems.sum_by_problem(is_disagreement) == 0)
    unconstrained = np.column_stack([A, B, np.where(is_usable, loss, math.inf)])
    is_replaced = is_one_sided & has_both_classes
    np.copyto(sigmoids[:, 3:], unconstrained, where=is_replaced[:, None])


def _find_candidate_rows(problems: Dual, fitted: Array) -> Array:
    """Mark the variables that are near enough to the margin for a fold to use them."""
    margins, problem_of = fitted * problems.target, problems.problem_of_variable
    n_support = problems.sum_by_problem(problems.coef != 0)
    n_candidates = CANDIDATES_PER_SUPPORT_VECTOR * n_support + MIN_CANDIDATES
    ranks = np.arange(len(problems)) - problems.starts[problem_of]
    is_low_rank = ranks < n_candidates[problem_of]
    if is_low_rank.all():
        return is_low_rank
    by_margin = margins.argsort()
    by_problem_and_margin = by_margin[problem_of[by_margin].argsort(kind="stable")]
    is_candidate = (problems.coef != 0) | (margins < MAX_CANDIDATE_MARGIN)
    is_candidate[by_problem_and_margin[is_low_rank]] = True
    return is_candidate


def _compute_fold_decisions(
    folds: Dual,
    is_held_out: Array,
    fitted: Array,
    solve_folds: Callable[[Dual, Array], None],
    tols: Array,
) -> Array:
    """Solve with the held-out multipliers fixed at zero, and return decision values.

    The sigmoid is for the full model, so the values are shifted and scaled to match
    its values, `fitted`, on the training rows of the fold. With a small C, a fold's
    scale is smaller, and its intercept can differ by the whole width of the margin.
    """
    problem_of, is_training = folds.problem_of_variable, ~is_held_out

    def broadcast_average(values: Array, weights: Array) -> Array:
        return _average_by_problem(folds, values, weights)[problem_of]

    support_weights = abs(folds.coef) * is_training
    has_support = (folds.sum_by_problem(support_weights) > 0)[problem_of]
    folds.lower[is_held_out] = folds.upper[is_held_out] = 0
    solve_folds(folds, tols)
    values = folds.compute_fitted_values()
    values -= broadcast_average(values, is_training)
    # The scale is fitted by least squares, so that a flat fold adds no noise.
    centered_fitted = fitted - broadcast_average(fitted, is_training)
    squares = folds.sum_by_problem(values * values * is_training)
    products = folds.sum_by_problem(values * centered_fitted * is_training)
    values *= (products / np.where(squares > 0, squares, 1))[problem_of]
    # The shift is fitted on both models' support vectors, which define the boundary.
    support_weights += abs(folds.coef)
    values += broadcast_average(fitted - values, support_weights)
    return np.where(has_support, values, broadcast_average(fitted, np.ones(len(folds))))


def _average_by_problem(problems: Dual, values: Array, weights: Array) -> Array:
    totals = problems.sum_by_problem(weights)
    return problems.sum_by_problem(weights * values) / np.where(totals > 0, totals, 1)
