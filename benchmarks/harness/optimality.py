"""Recompute objectives and KKT gaps in float64, without any code of sklearn_gd.

The `check_*` functions have the signature of `definitions.Check`.
"""

import itertools
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.metrics import mean_pinball_loss
from sklearn.utils import gen_batches
from sklearn.utils.extmath import row_norms, safe_sparse_dot
from threadpoolctl import threadpool_limits

from .data.dataset import Dataset, Matrix

Values = Mapping[str, Any]

# All the class pairs of ten classes. With more classes, a sample of pairs is checked.
MAX_PAIR_COUNT = 45
# A few seconds of work. A check that needs more kernel entries samples the rows.
MAX_ENTRY_COUNT = 5e8
# A tile of this many rows and columns stays in the L2 cache.
TILE_ROW_COUNT = 256
TILE_COLUMN_COUNT = 512
# Above this density, dense products are faster than sparse ones.
MAX_SPARSE_DENSITY = 0.03
# Some peers round multipliers to float32, so one this close to C is at its bound.
BOUND_TOLERANCE = 1e-7
# Relative eigenvalues of a scaled covariance matrix below this are rounding errors.
RANK_TOLERANCE = 1e-13
# Each step of iterative refinement gains several digits.
REFINEMENT_STEP_COUNT = 5
# Wide data has a minimum error of zero, so an excess is relative to at least this
# fraction of the variance of y.
MIN_RELATIVE_ERROR = 1e-6


def compute_scale_gamma(X: Matrix) -> float:
    """Return the value of scikit-learn's gamma="scale"."""
    X = X.astype(float, copy=False)
    size = X.shape[0] * X.shape[1]
    variance = row_norms(X, squared=True).sum() / size - (X.sum() / size) ** 2
    return float(1 / (X.shape[1] * variance))


def _append_columns(X: Matrix, *columns: np.ndarray | float) -> Matrix:
    block = np.column_stack([np.broadcast_to(c, X.shape[0]) for c in columns])
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_matrix(block)], format="csr")
    return np.hstack([X, block])


def multiply_kernel(
    X: Matrix, Z: Matrix, coef: np.ndarray, *, kernel: str, gamma: float, coef0: float
) -> np.ndarray:
    """Return K(X, Z) @ coef. The polynomial kernel has degree 3."""
    if kernel == "linear":
        return X @ (Z.T @ coef)
    # With extra columns, one matrix product gives the kernel function's argument.
    if kernel == "rbf":
        X = _append_columns(X, row_norms(X, squared=True), 1.0)
        Z = gamma * _append_columns(2 * Z, -1.0, -row_norms(Z, squared=True))
    elif kernel == "poly":
        X, Z = _append_columns(X, 1.0), _append_columns(gamma * Z, coef0)
    else:
        raise ValueError(f"kernel={kernel!r}; expected 'linear', 'rbf' or 'poly'.")
    blocks = [(Z[b].T, coef[b]) for b in gen_batches(len(coef), TILE_COLUMN_COUNT)]
    if sparse.issparse(Z):
        blocks = [(block.tocsr(), weights) for block, weights in blocks]

    def multiply_rows(row_slice: slice) -> np.ndarray:
        rows = X[row_slice]
        total = np.zeros(rows.shape[0])
        for block, weights in blocks:
            tile = safe_sparse_dot(rows, block, dense_output=True)
            tile = np.exp(tile, out=tile) if kernel == "rbf" else tile * tile * tile
            total += tile @ weights
        return total

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        row_slices = gen_batches(X.shape[0], TILE_ROW_COUNT)
        return np.concatenate(list(pool.map(multiply_rows, row_slices)))


def _sample_class_pairs(class_count: int, max_pair_count: int | None) -> list[Any]:
    pairs = list(itertools.combinations(range(class_count), 2))
    order = np.random.default_rng(0).permutation(len(pairs))
    return [pairs[index] for index in order[:max_pair_count]]


