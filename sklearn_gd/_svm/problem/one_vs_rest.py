"""A linear classifier's problems: each class against all the others."""

import numpy as np

from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from .dual import GRADIENT, LOWER, RIDGE, TARGET, UPPER, Dual
from .formulations import Formulation


class OneVsRest(Formulation):
    """A problem and a layer for each class, with coef_i = y_i a_i and target_i = y_i.

    With two classes there is one problem, for the second. With more, a class's weight
    applies only in its own problem, as in LIBLINEAR.

    The squared hinge has no upper bound, and a ridge of 1 / (2 C_i).
    """

    targets = np.array([-1.0, 1.0])
    supports_smo = False

    def __init__(
        self,
        labels: Array,
        weights: Array,
        class_weights: Array,
        is_squared: bool,
        has_intercept: bool,
    ) -> None:
        self._classes = np.arange(len(class_weights))
        if len(class_weights) == 2:
            weights, class_weights = weights * class_weights[labels], np.ones(2)
            self._classes = self._classes[1:]
        self.weights, self._labels, self._class_weights = weights, labels, class_weights
        self.has_ridge, self._has_intercept = is_squared, has_intercept
        self.is_shift_invariant = has_intercept
        (self._rows,) = weights.nonzero()
        self.n_layers = len(self._classes)
        self.problem_sizes = np.full(self.n_layers, len(self._rows))

    def build_problems(
        self, problem_indices: Array, C: float, kernel: KernelMatrix
    ) -> Dual:
        labels, row_groups = self._labels[self._rows], []
        for label in self._classes[problem_indices]:
            is_member = labels == label
            members = self._rows[is_member & (self._class_weights[label] > 0)]
            row_groups += [members, self._rows[~is_member]]
        rows = np.concatenate(row_groups)
        counts = np.array([len(group) for group in row_groups])
        factors = np.full((len(problem_indices), 2), -C, np.float64)
        factors[:, 0] = C * self._class_weights[self._classes[problem_indices]]
        signed_bounds = factors.ravel().repeat(counts) * self.weights[rows]

        state = np.zeros((RIDGE + self.has_ridge, len(rows)))
        state[TARGET] = state[GRADIENT] = np.sign(signed_bounds)
        if self.has_ridge:
            state[RIDGE] = 0.5 / abs(signed_bounds)
            signed_bounds = np.inf * signed_bounds
        state[LOWER] = np.minimum(signed_bounds, 0)
        state[UPPER] = np.maximum(signed_bounds, 0)
        starts = np.append(0, counts.cumsum()[1::2])
        return Dual(rows, state, starts, False, self._has_intercept)

    def get_layer_indices(self, problem_indices: Array, problems: Dual) -> Array:
        return problem_indices.repeat(np.diff(problems.starts))
