"""Every solver reaches the optimum, and its certificate is correct."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from svm_reference import assert_optimal, make_noisy_data, recompute_certificate

from sklearn_gd import DualSVC
from sklearn_gd._svm.solvers.registry import DUAL_SOLVERS

GENERAL_SOLVERS = ["smo", "qp", "gd"]


@pytest.mark.parametrize("solver", DUAL_SOLVERS)
def test_textbook_hard_margin(solver):
    model = DualSVC(kernel="linear", C=np.inf, solver=solver)
    model.fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1])
    assert_allclose(model.coef_, [[0.5, 0.5]])
    assert_allclose(model.intercept_, [-2])
    assert_allclose(model.margin_width_, [8**0.5])
    assert_array_equal(model.support_, [2, 0])
    assert_allclose(model.dual_coef_, [[-0.25, 0.25]])
    assert_allclose(model.dual_objective_, [0.25])
    assert model.duality_gap_ < 1e-9
    assert model.solver_ == solver


@pytest.mark.parametrize("solver", DUAL_SOLVERS)
@pytest.mark.parametrize("n_rows", [100, 5000])
def test_hard_margin_on_overlapping_classes(solver, n_rows):
    with pytest.raises(ValueError, match=r"cannot be separated.*finite C"):
        DualSVC(kernel="linear", C=np.inf, solver=solver).fit(*make_noisy_data(n_rows))


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
def test_hard_margin_with_one_row_in_both_classes(kernel):
    X, y = make_noisy_data(700)
    X[1], y[1] = X[0], 1 - y[0]
    with pytest.raises(ValueError, match="cannot be separated"):
        DualSVC(kernel=kernel, C=np.inf).fit(X, y)


def test_hard_margin_meets_every_margin():
    X, y = make_noisy_data(700)
    model = DualSVC(C=np.inf, gamma=1).fit(X, y)
    assert_optimal(model, X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() > 1 - model.tol
    assert 0 <= model.duality_gap_[0] < 1e-2 * model.dual_objective_[0]


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("n_rows", [120, 900])
def test_solvers_agree(kernel, n_rows):
    X, y = make_noisy_data(n_rows, n_classes=3)
    options = {"kernel": kernel, "tol": 1e-6, "decision_function_shape": "ovo"}
    values = []
    for solver in DUAL_SOLVERS if kernel == "linear" else GENERAL_SOLVERS:
        model = DualSVC(solver=solver, **options).fit(X, y)
        assert_optimal(model, X, y)
        values.append(model.decision_function(X))
    assert np.ptp(values, axis=0).max() < 1e-4


def make_sparse_data(n_rows, n_features, density):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n_rows, n_features), density=density, random_state=rng)
    score = X @ rng.normal(size=n_features)
    return X.tocsr(), score + rng.normal(0, 0.3 * score.std(), n_rows) > 0


LARGE_CASES = {
    "initialization and shrinking": (lambda: make_noisy_data(7000, flip_y=0.1), {}),
    "rows far from all others": (
        lambda: make_noisy_data(3000, 60),
        {"gamma": 1.0, "C": 10},
    ),
    "no shrinking": (lambda: make_noisy_data(5000), {"shrinking": False}),
    "float32 needs a float64 stage": (
        lambda: make_noisy_data(3000, flip_y=0.1),
        {"C": 1000},
    ),
    "C too large for float32": (
        lambda: make_noisy_data(900, 3, flip_y=0.1),
        {"C": 1e7, "gamma": 0.01},
    ),
    "small tol": (lambda: make_noisy_data(3000, 20), {"tol": 1e-8, "C": 10}),
    "poly": (lambda: make_noisy_data(5000), {"kernel": "poly", "coef0": 1}),
    "sigmoid": (lambda: make_noisy_data(5000), {"kernel": "sigmoid"}),
    "cached columns": (lambda: make_noisy_data(2000, 300), {"C": 10}),
    "evicted columns": (lambda: make_noisy_data(2000, 300), {"C": 10, "cache_size": 3}),
    "many classes": (lambda: make_noisy_data(4000, 10, n_classes=8), {}),
    "small pairs with expensive entries": (
        lambda: make_noisy_data(800, 200, n_classes=5),
        {},
    ),
    "rare class": (lambda: make_noisy_data(6000, weights=[0.998], flip_y=0), {}),
    "few support vectors": (lambda: make_blobs(9000, centers=2, random_state=1), {}),
    "nearly diagonal kernel": (
        lambda: load_breast_cancer(return_X_y=True),
        {"gamma": 0.01},
    ),
    "sparse": (lambda: make_sparse_data(2000, 500, 0.02), {"C": 10}),
    "tall linear": (lambda: make_noisy_data(6000, 20), {"kernel": "linear"}),
    "tall sparse linear": (
        lambda: make_sparse_data(5000, 80, 0.1),
        {"kernel": "linear"},
    ),
    "wide sparse linear": (
        lambda: make_sparse_data(2000, 5000, 0.01),
        {"kernel": "linear"},
    ),
}


@pytest.mark.parametrize("case", LARGE_CASES)
def test_certificate_is_correct_and_independent_of_n_jobs(case):
    make_data, options = LARGE_CASES[case]
    X, y = make_data()
    model = DualSVC(n_jobs=3, **options).fit(X, y)
    gap, dual, primal = recompute_certificate(model, X, y)
    assert gap.max() <= model.tol
    rounding_error = 1e-12 * model.C
    assert_allclose(model.kkt_violation_, gap, atol=1e-9 + rounding_error)
    assert_allclose(model.dual_objective_, dual, rtol=1e-5)
    assert_allclose(model.duality_gap_, primal - dual, atol=1e-5 * dual.max())

    serial = DualSVC(n_jobs=1, **options).fit(X, y)
    assert_array_equal(serial.support_, model.support_)
    assert_array_equal(serial.decision_function(X), model.decision_function(X))


def test_solution_is_independent_of_cache_size():
    X, y = make_noisy_data(1500, 300)
    models = [DualSVC(C=10, cache_size=size).fit(X, y) for size in (1e-3, 2, 200)]
    for model in models[1:]:
        assert_array_equal(model.dual_coef_, models[0].dual_coef_)


@pytest.mark.parametrize("solver", ["auto", "newton"])
def test_linear_kernel_on_raw_features(solver):
    X, y = load_breast_cancer(return_X_y=True)
    model = DualSVC(kernel="linear", solver=solver).fit(X, y)
    assert_optimal(model, X, y)
    assert_allclose(model.coef_, model.dual_coef_ @ model.support_vectors_, atol=1e-9)


def test_primal_weights_are_optimal_despite_cancellation():
    """The primal objective at `coef_` equals the dual's, so both are optimal."""
    X, y = make_noisy_data(5000, 8, scale=np.geomspace(1, 1e6, 8), flip_y=0.2)
    model = DualSVC(kernel="linear", C=1000).fit(X, y)
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    primal = (model.coef_**2).sum() / 2 + 1000 * hinge.sum()
    w = model.dual_coef_[0] @ X[model.support_]
    assert_allclose(primal, abs(model.dual_coef_).sum() - w @ w / 2, rtol=1e-7)


