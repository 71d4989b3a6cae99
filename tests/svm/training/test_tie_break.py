"""Linear classifiers whose optimum leaves rows tied."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import cross_val_score
from svm_reference import assert_optimal, to_dense

from sklearn_gd import DualLinearSVC, DualSVC, DualSVCCV

pytestmark = pytest.mark.filterwarnings("ignore:.*is never predicted")
X, y = make_classification(4000, weights=[0.95], random_state=5)
TRAIN, TEST = slice(2000), slice(2000, None)
MODELS = [
    *(DualSVC(kernel="linear", solver=solver) for solver in ("auto", "smo", "cd")),
    *(DualLinearSVC(loss="hinge", solver=solver) for solver in ("cd", "newton")),
]


@pytest.mark.parametrize(
    ("C", "container", "rare_label"),
    [(1, np.asarray, 1), (0.1, sparse.csr_array, 0), (1e-5, np.asarray, 1)],
)
@pytest.mark.parametrize("template", MODELS, ids=str)
def test_zero_weights_are_replaced_by_the_ridge_direction(
    template, C, container, rare_label
):
    labels = y if rare_label else 1 - y
    model = type(template)(**template.get_params() | {"C": C})
    message = f"class {rare_label} is never predicted.*class_weight"
    with pytest.warns(UserWarning, match=message) as caught:
        model.fit(container(X[TRAIN]), labels[TRAIN])
    assert caught[0].filename == __file__
    assert model.converged_.all()
    ridge = RidgeClassifier(alpha=1 / (2 * C)).fit(X[TRAIN], labels[TRAIN])
    expected = ridge.coef_.ravel() / np.ptp(ridge.decision_function(X[TRAIN]))
    assert_allclose(to_dense(model.coef_)[0] / (model.tol_ / 2), expected, atol=1e-6)
    assert roc_auc_score(labels[TEST], model.decision_function(X[TEST])) > 0.89
    assert_allclose(model.dual_objective_, 2 * C * y[TRAIN].sum(), rtol=1e-4)
    if isinstance(model, DualSVC):
        assert_optimal(model, X[TRAIN], labels[TRAIN])


@pytest.mark.parametrize("model", MODELS, ids=str)
def test_partial_ties_are_ranked(model):
    """One rare indicator identifies some positives, and w is zero otherwise."""
    indicator = y * (np.random.default_rng(0).random(len(y)) < 0.15)
    features = np.c_[X, indicator]
    model.fit(features[TRAIN], y[TRAIN])
    assert model.converged_.all()
    assert model.coef_[0, -1] == pytest.approx(2, abs=1e-3)
    is_tied = indicator[TEST] == 0
    scores = model.decision_function(features[TEST])
    assert roc_auc_score(y[TEST][is_tied], scores[is_tied]) > 0.88


@pytest.mark.parametrize(
    "model", [DualSVC(kernel="linear"), DualLinearSVC(loss="hinge")]
)
def test_probabilities_use_the_tie_break(model):
    model.set_params(probability=True, random_state=0).fit(X[TRAIN], y[TRAIN])
    probabilities = model.predict_proba(X[TEST])[:, 1]
    assert roc_auc_score(y[TEST], probabilities) > 0.89
    assert log_loss(y[TEST], probabilities) < 0.16  # The base rate gives 0.21.


def test_probabilities_do_not_overfit_noise():
    rng = np.random.default_rng(0)
    noise, labels = rng.normal(size=(8000, 20)), rng.random(8000) < 0.02
    model = DualSVC(kernel="linear", probability=True, random_state=0)
    with pytest.warns(UserWarning, match="never predicted"):
        model.fit(noise[TRAIN], labels[TRAIN])
    base_rate = np.full(6000, labels[TRAIN].mean())
    loss = log_loss(labels[TEST], model.predict_proba(noise[TEST]))
    assert loss < 1.02 * log_loss(labels[TEST], base_rate)


@pytest.mark.filterwarnings("ignore:The best C")
def test_search_scores_use_the_tie_break():
    options = {"scoring": "roc_auc", "cv": [(np.arange(2000), np.arange(2000, 4000))]}
    search = DualSVCCV(kernel="linear", Cs=[0.01, 0.1, 1], **options)
    search.set_params(refit=False).fit(X, y)
    expected = [
        cross_val_score(RidgeClassifier(1 / (2 * C)), X, y, **options)
        for C in search.Cs_
    ]
    assert_allclose(search.cv_results_["mean_test_score"], np.mean(expected, 1), 1e-4)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DualSVC(kernel="linear"), "class b is never predicted against class a"),
        (DualLinearSVC(loss="hinge"), "class b is never predicted against the rest"),
    ],
)
def test_warning_names_the_class_among_several(model, message):
    features = np.vstack([X[TRAIN], X[TEST][:500] + 20])
    labels = np.append(np.array(["a", "b"])[y[TRAIN]], ["c"] * 500)
    with pytest.warns(UserWarning, match=message):
        model.fit(features, labels)


@pytest.mark.filterwarnings("error")
def test_balanced_weights_need_no_tie_break():
    model = DualSVC(kernel="linear", class_weight="balanced").fit(X[TRAIN], y[TRAIN])
    assert_allclose(model.coef_, model.dual_coef_ @ model.support_vectors_, atol=1e-9)
