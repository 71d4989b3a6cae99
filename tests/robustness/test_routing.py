"""With routing on, weights, groups and validation rows reach the estimators."""

import numpy as np
import pytest
import sklearn
from estimator_cases import (
    ESTIMATORS,
    assert_outputs_close,
    compute_outputs,
    fit_and_compute_outputs,
    make_dataset,
)
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from sklearn_gd import DualSVCCV, GDRegressor

X, Y = make_dataset(80)
WEIGHTS = np.arange(80) % 4


@pytest.fixture(autouse=True)
def enable_routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


def make_negating_pipeline(model, **options):
    return Pipeline(
        [("negate", FunctionTransformer(np.negative)), ("model", model)], **options
    )


def is_routed_by_default(model):
    try:
        make_negating_pipeline(clone(model)).fit(X, Y, sample_weight=WEIGHTS)
    except sklearn.exceptions.UnsetMetadataPassedError:
        return False
    return True


@pytest.mark.parametrize("model", ESTIMATORS, ids=str)
def test_weights_reach_the_fit(model):
    assert is_routed_by_default(model) == is_routed_by_default(SVC())
    expected = fit_and_compute_outputs(model, -X, Y, -X, sample_weight=WEIGHTS)
    pipeline = make_negating_pipeline(clone(model).set_fit_request(sample_weight=True))
    scorer = make_scorer(lambda y, y_pred, sample_weight=None: 0.0)
    search = GridSearchCV(
        pipeline, {}, scoring=scorer.set_score_request(sample_weight=False)
    )
    assert_outputs_close(
        compute_outputs(search.fit(X, Y, sample_weight=WEIGHTS), X), expected
    )


def test_pipeline_transforms_validation_rows():
    model = GDRegressor(solver="gd", learning_rate=0.01, early_stopping=True)
    expected = clone(model).fit(-X[:50], Y[:50], X_val=-X[50:], y_val=Y[50:])
    search = GridSearchCV(
        make_negating_pipeline(model, transform_input=["X_val"]), {}, cv=2
    )
    fitted = search.fit(X[:50], Y[:50], X_val=X[50:], y_val=Y[50:]).best_estimator_[-1]
    assert_allclose(fitted.validation_loss_curve_, expected.validation_loss_curve_)


def test_groups_and_weights_reach_the_search():
    search = DualSVCCV(Cs=[1.0], gammas=1, cv=GroupKFold(2), scoring="f1")
    metadata = {"sample_weight": WEIGHTS, "groups": np.arange(80) // 7}
    make_negating_pipeline(search.set_fit_request(sample_weight=True)).fit(
        X, Y, **metadata
    )
    with sklearn.config_context(enable_metadata_routing=False):
        expected = clone(search).fit(-X, Y, **metadata).best_score_
    assert search.best_score_ == expected
