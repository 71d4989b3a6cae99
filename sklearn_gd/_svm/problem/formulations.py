"""Each kind of SVM, expressed as the vectors of the canonical dual problem.

A row whose weight is zero has no variable.
"""

import functools
from abc import ABC, abstractmethod

import numpy as np

from ..._base.arrays import concatenate_ranges
from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from .dual import Dual

_PAIR_SIGNS = np.array([[1.0, -1.0]])
# About this many rows are enough to rank the others by similarity, for a start point.
SIMILARITY_SAMPLE_ROWS = 256


class Formulation(ABC):
    """One or more problems on the rows of X, for any C.

    Their multipliers are stored in a *layout* of shape (n_layers, n_samples), which is
    `dual_coef_` including the rows of X that are not support vectors.
    """

    weights: Array  # A row's bound is C times its weight.
    problem_sizes: Array  # The number of rows in each problem.
    targets: Array  # The values of the problems' `target`, for the scale of `tol`.
    n_layers = variables_per_row = 1
    # Whether shifting X leaves a linear model's weights unchanged.
    is_shift_invariant = True
    offset = 0.0  # Subtracted from the targets, and added to the intercept.
    nu: float | None = None  # Set if nu determines C or epsilon. See `training.nu`.
    supports_smo, has_ridge = True, False

    @functools.cached_property
    def used_rows(self) -> Array:
        """The rows with a non-zero weight. A classifier orders them by class."""
        return self.weights.nonzero()[0]

    @functools.cached_property
    def max_problem_rows(self) -> int:
        """The number of rows in the largest problem."""
        return int(self.problem_sizes.max())

    @functools.cached_property
    def max_weight(self) -> float:
        return float(self.weights.max())

    @abstractmethod
    def build_problems(
        self, problem_indices: Array, C: float, kernel: KernelMatrix
    ) -> Dual:
        """Build the problems with these indices, at a feasible point."""

    def get_layer_indices(self, problem_indices: Array, problems: Dual) -> Array:
        """Return the layer that holds each variable of these problems."""
        return np.zeros(len(problems), np.intp)

    def compute_implied_parameter(self, problems: Dual) -> Array:
        """Return each problem's value of the parameter that nu determines."""
        raise NotImplementedError


class Classification(Formulation):
    """A problem for each pair of classes, with coef_i = y_i a_i and target_i = y_i.

    The pairs are (0, 1), (0, 2), ..., (1, 2), ..., and y = 1 for the first class. A row
    has a layer for each of the other classes, in order.
    """

    targets = np.array([-1.0, 1.0])

    def __init__(self, labels: Array, n_classes: int, weights: Array) -> None:
        self.labels, self.weights, self.n_layers = labels, weights, n_classes - 1
        (rows,) = weights.nonzero()
        self.used_rows = rows[labels[rows].argsort(kind="stable")]
        self.class_counts = np.bincount(labels[rows], minlength=n_classes)
        self._class_ends = self.class_counts.cumsum()
        self.pairs = build_class_pairs(n_classes)
        self.problem_sizes = np.add(*self.class_counts[self.pairs.T])

    def build_problems(
        self, problem_indices: Array, C: float, kernel: KernelMatrix
    ) -> Dual:
        classes = self.pairs[problem_indices].ravel()
        ends, counts = self._class_ends[classes], self.class_counts[classes]
        positions, starts = concatenate_ranges(ends - counts, ends)
        rows = self.used_rows[positions]
        signs = _PAIR_SIGNS.repeat(len(problem_indices), axis=0).repeat(counts)
        signed_bounds = C * signs * self.weights[rows]
        return Dual.create_at_zero(rows, signs, signed_bounds, starts[::2].copy())

    def get_layer_indices(self, problem_indices: Array, problems: Dual) -> Array:
        pairs = self.pairs[problem_indices]
        # In the pair (a, b), class a uses layer b - 1 and class b uses layer a.
        layers = (pairs[:, ::-1] - (1, 0)).ravel()
        return layers.repeat(self.class_counts[pairs.ravel()])

    def compute_implied_parameter(self, problems: Dual) -> Array:
        first_variables = problems.starts[:-1]
        bounds = problems.upper[first_variables] - problems.lower[first_variables]
        return bounds / self.weights[problems.rows[first_variables]]


def build_class_pairs(n_classes: int) -> Array:
    """Return the two classes of each pair, in an array of shape (n_pairs, 2)."""
    classes = np.arange(n_classes)
    return np.array((classes[:, None] < classes).nonzero(), np.int32).T


class Regression(Formulation):
    """Two variables for each row, with the targets y - epsilon and y + epsilon."""

    variables_per_row = 2

    def __init__(self, y: Array, epsilon: float, weights: Array) -> None:
        self.weights, self.offset = weights, float(np.median(y[weights > 0]))
        self._rows = self.used_rows.repeat(2)
        self._signs = np.tile([1.0, -1.0], len(self._rows) // 2)
        self.targets = y[self._rows] - self.offset - self._signs * epsilon
        self.problem_sizes = np.array([len(self._rows) // 2])

    def build_problems(
        self, problem_indices: Array, C: float, kernel: KernelMatrix
    ) -> Dual:
        signed_bounds = C * self._signs * self.weights[self._rows]
        return Dual.create_at_zero(self._rows, self.targets, signed_bounds)

    def compute_implied_parameter(self, problems: Dual) -> Array:
        widths = problems.target[1::2] - problems.target[::2]
        return np.median(widths, keepdims=True) / 2


class OneClass(Formulation):
    """A zero target, with 0 <= coef <= weights and sum(coef) = nu * sum(weights)."""

    targets = np.zeros(1)
    is_shift_invariant = False

    def __init__(self, nu: float, weights: Array) -> None:
        self.weights, self.coef_sum = weights, nu * float(weights[weights > 0].sum())
        self.problem_sizes = np.array([np.count_nonzero(weights)])

    def build_problems(
        self, problem_indices: Array, C: float, kernel: KernelMatrix
    ) -> Dual:
        rows = self.used_rows
        weights = self.weights[rows]
        problem = Dual.create_at_zero(rows, np.zeros(len(rows)), weights)
        problem.coef_sum = self.coef_sum
        # The rows least similar to the others become outliers, so start with those at
        # their upper bound.
        sample = slice(None, None, 1 + len(rows) // SIMILARITY_SAMPLE_ROWS)
        similarities = kernel.multiply_vector(rows, rows[sample], weights[sample])
        order, coef = similarities.argsort(kind="stable"), np.empty(len(rows))
        preceding_weight = weights[order].cumsum() - weights[order]
        coef[order] = np.clip(self.coef_sum - preceding_weight, 0, weights[order])
        problem.set_coef(coef, kernel)
        return problem
