"""
Which rows determine the boundary?
==================================

Only the support vectors. The free ones lie exactly on the margin. The bounded ones lie
inside it or on the wrong side, and their multipliers equal the upper bound C. A larger
C gives fewer of them, and a narrower margin.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_blobs, make_moons

from sklearn_gd import DualSVC, MarginDisplay

blobs = make_blobs(60, centers=[[1.5, 1], [3, 3]], cluster_std=0.7, random_state=0)
moons = make_moons(100, noise=0.2, random_state=0)
cases = [("linear", 0.3, blobs), ("linear", 30, blobs), ("rbf", 10, moons)]

figure, axes = plt.subplots(1, 3, figsize=(11, 3.8), layout="constrained")
for ax, (kernel, C, (X, y)) in zip(axes, cases, strict=True):
    svc = DualSVC(kernel=kernel, C=C).fit(X, y)
    MarginDisplay.from_estimator(svc, X, y, ax=ax)
    ax.set_title(f"{kernel}, C = {C}: {len(svc.support_)} support vectors")
plt.show()
