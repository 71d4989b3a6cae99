"""Minimal fitted models, for the scorers that scikit-learn provides by name.

A search computes the decision values of several fits in one pass over the kernel. A
named scorer only passes its X on to a prediction method. So it is given those values,
of shape (n_problems, n_rows), as X, and one of these records as the estimator.
"""

from dataclasses import dataclass

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from ..._base.types import Array
from ..estimator.classification import check_break_ties, has_probability
from ..prediction import multiclass
from ..prediction.probability import (
    SigmoidCalibration,
    compute_one_vs_one_probabilities,
)


@dataclass(eq=False)
class FittedSVC(ClassifierMixin, BaseEstimator):
    """Converts decision values to the outputs of a `DualSVC`."""

    classes_: Array
    has_weight: Array  # By class.
    calibration: SigmoidCalibration
    probability: bool
    decision_function_shape: str
    break_ties: bool

    def decision_function(self, decisions: Array) -> Array:
        shape = self.decision_function_shape
        return multiclass.format_decisions(decisions, len(self.classes_), shape)

    def predict(self, decisions: Array) -> Array:
        check_break_ties(self.break_ties, self.decision_function_shape)
        n_classes = len(self.classes_)
        return self.classes_[
            multiclass.select_classes(decisions, n_classes, self.break_ties)
        ]

    @available_if(has_probability)
    def predict_proba(self, decisions: Array) -> Array:
        return compute_one_vs_one_probabilities(
            decisions, self.calibration, self.has_weight, self.break_ties
        )


class FittedSVR(RegressorMixin, BaseEstimator):
    """Converts decision values to the output of a `DualSVR`."""

    def predict(self, decisions: Array) -> Array:
        return decisions[0]
