"""The support vector classifier."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from .._base.types import Array
from .._base.validation import (
    check_flag,
    check_number,
    check_option,
    check_sample_weight,
)
from .estimator.classification import (
    assign_calibration_folds,
    check_break_ties,
    check_is_calibrated,
    formulate_classification,
    has_probability,
)
from .estimator.gpu_arrays import accept_gpu_arrays
from .estimator.kernel_base import BaseKernelSVM
from .estimator.validation import check_rows, encode_labels
from .prediction import multiclass
from .prediction.probability import SigmoidCalibration, compute_one_vs_one_probabilities
from .problem.formulations import Classification
from .training.tie_break import warn_of_tie_breaks


class DualSVC(ClassifierMixin, BaseKernelSVM):
    r"""Support vector classifier, fitted exactly through its dual.

    For each pair of classes, with labels :math:`y_i = \pm 1`, it maximizes

    .. math:: \sum_i a_i - \frac{1}{2} \sum_{i,j} a_i a_j y_i y_j K(x_i, x_j)

    subject to :math:`0 \le a_i \le C_i` and :math:`\sum_i a_i y_i = 0`. It takes the
    parameters of :class:`sklearn.svm.SVC` and has its attributes.

    Parameters
    ----------
    C : float, default=1.0
        The penalty for a margin violation. A row's bound :math:`C_i` is C times its
        class weight and its sample weight. ``np.inf`` gives a hard margin.
    kernel : {"linear", "poly", "rbf", "sigmoid", "precomputed"} or callable
        The default is "rbf". A callable takes two selections of rows, A and B, which
        need not be numeric, and returns an array of shape (len(A), len(B)).
    degree : int, default=3
        The degree of the "poly" kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        The coefficient of "rbf", "poly" and "sigmoid". "scale" is one over
        ``n_features * X.var()``, with rows counted by their sample weights. "auto" is
        one over ``n_features``.
    coef0 : float, default=0.0
        The constant term of "poly" and "sigmoid".
    shrinking : bool, default=True
        Whether to skip variables that stay at a bound. It affects only speed.
    probability : bool, default=False
        Whether to calibrate `predict_proba`, on held-out folds.
    tol : float, default=1e-3
        The largest violation of the KKT conditions that counts as converged. It is
        scaled down if the decision values span less than 1; see `tol_`.
    cache_size : float or None, default=None
        Megabytes for caching entries of a kernel that is expensive to evaluate. None
        is 512 for each thread, up to 2,000 and to 30% of the available memory, both
        divided among a parallel search's workers. Memory is allocated only as needed.
        A fit on up to 4,096 rows does not check the available memory.
    class_weight : dict or "balanced", default=None
        A multiplier of C for each class. "balanced" gives every class the same total
        weight, sample weights included.
    verbose : bool or int, default=False
        Whether to show a progress bar, with the KKT gap and the solved pairs.
    max_iter : int, default=-1
        The maximum number of solver steps for each pair, or -1 for no limit.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether `decision_function` has a column per class or per pair.
    break_ties : bool, default=False
        Whether `predict` breaks a tied vote by confidence, not by class order.
    random_state : int, RandomState or None, default=None
        Shuffles the folds when ``probability=True``. Nothing else is random.
    solver : {"auto", "smo", "qp", "gd", "cd", "newton"}, default="auto"
        Sequential minimal optimization, cvxopt's interior-point method or accelerated
        projected gradient; for the linear kernel, also coordinate descent or an
        augmented Lagrangian with Newton steps. "auto" is "smo", but a linear kernel
        uses "cd" on wide data, and "newton" on data that is tall or badly scaled.
    warm_start : bool, default=False
        Whether to start from the last fit's multipliers, if the number of rows and
        the classes are the same, and if they are a better start than zero.
    max_time : float or None, default=None
        Seconds after which the solver stops, with a usable model and a warning.
    n_jobs : int or None, default=None
        The number of threads, which does not affect the result. None is BLAS's
        thread limit (but one for a callable kernel), and -1 is all cores.
    device : {"cpu", "cuda"}, default="cpu"
        Where to evaluate the kernel and take SMO's steps, in `fit` and in `predict`.
        "cuda" needs the extra ``gpu``, and a built-in kernel.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels. There are ``n_pairs = n_classes * (n_classes - 1) / 2`` pairs.
    class_weight_ : ndarray of shape (n_classes,)
        The multipliers of C.
    support_ : ndarray of shape (n_SV,)
        The row indices of the support vectors, grouped by class.
    support_vectors_ : {ndarray, sparse matrix} of shape (n_SV, n_features)
        Those rows. Empty for a precomputed or callable kernel.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    at_bound_ : ndarray of shape (n_SV,)
        Whether each has :math:`a_i = C_i` in some pair. The others are free: they lie
        exactly on the margin.
    dual_coef_ : {ndarray, sparse matrix} of shape (n_classes - 1, n_SV)
        The products :math:`y_i a_i`, laid out as in SVC.
    intercept_ : ndarray of shape (n_pairs,)
        The intercepts of the decision functions.
    coef_ : {ndarray, sparse matrix} of shape (n_pairs, n_features)
        The feature weights. Only for the linear kernel.
    margin_width_ : ndarray of shape (n_pairs,)
        The width of the margin, ``2 / |w|``. Only for the linear kernel.
    gamma_ : float
        The value of gamma that was used.
    dual_objective_ : ndarray of shape (n_pairs,)
        The value of the objective above.
    duality_gap_ : ndarray of shape (n_pairs,)
        The primal minus the dual objective, which bounds the suboptimality of both.
    kkt_violation_ : ndarray of shape (n_pairs,)
        The largest violation of the KKT conditions, checked in float64.
    kkt_curves_ : list of n_pairs ndarrays of shape (n_points, 2)
        The step count and the KKT violation, at some points of each solve.
        The more pairs there are, the fewer points each has.
    tol_ : ndarray of shape (n_pairs,)
        `tol`, scaled down where the decision values span less than 1.
    converged_ : ndarray of shape (n_pairs,)
        Whether `kkt_violation_` is within `tol_`.
    fit_status_ : int
        0 if every pair converged, otherwise 1.
    n_iter_ : ndarray of shape (n_pairs,)
        The number of steps that the solver took.
    solver_ : str
        The solver that ran.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Platt's sigmoids, ``1 / (1 + exp(A f + B))``. Empty without `probability`.
    shape_fit_ : tuple of int
        The shape of the training data.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had string column names.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn_gd import DualSVC
    >>> X, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    >>> svc = DualSVC(kernel="linear", C=np.inf).fit(X, y)
    >>> svc.coef_, svc.intercept_, svc.converged_
    (array([[0.5, 0.5]]), array([-2.]), array([ True]))
    """

    classes_: Array
    probA_: Array
    probB_: Array
    _has_weight: Array
    _proba_agrees: bool

    def __init__(
        self,
        *,
        C: float = 1.0,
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
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.C = C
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
        self.warm_start = warm_start
        self.max_time = max_time
        self.n_jobs = n_jobs
        self.device = device

    @accept_gpu_arrays
    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features; for ``kernel="precomputed"``, the square kernel matrix.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of k counts as k copies of the row.
        **params : dict
            Metadata for callbacks, such as ``X_val``, with metadata routing on.

        Returns
        -------
        self : DualSVC
            The fitted estimator.
        """
        with self._manage_fit(X, y, sample_weight, params) as progress:
            X = check_rows(self, X, self.kernel, reset=True)
            classes, labels = encode_labels(X, y)
            weights = check_sample_weight(sample_weight, len(labels))
            formulation, attributes = self._build_formulation(classes, labels, weights)
            if hasattr(self, "classes_") and not np.array_equal(classes, self.classes_):
                del self.support_  # Disables the warm start, as the classes differ.
            self.__dict__.update(attributes)
            folds = assign_calibration_folds(self, formulation, weights)
            result = self._train(X, weights, formulation, self.C, progress, folds)
        self._warn_if_not_converged(result, progress)
        warn_of_tie_breaks(result, classes, formulation.pairs, stacklevel=4)
        return self

    @accept_gpu_arrays
    def decision_function(self, X: Any) -> Array:
        """Evaluate the decision function, in float64.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features; for ``kernel="precomputed"``, the kernel between the new rows
            and the training rows.

        Returns
        -------
        scores : ndarray
            With two classes, of shape (n_samples,) and positive for ``classes_[1]``.
            Otherwise (n_samples, n_classes), or (n_samples, n_pairs) for "ovo".
        """
        return self._convert_decisions(
            X,
            lambda decisions: multiclass.format_decisions(
                decisions, len(self.classes_), self.decision_function_shape
            ),
        )

    @accept_gpu_arrays
    def predict(self, X: Any) -> Array:
        """Predict the class that wins the most pairs.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As for `decision_function`.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The labels.
        """
        check_break_ties(self.break_ties, self.decision_function_shape)
        if self.break_ties:
            class_indices = self._convert_decisions(X, self._select_classes)
        else:
            class_indices = self._evaluate_in_batches(
                X,
                lambda expansion, *batch: expansion.predict_classes(
                    *batch, len(self.classes_)
                ),
            )
        return self.classes_[class_indices]

    @available_if(has_probability)
    @accept_gpu_arrays
    def predict_proba(self, X: Any) -> Array:
        """Estimate each class's probability.

        The most probable class is `predict`'s, unless that would harm calibration, as
        it often does with class weights, a rare class or a very small C.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            As for `decision_function`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns follow `classes_`.
        """
        check_is_calibrated(self)
        calibration = SigmoidCalibration(self.probA_, self.probB_, self._proba_agrees)
        return self._convert_decisions(
            X,
            lambda decisions: compute_one_vs_one_probabilities(
                decisions, calibration, self._has_weight, self.break_ties
            ),
        )

    @available_if(has_probability)
    @accept_gpu_arrays
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    @accept_gpu_arrays
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy: the fraction of rows that are predicted correctly."""
        return super().score(X, y, sample_weight)

    def _build_formulation(
        self, classes: Array, labels: Array, weights: Array
    ) -> tuple[Classification, dict[str, Any]]:
        return formulate_classification(classes, labels, weights, self.class_weight)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("C", self.C, 0, brackets="(]")
        shape = self.decision_function_shape
        check_option("decision_function_shape", shape, ["ovr", "ovo"])
        check_flag("probability", self.probability)
        check_flag("break_ties", self.break_ties)

    def _migrate(self, saved_format: int) -> None:
        super()._migrate(saved_format)
        if saved_format < 2 and hasattr(self, "probA_"):
            self._proba_agrees = True

    def _select_classes(self, decisions: Array) -> Array:
        return multiclass.select_classes(decisions, len(self.classes_), self.break_ties)
