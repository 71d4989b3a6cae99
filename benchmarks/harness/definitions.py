"""The types with which a suite declares what to measure."""

import importlib
import math
import pkgutil
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from .data.dataset import Dataset, DataSource
from .probes import Probe, time_fit
from .timer import MAX_RUNS, TIME_BUDGET_SECONDS


class Role(StrEnum):
    SUBJECT = "subject"  # The code under test: the denominator of a ratio.
    PEER = "peer"  # The fastest converged peer is the numerator.
    UNRANKED = "unranked"  # Measured and shown, but in no ratio.


# The package guarantees 1.5 times its default `tol` of 1e-3.
MAX_SUBJECT_KKT_GAP = 1.5e-3
# Peers that compute in float32 miss their `tol` in float64. This limit admits them, and
# rejects a solver that stopped far from the optimum.
MAX_PEER_KKT_GAP = 0.1
# Relative to the lowest known objective. Exact solvers reach this at the suites' `tol`.
MAX_OBJECTIVE_EXCESS = 1e-6


@dataclass(frozen=True)
class Implementation:
    """An estimator class, named as "module:class", and its constructor's parameters."""

    name: str
    class_path: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    role: Role = Role.PEER
    # "local", or the option that names another Python: "peers" or "installed".
    interpreter: str = "local"
    environment_variables: Mapping[str, str] = field(default_factory=dict)
    # Upper limits on metrics, which override or extend the defaults of `get_limits`.
    limits: Mapping[str, float] = field(default_factory=dict)
    # The estimator does 1 / time_multiplier of the work, and its time is extrapolated.
    time_multiplier: float = 1.0

    def get_limits(self) -> dict[str, float]:
        """Return the largest value of each metric that counts as converged."""
        is_subject = self.role == Role.SUBJECT
        return {
            "kkt_gap": MAX_SUBJECT_KKT_GAP if is_subject else MAX_PEER_KKT_GAP,
            "objective_excess": MAX_OBJECTIVE_EXCESS,
            **self.limits,
        }


def define_subject(class_name: str, **parameters: Any) -> Implementation:
    """Return the implementation for a public estimator of sklearn_gd."""
    return Implementation(
        class_name, f"sklearn_gd:{class_name}", parameters, Role.SUBJECT
    )


def define_peer(name: str, class_path: str, **parameters: Any) -> Implementation:
    """Return a peer, which needs --peers unless it is part of scikit-learn."""
    interpreter = "local" if class_path.startswith("sklearn.") else "peers"
    return Implementation(name, class_path, parameters, interpreter=interpreter)


def format_case_title(title: str, parameters: Mapping[str, Any]) -> str:
    """Return a case name such as "magic04, C=100.0, gamma=2.0"."""
    return ", ".join([title, *(f"{key}={value}" for key, value in parameters.items())])


def format_constructor_call(class_name: str, parameters: Mapping[str, Any]) -> str:
    """Return a text such as "DualSVC(C=100.0, kernel='poly')"."""
    arguments = (f"{key}={value!r}" for key, value in parameters.items())
    return f"{class_name}({', '.join(arguments)})"


# Takes the data, the estimator's parameters and the probes' outputs. Returns metrics.
Check = Callable[[Dataset, Mapping[str, Any], Mapping[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Case:
    """One data set, and the implementations to measure on it."""

    name: str
    data: DataSource
    # In order of execution: subjects, then peers with the likely fastest first. Use a
    # function if their parameters depend on the data.
    implementations: (
        Sequence[Implementation] | Callable[[Dataset], Sequence[Implementation]]
    )
    probes: Sequence[Probe] = (time_fit,)
    check: Check | None = None
    # Each group of a suite gets a geometric mean of its own.
    group: str | Callable[[Dataset], str] = ""
    # Whether to count the subjects' kernel entries and solver steps, in one more fit.
    counts_work: bool = True
    needs_new_process: bool = False
    max_runs: int = MAX_RUNS
    time_budget: float = TIME_BUDGET_SECONDS
    subject_timeout: float = math.inf
    peer_timeout: float = math.inf
    # Whether a peer's timeout falls to the time of the fastest converged peer so far.
    stops_early: bool = False
    # The case is left out of the means if its fastest peer takes fewer seconds.
    min_summary_seconds: float = 0.0


CaseBuilder = Callable[[Namespace], Iterable[Case]]


@dataclass(frozen=True)
class Suite:
    name: str
    build_cases: CaseBuilder
    # Maps each command-line flag of this suite to the arguments of `add_argument`.
    options: Mapping[str, Mapping[str, Any]]

    @property
    def description(self) -> str:
        return (self.build_cases.__doc__ or "").partition("\n")[0]


_SUITES: dict[str, Suite] = {}


def register_suite(
    name: str, options: Mapping[str, Mapping[str, Any]] | None = None
) -> Callable[[CaseBuilder], CaseBuilder]:
    """Decorate a function in `benchmarks.suites` that yields the cases of a suite."""

    def register(build_cases: CaseBuilder) -> CaseBuilder:
        if name in _SUITES:
            raise ValueError(f"name={name!r} is in use; expected a new suite name.")
        _SUITES[name] = Suite(name, build_cases, options or {})
        return build_cases

    return register


def load_suites() -> dict[str, Suite]:
    """Import every module of `benchmarks.suites`, and return the suites by name."""
    package = importlib.import_module("benchmarks.suites")
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return dict(sorted(_SUITES.items()))
