"""GDRegressorCV's `error_score`, against GridSearchCV's."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import GridSearchCV

from sklearn_gd import GDRegressor, GDRegressorCV

X, y = load_diabetes(return_X_y=True)
ALPHAS = [1.0, 0.1, 0.01]


def fail_on_last_fold(model, rows, targets):
    if np.array_equal(rows[-1], X[-1]):
        raise KeyError("unsuitable rows")
    return model.score(rows, targets)


def fail_on_one_candidate(model, rows, targets):
    if model.alpha == ALPHAS[-1]:
        return fail_on_last_fold(model, rows, targets)
    return model.score(rows, targets)


@pytest.mark.filterwarnings("ignore:One or more of the test scores")
@pytest.mark.parametrize(
    ("scoring", "error_score"),
    [(fail_on_last_fold, -1), (fail_on_one_candidate, np.nan)],
)
def test_failed_score_matches_grid_search(scoring, error_score):
    parameters = {"cv": 3, "scoring": scoring, "error_score": error_score}
    with pytest.warns(UserWarning, match="Scoring failed.*fold 2.*unsuitable rows"):
        search = GDRegressorCV(ALPHAS, **parameters).fit(X, y)
    with pytest.warns(UserWarning, match="Scoring failed"):
        expected = GridSearchCV(GDRegressor(), {"alpha": ALPHAS}, **parameters).fit(
            X, y
        )
    for key in ("split2_test_score", "mean_test_score", "rank_test_score"):
        assert_allclose(search.cv_results_[key], expected.cv_results_[key])
    assert search.alpha_ == expected.best_params_["alpha"]


def test_failed_fit_gets_error_score():
    rows = np.arange(len(y))
    cv, weights = [(rows[:200], rows[200:]), (rows[:9], rows[9:])], 1.0 * (rows > 9)
    with pytest.warns(FitFailedWarning, match="fit in fold 1"):
        search = GDRegressorCV(ALPHAS, cv=cv, error_score=-7).fit(X, y, weights)
    assert (search.cv_results_["split1_test_score"] == -7).all()
    assert (search.cv_results_["split0_test_score"] < -1000).all()
    with pytest.raises(ValueError, match="All the fits failed"):
        search.set_params(cv=cv[1:]).fit(X, y, weights)


@pytest.mark.parametrize("n_features", [10, 500])
def test_raise_keeps_the_exception_and_names_the_fold(n_features):
    def fail_on_short_folds(model, rows, targets):
        if len(rows) < 148:
            raise KeyError("unsuitable rows")
        return 0

    search = GDRegressorCV(ALPHAS, cv=3, n_jobs=2, error_score="raise")
    search.set_params(scoring=fail_on_short_folds)
    with pytest.raises(KeyError, match=r"scoring failed in fold [12]"):
        search.fit(np.tile(X, n_features // 10), y)
    assert not hasattr(search, "coef_")


@pytest.mark.parametrize(
    "scoring",
    [fail_on_last_fold, lambda _, rows, __: np.nan if rows[-1, 0] == X[-1, 0] else 1],
)
def test_search_without_a_finite_mean_names_the_fold(scoring):
    with pytest.raises(ValueError, match="NaN, because of fold 2 "):
        GDRegressorCV(ALPHAS, cv=3, scoring=scoring).fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"error_score": "ignore"}, "error_score must be"),
        ({"error_score": 0, "scoring": "r3"}, "scoring"),
        ({"error_score": 0, "scoring": lambda *_: {"a": 0, "b": 1}}, "one scorer"),
    ],
)
def test_invalid_parameter_is_not_a_fold_failure(parameters, message):
    with pytest.raises(ValueError, match=message):
        GDRegressorCV(ALPHAS, **parameters).fit(X, y)


def test_model_saved_without_error_score_has_the_default():
    search = GDRegressorCV(ALPHAS)
    del search.error_score
    loaded = pickle.loads(pickle.dumps(search))
    assert np.isnan(clone(loaded).error_score)
    assert loaded.fit(X, y).converged_
