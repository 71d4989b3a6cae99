"""The base class of the SVM searches: the grid, the best candidate and the refit."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import config_context
from sklearn.base import is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from ..._base.estimator import Estimator, rollback_on_error
from ..._base.model_selection.fold_errors import (
    FoldErrors,
    check_error_score,
    unwrap_aborted,
)
from ..._base.model_selection.scoring import call_scorer
from ..._base.progress import track_progress
from ..._base.types import Array
from ..._base.validation import (
    check_flag,
    check_number,
    check_sample_weight,
    check_verbose,
)
from ..estimator.gpu_arrays import accept_gpu_arrays
from ..estimator.validation import check_rows, replace_zero_weight_rows
from ..training.kernel_factory import has_gamma, resolve_gamma
from .cv_results import get_metric_names, tabulate_fits
from .path import PathFitter, SplitRows
from .scheduling import evaluate_grid
from .scoring import SINGLE_METRIC, FoldScorer, MetricScores, build_scorers
from .tasks import ClassificationTask, RegressionTask

# The limits of the default grid, as multiples of gamma="scale". Its 7 values are then
# a factor of 4 apart, with "scale" in the middle.
_GAMMA_RANGE = 1 / 64, 64.0
_FEATURE_ATTRIBUTES = "n_features_in_", "feature_names_in_"


def require_refit(search: Any) -> bool:
    if not search.refit:
        raise AttributeError(
            f"This {type(search).__name__} has refit={search.refit!r}, and so no "
            "best_estimator_. Set refit=True, or fit a model with best_params_."
        )
    return True


class BaseSVMSearch(Estimator):
    """A subclass sets `_estimator_class` and implements `_build_axes`."""

    __metadata_request__fit: ClassVar = {"groups": True}
    _estimator_class: ClassVar[Any]
    gammas: Any
    cv: Any
    scoring: Any
    refit: bool | str | Callable[..., int]
    return_train_score: bool
    error_score: float | str = np.nan  # For a model that was saved without it.
    kernel: str | Callable[..., Any]
    verbose: bool | int
    device: str
    Cs_: Array
    gammas_: Array

    @accept_gpu_arrays
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        **params: Any,
    ) -> Self:
        """Search the grid, then fit the best model to all the rows.

        The weights apply to both fitting and scoring; `groups` goes to the splitter.
        """
        build_estimator = self._build_estimator_factory()
        model = build_estimator()
        self._check_parameters(model)
        with (
            rollback_on_error(self),
            track_progress(self, X, y, params, sample_weight=sample_weight) as progress,
        ):
            fitted_names = [name for name in vars(self) if name.endswith("_")]
            for name in fitted_names:
                delattr(self, name)
            fold_scorer = self._build_fold_scorer(model, X, y, sample_weight)
            splits, grid = (
                self._build_splits(fold_scorer, groups),
                self._build_grid(fold_scorer),
            )
            fitter = PathFitter(
                build_estimator,
                fold_scorer,
                grid["C"],
                self.return_train_score,
                self.error_score,
            )
            with unwrap_aborted():
                fits, errors = evaluate_grid(fitter, grid, splits, progress)
            self.cv_results_ = tabulate_fits(grid, fits, errors.error_score)
            metric = self._store_best_candidate(errors, len(splits))
            if self.refit:
                model.set_params(**self.best_params_)
                model.fit(X, fold_scorer.task.y, sample_weight)
                self.best_estimator_, self.n_iter_ = model, model.n_iter_
                self.gamma_ = model.gamma_
        if metric is not None:
            self._warn_if_best_on_edge(grid, self.cv_results_[f"rank_test_{metric}"])
        return self

    @available_if(require_refit)
    @accept_gpu_arrays
    def predict(self, X: Any) -> Array:
        """Predict with the best model."""
        return self._get_best_estimator().predict(X)

    @available_if(require_refit)
    @accept_gpu_arrays
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Return the best model's score, by the metric that chose it.

        With several metrics and a callable `refit`, return a dict of them all.
        """
        model, scores = self._get_best_estimator(), MetricScores()
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        # The weights are meant for the scorer, whether or not it has requested them.
        with config_context(enable_metadata_routing=False):
            for name, scorer in build_scorers(model, self.scoring).items():
                scores |= call_scorer(name, scorer, model, X, y, **weights)
        metric = self._get_refit_metric(list(scores))
        return scores if metric is None else scores[metric]

    @property
    def coef_(self) -> Any:
        """The best model's feature weights, for the linear kernel."""
        return self._get_best_estimator().coef_

    @property
    def intercept_(self) -> Array:
        """The best model's intercepts."""
        return self._get_best_estimator().intercept_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        build_estimator = self._build_estimator_factory()
        tags.input_tags = get_tags(build_estimator()).input_tags
        return tags

    def _build_axes(self, y: Array, weights: Array) -> dict[str, Array]:
        """Return the values of C, and then of any other parameter except gamma."""
        raise NotImplementedError

    def _migrate(self, saved_format: int) -> None:
        if saved_format < 3:
            self.refit, self.return_train_score = True, False

    def _build_estimator_factory(self) -> Callable[..., Any]:
        """Return the estimator's constructor, bound to this search's parameters."""
        names, parameters = vars(self._estimator_class()), self.get_params(deep=False)
        shared = {name: parameters[name] for name in names if name in parameters}
        return functools.partial(self._estimator_class, **shared | {"verbose": False})

    def _check_parameters(self, model: Any) -> None:
        model._check_parameters()
        check_verbose(self.verbose)
        check_error_score(self.error_score)
        check_flag("return_train_score", self.return_train_score)
        if not (isinstance(self.refit, str) or callable(self.refit)):
            check_flag("refit, unless a metric's name or a callable,", self.refit)
        metrics = list(build_scorers(model, self.scoring))
        # A callable's metric names are known only from its result.
        if not callable(self.scoring):
            self._get_refit_metric(metrics)

    def _build_fold_scorer(
        self, model: Any, X: Any, y: Any, sample_weight: Any
    ) -> FoldScorer:
        rows = check_rows(self, X, self.kernel, reset=True)
        task = (ClassificationTask if is_classifier(self) else RegressionTask)(rows, y)
        if isinstance(task, ClassificationTask):
            self.classes_ = task.classes
        weights = check_sample_weight(sample_weight, len(task.y))
        return FoldScorer(
            self.scoring,
            build_scorers(model, self.scoring),
            task,
            X=X if hasattr(X, "columns") else rows,
            y=y if hasattr(y, "iloc") and y.ndim == 1 else task.y,
            weights=weights,
            is_weighted=sample_weight is not None,
            checked_X=replace_zero_weight_rows(rows, weights, self.kernel),
            feature_attributes={
                name: value
                for name, value in vars(self).items()
                if name in _FEATURE_ATTRIBUTES
            },
        )

    def _build_splits(self, fold_scorer: FoldScorer, groups: Any) -> list[SplitRows]:
        task, all_rows = fold_scorer.task, np.arange(len(fold_scorer.weights))
        splitter = check_cv(self.cv, task.y, classifier=is_classifier(self))
        splits = [
            (all_rows[train_rows], all_rows[validation_rows])
            for train_rows, validation_rows in splitter.split(
                fold_scorer.X, task.y, groups
            )
        ]
        if not splits:
            raise ValueError(
                f"cv must yield at least one split; got 0 from {self.cv!r}."
            )
        for fold_index, (train_rows, validation_rows) in enumerate(splits):
            task.check_train_rows(train_rows, fold_scorer.weights, fold_index)
            if not fold_scorer.weights[validation_rows].any():
                raise ValueError(
                    f"Fold {fold_index} of cv has {len(validation_rows)} validation "
                    "rows and none of positive weight; expected at least one with "
                    "sample_weight > 0."
                )
        return splits

    def _build_grid(self, fold_scorer: FoldScorer) -> dict[str, Array]:
        grid = self._build_axes(fold_scorer.task.y, fold_scorer.weights)
        if has_gamma(self.kernel):
            scale = resolve_gamma("scale", fold_scorer.checked_X, fold_scorer.weights)
            grid["gamma"] = build_axis("gammas", self.gammas, _GAMMA_RANGE, scale)
        self.gammas_ = np.zeros(1)
        self.__dict__ |= {f"{name}s_": values for name, values in grid.items()}
        return grid

    def _get_refit_metric(self, metrics: list[str]) -> str | None:
        """Return the metric that ranks the candidates, or None if none does."""
        if metrics == [SINGLE_METRIC]:
            return SINGLE_METRIC
        if callable(self.refit) or not self.refit:
            return None
        if self.refit not in metrics:
            raise ValueError(
                f"With several metrics, refit must be one of {metrics}, a callable "
                f"or False; got {self.refit!r}."
            )
        return str(self.refit)

    def _store_best_candidate(self, errors: FoldErrors, n_splits: int) -> str | None:
        """Store the best candidate. Return the metric that selected it, if any."""
        results, metrics = self.cv_results_, get_metric_names(self.cv_results_)
        metric = self._get_refit_metric(metrics) if metrics else None
        n_candidates = len(results["params"])
        scores = [
            [results[f"split{k}_test_{name}"] for k in range(n_splits)]
            for name in metrics
            if metric in (name, None)
        ]
        scores = scores or [[np.full(n_candidates, np.nan)] * n_splits]
        errors.report_failures(np.hstack(scores).T, n_candidates, stacklevel=5)
        if callable(self.refit):
            best_index, metric = self.refit(results), None
            check_number(
                "The result of refit",
                best_index,
                0,
                n_candidates,
                brackets="[)",
                integer=True,
            )
        elif metric is None:
            return None
        else:
            best_index = results[f"rank_test_{metric}"].argmin()
            self.best_score_ = float(results[f"mean_test_{metric}"][best_index])
        self.best_index_, self.best_params_ = (
            int(best_index),
            results["params"][best_index],
        )
        self.gamma_ = 0.0
        self.__dict__ |= {
            f"{name}_": value for name, value in self.best_params_.items()
        }
        return metric

    def _get_best_estimator(self) -> Any:
        require_refit(self)
        check_is_fitted(self, "best_estimator_")
        # `device` may have been changed since the fit.
        self.best_estimator_.device = self.device
        return self.best_estimator_

    def _warn_if_best_on_edge(self, grid: dict[str, Array], ranks: Array) -> None:
        """Warn for each axis on which no interior value has the best rank."""
        for name, values in grid.items():
            best_values = self.cv_results_[f"param_{name}"][ranks == 1]
            is_on_edge = np.isin(best_values, [values.min(), values.max()]).all()
            # Scores change little with epsilon, so a narrow grid is sufficient.
            if is_on_edge and len(values) > 1 and name != "epsilon":
                warnings.warn(
                    f"The best {name}, {self.best_params_[name]:.3g}, is on the edge "
                    f"of the grid, so a better one may lie outside "
                    f"[{values.min():.3g}, {values.max():.3g}]. Pass wider {name}s.",
                    UserWarning,
                    stacklevel=4,
                )


def build_axis(
    name: str,
    values: Any,
    limits: tuple[float, float],
    scale: float = 1.0,
    brackets: str = "()",
) -> Array:
    """Return the array `values`, or that number of values from `scale * limits`.

    Generated values are evenly spaced in the logarithm; a single one is the midpoint.
    `brackets` is passed to `check_number`, and determines whether zero is allowed.
    """
    if np.ndim(values) == 0:
        check_number(f"{name}, unless an array,", values, 0, integer=True)
        fractions = np.linspace(0, 1, values) if values > 1 else np.array([0.5])
        return scale * 10 ** np.interp(fractions, [0, 1], np.log10(limits))
    if np.ndim(values) > 1 or not len(values):
        raise ValueError(f"{name} must be a list of positive numbers; got {values!r}.")
    for value in values:
        check_number(f"Each of the {name}", value, 0, brackets=brackets)
    return np.array(values, float)
