"""Convert a `FitResult` to an estimator's fitted attributes or decision values."""

from typing import Any, cast

import numpy as np
from scipy import sparse

from ..._base.arrays import as_dense, count_rows, take_rows
from ..._base.types import Array
from ..kernels.cpu.tiles import ColumnWeights
from ..kernels.interface import DataKernel
from ..kernels.kernel_set import KernelSet
from ..kernels.linear import LinearKernel
from ..kernels.points import compute_squared_norms, convert_storage
from ..prediction.decision import ExpansionCache
from ..prediction.multiclass import build_column_weights, get_public_sign
from ..prediction.probability import select_sigmoids
from ..problem.formulations import Classification, Formulation, OneClass
from ..training.kernel_factory import KernelParameters, is_built_in
from ..training.result import FitResult


def build_fitted_attributes(
    result: FitResult,
    formulation: Formulation,
    parameters: KernelParameters,
    linear: LinearKernel | None,
    X: Any,
) -> dict[str, Any]:
    """Return the attributes, in scikit-learn's layout and signs."""
    support, n_support, coef = find_support_vectors(result.coef, formulation)
    is_classifier = isinstance(formulation, Classification)
    sign = get_public_sign(len(n_support))
    weights, intercepts = None, result.intercepts
    if linear is not None:
        weights = _compute_feature_weights(result, support, n_support, coef, linear)
        weights, intercepts = linear.transform.restore_models(weights, intercepts)
        weights = sign * (type(X)(weights) if sparse.issparse(X) else weights)
    coef *= sign

    attributes = _build_support_vector_attributes(
        parameters, X, support
    ) | build_diagnostics(result)
    is_sparse = sparse.issparse(X) and is_built_in(parameters["kernel"])
    attributes |= {
        "_C": float(result.C),
        "_coef": weights,
        "_kernel": parameters,
        "_prepared": ExpansionCache(),
        "at_bound_": result.is_bounded[support],
        "dual_coef_": type(X)(convert_storage(coef, True)) if is_sparse else coef,
        "gamma_": parameters["gamma"],
        "intercept_": sign * intercepts,
        "n_iter_": result.n_steps if is_classifier else int(result.n_steps[0]),
        "n_support_": n_support.astype(np.int32),
        "shape_fit_": getattr(X, "shape", (count_rows(X),)),
        "support_": support.astype(np.int32),
    }
    if formulation.nu is not None:
        if is_classifier:
            attributes["C_"] = result.implied_parameters
        else:
            attributes["epsilon_"] = abs(result.implied_parameters.item())
    if is_classifier:
        attributes |= _build_classifier_attributes(result, weights)
    elif isinstance(formulation, OneClass):
        # The intercept is known only to within the gap. Its upper bound makes every row
        # whose multiplier is below its bound an inlier, as nu guarantees.
        gaps = np.minimum(result.gaps, result.tols)
        attributes["intercept_"] += np.nan_to_num(gaps)
        attributes["offset_"] = -attributes["intercept_"]
    return attributes


def build_diagnostics(result: FitResult) -> dict[str, Any]:
    is_converged = result.gaps <= result.tols
    return {
        "_curves": np.concatenate([np.empty((0, 3)), *result.curves]),
        "converged_": is_converged,
        "dual_objective_": result.objectives,
        "duality_gap_": result.duality_gaps,
        "fit_status_": int(not is_converged.all()),
        "kkt_violation_": result.gaps,
        "solver_": result.solver,
        "tol_": result.tols,
    }


def build_sigmoid_attributes(result: FitResult) -> dict[str, Any]:
    A, B, agrees_with_predict = select_sigmoids(result.sigmoids)
    return {"probA_": A, "probB_": B, "_proba_agrees": agrees_with_predict}


def compute_fit_decisions(
    results: list[FitResult],
    formulation: Formulation,
    kernels: KernelSet,
    rows: Array,
) -> Array:
    """Evaluate several fits on the given `rows` of X, in one pass over the kernel.

    The result has shape (n_fits, n_problems, n_rows), in the problems' own signs.
    """
    intercepts = np.array([result.intercepts for result in results])[..., None]
    if (linear := kernels.linear) is not None:
        X = linear.X[rows]
        weights_by_fit = (
            _compute_feature_weights(
                result, *find_support_vectors(result.coef, formulation), linear
            )
            for result in results
        )
        return (
            np.array([as_dense(X @ coef.T).T for coef in weights_by_fit]) + intercepts
        )
    kernel = cast(DataKernel, kernels.float64)
    stacked_coef = np.concatenate([result.coef for result in results])
    support, n_support, coef = find_support_vectors(stacked_coef, formulation)
    _, bounds, fit_outputs, n_problems = build_column_weights(coef, n_support)
    outputs = np.hstack(
        [fit_outputs + index * n_problems for index in range(len(results))]
    )
    weights = ColumnWeights(coef, bounds, outputs, len(results) * n_problems)
    sums = kernel.compute_weighted_sums(rows, support, weights)
    return sums.reshape(len(results), -1, len(rows)) + intercepts


def find_support_vectors(
    row_coef: Array, formulation: Formulation
) -> tuple[Array, Array, Array]:
    """Return the support vectors' row indices, counts by class and multipliers."""
    (support,) = row_coef.any(axis=0).nonzero()
    n_support = np.array([len(support)])
    if isinstance(formulation, Classification):
        labels = formulation.labels[support]
        support = support[labels.argsort(kind="stable")]
        n_support = np.bincount(labels, minlength=len(formulation.class_counts))
    return support, n_support, row_coef.take(support, axis=1)


def _build_support_vector_attributes(
    parameters: KernelParameters, X: Any, support: Array
) -> dict[str, Any]:
    vectors, callable_rows = np.empty((0, 0)), None
    if callable(parameters["kernel"]):
        callable_rows = take_rows(X, support)
    elif is_built_in(parameters["kernel"]):
        vectors = X[support].astype(np.float64, copy=False)
    return {"support_vectors_": vectors, "_callable_rows": callable_rows}


def _compute_feature_weights(
    result: FitResult,
    support: Array,
    n_support: Array,
    coef: Array,
    linear: LinearKernel,
) -> Any:
    """Return each problem's primal weights: the solver's own, or else X' coef."""
    # Sum in row order. In class order, partial sums would grow before they cancel.
    order = support.argsort()
    vectors = linear.X[support[order]].astype(np.float64, copy=False)
    layers, vector_indices = coef[:, order].nonzero()
    columns, problem_indices = (
        order[vector_indices],
        np.zeros(len(vector_indices), np.intp),
    )
    if len(coef) > 1:
        classes = np.arange(len(n_support)).repeat(n_support)[columns]
        problem_indices = build_column_weights(coef, n_support).outputs[classes, layers]
    shape = len(result.intercepts), len(support)
    coef_by_problem = sparse.csr_array(
        (coef[layers, columns], (problem_indices, vector_indices)), shape
    )
    weights = coef_by_problem @ vectors
    if result.primals and sparse.issparse(weights):
        weights = weights.tolil()
    for problem_index, primal in result.primals.items():
        weights[problem_index] = primal.weights
    return weights.tocsr().sorted_indices() if sparse.issparse(weights) else weights


def _build_classifier_attributes(result: FitResult, weights: Any) -> dict[str, Any]:
    attributes = build_sigmoid_attributes(result)
    if weights is not None:
        with np.errstate(divide="ignore"):
            attributes["margin_width_"] = 2 / np.sqrt(compute_squared_norms(weights))
    return attributes
