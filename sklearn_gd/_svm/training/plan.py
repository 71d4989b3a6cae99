"""Decide how a fit is solved.

`build_plan` groups the problems into batches, and chooses each batch's methods and
their precision. Those choices depend on neither a timing nor the number of threads. The
stored entries depend on the size of the cache, but change no result. To see a plan, set
the logger "sklearn_gd" to the level DEBUG.

A method still adapts to what it finds: `solve_by_decomposition` sizes its working sets
and its cache, and `solve_by_newton` chooses how to solve its linear systems.
"""

import itertools
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ..._base.types import Array
from ..cost_model import solvers as costs
from ..cost_model.solvers import MAX_SMALL_VARIABLES
from ..kernels.interface import KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..kernels.linear import LinearKernel
from ..problem.dual import INFINITE_BOUND
from ..problem.formulations import Formulation
from ..solvers.interface import SolverOptions
from ..solvers.linear.newton_system import MAX_FACTORIZED_FEATURES
from ..solvers.registry import METHODS, SolverPlan, Stage
from .precomputation import (
    Precomputation,
    is_small,
    plan_full_precomputation,
    plan_precomputation,
    tabulate_callable,
)

# The number of batches, for load balancing, unless they would exceed MAX_BATCH_NS.
TARGET_BATCH_COUNT = 32
# A shorter batch would not amortize its overhead in Python.
MIN_BATCH_NS = 4e6
# The same for a batch that is solved in float32, whose verification adds overhead.
MIN_VERIFIED_BATCH_NS = 2e7
# The same for a nu formulation, which takes a dozen short solves.
MIN_NU_BATCH_NS = 6e7
# A longer batch would leave the other threads idle at the end of the fit.
MAX_BATCH_NS = 2e8

# With larger multipliers, float32's errors would be as large as the margin.
MAX_FLOAT32_BOUND = 1e6
# Batched SMO may hold a problem's whole kernel matrix, on each thread.
MAX_BATCHED_SMO_VARIABLES = 4608
# It computes that matrix on one thread, in a call that Ctrl-C cannot interrupt.
MAX_BATCHED_SMO_NS = 4e8
# The limit for a fit of one problem, where the other threads would be idle.
MAX_SINGLE_THREAD_NS = 7e6

# After this many SMO steps, a small linear problem is taken to be badly scaled.
SMO_TRIAL_STEPS = 20_000
# Coordinate descent ends early on separable data, so it is tried whenever Newton's
# method would cost this many of its epochs.
MIN_EPOCHS_TO_TRY = 100
# Coordinate descent is seldom faster once it has taken this many epochs.
MAX_TRIAL_EPOCHS = 500
# Up to this many features, Newton's method is cheaper than a search on one nu problem.
MAX_NU_NEWTON_FEATURES = 64

# "search" finds nu's margin by repeated solves, and "newton" as a primal variable.
# "search_or_newton" changes over as soon as one of the solves needs Newton's method.
NuMethod: TypeAlias = Literal["search", "search_or_newton", "newton"]


class ProblemShape(NamedTuple):
    """All that the choice of stages may depend on, besides the kernel."""

    n_variables: int  # Of the largest problem in the batch.
    n_problems_in_batch: int
    n_problems_in_fit: int
    max_bound: float  # C times the largest weight.
    supports_smo: bool = True
    has_ridge: bool = False

    @property
    def is_hard_margin(self) -> bool:
        return self.max_bound >= INFINITE_BOUND and not self.has_ridge


class BatchPlan(NamedTuple):
    """Problems that one thread solves together, and how."""

    problem_indices: Array
    solver_plan: SolverPlan
    # Runs first, if the stages could not detect that a hard margin is infeasible.
    feasibility_check: SolverPlan | None = None
    nu_method: NuMethod | None = None


class FitPlan(NamedTuple):
    """How all the problems of a formulation will be solved. It is plain data."""

    backend: str
    precomputation: Precomputation
    batches: list[BatchPlan]

    def __str__(self) -> str:
        lines = [f"back end: {self.backend}", f"stored entries: {self.precomputation}"]
        for indices, solver_plan, feasibility_check, nu_method in self.batches:
            lines.append(f"batch of {len(indices)} problem(s): {solver_plan}")
            if feasibility_check:
                lines.append(f"  feasibility check: {feasibility_check}")
            if nu_method:
                lines.append(f"  nu by: {nu_method}")
        return "\n".join(lines)


