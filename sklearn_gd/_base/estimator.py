"""The base class of every estimator, and the rollback of a failed fit."""

import contextlib
import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import metadata_routing
from sklearn.utils.validation import check_is_fitted

from .serialization import SerializationMixin

_OPTIONAL_MIXINS: list[Any] = []
if importlib.util.find_spec("sklearn.callback"):  # Since scikit-learn 1.9.
    _OPTIONAL_MIXINS.append(
        importlib.import_module("sklearn.callback").CallbackSupportMixin
    )
if hasattr(metadata_routing, "AutoRequestMixin"):  # Since scikit-learn 1.10.
    # It requests sample_weight by default, as SVC does.
    _OPTIONAL_MIXINS.append(metadata_routing.AutoRequestMixin)


class Estimator(SerializationMixin, *_OPTIONAL_MIXINS, BaseEstimator):  # type: ignore[misc]
    """The base class of every estimator in the package."""

    def as_sklearn(self) -> Any:
        """Return scikit-learn's own estimator with the same outputs, without a fit.

        It does not depend on this package, and is meant for prediction only. It has no
        `predict_proba`, as scikit-learn's probabilities would differ.

        Returns
        -------
        estimator : object
            A fitted estimator of ``sklearn.svm``, or a ``LinearRegression``.

        Examples
        --------
        >>> from sklearn_gd import DualSVC
        >>> exported = DualSVC().fit([[0], [1]], ["no", "yes"]).as_sklearn()
        >>> type(exported).__name__, exported.predict([[0.9]]).tolist()
        ('SVC', ['yes'])
        """
        check_is_fitted(self)
        if not (hasattr(self, "best_estimator_") or hasattr(self, "intercept_")):
            raise ValueError(
                "as_sklearn needs best_estimator_, which a search with refit=False "
                "does not have. Fit it with refit=True."
            )
        return vars(self).get("best_estimator_", self)._export()

    def _export(self) -> Any:
        """Export `coef_` and `intercept_`. Kernel models override this method."""
        from . import export  # `sklearn.svm` is slow to import.

        return export.export_linear_model(self)


@contextlib.contextmanager
def rollback_on_error(estimator: Estimator) -> Iterator[None]:
    """Restore the estimator's attributes if the fit raises or is interrupted."""
    state = vars(estimator).copy()
    try:
        yield
    except BaseException:
        estimator.__dict__ = state
        raise
