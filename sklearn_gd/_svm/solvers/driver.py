"""Run the stages of a plan on a batch of problems, until each solution is verified.

Each stage is a method with a precision and a limit on steps:

    for each stage:
        repeat, for as long as the gap is halved:
            run the stage's method on the unsolved problems
            recompute in float64 the gradients that decide the gap, and polish
"""

import math
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..problem.dual import Dual
from ..problem.optimality import (
    Certificate,
    compute_certificate,
    estimate_rounding_errors,
    is_unbounded,
    refine_scales,
)
from .gradient_errors import (
    GRADIENT_ERROR_FACTOR,
    GradientErrors,
    ProblemSubset,
    estimate_largest_term_errors,
)
from .interface import (
    PrimalModel,
    SolverContext,
    SolverOptions,
    StageResult,
    StoppingCriteria,
)
from .registry import METHODS, SolverPlan, Stage
from .status import DualStatus
from .verification import (
    build_primal_model,
    needs_verification,
    snap_to_bounds,
    verify_and_polish,
    verify_objectives,
)

# The gap, on a problem's own scale, that counts as the optimum itself.
POLISH_TOL = 1e-10
# The limit on a polish by SMO, in steps for each variable. It normally takes a few.
POLISH_STEPS_PER_VARIABLE = 100.0
# The limit on a polish by coordinate descent, whose steps are epochs.
POLISH_EPOCHS = 200
# A problem that is unstarted at the deadline is fitted to this many of its variables.
DEADLINE_SAMPLE_SIZE = 128
# No stage recovers from a rounding error of this multiple of the targets' range.
MAX_RELATIVE_ERROR = 1e3
# A linear model whose rounding error exceeds this fraction of `tol` is ill-conditioned:
# its verification holds only for the very same weights.
ILL_CONDITIONED_FRACTION = 0.1


class BatchResult(NamedTuple):
    """What is known of each problem of a batch. Its variables hold its solution."""

    statuses: Array
    certificate: Certificate
    tol: Array
    n_steps: Array
    errors: Array  # Of the gradients that were not recomputed.
    curve: Array  # Rows of a problem's index, a number of steps, and the gap then.
    primals: dict[int, PrimalModel]
    solvers: set[str]


def solve_problems(
    problems: Dual,
    kernels: KernelSet,
    plan: SolverPlan,
    options: SolverOptions,
    context: SolverContext,
    scales: Array,
    errors: Array,
    problem_indices: Array | None = None,
) -> BatchResult:
    """Solve in place, from the current multipliers, whose gradients have `errors`.

    `tol` is measured in `scales`, which are lowered where a solution shows them to be
    too coarse. `problem_indices` identify the problems to the context's observer.
    """
    driver = _Driver(
        problems, kernels, plan, options, context, scales, errors, problem_indices
    )
    unsolved = np.arange(problems.n_problems)
    for stage in plan.stages:
        max_steps = min(stage.max_steps, METHODS[stage.method].max_steps)
        step_limits = np.minimum(driver.n_steps + max_steps, options.max_steps)
        improving, gaps = unsolved, np.full(problems.n_problems, math.inf)
        while len(improving):
            driver.run_stage(stage, improving, step_limits)
            previous_gaps, gaps = gaps, driver.gaps / driver.scales
            (unsolved,) = (gaps > options.tol).nonzero()
            if not len(unsolved) or context.should_stop or driver.has_diverged():
                return driver.build_result(step_limits)
            is_improving = driver.was_rescaled | (gaps < previous_gaps / 2)
            is_improving &= driver.n_steps < step_limits
            improving = unsolved[is_improving[unsolved]]
    return driver.build_result(step_limits)


