"""The elastic-net penalty on the coefficients, and the constraint on their signs."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..._base.types import Array


@dataclass(frozen=True)
class Penalty:
    """sum(factors * (l1 * |w| + l2 / 2 * w^2)), with w >= 0 if `positive` is set."""

    l1: float
    l2: float
    positive: bool = False
    factors: Any = 1.0  # A scalar, or an array with one entry for each feature.

    def __call__(self, coef: Array) -> float:
        return self.compute_l1_term(coef) + float((self.l2_strengths * coef) @ coef) / 2

    def compute_l1_term(self, coef: Array) -> float:
        return (self.l1_strengths * np.abs(coef)).sum() if self.l1 else 0.0

    @cached_property
    def l1_strengths(self) -> Array | float:
        """The L1 strength of each feature, or a scalar if all are equal."""
        return self.l1 and self.l1 * self.factors

    @cached_property
    def l2_strengths(self) -> Array | float:
        return self.l2 and self.l2 * self.factors

    @property
    def unpenalized(self) -> Array:
        """The indices of the features whose factor is zero."""
        return np.flatnonzero(self.factors == 0)

    @property
    def min_l2(self) -> float:
        return self.l2 and float(np.min(self.l2_strengths))

    @property
    def is_nonsmooth(self) -> bool:
        """True if the penalty is not differentiable at zero, which gives sparsity."""
        return bool(self.l1 or self.positive)

    def scale_strength(self, alpha: float) -> "Penalty":
        return Penalty(alpha * self.l1, alpha * self.l2, self.positive, self.factors)

    def get_strengths(self, features: Array) -> tuple[Array, Array]:
        """Return the L1 and the L2 strengths of `features`."""
        factors = self.factors
        selected_factors = (
            factors[features] if np.ndim(factors) else np.full(len(features), factors)
        )
        return self.l1 * selected_factors, self.l2 * selected_factors

    def compute_descent_rates(self, gradient: Array) -> Array:
        """Return the rate at which the loss falls as each coefficient leaves zero."""
        return -gradient if self.positive else np.abs(gradient)

    def soft_threshold(self, values: Array, threshold: float | Array) -> Array:
        """Soft-threshold `values`, and project them if `positive` is set."""
        return values - np.clip(
            values, -np.inf if self.positive else -threshold, threshold
        )

    def compute_min_subgradient(self, coef: Array, gradient: Array) -> Array:
        """Add the subgradient of the L1 term to `gradient`; zero means optimal.

        At a zero coefficient, it takes the subgradient that minimizes the sum's norm.
        """
        at_zero = -self.soft_threshold(-gradient, self.l1_strengths)
        return np.where(
            coef == 0, at_zero, gradient + self.l1_strengths * np.sign(coef)
        )
