"""The plan of a fit: its choice of stages, its log message, and its invariance."""

import logging

import numpy as np
import pytest
from svm_reference import make_noisy_data

from sklearn_gd import DualNuSVC, DualSVC
from sklearn_gd._base.parallel.pool import WorkerPool
from sklearn_gd._svm.training.kernel_factory import build_kernels
from sklearn_gd._svm.training.plan import FitPlan, ProblemShape, plan_solvers


@pytest.fixture
def fit_and_log(caplog):
    """Return a function that fits a model, and returns the log record of its plan."""
    caplog.set_level(logging.DEBUG, logger="sklearn_gd")

    def fit_model(model, X, y):
        caplog.clear()
        model.fit(X, y)
        (record,) = [r for r in caplog.records if r.getMessage().startswith("Plan")]
        return record

    return fit_model


@pytest.mark.parametrize(
    ("kernel", "n_features", "n_variables", "n_problems", "C", "expected"),
    [
        ("rbf", 5, 100, 1, 1.0, ("batched_smo", False)),
        ("rbf", 5, 2000, 1, 1.0, ("batched_smo", True)),
        ("rbf", 5, 2000, 1, 1e9, ("batched_smo", False)),
        ("rbf", 500, 4000, 45, 1.0, ("batched_smo", True)),
        ("rbf", 500, 4000, 1, 1.0, ("decomposition", True)),
        ("rbf", 5, 50_000, 45, 1.0, ("decomposition", True)),
        ("linear", 5, 50_000, 1, 1.0, ("newton", False)),
        ("linear", 5000, 5000, 1, 1.0, ("cd", False)),
        ("linear", 5000, 100, 1, 1.0, ("batched_smo", False)),
        ("linear", 5, 50_000, 1, np.inf, ("decomposition", False)),
    ],
)
def test_first_stage_depends_on_the_shape(
    kernel, n_features, n_variables, n_problems, C, expected
):
    parameters = {"kernel": kernel, "gamma": 1.0, "coef0": 0.0, "degree": 0}
    kernels = build_kernels(
        parameters, make_noisy_data(30, n_features)[0], WorkerPool(), "cpu"
    )
    shape = ProblemShape(n_variables, 1, n_problems, C)
    stage = plan_solvers("auto", kernels, shape).stages[0]
    assert (stage.method, stage.in_float32) == expected


def test_log_message_lists_back_end_stored_entries_and_stages(fit_and_log):
    record = fit_and_log(DualSVC(), *make_noisy_data(900))
    assert (record.name, record.levelno) == ("sklearn_gd", logging.DEBUG)
    assert isinstance(record.args[0], FitPlan)
    assert record.getMessage().splitlines() == [
        "Plan of the fit:",
        "back end: cpu",
        "stored entries: none",
        "batch of 1 problem(s): batched_smo (float32 if safe), "
        "then decomposition (float32 if safe), "
        "then decomposition (float64); polish by decomposition",
    ]


def test_log_message_counts_the_stored_classes(fit_and_log):
    X, y = make_noisy_data(1200, 200, n_classes=3)
    expected = f"3 group(s) of up to {np.bincount(y).max()} rows in float32"
    assert f"stored entries: {expected}\n" in fit_and_log(DualSVC(), X, y).getMessage()


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (DualSVC(kernel="precomputed"), "back end: precomputed"),
        (DualSVC(kernel="linear"), "batched_smo (float64, at most 20000 steps), then"),
        (DualSVC(C=np.inf, solver="gd"), "feasibility check: batched_smo"),
        (DualNuSVC(), "nu by: search"),
    ],
)
def test_log_message_names_special_cases(fit_and_log, model, expected):
    assert expected in fit_and_log(model, np.eye(6), np.arange(6) % 2).getMessage()


def test_plan_is_not_logged_above_debug_level(caplog):
    caplog.set_level(logging.INFO, logger="sklearn_gd")
    DualSVC().fit(*make_noisy_data())
    assert not caplog.records


@pytest.mark.parametrize(
    ("kernel", "n_rows", "n_features", "n_classes", "min_batches"),
    [("rbf", 3000, 100, 2, 1), ("rbf", 4000, 100, 8, 2), ("linear", 6000, 10, 4, 1)],
)
def test_plan_is_independent_of_n_jobs(
    fit_and_log, kernel, n_rows, n_features, n_classes, min_batches
):
    X, y = make_noisy_data(n_rows, n_features, n_classes)
    serial, parallel = (
        fit_and_log(DualSVC(kernel=kernel, n_jobs=n_jobs), X, y).args[0]
        for n_jobs in (1, 4)
    )
    assert len(serial.batches) >= min_batches
    assert str(parallel) == str(serial)
    for actual, expected in zip(parallel.batches, serial.batches, strict=True):
        assert actual.problem_indices.tolist() == expected.problem_indices.tolist()
