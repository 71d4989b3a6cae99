"""The table of solution methods. `training.plan` chooses among them."""

import functools
import math
from typing import NamedTuple

from .interface import StageMethod, make_batch_solver
from .linear.augmented_lagrangian import solve_by_newton
from .linear.column_scaling import solve_with_scaled_columns
from .linear.coordinate_descent import solve_by_coordinates
from .projected_gradient import solve_by_projection
from .qp import solve_by_cvxopt
from .smo.batched import solve_by_batched_smo
from .smo.decomposition import solve_by_decomposition
from .smo.subproblem import solve_by_smo

# SMO may take a kernel matrix of this size as a single working set. cvxopt may not, as
# its cost grows with the cube of the number of variables.
MAX_FULL_KERNEL_BYTES = 2**28


class Method(NamedTuple):
    """A solution method, with its limits and its requirements."""

    solver: str  # The value of `solver_` after it has run.
    solve: StageMethod
    # Its own limit on steps for one problem, which applies even with max_iter=-1.
    max_steps: float = math.inf
    # The most rows in one problem. With more, time or memory would run out.
    max_rows: float = math.inf
    needs_linear_kernel: bool = False
    needs_cpu: bool = False
    # Whether it finds out in reasonable time that a hard margin cannot be met.
    detects_infeasibility: bool = False


_COORDINATE_DESCENT = Method(
    "cd",
    make_batch_solver(solve_by_coordinates),
    max_steps=100_000,
    needs_linear_kernel=True,
    needs_cpu=True,
)

# A method whose key equals its `solver` can be requested by the parameter `solver`.
METHODS = {
    "batched_smo": Method(
        "smo", solve_by_batched_smo, needs_cpu=True, detects_infeasibility=True
    ),
    "decomposition": Method(
        "smo",
        make_batch_solver(
            functools.partial(
                solve_by_decomposition, solve_by_smo, MAX_FULL_KERNEL_BYTES
            )
        ),
        detects_infeasibility=True,
    ),
    "qp": Method(
        "qp",
        make_batch_solver(
            functools.partial(solve_by_decomposition, solve_by_cvxopt, 0)
        ),
        max_rows=50_000,
        detects_infeasibility=True,
    ),
    # Its steps are cheap, but badly scaled features can need billions of them.
    "gd": Method(
        "gd", make_batch_solver(solve_by_projection), max_steps=200_000, max_rows=20_000
    ),
    "cd": _COORDINATE_DESCENT,
    "scaled_cd": _COORDINATE_DESCENT._replace(
        solve=make_batch_solver(solve_with_scaled_columns)
    ),
    "newton": Method(
        "newton", make_batch_solver(solve_by_newton), needs_linear_kernel=True
    ),
}
DUAL_SOLVERS = tuple(dict.fromkeys(method.solver for method in METHODS.values()))
LINEAR_SOLVERS = tuple(
    name
    for name in DUAL_SOLVERS
    if name in METHODS and METHODS[name].needs_linear_kernel
)


class Stage(NamedTuple):
    """A method, which is repeated for as long as it halves the verified gap."""

    method: str  # A key of METHODS.
    in_float32: bool = False
    max_steps: float = math.inf

    def __str__(self) -> str:
        limit = f", at most {self.max_steps:g} steps" * (self.max_steps < math.inf)
        precision = "float32 if safe" if self.in_float32 else "float64"
        return f"{self.method} ({precision}{limit})"


class SolverPlan(NamedTuple):
    """The methods for a batch of problems."""

    # Each stage takes the problems that those before it have left unsolved.
    stages: tuple[Stage, ...]
    # The method that takes a few variables of each problem to their exact optimum.
    polish_method: str = "decomposition"

    def __str__(self) -> str:
        return (
            f"{', then '.join(map(str, self.stages))}; polish by {self.polish_method}"
        )
