"""The base class of the linear regressors, with `predict` and `score`."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._base.estimator import Estimator
from ..._base.types import Array
from ..._base.validation import can_skip_check_array
from ..data.validation import X_FORMAT, is_dask, predict_rows


class BaseLinearRegressor(RegressorMixin, Estimator):
    """A regressor whose `fit` sets `coef_` and `intercept_`."""

    coef_: Array
    intercept_: Array | float

    def predict(self, X: Any) -> Any:
        """Predict ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : {array-like, sparse matrix, Dask} of shape (n_samples, n_features)
            The features.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in float64. For Dask input, a lazy Dask array.
        """
        check_is_fitted(self, "coef_")
        if is_dask(X):
            from ..data import dask_source  # Dask is optional.

            dask_source.check_features(self, X, reset=False)
            return dask_source.predict_chunks(X, self.coef_, self.intercept_)
        check_options = X_FORMAT | {"accept_sparse": ["csr", "csc", "coo"]}
        check_options["skip_check_array"] = can_skip_check_array(X)
        X = validate_data(self, X, reset=False, **check_options)
        return predict_rows(X, self.coef_, self.intercept_)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination R^2, averaged over the targets.

        Parameters are as in `fit`. Dask input is scored on the workers.

        Returns
        -------
        score : float
            1 for exact predictions, and 0 for ones as good as the mean of y.
        """
        check_is_fitted(self, "coef_")
        if not is_dask(X):
            return super().score(X, y, sample_weight)
        from ..data import dask_source

        dask_source.check_features(self, X, reset=False)
        source = dask_source.make_dask_source(X, y, sample_weight)
        return dask_source.score_chunks(source, self.coef_, self.intercept_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags
