"""The GPU's kernel matrix against scikit-learn's, and its steps against the CPU's."""

import numpy as np
import pytest
from kernel_reference import compute_reference_kernel
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.spatial.distance import cdist
from svm_reference import make_noisy_data

from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.kernels.cpu.tiles import ColumnWeights
from sklearn_gd._svm.kernels.formulas import KERNEL_NAMES
from sklearn_gd._svm.problem.dual import Dual
from sklearn_gd._svm.solvers.smo.subproblem import as_block
from sklearn_gd._svm.training.kernel_factory import build_builtin_kernel

pytestmark = pytest.mark.usefixtures("cupy")

RBF_PARAMETERS = {"kernel": "rbf", "gamma": 0.3, "coef0": 0.0, "degree": 0}


@pytest.mark.parametrize("name", KERNEL_NAMES)
@pytest.mark.parametrize("storage", ["dense", "densified", "sparse"])
@pytest.mark.parametrize("tile_bytes", [400, 2**20])
def test_entries_and_sums_match_reference(name, storage, tile_bytes, monkeypatch):
    monkeypatch.setattr("sklearn_gd._svm.cuda.device.MAX_TILE_BYTES", tile_bytes)
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 5))
    if storage == "sparse":
        X = np.hstack([X, np.zeros((20, 300))])
    parameters = {"gamma": 0.1, "coef0": 0.3, "degree": 5}
    K = compute_reference_kernel(name, X, **parameters)
    rows, columns = rng.permutation(20)[:7], rng.permutation(20)[:11]
    K, values = K[np.ix_(columns, rows)], rng.normal(size=(2, 11))
    # Three classes, the second with no support vector.
    weights = ColumnWeights(
        values, np.array([0, 4, 4, 11]), np.array([[0, 1], [0, 2], [1, 2]]), 3
    )
    first, third = values[:, :4] @ K[:4], values[:, 4:] @ K[4:]
    expected = [first[0], first[1] + third[0], third[1]]

    X = X if storage == "dense" else sparse.csr_array(X)
    kernel_float64 = build_builtin_kernel(
        {"kernel": name, **parameters}, X, WorkerPool(), "cuda"
    )
    assert kernel_float64.is_sparse == (storage == "sparse")
    for kernel, tolerance in [(kernel_float64, 1e-14), (kernel_float64.float32, 2e-6)]:
        tolerance *= abs(K).max()
        entries = kernel.compute_entries(rows, columns)
        assert entries.dtype == kernel.dtype
        assert_allclose(entries[:, :7], K, atol=tolerance)
        assert_allclose(
            kernel.compute_weighted_sums(rows, columns, weights),
            expected,
            atol=10 * tolerance,
        )
        assert_allclose(
            kernel.multiply_vector(rows, columns, values[0]),
            values[0] @ K,
            atol=10 * tolerance,
        )


def test_rows_with_large_norms_use_differences():
    X, rows = make_noisy_data(9)[0] + 1e8, np.arange(9)
    block = build_builtin_kernel(RBF_PARAMETERS, X, WorkerPool(), "cuda").compute_block(
        rows
    )
    K = block.matrix[:, :9]
    assert_allclose(K, np.exp(-0.3 * cdist(X, X, "sqeuclidean")), atol=1e-14)


def run_smo_steps(device, n_rows, in_float32, tol, max_steps):
    X, y = make_noisy_data(n_rows, flip_y=0.2)
    kernel = build_builtin_kernel(RBF_PARAMETERS, X, WorkerPool(), device)
    problem = Dual.create_at_zero(np.arange(n_rows), 2.0 * y - 1, 2.0 * y - 1)
    # Unequal gradients, so that no choice is a tie.
    problem.gradient += np.random.default_rng(0).normal(0, 0.01, n_rows)
    block = (kernel.float32 if in_float32 else kernel).compute_block(problem.rows)
    return problem, as_block(block).take_steps(problem.state, tol, max_steps)


@pytest.mark.parametrize("in_float32", [False, True])
@pytest.mark.parametrize("max_steps", [0, 5, 1000])
def test_smo_steps_match_cpu(in_float32, max_steps):
    gpu_problem, n_steps = run_smo_steps("cuda", 23, in_float32, 0.05, max_steps)
    cpu_problem, expected_steps = run_smo_steps("cpu", 23, in_float32, 0.05, max_steps)
    assert n_steps == expected_steps
    assert_allclose(
        gpu_problem.state, cpu_problem.state, atol=1e-5 if in_float32 else 1e-12
    )
    assert (gpu_problem.compute_gap() <= 0.05) == (max_steps == 1000)


@pytest.mark.usefixtures("full_size_blocks")
def test_full_size_thread_blocks():
    gpu_problem, cpu_problem = (
        run_smo_steps(device, 40, False, 0.05, 2)[0] for device in ("cuda", "cpu")
    )
    assert_allclose(gpu_problem.state, cpu_problem.state, atol=1e-12)
    X, rows = make_noisy_data(40)[0], np.arange(40)
    product = build_builtin_kernel(
        RBF_PARAMETERS, X, WorkerPool(), "cuda"
    ).multiply_vector(rows, rows, X[:, 0])
    assert_allclose(product, np.exp(-0.3 * cdist(X, X, "sqeuclidean")) @ X[:, 0])


@pytest.mark.gpu
def test_several_variables_per_thread():
    gpu_problem, _ = run_smo_steps("cuda", 3000, True, 1e-4, 10**6)
    cpu_problem, _ = run_smo_steps("cpu", 3000, True, 1e-4, 10**6)
    assert gpu_problem.compute_gap() < 2e-4
    assert_allclose(gpu_problem.gradient, cpu_problem.gradient, atol=2e-3)
