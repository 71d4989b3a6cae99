"""The end of every solve: verify the solution in float64, and polish it where cheap.

To *polish* is to solve for the few variables near the margin to a far smaller gap.
`errors` holds a bound on the error of each variable's gradient. It is updated in place,
and is zero where the gradient has just been recomputed.
"""

from collections.abc import Callable

import numpy as np

from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from ..kernels.linear import LinearKernel
from ..problem.dual import Dual
from ..problem.optimality import EQUALITY_TOL, Certificate, estimate_rounding_errors
from .gradient_errors import GRADIENT_ERROR_FACTOR
from .interface import PrimalModel
from .smo.batched import MAX_POLISH_FREE

# This many free variables of a problem are recomputed to measure its actual error.
GRADIENT_SAMPLE_SIZE = 32
# An error below this fraction of `tol` has no effect on the certificate.
NEGLIGIBLE_TOL_FRACTION = 0.01
# With more candidates than this, those with negligible errors are only sampled.
MAX_UNSAMPLED_CANDIDATES = 128
# The objective's actual error is at most about 1/100 of the bound that the largest
# gradient error gives. So this limit on the relative bound keeps five digits.
MAX_OBJECTIVE_ERROR_BOUND = 1e-3
# That needs this many support vectors, whose errors then cancel for the most part.
MIN_SUPPORT_TO_CANCEL = 128
# With fewer, the actual error may be half of the bound.
MAX_UNCANCELLED_ERROR_BOUND = 2e-5
# The limit on the bound from a sample, of which the actual error is at most 1/8.
MAX_SAMPLED_OBJECTIVE_ERROR = 6e-5
# A polish of more variables would no longer be cheap beside the solve.
MAX_POLISH_VARIABLES = 512
# A polish shifts the gradients by a few gaps, so it includes the variables that are
# within this many gaps of a violation.
POLISH_WINDOW_GAPS = 10.0
# It is repeated up to this many times, if a variable outside has become a violator.
MAX_POLISH_ROUNDS = 4


def needs_verification(max_errors: Array, tol: Array, polish_tol: Array) -> Array:
    """Mark the problems whose gradient errors are too large to be ignored."""
    max_allowed = np.minimum(polish_tol, NEGLIGIBLE_TOL_FRACTION * tol)
    return GRADIENT_ERROR_FACTOR * max_errors > max_allowed


def verify_and_polish(
    problems: Dual,
    kernel_float64: KernelMatrix,
    working_kernel: KernelMatrix,
    errors: Array,
    must_verify: Array,
    tol: Array,
    polish_tol: Array,
    solve_exactly: Callable[[Dual, Array], None],
) -> None:
    """Make the gaps exact, and polish the problems that have few free variables."""
    gaps = problems.compute_gaps()
    may_polish = (gaps <= tol) & (polish_tol < tol)
    if may_polish.any() and (must_verify | (gaps > polish_tol)).any():
        n_free = problems.count_by_problem(problems.get_free_mask())
        may_polish &= n_free <= MAX_POLISH_FREE
    elif not must_verify.any():
        return
    unpolished: Dual | None = None
    unpolished_errors = errors
    for n_rounds_left in range(MAX_POLISH_ROUNDS, -1, -1):
        window = POLISH_WINDOW_GAPS * np.where(may_polish, gaps, 0).clip(0)
        is_candidate = _verify_candidates(
            problems, kernel_float64, errors, must_verify, window, tol
        )
        may_polish &= problems.compute_gaps() > polish_tol
        may_polish &= problems.count_by_problem(is_candidate) <= MAX_POLISH_VARIABLES
        if not (n_rounds_left and may_polish.any()):
            break
        if unpolished is None:
            unpolished, unpolished_errors = problems.copy(), errors.copy()
        problem_of = problems.problem_of_variable
        is_candidate &= may_polish[problem_of]
        (candidates,) = is_candidate.nonzero()
        subproblems = problems.select_variables(candidates)
        solve_exactly(subproblems, polish_tol)
        change = subproblems.coef - problems.coef[candidates]
        new_errors = estimate_rounding_errors(subproblems, change, working_kernel)
        error_factors = working_kernel.get_error_factors(problems.rows)
        errors += new_errors[problem_of] * error_factors * ~is_candidate
        problems.merge_subproblem(subproblems, candidates, working_kernel)
        gaps = problems.compute_gaps()
        # Repeat only where a variable outside the subproblem now determines the gap.
        may_polish &= gaps > np.maximum(subproblems.compute_gaps(), polish_tol)
        must_verify = must_verify & may_polish
        if not may_polish.any():
            break
    if unpolished:  # The gap is not monotonic, and a polish may end at its step limit.
        is_worse = (problems.compute_gaps() > tol) & (unpolished.compute_gaps() <= tol)
        must_revert = is_worse[problems.problem_of_variable]
        np.copyto(problems.state, unpolished.state, where=must_revert)
        np.copyto(errors, unpolished_errors, where=must_revert)


