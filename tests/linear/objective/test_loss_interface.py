"""A loss of (y, prediction) needs only a class and an entry in `LOSSES`."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import PoissonRegressor
from sklearn.model_selection import KFold

from sklearn_gd import GDRegressor, GDRegressorCV
from sklearn_gd._linear.estimator.loss_slice import make_cost_slice
from sklearn_gd._linear.objective.losses import LOSSES, Loss


class PoissonParameters(NamedTuple):
    min_y: float = 1e-300  # Keeps the logarithm finite at y = 0.


class PoissonLoss(PoissonParameters, Loss):
    """Half the Poisson deviance, with the logarithm of the mean as the prediction."""

    def compute_value_and_derivative(self, y, prediction):
        derivative = np.exp(prediction) - y
        log_y = np.log(np.maximum(y, self.min_y))
        return derivative + y * (log_y - prediction), derivative

    def compute_curvatures(self, y, prediction, typical_curvature):
        return np.exp(prediction)

    def fit_constant(self, y_mean, y_std):
        return np.log(y_mean), y_std / y_mean

    def get_typical_curvature(self, y_mean, residual_scale):
        return y_mean


RNG = np.random.default_rng(0)
Z = RNG.normal(size=(300, 4)) * (RNG.random((300, 4)) < 0.2)
y = RNG.poisson(np.exp(2 + Z @ [0.5, -0.3, 0.2, 0]))


@pytest.fixture(autouse=True)
def register_poisson_loss(monkeypatch):
    monkeypatch.setitem(LOSSES, "poisson", lambda epsilon, quantile: PoissonLoss())


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_fit_on_unscaled_features_matches_poisson_regressor(solver):
    X = (Z + 100) * [1e-3, 1, 10, 1e4]
    expected = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(Z, y)
    model = GDRegressor(loss="poisson", solver=solver).fit(X, y)
    assert_allclose(np.exp(model.predict(X)), expected.predict(Z), rtol=1e-6)


def test_sparse_lasso_meets_optimality_conditions():
    X = sparse.hstack([sparse.csr_array(Z), sparse.csr_array((300, 9))]).tocsr()
    model = GDRegressor(0.2, l1_ratio=1, loss="poisson").fit(X, y)
    gradient = (np.exp(model.predict(X)) - y) @ X / len(y)
    is_active = model.coef_ != 0
    assert 0 < is_active.sum() < 4
    expected = -0.2 * np.sign(model.coef_[is_active])
    assert_allclose(gradient[is_active], expected, atol=1e-5)
    assert (np.abs(gradient[~is_active]) <= 0.2).all()


def test_search_scores_by_validation_loss():
    search = GDRegressorCV([0.1], loss="poisson", cv=KFold(2)).fit(Z, y)
    model = GDRegressor(0.1, loss="poisson").fit(Z[150:], y[150:])
    expected = PoissonLoss().compute_values(y[:150], model.predict(Z[:150])).mean()
    assert search.cv_results_["split0_test_score"] == pytest.approx([-expected])


def test_cost_slice_passes_through_fitted_cost():
    model = GDRegressor(0.1, loss="poisson").fit(Z, y)
    compute_cost = make_cost_slice(model, Z, y, None, [0, 2])
    cost = compute_cost(np.array([model.intercept_, model.coef_[1]]))
    assert cost == pytest.approx(model.loss_curve_[-1])
