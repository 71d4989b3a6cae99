"""The steps of a search that differ between classification and regression.

A task holds the checked targets `y`. It reads only the parameters of a `model`.
"""

from typing import Any, TypeAlias

import numpy as np
from sklearn.metrics import r2_score

from ..._base.types import Array
from ..estimator.classification import formulate_classification
from ..estimator.validation import check_targets, encode_labels
from ..prediction import multiclass
from ..prediction.probability import select_sigmoids
from ..problem.formulations import Regression
from ..training.result import FitResult
from .fitted_models import FittedSVC, FittedSVR


class ClassificationTask:
    def __init__(self, X: Any, y: Any) -> None:
        self.classes, self._labels = encode_labels(X, y)
        self.y = self.classes[self._labels]

    def build_formulation(
        self, model: Any, weights: Array
    ) -> tuple[Any, dict[str, Any]]:
        """Return the formulation, and the attributes that describe the classes."""
        return formulate_classification(
            self.classes, self._labels, weights, model.class_weight
        )

    def check_train_rows(self, rows: Array, weights: Array, fold_index: int) -> None:
        """Require that a model can be fitted to these rows."""
        n_classes = np.count_nonzero(np.bincount(self._labels[rows], weights[rows]))
        if n_classes < 2:
            raise ValueError(
                f"Fold {fold_index} has fewer than two classes of positive weight in "
                f"its training rows; got {n_classes}. Pass a stratified cv, or one "
                "with fewer folds."
            )

    def build_record(
        self, model: Any, attributes: dict[str, Any], result: FitResult
    ) -> FittedSVC:
        """Return what a named scorer needs of one fit, given its class attributes."""
        return FittedSVC(
            self.classes,
            attributes["_has_weight"],
            select_sigmoids(result.sigmoids),
            model.probability,
            model.decision_function_shape,
            model.break_ties,
        )

    def compute_default_scores(
        self, model: Any, decisions: Array, rows: Array, weights: Array
    ) -> Any:
        """Return accuracies, from `decisions` of shape (n_fits, n_pairs, n_rows)."""
        options = len(self.classes), model.break_ties
        predicted_labels = [
            multiclass.select_classes(values, *options) for values in decisions
        ]
        return np.average(predicted_labels == self._labels[rows], 1, weights[rows])


class RegressionTask:
    def __init__(self, X: Any, y: Any) -> None:
        self.y = check_targets(X, y)

    def build_formulation(
        self, model: Any, weights: Array
    ) -> tuple[Any, dict[str, Any]]:
        return Regression(self.y, model.epsilon, weights), {}

    def check_train_rows(self, rows: Array, weights: Array, fold_index: int) -> None:
        if not weights[rows].any():
            raise ValueError(
                f"Fold {fold_index} of cv has {len(rows)} training rows and none of "
                "positive weight; expected at least one with sample_weight > 0."
            )

    def build_record(
        self, model: Any, attributes: dict[str, Any], result: FitResult
    ) -> FittedSVR:
        return FittedSVR()

    def compute_default_scores(
        self, model: Any, decisions: Array, rows: Array, weights: Array
    ) -> Any:
        """Return R^2 scores, from `decisions` of shape (n_fits, 1, n_rows)."""
        y, predictions = np.broadcast_arrays(self.y[rows, None], decisions[:, 0].T)
        options = {"sample_weight": weights[rows], "multioutput": "raw_values"}
        return np.broadcast_to(r2_score(y, predictions, **options), len(decisions))


SearchTask: TypeAlias = ClassificationTask | RegressionTask