def test_auto_selects_newton_for_tall_linear_problems():
    X, y = make_noisy_data(5000, 8, scale=np.geomspace(1e-2, 1e4, 8), shift=5.0)
    model = DualSVC(kernel="linear").fit(X, y)
    assert model.solver_ == "newton"
    assert_optimal(model, X, y)


@pytest.mark.parametrize("solver", DUAL_SOLVERS)
@pytest.mark.parametrize("limit", [{"max_iter": 3}, {"max_time": 1e-9}])
def test_interrupted_fit_is_usable_and_resumable(solver, limit):
    X, y = make_noisy_data(300)
    model = DualSVC(kernel="linear", solver=solver, warm_start=True, **limit)
    with pytest.warns(
        ConvergenceWarning, match="ran out of steps or time.*duality gap"
    ):
        model.fit(X, y)
    assert model.fit_status_ == 1
    assert model.n_iter_[0] <= limit.get("max_iter", 0)
    assert np.isfinite(model.decision_function(X)).all()
    if len(model.support_):
        assert_allclose(model.kkt_violation_, recompute_certificate(model, X, y)[0])
    assert_optimal(model.set_params(max_iter=-1, max_time=None).fit(X, y), X, y)


def test_every_pair_has_a_model_after_timeout():
    X, y = make_blobs(3000, centers=5, cluster_std=0.5, random_state=0)
    with pytest.warns(ConvergenceWarning):
        model = DualSVC(max_time=1e-9).fit(X, y)
    assert model.score(X, y) > 0.9


