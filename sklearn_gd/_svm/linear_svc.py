"""The linear support vector classifier."""

import math
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.extmath import safe_sparse_dot
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from .._base.arrays import as_dense
from .._base.types import Array
from .._base.validation import (
    can_skip_check_array,
    check_flag,
    check_number,
    check_option,
    check_sample_weight,
    require_shape,
)
from .estimator.classification import check_is_calibrated, has_probability
from .estimator.linear_base import BaseLinearSVM
from .estimator.validation import check_rows, compute_class_multipliers, encode_labels
from .prediction.probability import (
    can_agree_one_vs_rest,
    enforce_top_class,
    normalize_sigmoids,
)
from .problem.one_vs_rest import OneVsRest
from .solvers.registry import LINEAR_SOLVERS
from .training.calibration import assign_folds
from .training.tie_break import warn_of_tie_breaks

# The intercept of a class with zero weight. It is so low that the class is never
# predicted, but finite, as scikit-learn's metrics require.
_ZERO_WEIGHT_INTERCEPT = float(np.finfo(np.float32).min)


class DualLinearSVC(ClassifierMixin, BaseLinearSVM):
    r"""Linear support vector classifier, for text, embeddings and other large data.

    For each class against the rest, with labels :math:`y_i = \pm 1`, it minimizes

    .. math:: \frac{1}{2} \|w\|^2 + \sum_i C_i \max(0, 1 - y_i (w \cdot x_i + b))^p

    where p is 2 for the squared hinge and 1 for the hinge. It takes the parameters of
    :class:`sklearn.svm.LinearSVC`, but does not penalize the intercept b.

    Parameters
    ----------
    penalty : {"l2"}, default="l2"
        Only the L2 penalty is supported.
    loss : {"squared_hinge", "hinge"}, default="squared_hinge"
        The loss of a margin violation.
    dual : "auto" or bool, default="auto"
        Has no effect: see `solver`.
    tol : float, default=1e-4
        The largest violation of the KKT conditions that counts as converged. It is
        scaled down if the decision values span less than 1; see `tol_`.
    C : float, default=1.0
        The penalty for a margin violation. :math:`C_i` is C times the row's sample
        weight and its class weight.
    multi_class : {"ovr"}, default="ovr"
        One class against the rest. :class:`DualSVC` fits pairs of classes.
    fit_intercept : bool, default=True
        Whether to fit b. Otherwise it is zero.
    intercept_scaling : float, default=1
        Has no effect, as the intercept is not penalized.
    class_weight : dict or "balanced", default=None
        A multiplier of C for each class. With more than two, it applies only in that
        class's own one-vs-rest problem. "balanced" gives every class the same total
        weight, sample weights included.
    verbose : bool or int, default=0
        Whether to show a progress bar, with the KKT gap and the solved classes.
    random_state : int, RandomState or None, default=None
        Shuffles the folds when ``probability=True``. Nothing else depends on it.
    max_iter : int, default=-1
        The maximum number of epochs and Newton steps per class, or -1 for no limit.
    solver : {"auto", "cd", "newton"}, default="auto"
        Dual coordinate descent, or Newton's method on w. "auto" tries the first on wide
        data, and takes the second where the data is tall or badly scaled.
    probability : bool, default=False
        Whether to calibrate `predict_proba`, on held-out folds.
    warm_start : bool, default=False
        Whether to start from the last fit's multipliers, if the number of rows and
        the classes are the same. A saved model keeps them only if this is True.
    max_time : float or None, default=None
        Seconds after which the solver stops, with a usable model and a warning.
    n_jobs : int or None, default=None
        The number of threads, which does not affect the result. None is BLAS's
        thread limit, and -1 is all cores.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels. There is a problem for each, but only one if there are two.
    coef_ : ndarray of shape (n_problems, n_features)
        The feature weights.
    intercept_ : ndarray of shape (n_problems,)
        The intercepts of the decision functions.
    dual_objective_ : ndarray of shape (n_problems,)
        The value of the dual, which at the optimum is that of the objective above.
    duality_gap_ : ndarray of shape (n_problems,)
        The primal minus the dual objective, which bounds the suboptimality of both.
    kkt_violation_ : ndarray of shape (n_problems,)
        The largest violation of the KKT conditions, checked in float64.
    kkt_curves_ : list of n_problems ndarrays of shape (n_points, 2)
        The step count and the KKT violation, at some points of each solve.
    tol_ : ndarray of shape (n_problems,)
        `tol`, scaled down where the decision values span less than 1.
    converged_ : ndarray of shape (n_problems,)
        Whether `kkt_violation_` is within `tol_`.
    fit_status_ : int
        0 if every problem converged, otherwise 1.
    n_iter_ : int
        The largest number of epochs and Newton steps that any problem took.
    solver_ : str
        The solver that ran, or "newton" if both did.
    probA_, probB_ : ndarray of shape (n_problems,)
        Platt's sigmoids, ``1 / (1 + exp(A f + B))``. Empty without `probability`.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features, if X had string column names.

    Examples
    --------
    >>> from sklearn_gd import DualLinearSVC
    >>> X, y = [[3, 3], [4, 3], [1, 1]], ["far", "far", "near"]
    >>> svc = DualLinearSVC(loss="hinge").fit(X, y)
    >>> svc.coef_.round(6), svc.intercept_.round(6), svc.converged_
    (array([[-0.5, -0.5]]), array([2.]), array([ True]))
    """

    coef_: Any
    intercept_: Array
    probA_: Array
    probB_: Array
    _proba_agrees: bool

    def __init__(
        self,
        penalty: str = "l2",
        loss: str = "squared_hinge",
        *,
        dual: str | bool = "auto",
        tol: float = 1e-4,
        C: float = 1.0,
        multi_class: str = "ovr",
        fit_intercept: bool = True,
        intercept_scaling: float = 1,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool | int = 0,
        random_state: int | np.random.RandomState | None = None,
        max_iter: int = -1,
        solver: str = "auto",
        probability: bool = False,
        warm_start: bool = False,
        max_time: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty = penalty
        self.loss = loss
        self.dual = dual
        self.tol = tol
        self.C = C
        self.multi_class = multi_class
        self.fit_intercept = fit_intercept
        self.intercept_scaling = intercept_scaling
        self.class_weight = class_weight
        self.verbose = verbose
        self.random_state = random_state
        self.max_iter = max_iter
        self.solver = solver
        self.probability = probability
        self.warm_start = warm_start
        self.max_time = max_time
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of k counts as k copies of the row.
        **params : dict
            Metadata for callbacks, such as ``X_val``, with metadata routing on.

        Returns
        -------
        self : DualLinearSVC
            The fitted estimator.
        """
        with self._manage_fit(X, y, sample_weight, params) as progress:
            X = check_rows(self, X, "linear", reset=True)
            classes, labels = encode_labels(X, y, max_classes=math.inf)
            weights = check_sample_weight(sample_weight, len(labels))
            totals = np.bincount(labels, weights)
            multipliers = compute_class_multipliers(self.class_weight, classes, totals)
            is_squared = self.loss == "squared_hinge"
            formulation = OneVsRest(
                labels, weights, multipliers, is_squared, bool(self.fit_intercept)
            )
            folds = None
            if self.probability:
                random_state = check_random_state(self.random_state)
                # Each one-vs-rest problem is calibrated as two classes.
                folds = assign_folds(labels, weights, 2, random_state)
                if len(classes) > 2:
                    shape = len(classes), len(labels)
                    folds = folds._replace(decisions=np.full(shape, np.nan))
            self._set_classes(classes)
            C = float(self.C)
            result = self._train(
                X, formulation.weights, formulation, C, progress, folds
            )
            (zero_weight_classes,) = (totals * multipliers == 0).nonzero()
            self.coef_[zero_weight_classes] = 0
            self.intercept_[zero_weight_classes] = _ZERO_WEIGHT_INTERCEPT
            if folds and folds.decisions is not None and not self._proba_agrees:
                folds.decisions[zero_weight_classes] = _ZERO_WEIGHT_INTERCEPT
                self._proba_agrees = can_agree_one_vs_rest(
                    self.probA_, self.probB_, folds.decisions, labels, weights
                )
        self._warn_if_not_converged(result, progress, stacklevel=3)
        warn_of_tie_breaks(result, classes, None, stacklevel=3)
        return self

    def decision_function(self, X: Any) -> Array:
        """Evaluate ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        scores : ndarray of shape (n_samples, n_classes)
            With two classes, of shape (n_samples,) and positive for ``classes_[1]``.
        """
        check_is_fitted(self, "coef_")
        X = validate_data(
            self,
            X,
            accept_sparse="csr",
            reset=False,
            skip_check_array=can_skip_check_array(X),
        )
        n_problems = 1 if len(self.classes_) == 2 else len(self.classes_)
        coef = require_shape("coef_", self.coef_, n_problems, X.shape[1])
        require_shape("intercept_", self.intercept_, n_problems)
        scores = safe_sparse_dot(X, coef.T, dense_output=True) + self.intercept_
        return scores.ravel() if scores.shape[1] == 1 else scores

    def predict(self, X: Any) -> Array:
        """Predict the class with the highest decision value.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The labels.
        """
        class_indices = _select_classes(self.decision_function(X))
        return self.classes_[class_indices]

    @available_if(has_probability)
    def predict_proba(self, X: Any) -> Array:
        """Estimate each class's probability: its sigmoid, normalized to sum to 1.

        The most probable class is `predict`'s, unless that would harm calibration, as
        it often does with class weights, a rare class or a very small C.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            The columns follow `classes_`.
        """
        check_is_calibrated(self)
        scores = self.decision_function(X)
        decisions = scores.reshape(len(scores), -1).T
        probabilities = normalize_sigmoids(self.probA_, self.probB_, decisions)
        if self._proba_agrees:
            probabilities = enforce_top_class(probabilities, _select_classes(scores))
        return probabilities.T

    @available_if(has_probability)
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def sparsify(self) -> Self:
        """Store `coef_` as a sparse matrix, which suits hashed features."""
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_array(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array again."""
        check_is_fitted(self, "coef_")
        self.coef_ = as_dense(self.coef_)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        if self.penalty == "l1":
            raise ValueError(
                "penalty must be 'l2'; got 'l1'. For sparse weights, use "
                "sklearn.svm.LinearSVC(penalty='l1')."
            )
        if self.multi_class == "crammer_singer":
            raise ValueError(
                "multi_class must be 'ovr'; got 'crammer_singer'. Use 'ovr', "
                "DualSVC(kernel='linear') for pairs of classes, or LinearSVC."
            )
        check_option("penalty", self.penalty, ["l2"])
        check_option("multi_class", self.multi_class, ["ovr"])
        check_option("loss", self.loss, ["squared_hinge", "hinge"])
        check_option("solver", self.solver, ["auto", *LINEAR_SOLVERS])
        check_number("C", self.C, 0)
        check_number("intercept_scaling", self.intercept_scaling, 0)
        if self.dual != "auto":
            check_flag("dual, unless 'auto',", self.dual)
        check_flag("fit_intercept", self.fit_intercept)
        check_flag("probability", self.probability)
        super()._check_parameters()


def _select_classes(scores: Array) -> Array:
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)
