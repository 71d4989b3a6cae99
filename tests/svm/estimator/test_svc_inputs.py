"""Weights, containers, user-defined kernels, and invalid input."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from svm_reference import assert_optimal, compute_model_kernel, make_noisy_data

from sklearn_gd import DualSVC


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("n_rows", [60, 900])
def test_weights_equal_repeated_rows(kernel, n_rows):
    X, y = make_noisy_data(n_rows, n_classes=3)
    weights = np.random.default_rng(0).integers(0, 4, n_rows)
    options = {"kernel": kernel, "class_weight": "balanced"}
    weighted = DualSVC(**options).fit(X, y, weights)
    repeated = DualSVC(**options).fit(X.repeat(weights, axis=0), y.repeat(weights))
    assert_optimal(weighted, X, y, weights)
    assert weights[weighted.support_].all()
    assert_allclose(
        weighted.decision_function(X), repeated.decision_function(X), atol=1e-7
    )


@pytest.mark.parametrize("zero_weight_class", range(3))
def test_zero_weight_class_is_kept_but_never_predicted(zero_weight_class):
    X, y = load_iris(return_X_y=True)
    has_weight = y != zero_weight_class
    model = DualSVC(probability=True, random_state=0).fit(X, y, has_weight)
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(
        model.predict(X), DualSVC().fit(X[has_weight], y[has_weight]).predict(X)
    )
    assert model.decision_function(X).shape == (150, 3)
    assert not model.predict_proba(X)[:, zero_weight_class].any()


def make_noncanonical_csr(X):
    """Store each entry as two halves, in descending order, with 64-bit indices."""
    n_rows, n_features = X.shape
    values, columns = (
        np.tile(X[:, ::-1] / 2, 2).ravel(),
        np.tile(np.arange(n_features)[::-1], 2 * n_rows),
    )
    return sparse.csr_array(
        (values, columns, 2 * n_features * np.arange(n_rows + 1)), X.shape
    )


def make_read_only(X):
    X = X.copy()
    X.setflags(write=False)
    return X


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        np.float32,
        np.uint8,
        make_read_only,
        make_noncanonical_csr,
        sparse.csc_matrix,
        sparse.coo_array,
        lambda X: sparse.csr_array(X, dtype=np.float32),
        lambda X: X.repeat(2, axis=1)[:, ::2],
    ],
)
@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_containers_give_the_same_model(kernel, density, convert):
    rng = np.random.default_rng(0)
    X = rng.integers(1, 9, (700, 20)) * (rng.random((700, 20)) < density) * 1.0
    y = X[:, :10].sum(axis=1) + rng.normal(0, 2, 700) > X[:, 10:].sum(axis=1)
    reference = DualSVC(kernel=kernel, tol=1e-8).fit(X, y)
    model = DualSVC(kernel=kernel, tol=1e-8).fit(convert(X), y)
    expected = reference.decision_function(X)
    assert_allclose(model.decision_function(X), expected, atol=1e-6)
    assert_allclose(reference.decision_function(convert(X)), expected, atol=1e-10)
    assert_array_equal(reference.predict(convert(X)), expected > 0)


def test_sparse_input_is_not_modified():
    X, y = make_noisy_data()
    X = make_noncanonical_csr(X)
    values, columns = X.data.copy(), X.indices.copy()
    DualSVC().fit(X, y).predict(X)
    assert_array_equal(X.data, values)
    assert_array_equal(X.indices, columns)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("n_rows", [200, 5000])
def test_model_is_invariant_to_large_offset(kernel, n_rows):
    X, y = make_noisy_data(n_rows)
    X = np.round(X * 64) / 64  # So that the shifted values are exact in float32.
    shifted = np.float32(X + 1e4)
    expected = DualSVC(kernel=kernel, tol=1e-7).fit(X, y).decision_function(X)
    model = DualSVC(kernel=kernel, tol=1e-7).fit(shifted, y)
    assert_allclose(model.decision_function(shifted), expected, atol=1e-5)
    assert_array_equal(model.predict(shifted), expected > 0)


@pytest.mark.parametrize("n_zero_columns", [0, 30])
@pytest.mark.parametrize("n_sentinels", [1, 300])
def test_fit_is_optimal_with_large_missing_value_sentinel(n_sentinels, n_zero_columns):
    X, y = make_noisy_data(5000)
    X[:n_sentinels, 0] = 99999999
    X = np.pad(X, [(0, 0), (0, n_zero_columns)])
    model = DualSVC(gamma=0.2).fit(X, y)
    assert_optimal(model, X, y)
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)


@pytest.mark.parametrize("kernel", ["poly", "rbf", "sigmoid"])
def test_predict_is_exact_on_the_boundary(kernel):
    X, y = make_noisy_data(6000, flip_y=0.3)
    model = DualSVC(kernel=kernel, C=10).fit(X, y)
    is_positive = model.decision_function(X) > 0
    low, high = X[~is_positive][:500], X[is_positive][:500]
    for _ in range(30):
        middle = (low + high) / 2
        is_above = model.decision_function(middle)[:, None] > 0
        low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
    assert not model.predict(low).any()
    assert model.predict(high).all()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_single_row_prediction_matches_batch(kernel, container):
    X, y = make_noisy_data(n_classes=3)
    X = container(np.pad(X, [(0, 0), (0, 0 if container is np.asarray else 30)]))
    model = DualSVC(kernel=kernel, decision_function_shape="ovo").fit(X, y)
    single_row_values = [
        model.decision_function(X[row : row + 1])[0] for row in range(5)
    ]
    assert_allclose(single_row_values, model.decision_function(X[:5]), atol=1e-12)


def test_many_rows_are_predicted_in_batches():
    X, y = make_noisy_data(300, n_classes=4)
    model = DualSVC().fit(X, y)
    assert_array_equal(
        model.predict(np.tile(X, (200, 1))), np.tile(model.predict(X), 200)
    )


@pytest.mark.parametrize("solver", ["smo", "qp", "gd"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_precomputed_and_callable_match_the_built_in_kernel(n_classes, solver):
    X, y = make_noisy_data(800, n_classes=n_classes)
    weights = np.arange(800) % 5 > 0
    built_in = DualSVC(gamma=0.2).fit(X, y, weights)
    K = compute_model_kernel(built_in, X, X)
    for kernel, data in [
        ("precomputed", K),
        (rbf_kernel, X),
        (rbf_kernel, pd.DataFrame(X)),
    ]:
        model = DualSVC(kernel=kernel, solver=solver).fit(data, y, weights)
        assert_array_equal(model.support_, built_in.support_)
        assert model.support_vectors_.size == 0
        assert_allclose(
            model.decision_function(data), built_in.decision_function(X), atol=1e-7
        )


def test_precomputed_kernel_is_split_by_cross_validation():
    X, y = load_iris(return_X_y=True)
    scores = cross_val_score(DualSVC(kernel="precomputed"), X @ X.T, y)
    assert_allclose(scores, cross_val_score(DualSVC(kernel="linear"), X, y))


def test_callable_kernel_receives_blocks_in_fit_and_support_vectors_in_predict():
    X, y = make_noisy_data(4000, class_sep=2)
    shapes = []

    def kernel(A, B):
        shapes.append((len(A), len(B)))
        return rbf_kernel(A, B)

    model = DualSVC(kernel=kernel).fit(X, y)
    assert max(rows * columns for rows, columns in shapes) <= 2**20
    shapes.clear()
    model.predict(X[:10])
    assert shapes == [(10, len(model.support_))]


@pytest.mark.parametrize("container", [list, np.array, pd.Series])
def test_callable_kernel_on_strings(container):
    def count_shared_letters(A, B):
        return [[len(set(a) & set(b)) for b in B] for a in A]

    words = container(["abba", "baa", "cab", "xyz", "zyzzy", "yaz"])
    model = DualSVC(kernel=count_shared_letters).fit(words, list("AAAZZZ"))
    assert_array_equal(model.predict(container(["bac", "zy"])), ["A", "Z"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"C": 0}, r"C must be a number in \(0, inf\]"),
        ({"C": np.nan}, "C must be"),
        ({"kernel": "gaussian"}, "one of 'linear', 'poly', 'rbf'"),
        ({"gamma": "best"}, "one of 'scale', 'auto'"),
        ({"gamma": -1}, "gamma must be"),
        ({"degree": 2.5}, "degree must be an integer"),
        ({"solver": "lbfgs"}, "one of 'auto', 'smo', 'qp', 'gd', 'cd', 'newton'"),
        ({"solver": "newton"}, "any kernel but 'linear'. Use solver='auto'"),
        ({"probability": "yes"}, "True or False"),
        ({"n_jobs": 0}, "n_jobs must not be 0"),
        ({"class_weight": "even"}, "one of 'balanced'"),
        ({"class_weight": {0: -1}}, "class_weight must be finite and >= 0"),
        ({"class_weight": {0: 0}}, "two classes need a positive weight"),
        ({"kernel": "precomputed"}, "must be a square matrix"),
        (
            {"kernel": "poly", "degree": 400, "gamma": 9},
            "too large.*Scale the features",
        ),
        ({"kernel": lambda A, B: A}, r"shape \(len\(A\), len\(B\)\)"),
        ({"kernel": lambda A, B: A @ B.T * np.nan}, "returned NaN"),
        ({"kernel": lambda A, B: A @ (B + 1).T}, "not symmetric"),
    ],
)
def test_invalid_parameters_raise(options, message):
    with pytest.raises(ValueError, match=message):
        DualSVC(**options).fit(*make_noisy_data())


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ([[0], [np.nan]], [0, 1], None, "contains NaN"),
        ([[0], [1]], [1, 1], None, "only one class"),
        ([[0], [1]], [0.5, 1.5], None, "continuous"),
        ([[0], [1]], [0, 1, 1], None, "inconsistent numbers of samples"),
        ([0, 1], [0, 1], None, "Reshape your data"),
        ([[0], [1]], [0, 1], [1, -1], "Negative values"),
        ([[0], [1]], [0, 1], [1, np.nan], "contains NaN"),
        ([[0], [1]], [0, 1], [0, 0], "weight is zero"),
        ([[0], [1]], [0, 1], [1], "one number for each of the 2 rows"),
    ],
)
def test_invalid_data_preserves_previous_model(X, y, weights, message):
    valid_X, valid_y = make_noisy_data()
    model = DualSVC().fit(valid_X, valid_y)
    expected = model.decision_function(valid_X)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, weights)
    assert_array_equal(model.decision_function(valid_X), expected)


@pytest.mark.parametrize("solver", ["qp", "gd"])
def test_qp_and_gd_reject_too_many_rows(solver):
    with pytest.raises(ValueError, match=r"200000 rows.*limit.*solver='auto'"):
        DualSVC(solver=solver).fit(*make_noisy_data(200_000))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("value", [2.0, 0.1, 0.0, -1e-7, 12345.678])
def test_gamma_is_one_on_constant_data(container, dtype, value):
    y, weights = np.arange(301) % 2, np.random.default_rng(0).uniform(0, 2, 301)
    for n_features in (1, 7):
        X = np.full((301, n_features), value, dtype)
        assert DualSVC().fit(container(X), y).gamma_ == 1
        X[0], weights[0] = 5, 0
        assert DualSVC().fit(container(X), y, weights).gamma_ == 1


def test_polynomial_kernel_predicts_majority_class_on_constant_data():
    X, y = np.full((301, 1), 2.0), np.arange(301) % 3 == 0
    assert not DualSVC(kernel="poly").fit(X, y).predict(X).any()
