"""The model whose penalized coefficients are zero, and the alphas that select it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._optim.status import Status
from .data.dataset import Dataset
from .fit import fit_single_target
from .objective.objective import Objective
from .preconditioning.preconditioner import Preconditioner
from .solvers.settings import RegressionSettings


class NullModel(NamedTuple):
    point: Array
    converged: bool
    min_alpha: float  # It is optimal at this alpha and at every larger one.


def fit_null_model(
    data: Dataset, preconditioner: Preconditioner, settings: RegressionSettings
) -> NullModel:
    """Fit one target's intercept and unpenalized features.

    `settings` holds the penalty at alpha = 1, which must have an L1 term.
    """
    columns, penalty = preconditioner.columns, settings.penalty
    factors = np.broadcast_to(penalty.factors, data.n_features)
    is_penalized = columns.is_varying & (factors > 0)
    if settings.is_least_squares and not len(penalty.unpenalized):
        point = np.append(columns.target_mean, np.zeros(data.n_features))
        objective = Objective(preconditioner.compress(data), settings.loss, penalty)
        gradient, converged = objective.evaluate_loss(point).gradient, True
    else:
        # By Cauchy-Schwarz, no gradient exceeds the norm of its column times that of y.
        bound = 4 * max(columns.compute_target_scales(data)[0], 1.0)
        dominant_penalty = replace(
            penalty, l1=bound, l2=0.0, factors=columns.rms * (factors > 0)
        )
        result = fit_single_target(
            data, preconditioner, replace(settings, penalty=dominant_penalty)
        )
        assert result.gradient is not None
        point, gradient = result.point.copy(), result.gradient
        point[1:][is_penalized] = 0
        converged = result.status is Status.CONVERGED
    magnitudes = penalty.compute_descent_rates(columns.center_gradient(gradient))[
        is_penalized
    ]
    min_alpha = (magnitudes / factors[is_penalized]).max(initial=0) / penalty.l1
    return NullModel(point, converged, float(min_alpha))