def build_plan(
    formulation: Formulation,
    C: float,
    kernels: KernelSet,
    options: SolverOptions,
    cache_bytes: float,
) -> FitPlan:
    """Plan a fit, or raise a ValueError if `options.solver` cannot solve it."""
    check_solver(options.solver, kernels, formulation.max_problem_rows)
    batches = [
        _plan_batch(indices, formulation, C, kernels, options.solver)
        for indices in _group_problems(formulation, kernels.float64, options.is_on_path)
    ]
    precomputation = Precomputation()  # A search has stored what its fits share.
    if not options.is_on_path:
        first_stage = batches[0].solver_plan.stages[0]  # Of the largest problem.
        precomputation = plan_precomputation(
            formulation, kernels.float64, first_stage, cache_bytes
        )
    return FitPlan(kernels.float64.backend_name, precomputation, batches)


def prepare_search_kernels(
    formulation: Formulation, kernels: KernelSet, cache_bytes: float
) -> KernelSet:
    """Store the entries that a search's fits share. `formulation` has all the rows."""
    if kernels.linear is None and kernels.float64.backend_name != "callable":
        full = plan_full_precomputation(formulation, kernels.float64, cache_bytes)
        return full.apply(kernels)
    kernels = tabulate_callable(kernels, formulation, cache_bytes)
    plan = build_plan(formulation, 1.0, kernels, SolverOptions(tol=1.0), cache_bytes)
    return plan.precomputation.apply(kernels)


def check_solver(solver: str, kernels: KernelSet, n_rows: int) -> None:
    """Require that `solver` supports the kernel, and a problem of `n_rows` rows."""
    if (method := METHODS.get(solver)) is None:
        return
    if n_rows > method.max_rows:
        cause = f"{n_rows} rows in one problem (its limit is {method.max_rows})"
    elif method.needs_linear_kernel and kernels.linear is None:
        cause = "any kernel but 'linear'"
    elif method.needs_cpu and kernels.float64.backend_name == "cuda":
        cause = "device='cuda'"
    else:
        return
    raise ValueError(f"solver={solver!r} does not support {cause}. Use solver='auto'.")


def get_shape(
    formulation: Formulation, C: float, n_rows: int, n_problems: int
) -> ProblemShape:
    """Describe a batch of `n_problems` problems that have up to `n_rows` rows."""
    return ProblemShape(
        n_rows * formulation.variables_per_row,
        n_problems,
        len(formulation.problem_sizes),
        C * formulation.max_weight,
        formulation.supports_smo,
        formulation.has_ridge,
    )


def plan_solvers(solver: str, kernels: KernelSet, shape: ProblemShape) -> SolverPlan:
    """Choose the methods for a batch, or for the subproblems of nu or calibration."""
    if not shape.supports_smo:
        polish_method = "cd"
    elif shape.n_problems_in_batch > 1 and _supports_batched_smo(kernels.float64):
        polish_method = "batched_smo"
    else:
        polish_method = "decomposition"
    return SolverPlan(_choose_stages(solver, kernels, shape), polish_method)


def _plan_batch(
    indices: Array, formulation: Formulation, C: float, kernels: KernelSet, solver: str
) -> BatchPlan:
    n_rows = int(formulation.problem_sizes[indices].max())
    shape = get_shape(formulation, C, n_rows, len(indices))
    solver_plan = plan_solvers(solver, kernels, shape)
    if formulation.nu is not None:
        shape = get_shape(formulation, C, formulation.max_problem_rows, len(indices))
        nu_method = _choose_nu_method(solver, kernels, shape)
        return BatchPlan(indices, solver_plan, nu_method=nu_method)
    first_method = METHODS[solver_plan.stages[0].method]
    if shape.is_hard_margin and not first_method.detects_infeasibility:
        return BatchPlan(indices, solver_plan, plan_solvers("smo", kernels, shape))
    return BatchPlan(indices, solver_plan)


def _choose_stages(
    solver: str, kernels: KernelSet, shape: ProblemShape
) -> tuple[Stage, ...]:
    if solver in METHODS:
        return (Stage(solver),)
    kernel, linear = kernels.float64, kernels.linear
    if solver == "smo" or linear is None or shape.max_bound == math.inf:
        return _choose_smo_stages(kernel, shape)
    if kernel.backend_name == "cuda":  # A GPU cannot visit rows one by one.
        is_wide = linear.X.shape[1] > min(MAX_FACTORIZED_FEATURES, shape.n_variables)
        return _choose_smo_stages(kernel, shape) if is_wide else (Stage("newton"),)
    stages = _choose_linear_stages(linear, shape)
    if shape.supports_smo and shape.n_variables <= MAX_SMALL_VARIABLES:
        return Stage("batched_smo", max_steps=SMO_TRIAL_STEPS), *stages
    return stages


