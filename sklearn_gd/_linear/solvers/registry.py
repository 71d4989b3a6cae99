"""The solvers and their capabilities, which determine "auto" and the error messages."""

import enum
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

from ..._optim.descent import CONJUGATE_RESOLUTION
from ..._optim.monitor import ConvergenceMonitor
from ..._optim.scipy_methods import SCIPY_RESOLUTION
from ..._optim.status import Status
from ..preconditioning.problem import LinearProblem
from . import coordinate_descent, full_batch, interior_point, stochastic
from .settings import RegressionSettings


class Capability(enum.Flag):
    """A feature that a fit may require, and that only some solvers support."""

    L1 = enum.auto()
    POSITIVE = enum.auto()
    SMOOTH_LOSS = enum.auto()
    PIECEWISE_LINEAR_LOSS = enum.auto()
    LEARNING_RATE = enum.auto()
    MOMENTUM = enum.auto()
    BATCHES = enum.auto()
    DASK = enum.auto()
    PARTIAL_FIT = enum.auto()


_CAPABILITY_DESCRIPTIONS = {
    Capability.L1: "an L1 penalty (alpha > 0 and l1_ratio > 0)",
    Capability.POSITIVE: "positive=True",
    Capability.SMOOTH_LOSS: "a smooth loss other than 'squared_error'",
    Capability.PIECEWISE_LINEAR_LOSS: "the loss 'epsilon_insensitive' or 'quantile'",
    Capability.LEARNING_RATE: "a numeric learning_rate",
    Capability.MOMENTUM: "momentum",
    Capability.BATCHES: "batch_size, schedule or average",
    Capability.DASK: "Dask input",
    Capability.PARTIAL_FIT: "the stochastic steps that partial_fit requires here",
}
# Sampling noise may stall a fit at this distance, where its excess error is a
# thousandth.
_STOCHASTIC_RESOLUTION = 0.03
# Above this number of features, and above `_MIN_WIDE_RATIO` features per row, a matrix
# of all features costs more than L-BFGS with a working set.
_MIN_WIDE_FEATURES = 1000
# With fewer features per row, the interior-point method remains the faster.
_MIN_WIDE_RATIO = 4
_NO_CAPABILITIES = Capability(0)
_NONSMOOTH_PENALTY = Capability.L1 | Capability.POSITIVE
_FULL_BATCH = Capability.SMOOTH_LOSS | Capability.DASK


@dataclass(frozen=True)
class SolverSpec:
    """An entry of `REGRESSION_SOLVERS`.

    `run` passes its steps to the monitor and returns the status. `resolution` is the
    distance that counts as converged once it stalls. With `needs_factor`, it always
    gets a preconditioner that whitens all features.
    """

    run: Callable[[LinearProblem, ConvergenceMonitor, RegressionSettings], Status]
    supports: Capability
    # "auto" selects it for these only if there is no alternative.
    slow_for: Capability = _NO_CAPABILITIES
    # If set, it accepts only fits that require one of these.
    only_for: Capability = _NO_CAPABILITIES
    needs_factor: bool = False
    # Above this, it would take too much time or memory.
    max_features: float = math.inf
    min_iter: int = 1
    resolution: float = 0.0

    @property
    def is_stochastic(self) -> bool:
        return Capability.BATCHES in self.supports

    @property
    def handles_breakpoints(self) -> bool:
        """True if it needs no smoothing, proximal step or Newton verification."""
        return self.only_for is Capability.PIECEWISE_LINEAR_LOSS

    def can_solve(self, required: Capability, n_features: int) -> bool:
        if self.only_for and not required & self.only_for:
            return False
        return required in self.supports and n_features <= self.max_features


