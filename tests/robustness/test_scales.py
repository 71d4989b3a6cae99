"""Offsets, sentinels and extreme values give the right model or a descriptive error."""

import numpy as np
import pytest
from estimator_cases import assert_outputs_close, fit_and_compute_outputs, make_dataset
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC, SVR, OneClassSVM
from svm_reference import recompute_certificate

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVCCV, DualSVR, GDRegressor

SOLVERS = [
    ("rbf", "smo"),
    ("rbf", "qp"),
    ("rbf", "gd"),
    ("linear", "smo"),
    ("linear", "newton"),
]
each_solver = pytest.mark.parametrize(("kernel", "solver"), SOLVERS)


@pytest.mark.parametrize("solver", ["smo", "qp", "gd", "cd", "newton"])
@pytest.mark.parametrize("estimator_type", [DualSVC, DualSVR])
def test_iris_far_from_the_origin(estimator_type, solver):
    X, y = (array[50:] for array in load_iris(return_X_y=True))
    model = estimator_type(kernel="linear", solver=solver)
    assert_outputs_close(
        fit_and_compute_outputs(model, X + 1e4, y, X + 1e4),
        fit_and_compute_outputs(model, X, y, X),
    )


@pytest.mark.parametrize(
    "model",
    [DualSVC(), DualSVC(solver="qp"), DualSVR(), DualOneClassSVM(), GDRegressor(1e-3)],
    ids=str,
)
def test_float32_far_from_the_origin(model):
    X, y = make_dataset()
    shifted = np.float32(X + 1e4)
    X = shifted - 1e4 * np.ones(5)  # The same rounding, without the offset.
    assert_outputs_close(
        fit_and_compute_outputs(model, shifted, y, shifted),
        fit_and_compute_outputs(model, X, y, X),
    )


@pytest.mark.parametrize("n_rows", [200, 1500])
@pytest.mark.parametrize(
    ("estimator_type", "sklearn_class"),
    [(DualSVC, SVC), (DualSVR, SVR), (DualOneClassSVM, OneClassSVM)],
)
def test_sentinel_value_matches_sklearn(estimator_type, sklearn_class, n_rows):
    X, y = make_dataset(n_rows)
    X[7, 2] = 99999999
    options, other_rows = {"gamma": 0.2, "tol": 1e-6}, np.delete(X, 7, axis=0)
    expected = fit_and_compute_outputs(sklearn_class(**options), X, y, other_rows)
    assert_outputs_close(
        fit_and_compute_outputs(estimator_type(**options), X, y, other_rows),
        expected,
        1e-4,
    )


@pytest.mark.parametrize("solver", ["smo", "qp", "gd"])
def test_two_rows_on_which_libsvm_does_not_terminate(solver):
    X = [[1, 99999], [2, 99999]]
    model = DualSVC(kernel="poly", degree=2, gamma="auto", solver=solver).fit(X, [0, 1])
    assert_allclose(model.decision_function(X), [-1, 1], atol=1e-3)


def test_large_polynomial_values_are_solved_or_raise():
    X, y = load_iris(return_X_y=True)
    options = {"kernel": "poly", "degree": 7, "gamma": 4000}
    assert DualSVC(**options).fit(X, y).score(X, y) == 1
    with pytest.raises(
        ValueError, match=r"kernel values of up to \S+e\+3.*lower gamma"
    ):
        DualSVC(**options, solver="qp").fit(X, y)
    with pytest.raises(ValueError, match=r"too large, at C=.*, for float64"):
        DualSVR(**options).fit(X, y)


