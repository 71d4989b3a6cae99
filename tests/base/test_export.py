"""`as_sklearn` returns a scikit-learn estimator with the same outputs."""

import pickle

import numpy as np
import pandas as pd
import pytest
from export_cases import EXPORT_CASES, PUBLIC_ESTIMATORS, fit_clone, make_export_data
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import NotFittedError
from sklearn.metrics.pairwise import laplacian_kernel

from sklearn_gd import (
    DualLinearSVC,
    DualOneClassSVM,
    DualSVC,
    DualSVCCV,
    DualSVR,
    GDRegressor,
)

KERNEL_ESTIMATOR_TYPES = [DualSVC, DualSVR, DualOneClassSVM]
each_container = pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])


def assert_export_matches(model, X):
    pickled = pickle.dumps(model.as_sklearn())
    assert b"sklearn_gd" not in pickled
    exported = pickle.loads(pickled)
    if is_regressor(model):
        assert_allclose(exported.predict(X), model.predict(X), 0, 1e-7, strict=True)
    else:
        assert_array_equal(exported.predict(X), model.predict(X), strict=True)
    for method in ("decision_function", "score_samples"):
        if hasattr(model, method):
            expected, actual = (
                getattr(estimator, method)(X) for estimator in (model, exported)
            )
            assert_allclose(actual, expected, 0, 1e-7, strict=True)
    return exported


def test_every_public_estimator_has_a_case():
    assert {type(model) for model, _ in EXPORT_CASES} == PUBLIC_ESTIMATORS


@each_container
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    ("model", "sklearn_class"), EXPORT_CASES, ids=lambda x: str(x)[:60]
)
def test_exported_outputs_match(model, sklearn_class, n_classes, container):
    with pytest.raises(NotFittedError):
        model.as_sklearn()
    X, y = make_export_data(model, n_classes)
    model = clone(model).fit(container(X[:100]), y[:100])
    exported = assert_export_matches(model, container(X))
    assert type(exported) is sklearn_class
    assert_export_matches(model, X)
    if hasattr(model, "coef_"):
        difference = exported.coef_ - model.coef_
        assert abs(difference).max() == 0


@pytest.mark.parametrize("estimator_type", KERNEL_ESTIMATOR_TYPES)
def test_export_of_callable_and_precomputed_kernels(estimator_type):
    X, y = make_export_data(estimator_type(), 3)
    assert_export_matches(
        estimator_type(kernel=laplacian_kernel).fit(X[:100], y[:100]), X
    )
    K = laplacian_kernel(X, X[:100])
    assert_export_matches(estimator_type(kernel="precomputed").fit(K[:100], y[:100]), K)


@each_container
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_export_of_edge_cases(kernel, container):
    X, y = make_export_data(DualSVC(), 4)
    X = container(X)
    for options in ({"break_ties": True}, {"decision_function_shape": "ovo"}):
        assert_export_matches(DualSVC(kernel=kernel, **options).fit(X, y), X)
    for weights in (y != "a", np.isin(y, ["b", "d"])):  # Classes with no vectors.
        assert_export_matches(DualSVC(kernel=kernel).fit(X, y, weights), X)
    constant_model = DualSVR(kernel=kernel, epsilon=9).fit(X, y == "a")
    assert not len(constant_model.support_)
    assert_export_matches(constant_model, X)
    # Its free support vectors lie on the boundary.
    assert_export_matches(DualOneClassSVM(kernel=kernel, tol=1e-12).fit(X), X)


def test_boundary_rows_stay_inliers_with_large_kernel_values():
    X, _ = load_breast_cancer(return_X_y=True)
    model = DualOneClassSVM(kernel="linear").fit(X)
    assert model.offset_ > 1e8
    assert_array_equal(model.as_sklearn().predict(X), model.predict(X))


@pytest.mark.parametrize("nu", [0.05, 0.5])
def test_one_class_public_attributes_give_the_labels_in_float32(nu):
    rng = np.random.default_rng(0)
    X = np.hstack([np.eye(k)[rng.integers(k, size=500)] for k in (3, 4)])
    model, X = DualOneClassSVM(nu=nu).fit(X), np.vstack([X, np.zeros(7)])
    exported = assert_export_matches(model, X)
    distances = ((X[:, None] - exported.support_vectors_) ** 2).sum(axis=2)
    K = np.exp(-np.float32(exported.gamma) * distances.astype("f4"))
    values = K @ exported.dual_coef_[0].astype("f4") + exported.intercept_.astype("f4")
    assert_array_equal(np.sign(values), model.predict(X))


