"""A fitted model's cost, as a function of two of its parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils.validation import validate_data

from ..._base.arrays import as_dense
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..._base.validation import check_sample_weight
from ..data.dataset import Dataset
from ..data.design import make_design
from ..data.sources import ArraySource
from ..data.validation import make_row_batch
from ..objective.loss_sums import LOSS_SUM, compute_mean_loss
from .parameters import make_loss, make_penalty


def make_cost_slice(
    model: Any, X: Any, y: Any, sample_weight: Any, entries: list[int]
) -> Callable[[Array], float]:
    """Return the cost as a function of two `entries` of [intercept, coefficients].

    The other coefficients keep their fitted values. If the intercept is not in
    `entries`, it is adjusted to keep the prediction at the mean of X constant.
    """
    X, y = validate_data(
        model, X, y, reset=False, accept_sparse="csr", dtype=np.float64, y_numeric=True
    )
    weights = check_sample_weight(sample_weight, len(y))
    fitted_parameters = np.append(model.intercept_, model.coef_)
    columns = np.column_stack(
        [as_dense(X[:, [entry - 1]]) if entry else np.ones(len(y)) for entry in entries]
    )
    if model.fit_intercept and 0 not in entries:
        columns -= np.average(columns, axis=0, weights=weights)
    predictions = X @ fitted_parameters[1:] + fitted_parameters[0]
    varied_terms = columns @ fitted_parameters[entries]
    loss = make_loss(model, getattr(model, "epsilon_", model.epsilon))
    fixed_coef = []
    if loss.is_translation_invariant:
        y = y - predictions + varied_terms
    else:  # The rest of the prediction is a feature whose coefficient is one.
        columns = np.column_stack([columns, predictions - varied_terms])
        fixed_coef = [1.0]
    source = ArraySource(make_row_batch(columns, y, weights), WorkerPool())
    data: Dataset = make_design(source, has_intercept=False)
    penalty = make_penalty(model)
    if loss.is_squared_error:
        data = data.to_compressed(data.compute_r_factor())

    def compute_cost(values: Array) -> float:
        parameters = fitted_parameters.copy()
        parameters[entries] = values
        totals, _ = compute_mean_loss(data, loss, np.array([0.0, *values, *fixed_coef]))
        return totals[LOSS_SUM] + penalty(parameters[1:])

    return compute_cost
