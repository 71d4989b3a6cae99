"""The GDRegressorCV estimator, which selects its penalty by cross-validation."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.metrics import check_scoring
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from .._base.estimator import rollback_on_error
from .._base.model_selection.cv_results import build_cv_results
from .._base.model_selection.fold_errors import (
    FoldErrors,
    SearchAborted,
    check_error_score,
    unwrap_aborted,
)
from .._base.model_selection.scoring import call_scorer, take_rows_keeping_type
from .._base.parallel.pool import WorkerPool
from .._base.progress import track_progress
from .._base.types import Array
from .._base.validation import check_verbose
from .alpha_grid import check_alphas, make_grid
from .cross_validation import PathScores, cross_validate, prepare_folds
from .data import inputs
from .data.design import DesignMatrix, make_design
from .data.folds import WeightedFolds
from .data.used_columns import UsedColumns, find_used_columns
from .data.validation import is_dask
from .estimator import attributes
from .estimator.base import BaseLinearRegressor
from .estimator.parameters import can_shift_targets, check_parameters
from .fit import fit_targets
from .regressor import GDRegressor
from .regularization import PATH_PARAMETERS, make_path_settings, warn_path_not_converged

_MULTIMETRIC_MESSAGE = (
    "scoring must be one scorer; got {!r}. For several metrics, use GridSearchCV."
)


class GDRegressorCV(BaseLinearRegressor):
    """`GDRegressor` with alpha and l1_ratio chosen by cross-validation.

    It replaces ``RidgeCV``, ``LassoCV`` and ``ElasticNetCV``, for any loss. Each fold
    computes a :func:`regularization_path`. For squared error on tall data, the number
    of passes over X is small and independent of the grid, so X may be a memory map or
    a Dask collection.

    Parameters
    ----------
    alphas : int or array-like, default=100
        The values to try, or their number on a logarithmic grid. With an L1 term, the
        grid runs from the smallest alpha that makes every coefficient zero to a
        thousandth of that, as in ``LassoCV``, or further for unscaled features.
    l1_ratio : float or array-like, default=0.0
        The L1 fraction of the penalty, or a list to try: 0 is ridge, 1 is the lasso.
    cv : int, splitter or iterable, default=5
        As in ``GridSearchCV``; an integer asks for consecutive folds.
    scoring : str or callable, default=None
        One scorer, for the search and for `score`. It is given a fitted `GDRegressor`.
        None searches by minus the held-out loss, which is much faster: the mean squared
        error, or the mean of another `loss`, or for Huber's automatic threshold the
        mean absolute error.
    error_score : "raise" or float, default=np.nan
        The score of a fit or a scorer that raises an exception in a fold, as in
        ``GridSearchCV``. The warning names the fold. "raise" lets the exception
        through. If every mean score is NaN, there is a ``ValueError``.
    verbose : bool or int, default=False
        Whether to show a progress bar, with the number of fits that are done.
    n_jobs : int or None, default=None
        Threads for the folds and for the passes over X. None takes as many as BLAS is
        allowed, and -1 all cores.
    penalty_factor, positive, loss, epsilon, quantile, fit_intercept, max_iter, tol
        As in :class:`GDRegressor`.

    Attributes
    ----------
    alpha_, l1_ratio_ : float
        The best values, shared by all targets. Among equal scores, the first in
        `cv_results_` is selected.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The coefficients of the model with those values, fitted to all the rows.
    intercept_ : float or ndarray of shape (n_targets,)
        Its intercept.
    alphas_ : ndarray of shape (n_alphas,) or (n_l1_ratios, n_alphas)
        The grid, from the largest down. It has rows if `l1_ratio` is a list.
    cv_results_ : dict of ndarrays
        Laid out as ``GridSearchCV``'s, in the order of ``alphas_.ravel()``.
    best_params_ : dict
        `alpha_` and `l1_ratio_`, under the names of `GDRegressor`'s parameters.
    best_score_ : float
        Their mean score over the folds.
    best_index_ : int
        Their index in `cv_results_`.
    n_iter_ : int
        The number of steps of the final fit.
    converged_ : bool
        Whether that fit and all those of the search met `tol`.
    n_features_in_, feature_names_in_
        As in :class:`GDRegressor`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import GDRegressorCV
    >>> model = GDRegressorCV(l1_ratio=1).fit(*load_diabetes(return_X_y=True))
    >>> round(model.alpha_, 5), int((model.coef_ != 0).sum())
    (0.00375, 9)
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    error_score: float | str = np.nan  # For a model that was saved without it.

    def __init__(
        self,
        alphas: Any = 100,
        *,
        l1_ratio: Any = 0.0,
        cv: Any = 5,
        scoring: Any = None,
        error_score: float | str = np.nan,
        penalty_factor: Any = None,
        positive: bool = False,
        loss: str = "squared_error",
        epsilon: float | str = "auto",
        quantile: float = 0.5,
        fit_intercept: bool = True,
        max_iter: int = 10_000,
        tol: float | str = "auto",
        verbose: bool | int = False,
        n_jobs: int | None = None,
    ) -> None:
        self.alphas = alphas
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.scoring = scoring
        self.error_score = error_score
        self.penalty_factor = penalty_factor
        self.positive = positive
        self.loss = loss
        self.epsilon = epsilon
        self.quantile = quantile
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.n_jobs = n_jobs

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Search the grid, then fit the best model to all the rows.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            The features.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Non-negative weights, for fitting and for a scorer that takes them.
        groups : array-like of shape (n_samples,), default=None
            For the splitter.
        **params : dict
            Metadata for callbacks.

        Returns
        -------
        self : GDRegressorCV
            The fitted estimator.
        """
        templates = self._build_templates()
        with (
            rollback_on_error(self),
            track_progress(self, X, y, params, sample_weight=sample_weight) as progress,
            WorkerPool(self.n_jobs) as workers,
        ):
            source, is_1d_target = inputs.make_source(
                self, X, y, sample_weight, workers, reset=True
            )
            data = make_design(
                source, bool(self.fit_intercept), shifts_targets=can_shift_targets(self)
            )
            used_columns, errors = find_used_columns(data), FoldErrors(self.error_score)
            data = used_columns.select_data(data)
            folds = _make_folds(self.cv, data, X, groups, is_1d_target)
            for model in templates:
                model.n_features_in_ = self.n_features_in_
            settings = [
                make_path_settings(model, data.source, used_columns)
                for model in templates
            ]
            data = prepare_folds(folds, settings)
            grids = np.array(
                [
                    make_grid(self.alphas, data, path_setting)
                    for path_setting in settings
                ]
            )
            scorers = None
            if self.scoring is not None:
                user_inputs = X, y, sample_weight
                score_path = partial(
                    self._score_path, user_inputs, is_1d_target, used_columns, errors
                )
                scorers = [
                    partial(score_path, model.l1_ratio, grid)
                    for model, grid in zip(templates, grids, strict=True)
                ]
            path_scores, shared_preconditioner = cross_validate(
                folds, settings, grids, scorers, errors, workers, progress
            )
            errors.report_failures(
                path_scores.scores.reshape(grids.size, -1), len(grids)
            )
            self._store_search_results(grids, path_scores)

            best_settings = settings[self.best_index_ // grids.shape[1]].scale_strength(
                self.alpha_
            )
            results = fit_targets(
                data, best_settings, preconditioner=shared_preconditioner
            )
            fitted = attributes.build_fit_attributes(
                templates[0], results, is_1d_target, used_columns
            )
            self.coef_, self.intercept_ = fitted["coef_"], fitted["intercept_"]
            converged = np.append(path_scores.converged, fitted["converged_"])
            self.n_iter_, self.converged_ = fitted["n_iter_"], bool(converged.all())
        warn_path_not_converged("GDRegressorCV", converged, self.tol)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score by `scoring`, or by default R^2. Parameters are as in `fit`.

        Returns
        -------
        score : float
            Higher is better.
        """
        if self.scoring is None:
            return super().score(X, y, sample_weight)
        check_is_fitted(self, "coef_")
        model = self._make_regressor(self.alpha_, self.l1_ratio_)
        names = "coef_", "intercept_", "n_features_in_", "feature_names_in_"
        model.__dict__ |= {
            name: value for name, value in vars(self).items() if name in names
        }
        with unwrap_aborted():
            return self._call_scorer(model, X, y, sample_weight)

    @property
    def penalty(self) -> str | None:
        """The penalty's name in ``SGDRegressor``, which ``SelectFromModel`` reads."""
        l1_ratio = getattr(self, "l1_ratio_", self.l1_ratio)
        if np.ndim(l1_ratio):
            return "elasticnet"
        return GDRegressor(1.0, l1_ratio=l1_ratio).penalty

    def _build_templates(self) -> list[GDRegressor]:
        """Check the parameters, and return a model for each l1_ratio."""
        check_alphas(self.alphas)
        check_verbose(self.verbose)
        check_error_score(self.error_score)
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(_MULTIMETRIC_MESSAGE.format(self.scoring))
        if self.scoring is not None:
            check_scoring(GDRegressor(), self.scoring)
        l1_ratios = list(self.l1_ratio) if np.ndim(self.l1_ratio) else [self.l1_ratio]
        if not l1_ratios:
            raise ValueError(
                f"l1_ratio must hold at least one number; got {self.l1_ratio!r}."
            )
        models = [self._make_regressor(1.0, l1_ratio) for l1_ratio in l1_ratios]
        for model in models:
            check_parameters(model)
        return models

    def _make_regressor(self, alpha: float, l1_ratio: float) -> GDRegressor:
        parameters = {name: getattr(self, name) for name in PATH_PARAMETERS}
        parameters["l1_ratio"] = l1_ratio
        return GDRegressor(alpha, **parameters)

    def _score_path(
        self,
        user_inputs: tuple[Any, Any, Any],
        is_1d_target: bool,
        used_columns: UsedColumns,
        errors: FoldErrors,
        l1_ratio: float,
        alphas: Array,
        fold_index: int,
        validation: DesignMatrix,
        models: Array,
    ) -> Array:
        """Score one fold's models. `user_inputs` is the caller's (X, y, weights)."""
        all_X, all_y, all_weights = user_inputs
        X, y, weights, _ = validation.gather_rows()
        X, scores = (
            used_columns.expand_matrix(X),
            np.full(len(alphas), errors.error_score),
        )
        y, copied_attributes = y[:, 0] if is_1d_target else y, ["n_features_in_"]
        # A named scorer only calls predict, which is faster on an array than on a
        # frame.
        if callable(self.scoring) and hasattr(all_X, "columns") and not is_dask(all_X):
            rows = np.flatnonzero(validation.source.get_labels().get_weights())
            X, y = (
                take_rows_keeping_type(all_X, rows),
                take_rows_keeping_type(all_y, rows),
            )
            copied_attributes.append("feature_names_in_")
        for index, alpha in enumerate(alphas.tolist()):
            values = used_columns.expand_columns(models[index], offset=1)
            model = self._make_regressor(alpha, l1_ratio)
            model.__dict__ |= {
                name: value
                for name, value in vars(self).items()
                if name in copied_attributes
            }
            model.__dict__ |= attributes.build_model_attributes(values, is_1d_target)
            scorer_weights = None if all_weights is None else weights
            with errors.catch_failure(fold_index, "scoring"):
                scores[index] = self._call_scorer(model, X, y, scorer_weights)
        return scores

    def _call_scorer(self, model: GDRegressor, X: Any, y: Any, weights: Any) -> float:
        scorer = check_scoring(model, self.scoring)
        scorer_options = {} if weights is None else {"sample_weight": weights}
        # The scorer receives the weights whether or not it has requested them.
        with config_context(enable_metadata_routing=False):
            score, *other_scores = call_scorer(
                "score", scorer, model, X, y, **scorer_options
            ).values()
        if other_scores:
            raise SearchAborted(ValueError(_MULTIMETRIC_MESSAGE.format(self.scoring)))
        return score

    def _store_search_results(self, grids: Array, path_scores: PathScores) -> None:
        l1_ratios = np.repeat(np.asarray(self.l1_ratio, float), grids.shape[1])
        self.cv_results_ = results = _build_cv_results(
            grids.ravel(), l1_ratios, path_scores
        )
        self.alphas_ = grids if np.ndim(self.l1_ratio) else grids[0]
        self.best_index_ = best_index = int(results["rank_test_score"].argmin())
        self.best_params_ = results["params"][best_index]
        self.best_score_ = float(results["mean_test_score"][best_index])
        self.alpha_, self.l1_ratio_ = self.best_params_.values()


def _make_folds(
    cv: Any, data: DesignMatrix, X: Any, groups: Any, is_1d_target: bool
) -> WeightedFolds:
    labels = data.source.get_labels()
    y = labels.y[:, 0] if is_1d_target else labels.y
    groups = np.asarray(groups) if is_dask(groups) else groups
    # A splitter may read X's index, but most need only its length.
    rows = X if hasattr(X, "shape") and not is_dask(X) else labels.X
    return WeightedFolds(data, list(check_cv(cv).split(rows, y, groups)))


def _build_cv_results(
    alphas: Array, l1_ratios: Array, path_scores: PathScores
) -> dict[str, Any]:
    scores, fit_times, score_times = np.reshape(path_scores[:3], (3, len(alphas), -1))
    pairs = zip(alphas.tolist(), l1_ratios.tolist(), strict=True)
    params = [{"alpha": alpha, "l1_ratio": l1_ratio} for alpha, l1_ratio in pairs]
    times = {"fit_time": fit_times, "score_time": score_times}
    return build_cv_results(params, times, {"test_score": scores})
