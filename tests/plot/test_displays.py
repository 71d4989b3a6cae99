"""The data that each display draws, against independently computed values."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from sklearn_gd import (
    ConvergenceDisplay,
    DescentPathDisplay,
    DualLinearSVC,
    DualNuSVR,
    DualOneClassSVM,
    DualSVC,
    DualSVCCV,
    DualSVR,
    DualSVRCV,
    GDRegressor,
    MarginDisplay,
    ScoreMapDisplay,
)

X, CLASSES = make_blobs(90, cluster_std=1.3, random_state=0)
Y = CLASSES % 2
pytestmark = pytest.mark.filterwarnings("ignore:The best")


def test_convergence_of_several_fits():
    regressor, svc = GDRegressor(solver="lbfgs").fit(X, Y), DualSVC()
    pipeline = make_pipeline(StandardScaler(), svc).fit(X, CLASSES)
    _, ax = plt.subplots()
    display = ConvergenceDisplay.from_estimator(
        [regressor, pipeline, DualSVR().fit(X, Y)], ax=ax
    )
    assert (display.ax_, display.figure_) == (ax, ax.figure)
    assert [text.get_text() for text in ax.get_legend().texts] == [
        "lbfgs",
        "smo",
        "smo (3)",
    ]
    assert len(display.lines_) == 1 + 3 + 1
    assert_allclose(
        display.lines_[0].get_ydata(), regressor.distance_curve_, atol=1e-16
    )
    assert [
        line.get_xdata()[-1] for line in display.lines_[1:4]
    ] == svc.n_iter_.tolist()
    (line,) = ConvergenceDisplay.from_estimator(
        {"regressor": regressor}, quantity="loss"
    ).lines_
    assert_array_equal(line.get_ydata(), regressor.loss_curve_)


def test_convergence_of_one_vs_rest_problems():
    model = DualLinearSVC().fit(X, CLASSES)
    lines = ConvergenceDisplay.from_estimator(model).lines_
    final_values = [line.get_ydata()[-1] for line in lines]
    assert_allclose(final_values, model.kkt_violation_, atol=1e-16)


def test_distance_curve_is_relative_prediction_error():
    model = GDRegressor(
        solver="gd", learning_rate=0.01, max_iter=9, tol=None, store_path=True
    )
    predictions = X @ model.fit(X, Y).coef_path_.T + model.intercept_path_
    errors = predictions - GDRegressor().fit(X, Y).predict(X)[:, None]
    assert_allclose(model.distance_curve_, np.sqrt((errors**2).mean(axis=0)) / Y.std())


@pytest.mark.parametrize(
    "options", [{}, {"loss": "huber", "epsilon": 0.3, "alpha": 0.1}]
)
def test_descent_path_and_cost_match_direct_computation(options):
    rows, weights = X[:, :1], np.arange(90) % 3
    model = GDRegressor(solver="gd", learning_rate=0.1, store_path=True, **options)
    model.fit(rows, Y, weights)
    display = DescentPathDisplay.from_estimator(model, rows, Y, sample_weight=weights)
    assert_allclose(
        display.line_.get_xydata()[[0, -1]],
        [[0, 0], [model.intercept_, *model.coef_]],
        atol=1e-12,
    )
    intercept, slope = display.grid[:, 3, 50]
    errors = abs(intercept + slope * rows[:, 0] - Y)
    clipped_errors = np.minimum(errors, options.get("epsilon", np.inf))
    cost = np.average(clipped_errors * (errors - clipped_errors / 2), weights=weights)
    assert display.cost[3, 50] == pytest.approx(cost + model.alpha * slope**2 / 2)


def test_descent_in_a_pipeline_by_feature_names():
    frame = pd.DataFrame(np.column_stack([X, X[:, 0] ** 2]), columns=list("abc"))
    scaler = StandardScaler()
    pipeline = make_pipeline(scaler, GDRegressor(store_path=True)).fit(frame, Y)
    display = DescentPathDisplay.from_estimator(pipeline, frame, Y, features=["c", 0])
    assert display.labels == ["coefficient of c", "coefficient of a"]
    assert_allclose(display.path[-1], pipeline[-1].coef_[[2, 0]])
    assert display.cost.min() == pytest.approx(pipeline[-1].loss_curve_[-1], rel=1e-3)


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_free_vectors_are_on_the_margin_and_bounded_ones_are_not(container):
    rows = X if container is np.asarray else container({"u": X[:, 0], "v": X[:, 1]})
    pipeline = make_pipeline(StandardScaler(), DualSVC(C=3))
    pipeline.fit(rows, Y, dualsvc__sample_weight=1 + np.arange(90) % 2)
    display = MarginDisplay.from_estimator(pipeline, rows, Y)
    margins = pipeline.decision_function(rows) * (2 * Y - 1)
    assert_array_equal(np.sort(display.free), np.flatnonzero(abs(margins - 1) < 1e-6))
    assert_array_equal(np.sort(display.bounded), np.flatnonzero(margins < 1 - 1e-6))
    assert_allclose(display.free_.get_offsets(), X[display.free])
    boundary = display.contours_.get_paths()[1].vertices
    if container is np.asarray:
        assert_allclose(pipeline.decision_function(boundary), 0, atol=1e-3)
    else:
        assert display.ax_.get_xlabel() == "u"


def test_margin_uses_transformed_features_if_there_are_two():
    rows = np.column_stack([X, X.sum(axis=1)])
    pipeline = make_pipeline(PCA(2), DualSVC()).fit(rows, Y)
    display = MarginDisplay.from_estimator(pipeline, rows, Y)
    assert_allclose(display.X[pipeline[-1].support_], pipeline[-1].support_vectors_)


def test_multiclass_and_one_class_regions():
    names = np.array(["x", "y", "z"])[CLASSES]
    search = DualSVCCV(Cs=2, gammas=2).fit(X, names)
    display = MarginDisplay.from_estimator(search, X, names)
    expected = search.predict(display.grid[:, 9].T)
    assert_array_equal(search.classes_[display.response[9]], expected)
    detector = DualOneClassSVM(nu=0.2).fit(X)
    outliers = np.flatnonzero(detector.predict(X) < 0)
    assert_array_equal(MarginDisplay.from_estimator(detector, X).bounded, outliers)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_scores_of_an_unsorted_grid(kernel):
    search = DualSVCCV(Cs=[1, 1e-3, 30], gammas=[9, 0.1], kernel=kernel)
    display = ScoreMapDisplay.from_estimator(make_pipeline(search).fit(X, Y))
    assert display.scores[display.best] == search.best_score_
    assert display.Cs[display.best[1]] == search.C_
    results = search.cv_results_
    for point, score in zip(results["params"], results["mean_test_score"], strict=True):
        row = display.gammas.searchsorted(point.get("gamma", 0))
        assert display.scores[row, display.Cs.searchsorted(point["C"])] == score


def test_scores_of_a_regression_by_one_of_several_metrics():
    metrics = ["r2", "neg_mean_absolute_error"]
    search = DualSVRCV(Cs=3, gammas=2, epsilons=[2, 0.1], scoring=metrics, refit="r2")
    display = ScoreMapDisplay.from_estimator(search.fit(X, Y))
    assert display.scores[display.best] == search.best_score_
    search.set_params(refit=False).fit(X, Y)
    display = ScoreMapDisplay.from_estimator(search, metric=metrics[1])
    assert display.scores[display.best] == max(
        search.cv_results_["mean_test_neg_mean_absolute_error"]
    )
    with pytest.raises(ValueError, match="metric must be one of 'r2'"):
        ScoreMapDisplay.from_estimator(search)


@pytest.mark.parametrize("model", [DualSVR(epsilon=0.3), DualNuSVR()])
@pytest.mark.parametrize("columns", [["u"], ["u", "v"]])
def test_free_vectors_are_on_the_tube_and_bounded_ones_outside(model, columns):
    rows, y = pd.DataFrame(X, columns=["u", "v"])[columns], np.sin(X.sum(axis=1))
    pipeline = make_pipeline(StandardScaler(), model).fit(rows, y)
    display = MarginDisplay.from_estimator(pipeline, rows, y)
    assert display.ax_.get_xlabel() == ("u" if len(columns) == 1 else "prediction")
    _, lower, upper = (
        np.interp(display.X[:, 0], *line.get_data()) for line in display.ax_.lines
    )
    distance_outside_tube = np.maximum(lower - y, y - upper)
    assert_allclose(distance_outside_tube[display.free], 0, atol=1e-3)
    assert distance_outside_tube[display.bounded].min() > -1e-3
    assert np.delete(distance_outside_tube, model.support_).max() < 1e-3
    with pytest.raises(ValueError, match="X and y must be the 90 training rows"):
        MarginDisplay.from_estimator(pipeline, rows)


def test_several_descents_share_their_contours():
    options = {"solver": "gd", "store_path": True, "max_iter": 9, "tol": None}
    slow, oscillating = (
        GDRegressor(learning_rate=r, **options).fit(X, Y) for r in (0.01, 0.16)
    )
    models = {"slow": slow, "oscillating": oscillating}
    display = DescentPathDisplay.from_estimator(models, X, Y)
    legend = [text.get_text() for text in display.ax_.get_legend().texts]
    assert legend == ["start", "slow, step 9", "oscillating, step 9"]
    for line, model in zip(display.lines_, (slow, oscillating), strict=True):
        assert_array_equal(line.get_xydata()[1:], model.coef_path_)
        assert (model.coef_path_ <= display.grid.max(axis=(1, 2))).all()
        assert (model.coef_path_ >= display.grid.min(axis=(1, 2))).all()
    assert list(DescentPathDisplay.from_estimator([slow, oscillating], X, Y).path) == [
        "gd",
        "gd (2)",
    ]
    with pytest.raises(ValueError, match="the same features"):
        DescentPathDisplay.from_estimator([slow, oscillating.fit(X[:, :1], Y)], X, Y)


def test_invalid_input_raises_descriptive_error():
    with pytest.raises(NotFittedError):
        ConvergenceDisplay.from_estimator(DualSVC())
    with pytest.raises(TypeError, match=r"needs a DualSVC or .* got SVC"):
        MarginDisplay.from_estimator(SVC().fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="the 90 training rows"):
        MarginDisplay.from_estimator(DualSVC().fit(X, Y), X[:9], Y[:9])
    with pytest.raises(ValueError, match="y must hold one of"):
        MarginDisplay.from_estimator(DualSVC().fit(X, Y), X, Y + 1)
    with pytest.raises(ValueError, match="store_path=True"):
        DescentPathDisplay.from_estimator(GDRegressor().fit(X, Y), X, Y)
    with pytest.raises(ValueError, match="no feature 7"):
        DescentPathDisplay.from_estimator(
            GDRegressor(store_path=True).fit(X, Y), X, Y, features=[7]
        )
