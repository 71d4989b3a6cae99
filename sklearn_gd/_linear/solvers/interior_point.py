"""The interior-point solver, for the quantile and epsilon-insensitive losses.

Each row is one piecewise linear term, or two if the loss has a dead zone. An L1 penalty
or a sign constraint adds a term for each feature, with its breakpoint at zero. A step
factorizes a weighted Gram matrix of the features, or of the rows for wide data with a
penalty.
"""

import math
from collections.abc import Callable, Iterator
from operator import add

import numpy as np
from scipy import sparse

from ..._base.types import Array, Matrix
from ..._optim.elimination import factorize_semidefinite
from ..._optim.interior_point import (
    PiecewiseLinearTerms,
    PrimalDualIterate,
    generate_interior_steps,
)
from ..._optim.monitor import ConvergenceMonitor, EvaluatedPoint
from ..._optim.status import Status
from ..._optim.woodbury import WideSystem
from ..data.design import MAX_SQUARE_BLOCK_ROWS, DesignMatrix
from ..data.sources import RowBatch
from ..objective.penalty import Penalty
from ..preconditioning.column_statistics import FLOAT64_EPSILON, SUM_RELATIVE_ERROR
from ..preconditioning.coordinates import BlockAxes, densify_axes
from ..preconditioning.problem import LinearProblem
from .settings import RegressionSettings

# The relative gap that counts as converged if rounding error prevents reaching `tol`.
INTERIOR_POINT_RESOLUTION = 1e-7
# The gap is relative to the cost, or to this fraction of y's scale for an exact fit.
_MIN_RELATIVE_COST = 1e-4
# The gap does not fall monotonically, so this number of steps may fail to lower it.
_MAX_STALLED_STEPS = 10
# The scaled gradient of the loss is at most 1, so a term this steep is a constraint.
_CONSTRAINT_SLOPE = 2.0
# Entries in a row block, which bounds the temporary memory of a pass.
_OPERATOR_BLOCK_ENTRIES = 2**18
# The blocks are cached between passes if they take at most 128 MB.
_MAX_CACHED_BLOCK_ENTRIES = 2**24
# If whitening cancels by a larger factor, it must precede forming the Gram matrix.
_MAX_WHITENING_CANCELLATION = 100
# The limit on rows plus unpenalized features in a row system, whose cost is cubic.
_MAX_ROW_SYSTEM = 2500
# A step has stalled if its distance exceeds this fraction of the smallest so far.
_STALL_RATIO = 0.99
# A coefficient converges to zero once it is below this fraction of its dual slack.
_SNAP_RATIO = 0.1


def should_use_row_system(penalty: Penalty, n_rows: float, n_features: int) -> bool:
    """Return True if a step should solve for the rows, and not for the features."""
    if not (penalty.l2 or penalty.is_nonsmooth):
        return False
    return n_rows + len(penalty.unpenalized) <= min(_MAX_ROW_SYSTEM, n_features / 2)


def run_interior_point(
    problem: LinearProblem, monitor: ConvergenceMonitor, _: RegressionSettings
) -> Status:
    """Run "interior-point". Its distance is the duality gap, relative to the cost."""
    operator = _DesignOperator(problem)
    scale = problem.residual_scale
    distance = math.inf

    def generate_steps() -> Iterator[EvaluatedPoint]:
        nonlocal distance
        min_distance, n_stalled = math.inf, 0
        for iterate in generate_interior_steps(operator, operator.build_terms(), scale):
            point, snap_cost = _snap_to_zero(problem, operator, iterate)
            step = problem.objective.evaluate(point)
            step = step._replace(gradient=operator.get_subgradient(iterate))
            gap = iterate.gap + snap_cost - problem.estimate_residual_error(point)
            cost = min(max(step.cost + step.offset, _MIN_RELATIVE_COST * scale), scale)
            infeasibility = float(
                np.linalg.norm(iterate.dual_residual) - operator.rounding_error
            )
            if not math.isfinite(gap + infeasibility):
                break
            distance = max(gap / cost, infeasibility, 0.0)
            yield step
            is_stalled = (
                distance >= _STALL_RATIO * min_distance
                and iterate.gap <= INTERIOR_POINT_RESOLUTION * cost
            )
            n_stalled = n_stalled + 1 if is_stalled else 0
            if distance < min_distance:
                min_distance, best_step = distance, step
            if (
                n_stalled >= _MAX_STALLED_STEPS
                or iterate.gap < FLOAT64_EPSILON**2 * scale
            ):
                break
        # Rounding error has increased the gap, so return to the best step.
        if min_distance < distance:
            distance = min_distance
            yield best_step

    return monitor.run(generate_steps(), lambda _: distance)


