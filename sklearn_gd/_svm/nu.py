"""The estimators in which nu, a fraction of the rows, replaces C or epsilon."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._base.types import Array
from .._base.validation import check_number
from .problem.formulations import Classification, Regression
from .solvers.status import DualStatus
from .svc import DualSVC
from .svr import DualSVR
from .training.result import FitResult

# nu may exceed its maximum by this relative amount, which covers rounding in the sums.
NU_FEASIBILITY_TOL = 1e-12
# The error message rounds the largest feasible nu down to this many significant digits,
# so that the printed value is feasible.
NU_MESSAGE_DIGITS = 4
# Keeps rounding error from lowering the last of those digits, as in 0.3 / 1e-4.
LAST_DIGIT_TOL = 1e-9


class DualNuSVC(DualSVC):
    r"""Nu-support vector classifier, fitted exactly through its dual.

    For each pair of classes, with labels :math:`y_i = \pm 1` and weights :math:`w_i`,
    it minimizes

    .. math:: \frac{1}{2} \sum_{i,j} a_i a_j y_i y_j K(x_i, x_j)

    subject to :math:`0 \le a_i \le w_i`, :math:`\sum_i a_i y_i = 0` and
    :math:`\sum_i a_i = \nu \sum_i w_i`, and scales the result to a margin of 1. It
    takes the parameters of :class:`sklearn.svm.NuSVC` and has its attributes.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. By weight, at most this fraction of a pair's rows violate the margin,
        and at least this fraction are support vectors. It can be at most twice the
        weight fraction of the pair's smaller class.
    class_weight : dict or "balanced", default=None
        A multiplier of each class's sample weights. With "balanced", any nu is
        feasible. In a pair where the multipliers alone would make nu infeasible, every
        row of the lighter class violates the margin, and the excess nu widens it.
    kernel, degree, gamma, coef0, shrinking, probability, tol, cache_size, verbose
        As in :class:`DualSVC`.
    max_iter, decision_function_shape, break_ties, random_state, solver
        As in :class:`DualSVC`.
    max_time, n_jobs, device
        As in :class:`DualSVC`.

    Attributes
    ----------
    C_ : ndarray of shape (n_pairs,)
        For each pair, the C at which `DualSVC` has the same solution.
    dual_objective_, duality_gap_, kkt_violation_, tol_, converged_ : ndarray
        The diagnostics of that `DualSVC`. The violation also covers the relative error
        in the constraint on the multipliers' sum.
    classes_, class_weight_, support_, support_vectors_, n_support_, at_bound_
        As in :class:`DualSVC`.
    dual_coef_, intercept_, coef_, margin_width_, gamma_, probA_, probB_
        As in :class:`DualSVC`.
    kkt_curves_, fit_status_, n_iter_, solver_
        As in :class:`DualSVC`.
    shape_fit_, n_features_in_, feature_names_in_
        As in :class:`DualSVC`.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn_gd import DualNuSVC
    >>> svc = DualNuSVC(nu=0.3).fit(*load_breast_cancer(return_X_y=True))
    >>> svc.at_bound_.sum().item(), 0.3 * 569, len(svc.support_)
    (169, 170.7, 173)
    """

    C, warm_start = 1.0, False
    C_: Array

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        solver: str = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.device = device

    def _build_formulation(
        self, classes: Array, labels: Array, weights: Array
    ) -> tuple[Classification, dict[str, Any]]:
        formulation, attributes = super()._build_formulation(classes, labels, weights)
        totals = np.bincount(labels, formulation.weights)
        if not totals.all():
            raise ValueError(
                f"No nu is feasible, as class {classes[totals.argmin()]} has no "
                "weight; every class needs a positive total of sample_weight times "
                "class_weight. Remove its rows, or use DualSVC."
            )
        weighted_max_nus = _compute_max_nus(totals, formulation.pairs)
        sample_weight_totals = np.bincount(labels, weights)
        max_nus = np.maximum(
            weighted_max_nus, _compute_max_nus(sample_weight_totals, formulation.pairs)
        )
        if self.nu > (max_nu := max_nus.min()) * (1 + NU_FEASIBILITY_TOL):
            first, second = classes[formulation.pairs[max_nus.argmin()]]
            raise ValueError(
                f"The specified nu is infeasible: of the classes {first} and {second}, "
                f"the smaller has under nu / 2 = {self.nu / 2} of the weight. The "
                f"largest feasible nu is {_format_rounded_down(max_nu)}; with "
                "class_weight='balanced' it is 1."
            )
        formulation.nu = float(self.nu)
        return formulation, attributes

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("nu", self.nu, 0, 1, brackets="(]")

    def _build_convergence_message(self, result: FitResult) -> str:
        if DualStatus.NU_WITHOUT_MARGIN not in result.statuses:
            return super()._build_convergence_message(result)
        has_no_margin = result.statuses == DualStatus.NU_WITHOUT_MARGIN
        worst_pair = np.where(has_no_margin, result.gaps, 0).argmax()
        final_nu = self.nu * (1 + result.gaps[worst_pair])
        return (
            f"The classes overlap too much for nu={self.nu}: with this kernel the "
            f"margin is almost zero. The fit ended at C={self.C_[worst_pair]:.3g}, "
            f"where nu={final_nu:.3g}. Raise nu, scale the features, or lower tol to "
            "search further."
        )


class DualNuSVR(DualSVR):
    """Nu-support vector regression, fitted exactly through its dual.

    It minimizes ``|w|^2 / 2 + sum(C_i * (nu * epsilon + loss_i))`` over the model and
    over ``epsilon >= 0``, where ``loss_i = max(0, |f(x_i) - y_i| - epsilon)``. It takes
    the parameters of :class:`sklearn.svm.NuSVR` and has its attributes.

    Parameters
    ----------
    nu : float, default=0.5
        In (0, 1]. By weight, at most this fraction of the rows lie outside the tube.
        If the tube has positive width, at least this fraction are support vectors.
    C : float, default=1.0
        The penalty for an error beyond the tube, times each row's sample weight.
    kernel, degree, gamma, coef0, tol, shrinking, cache_size, verbose, max_iter
        As in :class:`DualSVR`.
    solver, max_time, n_jobs, device
        As in :class:`DualSVR`.

    Attributes
    ----------
    epsilon_ : float
        The tube's half-width, at which `DualSVR` has the same solution.
    dual_objective_, duality_gap_, kkt_violation_, tol_, converged_ : ndarray
        The diagnostics of that `DualSVR`. The violation also covers the relative error
        in the constraint on the multipliers' sum.
    support_, support_vectors_, n_support_, at_bound_, dual_coef_, intercept_, coef_
        As in :class:`DualSVR`.
    n_iter_, kkt_curves_, gamma_, solver_, fit_status_
        As in :class:`DualSVR`.
    shape_fit_, n_features_in_, feature_names_in_
        As in :class:`DualSVC`.

    Examples
    --------
    >>> from sklearn_gd import DualNuSVR
    >>> X, y = [[0], [0], [2], [2]], [-1, 1, 3, 5]
    >>> svr = DualNuSVR(kernel="linear", C=10).fit(X, y)
    >>> svr.coef_.round(6), round(svr.epsilon_, 6)
    (array([[2.]]), 1.0)
    """

    epsilon, warm_start = 0.0, False
    epsilon_: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        shrinking: bool = True,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        solver: str = "auto",
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.nu = nu
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.tol = tol
        self.shrinking = shrinking
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.solver = solver
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.device = device

    def _build_formulation(self, y: Array, weights: Array) -> Regression:
        formulation = super()._build_formulation(y, weights)
        formulation.nu = float(self.nu)
        return formulation

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("C", self.C, 0)
        check_number("nu", self.nu, 0, 1, brackets="(]")


def _format_rounded_down(nu: float) -> str:
    unit = 10.0 ** (math.floor(math.log10(nu)) - (NU_MESSAGE_DIGITS - 1))
    return f"{math.floor(nu / unit + LAST_DIGIT_TOL) * unit:.{NU_MESSAGE_DIGITS}g}"


def _compute_max_nus(totals: Array, pairs: Array) -> Array:
    """Return each pair's largest feasible nu, from the classes' total weights.

    Each class's multipliers sum to nu / 2 of the pair's weight, and at most to its own.
    """
    return 2 * totals[pairs].min(axis=1) / totals[pairs].sum(axis=1)
