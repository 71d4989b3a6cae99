"""
Which rows determine a regression?
==================================

Only those on or outside the tube of half-width epsilon. A wider tube needs fewer.
"""

import matplotlib.pyplot as plt
import numpy as np

from sklearn_gd import DualSVR, MarginDisplay

x = np.linspace(0, 6, 150)
y = np.sin(x) + np.random.default_rng(0).normal(0, 0.2, len(x))

figure, axes = plt.subplots(1, 2, figsize=(10, 4), sharey=True, layout="constrained")
for ax, epsilon in zip(axes, [0.1, 0.4], strict=True):
    svr = DualSVR(epsilon=epsilon).fit(x[:, None], y)
    MarginDisplay.from_estimator(svr, x[:, None], y, ax=ax)
    ax.set_title(f"epsilon = {epsilon}: {len(svr.support_)} support vectors")
plt.show()
