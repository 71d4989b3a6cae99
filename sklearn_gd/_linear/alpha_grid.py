"""The default grid of alphas for a dataset."""

import math
from typing import Any

import numpy as np

from .._base.types import Array
from .._base.validation import check_number
from .data.dataset import Dataset
from .fit import choose_preconditioner_for_solver
from .null_model import fit_null_model
from .preconditioning.preconditioner import PreconditionerKind, build_preconditioner
from .solvers.settings import RegressionSettings

# The largest ratio of a lasso grid's last value to its first: LassoCV's default eps.
_LASSO_RANGE = 1e-3
# The same for ridge, which shrinks gradually and so needs a wider range.
_RIDGE_RANGE = 1e-7
# The grid extends until the feature of lowest variance would enter at this correlation,
# and be shrunk by this fraction.
_WEAK_EFFECT = 1e-2
# The first alpha exceeds the null model's `min_alpha` by this fraction, which covers
# its rounding error under squared error.
_EXACT_MARGIN = 1e-10
# The margin for other losses covers the solver's error. At `min_alpha` itself, a
# piecewise linear loss has other minimizers too.
_ITERATIVE_MARGIN = 5e-4
# A `min_alpha` below this fraction of the grid's last value is the solver's error.
_NEGLIGIBLE_ALPHA_RATIO = 1e-6
# At this multiple of the Hessian's trace, ridge shrinks every direction over tenfold.
_RIDGE_START_RATIO = 10


def check_alphas(alphas: Any) -> None:
    if np.ndim(alphas) == 0:
        check_number("alphas, unless an array,", alphas, 0, integer=True)
    elif np.ndim(alphas) > 1 or not len(alphas):
        raise ValueError(f"alphas must be a list of positive numbers; got {alphas!r}.")
    else:
        for alpha in alphas:
            check_number("Each of the alphas", alpha, 0)


def make_grid(alphas: Any, data: Dataset, settings: RegressionSettings) -> Array:
    """Return the array `alphas` in descending order, or choose that number of values.

    `settings` holds the penalty at alpha = 1.
    """
    if np.ndim(alphas):
        return np.sort(np.asarray(alphas, float))[::-1].copy()
    penalty = settings.penalty
    if settings.is_least_squares and penalty.l1 and data.precomputed_gram is not None:
        # Saves the passes.
        data = build_preconditioner(PreconditionerKind.CHOLESKY, data, 0.0).compress(
            data
        )
    needs_null_fit = settings.loss.is_piecewise_linear and penalty.l1
    kind = (
        choose_preconditioner_for_solver(data, settings)
        if needs_null_fit
        else PreconditionerKind.DIAGONAL
    )
    preconditioner = build_preconditioner(kind, data, 0.0)
    columns = preconditioner.columns
    factors = np.broadcast_to(penalty.factors, data.n_features)
    is_penalized = columns.is_varying & (factors > 0)
    std, factors = columns.std[is_penalized], factors[is_penalized]
    if not is_penalized.any():
        return np.geomspace(1, _LASSO_RANGE, alphas)

    y_scale = float(columns.compute_target_scales(data).max())
    derivative_scale = 1.0 if settings.loss.is_piecewise_linear else y_scale
    curvatures = std**2 / factors * derivative_scale / y_scale
    last_alpha = (
        _WEAK_EFFECT * curvatures.min() / penalty.l2 if penalty.l2 else math.inf
    )
    if not penalty.l1:
        first_alpha = _RIDGE_START_RATIO * curvatures.sum()
        return np.geomspace(
            first_alpha, min(_RIDGE_RANGE * first_alpha, last_alpha), alphas
        )
    last_alpha = min(
        last_alpha, _WEAK_EFFECT * derivative_scale * (std / factors).min() / penalty.l1
    )
    first_alpha = max(
        fit_null_model(
            target_data, preconditioner.select_target(target), settings
        ).min_alpha
        for target, target_data in enumerate(data.split_targets())
    )
    first_alpha *= 1 + (
        _EXACT_MARGIN if settings.is_least_squares else _ITERATIVE_MARGIN
    )
    # The null model is optimal without a penalty.
    if first_alpha < _NEGLIGIBLE_ALPHA_RATIO * last_alpha:
        first_alpha = last_alpha
    # Wide data is interpolated long before every feature could enter.
    last_alpha = math.inf if data.is_wide else last_alpha
    return np.geomspace(
        first_alpha, min(_LASSO_RANGE * first_alpha, last_alpha), alphas
    )