def _choose_smo_stages(kernel: KernelMatrix, shape: ProblemShape) -> tuple[Stage, ...]:
    """Try the fastest method and precision first, and end with the most robust."""
    size = shape.n_variables
    in_float32 = size > MAX_SMALL_VARIABLES and shape.max_bound <= MAX_FLOAT32_BOUND
    matrix_ns = size**2 * kernel.entry_cost_ns / (2 if in_float32 else 1)
    is_single = shape.n_problems_in_fit == 1
    stages = []
    if (
        _supports_batched_smo(kernel)
        and size <= MAX_BATCHED_SMO_VARIABLES
        and matrix_ns <= (MAX_SINGLE_THREAD_NS if is_single else MAX_BATCHED_SMO_NS)
    ):
        stages.append(Stage("batched_smo", in_float32))
    if in_float32:
        stages.append(Stage("decomposition", in_float32))
    return *stages, Stage("decomposition")


def _supports_batched_smo(kernel: KernelMatrix) -> bool:
    """Its compiled loop has to compute or read the kernel's entries by itself."""
    return kernel.backend_name in ("cpu", "precomputed")


def _choose_linear_stages(
    linear: LinearKernel, shape: ProblemShape
) -> tuple[Stage, ...]:
    """Try coordinate descent, if it may be faster, for as long as Newton would take.

    Its epochs grow with C |x|^2, and so with the features' scales. Newton's method
    hardly depends on those, but its factorization is cubic in their number.
    """
    backend, size = linear.cpu_backend, shape.n_variables
    newton_ns = costs.estimate_linear_newton_ns(
        size,
        linear.X.shape[1],
        shape.has_ridge,
        backend.row_cost_ns,
        backend.outer_product_cost_ns,
    )
    epoch_ns = size * costs.estimate_coordinate_step_ns(backend.row_cost_ns)
    affordable_epochs = (newton_ns - costs.COORDINATE_DESCENT_OVERHEAD_NS) / epoch_ns
    conditioning = shape.max_bound * float(backend.diagonal.mean())
    expected_epochs = costs.estimate_coordinate_epochs(conditioning, shape.has_ridge)
    if affordable_epochs < min(expected_epochs, MIN_EPOCHS_TO_TRY):
        return (Stage("newton"),)
    max_epochs = min(affordable_epochs, MAX_TRIAL_EPOCHS) // 1
    stages = Stage("cd", max_steps=max_epochs), Stage("newton")
    if len(linear.dominant_features):
        return Stage("scaled_cd", max_steps=max_epochs), *stages
    return stages


def _choose_nu_method(solver: str, kernels: KernelSet, shape: ProblemShape) -> NuMethod:
    if kernels.linear is None:
        return "search"
    methods = [stage.method for stage in _choose_stages(solver, kernels, shape)]
    n_features = kernels.linear.X.shape[1]
    if "newton" not in methods or n_features > MAX_FACTORIZED_FEATURES:
        return "search"
    is_cheap = shape.n_problems_in_batch == 1 and n_features <= MAX_NU_NEWTON_FEATURES
    return "newton" if is_cheap or methods[0] == "newton" else "search_or_newton"


def _group_problems(
    formulation: Formulation, kernel: KernelMatrix, is_on_path: bool
) -> list[Array]:
    """Group problems by size. The largest come first, so that threads end together."""
    min_batch_ns = MIN_BATCH_NS if formulation.nu is None else MIN_NU_BATCH_NS
    if not is_small(formulation):
        min_batch_ns = max(min_batch_ns, MIN_VERIFIED_BATCH_NS)
    if is_on_path:  # A search keeps its threads busy with other paths.
        min_batch_ns = MAX_BATCH_NS

    sizes, entry_ns = formulation.problem_sizes, kernel.entry_cost_ns
    max_ns = costs.estimate_smo_problem_ns(formulation.max_problem_rows, entry_ns)
    if len(sizes) * max_ns <= min_batch_ns:
        return [np.arange(len(sizes))]
    order = (-sizes).argsort(kind="stable")
    problem_ns = costs.estimate_smo_problem_ns(sizes[order], entry_ns)
    total_ns, start_ns = problem_ns.sum(), problem_ns.cumsum() - problem_ns
    if total_ns <= min_batch_ns:
        return [order]
    # More batches balance the threads better, and fewer have less overhead.
    batch_ns = max(
        total_ns / TARGET_BATCH_COUNT, math.sqrt(total_ns * min_batch_ns / 2)
    )
    batch_ns = total_ns / math.ceil(total_ns / min(batch_ns, MAX_BATCH_NS))
    edges = np.unique(start_ns.searchsorted(np.arange(0, start_ns[-1] + 1, batch_ns)))
    return [order[a:b] for a, b in itertools.pairwise([*edges, len(order)]) if a < b]
