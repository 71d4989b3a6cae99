"""The active-set method, against scikit-learn's lasso and SciPy's NNLS."""

import numpy as np
import pytest
from scipy.optimize import nnls
from sklearn.linear_model import Lasso

from sklearn_gd._optim.active_set import L1Quadratic, solve_l1_quadratic


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("shape", [(30, 8), (8, 30)])
@pytest.mark.parametrize(("l1", "positive"), [(0.3, False), (0.3, True), (0, True)])
def test_active_set_reaches_minimum_from_random_start(l1, positive, shape, seed):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=shape), rng.normal(size=shape[0])
    A[:, 2] = A[:, 0] + A[:, 1]
    start = rng.uniform(0 if positive else -1, 1, shape[1])
    residual, rank_tolerance = A @ start - b, np.full(shape[1], 1e-12)
    norm = np.linalg.norm(residual)
    solution = solve_l1_quadratic(
        L1Quadratic(
            A, A.T @ residual, start, l1 + 0 * start, positive, rank_tolerance, norm
        ),
        500,
    )

    def compute_cost(point):
        return np.square(A @ point - b).sum() / 2 + l1 * abs(point).sum()

    lasso = Lasso(l1 / len(b), positive=positive, fit_intercept=False, tol=1e-13)
    expected = lasso.set_params(max_iter=10**6).fit(A, b).coef_ if l1 else nnls(A, b)[0]
    assert solution.is_exact
    assert compute_cost(solution.point) == pytest.approx(
        compute_cost(expected), abs=1e-10
    )
    assert solution.decrease == pytest.approx(
        compute_cost(start) - compute_cost(expected)
    )
    assert not positive or solution.point.min() >= 0