@pytest.mark.parametrize("n_targets", [1, 3])
def test_export_with_two_dimensional_y(n_targets):
    X, _ = make_export_data(GDRegressor(), 2)
    assert_export_matches(GDRegressor().fit(X, np.sin(X[:, :n_targets])), X)
    assert_export_matches(GDRegressor().partial_fit(X, np.sin(X[:, :n_targets])), X)


@pytest.mark.parametrize("model", [DualSVC(), DualSVCCV(Cs=1, gammas=1), GDRegressor()])
def test_feature_names_are_kept(model):
    X, y = make_export_data(model, 2)
    frame = pd.DataFrame(X).add_prefix("x")
    exported = assert_export_matches(clone(model).fit(frame, y), frame)
    with pytest.raises(ValueError, match="feature names"):
        exported.predict(frame.iloc[:, ::-1])


@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "model",
    [
        model
        for model, _ in EXPORT_CASES
        if getattr(model, "kernel", "linear") == "linear"
    ],
    ids=str,
)
def test_linear_export_stores_only_coefficients(model, n_classes):
    model, _ = fit_clone(model, n_classes, n_features=40)
    exported = model.as_sklearn()
    assert len(pickle.dumps(exported)) < exported.coef_.nbytes + 2000


@pytest.mark.parametrize(
    "model",
    {type(m): m for m, _ in EXPORT_CASES if hasattr(m, "probability")}.values(),
    ids=str,
)
def test_export_warns_that_predict_proba_is_missing(model):
    model, X = fit_clone(clone(model).set_params(probability=True), 2)
    with pytest.warns(UserWarning, match="no predict_proba") as warning_records:
        assert not hasattr(assert_export_matches(model, X), "predict_proba")
    assert warning_records[0].filename == __file__


@pytest.mark.parametrize("model", [DualSVC(), DualOneClassSVM(), GDRegressor()])
def test_export_shares_no_arrays_with_model(model):
    model, X = fit_clone(model, 3)
    expected = model.predict(X)
    if hasattr(model, "kernel"):
        model.set_params(kernel="poly", gamma=9.0)  # No effect until the next fit.
    for value in vars(assert_export_matches(model, X)).values():
        if isinstance(value, np.ndarray):
            value[...] = 0
    assert_array_equal(model.predict(X), expected)


@pytest.mark.parametrize(
    ("estimator_type", "sklearn_class"),
    {
        type(m): sklearn_class
        for m, sklearn_class in EXPORT_CASES
        if hasattr(m, "gamma")
    }.items(),
)
def test_export_has_attributes_of_sklearn_fit(estimator_type, sklearn_class):
    """This test fails first if scikit-learn changes its private attributes."""
    X, y = make_export_data(estimator_type(), 3)
    exported = vars(estimator_type().fit(X, y).as_sklearn())
    reference = vars(sklearn_class().fit(X, y))
    assert reference.keys() - exported.keys() <= {"n_iter_", "_num_iter"}
    for name in reference.keys() & exported.keys():
        if isinstance(reference[name], np.ndarray):
            assert reference[name].dtype == exported[name].dtype, name
            assert reference[name].ndim == exported[name].ndim, name


def test_sparsified_coefficients_stay_sparse():
    X, y = make_export_data(DualLinearSVC(), 3)
    X = sparse.hstack([sparse.csr_array(X), sparse.csr_array((len(X), 10**5))]).tocsr()
    exported = assert_export_matches(DualLinearSVC().fit(X, y).sparsify(), X)
    assert len(pickle.dumps(exported)) < 2000


def test_export_of_search_without_refit_raises():
    search, _ = fit_clone(DualSVCCV(Cs=1, gammas=1, refit=False), 2)
    with pytest.raises(ValueError, match="refit=False"):
        search.as_sklearn()


def test_export_with_64_bit_indices_raises():
    X = sparse.csr_array(([1.0, 2.0], [0, 1], [0, 1, 2]), (2, 2))
    model = DualSVC().fit(X, [0, 1])
    model.n_features_in_ = 2**31 + 1
    model.support_vectors_ = sparse.csr_array((2, model.n_features_in_))
    with pytest.raises(ValueError, match="64-bit indices"):
        model.as_sklearn()


def test_export_refuses_a_kernel_that_sklearn_lacks():
    model = DualSVC().fit([[0.0], [1.0]], [0, 1])
    model._kernel["kernel"] = "cauchy"
    with pytest.raises(ValueError, match="kernel='cauchy' cannot be exported"):
        model.as_sklearn()
