"""One-vs-one classification: decision values by pair of classes, and voting.

Pairs are ordered (0, 1), (0, 2), ..., (1, 2), ... A positive decision value is a vote
for the first class. scikit-learn's public sign can differ: see `get_public_sign`.
"""

import numpy as np

from ..._base.jit.decorators import compiled
from ..._base.types import Array
from ..kernels.cpu.tiles import ColumnWeights, build_vector_weights
from ..problem.formulations import build_class_pairs


def get_public_sign(n_classes: int) -> float:
    """Return the factor between the problems' own signs and the public ones.

    With two classes, scikit-learn's decision values, `dual_coef_`, `intercept_` and
    `coef_` are positive for the second class. The factor is its own inverse.
    """
    return -1.0 if n_classes == 2 else 1.0


def format_decisions(decisions: Array, n_classes: int, shape: str) -> Array:
    """Return `decision_function`'s output for `decision_function_shape=shape`."""
    if n_classes == 2:
        return get_public_sign(n_classes) * decisions[0]
    return (
        decisions
        if shape == "ovo"
        else compute_one_vs_rest_scores(decisions, n_classes)
    ).T


def build_column_weights(dual_coef: Array, n_support: Array) -> ColumnWeights:
    """Describe the problems' decision values as sums over the support vectors."""
    n_classes = len(n_support)
    if n_classes <= 2:
        return build_vector_weights(dual_coef[0])
    first, second = build_class_pairs(n_classes).T
    outputs = np.empty((n_classes, n_classes - 1), np.intp)
    outputs[first, second - 1] = outputs[second, first] = np.arange(len(first))
    return ColumnWeights(
        dual_coef, np.append(0, n_support.cumsum()), outputs, len(first)
    )


def sum_by_class(first_values: Array, second_values: Array, n_classes: int) -> Array:
    """Add each pair's two values to the totals of its first and second class.

    The arguments have shape (n_pairs, n_rows), and the result (n_classes, n_rows).
    """
    totals = np.zeros((n_classes, first_values.shape[1]))
    _accumulate_by_class(
        *map(np.ascontiguousarray, (first_values, second_values)), totals
    )
    return totals


@compiled
def _accumulate_by_class(
    first_values: Array, second_values: Array, totals: Array
) -> None:
    pair_index = 0
    for first in range(len(totals)):
        for second in range(first + 1, len(totals)):
            for row in range(totals.shape[1]):
                totals[first, row] += first_values[pair_index, row]
                totals[second, row] += second_values[pair_index, row]
            pair_index += 1


def compute_one_vs_rest_scores(decisions: Array, n_classes: int) -> Array:
    """Return each class's votes plus its confidence, scaled to within (-1/3, 1/3).

    As in scikit-learn, the confidence can break a tie but cannot outweigh a vote.
    """
    wins = decisions > 0
    confidence = sum_by_class(decisions, -decisions, n_classes)
    return sum_by_class(wins, ~wins, n_classes) + confidence / (
        3 * (abs(confidence) + 1)
    )


def select_classes(decisions: Array, n_classes: int, break_ties: bool) -> Array:
    """Return each row's class, with ties broken by confidence or by class order."""
    if break_ties and n_classes > 2:
        return compute_one_vs_rest_scores(decisions, n_classes).argmax(axis=0)
    return select_by_votes(decisions, n_classes)


def select_by_votes(
    decisions: Array, n_classes: int, errors: tuple[Array, Array] | None = None
) -> Array:
    """Return the class with the most votes in each row, and the first among equals.

    `errors` holds two arrays, of shapes (n_pairs, 2) and (2, n_rows), whose product
    bounds the errors of `decisions`. A row gets -1 if they could change its class.
    """
    n_pairs, n_rows = decisions.shape
    if n_classes == 2:
        classes = (decisions[0] <= 0).astype(np.intp)
        if errors is not None:
            classes[~(abs(decisions[0]) > errors[0][0] @ errors[1])] = -1
        return classes
    min_votes, max_votes = np.zeros((2, n_classes, n_rows), np.int32)
    pair_errors, row_errors = errors or (np.zeros((n_pairs, 2)), np.zeros((2, n_rows)))
    _count_votes(
        np.ascontiguousarray(decisions), pair_errors, row_errors, min_votes, max_votes
    )
    classes, rows = min_votes.argmax(axis=0), np.arange(n_rows)
    if errors is None:
        return classes
    # Ties go to the lower index, which is worth one vote against the selected class.
    max_votes += np.arange(n_classes)[:, None] < classes
    max_votes[classes, rows] = 0
    return np.where(max_votes.max(axis=0) > min_votes[classes, rows], -1, classes)


@compiled
def _count_votes(
    decisions: Array,
    pair_errors: Array,
    row_errors: Array,
    min_votes: Array,
    max_votes: Array,
) -> None:
    """Count the votes that each class gets for certain, and those that it may get."""
    pair_index = 0
    for first in range(len(min_votes)):
        for second in range(first + 1, len(min_votes)):
            independent, correlated = (
                pair_errors[pair_index, 0],
                pair_errors[pair_index, 1],
            )
            for row in range(min_votes.shape[1]):
                error = (
                    independent * row_errors[0, row] + correlated * row_errors[1, row]
                )
                wins = decisions[pair_index, row] > error
                loses = decisions[pair_index, row] <= -error
                min_votes[first, row] += wins
                min_votes[second, row] += loses
                max_votes[first, row] += not loses
                max_votes[second, row] += not wins
            pair_index += 1
