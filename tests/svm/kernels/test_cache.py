"""A large kernel cache is filled only if that saves time."""

import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_classification

from sklearn_gd import DualSVC
from sklearn_gd._svm.kernels import cache


@pytest.mark.parametrize(("C", "is_filled"), [(0.3, False), (10, True)])
def test_cheap_columns_are_stored_only_if_most_are_free(C, is_filled, monkeypatch):
    def record_fetch(kernel, columns):
        n_bytes.append(kernel._store.nbytes)
        return fetch(kernel, columns)

    n_bytes, fetch = [0], cache.CachedKernel._fetch_columns
    X, y = make_classification(9000, 130, random_state=0)
    expected = DualSVC(C=C, cache_size=1).fit(X, y)
    monkeypatch.setattr(cache.CachedKernel, "_fetch_columns", record_fetch)
    model = DualSVC(C=C).fit(X, y)
    assert (model.at_bound_.mean() < 0.3) == is_filled
    assert (max(n_bytes) > cache.LARGE_STORE_BYTES) == is_filled
    assert_array_equal(model.dual_coef_, expected.dual_coef_)
