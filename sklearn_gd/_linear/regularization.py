"""The public regularization path."""

import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._base.parallel.pool import WorkerPool
from .._base.types import Array
from .alpha_grid import check_alphas, make_grid
from .data import inputs
from .data.design import make_design
from .data.sources import RowSource
from .data.used_columns import UsedColumns, find_used_columns
from .estimator.parameters import can_shift_targets, check_parameters, make_settings
from .fit import choose_preconditioner_for_solver
from .path import solve_path
from .preconditioning.preconditioner import PreconditionerKind
from .regressor import GDRegressor
from .solvers.settings import RegressionSettings

# The parameters of GDRegressor that a path takes.
PATH_PARAMETERS = (
    "l1_ratio",
    "penalty_factor",
    "positive",
    "loss",
    "epsilon",
    "quantile",
    "fit_intercept",
    "max_iter",
    "tol",
    "n_jobs",
)


class RegularizationPath(NamedTuple):
    alphas: Array
    coefs: Array
    intercepts: Array
    converged: Array


def regularization_path(
    X: Any, y: Any, sample_weight: Any = None, *, alphas: Any = 100, **parameters: Any
) -> RegularizationPath:
    """Fit `GDRegressor` at many values of alpha, much faster than by separate fits.

    Each model passes the same test of optimality as a single fit.

    Parameters
    ----------
    X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
        The features.
    y : array-like of shape (n_samples,) or (n_samples, n_targets)
        The targets.
    sample_weight : array-like of shape (n_samples,), default=None
        Non-negative weights.
    alphas : int or array-like, default=100
        The values, or how many to choose, as in :class:`GDRegressorCV`.
    **parameters : dict
        Any of :class:`GDRegressor`'s `l1_ratio`, `penalty_factor`, `positive`, `loss`,
        `epsilon`, `quantile`, `fit_intercept`, `max_iter`, `tol` and `n_jobs`, with the
        same defaults. Give ``l1_ratio=1`` for the lasso.

    Returns
    -------
    alphas : ndarray of shape (n_alphas,)
        The values, from the largest down. The four results form a named tuple.
    coefs : ndarray of shape (n_alphas, n_features) or (n_alphas, n_targets, n_features)
        The coefficients at each.
    intercepts : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
        The intercepts.
    converged : ndarray of shape (n_alphas,)
        Whether each fit met `tol`. If one did not, there is a ``ConvergenceWarning``.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import regularization_path
    >>> X, y = load_diabetes(return_X_y=True)
    >>> path = regularization_path(X, y, alphas=[2, 1, 0.1, 0.001], l1_ratio=1)
    >>> (path.coefs != 0).sum(axis=1).tolist()
    [2, 3, 7, 10]
    """
    if unknown := sorted(set(parameters) - set(PATH_PARAMETERS)):
        raise TypeError(
            f"regularization_path got the unexpected arguments {unknown}. Of "
            f"GDRegressor's parameters it takes {', '.join(PATH_PARAMETERS)}."
        )
    model = GDRegressor(1.0, **parameters)
    check_parameters(model)
    check_alphas(alphas)
    with WorkerPool(model.n_jobs) as workers:
        source, is_1d_target = inputs.make_source(
            model, X, y, sample_weight, workers, reset=True
        )
        data = make_design(
            source, bool(model.fit_intercept), shifts_targets=can_shift_targets(model)
        )
        used_columns = find_used_columns(data)
        data = used_columns.select_data(data)
        settings = make_path_settings(model, data.source, used_columns)
        if (
            choose_preconditioner_for_solver(data, settings, is_shared=True)
            is PreconditionerKind.CHOLESKY
        ):
            data = replace(data, precomputed_gram=data.compute_gram())
        alphas = make_grid(alphas, data, settings)
        models, converged = solve_path(
            data, settings, alphas, workers.raise_if_cancelled
        )
    warn_path_not_converged("regularization_path", converged, model.tol)
    models = models[:, 0] if is_1d_target else models
    coefs = used_columns.expand_columns(models[..., 1:])
    return RegularizationPath(alphas, coefs, models[..., 0], converged)


def make_path_settings(
    model: GDRegressor, source: RowSource, used_columns: UsedColumns
) -> RegressionSettings:
    """Resolve the parameters of a `model` whose alpha is 1."""
    if model.tol is None:
        raise ValueError("tol must be a number or 'auto' along a path; got None.")
    return make_settings(
        model, source, np.random.RandomState(0), math.inf, used_columns=used_columns
    )


def warn_path_not_converged(name: str, converged: Array, tol: Any) -> None:
    if not converged.all():
        warnings.warn(
            f"{np.count_nonzero(converged == 0)} of the {converged.size} fits of "
            f"{name} did not reach tol={tol!r}. Remove the smallest alphas, or "
            "raise max_iter or tol.",
            ConvergenceWarning,
            stacklevel=3,
        )