def test_interrupted_newton_classifies_raw_features():
    X, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(ConvergenceWarning):
        model = DualSVC(kernel="linear", solver="newton", max_iter=8).fit(X, y)
    assert model.score(X, y) > 0.9


def test_unreachable_tol_warns_of_the_precision_limit():
    with pytest.warns(ConvergenceWarning, match="limit of float64's precision"):
        DualSVC(tol=1e-30, C=100).fit(*make_noisy_data(800))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("C", [0.7, 1.0, 1.5])
def test_warm_start_reaches_the_same_optimum_in_fewer_steps(n_classes, C):
    X, y = make_noisy_data(2000, n_classes=n_classes, flip_y=0.2)
    warm = DualSVC(warm_start=True).fit(X, y).set_params(C=C).fit(X, y)
    cold = DualSVC(C=C).fit(X, y)
    assert_optimal(warm, X, y)
    assert_allclose(warm.dual_objective_, cold.dual_objective_, rtol=1e-6)
    assert warm.n_iter_.sum() < cold.n_iter_.sum()


@pytest.mark.parametrize("n_rows", [800, 900])
def test_warm_start_on_other_data(n_rows):
    X, y = make_noisy_data(n_rows, seed=1)
    assert_optimal(DualSVC(warm_start=True).fit(*make_noisy_data(800)).fit(X, y), X, y)


def test_qp_rejects_an_indefinite_kernel():
    with pytest.raises(ValueError, match=r"positive semidefinite.*solver='smo'"):
        DualSVC(kernel="sigmoid", solver="qp").fit(*make_noisy_data())


def test_large_kernel_values_are_solved():
    X, y = load_iris(return_X_y=True)
    assert DualSVC(kernel="poly", degree=7, gamma=4000).fit(X, y).score(X, y) == 1
    X = [[1, 99999], [2, 99999]]
    model = DualSVC(kernel="poly", degree=2, gamma="auto").fit(X, [0, 1])
    assert_array_equal(model.predict(X), [0, 1])


def test_hard_margin_with_a_zero_row_in_both_classes():
    with pytest.raises(ValueError, match="cannot be separated"):
        DualSVC(kernel="linear", C=np.inf).fit([[0.0], [0.0], [1.0]], [0, 1, 1])


@pytest.mark.parametrize("solver", GENERAL_SOLVERS)
def test_constant_kernel_keeps_the_equality_constraint(solver):
    X, y = make_noisy_data(100)
    assert_optimal(DualSVC(solver=solver, gamma=0, C=1e-4).fit(X, y), X, y)


def test_gap_below_the_rounding_error_is_not_certified():
    X, y = make_noisy_data(30, 17)
    with pytest.warns(ConvergenceWarning, match="limit of float64's precision"):
        DualSVC(kernel="poly").fit(X + 8e5, y)


@pytest.mark.parametrize("n_zero_columns", [0, 40])
def test_sparse_timestamp_column_leaves_decisions_unchanged(n_zero_columns):
    X, y = make_noisy_data(300)
    expected = DualSVC(kernel="linear").fit(X, y).decision_function(X)
    X = np.column_stack([X, np.full(300, 1.7e9), np.zeros((300, n_zero_columns))])
    model = DualSVC(kernel="linear").fit(sparse.csr_array(X), y)
    assert_allclose(model.decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize("gamma", [1e-9, 1e-7, 1e-4])
def test_predict_on_a_nearly_constant_kernel(gamma):
    X, y = make_noisy_data(3000, flip_y=0)
    model = DualSVC(gamma=gamma, class_weight="balanced").fit(X, y)
    assert_array_equal(model.predict(X), model.decision_function(X) >= 0)


def test_sample_steps_do_not_count_toward_max_iter():
    X = np.random.default_rng(0).normal(size=(5000, 20))
    with pytest.warns(ConvergenceWarning):
        model = DualSVC(max_iter=100).fit(X, X[:, 0] > 0)
    assert model.n_iter_[0] == 100
    assert len(model.support_) > 100
