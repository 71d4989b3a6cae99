"""
How far does gradient descent get?
==================================

Predict petal length from sepal length for two iris species. With a fixed rate the
cost levels off within ten steps, yet after 1,000 the line is still visibly wrong:
the cost is ill-conditioned, so descent converges slowly in the direction of low
curvature. The default solver preconditions it, and matches the closed-form solution.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

from sklearn_gd import GDRegressor

iris = load_iris().data[50:]
X, y = iris[:, :1], iris[:, 2]

fixed_rate_model = GDRegressor(solver="gd", learning_rate=0.01, max_iter=1000, tol=None)
models = {
    "gradient descent, rate 0.01": (fixed_rate_model, "-"),
    "conjugate gradients (default)": (GDRegressor(), "-"),
    "normal equations": (GDRegressor(solver="normal"), "--"),
    "simulated annealing": (GDRegressor(solver="anneal", random_state=0), ":"),
}

figure, (line_ax, cost_ax) = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
line_ax.scatter(X, y, color="0.7", s=18)
x_limits = np.array([[X.min()], [X.max()]])
# Three of the lines coincide, so each is drawn thinner than the one under it.
for (name, (model, style)), width in zip(models.items(), [2, 6, 3, 2], strict=True):
    model.fit(X, y)
    equation = f"{model.intercept_:.3f} + {model.coef_[0]:.3f} x"
    print(f"{name:30} y = {equation}   cost {model.loss_curve_[-1]:.6f}")
    label = f"{name}: {equation}"
    line_ax.plot(x_limits, model.predict(x_limits), style, linewidth=width, label=label)
line_ax.set(
    xlabel="sepal length (cm)", ylabel="petal length (cm)", title="Fitted lines"
)
line_ax.legend(loc="upper left", fontsize="small")

optimum = GDRegressor().fit(X, y).loss_curve_[-1]
cost_ax.plot(range(1, 51), fixed_rate_model.loss_curve_[:50], ".-", label="rate 0.01")
cost_ax.axhline(optimum, color="C1", label=f"optimum, {optimum:.4f}")
cost_ax.set(xlabel="step", ylabel="cost", yscale="log", title="The first 50 steps")
cost_ax.legend()
plt.show()
