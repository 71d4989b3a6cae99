"""The support vector machines that select their parameters by cross-validation."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from .._base.types import Array
from .estimator.classification import has_probability
from .estimator.gpu_arrays import accept_gpu_arrays
from .model_selection.grid_search import BaseSVMSearch, build_axis, require_refit
from .svc import DualSVC
from .svr import DualSVR

# The limits of the default grid of C, from nearly constant models to nearly hard
# margins. For a regression they are multiples of y's standard deviation.
_C_RANGE = 1e-2, 1e3
# The same for epsilon. The default 3 values are a factor of 4 apart, around 0.1.
_EPSILON_RANGE = 0.025, 0.4


def _has_probability(search: Any) -> bool:
    return require_refit(search) and has_probability(search)


class DualSVCCV(ClassifierMixin, BaseSVMSearch):
    """`DualSVC` with C and gamma chosen by cross-validation.

    It gives the scores of ``GridSearchCV`` over the same grid, to the solver's
    tolerance. Each fit is warm-started from the solution for the previous C.

    Parameters
    ----------
    Cs : int or array-like, default=8
        The values of C, or the number of log-spaced values from 1e-2 to 1e3.
    gammas : int or array-like, default=7
        The values of gamma, or the number of log-spaced values from 1/64 to 64 times
        "scale". Ignored by kernels that have no gamma.
    cv : int, splitter or iterable, default=5
        As in ``GridSearchCV``; an integer selects stratified folds.
    scoring : str, callable, list or dict, default=None
        One metric or several, as in ``GridSearchCV``. None is accuracy. A callable is
        given a fitted `DualSVC`, and rows of the data frame if X is one.
    refit : bool, str or callable, default=True
        Whether to fit the best model to all the rows, without which there is no
        `predict`. With several metrics, name the one to maximize, or pass False. A
        callable takes `cv_results_` and returns `best_index_`.
    return_train_score : bool, default=False
        Whether `cv_results_` also holds each fit's scores on its training rows.
    error_score : "raise" or float, default=np.nan
        The score if a scorer raises an exception or a fit exceeds float64's precision,
        as in ``GridSearchCV``. The warning names the fold. "raise" ends the search.
    verbose : bool or int, default=False
        Whether to show a progress bar, with the number of completed fits.
    n_jobs : int or None, default=None
        The number of paths of C that run in parallel: on threads, unless joblib's
        ``parallel_config`` names a back end. None is BLAS's thread limit.
    kernel, degree, coef0, shrinking, probability, tol, cache_size, class_weight
        As in :class:`DualSVC`.
    max_iter, decision_function_shape, break_ties, random_state, solver, device
        As in :class:`DualSVC`.

    Attributes
    ----------
    C_, gamma_ : float
        The best values. Among equal scores, the first in `cv_results_` is selected.
        These and the next three are absent with several metrics and ``refit=False``.
    best_params_ : dict
        The same, under the names of `DualSVC`'s parameters.
    best_score_ : float
        Their mean score over the folds. Absent if `refit` is a callable.
    best_index_ : int
        Their index in `cv_results_`.
    best_estimator_ : DualSVC
        The model with those values, fitted to all the rows, unless ``refit=False``.
    cv_results_ : dict of ndarrays
        The same keys and layout as in ``GridSearchCV``.
    Cs_, gammas_ : ndarray
        The grid.
    coef_, intercept_, n_iter_
        Those of `best_estimator_`. Only the linear kernel has `coef_`.
    classes_, n_features_in_, feature_names_in_
        As in :class:`DualSVC`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_gd import DualSVCCV
    >>> search = DualSVCCV().fit(*load_iris(return_X_y=True))
    >>> round(search.best_score_, 2)
    0.99
    """

    _estimator_class: ClassVar = DualSVC
    score = vars(BaseSVMSearch)["score"]  # Overrides the mixin's `score`.

    def __init__(
        self,
        *,
        Cs: Any = 8,
        gammas: Any = 7,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[..., int] = True,
        return_train_score: bool = False,
        error_score: float | str = np.nan,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float | None = None,
        class_weight: dict[Any, float] | str | None = None,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: int | np.random.RandomState | None = None,
        solver: str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.return_train_score = return_train_score
        self.error_score = error_score
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    @available_if(require_refit)
    @accept_gpu_arrays
    def decision_function(self, X: Any) -> Array:
        """Evaluate the best model's decision function."""
        return self._get_best_estimator().decision_function(X)

    @available_if(_has_probability)
    @accept_gpu_arrays
    def predict_proba(self, X: Any) -> Array:
        """Return the best model's probabilities."""
        return self._get_best_estimator().predict_proba(X)

    @available_if(_has_probability)
    @accept_gpu_arrays
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        return self._get_best_estimator().predict_log_proba(X)

    def _build_axes(self, y: Array, weights: Array) -> dict[str, Array]:
        return {"C": build_axis("Cs", self.Cs, _C_RANGE)}


