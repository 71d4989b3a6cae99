"""Seeded nu fits on raw features, against primal solutions from SciPy and cvxopt."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC, NuSVR

from sklearn_gd import DualNuSVC, DualNuSVR


def make_raw_data(rng):
    """Return columns with scales from 0.1 to 1e4, a noisy linear target and weights."""
    n_rows, n_features = rng.choice([50, 120]), rng.integers(2, 10)
    latent = rng.normal(size=(n_rows, n_features))
    scales = 10 ** rng.uniform(-1, 4, n_features)
    X = (latent + 2 * rng.normal(size=n_features)) * scales
    y = latent @ rng.normal(size=n_features) + rng.normal(size=n_rows)
    weights = rng.integers(1, 4, n_rows) if rng.random() < 0.5 else np.ones(n_rows)
    return X, y, weights.astype(float)


def minimize_hinge_objective(X, signs, targets, costs, level_cost, scales):
    """Return the w that minimizes, over w, b and a level,

    |w|^2 / 2 + level_cost * level + costs @ max(0, signs * (targets - Xw - b) - level).
    """
    cvxopt = pytest.importorskip("cvxopt")
    n_rows, n_features = X.shape
    design = np.c_[(X - X.mean(axis=0)) / scales, np.ones(n_rows)] * signs[:, None]
    slacks = np.eye(n_rows)
    G = -np.block(
        [
            [design, np.ones((n_rows, 1)), slacks],
            [np.zeros((n_rows, n_features + 2)), slacks],
        ]
    )
    h = np.r_[-signs * targets, np.zeros(n_rows)]
    P = np.diag(np.r_[scales**-2.0, np.zeros(n_rows + 2)])
    q = np.r_[np.zeros(n_features + 1), level_cost, costs]
    options = {"show_progress": False, "abstol": 1e-11, "reltol": 1e-9}
    result = cvxopt.solvers.qp(*map(cvxopt.matrix, (P, q, G, h)), options=options)
    return np.ravel(result["x"])[:n_features] / scales, result["primal objective"]


def compute_min_nu(X, signs, weights):
    """Return the nu at which the classes' reduced convex hulls begin to intersect."""
    equalities = (np.c_[X / X.std(axis=0), np.ones(len(X))] * signs[:, None]).T
    bounds, zeros = np.c_[0 * weights, weights], np.zeros(len(equalities))
    result = linprog(-np.ones(len(X)), A_eq=equalities, b_eq=zeros, bounds=bounds)
    return -result.fun / weights.sum()


@pytest.mark.parametrize("seed", range(40))
def test_linear_regression_reaches_the_primal_optimum(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = make_raw_data(rng)
    nu, C = rng.choice([0.02, 0.1, 0.5, 0.9]), rng.choice([0.01, 1, 100])
    unit = rng.choice([0.01, 1])
    container = sparse.csr_array if seed % 4 == 0 else np.asarray
    model = DualNuSVR(kernel="linear", nu=nu, C=C, tol=rng.choice([1e-3, 1e-6]))
    model.fit(container(X), unit * y, weights)
    assert model.converged_.all()

    # In units of y, the problem is the same with C / unit.
    costs, w = C / unit * weights, np.ravel(model.coef_ @ np.eye(X.shape[1])) / unit
    losses = (abs(model.predict(X) - unit * y) - model.epsilon_).clip(0) / unit
    objective = w @ w / 2 + costs @ (losses + nu * model.epsilon_ / unit)
    paired_problem = np.tile(X, (2, 1)), np.repeat([1.0, -1.0], len(X)), np.tile(y, 2)
    _, expected = minimize_hinge_objective(
        *paired_problem, np.tile(costs, 2), nu * costs.sum(), X.std(axis=0)
    )
    # A KKT violation of tol_ adds at most that much to each row's loss.
    assert abs(objective - expected) <= costs.sum() * model.tol_[0] / unit


@pytest.mark.parametrize("seed", range(30))
def test_linear_classification_converges_if_a_margin_exists(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = make_raw_data(rng)
    signs = np.where(y > np.median(y), 1.0, -1.0)
    min_nu = compute_min_nu(X, signs, weights)
    max_nu = 1 - abs(weights @ signs) / weights.sum()
    nu = min_nu + rng.uniform(0.02, 0.98) * (max_nu - min_nu)
    model = DualNuSVC(kernel="linear", nu=nu).fit(X, signs, weights)
    assert model.converged_.all()

    # At the reported C, the model is a C-SVC whose margin errors match nu.
    margins = signs * model.decision_function(X)
    errors, support = weights @ (margins < 0.998), weights @ (margins < 1.002)
    assert errors <= nu * weights.sum() <= support
    w, _ = minimize_hinge_objective(
        X, signs, 0 * signs, weights, nu * weights.sum(), X.std(axis=0)
    )
    assert np.corrcoef(X @ w, X @ model.coef_[0])[0, 1] > 1 - 1e-6


def test_linear_classification_warns_if_no_margin_exists():
    X, y, weights = make_raw_data(np.random.default_rng(0))
    signs = np.where(y > np.median(y), 1.0, -1.0)
    model = DualNuSVC(kernel="linear", nu=0.9 * compute_min_nu(X, signs, weights))
    with pytest.warns(ConvergenceWarning, match="overlap too much"):
        assert not model.fit(X, signs, weights).converged_.any()


@pytest.mark.parametrize("seed", range(10))
def test_rbf_fits_match_libsvm(seed):
    rng = np.random.default_rng(seed)
    X, y, weights = make_raw_data(rng)
    nu = rng.uniform(0.1, 0.9)
    model = DualNuSVR(nu=nu).fit(X, y, weights)
    reference = NuSVR(nu=nu, gamma=model.gamma_, tol=1e-8).fit(X, y, weights)
    assert model.converged_.all()
    assert np.ptp(model.predict(X) - reference.predict(X)) < 1e-2

    labels = X[:, X.std(axis=0).argmax()] + X.std(axis=0).max() * y / y.std() / 3
    labels, nu = labels > np.median(labels), rng.uniform(0.5, 0.9)
    model = DualNuSVC(nu=nu).fit(X, labels)
    reference = NuSVC(nu=nu, tol=1e-8).fit(X, labels)
    assert model.converged_.all()
    values = model.decision_function(X), reference.decision_function(X)
    assert np.corrcoef(*values)[0, 1] > 1 - 1e-5
