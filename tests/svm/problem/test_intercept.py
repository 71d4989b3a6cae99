"""With no free support vector, the intercept is the midpoint of its KKT interval."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import GridSearchCV
from svm_reference import compute_model_kernel

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVCCV, DualSVR

SOLVERS = ["smo", "qp", "gd", "cd", "newton"]


def make_threshold_data(seed, n_rows=120):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 5))
    return X, (X[:, 0] + 0.5 * rng.normal(size=n_rows) > 0.6).astype(int)


def compute_fitted_values(model, X):
    return compute_model_kernel(model, X, model.support_vectors_) @ model.dual_coef_[0]


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize("solver", SOLVERS)
def test_intercept_with_balanced_classes(solver, warm_start):
    kernel = "linear" if solver in ("cd", "newton") else "rbf"
    model = DualSVC(kernel=kernel, class_weight="balanced", solver=solver)
    for seed in range(25):
        X, y = make_threshold_data(seed, 300)
        model.set_params(C=0.1, warm_start=False).fit(X, y)
        model.set_params(C=1e-4, warm_start=warm_start).fit(X, y)
        values = compute_fitted_values(model, X)
        midpoint = -(values[y == 1].max() + values[y == 0].min()) / 2
        assert model.at_bound_.all()
        assert_allclose(model.intercept_, midpoint, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_regression_intercept(solver):
    for seed in range(10):
        X, y = make_threshold_data(seed)[0], np.arange(120) % 2 * 10.0
        model = DualSVR(kernel="linear", C=1e-3 / 3, solver=solver).fit(X, y)
        residuals = y - compute_fitted_values(model, X)
        midpoint = (residuals[y > 0].min() + residuals[y == 0].max()) / 2
        assert_allclose(model.intercept_, midpoint, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_class_offset(solver):
    X = np.r_[np.linspace(1, 2, 30), np.linspace(5, 6, 70)][:, None]
    for weight in np.linspace(0.1, 3, 12):
        model = DualOneClassSVM(kernel="linear", nu=0.3, solver=solver)
        model.fit(X, sample_weight=np.full(100, weight))
        assert_allclose(model.offset_ / model.coef_[0], 3.5)


@pytest.mark.filterwarnings("ignore:The best C")
def test_search_scores_match_separate_fits():
    Cs, options = [1e-4, 1e-3, 1e-2], {"class_weight": "balanced"}
    for seed in range(8):
        X, y = make_threshold_data(seed, 200)
        search = DualSVCCV(Cs=Cs, gammas=[0.2], **options)
        search.fit(X, y)
        grid = GridSearchCV(DualSVC(gamma=0.2, **options), {"C": Cs}).fit(X, y)
        assert_allclose(*(s.cv_results_["mean_test_score"] for s in (search, grid)))
