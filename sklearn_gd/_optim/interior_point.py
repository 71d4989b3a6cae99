"""A primal-dual interior-point method for piecewise linear terms plus a quadratic.

    minimize  sum(weights * max(low * r, high * r)) + z'Qz / 2 + linear . z
    where     r = A z + offsets

Each term's residual is split as u - v with u, v > 0, and its dual variable a stays
strictly between `low` and `high`. Newton steps drive the complementarity products
u (high - a) and v (a - low) to zero together. Their sum is the duality gap. See Portnoy
and Koenker, "The Gaussian hare and the Laplacian tortoise" (1997), which uses
Mehrotra's predictor-corrector method.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .._base.types import Array

# A step covers at most this fraction of the distance to the boundary, so that the
# iterate stays strictly feasible.
_FRACTION_TO_BOUNDARY = 0.9995


class PiecewiseLinearTerms(NamedTuple):
    offsets: Array
    weights: Array
    low: Array
    high: Array


class InteriorPointOperator(Protocol):
    """The matrix A and the quadratic term."""

    size: int

    def multiply(self, z: Array) -> Array:
        """Return A z."""

    def compute_gradient(self, z: Array, duals: Array) -> Array:
        """Return A' duals + Q z + linear."""

    def factorize(self, curvatures: Array) -> tuple[Callable[[Array], Array], Array]:
        """Return a function that solves with A' diag(fractions * curvatures) A + Q.

        Also return `fractions`, which is 1 except where a curvature had to be capped.
        """


class PrimalDualIterate(NamedTuple):
    z: Array
    gap: float
    duals: Array  # One dual variable for each term.
    # The Lagrangian's gradient. `gap` is a valid bound only if this is zero.
    dual_residual: Array
    # u + v, which tends to zero for a residual at its breakpoint.
    split_sums: Array
    # The distance of a dual variable from its bounds, which tends to zero otherwise.
    min_slacks: Array


def generate_interior_steps(
    operator: InteriorPointOperator, terms: PiecewiseLinearTerms, scale: float
) -> Iterator[PrimalDualIterate]:
    """Yield iterates from z = 0, indefinitely. `scale` is a typical |residual|."""
    weights, z = terms.weights, np.zeros(operator.size)
    # Each has two rows: `slacks` is high - a and a - low, and `splits` is u and v.
    slacks = _compute_central_slacks(terms.offsets / scale, terms.high - terms.low)
    splits = scale / slacks
    duals = terms.low + slacks[1]
    # r - (u - v), which becomes non-zero where a curvature is capped.
    primal_residual = np.zeros(len(weights))
    while True:
        curvatures = 1 / (splits / slacks).sum(axis=0)
        solve_system, fractions = operator.factorize(weights * curvatures)
        curvatures = curvatures * fractions
        gap, target = weights @ (splits * slacks).sum(axis=0), np.zeros((2, 1))
        for is_predictor in (True, False):
            # Newton's equations for splits * slacks = target, solved for dz.
            split_shift = target / slacks - splits
            dual_shift = curvatures * (
                split_shift[1] - split_shift[0] + primal_residual
            )
            dz = -solve_system(
                operator.compute_gradient(z, weights * (duals + dual_shift))
            )
            d_slacks = np.outer(
                [-1, 1], dual_shift + curvatures * operator.multiply(dz)
            )
            d_splits = split_shift - splits / slacks * d_slacks
            max_decrease_rate = -min(
                (d_splits / splits).min(), (d_slacks / slacks).min()
            )
            step_length = _FRACTION_TO_BOUNDARY / max(
                max_decrease_rate, _FRACTION_TO_BOUNDARY
            )
            updated = splits + step_length * d_splits, slacks + step_length * d_slacks
            new_gap = float(weights @ (updated[0] * updated[1]).sum(axis=0))
            if is_predictor:
                # Mehrotra's rule: the more the predictor gains, the lower the target.
                mean_product = gap / (2 * weights.sum())
                target = (new_gap / gap) ** 3 * mean_product - d_splits * d_slacks
        z, (splits, slacks) = z + step_length * dz, updated
        primal_residual += step_length * (
            d_slacks[1] * (1 - fractions) / curvatures - primal_residual
        )
        new_gap += float(weights @ ((terms.high - terms.low) * np.abs(primal_residual)))
        duals = terms.low + slacks[1]
        dual_residual = operator.compute_gradient(z, weights * duals)
        split_sums = splits.sum(axis=0)
        yield PrimalDualIterate(
            z, new_gap, duals, dual_residual, split_sums, slacks.min(axis=0)
        )


def _compute_central_slacks(residuals: Array, widths: Array) -> Array:
    """Solve 1 / p - 1 / q = r with p + q = width, so that outliers start centered."""
    magnitudes = np.abs(residuals) * widths
    smaller_slack = 2 * widths / (2 + magnitudes + np.hypot(2, magnitudes))
    return np.where(
        residuals > 0,
        [smaller_slack, widths - smaller_slack],
        [widths - smaller_slack, smaller_slack],
    )
