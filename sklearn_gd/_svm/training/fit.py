"""Carry out a `FitPlan`: solve its batches on threads, and collect their results."""

import contextlib
import logging
import math
from dataclasses import dataclass

import numpy as np

from ..._base.types import Array
from ..cost_model.solvers import MAX_SMALL_VARIABLES
from ..kernels.interface import KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..problem.dual import Dual
from ..problem.formulations import Formulation
from ..problem.optimality import (
    HARD_MARGIN_MESSAGE,
    estimate_initial_scale,
    estimate_rounding_errors,
)
from ..problem.warm_start import resume_fit, resume_path
from ..solvers.driver import BatchResult, solve_problems
from ..solvers.interface import SolverContext, SolverOptions
from ..solvers.registry import SolverPlan
from ..solvers.status import DualStatus, SolverBreakdownError, has_failure
from .calibration import CalibrationFolds, calibrate_problems
from .nu.driver import solve_nu_problems
from .nu.state import NuTask
from .plan import FitPlan, build_plan, get_shape, plan_solvers
from .precomputation import tabulate_callable
from .result import FitResult, WarmStart
from .tie_break import break_ties

# A small problem's convergence curve has at most this many points, enough for a plot.
MAX_CURVE_POINTS = 64
# The limit for all curves together, as a fit can have a million pairs of classes.
MAX_TOTAL_CURVE_POINTS = 2**14
# A gap above this fraction of the targets' range leaves the model meaningless.
MAX_USABLE_GAP = 0.1

_logger = logging.getLogger("sklearn_gd")


class PrecisionLossError(ValueError):
    """float64 cannot represent the solution for these parameters."""


