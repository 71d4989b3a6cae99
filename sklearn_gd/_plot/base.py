"""The base class of the displays, and helpers that unwrap their estimators."""

from collections.abc import Mapping
from typing import Any, Self

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted


class Display:
    """`from_estimator` computes, the constructor stores, and `plot` draws."""

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        self : object
            The display, with `ax_` and `figure_`.
        """
        if ax is None:
            import matplotlib.pyplot as plt  # An optional dependency.

            _, ax = plt.subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError


def unwrap_estimator(
    estimator: Any, estimator_types: tuple[type, ...], X: Any = None
) -> tuple[Any, Any]:
    """Return the estimator inside any pipelines and searches, and its transformed X."""
    while not isinstance(estimator, estimator_types):
        if isinstance(estimator, Pipeline):
            if X is not None and len(estimator) > 1:
                X = estimator[:-1].transform(X)
            estimator = estimator[-1]
        elif hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        else:
            check_is_fitted(estimator)
            names = " or ".join(
                estimator_type.__name__ for estimator_type in estimator_types
            )
            raise TypeError(
                f"This display needs a {names}, or a Pipeline that ends in one, as "
                "its estimator; "
                f"got {type(estimator).__name__}."
            )
    check_is_fitted(estimator)
    return estimator, X


def get_named_estimators(
    estimators: Any, estimator_types: tuple[type, ...]
) -> dict[str, Any]:
    """Map names to one estimator, a list or a dict. The default name is `solver_`."""
    if isinstance(estimators, Mapping):
        named = {str(name): estimator for name, estimator in estimators.items()}
    else:
        named = {}
        for estimator in [estimators] if hasattr(estimators, "fit") else estimators:
            name = unwrap_estimator(estimator, estimator_types)[0].solver_
            named[f"{name} ({len(named) + 1})" if name in named else name] = estimator
    if not named:
        raise ValueError(
            f"estimator must hold at least one fitted estimator; got {estimators!r}."
        )
    return named
