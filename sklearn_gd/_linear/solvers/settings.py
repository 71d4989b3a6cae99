"""The validated and resolved parameters of a fit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..._optim.monitor import StoppingRule
from ..objective.losses import ABSOLUTE_ERROR, Loss
from ..objective.penalty import Penalty

SCHEDULES = ("auto", "constant", "invscaling", "adaptive")


@dataclass(frozen=True, kw_only=True)
class RegressionSettings:
    solver: str
    loss: Loss
    # True if Huber's threshold follows the residual scale.
    tunes_threshold: bool
    penalty: Penalty
    stopping: StoppingRule
    learning_rate: float | None
    momentum: float
    batch_size: int | None
    schedule: str
    shuffle: bool
    average: bool
    rng: np.random.RandomState

    def scale_strength(self, alpha: float) -> "RegressionSettings":
        """Return these settings with the penalty multiplied by `alpha`."""
        return replace(self, penalty=self.penalty.scale_strength(alpha))

    @property
    def is_least_squares(self) -> bool:
        return self.loss.is_squared_error and not self.tunes_threshold

    @property
    def is_robust(self) -> bool:
        return self.tunes_threshold or self.loss.max_derivative < math.inf

    @property
    def validation_loss(self) -> Loss:
        """The loss on validation rows, which must not vary between models."""
        return ABSOLUTE_ERROR if self.tunes_threshold else self.loss

    @property
    def is_adaptive(self) -> bool:
        """True if the schedule is "adaptive", explicitly or by default."""
        is_automatic = self.schedule == "auto" and self.learning_rate is None
        return is_automatic or self.schedule == "adaptive"
