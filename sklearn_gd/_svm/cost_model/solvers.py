"""The solvers' cost for one step, or for a whole problem."""

import math
from typing import Any

import numpy as np

from ..._base.jit.decorators import compiled, inlined

# Up to this many variables a problem is *small*: float32 saves less time than verifying
# its answer in float64 costs.
MAX_SMALL_VARIABLES = 600
# The Python work of coordinate descent on one problem, in its two or three rounds.
COORDINATE_DESCENT_OVERHEAD_NS = 1e6


def estimate_smo_problem_ns(n_rows: Any, entry_ns: float) -> Any:
    """Estimate SMO on problems of `n_rows` rows, which is a number or an array."""
    n_columns = np.minimum(n_rows / 2, 200 + n_rows / 8)
    return 4000 + n_rows * (200 + n_columns * (0.5 + entry_ns))


@inlined
def bound_smo_step_ns(n_variables: int) -> int:
    """Bound one SMO step from above, for limits on the duration of a call."""
    return 100 + n_variables


@compiled
def count_smo_steps_per_newton_step(n_free: int, n_variables: int) -> int:
    """Return how many SMO steps take as long as a Newton step on the free variables."""
    newton_ns = 500 + 10 * n_variables + n_free * n_free * (3 + 0.02 * n_free)
    return 1 + int(newton_ns / (80 + 0.3 * n_variables))


def estimate_coordinate_step_ns(row_ns: float) -> float:
    """Estimate coordinate descent's step on one variable, which reads its row twice."""
    return 25 + 2 * row_ns


def estimate_coordinate_epochs(conditioning: float, has_ridge: bool) -> float:
    """Estimate coordinate descent's epochs. `conditioning` is C times a mean |x|^2."""
    return (30 if has_ridge else 10) * math.sqrt(1 + conditioning)


def estimate_linear_newton_ns(
    n_variables: int,
    n_features: int,
    has_ridge: bool,
    row_ns: float,
    outer_product_ns: float,
) -> float:
    """Estimate the augmented Lagrangian method on a whole problem."""
    n_steps = 8 if has_ridge else 12 * math.log2(2 + n_features)
    # Without a ridge, shrinking removes most rows from the later passes.
    n_passes = n_steps if has_ridge else 0.45 * n_steps
    factorization_ns = n_steps * (1.5e5 + 0.012 * n_features**3)
    passes_ns = n_variables * n_passes * (15 + 1.5 * row_ns)
    return factorization_ns + passes_ns + n_variables * 2 * outer_product_ns
