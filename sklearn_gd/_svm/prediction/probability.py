"""Probabilities from decision values: a sigmoid for each pair, and their coupling.

Platt, "Probabilistic Outputs for Support Vector Machines" (1999). Price, Knerr,
Personnaz and Dreyfus, "Pairwise Neural Network Classifiers with Probabilistic Outputs"
(1994).
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_expit, softmax
from sklearn.utils import gen_batches

from ..._base.jit.decorators import compiled
from ..._base.types import Array
from .multiclass import select_classes, sum_by_class

# The minimum log-odds per standard deviation of the decision values. It is positive, so
# that the probabilities rank the rows as the decision values do.
MIN_SIGMOID_SLOPE = 0.01
# Agreement with `predict` may increase the held-out log-loss by this fraction, which
# leaves the calibration practically unchanged.
MAX_RELATIVE_LOSS_INCREASE = 0.02
# An unnecessary B lowers each problem's loss by half a chi-squared variable, with mean
# 0.5 and standard deviation 0.7. This allows about two standard deviations.
CHANCE_GAIN_FACTOR = 1.5
# The targets are smoothed as if each class had this many misclassified rows. Platt's
# value of 1 makes the probabilities of well separated classes underconfident.
SMOOTHING_PSEUDOCOUNT = 0.5
# The margin by which `enforce_top_class` raises the predicted class above the others:
# far above rounding error, and too small to affect the calibration.
TOP_CLASS_MARGIN = 1e-6
# The number of held-out probabilities that are computed at once, which is 8 MB.
PROBABILITY_BATCH_ENTRIES = 2**20
# Keeps the logarithm of a probability that has underflowed finite.
MIN_PROBABILITY = 1e-300
# exp() overflows at 709. This leaves a margin for sums of odds over the classes.
MAX_ABS_LOGIT = 600
# Decision values in standard deviations typically have about this slope.
INITIAL_SIGMOID_SLOPE = 2.0
# A safeguard only: Newton's method on two parameters converges in a few iterations.
MAX_SIGMOID_ITERATIONS = 100
# Added to the Hessian's diagonal, so that it is invertible for constant values.
SIGMOID_HESSIAN_RIDGE = 1e-12
# The limit on the squared Newton decrement: 1/30 of a standard error from the optimum.
SIGMOID_DECREMENT_TOL = 1e-3


class SigmoidFits(NamedTuple):
    """A pair's fits of P(first) = 1 / (1 + exp(A f + B)), and their held-out losses."""

    A: Any
    B: Any
    loss: Any
    # The best fit that favors the class that the pair votes for; usually B = 0.
    agreeing_A: Any
    agreeing_B: Any
    agreeing_loss: Any


class SigmoidCalibration(NamedTuple):
    """A model's sigmoids, with one entry of A and B for each problem."""

    A: Array
    B: Array
    # Whether the predicted class is made the most probable one.
    agrees_with_predict: bool


# Without held-out rows, the decision value itself is used as the log-odds.
UNCALIBRATED_SIGMOID = SigmoidFits(-1.0, 0.0, 0.0, -1.0, 0.0, 0.0)


