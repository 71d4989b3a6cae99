"""DualLinearSVC, against LinearSVC and an independently computed objective."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_wine, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import log_loss
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from sklearn_gd import DualLinearSVC, DualSVC

LOSSES = ["squared_hinge", "hinge"]
SOLVERS = ["cd", "newton"]


def make_dense_data(n_rows=600, n_classes=3, n_features=12):
    return make_classification(
        n_rows, n_features, n_informative=6, n_classes=n_classes, random_state=0
    )


def make_text_data(n_rows=900, n_classes=3, n_features=2500, n_words=20):
    rng = np.random.default_rng(0)
    words = (n_features * rng.random(n_rows * n_words) ** 3).astype(np.int32)
    coordinates = np.arange(n_rows, dtype=np.int32).repeat(n_words), words
    X = normalize(
        sparse.csr_array((np.ones(len(words)), coordinates), (n_rows, n_features))
    )
    y = X @ rng.normal(size=(n_features, n_classes))
    return X, (y + rng.normal(0, 0.2, y.shape)).argmax(axis=1)


def compute_primal_objectives(model, X, y, weights=1.0):
    """Return the primal objective of each problem."""
    signs = np.where(y[:, None] == model.classes_[-len(model.coef_) :], 1, -1)
    losses = np.maximum(1 - signs * (X @ model.coef_.T + model.intercept_), 0)
    losses **= 1 + (model.loss == "squared_hinge")
    return (model.coef_**2).sum(axis=1) / 2 + model.C * (weights * losses.T).sum(axis=1)


@parametrize_with_checks([DualLinearSVC(), DualLinearSVC(loss="hinge")])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("make_data", [make_dense_data, make_text_data])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("loss", LOSSES)
def test_matches_linear_svc_without_intercept(loss, solver, n_classes, make_data):
    X, y = make_data(n_classes=n_classes)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    options = {"loss": loss, "fit_intercept": False, "class_weight": {1: 3}, "C": 0.1}
    model = DualLinearSVC(solver=solver, **options).fit(X, y, weights)
    reference = LinearSVC(
        tol=1e-9, max_iter=10**7, dual=True, random_state=0, **options
    )
    reference.fit(X, y, weights)
    assert model.solver_ == solver
    assert model.converged_.all()
    assert not model.intercept_.any()
    assert_allclose(model.coef_, reference.coef_, atol=1e-4)


@pytest.mark.parametrize("make_data", [make_dense_data, make_text_data])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("C", [1e-4, 1.0, 20.0])
def test_hinge_objective_matches_svc_for_each_class(C, solver, make_data):
    X, y = make_data(400)
    model = DualLinearSVC(loss="hinge", C=C, solver=solver).fit(X, y)
    reference = clone(model).fit(X, y)
    for class_index in range(3):
        svc = SVC(kernel="linear", C=C, tol=1e-7).fit(X, y == class_index)
        reference.coef_[class_index] = sparse.csr_array(svc.coef_).toarray()
        reference.intercept_[class_index] = svc.intercept_[0]
    assert model.converged_.all()
    assert_allclose(
        model.dual_objective_, compute_primal_objectives(reference, X, y), rtol=1e-4
    )
    primal = model.dual_objective_ + model.duality_gap_
    assert_allclose(primal, compute_primal_objectives(model, X, y), rtol=1e-9)
    assert_allclose(primal, model.dual_objective_, rtol=1e-3)


@pytest.mark.parametrize("make_data", [make_dense_data, make_text_data])
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("C", [1e-6, 1.0, 20.0])
def test_squared_hinge_gradient_is_zero_at_solution(C, solver, make_data):
    X, y = make_data(n_classes=2)
    model = DualLinearSVC(C=C, solver=solver, tol=1e-8).fit(X, y)
    signs = 2 * y - 1
    dual_coef = 2 * C * signs * np.maximum(1 - signs * model.decision_function(X), 0)
    assert_allclose(model.coef_[0], X.T @ dual_coef, atol=1e-5 * C)
    assert abs(dual_coef.sum()) < 1e-5 * C
    assert_allclose(
        model.dual_objective_, compute_primal_objectives(model, X, y), rtol=1e-9
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("load_data", [load_wine, load_breast_cancer])
def test_unscaled_features_converge(load_data, loss, fit_intercept):
    X, y = load_data(return_X_y=True)
    model = DualLinearSVC(loss=loss, fit_intercept=fit_intercept).fit(X, y)
    assert model.converged_.all()
    assert_allclose(
        compute_primal_objectives(model, X, y), model.dual_objective_, rtol=1e-3
    )


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("C", [1e-3, 1.0])
def test_converges_with_unscaled_columns_and_text_features(C, loss, fit_intercept):
    X, y = make_text_data()
    unscaled = np.random.default_rng(0).lognormal((3, 6), 1, (len(y), 2))
    X = sparse.hstack([X, unscaled], format="csr")
    model = DualLinearSVC(C=C, loss=loss, fit_intercept=fit_intercept).fit(X, y)
    assert model.converged_.all()
    assert_allclose(
        compute_primal_objectives(model, X, y), model.dual_objective_, rtol=1e-3
    )
    if C == 1:  # With a small C, few multipliers are free, and it may take longer.
        assert model.solver_ == "cd"
        assert model.n_iter_ < 100  # Without column scaling it needs over 500 epochs.


@pytest.mark.parametrize("loss", LOSSES)
def test_newton_takes_few_steps_on_unscaled_pixels(loss):
    rng = np.random.default_rng(0)
    X = 255 * rng.random((1500, 300))
    y = (X - 128) @ rng.normal(size=300) > rng.normal(0, 100, 1500)
    model = DualLinearSVC(loss=loss, solver="newton").fit(X, y)
    assert model.converged_.all()
    assert model.n_iter_ < 80


@pytest.mark.parametrize("make_data", [make_dense_data, make_text_data])
def test_coefficients_are_independent_of_n_jobs(make_data):
    X, y = make_data(6000)
    serial, parallel = (DualLinearSVC(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(serial.coef_, parallel.coef_)


def test_decision_values_are_invariant_to_feature_shift():
    X, y = make_dense_data()
    unshifted, shifted = (DualLinearSVC().fit(X + shift, y) for shift in (0, 1e6))
    assert_allclose(
        shifted.decision_function(X + 1e6), unshifted.decision_function(X), atol=1e-6
    )


@pytest.mark.parametrize("weight_kind", ["class", "sample"])
def test_zero_weight_class_is_never_predicted(weight_kind):
    X, y = make_dense_data()
    model = DualLinearSVC(probability=True, class_weight={1: weight_kind != "class"})
    model.fit(X, y, sample_weight=y != 1 if weight_kind == "sample" else None)
    assert set(model.predict(10 * X)) == {0, 2}
    assert not model.predict_proba(X)[:, 1].any()


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("C", [1e-4, 1.0])
@pytest.mark.parametrize("loss", LOSSES)
def test_log_loss_is_close_to_calibrated_linear_svc(loss, C, n_classes):
    X, y = make_text_data(4000, n_classes)
    models = (
        DualLinearSVC(loss=loss, C=C, probability=True, random_state=0),
        CalibratedClassifierCV(LinearSVC(C=C)),
    )
    actual, expected = (
        m.fit(X[:2000], y[:2000]).predict_proba(X[2000:]) for m in models
    )
    assert_allclose(actual.sum(axis=1), 1)
    assert log_loss(y[2000:], actual) < 1.15 * log_loss(y[2000:], expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_unconverged_fit_resumes_after_pickling(loss):
    X, y = make_text_data()
    cold = DualLinearSVC(loss=loss).fit(X, y)
    model = DualLinearSVC(loss=loss, max_iter=6, warm_start=True)
    with pytest.warns(ConvergenceWarning, match="ran out of steps") as caught:
        model.fit(X, y)
    assert caught[0].filename == __file__
    assert model.n_iter_ == 6
    assert model.score(X, y) > 0.9 * cold.score(X, y)
    model = pickle.loads(pickle.dumps(model)).set_params(max_iter=-1).fit(X, y)
    assert model.n_iter_ < cold.n_iter_
    assert_allclose(model.coef_, cold.coef_, atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_model_is_usable_after_immediate_timeout(loss):
    X, y = make_dense_data(3000)
    with pytest.warns(ConvergenceWarning):
        model = DualLinearSVC(loss=loss, max_time=1e-9).fit(X, y)
    assert model.score(X, y) > 0.45


def test_pickle_size_is_close_to_coef_size():
    X, y = make_text_data(5000)
    model = DualLinearSVC().fit(X, y)
    assert len(pickle.dumps(model)) < model.coef_.nbytes + 3000
    expected = model.decision_function(X)
    assert_allclose(model.sparsify().decision_function(X), expected)
    assert_array_equal(model.densify().decision_function(X), expected)


@pytest.mark.parametrize("model", [DualSVC(kernel="linear"), DualLinearSVC()])
def test_memory_of_hashed_features_depends_on_used_columns(model):
    X, y = make_text_data(n_classes=2)
    hashed = sparse.csr_array((X.data, 6000 * X.indices, X.indptr), (len(y), 2**24))
    expected = clone(model).fit(X[:700], y[:700]).decision_function(X)
    tracemalloc.start()
    actual = model.fit(hashed[:700], y[:700]).decision_function(hashed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(actual, expected, atol=1e-2)
    assert peak < 1e7 + getattr(model.coef_, "nbytes", 0)


def test_works_in_feature_selectors():
    X, y = make_classification(500, 10, n_redundant=0, shuffle=False, random_state=1)
    for selector in (
        RFE(DualLinearSVC(), n_features_to_select=1),
        SelectFromModel(DualLinearSVC(), max_features=1),
    ):
        assert selector.fit(X, y).get_support(indices=True) < 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l1"}, r"LinearSVC\(penalty='l1'\)"),
        ({"multi_class": "crammer_singer"}, "Use 'ovr'"),
        ({"loss": "log"}, "'squared_hinge', 'hinge'"),
        ({"solver": "smo"}, "'cd', 'newton'"),
        ({"C": np.inf}, "C must be"),
    ],
)
def test_unsupported_option_error_names_alternative(options, message):
    with pytest.raises(ValueError, match=message):
        DualLinearSVC(**options).fit(*make_dense_data())


def test_small_problem_with_large_column_reaches_optimum():
    """SMO is the first stage, and its KKT gap can be mostly rounding error."""
    rng = np.random.default_rng(3)
    for _ in range(40):
        X = rng.normal(size=(100, 30)) / 30**0.5
        y = np.sign(X @ rng.normal(size=30) + 0.3 * rng.normal(size=100))
        X[:, 0] *= 10 ** rng.uniform(5, 7)
        model = DualSVC(kernel="linear").fit(X, y)
        assert model.converged_.all()
        margins, multipliers = y * model.decision_function(X), np.zeros(100)
        multipliers[model.support_] = abs(model.dual_coef_[0])
        assert margins[multipliers < 1].min() >= 1 - model.tol
        assert margins[multipliers > 0].max() <= 1 + model.tol
        primal = np.square(model.coef_).sum() / 2 + (1 - margins).clip(0).sum()
        assert_allclose(model.dual_objective_, primal, rtol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
def test_most_probable_class_equals_prediction_with_many_classes(loss):
    X, y = make_text_data(9000, 20, n_features=300)
    model = DualLinearSVC(loss=loss, probability=True, random_state=0)
    probabilities = model.fit(X[:7000], y[:7000]).predict_proba(X[7000:])
    assert_array_equal(probabilities.argmax(axis=1), model.predict(X[7000:]))
    logits = model.probA_ * model.decision_function(X[7000:]) + model.probB_
    sigmoids = normalize(1 / (1 + np.exp(logits)), "l1")
    assert (sigmoids.argmax(axis=1) != probabilities.argmax(axis=1)).any()
    assert log_loss(y[7000:], probabilities) < 1.02 * log_loss(y[7000:], sigmoids)


def test_probabilities_differ_from_prediction_if_calibration_requires():
    X, y = make_dense_data(3000)
    model = DualLinearSVC(class_weight={0: 100}, probability=True, random_state=0)
    probabilities = model.fit(X, y).predict_proba(X)
    assert np.mean(model.predict(X) == 0) > 0.5
    assert probabilities[:, 0].mean() == pytest.approx(1 / 3, abs=0.03)
    assert np.mean(probabilities.argmax(axis=1) != model.predict(X)) > 0.1


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("offset", "scale"), [(0, 1e4), (0, 1e6), (0, 1e9), (1.7e9, 1e7), (1.7e12, 1e10)]
)
def test_unscaled_column_of_any_magnitude_takes_few_epochs(
    offset, scale, loss, fit_intercept
):
    X, y = make_text_data()
    column = offset + scale * np.random.default_rng(0).lognormal(y / 3)[:, None]
    options = {"loss": loss, "fit_intercept": fit_intercept}
    unscaled = sparse.hstack([X, column], format="csr")
    model = DualLinearSVC(**options).fit(unscaled, y)
    assert model.converged_.all()
    assert model.solver_ == "cd"
    assert model.n_iter_ < 100
    assert_allclose(
        compute_primal_objectives(model, unscaled, y), model.dual_objective_, rtol=1e-3
    )
    # At a scale of 1,000 the column's weight is almost unpenalized.
    column = column - offset * fit_intercept
    scaled = sparse.hstack([X, 1e3 * column / column.mean()], format="csr")
    reference = DualLinearSVC(solver="newton", **options).fit(scaled, y)
    expected = reference.decision_function(scaled)
    assert_allclose(model.decision_function(unscaled), expected, atol=2e-3)