def _compute_kkt_gap(
    alpha: np.ndarray, y: np.ndarray, decision_values: np.ndarray, C: float
) -> float:
    """Return the violation of the maximal violating pair, as in LIBSVM."""
    is_below_bound = alpha < C * (1 - BOUND_TOLERANCE)
    up_mask = np.where(y > 0, is_below_bound, alpha > 0)
    low_mask = np.where(y > 0, alpha > 0, is_below_bound)
    scores = y - decision_values
    return scores[up_mask].max(initial=-np.inf) - scores[low_mask].min(initial=np.inf)


def check_kernel_classifier(
    dataset: Dataset,
    parameters: Values,
    outputs: Values,
    *,
    multiply: Callable[..., np.ndarray] = multiply_kernel,
    max_pair_count: int | None = MAX_PAIR_COUNT,
    max_entry_count: float = MAX_ENTRY_COUNT,
) -> dict[str, Any]:
    """Return a C-SVC's largest KKT gap and total dual objective over the class pairs.

    If pairs or rows are sampled, the gap is a lower bound, and there is no objective.
    """
    if "support" not in outputs:
        return {}
    parameters = {**parameters, **outputs.get("best_params", {})}
    X, labels = dataset.X.astype(float, copy=False), dataset.y.astype(int)
    C = parameters.get("C", 1.0)
    kernel_parameters = {
        "kernel": parameters.get("kernel", "rbf"),
        "gamma": parameters.get("gamma") or compute_scale_gamma(X),
        "coef0": parameters.get("coef0", 0.0),
    }
    if sparse.issparse(X) and X.nnz > MAX_SPARSE_DENSITY * X.shape[0] * X.shape[1]:
        X = X.toarray()
    support, dual_coef = outputs["support"], outputs["dual_coef"]
    multipliers = abs(dual_coef.toarray() if sparse.issparse(dual_coef) else dual_coef)
    support_labels, class_count = labels[support], labels.max() + 1
    pairs = _sample_class_pairs(class_count, max_pair_count)
    is_sampled = len(pairs) < math.comb(class_count, 2)
    objective, gaps = 0.0, [0.0]
    with threadpool_limits(1):
        for first, second in pairs:
            # `dual_coef` has LIBSVM's one-vs-one layout.
            in_first, in_second = support_labels == first, support_labels == second
            alpha = np.zeros(len(labels))
            alpha[support[in_first]] = multipliers[second - 1, in_first]
            alpha[support[in_second]] = multipliers[first, in_second]
            in_pair = (labels == first) | (labels == second)
            rows, alpha = X[in_pair], alpha[in_pair]
            y = np.where(labels[in_pair] == first, 1, -1)
            vectors, coef = rows[alpha > 0], (alpha * y)[alpha > 0]
            max_row_count = max_entry_count / len(pairs) / max(len(coef), 1)
            if max_row_count < len(y) and kernel_parameters["kernel"] != "linear":
                order = np.random.default_rng(0).permutation(len(y))
                sample = order[: math.ceil(max_row_count)]
                rows, alpha, y = rows[sample], alpha[sample], y[sample]
                is_sampled = True
            decision_values = np.zeros(len(y))
            if len(coef):
                decision_values = multiply(rows, vectors, coef, **kernel_parameters)
            objective += alpha.sum() - (alpha * y) @ decision_values / 2
            gaps.append(_compute_kkt_gap(alpha, y, decision_values, C))
    metrics = {"kkt_gap": float(np.max(gaps)), "is_check_sampled": bool(is_sampled)}
    return metrics if is_sampled else metrics | {"dual_objective": float(objective)}


def _compute_decision_values(dataset: Dataset, outputs: Values) -> np.ndarray:
    """Return a linear model's values on the training rows, one column per output."""
    return dataset.X @ _get_coefficients(outputs).T + outputs["intercept"]