@compiled
def fit_sigmoids(
    decisions: Array,
    is_first: Array,
    weights: Array,
    starts: Array,
    spreads: Array,
    n_classes: int,
    sigmoids: Array,
) -> None:
    """Write a row of `sigmoids` for each pair that has rows, with and without B.

    Pair k has the rows ``starts[k]:starts[k + 1]``, and ``spreads[k]`` is a lower bound
    on the scale of its decision values. `weights` is rescaled in place.
    """
    # Smoothed targets keep the slope finite. The coupling sums a class's pseudocounts
    # over its pairs, so each pair's pseudocount decreases with `n_classes`.
    pseudocount = SMOOTHING_PSEUDOCOUNT / math.sqrt(n_classes - 1)
    for pair_index in range(len(spreads)):
        segment = slice(starts[pair_index], starts[pair_index + 1])
        x, labels, w = decisions[segment], is_first[segment], weights[segment]
        if not len(x):
            continue
        total_weight = first_weight = center = variance = 0.0
        for i in range(len(x)):
            total_weight += w[i]
            first_weight += w[i] * labels[i]
            center += x[i] / len(x)
        for i in range(len(x)):
            w[i] *= len(x) / total_weight
            variance += (x[i] - center) ** 2 / len(x)
        n_first = first_weight * len(x) / total_weight
        n_second = len(x) - n_first
        targets = (
            pseudocount / (n_second + 2 * pseudocount),
            1 - pseudocount / (n_first + 2 * pseudocount),
        )
        base_rate = (n_second * targets[0] + n_first * targets[1]) / len(x)

        spread = max(math.sqrt(variance), spreads[pair_index])
        for has_offset in (True, False):
            origin = center if has_offset else 0.0
            scale = spread if has_offset else math.hypot(center, spread)
            slope, offset, loss = _fit_logistic_regression(
                x, origin, scale, labels, targets, w, has_offset
            )
            # Without a signal, predict the base rate. Never use a negative slope.
            if not slope > MIN_SIGMOID_SLOPE:
                probability = base_rate if has_offset else 0.5
                slope, offset = (
                    MIN_SIGMOID_SLOPE,
                    math.log(probability / (1 - probability)),
                )
                loss = -len(x) * (probability * offset + math.log(1 - probability))
            column = 0 if has_offset else 3  # That of `A` or of `agreeing_A`.
            sigmoids[pair_index, column] = -slope / scale
            sigmoids[pair_index, column + 1] = slope * origin / scale - offset
            sigmoids[pair_index, column + 2] = loss


def select_sigmoids(sigmoids: Array | None) -> SigmoidCalibration:
    """Select the sigmoids that agree with `predict`, unless their loss is higher."""
    if sigmoids is None:
        return SigmoidCalibration(np.empty(0), np.empty(0), True)
    A, B, loss, agreeing_A, agreeing_B, agreeing_loss = sigmoids.T.copy()
    if _is_loss_increase_negligible(agreeing_loss.sum(), loss.sum(), len(A)):
        return SigmoidCalibration(agreeing_A, agreeing_B, True)
    return SigmoidCalibration(A, B, False)


def _is_loss_increase_negligible(
    agreeing_loss: float, loss: float, n_problems: int
) -> bool:
    chance_gain = n_problems / 2 + CHANCE_GAIN_FACTOR * math.sqrt(n_problems)
    return bool(agreeing_loss <= (1 + MAX_RELATIVE_LOSS_INCREASE) * loss + chance_gain)


def _compute_logits(A: Array, B: Array, decisions: Array) -> Array:
    return -(A[:, None] * decisions + B[:, None])


def compute_one_vs_one_probabilities(
    decisions: Array,
    calibration: SigmoidCalibration,
    has_weight: Array,
    break_ties: bool,
) -> Array:
    """Convert values of shape (n_pairs, n_rows) to shape (n_rows, n_classes)."""
    logits = _compute_logits(calibration.A, calibration.B, decisions)
    probabilities = couple_pairwise_logits(logits, has_weight)
    if calibration.agrees_with_predict:
        predicted = select_classes(decisions, len(has_weight), break_ties)
        probabilities = enforce_top_class(probabilities, predicted)
    return probabilities.T


def normalize_sigmoids(A: Array, B: Array, decisions: Array) -> Array:
    """Convert one-vs-rest values, of shape (n_problems, n_rows), to probabilities."""
    logits = _compute_logits(A, B, decisions)
    logits = np.vstack([-logits, logits]) if len(logits) == 1 else logits
    return softmax(log_expit(logits), axis=0)


