"""The display of a search's score at each point of its grid."""

from typing import Any, Self

import numpy as np

from .._base.types import Array
from .._base.validation import check_option
from .._svm.model_selection.cv_results import get_metric_names
from .._svm.search import DualSVCCV, DualSVRCV
from .base import Display, unwrap_estimator

# The color scale starts at this quantile, or a few very low scores would dominate it.
_COLOR_MIN_QUANTILE = 0.3


class ScoreMapDisplay(Display):
    """The cross-validated scores of a DualSVCCV or a DualSVRCV, over C and gamma.

    With a single gamma, or a kernel that has none, it is a curve over C. A
    regression's scores are those at its best epsilon.

    Parameters
    ----------
    Cs, gammas : ndarray
        The grid, in ascending order.
    scores : ndarray of shape (n_gammas, n_Cs)
        The mean score over the folds.
    best : tuple of int
        The index into `scores` of the selected grid point.

    Attributes
    ----------
    artist_ : AxesImage or Line2D
        The scores.
    ax_, figure_ : Axes, Figure
        The axes and the figure that contain the display.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn_gd import DualSVCCV, ScoreMapDisplay
    >>> search = DualSVCCV().fit(*load_iris(return_X_y=True))
    >>> ScoreMapDisplay.from_estimator(search).scores.shape
    (7, 8)
    """

    def __init__(
        self, *, Cs: Array, gammas: Array, scores: Array, best: tuple[int, int]
    ) -> None:
        self.Cs, self.gammas, self.scores, self.best = Cs, gammas, scores, best

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, metric: str | None = None, ax: Any = None
    ) -> Self:
        """Draw the scores of a search.

        Parameters
        ----------
        estimator : DualSVCCV, DualSVRCV or Pipeline
            The fitted estimator.
        metric : str, default=None
            Which of several metrics to draw. By default the one that `refit` names.
            The marker is at ``best_index_`` or, without one, at the best score.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        display : ScoreMapDisplay
            The display, drawn.
        """
        search, _ = unwrap_estimator(estimator, (DualSVCCV, DualSVRCV))
        results, Cs, gammas = search.cv_results_, search.Cs_, search.gammas_
        metrics = get_metric_names(results)
        metric = metric or (metrics[0] if len(metrics) == 1 else search.refit)
        check_option("metric", metric, metrics)
        scores = results[f"mean_test_{metric}"].reshape(len(Cs), -1, len(gammas))
        best_index = getattr(
            search, "best_index_", results[f"rank_test_{metric}"].argmin()
        )
        C_index, epsilon_index, gamma_index = np.unravel_index(best_index, scores.shape)
        scores, C_order, gamma_order = (
            scores[:, epsilon_index].T,
            Cs.argsort(),
            gammas.argsort(),
        )
        best = int(gamma_order.argsort()[gamma_index]), int(C_order.argsort()[C_index])
        scores = scores[np.ix_(gamma_order, C_order)]
        return cls(
            Cs=Cs[C_order], gammas=gammas[gamma_order], scores=scores, best=best
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        (row, column), score = self.best, self.scores[self.best]
        if len(self.gammas) == 1:
            (self.artist_,) = ax.semilogx(self.Cs, self.scores[0], ".-")
            best_point = self.Cs[column], score
            ax.set(ylabel="mean score")
        else:
            color_min = np.nanquantile(self.scores, _COLOR_MIN_QUANTILE)
            self.artist_ = ax.imshow(
                self.scores, origin="lower", aspect="auto", vmin=color_min
            )
            ax.figure.colorbar(self.artist_, ax=ax, label="mean score", extend="min")
            ax.set_xticks(range(len(self.Cs)), map(_format_tick, self.Cs))
            ax.set_yticks(range(len(self.gammas)), map(_format_tick, self.gammas))
            best_point = column, row
            ax.set(ylabel="gamma")
        ax.plot(*best_point, "*", color="C3", markersize=15)
        ax.set(xlabel="C", title=f"best score {score:.3f}")


def _format_tick(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"
