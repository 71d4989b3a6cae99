"""SciPy's minimizers, adapted to record their steps in a monitor and stop by its rule.

They expect coordinates in which the cost and the distance to the minimum are both about
one.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, dual_annealing, minimize

from .._base.types import Array
from .monitor import ConvergenceMonitor, EvaluatedPoint
from .status import Status

# A method that compares costs cannot locate a minimum better than the square root of
# their rounding error, about 1e-8. The larger value allows for many dimensions.
SCIPY_RESOLUTION = 1e-6

# The monitor decides when to stop, so SciPy's own limits are disabled.
_NO_ITERATION_LIMIT = 2**31 - 1
_LBFGS_OPTIONS = {
    "ftol": 0,
    "gtol": 0,
    "maxiter": _NO_ITERATION_LIMIT,
    "maxfun": _NO_ITERATION_LIMIT,
}
# Where the curvature jumps from zero to a large value, a line search needs more than
# SciPy's default of 20 trials.
_LBFGS_ARGUMENTS = {"method": "L-BFGS-B", "options": _LBFGS_OPTIONS | {"maxls": 100}}
# The costs at the vertices of a smaller simplex differ only by rounding error.
_MIN_SIMPLEX_SIZE = 1e-9
# A run is this short because the monitor can stop annealing only between runs.
_ANNEALING_ITERATIONS = 10


@dataclass(frozen=True)
class ScaledObjective:
    """A cost in SciPy's coordinates, with the map back to the monitor's points."""

    start: Array
    compute_cost_and_gradient: Callable[[Array], tuple[float, Array]]
    evaluate_position: Callable[[Array], EvaluatedPoint]
    bounds: Array | None = None

    @property
    def size(self) -> int:
        return len(self.start)

    def compute_cost(self, point: Array) -> float:
        return self.compute_cost_and_gradient(point)[0]

    def compute_gradient(self, point: Array) -> Array:
        return self.compute_cost_and_gradient(point)[1]


def minimize_lbfgs(scaled: ScaledObjective, monitor: ConvergenceMonitor) -> Status:
    """Run L-BFGS-B, which approximates the Hessian from its last few gradients."""
    run_method = partial(
        minimize, scaled.compute_cost_and_gradient, jac=True, **_LBFGS_ARGUMENTS
    )
    return _run_with_restarts(
        partial(run_method, bounds=scaled.bounds), scaled, monitor
    )


def minimize_nelder_mead(
    scaled: ScaledObjective, monitor: ConvergenceMonitor
) -> Status:
    """Run the Nelder-Mead simplex search, which uses no gradient."""
    vertices = np.eye(scaled.size + 1, scaled.size, k=-1)

    def run_method(start: Array, callback: Callable[..., None]) -> OptimizeResult:
        options = {
            "initial_simplex": start + vertices,
            "adaptive": scaled.size > 2,
            "xatol": _MIN_SIMPLEX_SIZE,
            "fatol": math.inf,
            "maxiter": _NO_ITERATION_LIMIT,
        }
        minimize_simplex = partial(minimize, method="Nelder-Mead", options=options)
        return minimize_simplex(scaled.compute_cost, start, callback=callback)

    return _run_with_restarts(run_method, scaled, monitor)


def minimize_annealing(
    scaled: ScaledObjective, monitor: ConvergenceMonitor, random_state: Any
) -> Status:
    """Run simulated annealing. A step is one short cooling run with local searches."""
    random_argument = {"seed": random_state}
    if "rng" in inspect.signature(dual_annealing).parameters:  # Since SciPy 1.15.
        random_argument = {
            "rng": np.random.default_rng(random_state.randint(2**31 - 1))
        }

    def run_method(start: Array, callback: Callable[..., None]) -> OptimizeResult:
        return dual_annealing(
            scaled.compute_cost,
            bounds=np.column_stack([start - 2, start + 2]),
            x0=start,
            maxiter=_ANNEALING_ITERATIONS,
            minimizer_kwargs={"jac": scaled.compute_gradient, **_LBFGS_ARGUMENTS},
            **random_argument,
        )

    return _run_with_restarts(run_method, scaled, monitor)


def _run_with_restarts(
    run_method: Callable[..., OptimizeResult],
    scaled: ScaledObjective,
    monitor: ConvergenceMonitor,
) -> Status:
    """Restart a SciPy method from its last point for as long as the cost decreases."""

    def record_iterate(intermediate_result: OptimizeResult) -> None:
        monitor.record_step(scaled.evaluate_position(intermediate_result.x))
        if monitor.should_stop:
            raise StopIteration

    point, cost = scaled.start, math.inf
    if not scaled.size:  # SciPy rejects a problem with no variables.
        monitor.run([scaled.evaluate_position(point)])
    while not monitor.should_stop:
        n_recorded = len(monitor.costs)
        result = run_method(point, callback=record_iterate)
        if len(monitor.costs) == n_recorded:
            monitor.record_step(scaled.evaluate_position(result.x))
        if not monitor.should_stop and (
            monitor.is_within_resolution or result.fun >= cost
        ):
            monitor.report_stall()
        point, cost = result.x, result.fun
    return monitor.status