@pytest.mark.filterwarnings("ignore:The best", "ignore:DualSVC's solver")
@pytest.mark.parametrize(("n_rows", "n_classes"), [(60, 2), (3600, 120)])
def test_overflowing_grid_point_scores_nan(n_rows, n_classes):
    """With many classes, the failure is in one of several batches on other threads."""
    X, y = make_dataset(n_rows, flip_y=0.4)
    y = y if n_classes == 2 else np.arange(n_rows) % n_classes
    search = DualSVCCV(kernel="poly", Cs=[1], gammas=[0.1, 1e8], cv=2, n_jobs=2)
    with pytest.warns(FitFailedWarning, match=r"fit in fold 0 .*gamma=1e\+08: "):
        search.fit(X[:, :2], y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
    assert search.gamma_ == 0.1


@pytest.mark.parametrize("model", [DualSVC(), DualSVR(), GDRegressor()], ids=str)
def test_values_near_the_largest_float(model):
    X, y = make_dataset(20)
    with pytest.raises(ValueError, match=r"too large for float64|overflow float64"):
        model.fit(1e300 * X, y)


@each_solver
@pytest.mark.parametrize("C", [1e-6, 1e-9])
@pytest.mark.parametrize("n_rows", [200, 700])
def test_small_c(n_rows, C, kernel, solver):
    X, y = make_dataset(n_rows, weights=[0.6])
    model = DualSVC(C=C, kernel=kernel, solver=solver).fit(X, y)
    # At such a small C, the decision values minus intercept_ are proportional to C.
    reference = SVC(C=1e-5, kernel=kernel, tol=1e-12).fit(X, y)
    values, expected = (
        m.decision_function(X) - m.intercept_ for m in (model, reference)
    )
    assert_outputs_close(values / C, expected / 1e-5, 1e-3)
    assert recompute_certificate(model, X, y)[0] <= model.tol_ <= 2e-3 * np.ptp(values)


def test_small_gamma_matches_linear_kernel_auc():
    X, y = make_dataset(1500, weights=[0.6])
    actual = DualSVC(gamma=1e-7).fit(X, y).decision_function(X)
    linear = DualSVC(kernel="linear", C=2e-7).fit(X, y).decision_function(X)
    assert roc_auc_score(y, actual) == pytest.approx(roc_auc_score(y, linear), abs=2e-3)


@each_solver
@pytest.mark.parametrize("n_rows", [200, 1500])
def test_small_nu(n_rows, kernel, solver):
    X = make_dataset(n_rows)[0] + 9
    model = DualOneClassSVM(nu=1e-6, kernel=kernel, solver=solver).fit(X)
    assert (model.predict(X) == 1).all()
    # Below 1 / n_rows, nu only scales the multipliers.
    reference = OneClassSVM(nu=1 / n_rows, kernel=kernel, tol=1e-9).fit(X)
    values = model.decision_function(X) / (1e-6 * n_rows)
    assert_outputs_close(values, reference.decision_function(X), 5e-3)


def test_outlier_fraction_is_at_most_nu():
    X = make_dataset(4000)[0]
    assert (DualOneClassSVM(nu=0.01, gamma=1).fit(X).predict(X) < 0).mean() <= 0.01


@each_solver
@pytest.mark.parametrize("unit", [1e-12, 1e-4, 1e4, 1e12])
def test_svr_is_equivariant_to_target_scale(unit, kernel, solver):
    X, _ = make_dataset(80)
    y = X[:, 0] + np.sin(3 * X[:, 1])
    model = DualSVR(C=unit, epsilon=0.1 * unit, kernel=kernel, solver=solver)
    expected = SVR(kernel=kernel, tol=1e-9).fit(X, y).predict(X)
    assert_outputs_close(model.fit(X, unit * y).predict(X) / unit, expected, 1e-5)


@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_weight_scale_is_equivalent_to_scaling_c(unit):
    X, y = make_dataset()
    weights = np.linspace(0.5, 2, 200)
    for model, rescaled, factor in [
        (DualSVC(), DualSVC(C=1 / unit), 1),
        (DualSVR(), DualSVR(C=1 / unit), 1),
        (DualOneClassSVM(), DualOneClassSVM(), unit),
    ]:
        expected = factor * fit_and_compute_outputs(
            model, X, y, X, sample_weight=weights
        )
        assert_outputs_close(
            fit_and_compute_outputs(rescaled, X, y, X, sample_weight=unit * weights),
            expected,
        )


@pytest.mark.parametrize("unit", [1e-4, 1e4])
@pytest.mark.parametrize(
    "options",
    [{}, {"loss": "huber"}, {"positive": True}, {"solver": "sgd"}, {"solver": "adam"}],
    ids=str,
)
def test_regressor_is_equivariant_to_target_and_weight_scale(options, unit):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    weights = np.linspace(0.5, 2, len(y))
    reference = GDRegressor(random_state=0, **options).fit(X, y, weights)
    assert reference.score(X, y) > 0.47
    for y_unit, weight_unit in [(unit, 1), (1, unit)]:
        model = GDRegressor(random_state=0, **options)
        model.fit(X, y_unit * y, weight_unit * weights)
        assert_outputs_close(model.predict(X) / y_unit, reference.predict(X), 1e-5)


def test_svr_with_infinite_c():
    X, y = make_dataset(40)
    model = DualSVR(C=np.inf).fit(X, y)
    assert abs(model.predict(X) - y).max() == pytest.approx(0.1)
    assert model.duality_gap_ < 1e-6
    with pytest.raises(ValueError, match="Use a finite C"):
        DualSVR(C=np.inf, kernel="linear").fit(X, y)


@pytest.mark.parametrize("seed", range(5))
def test_probabilities_on_noise_agree_with_the_predictions(seed):
    X, y = np.random.default_rng(seed).normal(size=(20, 50)), np.arange(20) % 2
    model = DualSVC(probability=True, random_state=seed).fit(X, y)
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


def make_nonlinear_regression(n_rows):
    X = make_dataset(n_rows)[0]
    return X, np.sin(X[:, 0]) + X[:, 1]


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("outlier_value", [1e12, 1e20, 9.97e36])
def test_influence_of_outlying_target_is_bounded(outlier_value, kernel):
    X, y = make_nonlinear_regression(900)
    reference, outlier_model = (
        DualSVR(kernel=kernel).fit(X, [v, *y[1:]]) for v in (100, outlier_value)
    )
    assert_outputs_close(outlier_model.predict(X), reference.predict(X), 1e-3)


def test_targets_with_large_offset_or_nearly_constant():
    X, y = make_nonlinear_regression(900)
    shifted = DualSVR().fit(X, y + 1.7e12).predict(X) - 1.7e12
    assert_outputs_close(shifted, DualSVR().fit(X, y).predict(X), 1e-3)
    actual = DualSVR(epsilon=0).fit(X, np.where(y > 0, 0.1 + 0.2, 0.3))
    assert_allclose(actual.predict(X), 0.3)


def test_outlier_does_not_suppress_convergence_warning():
    X = make_dataset(900)[0] + 1
    X[0, 0] = 1e4
    with pytest.warns(ConvergenceWarning):
        DualOneClassSVM(kernel="poly", gamma=0.2, nu=0.1, max_iter=5).fit(X)


def test_svr_is_equivariant_at_scale_1e_minus_60():
    X, y = make_dataset(100)
    values = [
        DualSVR(C=s, epsilon=0.1 * s).fit(X, (y + X[:, 0]) * s).predict(X) / s
        for s in (1, 1e-60)
    ]
    assert_allclose(*values, atol=1e-7)
