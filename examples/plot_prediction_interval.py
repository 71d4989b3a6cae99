"""
A tuned model and its prediction interval
=========================================

Cross-validation chooses the penalty of a lasso on spline features. Two more searches,
under the quantile loss, give an interval that should contain 90% of new points.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from sklearn_gd import GDRegressorCV, RegularizationPathDisplay

rng = np.random.default_rng(0)
X = rng.uniform(0, 10, (2500, 1))
y = X[:, 0] * np.sin(X[:, 0]) + (0.5 + 0.3 * X[:, 0]) * rng.standard_normal(len(X))
X, X_new, y, y_new = X[:500], X[500:], y[:500], y[500:]


def fit_tuned_model(**options):
    search = GDRegressorCV(20, l1_ratio=1, **options)
    return make_pipeline(SplineTransformer(n_knots=10), search).fit(X, y)


mean_model = fit_tuned_model()
lower_model, upper_model = (
    fit_tuned_model(loss="quantile", quantile=level) for level in (0.05, 0.95)
)
coverage = np.mean(
    (lower_model.predict(X_new) <= y_new) & (y_new <= upper_model.predict(X_new))
)

_, (path_ax, interval_ax) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
RegularizationPathDisplay.from_estimator(mean_model, X, y, ax=path_ax)
grid = np.linspace(0, 10, 200)[:, None]
interval_ax.plot(X, y, ".", color="0.6", markersize=3)
interval_ax.plot(grid, mean_model.predict(grid))
interval_ax.fill_between(
    grid[:, 0], lower_model.predict(grid), upper_model.predict(grid), alpha=0.25
)
interval_ax.set(
    xlabel="x", ylabel="y", title=f"the interval covers {coverage:.0%} of new points"
)
plt.show()