class _Driver:
    """The state of a batch between stages. `indices` select some of its problems."""

    def __init__(
        self,
        problems: Dual,
        kernels: KernelSet,
        plan: SolverPlan,
        options: SolverOptions,
        context: SolverContext,
        scales: Array,
        errors: Array,
        problem_indices: Array | None,
    ) -> None:
        self._problems, self._kernels, self._plan = problems, kernels, plan
        self._options, self._context = options, context
        self._problem_indices = problem_indices
        self.scales = scales.copy()
        self.n_steps, self.gaps = np.zeros((2, problems.n_problems))
        self.was_rescaled = np.zeros(problems.n_problems, bool)
        self._errors = GradientErrors(problems, errors, kernels.working)
        self._is_unbounded = False
        self._curves: list[Array] = []
        self._primals: dict[int, PrimalModel] = {}
        self._solvers: set[str] = set()
        self._certificate: Certificate | None = None  # Kept while it is up to date.

    def run_stage(self, stage: Stage, indices: Array, step_limits: Array) -> None:
        """Run a stage's method once on some problems, and verify their solutions."""
        problems, variables = self._problems, None
        if len(indices) < problems.n_problems:
            problems, variables = problems.select_problems(indices)
        kernels, method = self._kernels, METHODS[stage.method]
        kernel = kernels.working if stage.in_float32 else kernels.float64
        tol, polish_tol = self._compute_tolerances(self.scales[indices])
        criteria = StoppingCriteria(
            tol,
            step_limits[indices] - self.n_steps[indices],
            tol if stage.in_float32 else polish_tol,
            None if self._problem_indices is None else self._problem_indices[indices],
        )
        initial_coef = problems.coef.copy()
        operand = kernels.linear if method.needs_linear_kernel else kernel
        result = method.solve(problems, operand, criteria, self._context)
        min_errors = estimate_largest_term_errors(problems, initial_coef, kernel)
        new_errors = np.maximum(result.errors, min_errors)

        if self._context.should_stop and self._options.max_steps:
            self._solve_unstarted_samples(problems, tol)
        self._record_result(method.solver, result, indices)
        subset = ProblemSubset(
            problems, indices, slice(None) if variables is None else variables
        )
        # The gradient of a primal model is exact, and not that of the multipliers.
        for k in result.primals:
            self._errors.by_problem[indices[k]] = new_errors[k] = 0
        self._is_unbounded = is_unbounded(problems, kernels.float64)
        if self._options.verify and not self._is_unbounded:
            self._verify_solution(subset, kernel, new_errors, step_limits)
        else:
            self._errors.add_unverified_errors(subset, new_errors)
        self.gaps[indices] = problems.compute_gaps()
        if variables is not None:
            self._problems.write_back(problems, variables)

    def has_diverged(self) -> bool:
        """Return True if a problem is unbounded, or its rounding error is too large."""
        problems, kernels = self._problems, self._kernels
        if self._is_unbounded or kernels.linear is not None:
            return self._is_unbounded
        error = estimate_rounding_errors(problems, problems.coef, kernels.float64).max()
        return error > MAX_RELATIVE_ERROR * (np.ptp(problems.target) or math.inf)

    def build_result(self, step_limits: Array) -> BatchResult:
        problems, kernel = self._problems, self._kernels.float64
        tol = self.scales * self._options.tol
        is_stopped = (self.n_steps >= step_limits) | self._context.should_stop
        certificate = self._certificate or compute_certificate(problems, kernel)
        may_snap = self._options.verify and not (self._is_unbounded or self._primals)
        if may_snap and snap_to_bounds(problems, kernel, tol, certificate):
            certificate = compute_certificate(problems, kernel)
        for index, primal in self._primals.items():
            certificate.intercept[index] = primal.intercept
        # A gap below the rounding error of the gradients proves nothing. A linear model
        # is exempt, as its margins are computed directly from w.
        min_gap = certificate.rounding_error * (self._kernels.linear is None)
        np.maximum(certificate.gap, min_gap, out=certificate.gap, where=min_gap > tol)

        statuses = np.where(
            is_stopped, DualStatus.STOPPED.value, DualStatus.PRECISION_LIMIT.value
        )
        statuses[certificate.gap <= tol] = DualStatus.CONVERGED
        if self._is_unbounded:
            statuses[:] = DualStatus.UNBOUNDED
        return BatchResult(
            statuses,
            certificate,
            tol,
            self.n_steps,
            self._errors.by_problem,
            np.concatenate(self._curves),
            self._primals,
            self._solvers,
        )

    def _verify_solution(
        self,
        subset: ProblemSubset,
        stage_kernel: KernelMatrix,
        new_errors: Array,
        step_limits: Array,
    ) -> None:
        """Verify the gaps in float64, and polish the solutions where that is cheap."""
        (problems, indices, _), kernel = subset, self._kernels.float64
        certificate = self._update_scales(problems, indices)
        tol, polish_tol = self._compute_tolerances(self.scales[indices])
        max_errors = self._errors.compute_problem_bounds(subset, new_errors)
        is_pending = needs_verification(max_errors, tol, polish_tol)
        if not np.count_nonzero(is_pending | (certificate.gap > polish_tol)):
            self._errors.add_unverified_errors(subset, new_errors)
            self._certificate = certificate if problems is self._problems else None
            return

        has_primal = np.zeros(len(self.n_steps), bool)
        has_primal[[*self._primals]] = True
        skips_polish = (has_primal | (self.n_steps >= step_limits))[indices]
        skips_polish |= self._context.should_stop
        polish_tol = np.where(skips_polish, tol, polish_tol)
        # A problem that has to continue on a finer scale is verified when it ends.
        continues = self.was_rescaled[indices] & (
            certificate.gap > tol + 2 * max_errors
        )
        must_verify = needs_verification(max_errors, tol, polish_tol)
        must_verify &= skips_polish | ~continues
        # A method bounds its error as if every entry were as large as the diagonal.
        # Verification measures the error, so it can start from a lower estimate.
        errors = self._errors.compute_variable_bounds(
            subset,
            np.where(must_verify, new_errors / GRADIENT_ERROR_FACTOR, new_errors),
        )
        verify_and_polish(
            problems,
            kernel,
            stage_kernel,
            errors,
            must_verify,
            tol,
            polish_tol,
            self._run_polish_method,
        )
        if self._options.polish:
            is_final = ~skips_polish & (problems.compute_gaps() <= tol)
            verify_objectives(problems, kernel, errors, is_final, certificate)
        self._errors.set_verified_errors(subset, errors)
        if (linear := self._kernels.linear) is not None:
            max_error = ILL_CONDITIONED_FRACTION * tol
            is_ill_conditioned = certificate.rounding_error > max_error
            for k in np.flatnonzero(is_ill_conditioned & ~has_primal[indices]):
                self._primals[int(indices[k])] = build_primal_model(problems, linear, k)

    def _update_scales(self, problems: Dual, indices: Array) -> Certificate:
        """Lower the scale of `tol` where the solution shows it to be too coarse."""
        kernel, tol = self._kernels.float64, self._options.tol
        certificate = compute_certificate(problems, kernel)
        scales = self.scales[indices]
        refined = refine_scales(problems, kernel, certificate, scales, tol)
        if refined is not scales:
            refined = np.where(certificate.gap <= scales * tol, refined, scales)
        self.scales[indices], self.was_rescaled[indices] = refined, refined < scales
        return certificate

    def _record_result(self, solver: str, result: StageResult, indices: Array) -> None:
        curve_indices = indices[result.curve[:, 0].astype(np.intp)]
        result.curve[:, 0] = curve_indices
        result.curve[:, 1] += self.n_steps[curve_indices]
        self._curves.append(result.curve)
        self._solvers.add(solver)
        self.n_steps[indices] += result.n_steps
        self._primals = {k: v for k, v in self._primals.items() if k not in indices}
        self._primals |= {int(indices[k]): v for k, v in result.primals.items()}
        self._certificate = None

    def _compute_tolerances(self, scales: Array) -> tuple[Array, Array]:
        """Return each problem's required gap, and the gap that a polish aims for."""
        tol = self._options.tol
        polish_tol = min(POLISH_TOL, tol) if self._options.polish else tol
        return scales * tol, scales * polish_tol

    def _run_polish_method(self, subproblems: Dual, tol: Array) -> None:
        """Solve a few variables, in steps that do not count as the named solver's."""
        method, kernels = METHODS[self._plan.polish_method], self._kernels
        sizes = subproblems.starts[1:] - subproblems.starts[:-1]
        max_steps = POLISH_STEPS_PER_VARIABLE * (10 + sizes)
        if method.solver == "cd":
            max_steps[:] = POLISH_EPOCHS
        operand = kernels.linear if method.needs_linear_kernel else kernels.float64
        criteria = StoppingCriteria(tol, max_steps, tol)
        method.solve(
            subproblems, operand, criteria, SolverContext(self._context.workers)
        )

    def _solve_unstarted_samples(self, problems: Dual, tol: Array) -> None:
        """Fit each problem that is still at zero to a few rows, so that it can vote.

        The rows are its first and its last, which belong to different classes.
        """
        problem_of, variables = problems.problem_of_variable, np.arange(len(problems))
        distance_to_end = np.minimum(
            variables - problems.starts[problem_of],
            problems.starts[problem_of + 1] - 1 - variables,
        )
        is_unstarted = problems.count_by_problem(problems.coef != 0) == 0
        is_sampled = distance_to_end < DEADLINE_SAMPLE_SIZE // 2
        (sampled,) = (is_unstarted[problem_of] & is_sampled).nonzero()
        if len(sampled):
            sample = problems.select_variables(sampled)
            self._run_polish_method(sample, tol)
            problems.merge_subproblem(sample, sampled, self._kernels.float64)