def _snap_to_zero(
    problem: LinearProblem, operator: "_DesignOperator", iterate: PrimalDualIterate
) -> tuple[Array, float]:
    """Set to zero the coefficients that converge to it, as no iterate reaches it.

    Return the point, and a bound on the resulting increase of the cost.
    """
    point = problem.start + operator.basis @ iterate.z
    nonsmooth_features = operator.nonsmooth_features
    coef_terms = slice(len(iterate.min_slacks) - len(nonsmooth_features), None)
    is_zero = (
        iterate.split_sums[coef_terms]
        < _SNAP_RATIO * problem.residual_scale * iterate.min_slacks[coef_terms]
    )
    is_zero |= problem.objective.penalty.positive & (point[1 + nonsmooth_features] < 0)
    zero_features = nonsmooth_features[is_zero]
    removed_coef = point[1 + nonsmooth_features[is_zero]]
    point[0] += removed_coef @ problem.columns.mean[zero_features]
    point[1 + zero_features] = 0
    return point, float(np.abs(removed_coef) @ problem.columns.std[zero_features])


class _DesignOperator:
    """The rows and the penalty, in preconditioned coordinates about `problem.start`."""

    def __init__(self, problem: LinearProblem) -> None:
        data, columns = problem.data, problem.columns
        penalty = problem.objective.penalty
        assert isinstance(data, DesignMatrix)
        self._problem, weights = problem, data.source.get_labels().get_weights()
        self._row_weights = weights[weights > 0] / weights.sum()
        # Each row's index in `_row_weights`.
        self._indexed_data = data.tag_rows(np.cumsum(weights > 0) - 1)

        l1, l2 = penalty.get_strengths(np.arange(data.n_features))
        self.nonsmooth_features = np.flatnonzero(
            columns.is_varying & ((l1 > 0) | penalty.positive)
        )
        self._std = columns.std[self.nonsmooth_features]
        high = np.minimum(l1[self.nonsmooth_features] / self._std, _CONSTRAINT_SLOPE)
        low = np.full(len(high), -_CONSTRAINT_SLOPE) if penalty.positive else -high
        self._slope_bounds = np.array([low, high])
        self._l2 = np.append(0, l2)

        curvatures = problem.residual_scale * penalty.l2_strengths
        if penalty.is_nonsmooth:
            curvatures = problem.residual_scale * l2
            curvatures[self.nonsmooth_features] += (
                np.ptp(self._slope_bounds, axis=0) * self._std**2
            )
        preconditioner = problem.preconditioner
        uses_row_system = not preconditioner.is_whitening and should_use_row_system(
            penalty, data.n_rows, data.n_features
        )
        if uses_row_system:
            axes = sparse.diags_array(
                preconditioner.compute_scales(curvatures), format="csc"
            )
            self.basis = _build_basis(problem, axes[:, columns.is_varying])
        else:
            self.basis = _build_basis(
                problem, preconditioner.compute_axes(data, curvatures)
            )
        self.size = self.basis.shape[1]
        cancellation = abs(self.basis).T @ np.append(1, columns.rms)
        self.rounding_error = SUM_RELATIVE_ERROR * np.linalg.norm(cancellation)
        has_cancellation = cancellation.max(initial=0) > _MAX_WHITENING_CANCELLATION
        self._whitens_first = has_cancellation or data.is_wide
        n_entries = data.n_entries
        if self._whitens_first and not sparse.issparse(self.basis):
            n_entries = max(n_entries, data.n_rows * self.size)
        height = _OPERATOR_BLOCK_ENTRIES * data.n_rows // (data.n_rows + n_entries)
        self._height = max(height, min(self.size, MAX_SQUARE_BLOCK_ROWS))
        # Keyed by id(rows), which is stable because the source keeps its blocks.
        self._block_cache: dict[int, tuple[slice, Matrix]] = {}
        self._caches_blocks = n_entries <= _MAX_CACHED_BLOCK_ENTRIES
        self._n_terms_per_row = 2 if problem.residual_loss.dead_zone else 1
        self._wide_system = None
        if uses_row_system:
            blocks = self._sum_blocks(lambda _, block: [block])
            stack_matrices = sparse.vstack if data.is_sparse else np.vstack
            self._wide_system = WideSystem(stack_matrices(blocks))

    def build_terms(self) -> PiecewiseLinearTerms:
        problem, loss = self._problem, self._problem.residual_loss
        low, high = -loss.compute_derivative_bound(-1), loss.compute_derivative_bound(1)
        term_shapes = [(0.0, low, high)]
        if loss.dead_zone:
            term_shapes = [(-loss.dead_zone, 0.0, high), (loss.dead_zone, low, 0.0)]
        residuals = np.empty(len(self._row_weights))
        start = np.append(problem.start, -1)

        def write_residuals(rows: RowBatch) -> float:
            row_slice, block = self._build_block(rows)
            residuals[row_slice] = block @ start
            return 0.0

        self._indexed_data.reduce_rows(write_residuals, np.add, self._height)
        term_groups = [
            np.broadcast_arrays(residuals + offset, self._row_weights, *slope_bounds)
            for offset, *slope_bounds in term_shapes
        ]
        widths = np.ptp(self._slope_bounds, axis=0)
        coef_offsets = start[1 + self.nonsmooth_features] * self._std
        term_groups.append((coef_offsets, widths, *self._slope_bounds / widths))
        return PiecewiseLinearTerms(*np.hstack(term_groups))

    def multiply(self, z: Array) -> Array:
        displacement, out = self.basis @ z, np.empty(len(self._row_weights))

        def write_products(row_slice: slice, block: Matrix) -> float:
            out[row_slice] = block @ (z if self._whitens_first else displacement)
            return 0.0

        self._sum_blocks(write_products)
        coef_values = displacement[1 + self.nonsmooth_features] * self._std
        return np.concatenate([out] * self._n_terms_per_row + [coef_values])

    def compute_gradient(self, z: Array, duals: Array) -> Array:
        row_values, coef_values = self._distribute_terms(duals, self._std)
        coef_values += self._l2 * (self._problem.start + self.basis @ z)
        total = self._sum_blocks(
            lambda row_slice, block: block.T @ row_values[row_slice]
        )
        if self._whitens_first:
            return self.basis.T @ coef_values + total
        return self.basis.T @ (coef_values + total)

    def get_subgradient(self, iterate: PrimalDualIterate) -> Array:
        """Return the subgradient of the loss and the L2 term at the dual solution.

        By stationarity it is minus the dual variable of each coefficient's term. The
        residuals do not determine it, as some of them lie on a breakpoint.
        """
        duals = iterate.duals[len(iterate.duals) - len(self.nonsmooth_features) :]
        subgradient = np.zeros(len(self._l2))
        subgradient[1 + self.nonsmooth_features] = (
            -duals * np.ptp(self._slope_bounds, axis=0) * self._std
        )
        return subgradient

    def factorize(self, curvatures: Array) -> tuple[Callable[[Array], Array], Array]:
        row_values, coef_values = self._distribute_terms(curvatures, self._std**2)
        fractions = np.ones(len(curvatures))
        if self._wide_system is not None:
            diagonal = self.basis.power(2).T @ (coef_values + self._l2)
            solve_system, capped = self._wide_system.factorize(row_values, diagonal)
            term_fractions = np.tile(capped / row_values, self._n_terms_per_row)
            fractions[: len(term_fractions)] = term_fractions
            return solve_system, fractions

        def compute_block_hessian(row_slice: slice, block: Matrix) -> Matrix:
            scaled = block * np.sqrt(row_values[row_slice, None])
            return scaled.T @ scaled

        total, basis = self._sum_blocks(compute_block_hessian), self.basis
        if not self._whitens_first:
            total = basis.T @ (total @ basis)
        hessian = total + basis.T @ (sparse.diags_array(coef_values + self._l2) @ basis)
        hessian = hessian.tocsr() if sparse.issparse(hessian) else hessian
        return factorize_semidefinite(hessian), fractions

    def _distribute_terms(self, values: Array, units: Array) -> tuple[Array, Array]:
        """Distribute the terms' values to the rows, and to the entries of a point."""
        end = self._n_terms_per_row * len(self._row_weights)
        coef_values = np.zeros(len(self._l2))
        coef_values[1 + self.nonsmooth_features] = values[end:] * units
        return values[:end].reshape(self._n_terms_per_row, -1).sum(axis=0), coef_values

    def _sum_blocks(self, function: Callable[[slice, Matrix], Matrix]) -> Matrix:
        """Sum function(row_slice, block) over the blocks, which exclude y."""

        def process_block(rows: RowBatch) -> Matrix:
            if id(rows) in self._block_cache:
                return function(*self._block_cache[id(rows)])
            row_slice, block = self._build_block(rows)
            block = block[:, :-1] @ self.basis if self._whitens_first else block[:, :-1]
            if self._caches_blocks:
                self._block_cache[id(rows)] = row_slice, block
            return function(row_slice, block)

        return self._indexed_data.reduce_rows(process_block, add, self._height)

    def _build_block(self, rows: RowBatch) -> tuple[slice, Matrix]:
        rows = rows.drop_zero_weights()
        first_row = int(rows.y[0, -1]) if len(rows.y) else 0
        row_slice = slice(first_row, first_row + len(rows.y))
        return row_slice, self._indexed_data.layout.build_unweighted_block(rows)


def _build_basis(problem: LinearProblem, axes: Matrix) -> Matrix:
    """Return a matrix whose columns are the change of a point along each axis."""
    n_intercepts = int(problem.data.has_intercept)
    if isinstance(axes, BlockAxes):
        order = np.argsort(np.append(axes.block, axes.diagonal_rows))
        diagonal_blocks = axes.dense, sparse.diags_array(axes.diagonal)
        axes = sparse.block_diag(diagonal_blocks, "csr")[order]
    elif axes.ndim == 1:
        axes = sparse.diags_array(axes)
    if sparse.issparse(axes):  # Centering would fill the rows.
        basis = sparse.csr_array(sparse.block_diag([np.ones((1, 1)), axes]))
        return basis[:, 1 - n_intercepts :]
    basis = np.pad(densify_axes(axes), [(1, 0), (n_intercepts, 0)])
    basis[0] = -problem.columns.mean @ basis[1:]
    basis[0, :n_intercepts] = 1
    return basis
