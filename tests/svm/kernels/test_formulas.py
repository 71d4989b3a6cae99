"""A fit with each built-in kernel, against that kernel's independent formula."""

import numpy as np
import pytest
from kernel_reference import compute_reference_kernel
from sklearn.datasets import make_classification

from sklearn_gd import DualSVC
from sklearn_gd._svm.kernels.formulas import KERNEL_NAMES

PARAMETERS = {"gamma": 0.1, "coef0": 0.5, "degree": 3}


@pytest.mark.parametrize("n_rows", [200, 3000])
@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_decisions_match_the_reference_near_and_far_from_the_data(name, n_rows):
    """Distant rows expose a formula that saturates or overflows."""
    X, y = make_classification(n_rows, 6, random_state=0)
    model = DualSVC(kernel=name, **PARAMETERS).fit(X, y)
    assert model.converged_.all()
    rows = np.vstack([X[:50], 50 * X[:50]])
    K = compute_reference_kernel(name, rows, model.support_vectors_, **PARAMETERS)
    terms = K * model.dual_coef_
    errors = model.decision_function(rows) - terms.sum(axis=1) - model.intercept_
    assert (abs(errors) <= 1e-10 * (1 + abs(terms).sum(axis=1))).all()