def fit_formulation(
    formulation: Formulation,
    C: float,
    kernels: KernelSet,
    options: SolverOptions,
    context: SolverContext,
    warm_start: WarmStart | None = None,
    folds: CalibrationFolds | None = None,
    plan: FitPlan | None = None,
) -> FitResult:
    """Solve every problem, and with `folds` calibrate each. Tests may pass `plan`."""
    if not options.is_on_path:  # A search prepares the kernels once for all its fits.
        kernels = tabulate_callable(kernels, formulation, context.cache_bytes)
    plan = plan or build_plan(formulation, C, kernels, options, context.cache_bytes)
    _logger.debug("Plan of the fit:\n%s", plan)
    if not options.is_on_path:
        kernels = plan.precomputation.apply(kernels)

    n_problems, n_batches = len(formulation.problem_sizes), len(plan.batches)
    max_curve_points = min(MAX_CURVE_POINTS, MAX_TOTAL_CURVE_POINTS // n_problems)
    context = context._replace(
        cache_bytes=context.cache_bytes / min(context.workers.n_threads, n_batches),
        max_curve_points=0 if options.is_on_path else max_curve_points,
        kept_columns=context.kept_columns if n_problems == 1 else None,
    )
    fit = _Fit(formulation, C, kernels, plan, options, context, warm_start, folds)
    fit.result.curves = context.workers.map(fit.fit_batch, range(n_batches))
    if fit.failures:
        raise fit.failures[0]
    return fit.result


@dataclass
class _Fit:
    """What the batches of one fit share."""

    formulation: Formulation
    C: float
    kernels: KernelSet
    plan: FitPlan
    options: SolverOptions
    context: SolverContext
    warm_start: WarmStart | None
    folds: CalibrationFolds | None

    def __post_init__(self) -> None:
        formulation = self.formulation
        self.result = FitResult(formulation, self.C, self.folds is not None)
        # Raised at the end, as an error in a task would stop a search's other fits.
        self.failures: list[ValueError] = []
        self._scale = estimate_initial_scale(
            formulation.targets, formulation.offset, self.options.tol
        )

    def fit_batch(self, batch_index: int) -> Array:
        """Solve, record and calibrate a batch. Return its convergence curves."""
        if self.failures:
            return np.empty((0, 3))
        # A warm start can itself cause a failure, so only a cold start may fail.
        solved = self._try_warm_start(batch_index) if self.warm_start else None
        problems, result = solved or self._solve_batch(batch_index, None)
        if failure := _build_failure(problems, result, self.formulation, self.C):
            self.failures.append(failure)
            return np.empty((0, 3))

        indices = self.plan.batches[batch_index].problem_indices
        if (linear := self.kernels.linear) is not None:
            # Refining the multipliers would change sum(|coef|), which nu prescribes.
            may_refine = self.formulation.nu is None
            break_ties(problems, linear, result, self.context if may_refine else None)
        self.result.record_batch(self.formulation, indices, problems, result)
        if self.options.is_on_path and not result.primals:
            self.result.solved_batches[batch_index] = problems, result.errors
        if self.folds is not None and self.result.sigmoids is not None:
            self.result.sigmoids[indices] = calibrate_problems(
                problems,
                indices,
                result,
                self.kernels,
                self.options.tol,
                self.folds,
                self._solve_calibration_folds,
            )
        if self.context.observer is not None:
            self.context.observer.on_solved(indices, result.certificate.gap, result.tol)
        result.curve[:, 0] = indices[result.curve[:, 0].astype(np.intp)]
        return result.curve

    def _try_warm_start(self, batch_index: int) -> tuple[Dual, BatchResult] | None:
        with contextlib.suppress(SolverBreakdownError):
            problems, result = self._solve_batch(batch_index, self.warm_start)
            if not has_failure(result.statuses):
                return problems, result
        return None

    def _solve_batch(
        self, batch_index: int, warm_start: WarmStart | None
    ) -> tuple[Dual, BatchResult]:
        indices, plan, feasibility_check, nu_method = self.plan.batches[batch_index]
        kernels, options, context = self.kernels, self.options, self.context
        kernel = self._get_first_kernel(plan)
        problems = self.formulation.build_problems(indices, self.C, kernel)
        if nu_method is not None:
            task = self._build_nu_task()
            return problems, solve_nu_problems(problems, indices, nu_method, task)

        scales, errors = np.full(len(indices), self._scale), np.zeros(len(indices))
        if warm_start is not None:
            errors += self._apply_warm_start(problems, batch_index, warm_start, kernel)
        if warm_start is not None or problems.coef_sum:
            start_errors = estimate_rounding_errors(problems, problems.coef, kernel)
            errors = np.hypot(errors, start_errors)
        if feasibility_check is not None:
            unlimited = SolverOptions(options.tol)
            check = solve_problems(
                problems.copy(),
                kernels,
                feasibility_check,
                unlimited,
                context,
                scales,
                errors,
            )
            if DualStatus.UNBOUNDED in check.statuses:
                return problems, check
        return problems, solve_problems(
            problems, kernels, plan, options, context, scales, errors, indices
        )

    def _apply_warm_start(
        self, problems: Dual, batch_index: int, start: WarmStart, kernel: KernelMatrix
    ) -> Array | float:
        """Move to the start, and return the errors that its gradients already have."""
        growth = self.C / start.C if math.isfinite(self.C + start.C) else 1.0
        if batch_index in start.solved_batches and growth >= 1:
            return resume_path(problems, *start.solved_batches[batch_index], growth)
        indices = self.plan.batches[batch_index].problem_indices
        layers = self.formulation.get_layer_indices(indices, problems)
        coef = start.coef[layers, problems.rows]
        resume_fit(problems, coef, growth, kernel, must_gain=start.is_converged)
        return 0.0

    def _get_first_kernel(self, plan: SolverPlan) -> KernelMatrix:
        return (
            self.kernels.working if plan.stages[0].in_float32 else self.kernels.float64
        )

    def _plan_subproblems(self, problems: Dual, solver: str) -> SolverPlan:
        """Plan problems whose size is known only during the fit."""
        n_rows = (
            int(np.diff(problems.starts).max()) // self.formulation.variables_per_row
        )
        shape = get_shape(self.formulation, self.C, n_rows, problems.n_problems)
        return plan_solvers(solver, self.kernels, shape)

    def _build_nu_task(self) -> NuTask:
        nu, solver = self.formulation.nu, self.options.solver
        assert nu is not None
        # The inner solves of a single problem all have the same rows.
        is_single = len(self.formulation.problem_sizes) == 1
        return NuTask(
            nu,
            lambda problems: self._plan_subproblems(problems, solver),
            self.kernels,
            self.options._replace(polish=solver != "gd"),
            self.context._replace(
                max_curve_points=0, kept_columns={} if is_single else None
            ),
            self._scale,
        )

    def _solve_calibration_folds(self, folds: Dual, tols: Array) -> None:
        """Solve to a loose tolerance, from multipliers that may be outside the box."""
        plan, zeros = self._plan_subproblems(folds, "auto"), np.zeros(folds.n_problems)
        if np.diff(folds.starts).max() > MAX_SMALL_VARIABLES:
            coef = folds.make_feasible(folds.coef, zeros)
            folds.set_coef(coef, self._get_first_kernel(plan))
        else:  # A small problem is solved sooner from zero.
            folds.coef[:], folds.gradient[:] = 0, folds.target
        options = SolverOptions(1.0, self.options.max_steps, polish=False, verify=False)
        context = self.context._replace(max_curve_points=0, kept_columns=None)
        solve_problems(folds, self.kernels, plan, options, context, tols, zeros)


def _build_failure(
    problems: Dual, result: BatchResult, formulation: Formulation, C: float
) -> ValueError | None:
    """Return the error to raise if the batch has no usable model."""
    if not has_failure(result.statuses):
        return None
    if DualStatus.UNBOUNDED in result.statuses:
        return ValueError(HARD_MARGIN_MESSAGE)
    gap = result.certificate.gap[result.statuses == DualStatus.PRECISION_LIMIT].max()
    target_range = np.ptp(formulation.targets) or abs(problems.gradient).max()
    if not gap <= MAX_USABLE_GAP * target_range:
        return PrecisionLossError(
            f"The kernel's values are too large, at C={C:.3g}, for float64 to reach "
            f"tol_={result.tol.max():.3g}: rounding leaves the decision values "
            f"uncertain by {gap:.1e}. "
            "Scale the features, or lower C, gamma or degree."
        )
    return None