def _get_coefficients(outputs: Values) -> np.ndarray:
    coef = outputs["coef"]
    return np.atleast_2d(coef.toarray() if sparse.issparse(coef) else coef).astype(
        float
    )


def _compute_residuals(dataset: Dataset, outputs: Values) -> np.ndarray:
    targets = dataset.y.reshape(len(dataset.y), -1)
    return targets - _compute_decision_values(dataset, outputs)


def check_linear_classifier(
    dataset: Dataset, parameters: Values, outputs: Values, *, power: int
) -> dict[str, Any]:
    """Return the sum of the one-vs-rest primal objectives, with a free intercept."""
    coef = _get_coefficients(outputs)
    classes = np.unique(dataset.y)[-len(coef) :]
    signs = np.where(dataset.y[:, None] == classes, 1, -1)
    hinge = np.maximum(0, 1 - signs * _compute_decision_values(dataset, outputs))
    loss = parameters.get("C", 1.0) * (hinge**power).sum()
    return {"objective": loss + (coef**2).sum() / 2}


def check_lasso(
    dataset: Dataset, parameters: Values, outputs: Values
) -> dict[str, Any]:
    loss = np.mean(_compute_residuals(dataset, outputs) ** 2) / 2
    penalty = parameters["alpha"] * abs(_get_coefficients(outputs)).sum()
    return {"objective": loss + penalty}


def check_ridge(
    dataset: Dataset, parameters: Values, outputs: Values, *, alpha: float
) -> dict[str, Any]:
    """Return the objective of `Ridge(alpha)`."""
    loss = (_compute_residuals(dataset, outputs) ** 2).sum()
    return {"objective": loss + alpha * (_get_coefficients(outputs) ** 2).sum()}


def check_quantile(
    dataset: Dataset, parameters: Values, outputs: Values
) -> dict[str, Any]:
    predictions = _compute_decision_values(dataset, outputs)[:, 0]
    loss = mean_pinball_loss(dataset.y, predictions, alpha=parameters["quantile"])
    return {"objective": loss}


def compute_minimum_squared_error(X: Matrix, y: np.ndarray) -> float:
    """Solve the scaled normal equations by pseudoinverse, with iterative refinement."""
    if sparse.issparse(X):
        X = X[:, np.unique(X.indices)]  # Empty columns only add to the cost.
    mean = np.asarray(X.mean(axis=0)).ravel()
    if sparse.issparse(X):
        covariance = (X.T @ X).toarray() - len(y) * np.outer(mean, mean)
        is_varying = covariance.diagonal() > 0
    else:
        is_varying = np.ptp(X, axis=0) > 0
        X = X - mean
        covariance = X.T @ X
    scale = is_varying / np.sqrt(np.where(is_varying, covariance.diagonal(), 1))
    inverse = linalg.pinvh(covariance * scale * scale[:, None], rtol=RANK_TOLERANCE)
    residuals = y - y.mean()
    for _ in range(REFINEMENT_STEP_COUNT):
        step = scale * (inverse @ (scale * (X.T @ residuals)))
        residuals = residuals - X @ step
        residuals -= residuals.mean()
    return float(np.mean(residuals**2))


class LeastSquaresCheck:
    """The check of one case, which computes the minimum error only once."""

    def __init__(self) -> None:
        self._minimum_error: float | None = None

    def __call__(
        self, dataset: Dataset, parameters: Values, outputs: Values
    ) -> dict[str, Any]:
        if self._minimum_error is None:
            self._minimum_error = compute_minimum_squared_error(dataset.X, dataset.y)
        error = np.mean(_compute_residuals(dataset, outputs) ** 2)
        error_scale = max(self._minimum_error, MIN_RELATIVE_ERROR * dataset.y.var())
        excess = (error - self._minimum_error) / error_scale
        return {"mean_squared_error": error, "objective_excess": excess}
