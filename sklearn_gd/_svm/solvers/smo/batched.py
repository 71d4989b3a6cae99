"""Solve many small problems by SMO in one compiled call, computing columns on demand.

A column of the kernel is computed at most once, and only for a variable that SMO moves
or is likely to move. That is often a small fraction of the matrix.

    for each problem, until its gap is within tol:
        take a round of SMO's steps, on the active variables if they are few,
            or a Newton step if SMO converges slowly
        update the gradient in float64
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ...._base.jit import simd
from ...._base.jit.decorators import INDEX_ZERO, compiled
from ...._base.types import Array
from ...cost_model.solvers import bound_smo_step_ns, count_smo_steps_per_newton_step
from ...kernels.cpu.backend import CpuKernel
from ...kernels.cpu.columns import COLUMN_OFFSETS, reset_columns
from ...kernels.cpu.tiles import KernelSource
from ...problem.dual import (
    COEF,
    GRADIENT,
    LOWER,
    UPPER,
    Dual,
    compute_gradient_bounds,
    is_free,
)
from ..interface import SolverContext, StageResult, StoppingCriteria
from .column_requests import ProblemKernel, choose_columns_per_pass, request_column
from .newton_step import NewtonWorkspace, allocate_newton_workspace, take_newton_step
from .step import DIAGONAL, initialize_scores, subtract_columns, take_steps
from .workspace import (
    ACTIVE,
    ACTIVE_OFFSETS,
    CHANGES,
    MIN_VARIABLES_TO_SHRINK,
    MOVED_OFFSETS,
    N_SMO_STATE_ROWS,
    STORED_MASK,
    SmoWorkspace,
    get_workspace,
)

# SMO stops at this fraction of `tol`, as the verification in float64 may disagree.
SMO_TOL_FRACTION = 0.9
# Where SMO converges slowly its gap oscillates, and one of many rounds would end below
# `tol` by chance. Such rounds go on to this fraction of it.
SLOW_TOL_FRACTION = 0.7
# With up to this many free variables, the optimum costs little more than `tol` did.
MAX_POLISH_FREE = 200
# A compiled call returns after about this long, for Ctrl-C and the deadline.
MAX_CALL_NS = 5e7
# A problem whose steps take longer goes on to the next stage, which can be interrupted.
MAX_PROBLEM_NS = 6e8
# The fixed cost of a problem, so that very many tiny ones also end a call.
PROBLEM_OVERHEAD_NS = 1000
# A problem also goes on after this many Newton steps, which the estimate leaves out.
MAX_NEWTON_STEPS = 50
# A round on the active variables ends at this fraction of the gap, as the others drift.
SHRUNK_ROUND_GAP_FRACTION = 0.1
# For the same reason, it ends after this many steps for each active variable.
SHRUNK_ROUND_STEPS = 8


class _Batch(NamedTuple):
    """The arrays of a `Dual`, its stopping criteria, and the results to fill in."""

    rows: Array
    state: Array
    starts: Array
    diagonal: Array
    tol: Array
    polish_tol: Array
    max_steps: Array
    n_steps: Array
    errors: Array
    curve: Array
    columns_per_pass: int
    entry_ns: float


def solve_by_batched_smo(
    problems: Dual,
    kernel: CpuKernel,
    criteria: StoppingCriteria,
    context: SolverContext,
) -> StageResult:
    n_problems, dtype = problems.n_problems, kernel.dtype
    size = int((problems.starts[1:] - problems.starts[:-1]).max())
    source, rows, diagonal = kernel.source, problems.rows, kernel.diagonal
    columns_per_pass = choose_columns_per_pass(size, source, dtype)
    if source.left.values.dtype != dtype:
        # Converting the rows first saves compiling the solver for mixed precision.
        unique_rows, rows = np.unique(rows, return_inverse=True)
        source, diagonal = source.take_in_float64(unique_rows), diagonal[unique_rows]
    batch = _Batch(
        rows,
        problems.state,
        problems.starts,
        diagonal,
        criteria.tol,
        criteria.polish_tol,
        criteria.max_steps,
        n_steps=np.zeros(n_problems),
        errors=np.zeros(n_problems),
        curve=np.empty((n_problems * context.max_curve_points, 3)),
        columns_per_pass=columns_per_pass,
        entry_ns=kernel.entry_cost_ns,
    )
    workspace = get_workspace(n_problems, size, source, dtype, context)
    newton_workspace = allocate_newton_workspace(size)

    # An observer is notified of each problem, and may end the fit after any.
    indices = criteria.problem_indices
    observer = None if indices is None else context.observer
    max_ns, n_solved = 0.0 if observer else MAX_CALL_NS, 0
    while n_solved < n_problems and not context.should_stop:
        n_solved = _solve_next_problems(
            batch, source, workspace, newton_workspace, n_solved, max_ns
        )
        if observer and indices is not None:
            last = np.array([n_solved - 1])
            gap = problems.select_problems(last)[0].compute_gaps()
            if gap <= criteria.tol[last]:
                observer.on_solved(indices[last], gap.clip(0), criteria.tol[last])
    curve = batch.curve[: workspace.counters["n_curve_points"]].copy()
    return StageResult(batch.n_steps, batch.errors, curve, {})


@compiled
def _solve_next_problems(
    batch: _Batch,
    source: KernelSource,
    workspace: SmoWorkspace,
    newton_workspace: NewtonWorkspace,
    first_problem: int,
    max_ns: float,
) -> int:
    """Solve problems for about `max_ns`, and return the index of the next one."""
    simd.optimize_for_size()
    n_problems, counters, call_ns = len(batch.starts) - 1, workspace.counters, 0.0
    for k in range(first_problem, n_problems):
        start, rows = batch.starts[k], batch.rows[batch.starts[k] : batch.starts[k + 1]]
        has_kept_columns = k == 0 and workspace.columns.n_stored[0] > 0
        if not has_kept_columns:
            reset_columns(source, rows, workspace.columns)
        _load_problem(batch.state, start, rows, batch.diagonal, workspace)
        first_point = counters.n_curve_points
        batch.errors[k], steps_ns = _solve_problem(
            ProblemKernel(source, rows, batch.columns_per_pass),
            batch.state,
            start,
            batch.tol[k],
            batch.polish_tol[k],
            int(min(batch.max_steps[k], 1e18)),
            batch.curve[: first_point + len(batch.curve) // n_problems],
            workspace,
            newton_workspace,
        )
        batch.n_steps[k] = counters.n_steps
        for point in range(first_point, counters.n_curve_points):
            batch.curve[point, 0] = k
        n_entries = workspace.columns.n_stored[0] * len(rows)
        call_ns += PROBLEM_OVERHEAD_NS + n_entries * batch.entry_ns + steps_ns
        if call_ns > max_ns:
            return k + 1
    return n_problems


@compiled
def _solve_problem(
    kernel: ProblemKernel,
    batch_state: Array,
    start: int,
    tol: float,
    polish_tol: float,
    max_steps: int,
    curve: Array,
    workspace: SmoWorkspace,
    newton_workspace: NewtonWorkspace,
) -> tuple[float, float]:
    """Solve the loaded problem. Return its rounding error, and its steps' duration."""
    simd.optimize_for_size()
    n_variables, counters, state = len(kernel.rows), workspace.counters, workspace.state
    offsets = workspace.columns.index_table[COLUMN_OFFSETS, :n_variables]
    n_free = n_newton_steps = last_newton_step = INDEX_ZERO
    error, steps_ns, is_polishing = 0.0, 0.0, False
    may_shrink = (
        n_variables >= MIN_VARIABLES_TO_SHRINK and len(workspace.active_columns) > 0
    )
    while counters.n_steps < max_steps and n_newton_steps <= MAX_NEWTON_STEPS:
        max_up, min_low = compute_gradient_bounds(state, INDEX_ZERO, n_variables)
        gap, first_step = max_up - min_low, counters.n_steps
        if gap <= tol and 0 < n_free <= MAX_POLISH_FREE:
            tol, is_polishing = polish_tol, True
        is_slow = may_shrink and first_step > 2 * n_variables
        required_gap = SLOW_TOL_FRACTION * tol if is_slow else tol
        if not gap > max(required_gap, error) or steps_ns > MAX_PROBLEM_NS:
            break
        n_active = n_variables
        if may_shrink and first_step:
            n_active = _list_active_variables(max_up, min_low, n_variables, workspace)

        # A Newton step is slow if it has to move many variables to their bounds, so SMO
        # first gets some steps to do that. By the time of a polish, it has.
        newton_interval = count_smo_steps_per_newton_step(n_free, n_active)
        newton_interval += 0 if is_polishing else 2 * n_active
        round_steps = min(last_newton_step + newton_interval, max_steps) - first_step
        is_stalled = False
        if round_steps <= 0:
            for i in range(n_variables):  # After a warm start, columns can be missing.
                if offsets[i] < 0 and is_free(state, i):
                    request_column(kernel, i, workspace)
            take_newton_step(workspace.columns.store, offsets, state, newton_workspace)
            last_newton_step, n_newton_steps = first_step, n_newton_steps + 1
        else:
            round_tol = SMO_TOL_FRACTION * required_gap
            if n_active < n_variables:
                round_tol = max(round_tol, SHRUNK_ROUND_GAP_FRACTION * gap)
                round_steps = min(round_steps, SHRUNK_ROUND_STEPS * n_active)
            elif may_shrink:  # End the round in time to try shrinking again.
                round_steps = min(round_steps, n_variables // 4 + first_step // 4)
            is_store_full = _run_smo_round(
                kernel, n_active, gap, round_tol, round_steps, curve, workspace
            )
            is_stalled = is_store_full or counters.n_steps == first_step
            steps_ns += (counters.n_steps - first_step) * bound_smo_step_ns(n_active)
        n_free, round_error = _finish_round(batch_state, start, n_variables, workspace)
        error = math.sqrt(error * error + round_error * round_error)
        if is_stalled:
            break
    return error, steps_ns


@compiled
def _list_active_variables(
    max_up: float, min_low: float, n_variables: int, workspace: SmoWorkspace
) -> int:
    """List the variables that are in a violating pair, and return their number.

    If they are more than half, return `n_variables`, as shrinking would cost more.
    """
    simd.optimize_for_size()
    state, n_active = workspace.state, 0
    for i in range(n_variables):
        can_increase = (state[COEF, i] < state[UPPER, i]) & (
            state[GRADIENT, i] >= min_low
        )
        can_decrease = (state[COEF, i] > state[LOWER, i]) & (
            state[GRADIENT, i] <= max_up
        )
        workspace.indices[ACTIVE, n_active] = i
        n_active += can_increase | can_decrease
    return n_active if 2 * n_active <= n_variables else n_variables


@compiled
def _run_smo_round(
    kernel: ProblemKernel,
    n_active: int,
    gap: float,
    tol: float,
    max_steps: int,
    curve: Array,
    workspace: SmoWorkspace,
) -> bool:
    """Step on the active variables. Return True if the column store has filled up."""
    simd.optimize_for_size()
    counters, active = workspace.counters, workspace.indices[ACTIVE, :n_active]
    K, state, scratch = workspace.columns.store, workspace.state, workspace.scratch
    offsets = workspace.columns.index_table[COLUMN_OFFSETS, :n_active]
    is_shrunk = n_active < len(kernel.rows)
    if is_shrunk:
        K, state = workspace.active_columns, workspace.active_state
        scratch = workspace.active_scratch
        offsets = workspace.indices[ACTIVE_OFFSETS, :n_active]
        for a in range(n_active):
            scratch[DIAGONAL, a] = workspace.scratch[DIAGONAL, active[a]]
            offsets[a] = -1
            for row in range(N_SMO_STATE_ROWS):
                state[row, a] = workspace.state[row, active[a]]
    initialize_scores(state, n_active, scratch)

    last_step, next_offset, is_full = counters.n_steps + max_steps, INDEX_ZERO, False
    while counters.n_steps < last_step and gap > tol and not is_full:
        pause_step = counters.n_steps + _record_curve_point(gap, curve, counters)
        counters.n_steps, gap, missing = take_steps(
            K,
            offsets,
            state,
            tol,
            counters.n_steps,
            min(last_step, pause_step),
            scratch,
        )
        if missing >= 0:
            variable = active[missing] if is_shrunk else missing
            is_full = not request_column(kernel, variable, workspace)
            if is_shrunk and not is_full:
                offsets[missing] = next_offset
                next_offset += _gather_column(variable, active, next_offset, workspace)
    for a in range(n_active if is_shrunk else 0):
        workspace.state[COEF, active[a]] = state[COEF, a]
    return is_full


@compiled
def _record_curve_point(gap: float, curve: Array, counters: Any) -> int:
    """Add a point to the curve if one is due. Return the steps until the next one."""
    n_steps, point = counters.n_steps, counters.n_curve_points
    if point == len(curve):
        return 2**62
    if n_steps >= counters.next_curve_step and gap < np.inf:
        curve[point, 1], curve[point, 2] = n_steps, gap
        counters.n_curve_points = point + 1
        counters.next_curve_step = n_steps + 1 + n_steps // 4
    return max(counters.next_curve_step - n_steps, 1)


@compiled
def _gather_column(
    variable: int, active: Array, offset: int, workspace: SmoWorkspace
) -> int:
    """Copy a stored column's active entries to `offset`. Return their padded count."""
    columns, out = workspace.columns, workspace.active_columns[offset:]
    column = columns.store[columns.index_table[COLUMN_OFFSETS, variable] :]
    size = len(active) + -len(active) % simd.width(out)
    for a in range(len(active)):
        out[a] = column[np.uintp(active[a])]
    for a in range(len(active), size):
        out[a] = 0
    return size


@compiled
def _load_problem(
    batch_state: Array,
    start: int,
    rows: Array,
    diagonal: Array,
    workspace: SmoWorkspace,
) -> None:
    """Copy the problem whose variables begin at `start` into the workspace."""
    simd.optimize_for_size()
    workspace.counters.n_steps = workspace.counters.next_curve_step = 0
    for i in range(len(rows)):
        is_stored = workspace.columns.index_table[COLUMN_OFFSETS, i] >= 0
        workspace.scratch[STORED_MASK, i] = np.inf if is_stored else 0
        workspace.scratch[DIAGONAL, i] = diagonal[rows[i]]
        for row in range(N_SMO_STATE_ROWS):
            workspace.state[row, i] = batch_state[row, start + i]


@compiled
def _finish_round(
    batch_state: Array, start: int, n_variables: int, workspace: SmoWorkspace
) -> tuple[int, float]:
    """Update the gradient for the multipliers that moved, and copy both to the batch.

    Return the number of free variables, and the rounding error added to the gradient.
    """
    simd.optimize_for_size()
    store, state = workspace.columns.store, workspace.state
    moved_offsets = workspace.indices[MOVED_OFFSETS]
    n_moved, n_free, n_support, squared_terms = 0, 0, 0, 0.0
    for i in range(n_variables):
        change = state[COEF, i] - batch_state[COEF, start + i]
        state[CHANGES, n_moved] = change
        moved_offsets[n_moved] = workspace.columns.index_table[COLUMN_OFFSETS, i]
        n_moved += change != 0
        squared_terms += (change * workspace.scratch[DIAGONAL, i]) ** 2
        n_free += is_free(state, i)
        n_support += state[COEF, i] != 0
    workspace.counters.n_support = n_support
    gradient = state[GRADIENT, : n_variables + -n_variables % simd.width(store)]
    subtract_columns(store, moved_offsets[:n_moved], state[CHANGES], gradient)
    for i in range(n_variables):
        batch_state[COEF, start + i] = state[COEF, i]
        batch_state[GRADIENT, start + i] = gradient[i]
    epsilon = 2.0**-23 if store.itemsize == 4 else 2.0**-52
    return n_free, epsilon * math.sqrt(squared_terms)
