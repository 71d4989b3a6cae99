"""Coordinate descent for a quadratic with an L1 term, with two accelerations.

Sweeps quickly identify the zero variables, but the others converge slowly on correlated
columns. If the Hessian is explicit, a Newton step solves for them. If only its root is
available, the last sweeps are extrapolated. See Bertrand and Massias, "Anderson
acceleration of coordinate descent" (2021).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from .._base.arrays import get_csr_arrays
from .._base.jit.decorators import allocating, compiled
from .._base.types import Array, Matrix
from .cholesky_updates import PenaltyTerms, UpdatableCholesky, minimize_on_support
from .triangular import add_multiple, compute_dot

# Sweeps per extrapolation. Their differences become linearly dependent with many more.
_ANDERSON_DEPTH = 8
# This fraction of the trace keeps the extrapolation's system positive definite.
_ANDERSON_DAMPING = 1e-13
# A Newton step may cost this multiple of the sweeps since the previous one.
_MAX_NEWTON_COST_RATIO = 4
# The overhead of one call from Python, in multiply-adds.
_SWEEP_CALL_COST = 5e4
# Above this optimal step length the full step is taken, as it leaves exact zeros.
_FULL_STEP_RATIO = 0.9


class HessianMatrix(NamedTuple):
    """The Hessian H, or a root B with H = B B' - mean mean'. Rows are variables."""

    values: Array
    indices: Any  # CSR column indices. None unless B is sparse, as is `indptr`.
    indptr: Any
    is_root: bool
    mean: Array
    diagonal: Array
    width: int


def make_gram_hessian(gram: Array) -> HessianMatrix:
    zeros, diagonal = np.zeros(len(gram)), gram.diagonal().copy()
    return HessianMatrix(gram, None, None, False, zeros, diagonal, len(gram))


def make_root_hessian(root: Matrix, mean: Array, diagonal: Array) -> HessianMatrix:
    """Wrap `root`, which is a C-ordered array or a CSR matrix."""
    is_sparse = sparse.issparse(root)
    values, indices, indptr = get_csr_arrays(root) if is_sparse else (root, None, None)
    return HessianMatrix(values, indices, indptr, True, mean, diagonal, root.shape[1])


class CoordinateDescentState(NamedTuple):
    """A point, and the arrays from which the gradient there is computed."""

    point: Array
    initial_gradient: Array  # The gradient at the initial point.
    # (point - initial point) times the rows of H or B, and then times `mean`.
    product: Array


def run_sweeps(
    hessian: HessianMatrix,
    state: CoordinateDescentState,
    terms: PenaltyTerms,
    factor: UpdatableCholesky,
    tol: float,
    max_sweeps: int,
) -> bool:
    """Update `state` in place. Return True if the scaled gradient norm meets `tol`."""
    history = np.empty((1 + _ANDERSON_DEPTH, len(state.point)))
    n_history, newton_budget, gradient_norm = 0, _SWEEP_CALL_COST, 0.0
    for _ in range(max_sweeps):
        if not hessian.is_root and _take_newton_step(
            hessian, state, terms, factor, newton_budget
        ):
            n_history, newton_budget = 0, 0.0
        # With a root, checking a variable costs as much as updating it, and most zeros
        # stay zero, so most sweeps skip them.
        is_full_sweep = n_history <= 1 or gradient_norm <= tol or not hessian.is_root
        gradient_norm, n_updated = _run_sweep(hessian, state, terms, is_full_sweep)
        if gradient_norm <= tol and is_full_sweep:
            return True
        newton_budget += _MAX_NEWTON_COST_RATIO * (
            n_updated * hessian.width + _SWEEP_CALL_COST
        )
        history[n_history], n_history = state.point, n_history + 1
        if n_history == len(history):
            _search_toward(
                hessian, state, terms, _extrapolate_history(history, hessian.diagonal)
            )
            history[0], n_history = state.point, 1
    return False


def _extrapolate_history(history: Array, scales: Array) -> Array:
    """Return the affine combination of `history` whose differences cancel best."""
    differences = np.diff(history, axis=0)
    products = differences * scales @ differences.T
    products += _ANDERSON_DAMPING * products.trace() * np.eye(_ANDERSON_DEPTH)
    _, weights, info = linalg.lapack.dposv(products, np.ones(_ANDERSON_DEPTH))
    return history[-1] if info else weights / weights.sum() @ history[1:]


@compiled
def _run_sweep(
    hessian: HessianMatrix,
    state: CoordinateDescentState,
    terms: PenaltyTerms,
    is_full_sweep: bool,
) -> tuple[float, int]:
    """Minimize over each variable; return the scaled gradient norm and update count."""
    point, squared_norm, n_updated = state.point, 0.0, 0
    for j in range(len(point)):
        if not (is_full_sweep or point[j]):
            continue
        curvature = hessian.diagonal[j] + terms.l2[j]
        derivative = (
            _compute_partial_derivative(hessian.values, hessian, state, j)
            + terms.l2[j] * point[j]
        )
        value, threshold = point[j] - derivative / curvature, terms.l1[j] / curvature
        value -= min(value if terms.positive else max(value, -threshold), threshold)
        if value != point[j]:
            _add_row(hessian.values, hessian, j, value - point[j], state.product)
            squared_norm += curvature * (value - point[j]) ** 2
            point[j], n_updated = value, n_updated + 1
    return math.sqrt(squared_norm), n_updated


@allocating
def _take_newton_step(
    hessian: HessianMatrix,
    state: CoordinateDescentState,
    terms: PenaltyTerms,
    factor: UpdatableCholesky,
    max_cost: float,
) -> bool:
    """Minimize over the non-zero variables, unless the cost exceeds `max_cost`."""
    point = state.point
    target, gradient = np.empty(len(point)), np.empty(len(point))
    for j in range(len(point)):
        target[j] = point[j]
        gradient[j] = (
            state.initial_gradient[j] + state.product[j] + terms.l2[j] * point[j]
        )
        gradient[j] += math.copysign(terms.l1[j], point[j])
    if not minimize_on_support(
        factor, hessian.values, terms, gradient, target, max_cost
    ):
        return False
    _search_toward(hessian, state, terms, target)
    return True


@allocating
def _search_toward(
    hessian: HessianMatrix,
    state: CoordinateDescentState,
    terms: PenaltyTerms,
    target: Array,
) -> None:
    """Minimize along the segment to `target`, with no variable changing sign."""
    point, product = state.point, np.zeros(len(state.product))
    step, derivative, curvature = np.zeros(len(point)), 0.0, 0.0
    for j in range(len(point)):
        is_free = target[j] * point[j] > 0 or not (terms.l1[j] or terms.positive)
        step[j] = target[j] - point[j] if is_free else -point[j]
        if step[j]:
            _add_row(hessian.values, hessian, j, step[j], product)
            penalty_derivative = terms.l2[j] * point[j] + math.copysign(
                terms.l1[j], point[j]
            )
            derivative += step[j] * (state.initial_gradient[j] + penalty_derivative)
            curvature += terms.l2[j] * step[j] ** 2
    left_factor = product[:-1] if hessian.is_root else step
    derivative += (
        compute_dot(left_factor, state.product) - product[-1] * state.product[-1]
    )
    curvature += compute_dot(left_factor, product) - product[-1] ** 2
    if derivative < 0:
        step_length = (
            1.0
            if -derivative > _FULL_STEP_RATIO * curvature
            else -derivative / curvature
        )
        add_multiple(point, step_length, step)
        add_multiple(state.product, step_length, product)


@compiled
def _compute_partial_derivative(
    values: Array, hessian: HessianMatrix, state: CoordinateDescentState, j: int
) -> float:
    product, total = state.product, 0.0
    if values.ndim == 1:
        for entry in range(hessian.indptr[j], hessian.indptr[j + 1]):
            total += values[entry] * product[hessian.indices[entry]]
    else:
        total = compute_dot(values[j], product) if hessian.is_root else product[j]
    return state.initial_gradient[j] + (total - hessian.mean[j] * product[-1])


@compiled
def _add_row(
    values: Array, hessian: HessianMatrix, j: int, multiplier: float, product: Array
) -> None:
    if values.ndim == 1:
        for entry in range(hessian.indptr[j], hessian.indptr[j + 1]):
            product[hessian.indices[entry]] += multiplier * values[entry]
    else:
        add_multiple(product, multiplier, values[j])
    product[-1] += multiplier * hessian.mean[j]
