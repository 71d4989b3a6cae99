"""partial_fit, exact and stochastic."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)


@pytest.mark.parametrize(
    "options", [{}, {"alpha": 1, "l1_ratio": 0.7}, {"fit_intercept": False}]
)
@pytest.mark.parametrize("n_chunks", [3, 442])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_one_pass_in_sorted_order_equals_fit(options, n_chunks, container):
    features = np.column_stack([X, X[:, 0], y > 250, 1e6 + X[:, 2]])
    weights, targets = np.geomspace(1e-2, 1e2, len(y)), np.column_stack([y, y**2])
    model = GDRegressor(
        tol=None if n_chunks > 3 else "auto",
        max_iter=2 if n_chunks > 3 else 10**4,
        **options,
    )
    for rows in np.array_split(y.argsort(), n_chunks):
        if rows[-1] == y.argsort()[-1]:
            model.set_params(tol="auto", max_iter=10**4)
        model.partial_fit(container(features[rows]), targets[rows], weights[rows])
    expected = GDRegressor(**options).fit(features, targets, weights)
    assert_allclose(model.predict(features), expected.predict(features), rtol=1e-7)


@pytest.mark.parametrize("target", [y, np.column_stack([y, -y])])
def test_partial_fit_extends_fit_and_fit_resets_state(target):
    model = GDRegressor().fit(X[:300], target[:300]).partial_fit(X[300:], target[300:])
    assert_allclose(model.coef_, GDRegressor().fit(X, target).coef_)
    expected = GDRegressor().fit(X[:50], target[:50]).coef_
    assert_array_equal(model.fit(X[:50], target[:50]).coef_, expected)


def test_invalid_chunk_leaves_state_unchanged():
    model = GDRegressor().partial_fit(X[:300], y[:300])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, y)
    assert_allclose(
        model.partial_fit(X[300:], y[300:]).coef_, GDRegressor().fit(X, y).coef_
    )


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "sgd", "momentum": 0.5},
        {"solver": "adam"},
        {"loss": "huber"},
        {"average": True},
    ],
)
def test_stochastic_partial_fit_converges_and_resumes_after_pickling(options):
    rng = np.random.default_rng(0)
    units = np.geomspace(1e-3, 1e4, 8)
    features = (rng.normal(size=(20_000, 8)) + 20) * units
    target = features @ (1 / units) + rng.normal(size=20_000)
    model, reloaded = (GDRegressor(random_state=0, **options) for _ in range(2))
    for rows in np.split(np.arange(20_000), 40):
        model.partial_fit(features[rows], target[rows])
        reloaded = pickle.loads(pickle.dumps(reloaded))
        reloaded.partial_fit(features[rows], target[rows])
    assert_array_equal(reloaded.coef_, model.coef_)
    assert model.n_iter_ == 40
    assert np.mean((model.predict(features) - target) ** 2) < 1.05


def test_partial_fit_continues_rate_schedule():
    options = {"solver": "adam", "learning_rate": 0.1, "schedule": "invscaling"}
    options |= {"batch_size": 13, "shuffle": False}
    model = GDRegressor(**options)
    for rows in np.split(np.arange(442), 2) * 3:
        model.partial_fit(X[rows], y[rows])
    assert_allclose(
        model.coef_, GDRegressor(max_iter=3, tol=None, **options).fit(X, y).coef_
    )


@pytest.mark.parametrize("options", [{"loss": "huber"}, {"solver": "adam"}, {}])
def test_single_row_after_fit_preserves_score(options):
    model = GDRegressor(random_state=0, **options).fit(X, y)
    initial_score = model.score(X, y)
    model.set_params(solver="sgd").partial_fit(X[:1], y[:1])
    assert model.score(X, y) > initial_score - 0.02


def test_robust_partial_fit_ignores_outlier():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(2000, 3))
    y_true = features.sum(axis=1)
    target = y_true + rng.normal(0, 0.1, 2000) + 1e6 * (np.arange(2000) == 900)
    model = GDRegressor(loss="epsilon_insensitive", random_state=0)
    for rows in np.split(np.arange(2000), 40):
        model.partial_fit(features[rows], target[rows])
    assert abs(model.predict(features) - y_true).mean() < 0.1


def test_zero_weight_chunk_has_no_effect():
    model = GDRegressor().partial_fit(X, y).partial_fit(X, -y, np.zeros(len(y)))
    assert_allclose(model.coef_, GDRegressor().fit(X, y).coef_)


def test_solver_without_partial_fit_support_raises():
    with pytest.raises(
        ValueError, match="'lbfgs' does not support the stochastic steps"
    ):
        GDRegressor(loss="huber", solver="lbfgs").partial_fit(X, y)