class DualSVRCV(RegressorMixin, BaseSVMSearch):
    """`DualSVR` with C, epsilon and gamma chosen by cross-validation.

    It gives the scores of ``GridSearchCV`` over the same grid, to the solver's
    tolerance. C and epsilon are in the units of y, so their default grids are
    multiples of its standard deviation, and y needs no scaling.

    Parameters
    ----------
    Cs : int or array-like, default=6
        The values of C, or the number of log-spaced values from 1e-2 to 1e3 standard
        deviations of y.
    gammas : int or array-like, default=7
        As in :class:`DualSVCCV`.
    epsilons : int or array-like, default=3
        The values of epsilon, or the number of log-spaced values from 0.025 to 0.4
        standard deviations of y.
    cv : int, splitter or iterable, default=5
        As in ``GridSearchCV``; an integer selects folds of consecutive rows.
    scoring : str, callable, list or dict, default=None
        As in :class:`DualSVCCV`, but None is R^2.
    refit, return_train_score, error_score, verbose, n_jobs
        As in :class:`DualSVCCV`.
    kernel, degree, coef0, shrinking, tol, cache_size, max_iter, solver, device
        As in :class:`DualSVR`.

    Attributes
    ----------
    C_, epsilon_, gamma_ : float
        The best values.
    Cs_, epsilons_, gammas_ : ndarray
        The grid.
    best_estimator_ : DualSVR
        The model with the best values, fitted to all the rows.
    best_params_, best_score_, best_index_, cv_results_, coef_, intercept_, n_iter_
        As in :class:`DualSVCCV`.
    n_features_in_, feature_names_in_
        As in :class:`DualSVC`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import DualSVRCV
    >>> search = DualSVRCV(gammas=1).fit(*load_diabetes(return_X_y=True))
    >>> round(search.C_), round(search.best_score_, 1)
    (77, 0.5)
    """

    _estimator_class: ClassVar = DualSVR
    score = vars(BaseSVMSearch)["score"]  # Overrides the mixin's `score`.

    def __init__(
        self,
        *,
        Cs: Any = 6,
        gammas: Any = 7,
        epsilons: Any = 3,
        cv: Any = 5,
        scoring: Any = None,
        refit: bool | str | Callable[..., int] = True,
        return_train_score: bool = False,
        error_score: float | str = np.nan,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        max_iter: int = -1,
        solver: str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.epsilons = epsilons
        self.cv = cv
        self.scoring = scoring
        self.refit = refit
        self.return_train_score = return_train_score
        self.error_score = error_score
        self.kernel = kernel
        self.degree = degree
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.max_iter = max_iter
        self.solver = solver
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.device = device

    def _build_axes(self, y: Array, weights: Array) -> dict[str, Array]:
        y, weights = y[weights > 0], weights[weights > 0]
        y = y - y[0]  # A constant y then gives exactly zero.
        squared_deviations = np.square(y - np.average(y, weights=weights))
        scale = float(np.sqrt(np.average(squared_deviations, weights=weights))) or 1.0
        return {
            "C": build_axis("Cs", self.Cs, _C_RANGE, scale),
            "epsilon": build_axis(
                "epsilons", self.epsilons, _EPSILON_RANGE, scale, "[)"
            ),
        }
