"""DualNuSVC and DualNuSVR against scikit-learn, and the constraints of nu."""

import contextlib
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_diabetes, load_wine
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.preprocessing import scale
from sklearn.svm import NuSVC, NuSVR
from sklearn.utils.estimator_checks import parametrize_with_checks
from svm_reference import compute_model_kernel, make_noisy_data, to_dense

from sklearn_gd import DualNuSVC, DualNuSVR, DualSVC, DualSVR

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def make_sine_data(n_rows):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=n_rows)


def recompute_nu_gap(model, X, target, weights):
    """Recompute the worst violation among the variables of either sign."""
    coef = np.zeros(len(X))
    coef[model.support_] = to_dense(model.dual_coef_)[0]
    gradient = (
        target
        - compute_model_kernel(model, X, X[model.support_]) @ coef[model.support_]
    )
    is_classifier = isinstance(model, DualNuSVC)
    bounds = weights * (model.C_ if is_classifier else model.C)
    assert abs(coef.sum()) < 1e-9 * abs(coef).sum()
    assert abs(coef).sum() == pytest.approx(model.nu * bounds.sum(), rel=1e-9)
    gaps = []
    for sign in (1, -1):
        rows = (target == sign if is_classifier else True) & (weights > 0)
        magnitude, signed_gradient = (sign * coef).clip(0)[rows], sign * gradient[rows]
        is_below_bound = magnitude < bounds[rows] * (1 - 1e-12)
        gaps.append(
            signed_gradient[is_below_bound].max() - signed_gradient[magnitude > 0].min()
        )
    return max(gaps)


@parametrize_with_checks([DualNuSVC(nu=0.3), DualNuSVR()])  # 0.5 is infeasible in one.
def test_estimator_checks(estimator, check):
    warnings.filterwarnings("ignore", "The classes overlap too much")  # Random labels.
    check(estimator)


@pytest.mark.parametrize(
    ("n_rows", "n_classes", "options"),
    [
        (201, 2, {}),
        (301, 4, {"nu": 0.3}),
        (201, 2, {"kernel": "linear", "nu": 0.7}),
        (201, 3, {"kernel": "poly", "coef0": 1.0}),
        (1501, 2, {"nu": 0.4}),
        (2301, 3, {"nu": 0.7}),
        (2601, 2, {"kernel": "linear", "nu": 0.85}),
    ],
)
def test_classifier_matches_nu_svc(n_rows, n_classes, options):
    X, y = make_noisy_data(n_rows, n_classes=n_classes)
    options = {"tol": 1e-6, "decision_function_shape": "ovo", **options}
    model, reference = DualNuSVC(**options).fit(X, y), NuSVC(**options).fit(X, y)
    assert model.converged_.all()
    assert_allclose(
        model.decision_function(X), reference.decision_function(X), atol=1e-3
    )
    assert_allclose(model.intercept_, reference.intercept_, atol=1e-3)


