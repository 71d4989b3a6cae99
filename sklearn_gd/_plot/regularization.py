"""The display of a linear model's coefficients and scores against alpha."""

from typing import Any, Self

import numpy as np

from .._base.types import Array
from .._linear.regressor import GDRegressor
from .._linear.regularization import PATH_PARAMETERS, regularization_path
from .._linear.search import GDRegressorCV
from .base import Display, unwrap_estimator

# The legend names this many features, each in its own color of the default cycle.
_N_LEGEND_FEATURES = 8
# More lines are slow to draw, and cannot be told apart.
_MAX_LINES = 500


class RegularizationPathDisplay(Display):
    """The coefficients against alpha, and the cross-validated score if there is one.

    The eight features with the largest coefficients are named in the legend. The score
    has its own axis on the right, with a band of one standard error.

    Parameters
    ----------
    alphas : ndarray of shape (n_alphas,)
        The strengths of the penalty.
    coefs : ndarray of shape (n_alphas, n_features)
        The coefficients at each, as from :func:`regularization_path`.
    scores : ndarray of shape (n_alphas, n_folds), default=None
        The held-out scores.
    alpha : float, default=None
        A value to mark.
    feature_names : array-like of shape (n_features,), default=None
        For the legend. By default "x0", "x1" and so on.

    Attributes
    ----------
    lines_ : list of Line2D
        The coefficients, in descending order of magnitude. At most 500 are drawn, and
        none that is zero for every alpha.
    score_ax_ : Axes or None
        The axis of the scores.
    ax_, figure_ : Axes, Figure
        The axes and the figure that contain the display.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn_gd import GDRegressorCV, RegularizationPathDisplay
    >>> X, y = load_diabetes(return_X_y=True)
    >>> model = GDRegressorCV(l1_ratio=1).fit(X, y)
    >>> display = RegularizationPathDisplay.from_estimator(model, X, y)
    >>> display.coefs.shape, display.scores.shape
    ((100, 10), (100, 5))
    """

    def __init__(
        self,
        *,
        alphas: Array,
        coefs: Array,
        scores: Array | None = None,
        alpha: float | None = None,
        feature_names: Any = None,
    ) -> None:
        self.alphas, self.coefs, self.scores = alphas, coefs, scores
        self.alpha, self.feature_names = alpha, feature_names

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        sample_weight: Any = None,
        ax: Any = None,
    ) -> Self:
        """Compute a fitted model's regularization path on X and y, and mark its alpha.

        Parameters
        ----------
        estimator : GDRegressorCV, GDRegressor or Pipeline
            The fitted estimator. A search gives its grid and scores at `l1_ratio_`.
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The features, usually those of the fit.
        y : array-like of shape (n_samples,)
            The target.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights.
        ax : matplotlib Axes, default=None
            The axes to draw on. By default, those of a new figure.

        Returns
        -------
        display : RegularizationPathDisplay
            The display, drawn.
        """
        model, X = unwrap_estimator(estimator, (GDRegressorCV, GDRegressor), X)
        if model.coef_.ndim > 1:
            raise ValueError(
                "estimator must be a model of one target, fitted with a 1-D y; got "
                f"coef_ of shape {model.coef_.shape}."
            )
        options, scores = {name: getattr(model, name) for name in PATH_PARAMETERS}, None
        if isinstance(model, GDRegressorCV):
            n_alphas, results = model.alphas_.shape[-1], model.cv_results_
            l1_ratio_index = model.best_index_ // n_alphas
            fold_scores = [results[key] for key in results if key.startswith("split")]
            scores = np.transpose(fold_scores).reshape(-1, n_alphas, len(fold_scores))[
                l1_ratio_index
            ]
            options["l1_ratio"] = model.l1_ratio_
            options["alphas"] = np.atleast_2d(model.alphas_)[l1_ratio_index]
            alpha = model.alpha_
        else:  # Its tol and max_iter may be meant for another solver.
            del options["tol"], options["max_iter"]
            alpha = model.alpha
        path = regularization_path(X, y, sample_weight, **options)
        names = getattr(model, "feature_names_in_", None)
        return cls(
            alphas=path.alphas,
            coefs=path.coefs,
            scores=scores,
            alpha=alpha,
            feature_names=names,
        ).plot(ax)

    def _draw(self, ax: Any) -> None:
        magnitudes, names = np.abs(self.coefs).max(axis=0), self.feature_names
        n_lines = min(np.count_nonzero(magnitudes), _MAX_LINES)
        order = np.argsort(-magnitudes, kind="stable")[:n_lines]
        self.lines_ = []
        for rank, feature_index in enumerate(order):
            style: dict[str, Any] = {"color": "0.7", "linewidth": 0.7, "zorder": 1}
            if rank < _N_LEGEND_FEATURES:
                style = {
                    "label": f"x{feature_index}"
                    if names is None
                    else names[feature_index]
                }
            self.lines_ += ax.plot(self.alphas, self.coefs[:, feature_index], **style)
        if self.alpha:
            ax.axvline(self.alpha, color="k", linestyle=":")
            ax.set(title=f"alpha = {self.alpha:.3g}")
        ax.set(xscale="log", xlabel="alpha", ylabel="coefficient")

        handles, self.score_ax_ = self.lines_[:_N_LEGEND_FEATURES], None
        if self.scores is not None:
            self.score_ax_ = score_ax = ax.twinx()
            mean = self.scores.mean(axis=1)
            standard_error = (
                self.scores.std(axis=1) / max(self.scores.shape[1] - 1, 1) ** 0.5
            )
            band = mean - standard_error, mean + standard_error
            score_ax.fill_between(self.alphas, *band, color="k", alpha=0.1, lw=0)
            handles += score_ax.plot(self.alphas, mean, "k--", label="score")
            score_ax.set(ylabel="mean held-out score")
        if handles:
            (self.score_ax_ or ax).legend(handles=handles, fontsize="small", ncols=2)
