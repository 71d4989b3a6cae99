"""Each preconditioner, forced on the same problems."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from sklearn_gd import GDRegressor
from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._linear.data.design import make_design
from sklearn_gd._linear.data.inputs import make_source
from sklearn_gd._linear.estimator.parameters import make_settings
from sklearn_gd._linear.fit import fit_targets
from sklearn_gd._linear.objective.penalty import Penalty
from sklearn_gd._linear.preconditioning.preconditioner import (
    PreconditionerKind,
    build_preconditioner,
    choose_preconditioner,
)
from sklearn_gd._optim.status import Status


def build_design(model, X, y, weights=None):
    source, _ = make_source(model, X, y, weights, WorkerPool(), reset=True)
    return make_design(source, model.fit_intercept)


def fit_with_preconditioner(kind, X, y, weights=None, **parameters):
    model = GDRegressor(**parameters)
    data, rng = build_design(model, X, y, weights), np.random.RandomState(0)
    fit_settings = make_settings(model, data.source, rng, math.inf)
    preconditioner = build_preconditioner(kind, data, fit_settings.penalty.l2)
    (result,) = fit_targets(data, fit_settings, preconditioner=preconditioner)
    assert result.status is Status.CONVERGED
    return result


def solve_ridge(X, y, weights, alpha):
    """Return the minimum-norm [intercept, coefficients], by an SVD."""
    weight_fractions = weights / weights.sum()
    roots, penalty = np.sqrt(weight_fractions), math.sqrt(alpha) * np.eye(X.shape[1])
    rows = np.vstack([roots[:, None] * (X - weight_fractions @ X), penalty])
    targets = np.pad(roots * (y - weight_fractions @ y), (0, X.shape[1]))
    coef = np.linalg.lstsq(rows, targets, rcond=1e-11)[0]
    return np.append(weight_fractions @ (y - X @ coef), coef)


@pytest.mark.parametrize("kind", PreconditionerKind, ids=lambda kind: kind.name)
@pytest.mark.parametrize("alpha", [0, 0.1])
def test_each_preconditioner_solves_without_fallback(kind, alpha):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (600, 30)) * np.geomspace(0.3, 3, 30)
    y, weights = rng.normal(size=600), rng.random(600)
    result = fit_with_preconditioner(kind, X, y, weights, alpha=alpha)
    assert result.preconditioner_kind is kind
    assert_allclose(result.model, solve_ridge(X, y, weights, alpha), atol=1e-8)


@pytest.mark.parametrize(
    ("kind", "shape", "gap", "scale", "expected_kind"),
    [
        (PreconditionerKind.SKETCH, (600, 20), 1e-3, 1, PreconditionerKind.CHOLESKY),
        (PreconditionerKind.CHOLESKY, (600, 20), 0, 1, PreconditionerKind.CHOLESKY),
        (PreconditionerKind.CHOLESKY, (600, 20), 1e-6, 1, PreconditionerKind.QR),
        (
            PreconditionerKind.ROW_CHOLESKY,
            (30, 200),
            0,
            1,
            PreconditionerKind.ROW_CHOLESKY,
        ),
        (PreconditionerKind.ROW_CHOLESKY, (30, 200), 1, 1e6, PreconditionerKind.QR),
        (PreconditionerKind.UNIFORM, (600, 20), 1, 1e6, PreconditionerKind.BLOCK),
    ],
)
def test_preconditioner_falls_back_only_if_inaccurate(
    kind, shape, gap, scale, expected_kind
):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=shape), rng.normal(size=shape[0])
    X[:, 1] = scale * (X[:, 0] + gap * X[:, 1])
    result = fit_with_preconditioner(kind, X, y)
    assert result.preconditioner_kind is expected_kind
    assert_allclose(
        result.model, solve_ridge(X, y, np.ones(len(y)), 0), rtol=1e-6, atol=1e-9
    )


@pytest.mark.parametrize(
    ("shape", "is_sparse", "penalty", "kind"),
    [
        ((100, 5), False, Penalty(0, 0), PreconditionerKind.CHOLESKY),
        ((100, 5), False, Penalty(1, 0), PreconditionerKind.CHOLESKY),
        ((5, 100), False, Penalty(0, 1), PreconditionerKind.ROW_CHOLESKY),
        ((5, 100), False, Penalty(1, 0), PreconditionerKind.DIAGONAL),
        ((20_000, 1000), False, Penalty(0, 0), PreconditionerKind.SKETCH),
        ((5000, 2000), True, Penalty(0, 0), PreconditionerKind.BLOCK),
        ((2000, 5000), True, Penalty(0, 1), PreconditionerKind.BLOCK),
        ((2000, 5000), True, Penalty(0, 0), PreconditionerKind.UNIFORM),
    ],
)
def test_preconditioner_is_chosen_by_shape(shape, is_sparse, penalty, kind):
    X = sparse.eye_array(*shape) if is_sparse else np.broadcast_to(1.0, shape)
    data = build_design(GDRegressor(), X, np.zeros(shape[0]))
    assert (
        choose_preconditioner(data, penalty, is_least_squares=True, needs_factor=False)
        is kind
    )


@pytest.mark.parametrize("kind", PreconditionerKind, ids=lambda kind: kind.name)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 2**32),
    shape=st.sampled_from([(3, 1), (12, 40), (80, 6), (300, 25)]),
    container=st.sampled_from([np.asarray, sparse.csr_array]),
    penalty=st.sampled_from([(0, 0), (0, 0.1), (0.05, 0), (0.05, 0.05)]),
    is_huber=st.booleans(),
    fit_intercept=st.booleans(),
)
def test_each_preconditioner_meets_optimality_conditions(
    kind, seed, shape, container, penalty, is_huber, fit_intercept
):
    rng, (l1, l2) = np.random.default_rng(seed), penalty
    X = rng.normal(1, 1, shape) * (rng.random(shape) < rng.choice([0.2, 1]))
    X = np.column_stack([X * rng.uniform(0.3, 3, shape[1]), X[:, : rng.integers(2)]])
    y, weights = X[:, 0] + rng.normal(size=len(X)), rng.integers(0, 4, len(X))
    weights[0] = 1
    parameters = {"alpha": l1 + l2, "l1_ratio": l1 / (l1 + l2 or 1)}
    parameters |= {"loss": "huber", "epsilon": 1} if is_huber else {}
    model = fit_with_preconditioner(
        kind, container(X), y, weights, fit_intercept=fit_intercept, **parameters
    ).model

    coef, residuals = model[1:], X @ model[1:] + model[0] - y
    derivatives = np.clip(residuals, -1, 1) if is_huber else residuals
    derivatives *= weights / weights.sum()
    gradient, limit = X.T @ derivatives + l2 * coef, 2e-5 if is_huber and l1 else 1e-8
    assert_allclose((gradient + l1 * np.sign(coef))[coef != 0], 0, atol=limit)
    assert (abs(gradient[coef == 0]) <= l1 + limit).all()
    assert abs(derivatives.sum()) < limit if fit_intercept else model[0] == 0


@pytest.mark.parametrize("has_duplicate", [False, True])
def test_sketch_is_used_unless_rank_deficient(has_duplicate):
    """A sketch takes more steps than the Cholesky factor that it falls back to."""
    rng = np.random.default_rng(0)
    X_tall = (
        rng.standard_normal((20_000, 1000), np.float32) * np.geomspace(1e-2, 1e2, 1000)
        + 10
    )
    X_tall[:, 1], X_tall[:, 2] = 7, np.arange(20_000) == 5
    if has_duplicate:
        X_tall[:, 3] = X_tall[:, 4]
    target = X_tall @ rng.normal(size=1000) + rng.normal(size=20_000)
    weights = rng.random(20_000)
    model = GDRegressor().fit(X_tall, target, weights)
    assert (model.n_iter_ > 5) != has_duplicate
    expected = GDRegressor(solver="normal").fit(X_tall, target, weights)
    assert_allclose(
        model.predict(X_tall), expected.predict(X_tall), atol=1e-6 * target.std()
    )
    assert model.coef_[1] == 0
