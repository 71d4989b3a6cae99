"""Every way to obtain a kernel entry gives the same value, bit for bit.

Otherwise a model would depend on `cache_size`, and on `n_jobs` through its default.
"""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_gd._base.jit import simd
from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.kernels.cache import FullyCachedKernel
from sklearn_gd._svm.kernels.cpu import columns
from sklearn_gd._svm.kernels.cpu.panels import allocate_tile_scratch
from sklearn_gd._svm.training.kernel_factory import build_builtin_kernel

# Ascending, as in a binary problem; ordered by class; and paired, as in a regression.
ROWS = {
    "one row": np.array([7]),
    "full vectors": np.arange(64),
    "one extra row": np.arange(60, 93),
    "two classes": np.r_[70:135, 0:70:2],
    "paired": np.arange(49, 98).repeat(2),
}
GROUPS = [[], [np.arange(150)], [np.arange(70), np.arange(70, 120)]]
UNWRITTEN = -7.0


@pytest.fixture(scope="module", params=["rbf", "poly", "shifted rbf", "sparse rbf"])
def kernel_float64(request):
    rng, is_sparse = np.random.default_rng(0), "sparse" in request.param
    X = rng.normal(size=(150, 300 if is_sparse else 13))
    X *= rng.random(X.shape) < (0.02 if is_sparse else 1)
    X += 1e4 * ("shifted" in request.param)
    X[80] = X[3]
    name = request.param.split()[-1]
    parameters = {"kernel": name, "gamma": 0.1, "coef0": 0.3, "degree": 3}
    with WorkerPool(2) as workers:
        kernel = build_builtin_kernel(parameters, X, workers, "cpu")
        assert kernel.is_sparse == is_sparse
        yield kernel


def iterate_kernel_variants(kernel_float64, rows):
    """Yield the matrix in each precision and storage, with its expected entries."""
    for kernel in kernel_float64, kernel_float64.float32:
        expected = kernel.compute_entries(rows, rows)[:, : len(rows)]
        for groups in GROUPS:
            yield kernel.store_entries(groups, 1e9) if groups else kernel, expected


def create_column_store(kernel, rows):
    """Allocate one extra column, to detect a write past the end."""
    scratch = allocate_tile_scratch(kernel.left, kernel.dtype)
    store = simd.empty(len(rows) + 1, len(rows), kernel.dtype)
    store[:] = UNWRITTEN
    panels = np.empty((store.shape[1] // 16, *scratch.panel.shape), kernel.dtype)
    index_table = np.zeros((columns.N_INDEX_TABLE_ROWS, store.shape[1]), np.intp)
    column_store = columns.ColumnStore(
        store.ravel(), np.zeros(1, np.intp), index_table, panels, scratch
    )
    columns.reset_columns(kernel.source, rows, column_store)
    return column_store


def assert_stored_columns_equal(column_store, expected):
    n_columns = len(expected)
    store = column_store.store.reshape(n_columns + 1, -1)
    slots = (
        column_store.index_table[columns.COLUMN_OFFSETS, :n_columns] // store.shape[1]
    )
    assert_array_equal(store[slots, :n_columns], expected)
    assert (store[:n_columns] != UNWRITTEN).all()  # SMO reads the padding too.
    assert (store[n_columns] == UNWRITTEN).all()


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_entries_and_blocks_are_independent_of_storage(kernel_float64, rows):
    for kernel, expected in iterate_kernel_variants(kernel_float64, rows):
        assert_array_equal(kernel.compute_entries(rows, rows)[:, : len(rows)], expected)
        block = kernel.compute_block(rows)
        assert_array_equal(block[:, : len(rows)], expected)
        assert not block[:, len(rows) :].any()


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
def test_store_all_columns_matches_tiles(kernel_float64, rows):
    for kernel, expected in iterate_kernel_variants(kernel_float64, rows):
        column_store = create_column_store(kernel, rows)
        columns.store_all_columns(kernel.source, rows, column_store)
        assert_stored_columns_equal(column_store, expected)


@pytest.mark.parametrize("rows", ROWS.values(), ids=ROWS)
@pytest.mark.parametrize("columns_per_pass", [1, 3, 16])
def test_store_columns_matches_tiles(kernel_float64, rows, columns_per_pass):
    order = np.random.default_rng(0).permutation(len(rows))
    for kernel, expected in iterate_kernel_variants(kernel_float64, rows):
        column_store, source = create_column_store(kernel, rows), kernel.source
        for first in range(0, len(rows), columns_per_pass):
            requested = order[first : first + columns_per_pass]
            column_store.index_table[columns.REQUESTED, : len(requested)] = requested
            columns.store_columns(
                source.left.values, source, rows, len(requested), column_store
            )
        assert_stored_columns_equal(column_store, expected)


@pytest.mark.parametrize("name", ["two classes", "paired"])
def test_full_cache_changes_no_block_or_product(kernel_float64, name):
    rng, rows = np.random.default_rng(0), ROWS[name]
    subset, vector = rows[np.sort(rng.permutation(len(rows))[:70])], rng.normal(size=70)
    for kernel in kernel_float64, kernel_float64.float32:
        cached = FullyCachedKernel(kernel, rows)
        assert_array_equal(cached.compute_block(subset), kernel.compute_block(subset))
        assert_array_equal(
            cached.multiply_vector(rows, subset, vector),
            kernel.multiply_vector(rows, subset, vector),
        )
