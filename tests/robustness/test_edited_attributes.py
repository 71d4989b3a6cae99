"""An edit to a fitted attribute takes effect at once, as it does in a saved copy."""

import pickle

import numpy as np
import pytest
from estimator_cases import compute_outputs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris

from sklearn_gd import DualLinearSVC, DualOneClassSVM, DualSVC, DualSVR

X, CLASSES = load_iris(return_X_y=True)


def compute_dot_products(A, B):
    return A @ B.T


@pytest.mark.parametrize("estimator_type", [DualSVC, DualSVR, DualOneClassSVM])
@pytest.mark.parametrize(
    ("kernel", "rows"),
    [
        ("linear", X),
        ("rbf", X),
        ("poly", sparse.csr_array(X)),
        ("precomputed", X @ X.T),
        (compute_dot_products, X),
    ],
)
@pytest.mark.parametrize("name", ["intercept_", "dual_coef_", "support_vectors_"])
def test_edited_model_matches_its_pickled_copy(estimator_type, kernel, rows, name):
    model = estimator_type(kernel=kernel).fit(rows, CLASSES)
    for in_place in (True, False, True):
        attribute = getattr(model, name)
        compute_outputs(model, rows)
        if in_place:
            attribute *= 1.5
        else:
            setattr(model, name, attribute * 1.5)
        copy = pickle.loads(pickle.dumps(model))
        for batch in (rows, rows[:1]):
            assert_array_equal(
                compute_outputs(model, batch), compute_outputs(copy, batch)
            )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_the_intercept_shifts_the_decision_values(kernel):
    model = DualSVC(kernel=kernel).fit(X, CLASSES == 1)
    before = model.decision_function(X)
    model.intercept_ += 10
    assert_allclose(model.decision_function(X), before + 10)
    assert model.predict(X).all()
    assert model.predict(X[:1]).all()


def make_index_corrupter(value):
    def corrupt(vectors):
        vectors = vectors.copy()
        vectors.indices[-1] = value
        return vectors

    return corrupt


CORRUPTIONS = [
    ("rbf", "classes_", lambda a: a[:2]),
    ("rbf", "classes_", lambda a: np.arange(500)),
    ("linear", "classes_", lambda a: np.arange(500)),
    ("rbf", "n_support_", lambda a: a + 1),
    ("rbf", "n_support_", lambda a: a + np.array([10**6, -(10**6), 0])),
    ("rbf", "n_support_", lambda a: a[:2]),
    ("rbf", "n_support_", lambda a: a + np.array([0.5, -0.5, 0])),
    ("rbf", "support_", lambda a: a[1:]),
    ("precomputed", "support_", lambda a: a + 10**6),
    ("precomputed", "support_", lambda a: -a),
    ("rbf", "support_vectors_", lambda a: a[1:]),
    ("rbf", "support_vectors_", lambda a: a[:, :2]),
    ("rbf", "support_vectors_", lambda a: np.tile(a, 9)),
    ("poly", "support_vectors_", make_index_corrupter(10**8)),
    ("poly", "support_vectors_", make_index_corrupter(-1)),
    ("poly", "dual_coef_", make_index_corrupter(10**8)),
    (compute_dot_products, "_callable_rows", lambda a: a[1:]),
    ("rbf", "dual_coef_", lambda a: a[:1]),
    ("rbf", "dual_coef_", lambda a: a[:, 1:]),
    ("rbf", "intercept_", lambda a: a[:1]),
    ("linear", "intercept_", lambda a: a[:1]),
    ("linear", "_coef", lambda a: a[:1]),
    ("rbf", "probA_", lambda a: a[:1]),
    ("rbf", "probB_", lambda a: a[:1]),
    ("rbf", "_has_weight", lambda a: np.ones(500, bool)),
]


@pytest.mark.parametrize(("kernel", "name", "corrupt"), CORRUPTIONS)
def test_inconsistent_attributes_raise(kernel, name, corrupt):
    rows = {"poly": sparse.csr_array(X), "precomputed": X @ X.T}.get(kernel, X)
    model = DualSVC(kernel=kernel, probability=True).fit(rows, CLASSES)
    setattr(model, name, corrupt(getattr(model, name)))
    model = pickle.loads(pickle.dumps(model))
    for method in (model.predict, model.decision_function, model.predict_proba):
        with pytest.raises(ValueError, match=r"do not match|ind.* must be"):
            method(rows)
    with pytest.raises(ValueError, match=r"do not match|ind.* must be"):
        model.as_sklearn()


def test_classes_changed_after_predict_raise():
    model = DualSVC().fit(X, CLASSES)
    model.predict(X)
    model.classes_ = np.arange(500)
    with pytest.raises(ValueError, match="do not match"):
        model.predict(X)


@pytest.mark.parametrize("name", ["classes_", "coef_", "intercept_"])
def test_inconsistent_linear_classifier_raises(name):
    model = DualLinearSVC().fit(X, CLASSES)
    setattr(model, name, getattr(model, name)[:1])
    with pytest.raises(ValueError, match="do not match"):
        model.predict(X)
