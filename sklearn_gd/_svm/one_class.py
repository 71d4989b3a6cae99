"""The one-class support vector machine.

Schölkopf et al., "Estimating the Support of a High-Dimensional Distribution" (2001).
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from .._base.arrays import count_rows
from .._base.types import Array
from .._base.validation import check_number, check_sample_weight
from .estimator.gpu_arrays import accept_gpu_arrays
from .estimator.kernel_base import BaseKernelSVM
from .estimator.validation import check_rows
from .problem.formulations import OneClass

# A decision value below this fraction of `offset_` is rounding error, and becomes zero.
BOUNDARY_RELATIVE_TOL = 1e-9


class DualOneClassSVM(OutlierMixin, BaseKernelSVM):
    """Outlier detection by a one-class SVM, fitted exactly through its dual.

    It minimizes ``a' K a / 2`` with ``0 <= a_i <= weight_i`` and
    ``sum(a) = nu * sum(weight)``. It takes the parameters of
    :class:`sklearn.svm.OneClassSVM` and has its attributes.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. At most this fraction of the training rows are outliers, and at
        least this fraction are support vectors.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        As in :class:`DualSVC`.
    solver, warm_start, max_time, n_jobs, device
        As in :class:`DualSVC`.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        `score_samples` minus `decision_function`.
    support_, support_vectors_, n_support_, at_bound_, dual_coef_, intercept_, coef_
        As in :class:`DualSVC` with one pair of classes.
    dual_objective_, duality_gap_, kkt_violation_, tol_, converged_ : ndarray
        The convergence diagnostics.
    n_iter_ : int
        The number of steps that the solver took.
    kkt_curves_, gamma_, solver_, fit_status_
        As in :class:`DualSVC`.
    shape_fit_, n_features_in_, feature_names_in_
        As in :class:`DualSVC`.

    Examples
    --------
    >>> from sklearn_gd import DualOneClassSVM
    >>> detector = DualOneClassSVM(gamma=0.1).fit([[0.0], [0.4], [0.5], [0.6], [1.0]])
    >>> detector.predict([[0.5], [3.0]])
    array([ 1, -1])
    """

    offset_: Array

    def __init__(
        self,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "auto",
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.nu = nu
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.solver = solver
        self.warm_start = warm_start
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.device = device

    @accept_gpu_arrays
    def fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> Self:
        """Find the boundary. X and the weights are as in DualSVC, and y is ignored."""
        with self._manage_fit(X, y, sample_weight, params) as progress:
            X = check_rows(self, X, self.kernel, reset=True)
            weights = check_sample_weight(sample_weight, count_rows(X))
            formulation = OneClass(self.nu, weights)
            result = self._train(X, weights, formulation, 1.0, progress)
        self._warn_if_not_converged(result, progress)
        return self

    @accept_gpu_arrays
    def decision_function(self, X: Any) -> Array:
        """Return values of shape (n_samples,), which are negative for outliers."""
        values = self._convert_decisions(X, lambda values: values[0])
        # Free support vectors lie on the boundary, and must not become outliers.
        return values * (abs(values) > BOUNDARY_RELATIVE_TOL * abs(self.offset_))

    @accept_gpu_arrays
    def score_samples(self, X: Any) -> Array:
        """Return the weighted sum of kernel values: lower for more abnormal rows."""
        return self.decision_function(X) + self.offset_

    @accept_gpu_arrays
    def predict(self, X: Any) -> Array:
        """Return 1 for a row inside the boundary or on it, and -1 for an outlier."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("nu", self.nu, 0, 1, brackets="(]")