# "auto" selects the first entry that supports the fit.
REGRESSION_SOLVERS = {
    # The second step removes the first one's rounding error, which can show in the
    # coefficients even when the predictions are within `tol`.
    "cg": SolverSpec(
        full_batch.run_conjugate_gradients,
        _FULL_BATCH,
        min_iter=2,
        resolution=CONJUGATE_RESOLUTION,
    ),
    "cd": SolverSpec(
        coordinate_descent.run_coordinate_descent,
        _NONSMOOTH_PENALTY | Capability.DASK,
        only_for=_NONSMOOTH_PENALTY,
    ),
    "gd": SolverSpec(
        full_batch.run_gradient_descent,
        _FULL_BATCH | Capability.LEARNING_RATE | Capability.MOMENTUM,
    ),
    "nesterov": SolverSpec(
        full_batch.run_nesterov,
        _FULL_BATCH | _NONSMOOTH_PENALTY | Capability.LEARNING_RATE,
        slow_for=Capability.SMOOTH_LOSS,
    ),
    "interior-point": SolverSpec(
        interior_point.run_interior_point,
        Capability.PIECEWISE_LINEAR_LOSS | _NONSMOOTH_PENALTY,
        only_for=Capability.PIECEWISE_LINEAR_LOSS,
        max_features=5000,
        resolution=interior_point.INTERIOR_POINT_RESOLUTION,
    ),
    "lbfgs": SolverSpec(
        full_batch.run_lbfgs,
        _FULL_BATCH | _NONSMOOTH_PENALTY | Capability.PIECEWISE_LINEAR_LOSS,
        resolution=SCIPY_RESOLUTION,
    ),
    "sgd": SolverSpec(
        stochastic.run_epochs,
        ~Capability.DASK,
        slow_for=~_NO_CAPABILITIES,
        resolution=_STOCHASTIC_RESOLUTION,
    ),
    "adam": SolverSpec(
        stochastic.run_epochs,
        ~Capability.DASK,
        slow_for=~_NO_CAPABILITIES,
        resolution=_STOCHASTIC_RESOLUTION,
    ),
    "normal": SolverSpec(
        full_batch.run_normal_equations,
        Capability.DASK,
        needs_factor=True,
        max_features=10_000,
    ),
    "nelder-mead": SolverSpec(
        full_batch.run_nelder_mead,
        Capability.DASK,
        max_features=100,
        resolution=SCIPY_RESOLUTION,
    ),
    "anneal": SolverSpec(
        full_batch.run_annealing,
        Capability.DASK,
        max_features=1000,
        resolution=SCIPY_RESOLUTION,
    ),
}


@functools.lru_cache(maxsize=64)
def choose_solver(
    name: str,
    required: Capability,
    n_rows: float,
    n_features: int,
    has_row_system: bool = False,
) -> str:
    """Resolve "auto", or check that the named solver supports the fit.

    With `has_row_system`, the interior-point method takes any number of features.
    """
    eligible = [
        key
        for key, solver in REGRESSION_SOLVERS.items()
        if solver.can_solve(
            required, 0 if solver.handles_breakpoints and has_row_system else n_features
        )
    ]
    if not eligible:
        requested = " together with ".join(
            _CAPABILITY_DESCRIPTIONS[capability] for capability in required
        )
        raise ValueError(
            f"No solver supports {requested}. Remove one of these options."
        )
    if name == "auto":
        is_wide = n_features > max(_MIN_WIDE_FEATURES, _MIN_WIDE_RATIO * n_rows)
        if is_wide and required & _NONSMOOTH_PENALTY and not has_row_system:
            eligible = [
                key
                for key in eligible
                if not REGRESSION_SOLVERS[key].handles_breakpoints
            ]
        return min(
            eligible, key=lambda key: bool(required & REGRESSION_SOLVERS[key].slow_for)
        )
    if name in eligible:
        return name
    solver = REGRESSION_SOLVERS[name]
    unsupported = [
        _CAPABILITY_DESCRIPTIONS[capability]
        for capability in required & ~solver.supports
    ]
    if solver.only_for and not required & solver.only_for:
        expected = " or ".join(
            _CAPABILITY_DESCRIPTIONS[capability] for capability in solver.only_for
        )
        unsupported.append(f"a fit without {expected}")
    if n_features > solver.max_features:
        unsupported.append(
            f"{n_features} features (its limit is {solver.max_features})"
        )
    raise ValueError(
        f"solver={name!r} does not support {' or '.join(unsupported)}. "
        f"Use solver='auto', or one that does: {', '.join(map(repr, eligible))}."
    )
