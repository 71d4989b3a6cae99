"""Fit and score one path of a search's grid.

A *path* takes the values of C in ascending order, each warm-started from the previous
solution, with the fold and the other parameters fixed. A fold is the whole data with
zero weight on its validation rows, so all paths of one gamma share a kernel matrix.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import is_classifier

from ..._base.model_selection.fold_errors import FoldErrors
from ..._base.types import Array
from ..estimator.classification import assign_calibration_folds
from ..kernels.kernel_set import KernelSet
from ..solvers.interface import SolverContext
from ..training.calibration import CalibrationFolds
from ..training.fit import PrecisionLossError, fit_formulation
from ..training.kernel_factory import (
    KernelParameters,
    build_kernels,
    is_built_in,
    may_be_indefinite,
    resolve_kernel_parameters,
)
from ..training.plan import prepare_search_kernels
from ..training.precomputation import upcast_small_input
from ..training.result import FitResult
from .cv_results import ScoredFit
from .scoring import FoldScorer, PathState

# The indices of the training rows and of the validation rows.
SplitRows: TypeAlias = tuple[Array, Array]


class GridPath(NamedTuple):
    """One fold, and one value of each of the grid's parameters except C."""

    grid_values: dict[str, float]
    split: SplitRows
    fold_index: int

    @property
    def gamma(self) -> float:
        return self.grid_values.get("gamma", 0.0)


class GridPathResult(NamedTuple):
    fits: list[ScoredFit]  # In the order of `PathFitter.Cs`.
    errors: FoldErrors


@dataclass
class PathFitter:
    """Fits and scores the paths of one search. joblib can send it to a process."""

    # Returns a new estimator with the search's parameters, and any that it is given.
    build_estimator: Callable[..., Any]
    fold_scorer: FoldScorer
    Cs: Array
    return_train_score: bool
    error_score: float | str

    def prepare_kernels(self, path: GridPath, context: SolverContext) -> KernelSet:
        """Return the kernel matrix of all the rows, stored if it fits in the cache."""
        model, parameters = self._build_model(path)
        X, weights = self.fold_scorer.checked_X, self.fold_scorer.weights
        formulation, _ = self.fold_scorer.task.build_formulation(model, weights)
        X = upcast_small_input(X, formulation) if is_built_in(model.kernel) else X
        kernels = build_kernels(parameters, X, context.workers, model.device)
        return prepare_search_kernels(formulation, kernels, context.cache_bytes)

    def fit_path(
        self,
        path: GridPath,
        kernels: KernelSet,
        context: SolverContext,
        report_fit: Callable[[], None],
    ) -> GridPathResult:
        """Fit and score each C. Several fits are scored in one pass where possible."""
        model, parameters = self._build_model(path)
        scorer, Cs, (train_rows, _) = self.fold_scorer, self.Cs, path.split
        row_counts = np.bincount(train_rows, minlength=len(scorer.weights))
        weights = scorer.weights * row_counts
        formulation, attributes = scorer.task.build_formulation(model, weights)
        errors = FoldErrors(self.error_score)
        state = PathState(
            model, parameters, kernels, formulation, attributes, path.fold_index, errors
        )
        folds = None
        if scorer.scoring is not None and is_classifier(model):
            folds = assign_calibration_folds(model, formulation, weights)
        scored_rows = path.split if self.return_train_score else path.split[1:]
        fits_per_pass = min(
            scorer.count_fits_per_pass(formulation, rows) for rows in scored_rows
        )
        # With several local optima, the result would depend on the warm start.
        is_cold = may_be_indefinite(parameters, kernels.float64, formulation.weights)
        # A scorer that receives a complete estimator could read its C.
        may_end_early = fits_per_pass > 0 and folds is None and not is_cold

        fits, order = [ScoredFit() for _ in Cs], Cs.argsort()
        results = _solve_path(state, Cs[order], context, folds, is_cold)
        unscored: list[tuple[ScoredFit, FitResult]] = []
        for n_done, index in enumerate(order, 1):
            fit, start_time = fits[index], time.perf_counter()
            result = next(results)
            fit.fit_time = time.perf_counter() - start_time
            is_last = n_done == len(Cs)
            if result is not None:
                unscored.append((fit, result))
                is_last = is_last or (may_end_early and _holds_for_larger_C(result))
            if unscored and (len(unscored) >= fits_per_pass or is_last):
                self._record_scores(state, unscored, path.split)
                unscored = []
            report_fit()
            if is_last:
                break
        for index in order[n_done:]:  # These larger Cs have the last fit's solution.
            fits[index].test, fits[index].train = fit.test, fit.train
            report_fit()
        return GridPathResult(fits, errors)

    def _build_model(self, path: GridPath) -> tuple[Any, KernelParameters]:
        model = self.build_estimator(**path.grid_values | {"gamma": path.gamma})
        X, weights = self.fold_scorer.checked_X, self.fold_scorer.weights
        return model, resolve_kernel_parameters(model, X, weights)

    def _record_scores(
        self,
        state: PathState,
        unscored: list[tuple[ScoredFit, FitResult]],
        split: SplitRows,
    ) -> None:
        train_rows, validation_rows = split
        start_time, results = time.perf_counter(), [result for _, result in unscored]
        scores = self.fold_scorer.score_fits(state, results, validation_rows)
        score_time = (time.perf_counter() - start_time) / len(unscored)
        for (fit, _), test_scores in zip(unscored, scores, strict=True):
            fit.test, fit.score_time = test_scores, score_time
        if self.return_train_score:
            scores = self.fold_scorer.score_fits(state, results, train_rows)
            for (fit, _), train_scores in zip(unscored, scores, strict=True):
                fit.train = train_scores


def _solve_path(
    state: PathState,
    Cs: Array,
    context: SolverContext,
    folds: CalibrationFolds | None,
    is_cold: bool,
) -> Iterator[FitResult | None]:
    """Yield the result for each ascending C, or None after a `PrecisionLossError`."""
    options = state.model._build_options()._replace(polish=False, is_on_path=True)
    context, warm_start = context._replace(kept_columns={}), None
    for C in Cs.tolist():
        try:
            result = fit_formulation(
                state.formulation, C, state.kernels, options, context, warm_start, folds
            )
        except PrecisionLossError as error:
            candidate = f"C={C:.3g}, gamma={state.parameters['gamma']:.3g}"
            with state.errors.catch_failure(state.fold_index, "fit"):
                raise PrecisionLossError(f"{candidate}: {error}") from None
            yield None
        else:
            state.model._warn_if_not_converged(result, None, stacklevel=2)
            warm_start = result.detach_warm_start()
            warm_start = None if is_cold else warm_start
            yield result


def _holds_for_larger_C(result: FitResult) -> bool:
    """With no multiplier at its bound, the KKT conditions hold for any larger C."""
    return result.is_converged and not result.is_bounded.any()
