"""
Which C and gamma?
==================

One call scores the whole grid. The best scores lie along a diagonal: a smoother kernel
needs a larger C.
"""

import matplotlib.pyplot as plt
from sklearn.datasets import make_moons

from sklearn_gd import DualSVCCV, MarginDisplay, ScoreMapDisplay

X, y = make_moons(400, noise=0.3, random_state=0)
search = DualSVCCV().fit(X, y)

figure, (score_ax, margin_ax) = plt.subplots(
    1, 2, figsize=(11, 4.2), layout="constrained"
)
ScoreMapDisplay.from_estimator(search, ax=score_ax)
MarginDisplay.from_estimator(search, X, y, ax=margin_ax)
margin_ax.set_title(f"C = {search.C_:.2g}, gamma = {search.gamma_:.2g}")
plt.show()
