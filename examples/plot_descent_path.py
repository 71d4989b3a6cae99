"""
Why is plain descent slow?
==========================

The least-squares cost of a line through the iris data is ill-conditioned: its contours
are long, narrow ellipses. A fixed learning rate must be small enough for the direction
of high curvature, so the iterates oscillate along it and converge slowly along the
other. Momentum accelerates that slow direction. Preconditioning makes the contours
circular, and one step reaches the optimum.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

from sklearn_gd import ConvergenceDisplay, DescentPathDisplay, GDRegressor

iris = load_iris().data[50:]
X, y = iris[:, 3:], iris[:, 2]

descent_options = {"solver": "gd", "store_path": True}
fixed_rate_options = {
    "learning_rate": 0.45,
    "max_iter": 40,
    "tol": None,
    **descent_options,
}
models = {
    "fixed rate": GDRegressor(**fixed_rate_options),
    "with momentum": GDRegressor(momentum=0.6, **fixed_rate_options),
    "preconditioned": GDRegressor(**descent_options),
}

figure, axes = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
for ax, (name, model) in zip(axes, models.items(), strict=True):
    DescentPathDisplay.from_estimator(model.fit(X, y), X, y, ax=ax)
    ax.set_title(name)

# %%
# The same three fits, by their distance from the optimum.

ConvergenceDisplay.from_estimator(models)
plt.show()
