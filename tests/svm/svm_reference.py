"""Data, and a check of the optimality conditions that shares no product code."""

import itertools

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import pairwise_kernels


def make_noisy_data(n_rows=200, n_features=5, n_classes=2, seed=0, **options):
    return make_classification(
        n_rows,
        n_features,
        n_informative=min(n_features, 3 + n_classes // 4),
        n_redundant=0,
        n_classes=n_classes,
        random_state=seed,
        **options,
    )


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def compute_model_kernel(model, A, B):
    A, B = to_dense(A).astype(float), to_dense(B).astype(float)
    if model.kernel == "rbf":
        return np.exp(-model.gamma_ * cdist(A, B, "sqeuclidean"))
    options = {"gamma": model.gamma_, "degree": model.degree, "coef0": model.coef0}
    return pairwise_kernels(A, B, model.kernel, filter_params=True, **options)


def recompute_certificate(model, X, y, sample_weight=1.0):
    """Return each pair's KKT gap, dual objective and primal objective."""
    labels = model.classes_.searchsorted(y)
    costs = model.C * model.class_weight_[labels] * sample_weight
    n_classes = len(model.classes_)
    alphas = np.zeros((n_classes - 1, len(y)))
    alphas[:, model.support_] = abs(to_dense(model.dual_coef_))
    intercepts = model.intercept_ * (-1 if n_classes == 2 else 1)
    certificates = []
    pairs = itertools.combinations(range(n_classes), 2)
    for (first, second), intercept in zip(pairs, intercepts, strict=True):
        rows = np.flatnonzero(np.isin(labels, (first, second)) & (costs > 0))
        sign, C = np.where(labels[rows] == first, 1.0, -1.0), costs[rows]
        alpha = np.where(sign > 0, alphas[second - 1, rows], alphas[first, rows])
        assert (alpha <= C).all()
        assert abs(alpha @ sign) <= 1e-10 * alpha.sum()
        is_support = alpha > 0
        fitted = (
            compute_model_kernel(model, X[rows], X[rows[is_support]])
            @ (alpha * sign)[is_support]
        )
        can_rise = np.where(sign > 0, alpha < C, is_support)
        can_fall = np.where(sign > 0, is_support, alpha < C)
        gap = (sign - fitted)[can_rise].max() - (sign - fitted)[can_fall].min()
        half_squared_norm = (alpha * sign) @ fitted / 2
        hinge = np.maximum(0, 1 - sign * (fitted + intercept))
        penalty = C @ hinge if np.isfinite(model.C) else 0
        certificates.append(
            (max(gap, 0), alpha.sum() - half_squared_norm, half_squared_norm + penalty)
        )
    return np.transpose(certificates)


def assert_optimal(model, X, y, sample_weight=1.0):
    assert model.converged_.all()
    assert recompute_certificate(model, X, y, sample_weight)[0].max() <= model.tol
