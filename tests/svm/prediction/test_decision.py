"""`predict` votes in float32 first. Its result must equal that of float64."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sklearn_gd import DualSVC
from sklearn_gd._svm.prediction.decision import KernelExpansion

ROW_TRANSFORMS = {
    "spread": lambda X: X,
    "tight clusters": lambda X: 1e-5 * X + np.sign(X[:, :1]),
    "far outliers": lambda X: X * np.where(np.arange(len(X)) % 50, 1e-3, 1)[:, None],
    "binary": lambda X: 1.0 * (X > 0),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid"])
@pytest.mark.parametrize(("C", "gamma"), [(1, 0.1), (1000, 0.01), (100, 1e-5)])
def test_boundary_predictions_match_float64_sign(distribution, kernel, C, gamma):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 8))
    X, y = ROW_TRANSFORMS[distribution](X), X[:, 1] + rng.normal(size=1000) > 0
    y[np.flatnonzero(y == (y.mean() > 0.5))[: abs(y.sum() - 500)]] ^= True
    options = {"C": C, "gamma": gamma, "coef0": 1.0 * (kernel == "poly")}
    model = DualSVC(kernel=kernel, max_iter=20_000, **options).fit(X, y)

    # Bisect between rows of either sign, keeping every point that is evaluated.
    order = model.decision_function(X).argsort()
    low, high, points = X[order[:50]], X[order[-50:]], []
    for _ in range(40):
        points.append((low + high) / 2)
        is_high = model.decision_function(points[-1])[:, None] > 0
        low = np.where(is_high, low, points[-1])
        high = np.where(is_high, points[-1], high)
    points = np.vstack(points)
    decisions = model.decision_function(points)
    is_resolved = abs(decisions) > 1e-13 * C * len(X)  # Above float64's own error.
    assert is_resolved.sum() >= 50
    assert_array_equal(model.predict(points)[is_resolved], decisions[is_resolved] > 0)


def test_predict_allows_for_biased_rounding_of_equal_terms():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1))
    y = x[:, 0] + 0.5 * rng.normal(size=400) > 0.5
    model = DualSVC(kernel="poly", C=100).fit(x.repeat(3000, axis=1), y)
    line = np.linspace(0, 1, 1001)[:, None]
    root = line[abs(model.decision_function(line.repeat(3000, axis=1))).argmin()]
    points = (root + np.linspace(-2e-3, 2e-3, 300))[:, None].repeat(3000, axis=1)
    assert_array_equal(model.predict(points), model.decision_function(points) > 0)


def test_few_rows_are_recomputed_in_float64(monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, 30))
    model = DualSVC().fit(X, X[:, 0] + X[:, 1] ** 2 > 1)
    row_counts, compute_decisions = [], KernelExpansion.compute_decisions

    def count_rows(self, rows, workers):
        row_counts.append(len(rows))
        return compute_decisions(self, rows, workers)

    expected = model.decision_function(X) > 0
    monkeypatch.setattr(KernelExpansion, "compute_decisions", count_rows)
    assert (model.predict(X) == expected).all()
    assert sum(row_counts) < 20
