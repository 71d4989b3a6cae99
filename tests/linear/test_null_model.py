"""The first alpha of a grid makes every penalized coefficient exactly zero."""

import numpy as np
import pytest
from scipy import sparse

from sklearn_gd import GDRegressor, GDRegressorCV, regularization_path

LOSSES = [
    "squared_error",
    "huber",
    "quantile",
    "epsilon_insensitive",
    "squared_epsilon_insensitive",
]


def make_data(n_rows, n_features, has_ties=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    y = X[:, :3].sum(axis=1) + rng.normal(size=n_rows)
    return X, np.round(y) if has_ties else y


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("n_unpenalized", [0, 2])
@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize(
    ("shape", "parameters"),
    [
        ((120, 12), {"l1_ratio": 1}),
        ((121, 12), {"l1_ratio": 0.5, "quantile": 0.9}),
        ((90, 12), {"l1_ratio": 1, "positive": True, "fit_intercept": False}),
        ((30, 70), {"l1_ratio": 1}),
    ],
)
def test_first_alpha_gives_exact_zeros(
    shape, parameters, has_ties, n_unpenalized, loss
):
    X, y = make_data(*shape, has_ties)
    factors = np.linspace(1, 2, shape[1]) * (np.arange(shape[1]) >= n_unpenalized)
    parameters = parameters | {"loss": loss, "penalty_factor": factors}
    path = regularization_path(X, y, alphas=2, **parameters)
    assert not path.coefs[0, n_unpenalized:].any()
    assert path.coefs[0, :n_unpenalized].all()
    first_alpha = path.alphas[0]
    assert not GDRegressor(first_alpha, **parameters).fit(X, y).coef_[factors > 0].any()
    if not has_ties:
        smaller = GDRegressor(0.998 * first_alpha, **parameters).fit(X, y)
        assert smaller.coef_[n_unpenalized:].any()


@pytest.mark.parametrize("loss", LOSSES)
def test_first_alpha_with_weights_sparse_rows_and_two_targets(loss):
    X, y = make_data(120, 12)
    X, targets = sparse.csr_array(X * (X > 0.8)), np.column_stack([y, y**2])
    weights = np.arange(120) % 4
    path = regularization_path(X, targets, weights, alphas=3, l1_ratio=1, loss=loss)
    assert not path.coefs[0].any()
    assert path.coefs[1].any()


@pytest.mark.parametrize("loss", LOSSES)
def test_search_that_chooses_first_alpha_keeps_no_feature(loss):
    X, y = np.random.default_rng(1).normal(size=(120, 12)), make_data(120, 12)[1]
    search = GDRegressorCV(4, l1_ratio=1, loss=loss, scoring=lambda m, *_: m.alpha)
    assert not search.fit(X, y).coef_.any()
