"""How long Ctrl-C takes to end a fit."""

import os
import signal
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from ..harness.data.dataset import define_generated_data
from ..harness.data.generators import generate_classification
from ..harness.definitions import (
    Case,
    define_subject,
    format_constructor_call,
    register_suite,
)
from ..harness.probes import Job

# The seconds from the start of a fit to the signal, spread to reach different phases.
SIGNAL_DELAYS = (0.2, 0.7, 1.5, 2.5, 4.0)
# A fit on this many rows and features compiles the solver, and takes little time.
WARM_UP_ROW_COUNT = 1000
WARM_UP_FEATURE_COUNT = 10
# Another process sends the signal, as a thread of the worker might wait for the GIL.
SENDER_PROGRAM = (
    "import os, signal, time; time.sleep(max(0, {signal_time} - time.time())); "
    "os.kill({process_id}, signal.SIGINT)"
)


def _measure_latency(job: Job, delay: float) -> float | None:
    """Return the seconds from the signal to the fit's end; None if it ended first."""
    fit, signal_time = job.estimator.fit, time.time() + delay
    program = SENDER_PROGRAM.format(signal_time=signal_time, process_id=os.getpid())
    sender = subprocess.Popen([sys.executable, "-S", "-c", program])
    try:
        try:
            fit(job.dataset.X, job.dataset.y)
        finally:
            end_time = time.time()
            sender.kill()
            sender.wait()
    except KeyboardInterrupt:
        return max(end_time - signal_time, 0.0)
    return None


def measure_interrupt_latency(job: Job) -> dict[str, Any]:
    # A background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    X, y = job.dataset.X, job.dataset.y
    job.estimator.fit(
        X[:WARM_UP_ROW_COUNT, :WARM_UP_FEATURE_COUNT], y[:WARM_UP_ROW_COUNT]
    )
    latencies = [_measure_latency(job, delay) for delay in SIGNAL_DELAYS]
    measured = [latency for latency in latencies if latency is not None]
    metrics = {"max_latency_seconds": max(measured)} if measured else {}
    return metrics | {"interrupted_fit_count": len(measured)}


@register_suite("interrupts")
def build_interrupt_cases(options: Namespace) -> Iterator[Case]:
    """The longest wait after Ctrl-C."""
    for class_name, parameters, shape in [
        ("DualSVC", {"C": 100}, (200_000, 50)),
        ("DualSVC", {"C": 1e4}, (20_000, 10)),
        ("DualSVC", {"C": 100, "solver": "qp"}, (20_000, 10)),
        ("DualSVC", {"solver": "gd"}, (15_000, 10)),
        ("DualSVC", {"kernel": "linear"}, (500_000, 100)),
        ("DualSVC", {"kernel": "linear", "solver": "newton"}, (10_000, 3000)),
        ("DualSVR", {}, (50_000, 500)),
        ("DualOneClassSVM", {}, (300_000, 20)),
        ("DualSVCCV", {}, (10_000, 20)),
        ("GDRegressor", {}, (40_000, 2000)),
        ("GDRegressor", {"alpha": 1.0}, (6000, 4000)),
        ("GDRegressor", {}, (2000, 20_000)),
        ("GDRegressor", {"alpha": 1e-4, "l1_ratio": 1}, (2000, 20_000)),
        ("GDRegressor", {"loss": "epsilon_insensitive"}, (500_000, 100)),
        ("GDRegressor", {"solver": "sgd", "tol": None}, (500_000, 100)),
    ]:
        data = define_generated_data(
            "{:,} x {:,}".format(*shape),
            generate_classification,
            *shape,
            n_informative=5,
            n_classes=3,
            flip_y=0.2,
        )
        yield Case(
            f"{format_constructor_call(class_name, parameters)}, {data.name}",
            data,
            [define_subject(class_name, **parameters)],
            probes=(measure_interrupt_latency,),
            counts_work=False,
        )
