"""The display of a solver's iterates over the contours of its cost."""

import contextlib
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline

from .._base.types import Array
from .._linear.estimator.loss_slice import make_cost_slice
from .._linear.regressor import GDRegressor
from .base import Display, get_named_estimators, unwrap_estimator

# Per axis. Each grid point costs a pass over the data.
_N_COST_GRID_POINTS = 70
# Enough to show the curvature without hiding the path.
_N_CONTOURS = 14
# The grid extends this factor beyond the farthest iterate, to keep it off the edge.
_GRID_PADDING_FACTOR = 1.15


class DescentPathDisplay(Display):
    """A GDRegressor's steps, over the contours of its cost in two parameters.

    Parameters
    ----------
    path : ndarray of shape (n_steps + 1, 2), or dict of them
        The two parameters at the start, and after each step; of several fits, by name.
    grid : ndarray of shape (2, n, n)
        The values of the two parameters at the grid points.
    cost : ndarray of shape (n, n)
        The cost at each grid point.
    labels : list of str
        The names of the two parameters.

    Attributes
    ----------
    contours_ : ContourSet
        The cost.
    lines_ : list of Line2D
        The paths.
    line_ : Line2D
        The first path.
    ax_, figure_ : Axes, Figure
        The axes and the figure that contain the display.

    Examples
    --------
    >>> from sklearn_gd import DescentPathDisplay, GDRegressor
    >>> X, y = [[0], [1], [2]], [1, 2, 4]
    >>> model = GDRegressor(solver="gd", learning_rate=0.5, store_path=True).fit(X, y)
    >>> DescentPathDisplay.from_estimator(model, X, y).labels
    ['intercept', 'coefficient of x0']
    """

    def __init__(
        self,
        *,
        path: Array | dict[str, Array],
        grid: Array,
        cost: Array,
        labels: list[str],
    ) -> None:
        self.path, self.grid, self.cost, self.labels = path, grid, cost, labels

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        features: Sequence[int | str] | None = None,
        sample_weight: Any = None,
        ax: Any = None,
    ) -> Self:
        """Draw the path of a fit with ``store_path=True`` and one target.

        The other coefficients are fixed at their fitted values. So with more than two
        parameters the contours are a slice, and the path is projected onto it. With
        early stopping the path ends at ``best_iter_``.

        Parameters
        ----------
        estimator : GDRegressor, Pipeline, list or dict
            The fitted estimator; or several, in a list or a dict, which should have
            the same objective and features. The contours are those of the first.
        X, y : array-like
            The data that it was fitted to.
        features : list of int or str, default=None
            Two features, by index or name; or one, to pair with the intercept. By
            default the first two, if there are two.
        sample_weight : array-like, default=None
            The weights that it was fitted with.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        display : DescentPathDisplay
            The display, drawn.
        """
        estimators = get_named_estimators(estimator, (GDRegressor,))
        first_estimator = next(iter(estimators.values()))
        model, X = unwrap_estimator(first_estimator, (GDRegressor,), X)
        parameter_indices, labels = _select_parameters(
            model, _get_feature_names(first_estimator, model), features
        )
        paths = {
            name: _get_parameter_path(fitted) for name, fitted in estimators.items()
        }
        feature_counts = {name: path.shape[1] - 1 for name, path in paths.items()}
        if len(set(feature_counts.values())) > 1:
            raise ValueError(
                "The models in estimator must have the same features; got "
                f"n_features_in_ of {feature_counts}."
            )
        paths = {name: path[:, parameter_indices] for name, path in paths.items()}
        path = next(iter(paths.values()))

        # Center the grid on the last iterate, to show the contours on all its sides.
        max_distance = abs(np.vstack([*paths.values()]) - path[-1]).max(axis=0)
        half_width = _GRID_PADDING_FACTOR * max_distance
        half_width[half_width == 0] = half_width.max() or 1.0
        ticks = path[-1] + np.linspace(-half_width, half_width, _N_COST_GRID_POINTS)
        grid = np.array(np.meshgrid(*ticks.T))
        cost = make_cost_slice(model, X, y, sample_weight, parameter_indices)
        costs = np.apply_along_axis(cost, 0, grid)
        display_path = path if first_estimator is estimator else paths
        return cls(path=display_path, grid=grid, cost=costs, labels=labels).plot(ax)

    def _draw(self, ax: Any) -> None:
        # For a quadratic cost, these levels give evenly spaced ellipses.
        fractions = np.linspace(0, 1, _N_CONTOURS)[1:] ** 2
        levels = self.cost.min() + np.ptp(self.cost) * fractions
        self.contours_ = ax.contour(
            *self.grid,
            self.cost,
            np.unique(levels),
            cmap="Blues_r",
            linewidths=1,
            vmax=1.5 * levels[-1] - 0.5 * levels[0],
        )
        paths = self.path if isinstance(self.path, dict) else {"": self.path}
        self.lines_ = []
        for k, (name, path) in enumerate(paths.items()):
            self.lines_ += ax.plot(*path.T, ".-", color=f"C{k + 1}", linewidth=1)
            ax.plot(*path[0], "o", color="black", label=None if k else "start")
            label = f"{name}, " * bool(name) + f"step {len(path) - 1}"
            color = f"C{k + 1}" if name else "C3"
            ax.plot(*path[-1], "*", color=color, markersize=13, label=label)
        self.line_ = self.lines_[0]
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1])
        ax.legend(framealpha=1)