@pytest.mark.parametrize(
    ("n_rows", "options"),
    [
        (201, {}),
        (201, {"nu": 0.1, "C": 10}),
        (201, {"nu": 1.0}),
        (201, {"kernel": "linear"}),
        (1001, {"nu": 0.3}),
        (2601, {"kernel": "linear", "C": 0.1}),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_regressor_matches_nu_svr(n_rows, options, container):
    X, y = make_sine_data(n_rows)
    model = DualNuSVR(tol=1e-6, **options).fit(container(X), y)
    assert model.converged_.all()
    expected = NuSVR(tol=1e-6, **options).fit(X, y).predict(X)
    assert_allclose(model.predict(X), expected, atol=1e-3)


def test_margin_is_centered_without_free_multipliers():
    X, y = [[-4.0], [-1.0], [1.0], [2.0]], [0, 0, 1, 1]
    model, reference = (
        estimator_class(kernel="linear").fit(X, y)
        for estimator_class in (DualNuSVC, NuSVC)
    )
    assert_allclose(model.decision_function(X), reference.decision_function(X))
    assert_allclose(model.decision_function([[-2.5], [1.5]]), [-1, 1])


@pytest.mark.parametrize("n_rows", [150, 5000])
def test_weighted_fits_meet_the_kkt_conditions(n_rows):
    weights = np.random.default_rng(0).integers(0, 4, n_rows) / 2
    X, y = make_noisy_data(n_rows)
    assert (
        recompute_nu_gap(DualNuSVC().fit(X, y, weights), X, 2 * y - 1, weights) <= 1e-3
    )
    X, y = make_sine_data(n_rows)
    assert recompute_nu_gap(DualNuSVR().fit(X, y, weights), X, y, weights) <= 1e-3


@pytest.mark.parametrize("solver", ["smo", "qp", "gd", "cd", "newton"])
def test_every_solver_meets_the_kkt_conditions(solver):
    X, y = make_noisy_data(120)
    model = DualNuSVC(nu=0.7, kernel="linear", solver=solver).fit(X, y)
    assert model.solver_ == solver
    assert recompute_nu_gap(model, X, 2 * y - 1, np.ones(120)) <= 1e-3


def test_implied_parameters_give_the_same_model():
    X, y = make_noisy_data()
    model = DualNuSVC().fit(X, y)
    reference = DualSVC(C=model.C_[0]).fit(X, y)
    assert_allclose(
        model.decision_function(X), reference.decision_function(X), atol=1e-6
    )
    assert_allclose(model.dual_objective_, reference.dual_objective_)
    X, y = make_sine_data(201)
    model = DualNuSVR().fit(X, y)
    reference = DualSVR(epsilon=model.epsilon_).fit(X, y)
    assert_allclose(model.predict(X), reference.predict(X), atol=1e-6)
    assert model.at_bound_.sum() <= 201 / 2 <= len(model.support_)


def test_infeasible_nu_error_names_the_largest_feasible_nu():
    X, y = make_noisy_data(100)[0], np.repeat(["a", "b", "c"], [60, 30, 10])
    with pytest.raises(ValueError, match=r"infeasible.*classes a and c.*is 0\.2857;"):
        DualNuSVC().fit(X, y)
    for nu in (0.2857, 2 / 7):
        assert DualNuSVC(nu=nu, gamma=1.0).fit(X, y).converged_.all()
    assert DualNuSVC(nu=1.0, class_weight="balanced").fit(X, y).converged_.all()
    with pytest.raises(ValueError, match="class b has no weight"):
        DualNuSVC(nu=0.1).fit(X, y, y != "b")


def test_class_weight_multiplies_the_sample_weights():
    X, y = make_noisy_data(weights=[0.7], flip_y=0.2)
    weighted = DualNuSVC(nu=0.6, class_weight={1: 3}).fit(X, y)
    expected = NuSVC(nu=0.6, tol=1e-6, gamma=weighted.gamma_).fit(X, y, 1 + 2 * y)
    assert_allclose(
        weighted.decision_function(X), expected.decision_function(X), atol=1e-3
    )
    assert weighted.predict(X).sum() > DualNuSVC(nu=0.6).fit(X, y).predict(X).sum()


def test_class_weight_alone_never_makes_nu_infeasible():
    X, y = make_noisy_data(flip_y=0.2)
    model = DualNuSVC(class_weight={1: 20}).fit(X, y)
    assert model.converged_.all()
    assert model.n_support_[0] == np.count_nonzero(y == 0)


def test_small_feasible_nu_is_satisfied():
    X, y = load_breast_cancer(return_X_y=True)  # Its features' scales differ greatly.
    model = DualNuSVC(nu=0.07, kernel="linear").fit(X, y)
    assert abs(model.dual_coef_).sum() == pytest.approx(0.07 * 569 * model.C_[0], 1e-3)
    X, y = make_noisy_data(50)
    hard_margin_values = DualSVC(C=np.inf).fit(X, y).decision_function(X)
    assert_allclose(
        DualNuSVC(nu=1e-9).fit(X, y).decision_function(X), hard_margin_values, atol=1e-5
    )


def test_nu_without_margin_warns_and_gives_a_usable_model():
    X, y = make_noisy_data(flip_y=0.3)
    with pytest.warns(ConvergenceWarning, match="overlap too much for nu=0.1"):
        model = DualNuSVC(nu=0.1, kernel="linear").fit(X, y)
    assert not model.converged_.any()
    assert_array_equal(
        model.predict(X), DualSVC(kernel="linear", C=1e4).fit(X, y).predict(X)
    )


@pytest.mark.parametrize(
    "limit", [{"max_iter": 5}, {"max_iter": 0}, {"max_time": 1e-9}]
)
@pytest.mark.parametrize("estimator_class", [DualNuSVC, DualNuSVR])
def test_interrupted_fit_warns(estimator_class, limit):
    X, y = make_noisy_data(1500)
    with pytest.warns(ConvergenceWarning, match="ran out of steps or time") as caught:
        model = estimator_class(**limit).fit(X, y)
    assert caught[0].filename == __file__
    assert not model.converged_.any()
    assert np.max(model.n_iter_) <= limit.get("max_iter", np.inf)
    assert np.isfinite(model.predict(X)).all()


def test_precision_limit_is_not_reported_as_step_limit():
    noise = np.random.default_rng(9).normal(size=20)
    with pytest.warns(ConvergenceWarning, match="limit of float64") as caught:  # noqa: PT031
        for seed in range(8):
            X = np.random.default_rng(seed).normal(size=(20, 2))
            for tol in (1e-14, 3e-15):
                with contextlib.suppress(ValueError):  # No digit is left.
                    DualNuSVC(tol=tol).fit(X, X[:, 0] + noise > 0)
    assert not any("ran out" in str(warning.message) for warning in caught)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_solution_is_invariant_to_data_scale(unit):
    X, y = make_sine_data(201)
    expected = DualNuSVR().fit(X, y).predict(X)
    model = DualNuSVR(C=unit).fit(X, unit * y)
    assert_allclose(model.predict(X) / unit, expected, atol=1e-5)
    X, y = make_noisy_data(201)
    reference = DualNuSVC(nu=0.7, kernel="linear").fit(X, y)
    model = DualNuSVC(nu=0.7, kernel="linear").fit(unit * X, y)
    assert_allclose(model.coef_ * unit, reference.coef_, atol=1e-5)


def test_constant_target_gives_zero_epsilon():
    X, _ = make_sine_data(50)
    model = DualNuSVR().fit(X, np.full(50, 3.0))
    assert_allclose(model.predict(X), 3)
    assert model.epsilon_ == 0


@pytest.mark.parametrize("options", [{"kernel": "linear"}, {"C": 100}])
def test_binary_target_meets_the_kkt_conditions(options):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, y = X[:200], 1.0 * (y[:200] > 140)
    X = scale(X) if "kernel" in options else X
    assert recompute_nu_gap(DualNuSVR(**options).fit(X, y), X, y, np.ones(200)) < 1e-6


@pytest.mark.parametrize(("n_values", "nu"), [(2, 0.2), (2, 0.003), (5, 0.003)])
def test_discrete_noise_target_gives_nearly_constant_model(n_values, nu):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 3)), 1.0 * rng.integers(0, n_values, 400)
    model = DualNuSVR(nu=nu).fit(X, y)
    assert model.converged_.all()
    assert recompute_nu_gap(model, X, y, np.ones(400)) < 1e-3
    assert model.epsilon_ == pytest.approx(np.ptp(y) / 2, abs=1e-3)