def _verify_candidates(
    problems: Dual,
    kernel: KernelMatrix,
    errors: Array,
    must_verify: Array,
    window: Array,
    tol: Array,
) -> Array:
    """Mark the candidates: variables that may be within `window` of setting the gap.

    In the problems marked by `must_verify`, recompute their gradients with `kernel`.
    """
    may_sample = window == 0
    is_candidate, is_tied = _find_candidates(problems, errors, window, tol, may_sample)
    if not must_verify.any():
        return is_candidate
    is_pending = is_candidate | _sample_evenly(problems, problems.get_free_mask())
    if is_tied.any():
        is_pending |= _sample_evenly(problems, is_tied)
    is_verifiable = must_verify[problems.problem_of_variable]
    while (is_pending := is_pending & is_verifiable & (errors > 0)).any():
        (pending,) = is_pending.nonzero()
        corrections = problems.recompute_gradient(kernel, pending)
        measured_errors = GRADIENT_ERROR_FACTOR * abs(corrections)
        _update_errors(problems, errors, pending, measured_errors)
        max_errors = problems.max_by_problem(measured_errors, pending)
        may_sample &= max_errors <= NEGLIGIBLE_TOL_FRACTION * tol
        is_candidate |= is_pending
        is_pending, _ = _find_candidates(problems, errors, window, tol, may_sample)
    return is_candidate


def _find_candidates(
    problems: Dual, errors: Array, window: Array, tol: Array, may_sample: Array
) -> tuple[Array, Array]:
    """Mark the candidates to recompute in full, and those to recompute a sample of.

    Rows that lie far from all others have equal gradients, and can number thousands.
    A sample is enough for those whose errors could not take the gap past `tol`.
    """
    max_up, min_low = problems.compute_gradient_bounds()
    is_candidate = problems.get_candidate_mask(
        max_up - window, min_low + window, errors
    )
    n_candidates = problems.count_by_problem(is_candidate)
    has_many_ties = may_sample & (n_candidates > MAX_UNSAMPLED_CANDIDATES)
    if not has_many_ties.any():
        return is_candidate, np.zeros(len(problems), bool)
    max_allowed = np.where(has_many_ties, (tol - (max_up - min_low)) / 2, -1)
    is_tied = is_candidate & (errors <= max_allowed[problems.problem_of_variable])
    return is_candidate ^ is_tied, is_tied


def _update_errors(
    problems: Dual, errors: Array, recomputed: Array, measured_errors: Array
) -> None:
    """Zero the errors of `recomputed`. If they were underestimated, raise the rest."""
    excess = measured_errors - errors[recomputed]
    if excess.max() > 0:
        # Add the largest absolute excess or the largest relative one, whichever is
        # less. A large error says little about a small one, and conversely.
        problem_of = problems.problem_of_variable
        absolute = problems.max_by_problem(excess, recomputed).clip(0)
        ratios = excess / errors[recomputed]
        relative = problems.max_by_problem(ratios, recomputed).clip(0)
        errors += np.minimum(absolute[problem_of], relative[problem_of] * errors)
    errors[recomputed] = 0