def _get_parameter_path(fitted: Any) -> Array:
    """Return rows of [intercept, coefficients], from the start to the fitted model."""
    model, _ = unwrap_estimator(fitted, (GDRegressor,))
    if not hasattr(model, "coef_path_") or model.coef_.ndim > 1:
        raise ValueError(
            "This display needs coef_path_ for one target: call fit with "
            "store_path=True and a one-dimensional y; got "
            f"store_path={model.store_path} and coef_ of shape {model.coef_.shape}."
        )
    start = np.append(model.initial_intercept_, model.initial_coef_)
    steps = np.column_stack([model.intercept_path_, model.coef_path_])
    return np.vstack([start, steps[: getattr(model, "best_iter_", None)]])


def _get_feature_names(estimator: Any, model: Any) -> list[str]:
    if isinstance(estimator, Pipeline) and len(estimator) > 1:
        with contextlib.suppress(AttributeError):  # Some transformers give no names.
            return list(estimator[:-1].get_feature_names_out())
    default_names = (f"x{k}" for k in range(model.n_features_in_))
    return list(getattr(model, "feature_names_in_", default_names))


def _select_parameters(
    model: Any, names: list[str], features: Any
) -> tuple[list[int], list[str]]:
    """Return two indices into [intercept, coefficients], and their axis labels."""
    feature_indices = range(model.n_features_in_)
    selected = feature_indices[:2] if features is None else features
    selected = [selected] if isinstance(selected, str | int) else list(selected)
    if unknown := [f for f in selected if f not in names and f not in feature_indices]:
        raise ValueError(
            f"The model has no feature {unknown[0]!r}: features must hold feature "
            f"names, or indices below {model.n_features_in_}."
        )
    parameter_indices = [1 + (names.index(f) if f in names else f) for f in selected]
    if len(parameter_indices) == 1 and model.fit_intercept:
        parameter_indices.insert(0, 0)
    if len(parameter_indices) != 2 or parameter_indices[0] == parameter_indices[1]:
        raise ValueError(
            "features must select two parameters: two distinct features, or one with "
            f"fit_intercept=True; got {selected} with "
            f"fit_intercept={model.fit_intercept}."
        )
    labels = [
        f"coefficient of {names[k - 1]}" if k else "intercept"
        for k in parameter_indices
    ]
    return parameter_indices, labels
