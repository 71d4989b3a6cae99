"""The GDRegressor estimator."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from .._base.clock import compute_deadline
from .._base.estimator import rollback_on_error
from .._base.parallel.pool import WorkerPool
from .._base.progress import ProgressReporter, has_callbacks, track_progress
from .._base.types import Array
from . import incremental
from .data import inputs
from .data.dataset import Dataset
from .data.design import DesignMatrix, make_design
from .data.used_columns import UsedColumns, find_used_columns
from .estimator import attributes
from .estimator.base import BaseLinearRegressor
from .estimator.parameters import can_shift_targets, check_parameters, make_settings
from .fit import RegressionResult, fit_targets
from .solvers.settings import RegressionSettings


class GDRegressor(BaseLinearRegressor):
    """Linear regression by gradient methods that need no scaling and no tuning.

    Minimizes, over the coefficients ``w`` and the intercept ``b``::

        weighted mean of loss(x . w + b - y)
        + alpha * sum(penalty_factor * (l1_ratio * |w| + (1 - l1_ratio) / 2 * w^2))

    The default solver is not plain gradient descent. Where it can, it first factorizes
    the data (Cholesky or QR), and then refines the answer by conjugate gradients, which
    for least squares takes two steps. For the textbook method, give ``solver="gd"`` a
    numeric `learning_rate`.

    Where there is no penalty and many ``w`` fit equally well, it returns the one of
    minimum norm. On tall X with over 1,000 sparse or 5,000 dense features it returns
    one with the same fitted values.

    Parameters
    ----------
    alpha : float, default=0.0
        Strength of the penalty, as in ``ElasticNet``. ``Ridge(alpha=a)`` is
        ``alpha=a / n_samples`` here. The intercept is never penalized.
    l1_ratio : float, default=0.0
        The L1 fraction of the penalty: 0 is ridge and 1 is the lasso.
    penalty_factor : array-like of shape (n_features,), default=None
        Multiplies each feature's penalty; zero leaves it unpenalized. None is all ones.
    positive : bool, default=False
        Whether to forbid negative coefficients.
    loss : str, default="squared_error"
        - "squared_error": ``r^2 / 2``.
        - "huber": the same up to ``|r| = epsilon``, and linear beyond.
        - "epsilon_insensitive": ``max(0, |r| - epsilon)``.
        - "squared_epsilon_insensitive": the square of that.
        - "quantile": the pinball loss, ``max(-quantile * r, (1 - quantile) * r)``.
    epsilon : float or "auto", default="auto"
        The loss's threshold, in the units of y. "auto" is 1.35 times the scale of
        the residuals for "huber", as in ``HuberRegressor``, and otherwise 0.1. The
        model minimizes the cost above at that threshold, `epsilon_`.
    quantile : float, default=0.5
        The quantile of y that ``loss="quantile"`` predicts, strictly between 0 and 1.
    fit_intercept : bool, default=True
        Whether to fit ``b``. If False it is zero.
    solver : str, default="auto"
        - "auto": the fastest of the next seven that supports the other parameters.
        - "cg": preconditioned conjugate gradients.
        - "cd": coordinate descent on a working set, for an L1 penalty or `positive`.
        - "gd": batch gradient descent.
        - "nesterov": accelerated proximal gradient, with restart.
        - "interior-point": for "quantile" and "epsilon_insensitive". Up to 5,000
          features, or under a penalty any number on up to 2,500 rows.
        - "lbfgs": SciPy's L-BFGS-B.
        - "sgd", "adam": stochastic steps on batches of rows.
        - "normal": the closed form, solved stably. Up to 10,000 features.
        - "nelder-mead": SciPy's simplex search. Up to 100 features.
        - "anneal": SciPy's simulated annealing. Up to 1,000 features.
    learning_rate : float or "auto", default="auto"
        A number is the textbook step, taken from zero on the data as given; one that
        diverges raises an error with a stable rate, or with ``tol=None`` only warns.
        "auto" preconditions, and takes the step from the curvature.
    momentum : float, default=0.0
        The fraction of the last step that "gd" and "sgd" repeat. For "adam" it is the
        first decay rate, and 0 stands for the usual 0.9.
    batch_size : int or "auto", default="auto"
        Rows in each stochastic step. "auto" makes about 64 steps an epoch.
    schedule : {"auto", "constant", "invscaling", "adaptive"}, default="auto"
        The stochastic rate's decay: none, as ``step ** -0.25``, or by half after
        each epoch that does not lower the cost (recovering after one that does).
        "auto" is "constant" for a numeric `learning_rate`, and otherwise "adaptive".
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order.
    average : bool, default=False
        Whether to return the mean of the later stochastic steps.
    max_iter : int, default=10000
        The limit on steps or epochs. Reaching it gives a ``ConvergenceWarning``.
    tol : float, "auto" or None, default="auto"
        Stop when the preconditioned gradient, which estimates how far the
        predictions are from the optimal ones, is at most ``tol`` times the standard
        deviation of y (for "sgd" and "adam", of the residuals), or is down to rounding
        error. For "interior-point" it bounds the duality gap, relative to the cost.
        "auto" is 1e-10, or 1e-2 for "sgd" and "adam". None takes exactly ``max_iter``
        steps ("normal" has only one), and warns only of a rate that diverges.
    max_time : float or None, default=None
        Seconds after which to take no further step, with a warning.
    early_stopping : bool, default=False
        Whether to monitor the loss on held-out rows, and return the best step.
    validation_fraction : float, default=0.1
        The fraction of rows to hold out, unless `fit` is given ``X_val`` and ``y_val``.
    n_iter_no_change : int, default=5
        How many steps without a better validation loss end the fit.
    warm_start : bool, default=False
        Whether `fit` starts from the last model, if it has the same shape.
    store_path : bool, default=False
        Whether to keep the model after each step.
    verbose : bool or int, default=False
        Whether to show a progress bar, with the loss and the distance from the optimum.
    n_jobs : int or None, default=None
        Threads for the passes over X. None takes as many as BLAS is allowed, and
        -1 all cores.
    random_state : int, RandomState or None, default=None
        Seeds the shuffling, the validation split and "anneal".

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients ``w``.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept ``b``.
    epsilon_ : float or ndarray of shape (n_targets,)
        Huber's threshold. Only with ``loss="huber"``.
    solver_ : str
        The solver that ran.
    n_iter_ : int
        The number of steps or epochs, ``n_steps``; with several targets, the largest.
    converged_ : bool
        Whether the fit met ``tol``; with ``tol=None``, the default ``tol``.
    loss_curve_ : ndarray of shape (n_steps,)
        The cost, penalty included, after each step, summed over the targets.
    distance_curve_ : ndarray of shape (n_steps,)
        The quantity that `tol` bounds, after each step, for the worst target.
        Not after a stochastic `partial_fit`.
    validation_loss_curve_ : ndarray of shape (n_steps,)
        The held-out loss after each step. Only with ``early_stopping=True``.
    best_iter_ : int or ndarray of shape (n_targets,)
        The step, counted from 1, that was kept. Only with ``early_stopping=True``.
    coef_path_, intercept_path_ : ndarray
        `coef_` and `intercept_` after each step, along a first axis of length
        ``n_iter_``. Only with ``store_path=True``.
    initial_coef_, initial_intercept_ : ndarray or float
        The model before the first step. Only with ``store_path=True``.
    n_features_in_ : int
        The number of features seen in ``fit``.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_gd import GDRegressor
    >>> iris = load_iris().data[50:]
    >>> sepal_length, petal_length = iris[:, :1], iris[:, 2]
    >>> model = GDRegressor().fit(sepal_length, petal_length)
    >>> print(f"{model.intercept_:.4f} + {model.coef_[0]:.4f} x, by {model.solver_}")
    -1.5557 + 1.0319 x, by cg

    A thousand textbook steps are still far from that line:

    >>> model = GDRegressor(solver="gd", learning_rate=0.01, max_iter=1000, tol=None)
    >>> model = model.fit(sepal_length, petal_length)
    >>> print(f"{model.intercept_:.4f} + {model.coef_[0]:.4f} x", model.converged_)
    -0.0491 + 0.7939 x False
    """

    __metadata_request__fit: ClassVar = dict.fromkeys(
        ["X_val", "y_val", "sample_weight_val"], True
    )

    converged_: bool
    loss_curve_: Array

    def __init__(
        self,
        alpha: float = 0.0,
        *,
        l1_ratio: float = 0.0,
        penalty_factor: Any = None,
        positive: bool = False,
        loss: str = "squared_error",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        fit_intercept: bool = True,
        solver: str = "auto",
        learning_rate: float | str = "auto",
        momentum: float = 0.0,
        batch_size: int | str = "auto",
        schedule: str = "auto",
        shuffle: bool = True,
        average: bool = False,
        max_iter: int = 10_000,
        tol: float | str | None = "auto",
        max_time: float | None = None,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        store_path: bool = False,
        verbose: bool | int = False,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.batch_size = batch_size
        self.schedule = schedule
        self.shuffle = shuffle
        self.average = average
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.store_path = store_path
        self.verbose = verbose
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            The features, in any units.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights. A weight of k counts as k copies of the row.
        X_val, y_val, sample_weight_val : default=None
            The same for the held-out rows of ``early_stopping=True``, or of a callback.

        Returns
        -------
        self : GDRegressor
            The fitted estimator.
        """
        check_parameters(self)
        if (X_val is None) != (y_val is None):
            given, missing = ("y_val", "X_val") if X_val is None else ("X_val", "y_val")
            raise ValueError(
                f"X_val and y_val must be given together; got {given} with "
                f"{missing}=None."
            )
        if X_val is not None and not (self.early_stopping or has_callbacks(self)):
            raise ValueError(
                "X_val and y_val require early_stopping=True or a callback; got "
                "early_stopping=False."
            )
        deadline = compute_deadline(self.max_time)
        validation_metadata = {
            "X_val": X_val,
            "y_val": y_val,
            "sample_weight_val": sample_weight_val,
        }
        with (
            rollback_on_error(self),
            track_progress(
                self, X, y, {}, sample_weight=sample_weight, **validation_metadata
            ) as progress,
            WorkerPool(self.n_jobs) as workers,
        ):
            source, is_1d_target = inputs.make_source(
                self, X, y, sample_weight, workers, reset=True
            )
            rng = check_random_state(self.random_state)
            validation_source = None
            if self.early_stopping and X_val is not None:
                validation_source, _ = inputs.make_source(
                    self, X_val, y_val, sample_weight_val, workers, reset=False
                )
            elif self.early_stopping:
                source, validation_source = source.split_validation(
                    self.validation_fraction, rng.randint(2**31 - 1)
                )
            data = make_design(
                source, bool(self.fit_intercept), shifts_targets=can_shift_targets(self)
            )
            starts = self._get_initial_models(data) if self.warm_start else None
            used_columns = find_used_columns(data)
            if starts is not None and self.learning_rate != "auto":
                # With a numeric rate, the penalty also updates an empty column's
                # coefficient.
                used_columns = UsedColumns(data.n_features)
            validation = None
            if validation_source is not None:
                validation = make_design(
                    validation_source, data.has_intercept, data.shift
                )
                validation.compute_moments()  # Raises ValueError on NaN.
            data = used_columns.select_data(data)
            validation = validation and used_columns.select_data(validation, data.shift)
            starts = (
                None
                if starts is None
                else used_columns.select_columns(starts, offset=1)
            )
            settings = make_settings(
                self, data.source, rng, deadline, used_columns=used_columns
            )
            results = self._solve_and_store(
                settings, data, used_columns, is_1d_target, progress, validation, starts
            )
            self._memory = incremental.build_state_after_fit(
                data, results, used_columns
            )
        _warn_not_converged(
            attributes.build_convergence_message(self, results, settings.stopping.tol)
        )
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from one more chunk of rows.

        With squared error, up to 4,000 features and no stochastic option, the result is
        the model that `fit` would give on all the chunks so far. Otherwise the chunk
        gets one epoch of stochastic steps, as it does after a `fit` on over about 1,000
        features or on wide data with an L1 penalty. Parameters are as in `fit`.

        Returns
        -------
        self : GDRegressor
            The fitted estimator.
        """
        check_parameters(self)
        if self.early_stopping:
            raise ValueError(
                "early_stopping must be False in partial_fit, which has no validation "
                "rows; got True."
            )
        state = getattr(self, "_memory", None)
        if state and state["has_intercept"] != self.fit_intercept:
            raise ValueError(
                "fit_intercept cannot change between calls to partial_fit: expected "
                f"{state['has_intercept']}, got {self.fit_intercept}."
            )
        deadline = compute_deadline(self.max_time)
        with (
            rollback_on_error(self),
            track_progress(self, X, y, {}, sample_weight=sample_weight) as progress,
            WorkerPool(self.n_jobs) as workers,
        ):
            source, is_1d_target = inputs.make_source(
                self, X, y, sample_weight, workers, reset=not state
            )
            if state and sample_weight is not None and not source.summarize().n_rows:
                return self  # A chunk with no weight has nothing to add.
            shift = state and state["shift"]
            data = make_design(
                source, bool(self.fit_intercept), shift, can_shift_targets(self)
            )
            state = state or incremental.initialize_state(data)
            rng = self._make_chunk_rng(state)
            settings = make_settings(self, source, rng, deadline)
            if incremental.can_update_exactly(state, settings):
                self._memory, merged_data = incremental.merge_chunk(state, data)
                used_columns = UsedColumns(data.n_features)
                results = self._solve_and_store(
                    settings, merged_data, used_columns, is_1d_target, progress
                )
                tol = settings.stopping.tol
                message = attributes.build_convergence_message(self, results, tol)
            else:
                settings = make_settings(
                    self, source, rng, deadline, is_incremental=True
                )
                message = self._run_epoch(settings, data, is_1d_target, progress, state)
            _warn_not_converged(message)
        return self

    @property
    def penalty(self) -> str | None:
        """The penalty's name in ``SGDRegressor``, which ``SelectFromModel`` reads."""
        if not self.alpha:
            return None
        return {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, "elasticnet")

    def _migrate(self, saved_format: int) -> None:
        if saved_format < 3:
            self.penalty_factor, self.quantile = None, 0.5

    def _make_chunk_rng(
        self, state: incremental.IncrementalState
    ) -> np.random.RandomState:
        """Return a generator that shuffles each chunk differently for a fixed seed."""
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        return np.random.RandomState((seed + state["n_rows"]) % 2**32)

    def _get_initial_models(self, data: Dataset) -> Array | None:
        """Return the fitted [intercept, coefficients], if they match `data`."""
        if not hasattr(self, "coef_"):
            return None
        intercepts = np.atleast_1d(self.intercept_) * data.has_intercept
        models = np.column_stack([intercepts, np.atleast_2d(self.coef_)])
        return models if models.shape == (data.n_targets, 1 + data.n_features) else None

    def _solve_and_store(
        self,
        settings: RegressionSettings,
        data: Dataset,
        used_columns: UsedColumns,
        is_1d_target: bool,
        progress: ProgressReporter | None,
        validation: Dataset | None = None,
        starts: Array | None = None,
    ) -> list[RegressionResult]:
        on_step, stopping = None, settings.stopping
        if progress:
            on_step = attributes.make_progress_callback(
                progress, data, stopping, is_1d_target, used_columns
            )
        results = fit_targets(
            data, settings, starts=starts, validation=validation, on_step=on_step
        )
        self._store_attributes(
            settings,
            attributes.build_fit_attributes(self, results, is_1d_target, used_columns),
        )
        # A fit can converge at its resolution, above `tol`.
        if progress and self.converged_:
            progress.complete_bar()
        return results

    def _run_epoch(
        self,
        settings: RegressionSettings,
        data: DesignMatrix,
        is_1d_target: bool,
        progress: ProgressReporter | None,
        state: incremental.IncrementalState,
    ) -> str | None:
        """Run one stochastic epoch and store the result. Return any warning message."""
        if progress:
            progress.begin_fit("step", 0)
        costs: Any = self.loss_curve_ if "learners" in state else []
        self._memory, epoch_results = incremental.run_chunk_epoch(
            state, data, settings, self._get_initial_models(data)
        )
        self._store_attributes(
            settings,
            attributes.build_epoch_attributes(self, epoch_results, costs, is_1d_target),
        )
        if progress:
            progress.report_status(
                1, f"loss {self.loss_curve_[-1]:.6g}", ends_task=False
            )
        return next(
            (
                result.divergence_message
                for result in epoch_results
                if result.divergence_message
            ),
            None,
        )

    def _store_attributes(
        self, settings: RegressionSettings, fitted_attributes: dict[str, Any]
    ) -> None:
        for name in attributes.OPTIONAL_ATTRIBUTES:
            self.__dict__.pop(name, None)
        self.__dict__.update({"solver_": settings.solver} | fitted_attributes)


def _warn_not_converged(message: str | None) -> None:
    if message:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
