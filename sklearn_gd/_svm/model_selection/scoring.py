"""Score the fits of a search's fold, by one metric or by several."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from sklearn.metrics import check_scoring

from ..._base.model_selection.fold_errors import FoldErrors
from ..._base.model_selection.scoring import call_scorer, take_rows_keeping_type
from ..._base.types import Array
from ..estimator.attributes import build_fitted_attributes, compute_fit_decisions
from ..kernels.kernel_set import KernelSet
from ..problem.formulations import Formulation
from ..training.kernel_factory import KernelParameters
from ..training.result import FitResult
from .tasks import SearchTask

# A fit's score by the name of each metric.
MetricScores: TypeAlias = dict[str, float]
# The name in `cv_results_` of a search's only metric, as in GridSearchCV.
SINGLE_METRIC = "score"
# A thread holds at most this many decision values at once, which is 32 MB.
MAX_SCORED_DECISIONS = 2**22


class PathState(NamedTuple):
    """What the fits on one path of C have in common."""

    model: Any  # An unfitted estimator, with the path's parameters except C.
    parameters: KernelParameters
    kernels: KernelSet
    formulation: Formulation
    class_attributes: dict[str, Any]  # Empty for a regression.
    fold_index: int
    errors: FoldErrors


def build_scorers(model: Any, scoring: Any) -> dict[str, Callable[..., Any]]:
    """Return a scorer for each metric, from `scoring` as GridSearchCV takes it."""
    check_scoring(model, scoring)
    return {
        name: check_scoring(model, metric)
        for name, metric in _get_metrics(scoring).items()
    }


@dataclass
class FoldScorer:
    """Holds a search's data and scorers, and scores fits on subsets of the rows."""

    scoring: Any
    scorers: dict[str, Callable[..., Any]]
    task: SearchTask
    X: Any  # X and y are as a scorer receives them: a data frame stays one.
    y: Any
    weights: Array
    is_weighted: bool
    checked_X: Any  # The kernel's input, after `replace_zero_weight_rows`.
    feature_attributes: dict[str, Any]  # `n_features_in_` and `feature_names_in_`.

    def count_fits_per_pass(self, formulation: Formulation, rows: Array) -> int:
        """Return how many fits can be scored from one pass over the kernel.

        Return 0 if a scorer needs a complete estimator, or the original values of rows
        with zero weight, which the kernel does not have.
        """
        metrics = _get_metrics(self.scoring).values()
        is_named = all(isinstance(metric, str) for metric in metrics)
        if self.scoring is None or (is_named and self.weights.all()):
            return MAX_SCORED_DECISIONS // (len(formulation.problem_sizes) * len(rows))
        return 0

    def score_fits(
        self, state: PathState, results: list[FitResult], rows: Array
    ) -> list[MetricScores]:
        """Return the scores of each of the `results` on the given rows of X."""
        model, formulation, task = state.model, state.formulation, self.task
        if not self.count_fits_per_pass(formulation, rows):
            X = take_rows_keeping_type(self.X, rows)
            estimators = (self._build_estimator(state, result) for result in results)
            return [
                self._call_scorers(state, estimator, X, rows)
                for estimator in estimators
            ]
        decisions = compute_fit_decisions(results, formulation, state.kernels, rows)
        if self.scoring is None:  # A scorer's checks would take longer than most fits.
            scores = task.compute_default_scores(model, decisions, rows, self.weights)
            return [{SINGLE_METRIC: float(score)} for score in scores]
        records = (
            task.build_record(model, state.class_attributes, result)
            for result in results
        )
        return [
            self._call_scorers(state, record, values, rows)
            for record, values in zip(records, decisions, strict=True)
        ]

    def _build_estimator(self, state: PathState, result: FitResult) -> Any:
        """Return a complete fitted estimator, as a user-defined scorer expects."""
        overrides = {"C": result.C, "n_jobs": 1}
        estimator = type(state.model)(**state.model.get_params(deep=False) | overrides)
        linear, X = state.kernels.linear, self.checked_X
        fitted_attributes = build_fitted_attributes(
            result, state.formulation, state.parameters, linear, X
        )
        estimator._set_fitted_attributes(
            state.class_attributes | self.feature_attributes | fitted_attributes
        )
        return estimator

    def _call_scorers(
        self, state: PathState, model: Any, X: Any, rows: Array
    ) -> MetricScores:
        y, scores = take_rows_keeping_type(self.y, rows), MetricScores()
        weights = {"sample_weight": self.weights[rows]} if self.is_weighted else {}
        for name, scorer in self.scorers.items():
            # A callable's metric names are known only from its result.
            if not callable(self.scoring):
                scores[name] = state.errors.error_score
            with state.errors.catch_failure(state.fold_index, "scoring"):
                scores |= call_scorer(name, scorer, model, X, y, **weights)
        return scores


def _get_metrics(scoring: Any) -> Mapping[str, Any]:
    """Return the entries of `scoring` by their names in `cv_results_`."""
    if isinstance(scoring, list | tuple | set):
        return {name: name for name in scoring}
    return scoring if isinstance(scoring, Mapping) else {SINGLE_METRIC: scoring}
