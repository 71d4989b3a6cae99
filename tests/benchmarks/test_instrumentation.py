"""The counters wrap private functions, so these tests detect when one stops working."""

import itertools

import numpy as np
import pytest
from sklearn.datasets import make_classification

from benchmarks.harness.instrumentation import (
    count_kernel_entries,
    measure_parallel_time,
)
from sklearn_gd import DualSVC

ROW_COUNT = 150


@pytest.fixture(params=[2, 4], ids=["two classes", "four classes"])
def data(request):
    return make_classification(
        ROW_COUNT, 8, n_informative=5, n_classes=request.param, random_state=0
    )


def count_fit_entries(X, y, **parameters):
    with count_kernel_entries() as entry_counts:
        model = DualSVC(n_jobs=1, **parameters).fit(X, y)
    return model, entry_counts


def test_prediction_counts_rows_times_support_vectors(data):
    X, y = data
    model = DualSVC().fit(X, y)
    with count_kernel_entries() as entry_counts:
        model.predict(X)
    assert entry_counts == {"tiles": ROW_COUNT * len(model.support_)}


def test_smo_counts_a_column_for_each_support_vector(data):
    X, y = data
    model, entry_counts = count_fit_entries(X, y)
    class_sizes = np.bincount(y)
    pair_sizes = np.add.outer(class_sizes, class_sizes)[
        np.triu_indices(len(class_sizes), 1)
    ]
    min_count = np.count_nonzero(model.dual_coef_) * pair_sizes.min()
    assert min_count <= entry_counts["smo_columns"] <= 2 * (pair_sizes**2).sum()


def test_full_kernel_matrix_counts_one_triangle():
    pytest.importorskip("cvxopt")
    X, y = make_classification(ROW_COUNT, 8, random_state=0)
    _, entry_counts = count_fit_entries(X, y, solver="qp")
    # The final Newton step adds a smaller block, of the free support vectors.
    triangle_size = ROW_COUNT * (ROW_COUNT + 1) // 2
    assert triangle_size <= entry_counts["symmetric_blocks"] < ROW_COUNT**2


def test_counting_is_repeatable_and_does_not_change_the_model(data):
    model, entry_counts = count_fit_entries(*data)
    expected_counts = entry_counts.copy()
    uncounted = DualSVC(n_jobs=1).fit(*data)
    assert entry_counts == expected_counts  # The wrappers have been removed.
    assert count_fit_entries(*data)[1] == expected_counts
    np.testing.assert_array_equal(model.dual_coef_, uncounted.dual_coef_)
    np.testing.assert_array_equal(model.n_iter_, uncounted.n_iter_)


def test_parallel_time_observes_compiled_calls_in_the_thread_pool(monkeypatch):
    X, y = make_classification(2000, 20, n_informative=10, n_classes=8, random_state=0)
    model = DualSVC(n_jobs=4)
    # This clock advances by one on each reading, so the test measures no time.
    monkeypatch.setattr("time.process_time", itertools.count().__next__)
    total_ticks, parallel_ticks = measure_parallel_time(lambda: model.fit(X, y))
    assert 0 < parallel_ticks < total_ticks
