"""The support vector regressor.

Smola and Schölkopf, "A Tutorial on Support Vector Regression" (2004).
"""

from collections.abc import Callable
from typing import Any, Self

from sklearn.base import RegressorMixin

from .._base.types import Array
from .._base.validation import check_number, check_sample_weight
from .estimator.gpu_arrays import accept_gpu_arrays
from .estimator.kernel_base import BaseKernelSVM
from .estimator.validation import check_rows, check_targets
from .problem.formulations import Regression


class DualSVR(RegressorMixin, BaseKernelSVM):
    """Support vector regression, fitted exactly through its dual.

    It minimizes ``|w|^2 / 2 + sum(C_i * max(0, |f(x_i) - y_i| - epsilon))``. It takes
    the parameters of :class:`sklearn.svm.SVR` and has its attributes.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for an error beyond `epsilon`, times each row's sample weight.
        ``np.inf`` allows no such error.
    epsilon : float, default=0.1
        The largest error that has zero loss, in the units of y. `tol` is in the same
        units, but is rescaled if y's scale is below 1 or above 1e6: see `tol_`.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        As in :class:`DualSVC`.
    solver, warm_start, max_time, n_jobs, device
        As in :class:`DualSVC`.

    Attributes
    ----------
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
    >>> from sklearn_gd import DualSVR
    >>> svr = DualSVR(kernel="linear", C=10, epsilon=0.5).fit([[0], [2]], [0, 4])
    >>> svr.coef_, svr.intercept_
    (array([[1.5]]), array([0.5]))
    """

    def __init__(
        self,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        C: float = 1.0,
        epsilon: float = 0.1,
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
        self.C = C
        self.epsilon = epsilon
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
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model to numeric targets. X and the weights are as in DualSVC."""
        with self._manage_fit(X, y, sample_weight, params) as progress:
            X = check_rows(self, X, self.kernel, reset=True)
            y = check_targets(X, y)
            weights = check_sample_weight(sample_weight, len(y))
            formulation = self._build_formulation(y, weights)
            result = self._train(X, weights, formulation, self.C, progress)
        self._warn_if_not_converged(result, progress)
        return self

    @accept_gpu_arrays
    def predict(self, X: Any) -> Array:
        """Return the fitted function's values, of shape (n_samples,)."""
        return self._convert_decisions(X, lambda values: values[0])

    @accept_gpu_arrays
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R^2."""
        return super().score(X, y, sample_weight)

    def _build_formulation(self, y: Array, weights: Array) -> Regression:
        return Regression(y, self.epsilon, weights)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("C", self.C, 0, brackets="(]")
        check_number("epsilon", self.epsilon, 0, brackets="[)")