def can_agree_one_vs_rest(
    A: Array, B: Array, decisions: Array, labels: Array, weights: Array
) -> bool:
    """Return True if `enforce_top_class` barely increases the held-out log-loss.

    The prediction is the class with the highest value, not one with a positive value,
    so the loss with B = 0 in each problem does not measure this. Rows with a NaN in
    `decisions` are skipped.
    """
    (rows,) = (~np.isnan(decisions).any(axis=0)).nonzero()
    if not len(rows):
        return False
    losses = np.zeros(2)
    for batch in gen_batches(len(rows), 1 + PROBABILITY_BATCH_ENTRIES // len(A)):
        values, batch_weights = decisions[:, rows[batch]], weights[rows[batch]]
        probabilities = normalize_sigmoids(A, B, values)
        true_class = labels[rows[batch]], np.arange(len(batch_weights))
        unconstrained = probabilities[true_class]
        agreeing = enforce_top_class(probabilities, values.argmax(axis=0))[true_class]
        losses -= (
            np.log(np.clip([agreeing, unconstrained], MIN_PROBABILITY, 1))
            @ batch_weights
        )
    agreeing_loss, loss = losses / weights[rows].mean()
    return _is_loss_increase_negligible(agreeing_loss, loss, len(A))


@compiled
def _fit_logistic_regression(
    values: Array,
    origin: float,
    scale: float,
    labels: Array,
    targets: tuple[float, float],
    weights: Array,
    has_offset: bool,
) -> tuple[float, float, float]:
    """Fit log-odds of slope * x + offset, by Newton's method with step halving.

    x is ``(value - origin) / scale``. Return the slope, the offset and the log-loss.
    """
    slope, offset = INITIAL_SIGMOID_SLOPE, 0.0
    slope_step = offset_step = 0.0
    best_loss = np.inf
    for _ in range(MAX_SIGMOID_ITERATIONS):
        loss = gradient_slope = gradient_offset = hessian_cross = 0.0
        hessian_slope = hessian_offset = SIGMOID_HESSIAN_RIDGE
        for i in range(len(values)):
            x = (values[i] - origin) / scale
            target = targets[1] if labels[i] else targets[0]
            logit = (slope - slope_step) * x + (offset - offset_step)
            decay = math.exp(-abs(logit))
            p = (1.0 if logit > 0 else decay) / (1 + decay)
            loss += weights[i] * (math.log(1 + decay) + ((logit > 0) - target) * logit)
            error, curvature = weights[i] * (p - target), weights[i] * p * (1 - p)
            gradient_slope += error * x
            gradient_offset += error
            hessian_slope += curvature * x * x
            hessian_cross += curvature * x
            hessian_offset += curvature
        if not loss <= best_loss:
            slope_step, offset_step = slope_step / 2, offset_step / 2
            continue
        best_loss, slope, offset = loss, slope - slope_step, offset - offset_step
        if not has_offset:
            gradient_offset = hessian_cross = 0.0
        determinant = hessian_slope * hessian_offset - hessian_cross * hessian_cross
        slope_step = (
            hessian_offset * gradient_slope - hessian_cross * gradient_offset
        ) / determinant
        offset_step = (
            hessian_slope * gradient_offset - hessian_cross * gradient_slope
        ) / determinant
        decrement = gradient_slope * slope_step + gradient_offset * offset_step
        if decrement < SIGMOID_DECREMENT_TOL:
            break
    return slope, offset, best_loss


def couple_pairwise_logits(logits: Array, has_weight: Array) -> Array:
    """Couple the pairs' log-odds into an array of shape (n_classes, n_rows).

    If the pairs were consistent, 1 / p_i would be 1 plus the odds of each other class
    against i. A class for which `has_weight` is False gets probability zero.
    """
    odds = np.exp(np.clip(logits, -MAX_ABS_LOGIT, MAX_ABS_LOGIT))
    unnormalized = has_weight[:, None] / (
        1 + sum_by_class(1 / odds, odds, len(has_weight))
    )
    return unnormalized / unnormalized.sum(axis=0)


def enforce_top_class(probabilities: Array, predicted: Array) -> Array:
    """Make the predicted class the most probable, with the smallest change.

    In rows where it is not, its probability is averaged with the higher ones.
    `probabilities` has shape (n_classes, n_rows), and is modified in place.
    """
    rows = np.arange(len(predicted))
    other_classes = probabilities.copy()
    other_classes[predicted, rows] = 0
    (changed_rows,) = (
        other_classes.max(axis=0) >= probabilities[predicted, rows]
    ).nonzero()
    original, predicted_cells = (
        probabilities[:, changed_rows],
        (predicted[changed_rows], np.arange(len(changed_rows))),
    )
    pooled_sums = original[predicted_cells] + np.sort(
        other_classes[:, changed_rows], axis=0
    )[::-1].cumsum(axis=0)
    pooled_probability = (
        pooled_sums / np.arange(2, len(pooled_sums) + 2)[:, None]
    ).max(axis=0)
    pooled = np.minimum(original, pooled_probability)
    pooled[predicted_cells] = pooled_probability
    # A small multiple of the original breaks the resulting ties, for ranking metrics.
    pooled += TOP_CLASS_MARGIN * original
    pooled[predicted_cells] += 2 * TOP_CLASS_MARGIN
    probabilities[:, changed_rows] = pooled / pooled.sum(axis=0)
    return probabilities
