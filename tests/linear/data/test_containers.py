"""Containers, memory maps and threads change neither the model nor the memory used."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_diabetes

from sklearn_gd import GDRegressor

X, y = load_diabetes(return_X_y=True, scaled=False)


def make_duplicate_entry_csr(dense):
    """Return a CSR matrix that stores each value as two halves."""
    matrix = sparse.csr_matrix(dense)
    parts = matrix.data.repeat(2) / 2, matrix.indices.repeat(2), 2 * matrix.indptr
    return sparse.csr_matrix(parts, shape=matrix.shape)


@pytest.mark.parametrize("shape", [(200, 5), (20, 40)])
@pytest.mark.parametrize(
    "container",
    [
        np.asfortranarray,
        np.ndarray.tolist,
        lambda dense: dense.astype(np.float32),
        lambda dense: dense.astype(np.uint8),
        lambda dense: dense.repeat(2, axis=1)[:, ::2],
        lambda dense: sparse.csc_matrix(dense, dtype=np.float32),
        sparse.coo_array,
        make_duplicate_entry_csr,
    ],
)
def test_model_is_independent_of_container(container, shape):
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 200, shape) * (rng.random(shape) < 0.1).astype(float)
    target = rng.normal(size=shape[0])
    expected = GDRegressor().fit(dense, target)
    model = GDRegressor().fit(container(dense), target)
    assert_allclose(model.coef_, expected.coef_, atol=1e-13)
    assert_allclose(model.predict(container(dense)), expected.predict(dense))


@pytest.mark.parametrize("container", [np.array, make_duplicate_entry_csr])
def test_fit_does_not_modify_input_arrays(container):
    features = container(X * (np.random.default_rng(0).random(X.shape) < 0.1))
    target, weights = y.copy(), np.linspace(0, 5, len(y))
    stored = features.data if sparse.issparse(features) else features
    originals = [array.copy() for array in (stored, target, weights)]
    GDRegressor().fit(features, target, weights)
    for array, original in zip((stored, target, weights), originals, strict=True):
        assert_array_equal(array, original)


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize("gap", [1, 1e-3, 1e-6], ids=["moments", "refined", "qr"])
def test_tall_data_is_not_copied(n_jobs, gap):
    rng = np.random.default_rng(0)
    X_tall = rng.normal(size=(100_000, 40))
    X_tall[:, 1] = X_tall[:, 0] + gap * X_tall[:, 1]
    true_coef = rng.normal(size=40)
    target = X_tall @ true_coef + 5
    tracemalloc.start()
    model = GDRegressor(n_jobs=n_jobs).fit(X_tall, target)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(model.coef_, true_coef, atol=1e-13 / gap)
    assert peak_bytes < X_tall.nbytes / 4


def test_multithreaded_sparse_fit_recovers_coefficients():
    rng = np.random.default_rng(0)
    X_tall = sparse.random_array((60_000, 200), density=0.03, random_state=rng).tocsr()
    true_coef = rng.normal(size=200)
    model = GDRegressor(n_jobs=3).fit(
        X_tall, X_tall @ true_coef + 5, rng.random(60_000)
    )
    assert_allclose(model.coef_, true_coef, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
@pytest.mark.parametrize(
    "options", [{}, {"loss": "huber", "epsilon": 1}, {"solver": "sgd"}]
)
def test_memory_map_is_not_copied(tmp_path, dtype, options):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "X.npy", rng.integers(0, 99, (100_000, 150)).astype(dtype))
    X_mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    true_coef = rng.normal(size=150)
    target = X_mapped @ true_coef + rng.normal(size=100_000)
    model = GDRegressor(n_jobs=1, **options).fit(X_mapped, target)  # Compiles.
    tracemalloc.start()
    model.fit(X_mapped, target).predict(X_mapped)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_allclose(model.coef_, true_coef, atol=1e-3)
    assert peak_bytes < X_mapped.nbytes * 0.6
