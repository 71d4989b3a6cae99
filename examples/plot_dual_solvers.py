"""
Do the five solvers find the same SVM?
======================================

They do, by very different steps. SMO takes many steps that each update two multipliers.
Coordinate descent updates them one at a time, and projected gradient updates all at
once. The interior-point and Newton methods take a few steps that each solve a linear
system. The last drop of each curve is the polishing step, which solves for the free
multipliers exactly.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import load_breast_cancer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_gd import ConvergenceDisplay, DualSVC

X, y = load_breast_cancer(return_X_y=True)

pipelines = []
for solver in ["smo", "cd", "gd", "qp", "newton"]:
    svc = DualSVC(kernel="linear", C=0.1, solver=solver)
    pipelines.append(make_pipeline(StandardScaler(), svc).fit(X, y))
    print(
        f"{solver:7} {svc.n_iter_[0]:5} steps, {len(svc.support_)} support vectors, "
        f"objective {svc.dual_objective_[0]:.8f}"
    )

ConvergenceDisplay.from_estimator(pipelines)
plt.show()
