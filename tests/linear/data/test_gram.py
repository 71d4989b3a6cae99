"""The compiled Gram loop, which a fit uses only on large data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_diabetes
from sklearn.model_selection import KFold

from sklearn_gd import GDRegressor, GDRegressorCV
from sklearn_gd._linear.data import design
from sklearn_gd._linear.data.gram import compute_narrow_gram
from sklearn_gd._linear.data.layout import DesignLayout
from sklearn_gd._linear.data.sources import RowBatch


@pytest.mark.parametrize("n_rows", [1, 128, 300])
@pytest.mark.parametrize("n_features", [1, 13, 14, 15, 100])
def test_narrow_gram_matches_matrix_product(n_features, n_rows):
    rng = np.random.default_rng(0)
    X, shift = rng.normal(size=(n_rows, n_features)), rng.normal(size=n_features)
    X.setflags(write=False)
    y, weights = rng.random((2, n_rows))
    matrix = np.column_stack([np.ones(n_rows), X - shift, y])
    expected = matrix.T * weights @ matrix
    layout = DesignLayout(np.append(shift, 0), slice(0, 1), True, 1.0, False, None)
    gram = compute_narrow_gram(layout, RowBatch(X, y[:, None], weights))
    assert_allclose(gram, expected, atol=1e-11)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "model",
    [GDRegressor(), GDRegressorCV(5, cv=KFold(3, shuffle=True, random_state=0))],
)
def test_fit_is_unchanged_by_narrow_gram(model, fit_intercept, monkeypatch):
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X, weights = np.asfortranarray(X), np.arange(len(y)) % 3
    expected = model.set_params(fit_intercept=fit_intercept).fit(X, y, weights).coef_
    monkeypatch.setattr(design, "_MIN_COMPILED_GRAM_ENTRIES", 0)
    assert_allclose(model.fit(X, y, weights).coef_, expected, rtol=1e-9)
    X[0, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X, y, weights)