def test_log_loss_matches_the_equivalent_dual_svc():
    X, y = make_noisy_data(1000)
    model = DualNuSVC(probability=True, random_state=0).fit(X[:500], y[:500])
    reference = DualSVC(C=model.C_[0], probability=True, random_state=0)
    losses = [
        log_loss(y[500:], estimator.predict_proba(X[500:]))
        for estimator in (model, reference.fit(X[:500], y[:500]))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


def test_solution_is_independent_of_n_jobs_and_verbose(capfd):
    X, y = make_noisy_data(6000, n_classes=4)
    serial = DualNuSVC(n_jobs=1, nu=0.6).fit(X, y)
    parallel = DualNuSVC(n_jobs=2, nu=0.6, verbose=True).fit(X, y)
    assert_array_equal(serial.dual_coef_, parallel.dual_coef_)
    assert "100%" in capfd.readouterr().err


def make_income_data(n_rows, income_unit=1.0):
    """Return a raw income, age and schooling, and labels that follow the last two."""
    rng = np.random.default_rng(0)
    age, schooling = rng.uniform(18, 70, n_rows), rng.integers(8, 21, n_rows)
    X = np.c_[income_unit * rng.lognormal(10.5, 0.6, n_rows), age, schooling]
    signal = (age - 44) / 15 + (schooling - 14) / 3.7
    return X, (signal + 0.55 * rng.normal(size=n_rows) > 0).astype(int)


@pytest.mark.parametrize(
    ("kernel", "n_rows", "income_unit"),
    [
        ("rbf", 5000, 1),
        ("linear", 5000, 1),
        ("linear", 1000, 1e2),
        ("linear", 1000, 1e4),
    ],
)
def test_converges_with_a_large_uninformative_column(kernel, n_rows, income_unit):
    X, y = make_income_data(n_rows, income_unit)
    model = DualNuSVC(kernel=kernel).fit(X, y)
    assert model.converged_.all()
    assert model.score(X, y) > 0.85
    margins = (2 * y - 1) * model.decision_function(X)
    assert np.mean(margins < 0.998) <= model.nu <= np.mean(margins < 1.002)


@pytest.mark.parametrize("C", [1, 100, 1e4])
def test_linear_regression_on_raw_features_takes_few_steps(C):
    X, y = load_wine(return_X_y=True)
    model = DualNuSVR(kernel="linear", C=C).fit(X, y)
    assert model.converged_.all()
    assert model.n_iter_ < 200


@pytest.mark.parametrize(
    "limit", [{"max_iter": 3}, {"max_iter": 0}, {"max_time": 1e-9}]
)
@pytest.mark.parametrize("estimator_class", [DualNuSVC, DualNuSVR])
def test_linear_fit_reports_an_exhausted_limit(estimator_class, limit):
    X, y = make_noisy_data(300)
    with pytest.warns(ConvergenceWarning, match="ran out of steps or time"):
        model = estimator_class(kernel="linear", nu=0.7, **limit).fit(X, y)
    assert not model.converged_.any()
    assert np.max(model.n_iter_) <= limit.get("max_iter", np.inf)
    assert np.isfinite(model.predict(X)).all()
