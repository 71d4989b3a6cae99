"""The display of the optimality gap or the loss against the iteration."""

from typing import Any, Self

import numpy as np

from .._base.types import Array
from .._base.validation import check_option
from .._linear.regressor import GDRegressor
from .._svm.linear_svc import DualLinearSVC
from .._svm.one_class import DualOneClassSVM
from .._svm.svc import DualSVC
from .._svm.svr import DualSVR
from .base import Display, get_named_estimators, unwrap_estimator

# A logarithmic axis cannot show zero, and smaller values are float64 rounding error.
_MIN_PLOTTED_VALUE = 1e-16
# A curve with more points has no markers, as they would overlap.
_MAX_MARKERS = 30


class ConvergenceDisplay(Display):
    """The convergence of one or several fits, step by step.

    Parameters
    ----------
    curves : dict
        For each fit's name, a list of arrays of shape (n_points, 2): steps and values.
        A classifier has one array for each pair of classes, or for each class.
    ylabel : str
        The label of the y axis.

    Attributes
    ----------
    lines_ : list of Line2D
        The curves.
    ax_, figure_ : Axes, Figure
        The axes and the figure that contain the display.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import ConvergenceDisplay, GDRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fits = [GDRegressor(solver=name).fit(X, y) for name in ("cg", "lbfgs")]
    >>> list(ConvergenceDisplay.from_estimator(fits).curves)
    ['cg', 'lbfgs']
    """

    def __init__(self, *, curves: dict[str, list[Array]], ylabel: str) -> None:
        self.curves, self.ylabel = curves, ylabel

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, quantity: str = "gap", ax: Any = None
    ) -> Self:
        """Draw the convergence curves that fitted estimators have recorded.

        Parameters
        ----------
        estimator : estimator, list or dict
            A fitted estimator of this package, or a Pipeline that ends in one; or
            several, in a list or a dict. The default name of each is its ``solver_``.
        quantity : {"gap", "loss"}, default="gap"
            "gap" is what `tol` bounds: ``distance_curve_`` or ``kkt_curves_``. "loss"
            is a GDRegressor's ``loss_curve_``.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        display : ConvergenceDisplay
            The display, drawn.
        """
        check_option("quantity", quantity, ["gap", "loss"])
        estimator_types: tuple[type, ...] = (GDRegressor,)
        if quantity == "gap":
            estimator_types += (DualSVC, DualLinearSVC, DualSVR, DualOneClassSVM)
        curves: dict[str, list[Array]] = {}
        labels = set()
        for name, fitted in get_named_estimators(estimator, estimator_types).items():
            model, _ = unwrap_estimator(fitted, estimator_types)
            label, curves[name] = _get_curves(model, quantity)
            labels.add(label)
        return cls(curves=curves, ylabel=" or ".join(sorted(labels))).plot(ax)

    def _draw(self, ax: Any) -> None:
        self.lines_ = []
        for name, curves in self.curves.items():
            style = {"label": name}
            for steps, values in (curve.T for curve in curves):
                marker = "." if len(steps) <= _MAX_MARKERS else None
                (line,) = ax.plot(
                    steps, values.clip(_MIN_PLOTTED_VALUE), marker=marker, **style
                )
                style = {"color": line.get_color()}
                self.lines_.append(line)
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set(xlabel="step", ylabel=self.ylabel, yscale="log", xlim=(0, None))
        ax.legend()


def _get_curves(model: Any, quantity: str) -> tuple[str, list[Array]]:
    """Return the label of the y axis, and the model's curves of `quantity`."""
    if not isinstance(model, GDRegressor):
        return "KKT violation", model.kkt_curves_
    if quantity == "loss":
        label, values = "loss", model.loss_curve_
    elif hasattr(model, "distance_curve_"):
        label, values = "distance from the optimum", model.distance_curve_
    else:
        raise ValueError(
            f"quantity={quantity!r} needs distance_curve_, which a stochastic "
            "partial_fit does not record; use quantity='loss'."
        )
    return label, [np.column_stack([np.arange(1, len(values) + 1), values])]
