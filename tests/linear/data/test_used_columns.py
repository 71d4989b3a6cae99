"""Empty sparse columns change neither the model nor the memory that a fit takes."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import Ridge

from sklearn_gd import GDRegressor, GDRegressorCV, regularization_path

RNG = np.random.default_rng(0)
COMPACT = sparse.csr_array(RNG.normal(size=(80, 30)) * (RNG.random((80, 30)) < 0.2))
y = COMPACT @ RNG.normal(size=30) + 0.1 * RNG.normal(size=80) + 5


def insert_empty_columns(n_features):
    used = np.linspace(1, n_features - 2, 30).astype(np.int32)
    parts = COMPACT.data, used[COMPACT.indices], COMPACT.indptr
    return sparse.csr_array(parts, (80, n_features)), used


@pytest.mark.parametrize(
    "parameters",
    [
        {"l1_ratio": 1, "store_path": True},
        {"loss": "quantile", "l1_ratio": 1},
        {"loss": "huber", "early_stopping": True, "random_state": 0},
        {"solver": "sgd", "random_state": 0},
    ],
)
def test_fit_equals_fit_without_empty_columns(parameters):
    X, used = insert_empty_columns(20_000)
    factors = np.linspace(1, 3, 20_000)
    model = GDRegressor(0.01, penalty_factor=factors, **parameters).fit(X, y)
    expected = GDRegressor(0.01, penalty_factor=factors[used], **parameters)
    expected.fit(COMPACT, y)
    assert (model.solver_, model.n_iter_) == (expected.solver_, expected.n_iter_)
    for name in {"coef_", "coef_path_", "initial_coef_"} & vars(expected).keys():
        assert_array_equal(getattr(model, name)[..., used], getattr(expected, name))
        assert not np.delete(getattr(model, name), used, axis=-1).any()
    assert_allclose(model.predict(X), expected.predict(COMPACT))


def test_path_equals_path_without_empty_columns():
    (X, used), targets = insert_empty_columns(500), np.column_stack([y, y**2])
    path = regularization_path(X, targets, alphas=4, l1_ratio=1)
    expected = regularization_path(COMPACT, targets, alphas=4, l1_ratio=1)
    assert path.coefs.shape == (4, 2, 500)
    assert_array_equal(path.coefs[..., used], expected.coefs)
    assert_array_equal(path.intercepts, expected.intercepts)


def test_search_memory_does_not_grow_with_alphas_times_empty_columns():
    X, used = insert_empty_columns(2**18)
    expected = GDRegressorCV().fit(COMPACT, y)
    tracemalloc.start()
    try:
        search = GDRegressorCV().fit(X, y)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 20 * search.coef_.nbytes
    assert search.alpha_ == expected.alpha_
    assert_array_equal(search.coef_[used], expected.coef_)


def test_scorer_receives_every_column():
    X, used = insert_empty_columns(500)

    def score_column(model, rows, _):
        assert rows.shape[1] == len(model.coef_) == 500
        return model.coef_[used[3]] * rows[:, [used[3]]].sum()

    search = GDRegressorCV([0.1], cv=2, scoring=score_column).fit(X, y)
    coef = GDRegressor(0.1).fit(COMPACT[40:], y[40:]).coef_
    expected = coef[3] * COMPACT[:40, [3]].sum()
    assert search.cv_results_["split0_test_score"] == pytest.approx([expected])


def test_later_rows_may_use_initially_empty_column():
    X, _ = insert_empty_columns(60)
    later = sparse.csr_array(np.random.default_rng(1).normal(size=(80, 60)))
    model = GDRegressor(0.1, warm_start=True).fit(X, y).partial_fit(later, y)
    expected = Ridge(16).fit(sparse.vstack([X, later]).toarray(), np.tile(y, 2))
    assert_allclose(model.coef_, expected.coef_, atol=1e-9)
    assert_allclose(
        model.fit(X, y).coef_, Ridge(8).fit(X.toarray(), y).coef_, atol=1e-9
    )
    model = GDRegressor(0.1, early_stopping=True).fit(X, y, X_val=later, y_val=y)
    expected_loss = np.mean((model.predict(later) - y) ** 2) / 2
    assert model.validation_loss_curve_.min() == pytest.approx(expected_loss)


def test_nan_in_a_validation_column_that_training_lacks_is_rejected():
    X, _ = insert_empty_columns(60)
    X_val = sparse.csr_array(([np.nan], ([0], [0])), (80, 60))
    with pytest.raises(ValueError, match="NaN"):
        GDRegressor(early_stopping=True).fit(X, y, X_val=X_val, y_val=y)


def test_all_empty_columns_give_constant_model():
    model = GDRegressorCV(3, l1_ratio=1).fit(sparse.csr_array((80, 9)), y)
    assert_array_equal(model.coef_, np.zeros(9))
    assert model.intercept_ == pytest.approx(y.mean())


def test_sparse_dask_chunks_match_in_memory_fit():
    X, _ = insert_empty_columns(500)
    dask_input = da.from_array(X.toarray(), (30, -1)).map_blocks(sparse.csr_array)
    search = GDRegressorCV(4, scoring="r2").fit(dask_input, da.from_array(y))
    expected = GDRegressorCV(4, scoring="r2").fit(X, y)
    assert_allclose(search.coef_, expected.coef_, atol=1e-9)
