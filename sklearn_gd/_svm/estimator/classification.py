"""What the classifiers and their search share: class weights and calibration."""

from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from ..._base.types import Array
from ..problem.formulations import Classification
from ..training.calibration import CalibrationFolds, assign_folds
from .validation import compute_class_multipliers


def has_probability(estimator: Any) -> bool:
    if not estimator.probability:
        raise AttributeError(
            "predict_proba is not available when probability=False; "
            "set probability=True before the fit."
        )
    return True


def check_is_calibrated(estimator: Any) -> None:
    check_is_fitted(estimator, "probA_")
    if not len(estimator.probA_):
        raise NotFittedError(
            "predict_proba is not available when fitted with probability=False; "
            "fit again with probability=True."
        )


def formulate_classification(
    classes: Array, labels: Array, weights: Array, class_weight: Any
) -> tuple[Classification, dict[str, Any]]:
    """Return the one-vs-one problems, and the attributes that describe the classes."""
    totals = np.bincount(labels, weights)
    multipliers = compute_class_multipliers(class_weight, classes, totals)
    formulation = Classification(labels, len(classes), weights * multipliers[labels])
    return formulation, {
        "classes_": classes,
        "class_weight_": multipliers,
        "_has_weight": totals * multipliers > 0,
    }


def assign_calibration_folds(
    model: Any, formulation: Classification, weights: Array
) -> CalibrationFolds | None:
    """Return the folds for calibration, or None if `model.probability` is False."""
    if not model.probability:
        return None
    n_classes = int(np.count_nonzero(formulation.class_counts))
    random_state = check_random_state(model.random_state)
    return assign_folds(formulation.labels, weights, n_classes, random_state)


def check_break_ties(break_ties: bool, decision_function_shape: str) -> None:
    if break_ties and decision_function_shape == "ovo":
        raise ValueError(
            "break_ties must be False when decision_function_shape is 'ovo'; "
            f"got break_ties={break_ties}."
        )