def verify_objectives(
    problems: Dual,
    kernel: KernelMatrix,
    errors: Array,
    is_final: Array,
    certificate: Certificate,
) -> None:
    """Recompute support vectors' gradients, if their errors affect the objective."""
    magnitudes, problem_of = abs(certificate.objective), problems.problem_of_variable
    bounds = errors * (certificate.l1_norm * is_final)[problem_of]
    is_support = problems.coef != 0
    max_bounds = magnitudes * np.where(
        problems.count_by_problem(is_support) >= MIN_SUPPORT_TO_CANCEL,
        MAX_OBJECTIVE_ERROR_BOUND,
        MAX_UNCANCELLED_ERROR_BOUND,
    )
    is_uncertain = is_support & (bounds > max_bounds[problem_of])
    if not is_uncertain.any():
        return
    is_sampled = _sample_evenly(problems, is_uncertain)
    (sampled,), corrections = is_sampled.nonzero(), np.zeros(len(problems))
    corrections[sampled] = problems.recompute_gradient(kernel, sampled)
    sampled_bounds = (
        problems.sum_by_problem(abs(problems.coef * corrections))
        * problems.count_by_problem(is_uncertain)
        / problems.count_by_problem(is_sampled).clip(1)
    )
    is_inaccurate = sampled_bounds > MAX_SAMPLED_OBJECTIVE_ERROR * magnitudes
    is_uncertain &= is_inaccurate[problem_of]
    problems.recompute_gradient(kernel, (is_uncertain & ~is_sampled).nonzero()[0])
    errors[is_uncertain | is_sampled] = 0


def _sample_evenly(problems: Dual, mask: Array) -> Array:
    """Keep about GRADIENT_SAMPLE_SIZE evenly spaced marks in each problem."""
    (marked,) = mask.nonzero()
    strides = 1 + problems.count_by_problem(mask) // GRADIENT_SAMPLE_SIZE
    strides = strides[problems.problem_of_variable[marked]]
    is_sampled = np.zeros(len(problems), bool)
    is_sampled[marked[np.arange(len(marked)) % strides == 0]] = True
    return is_sampled


def build_primal_model(
    problems: Dual, kernel: LinearKernel, problem_index: np.intp
) -> PrimalModel:
    """Compute one problem's weights w = X' coef, and set its gradient from that w.

    With large features, another order of summation would give other margins.
    """
    problem, variables = problems.select_problems(np.array([problem_index]))
    is_support = problem.coef != 0
    w = kernel.backend.sum_rows(problem.rows[is_support], problem.coef[is_support])
    problem.set_fitted_values(kernel.backend.multiply_rows(problem.rows, w))
    problems.write_back(problem, variables)
    return PrimalModel(w, float(problem.compute_intercepts()[0]))


def snap_to_bounds(
    problems: Dual, kernel: KernelMatrix, tol: Array, certificate: Certificate
) -> bool:
    """Put the free variables on their bounds, if only rounding keeps them all off.

    One such variable would fix the intercept at an end of its feasible interval.
    Return True if some problem may have changed.
    """
    slack, max_slack = (
        certificate.corner_distance,
        EQUALITY_TOL / 10 * certificate.l1_norm,
    )
    (indices,) = ((slack > 0) & (slack <= max_slack)).nonzero()
    if not len(indices):
        return False
    snapped, variables = problems.select_problems(indices)
    is_near_lower = snapped.coef - snapped.lower < snapped.upper - snapped.coef
    snapped.set_coef(np.where(is_near_lower, snapped.lower, snapped.upper), kernel)
    # With very large kernel values, even so small a change can break the conditions.
    is_optimal = snapped.compute_gaps() <= tol[indices]
    (accepted,) = is_optimal[snapped.problem_of_variable].nonzero()
    problems.write_back(snapped.select_variables(accepted), variables[accepted])
    return True
