"""The progress bar, and scikit-learn's callbacks."""

import re
import subprocess
import sys

import numpy as np
import pytest
import sklearn
from estimator_cases import (
    ESTIMATORS,
    compute_outputs,
    fit_and_compute_outputs,
    make_dataset,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import hinge_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sklearn_gd import DualOneClassSVM, DualSVC, DualSVCCV, DualSVR, GDRegressor
from sklearn_gd._base.progress import ProgressReporter

X, Y = make_dataset(300)
LARGE_DATA = make_dataset(9000, flip_y=0.2)


@pytest.fixture
def callback():
    return pytest.importorskip("sklearn.callback")


def make_recorder(callback, stop_at=None):
    """Return a callback that records its events, and each task's name and model."""

    class Recorder(callback.FitCallback):
        def __init__(self):
            self.tasks, self.events = [], []

        def setup(self, estimator, context):
            self.events.append("setup")

        def teardown(self, estimator, context):
            self.events.append("teardown")

        def on_fit_task_begin(self, estimator, context):
            self.events.append("begin")

        def on_fit_task_end(self, estimator, context, *, fitted_estimator=None):
            self.events.append("end")
            self.tasks.append((context.task_name, fitted_estimator))
            return len(self.tasks) == stop_at

    return Recorder()


@pytest.mark.parametrize(
    ("model", "data", "status_pattern"),
    [
        (DualSVC(), LARGE_DATA, r"gap \S+e-\d+, tol 1.0e-03"),
        (DualSVC(), make_dataset(900, n_classes=3), r"3/3 pairs, KKT gap"),
        (DualSVR(solver="gd", C=0.1), (X, Y), "gap"),
        (DualOneClassSVM(), (X, Y), "gap"),
        (DualSVCCV(Cs=[1.0], gammas=1), (X, Y), "5/5 fits"),
        (GDRegressor(), (X, Y), r"loss 0\.\d+, distance \S+, tol 1e-10, step 2"),
        (
            GDRegressor(solver="sgd", tol=None, max_iter=7, random_state=0),
            (X, Y),
            "step 7",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bar_reaches_100_percent_and_does_not_change_result(
    model, data, status_pattern, capfd
):
    expected = fit_and_compute_outputs(model, *data, X)
    assert capfd.readouterr() == ("", "")
    assert_array_equal(
        fit_and_compute_outputs(clone(model).set_params(verbose=1), *data, X), expected
    )
    last_line = capfd.readouterr().err.split("\r")[-1]
    assert re.match(rf"{type(model).__name__}: 100%.*{status_pattern}", last_line)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_bar_of_unconverged_fit_shows_gap(capfd):
    model = DualSVC(max_iter=3, verbose=1).fit(X, Y)
    output = capfd.readouterr().err
    assert f"gap {model.kkt_violation_[0]:.1e}" in output
    assert "100%" not in output


@pytest.mark.parametrize("loss", ["huber", "epsilon_insensitive"])
def test_bar_is_incomplete_before_last_stage(loss, monkeypatch):
    fractions = []
    monkeypatch.setattr(
        ProgressReporter,
        "report_status",
        lambda _, fraction, *a, **k: fractions.append(fraction),
    )
    GDRegressor(loss=loss, verbose=1).fit(X, Y)
    assert max(fractions[: len(fractions) // 2]) < 0.9


NOTEBOOK_PROGRAM = """
import sys, types
class ZMQInteractiveShell:
    config = {"IPKernelApp": {}}
sys.modules["IPython"] = types.SimpleNamespace(get_ipython=ZMQInteractiveShell)
sys.modules["ipykernel.zmqshell"] = types.SimpleNamespace()
sys.modules["ipywidgets"] = None
from sklearn_gd import GDRegressor
GDRegressor(verbose=1).fit([[0], [1], [2]], [0, 1, 3])
"""


def test_a_notebook_without_widgets_gets_a_plain_bar():
    command = [sys.executable, "-c", NOTEBOOK_PROGRAM]
    output = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert "GDRegressor: 100%" in output
    assert "Warning" not in output


def test_intermediate_model_has_predict_proba(callback):
    recorder = make_recorder(callback)
    DualSVC(probability=True).set_callbacks(recorder).fit(*make_dataset(5000))
    name, model = recorder.tasks[0]
    assert name == "round"
    assert_array_equal(model.predict_proba(X).argmax(axis=1), model.predict(X))


@pytest.mark.parametrize("solver", ["smo", "qp", "gd", "cd", "newton"])
def test_kkt_curve_matches_truncated_fits(solver):
    options = {
        "solver": solver,
        "kernel": "linear" if solver in ("cd", "newton") else "rbf",
    }
    model = DualSVC(**options).fit(X, Y)
    (curve,) = model.kkt_curves_
    assert_allclose(curve[[0, -1]], [[0, 2], [*model.n_iter_, *model.kkt_violation_]])
    assert (np.diff(curve[:, 0]) > 0).all()
    if solver in ("smo", "gd"):
        steps, gap = curve[3]
        with pytest.warns(sklearn.exceptions.ConvergenceWarning):
            truncated_model = DualSVC(max_iter=int(steps), **options).fit(X, Y)
        assert truncated_model.kkt_violation_ == pytest.approx(gap)


@pytest.mark.parametrize("model", ESTIMATORS, ids=str)
def test_callback_events_are_paired_and_do_not_change_result(model, callback):
    recorder = make_recorder(callback)
    fitted = clone(model).set_callbacks(recorder).fit(*make_dataset(5000))
    subtask_events = (len(recorder.tasks) - 1) * ["begin", "end"]
    assert recorder.events == ["setup", "begin", *subtask_events, "end", "teardown"]
    assert subtask_events
    expected = fit_and_compute_outputs(model, *make_dataset(5000), X)
    assert_array_equal(compute_outputs(fitted, X), expected)
    assert_array_equal(compute_outputs(recorder.tasks[-1][1], X), expected)


def test_callback_receives_model_of_each_step(callback):
    recorder = make_recorder(callback)
    model = GDRegressor(
        solver="gd", learning_rate=0.01, max_iter=9, tol=None, store_path=True
    )
    model.set_callbacks(recorder).fit(X, Y)
    assert_allclose([step.coef_ for _, step in recorder.tasks[:-1]], model.coef_path_)


@pytest.mark.parametrize("options", [{}, {"kernel": "linear"}], ids=str)
def test_intermediate_models_approach_optimum(options, callback):
    recorder = make_recorder(callback)
    DualSVC(**options).set_callbacks(recorder).fit(*LARGE_DATA)
    losses = [
        hinge_loss(LARGE_DATA[1], m.decision_function(LARGE_DATA[0]))
        for _, m in recorder.tasks
    ]
    assert losses[0] != losses[-1]
    assert losses[-2] == pytest.approx(losses[-1], rel=1e-3)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (GDRegressor(solver="gd", learning_rate=1e-3), (X, Y)),
        (DualSVC(), LARGE_DATA),
        (DualSVC(n_jobs=1), make_dataset(400, n_classes=4)),
    ],
    ids=["steps", "rounds", "pairs"],
)
def test_a_callback_can_end_a_fit_without_a_warning(model, data, callback):
    model.set_callbacks(make_recorder(callback, stop_at=2)).fit(*data)
    assert not np.all(model.converged_)
    assert np.isfinite(model.score(*data))


def test_callbacks_are_torn_down_after_an_error(callback):
    recorder = make_recorder(callback)
    model = GDRegressor(learning_rate=100.0).set_callbacks(recorder)
    with pytest.raises(ValueError, match="diverges"):
        model.fit(X, Y)
    assert recorder.events == ["setup", "begin", "teardown"]


def test_each_partial_fit_tears_down_callbacks(callback):
    for solver in ("auto", "sgd"):
        recorder = make_recorder(callback)
        GDRegressor(solver=solver).set_callbacks(recorder).partial_fit(
            X, Y
        ).partial_fit(X, Y)
        assert recorder.events.count("teardown") == 2


def test_sklearn_progress_bar_propagates_through_pipeline(callback, capfd):
    pipeline = make_pipeline(StandardScaler(), DualSVC())
    pipeline.set_callbacks(callback.ProgressBar()).fit(*make_dataset(900, n_classes=3))
    assert "DualSVC" in capfd.readouterr().out


@pytest.mark.parametrize("model", [GDRegressor(), DualSVR()], ids=str)
def test_scoring_monitor_with_weights_and_validation_rows(model, callback):
    pytest.importorskip("sklearn", "1.10")
    weights, scoring = np.arange(200) % 3, "neg_mean_squared_error"
    with sklearn.config_context(enable_metadata_routing=True):
        monitor = callback.ScoringMonitor(scoring_train=scoring, scoring_val=scoring)
        model.set_callbacks(monitor)
        model.fit(X[:200], Y[:200], weights, X_val=X[200:], y_val=Y[200:])
    logs = monitor.get_logs()
    training_error = mean_squared_error(
        Y[:200], model.predict(X[:200]), sample_weight=weights
    )
    assert logs.train_scores[0][scoring] == pytest.approx(-training_error)
    validation_error = mean_squared_error(Y[200:], model.predict(X[200:]))
    assert logs.val_scores[0][scoring] == pytest.approx(-validation_error)


def test_misspelled_fit_argument_raises():
    with pytest.raises(TypeError, match="sample_weights"):
        DualSVC().fit(X, Y, sample_weights=Y)
