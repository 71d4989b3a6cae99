"""How kernel fits and searches scale with the number of threads."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..harness.data.dataset import Dataset
from ..harness.definitions import (
    Case,
    Implementation,
    Role,
    define_subject,
    register_suite,
)
from ..harness.optimality import check_kernel_classifier
from ..harness.probes import Job, collect_multipliers, time_fit
from .kernel import PROBLEMS_BY_GROUP, add_cache_size
from .search import SEARCH_PROBLEMS

# A fit that is shorter on one thread is mostly fixed cost, and is left out of means.
MIN_SUMMARY_SECONDS = 0.05
# The serial fraction is measured with the division of work for this many threads.
SERIAL_THREAD_COUNT = 8
# Enough rows to load the code of a large fit, which would count as serial time.
SERIAL_WARM_UP_ROW_COUNT = 7000
# A search takes seconds, so it is repeated less often than a fit.
SEARCH_RUNS = 3

PROBLEMS = [problem for group in PROBLEMS_BY_GROUP.values() for problem in group]


def _define_thread_counts(
    class_name: str, parameters: Mapping[str, Any], options: Namespace
) -> list[Implementation]:
    """Return an implementation for each of --threads. The first one is the peer."""
    parameters = add_cache_size(parameters, options)
    first, *others = (
        replace(
            define_subject(class_name, **parameters, n_jobs=count),
            name=f"n_jobs={count}",
        )
        for count in options.threads
    )
    return [replace(first, role=Role.PEER), *others]


def _get_class_group(dataset: Dataset) -> str:
    return "many classes" if dataset.y.max() > 1 else "two classes"


@register_suite(
    "threads",
    options={
        "--threads": {
            "nargs": "+",
            "type": int,
            "default": [1, 2],
            "help": "the thread counts; each is compared with the first",
        }
    },
)
def build_thread_cases(options: Namespace) -> Iterator[Case]:
    """The speedup from threads, on the nineteen kernel cases."""
    for problem in PROBLEMS:
        yield Case(
            problem.name,
            problem.data,
            _define_thread_counts("DualSVC", problem.parameters, options),
            probes=(time_fit, collect_multipliers),
            check=check_kernel_classifier,
            group=_get_class_group,
            counts_work=False,
            min_summary_seconds=MIN_SUMMARY_SECONDS,
        )


@register_suite("search-threads")
def build_search_thread_cases(options: Namespace) -> Iterator[Case]:
    """The speedup from threads, on the searches."""
    for class_name, data, parameters in SEARCH_PROBLEMS:
        yield Case(
            data.name,
            data,
            _define_thread_counts(class_name, parameters, options),
            counts_work=False,
            max_runs=SEARCH_RUNS,
        )


def measure_serial_fraction(job: Job) -> dict[str, Any]:
    """Return the fraction of a fit's CPU time that only one thread can use."""
    from ..harness.instrumentation import measure_parallel_time

    X, y, fit = job.dataset.X, job.dataset.y, job.estimator.fit
    fit(X[:SERIAL_WARM_UP_ROW_COUNT], y[:SERIAL_WARM_UP_ROW_COUNT])
    cpu_seconds, parallel_seconds = measure_parallel_time(lambda: fit(X, y))
    serial_fraction = 1 - parallel_seconds / cpu_seconds
    return {"cpu_seconds": cpu_seconds, "serial_fraction": serial_fraction}


@register_suite("serial")
def build_serial_cases(options: Namespace) -> Iterator[Case]:
    """The fraction of each kernel fit that only one thread can use."""
    for problem in PROBLEMS:
        parameters = add_cache_size(problem.parameters, options)
        yield Case(
            problem.name,
            problem.data,
            [define_subject("DualSVC", **parameters, n_jobs=SERIAL_THREAD_COUNT)],
            probes=(measure_serial_fraction,),
            counts_work=False,
        )
