"""The compiled kernels against a reference, on sizes that leave vectors partly full."""

import numpy as np
import pytest
from kernel_reference import compute_reference_kernel
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import pairwise_kernels

from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.kernels.formulas import KERNEL_NAMES
from sklearn_gd._svm.training.kernel_factory import build_builtin_kernel


@pytest.mark.parametrize("name", KERNEL_NAMES)
@pytest.mark.parametrize(("n_features", "density"), [(1, 1), (131, 1), (400, 0.01)])
@pytest.mark.parametrize(("n_rows", "n_columns"), [(1, 1), (33, 49), (97, 0), (16, 96)])
def test_entries_and_products_match_reference(
    name, n_features, density, n_rows, n_columns
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(100, n_features)) * (rng.random((100, n_features)) < density)
    parameters = {"gamma": 0.5 / (n_features * density), "coef0": 0.3, "degree": 5}
    K = compute_reference_kernel(name, X, **parameters)
    rows, columns = rng.permutation(100)[:n_rows], rng.permutation(100)[:n_columns]
    expected, vector = K[np.ix_(rows, columns)], rng.normal(size=n_columns)
    with WorkerPool(2) as workers:
        kernel_float64 = build_builtin_kernel(
            {"kernel": name, **parameters}, X, workers, "cpu"
        )
        for kernel, tolerance in [
            (kernel_float64, 1e-14),
            (kernel_float64.float32, 2e-6),
        ]:
            tolerance *= abs(K).max()
            assert_allclose(
                kernel.compute_entries(rows, columns)[:, :n_rows].T,
                expected,
                atol=tolerance,
            )
            product = kernel.multiply_vector(rows, columns, vector)
            assert_allclose(product, expected @ vector, atol=10 * tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n_features", "density"), [(3, 1), (9, 1), (200, 0.03)])
def test_kernel_entry_is_independent_of_batch(n_features, density, dtype):
    """A large batch of columns is gathered first, and multiplied six at a time."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(700, n_features)) * (rng.random((700, n_features)) < density)
    parameters = {"kernel": "rbf", "gamma": 30.0, "coef0": 0.0, "degree": 0}
    rows, columns = rng.permutation(700), rng.permutation(700)[:303]
    with WorkerPool(2) as workers:
        kernel_float64 = build_builtin_kernel(
            parameters, X.astype(dtype), workers, "cpu"
        )
        for kernel in (kernel_float64, kernel_float64.float32):
            batched = kernel.compute_entries(rows, columns)[:, :700]
            single = [
                kernel.compute_entries(rows, columns[[c]])[0, :700] for c in range(303)
            ]
            assert_array_equal(batched, single)
            assert (batched[columns[:, None] == rows] == 1).all()


def test_strided_indices_and_fortran_order_input():
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(60, 9)))
    parameters = {"kernel": "rbf", "gamma": 0.1, "coef0": 0.0, "degree": 0}
    kernel, rows = (
        build_builtin_kernel(parameters, X, WorkerPool(), "cpu"),
        np.arange(60)[::3],
    )
    expected = pairwise_kernels(X[rows], metric="rbf", gamma=0.1)
    assert_allclose(kernel.compute_entries(rows, rows)[:, :20], expected, atol=1e-14)
    assert_allclose(kernel.compute_block(rows)[:, :20], expected, atol=1e-14)


def test_exp_is_correct_to_rounding():
    X = np.sqrt(np.linspace(0, 300, 5000))[:, None]
    parameters = {"kernel": "rbf", "gamma": 1.0, "coef0": 0.0, "degree": 0}
    with WorkerPool(1) as workers:
        column = build_builtin_kernel(parameters, X, workers, "cpu").compute_entries(
            np.arange(5000), np.array([0])
        )
    exponents = X[:, 0] ** 2
    errors = abs(column[0, :5000] / np.exp(-exponents) - 1)
    assert (errors < 1e-15 * (4 + exponents)).all()
