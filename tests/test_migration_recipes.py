"""Run each recipe of the migration page's first table, as it is written there."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model, svm
from sklearn.base import is_classifier
from sklearn.model_selection import GridSearchCV, LeaveOneOut

import sklearn_gd

PAGE = (Path(__file__).parents[1] / "docs" / "migration.md").read_text()
RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 8))
y = X @ np.geomspace(1, 0.05, 8) + RNG.normal(size=200)
NAMESPACE = {
    **vars(linear_model),
    **vars(svm),
    **vars(sklearn_gd),
    "GridSearchCV": GridSearchCV,
    "X": X,
    "y": y,
    "n": len(y),
    "a": 0.05,
    "r": 0.6,
    "q": 0.8,
    "e": 0.2,
    "C": 0.05,
    "Cs": [0.1, 10],
    "gammas": [0.01, 0.3],
    "epsilons": [0.1, 1],
    "alphas": np.geomspace(0.1, 1000, 60),
}
# Relative to the outputs' standard deviation.
TOLERANCE = 5e-3
# SGDRegressor stops far from its optimum.
SGD_TOLERANCE = 0.1


def read_recipes():
    """Pair the code spans of the two columns, up to each cell's semicolon."""
    table = PAGE.split("\n\n")[1].splitlines()[2:]
    for row in table:
        cells = [cell.split(";")[0] for cell in row.strip("|").split("|")]
        originals, replacements = (re.findall("`(.+?)`", cell) for cell in cells)
        assert originals, row
        yield from zip(originals, replacements, strict=True)


def evaluate_recipe(code):
    return eval(code if "(" in code else f"{code}()", NAMESPACE)


def compute_outputs(model):
    model.fit(X, y > 0 if is_classifier(model) else y)
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.filterwarnings("ignore:.*on the edge of the grid")
@pytest.mark.parametrize(("original", "replacement"), list(read_recipes()))
def test_recipe_reproduces_scikit_learn(original, replacement):
    expected, actual = evaluate_recipe(original), evaluate_recipe(replacement)
    if isinstance(actual, tuple):  # A regularization path.
        assert_allclose(actual.alphas, expected[0])
        assert_allclose(actual.coefs, expected[1].T, atol=1e-3)
        return
    name = type(expected).__name__
    if name == "SGDRegressor":
        expected.set_params(random_state=0)
    if name in ("LinearSVC", "LinearSVR"):  # Removes the intercept's penalty.
        expected.set_params(
            intercept_scaling=10, tol=1e-6, max_iter=10**6, random_state=0
        )
    outputs = compute_outputs(expected)
    if name == "RidgeCV":  # The page gives the refit as a second step.
        assert actual.fit(X, y).best_score_ == pytest.approx(expected.best_score_)
        actual = sklearn_gd.GDRegressor(0.8 * actual.alpha_)
        assert actual.alpha * len(y) == pytest.approx(expected.alpha_)
    tolerance = (SGD_TOLERANCE if name == "SGDRegressor" else TOLERANCE) * outputs.std()
    assert np.mean((compute_outputs(actual) - outputs) ** 2) <= tolerance**2


def test_leave_one_out_recipe_chooses_as_ridge_cv():
    (recipe,) = re.findall(r"`(GDRegressorCV[^`]*LeaveOneOut[^`]*)`", PAGE)
    search = eval(recipe, NAMESPACE | {"LeaveOneOut": LeaveOneOut}).fit(X, y)
    expected = linear_model.RidgeCV(NAMESPACE["alphas"]).fit(X, y)
    assert search.alpha_ * (len(y) - 1) == pytest.approx(expected.alpha_)
