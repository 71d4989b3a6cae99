"""Huber regression on few rows, as a lasso with one more variable for each row.

    huber(r) = min over g of (r + g)^2 / 2 + epsilon * |g|

With about as many features as rows, Huber's problem is nearly a linear program, on
which gradient methods converge slowly. In this form the Hessian depends on neither
alpha nor epsilon, so coordinate descent keeps one Cholesky factor through the scale
search and along a path. See She and Owen, "Outlier detection using nonconvex penalized
regression" (2011).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..._base.types import Array
from ..data.dataset import Dataset
from ..data.design import DesignMatrix
from ..objective.losses import SQUARED_ERROR, ResidualLoss
from ..objective.objective import Objective
from ..objective.penalty import Penalty
from ..objective.robust_scale import HUBER_THRESHOLD, compute_robust_scale
from ..preconditioning.column_statistics import ColumnStatistics
from ..preconditioning.problem import LinearProblem
from .continuation import make_huber_stage, start_scale_search
from .settings import RegressionSettings
from .working_set import (
    FeatureWorkingSet,
    compute_absolute_tol,
    compute_kkt_violations,
    select_candidates,
)

# Each row adds a variable to a Cholesky factor, whose cost is cubic.
_MAX_MEAN_SHIFT_ROWS = 1000
# The dense matrix [X, identity] may take 32 MB.
_MAX_AUGMENTED_ENTRIES = 2**22
# A ridge penalty keeps every feature in the factor.
_MAX_RIDGE_FEATURES = 1500
# With more rows per feature, conjugate gradients are faster.
_MAX_RIDGE_ROWS_PER_FEATURE = 4
# The limit on scales tried for one alpha, after which the caller uses another method.
_MAX_SCALE_TRIALS = 60
# The limit on working sets for one scale, with the same consequence.
_MAX_MEAN_SHIFT_ITERATIONS = 20
# This limits a continuation to about twenty stages, however small the penalty.
_MAX_PENALTY_RATIO = 1e20


def should_use_mean_shift(data: Dataset, settings: RegressionSettings) -> bool:
    """Return True if the loss is Huber's and `MeanShiftSolver` is the faster method."""
    n_rows, n_features = data.n_rows, data.n_features
    if not isinstance(data, DesignMatrix):
        return False
    loss = settings.loss
    if (
        not (settings.is_robust and isinstance(loss, ResidualLoss))
        or loss.is_piecewise_linear
    ):
        return False
    if (
        n_rows > _MAX_MEAN_SHIFT_ROWS
        or n_rows * (n_rows + n_features) > _MAX_AUGMENTED_ENTRIES
    ):
        return False
    min_features = n_rows / _MAX_RIDGE_ROWS_PER_FEATURE
    return (
        bool(settings.penalty.l1) or min_features <= n_features <= _MAX_RIDGE_FEATURES
    )


def solve_by_continuation(
    problem: LinearProblem,
    settings: RegressionSettings,
    should_stop: Callable[[], bool],
) -> LinearProblem | None:
    """Run `MeanShiftSolver` on penalties that decrease tenfold to the given one."""
    penalty, std = settings.penalty, problem.columns.std.max()
    if not (penalty.l1 or penalty.l2):
        return None
    # The multiple of the penalty that outweighs the loss.
    ratio = std / (penalty.l1 / problem.residual_scale + penalty.l2 / (std or 1.0))
    solver, solved = MeanShiftSolver(problem, settings), None
    max_exponent = int(math.log10(np.clip(ratio, 1, _MAX_PENALTY_RATIO)))
    for exponent in range(max_exponent, -1, -1):
        if should_stop():
            return None
        solved = solver.solve_penalty(penalty.scale_strength(10.0**exponent))
    return solved


@dataclass(frozen=True)
class _AugmentedPenalty(Penalty):
    """`factors` scales the L1 term, and `l2_factors` the L2 term."""

    l2_factors: Array | None = None

    def get_strengths(self, features: Array) -> tuple[Array, Array]:
        assert self.l2_factors is not None
        return self.l1 * self.factors[features], self.l2 * self.l2_factors[features]


