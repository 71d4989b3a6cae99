"""
What does nu do?
================

It is the largest fraction of the training rows that may lie outside the boundary.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from sklearn_gd import DualOneClassSVM, MarginDisplay

X, _ = make_blobs(400, centers=[[0, 0], [5, 3]], random_state=0)

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, nu in zip(axes, [0.05, 0.3], strict=True):
    detector = DualOneClassSVM(nu=nu, gamma=0.2).fit(X)
    MarginDisplay.from_estimator(detector, X, ax=ax)
    ax.set_title(f"nu = {nu}: {np.mean(detector.predict(X) < 0):.1%} outside")
plt.show()
