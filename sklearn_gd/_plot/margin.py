"""The display of an SVM's boundary, margins and support vectors, or its tube."""

from typing import Any, Self

import numpy as np
from sklearn.utils import check_array, column_or_1d

from .._base.arrays import as_dense
from .._base.types import Array
from .._svm.one_class import DualOneClassSVM
from .._svm.svc import DualSVC
from .._svm.svr import DualSVR
from .base import Display, unwrap_estimator

# Per axis: enough that the regions' edges look smooth.
_N_DECISION_GRID_POINTS = 300
# The fraction of the data's range that is added on each side, so no marker is cut off.
_PADDING_FRACTION = 0.08
# With more classes the legend is outside the axes, as it would hide the data.
_MAX_CLASSES_IN_INNER_LEGEND = 3
_IMSHOW_OPTIONS = {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}


class MarginDisplay(Display):
    """An SVM's boundary and margins, with its free and its bounded support vectors.

    Free ones lie exactly on a margin. Bounded ones are inside it, or on the wrong side.
    With more than two classes there are regions, and no margins.

    A regression is drawn as y against its one feature, or else against its prediction.
    Its margins are the edges of the tube, and bounded support vectors lie outside.

    Parameters
    ----------
    X : ndarray of shape (n_samples, 2)
        The training rows; in a regression, their x coordinate and their y.
    groups : ndarray of shape (n_samples,)
        Each row's index into `classes`.
    classes : list
        The labels. Empty for a one-class SVM or a regression.
    free, bounded : ndarray of int
        The row indices of the free and of the bounded support vectors.
    grid : ndarray of shape (2, n, n)
        The two features at each grid point. A regression has one row of points.
    response : ndarray of shape (n, n)
        The decision value at each grid point; with over two classes, the class index.
    labels : list of str
        The names of the axes.
    epsilon : float, default=None
        The half-width of a regression's tube.

    Attributes
    ----------
    contours_ : ContourSet or None
        The boundary and the margins.
    tube_ : PolyCollection or None
        A regression's tube.
    free_, bounded_ : PathCollection
        The markers around the support vectors.
    ax_, figure_ : Axes, Figure
        The axes and the figure that contain the display.

    Examples
    --------
    >>> from sklearn_gd import DualSVC, MarginDisplay
    >>> X, y = [[3, 3], [4, 3], [1, 1]], [1, 1, -1]
    >>> MarginDisplay.from_estimator(DualSVC(kernel="linear").fit(X, y), X, y).free
    array([2, 0], dtype=int32)
    """

    def __init__(
        self,
        *,
        X: Array,
        groups: Array,
        classes: list[Any],
        free: Array,
        bounded: Array,
        grid: Array,
        response: Array,
        labels: list[str],
        epsilon: float | None = None,
    ) -> None:
        self.X, self.groups, self.classes = X, groups, classes
        self.free, self.bounded = free, bounded
        self.grid, self.response, self.labels = grid, response, labels
        self.epsilon = epsilon

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any = None, *, ax: Any = None
    ) -> Self:
        """Draw a model that was fitted to two features, or any regression.

        Parameters
        ----------
        estimator : estimator
            A fitted kernel estimator of this package, a search, or a Pipeline that
            ends in one. A pipeline is drawn in its input features if there are two
            and none is missing, and otherwise in the transformed ones.
        X : array-like of shape (n_samples, n_features)
            The rows that it was fitted to, in the same order.
        y : array-like of shape (n_samples,), default=None
            Their labels. Without them, rows are colored by their prediction. A
            regression needs its targets.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        display : MarginDisplay
            The display, drawn.
        """
        estimator_types = DualSVC, DualOneClassSVM, DualSVR
        model, transformed = unwrap_estimator(estimator, estimator_types, X)
        if isinstance(model, DualSVR):
            return cls(**_build_regression_parameters(estimator, model, X, y)).plot(ax)
        points = _try_convert_to_array(X)
        if points is None:
            estimator, X, points = (
                model,
                transformed,
                _try_convert_to_array(transformed),
            )
        if points is None or len(points) != model.shape_fit_[0]:
            raise ValueError(
                f"X must be the {model.shape_fit_[0]} training rows, with two features "
                f"before or after any transformers; the SVM got shape {np.shape(X)}."
            )
        low, high = points.min(axis=0), points.max(axis=0)
        padding = _PADDING_FRACTION * np.where(high > low, high - low, 1)
        # A transformer may need positive features to stay positive.
        low = np.maximum(low - padding, np.where(low > 0, low / 2, -np.inf))
        ticks = np.linspace(low, high + padding, _N_DECISION_GRID_POINTS)
        grid = np.array(np.meshgrid(*ticks.T))
        grid_rows, names = (
            _wrap_like(X, grid.reshape(2, -1).T),
            getattr(X, "columns", None),
        )

        classes = getattr(model, "classes_", np.empty(0))
        groups = np.zeros(len(points), int)
        if len(classes):
            labels = estimator.predict(X) if y is None else column_or_1d(y)
            if len(labels) != len(points) or not np.isin(labels, classes).all():
                raise ValueError(
                    f"y must hold one of {classes} for each of the {len(points)} rows "
                    f"of X; got {len(labels)} labels, with values {np.unique(labels)}."
                )
            groups = classes.searchsorted(labels)
        if len(classes) > 2:
            response = classes.searchsorted(estimator.predict(grid_rows))
        else:
            response = estimator.decision_function(grid_rows)
        return cls(
            X=points,
            groups=groups,
            classes=classes.tolist(),
            free=model.support_[~model.at_bound_],
            bounded=model.support_[model.at_bound_],
            grid=grid,
            response=response.reshape(grid[0].shape),
            labels=["x0", "x1"] if names is None else list(map(str, names)),
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        from matplotlib import colormaps

        n_classes = len(self.classes)
        palette = colormaps["tab10"](range(10))
        if n_classes > len(palette):
            palette = colormaps["turbo"](np.linspace(0, 1, n_classes))
        self.contours_ = self.tube_ = None
        if self.epsilon is None:
            self._draw_regions(ax, palette)
        else:
            x_values, predictions = self.grid[0, 0], self.response[0]
            edges = predictions - self.epsilon, predictions + self.epsilon
            self.tube_ = ax.fill_between(x_values, *edges, color=palette[0], alpha=0.15)
            ax.plot(x_values, predictions, "k-", linewidth=1)
            ax.plot(x_values, np.transpose(edges), "k--", linewidth=1)

        outline_style = {"facecolors": "none", "edgecolors": "black"}
        self.free_ = ax.scatter(
            *self.X[self.free].T, s=90, label="free", **outline_style
        )
        self.bounded_ = ax.scatter(
            *self.X[self.bounded].T,
            s=40,
            marker="s",
            alpha=0.35,
            label="bounded",
            **outline_style,
        )
        for k, name in enumerate(self.classes or [None]):
            label = None if name is None else str(name)
            ax.scatter(*self.X[self.groups == k].T, s=12, color=palette[k], label=label)
        ax.set(xlabel=self.labels[0], ylabel=self.labels[1])
        legend_placement: dict[str, Any] = {}
        if n_classes > _MAX_CLASSES_IN_INNER_LEGEND:
            legend_placement = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ax.legend(fontsize="small", framealpha=1, **legend_placement)

    def _draw_regions(self, ax: Any, palette: Array) -> None:
        from matplotlib import colors

        n_classes, regions = len(self.classes), self.response
        if n_classes <= 2:
            level_styles = {-1: "--", 0: "-", 1: "--"} if n_classes else {0: "-"}
            style = {"linestyles": list(level_styles.values()), "linewidths": 1}
            self.contours_ = ax.contour(
                *self.grid, regions, list(level_styles), colors="black", **style
            )
            regions = regions > 0 if n_classes else np.where(regions >= 0, 0, np.nan)
        color_options = {
            "cmap": colors.ListedColormap(palette),
            "vmax": len(palette) - 1,
        }
        extent = [bound for ticks in self.grid for bound in (ticks.min(), ticks.max())]
        ax.imshow(
            regions,
            **color_options,
            vmin=0,
            alpha=0.15,
            extent=extent,
            **_IMSHOW_OPTIONS,
        )


def _build_regression_parameters(
    estimator: Any, model: DualSVR, X: Any, y: Any
) -> dict[str, Any]:
    """Return the display's parameters for a regression."""
    predictions = estimator.predict(X)
    if y is None or not len(predictions) == len(y) == model.shape_fit_[0]:
        raise ValueError(
            f"X and y must be the {model.shape_fit_[0]} training rows; got "
            f"{len(predictions)} rows, and y={'None' if y is None else np.shape(y)}."
        )
    points = _try_convert_to_array(X, n_features=1)
    x_values = predictions if points is None else points[:, 0]
    ticks = response = np.linspace(
        x_values.min(), x_values.max(), _N_DECISION_GRID_POINTS
    )
    label = "prediction"
    if points is not None:
        response = estimator.predict(_wrap_like(X, ticks[:, None]))
        label = str(getattr(X, "columns", ["x0"])[0])
    return {
        "X": np.column_stack([x_values, column_or_1d(y, dtype=np.float64)]),
        "groups": np.zeros(len(predictions), int),
        "classes": [],
        "free": model.support_[~model.at_bound_],
        "bounded": model.support_[model.at_bound_],
        "grid": np.array([[ticks], [response]]),
        "response": response[None],
        "labels": [label, str(getattr(y, "name", None) or "y")],
        "epsilon": getattr(model, "epsilon_", model.epsilon),
    }


def _wrap_like(X: Any, rows: Array) -> Any:
    """Return `rows` as a data frame of X's type and columns, if X is a data frame."""
    if not hasattr(X, "columns"):
        return rows
    return type(X)(dict(zip(X.columns, rows.T, strict=True)))


def _try_convert_to_array(X: Any, n_features: int = 2) -> Array | None:
    """Return X as an array, or None unless it has `n_features` finite columns."""
    if np.shape(X)[1:] != (n_features,):
        return None
    try:
        return as_dense(check_array(X, accept_sparse=True, dtype=np.float64))
    except ValueError:
        return None