class MeanShiftSolver:
    """Solves one problem under many penalties, each from the previous solution."""

    def __init__(self, problem: LinearProblem, settings: RegressionSettings) -> None:
        data, self._problem, self._settings = problem.data, problem, settings
        assert isinstance(data, DesignMatrix)
        weights = data.source.get_labels().get_weights()
        weight_roots = np.sqrt(weights[weights > 0] / weights.sum())
        # A sign constraint applies to every variable, so it needs a g of each sign.
        signs = [1.0, -1.0] if settings.penalty.positive else [1.0]
        matrix, n_shifts = data.to_dense(), len(signs) * len(weight_roots)
        shifts = [sign * np.eye(len(weight_roots)) for sign in signs]
        augmented = replace(
            data.to_compressed(np.hstack([matrix[:, :-1], *shifts, matrix[:, -1:]])),
            shift=np.insert(data.shift, -1, np.zeros(n_shifts)),
            precision=np.append(data.precision, np.zeros(n_shifts)),
        )
        self._weight_roots = np.tile(weight_roots, len(signs))
        self._columns = ColumnStatistics(augmented, augmented.compute_moments())
        self._columns.is_varying[: data.n_features] = problem.columns.is_varying
        self._objective = Objective(augmented, SQUARED_ERROR, Penalty(0.0, 0.0))
        self._working_set = FeatureWorkingSet(augmented, self._columns, needs_gram=True)
        origin = np.append(self._columns.target_mean, np.zeros(augmented.n_features))
        self._iterate = self._objective.evaluate_loss(origin)
        self._scale = compute_robust_scale(data, problem.start, problem.residual_scale)

    def solve_penalty(self, penalty: Penalty) -> LinearProblem | None:
        """Return the problem at its final threshold, with the solution as `start`.

        Return None at an iteration limit. The caller must verify the solution.
        """
        problem, tol = self._problem, self._settings.stopping.tol
        if not self._settings.tunes_threshold:
            return self._solve_at_threshold(problem, penalty)
        search = start_scale_search(problem, self._scale, tol)
        search.tolerance = 0.0
        for _ in range(_MAX_SCALE_TRIALS):
            stage = make_huber_stage(problem, search.scale, problem.start)
            solved = self._solve_at_threshold(stage, penalty)
            if solved is None:
                break
            search.update(
                compute_robust_scale(problem.data, solved.start, search.scale)
            )
            if search.is_converged:
                self._scale = solved.objective.loss.max_derivative / HUBER_THRESHOLD
                return solved
        return None

    def _solve_at_threshold(
        self, problem: LinearProblem, penalty: Penalty
    ) -> LinearProblem | None:
        """Solve at a fixed threshold."""
        columns, working_set = self._columns, self._working_set
        stopping, n_features = self._settings.stopping, problem.data.n_features
        l1, l2 = penalty.get_strengths(np.arange(n_features))
        augmented = _AugmentedPenalty(
            1.0,
            penalty.l2,
            penalty.positive,
            np.append(l1, problem.objective.loss.max_derivative * self._weight_roots),
            np.append(l2 / (penalty.l2 or 1.0), np.zeros(len(self._weight_roots))),
        )
        for iteration in range(min(_MAX_MEAN_SHIFT_ITERATIONS, stopping.max_iter) + 1):
            point = self._iterate.point
            coef, gradient = point[1:], columns.center_gradient(self._iterate.gradient)
            violations = compute_kkt_violations(augmented, columns, coef, gradient)
            if not working_set.contains_features(np.flatnonzero(violations > 0)):
                working_set.add_features(select_candidates(violations), coef)
            elif iteration or not (violations > 0).any():
                return replace(problem, start=point[: 1 + n_features].copy())
            working_set.set_start(coef, gradient)
            tolerance = compute_absolute_tol(
                problem, point[: 1 + n_features], stopping.tol
            )
            point = working_set.solve_subproblem(augmented, tolerance)
            self._iterate = self._objective.evaluate_loss(point)
            if working_set.has_reached_max_sweeps:
                break
        return None
