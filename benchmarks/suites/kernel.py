"""Kernel classifiers against their peers."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ..harness.data.dataset import DataSource, define_generated_data, merge_odd_classes
from ..harness.data.generators import (
    generate_many_classes,
    generate_tall_classification,
)
from ..harness.data.loading import define_real_data
from ..harness.definitions import (
    Case,
    Implementation,
    define_peer,
    define_subject,
    format_case_title,
    register_suite,
)
from ..harness.optimality import check_kernel_classifier
from ..harness.probes import collect_multipliers, time_fit, time_predict

PEER_MODULES = {
    "scikit-learn": "sklearn.svm",
    "intelex": "sklearnex.svm",
    "aoclda": "aoclda.svm",
}
# Peers are listed with the likely fastest first. aoclda rejects sparse X.
DENSE_PEERS = ("aoclda", "intelex", "scikit-learn")
SPARSE_PEERS = ("intelex", "scikit-learn")
SMALL_PAIR_PEERS = ("scikit-learn", "aoclda", "intelex")


class KernelProblem(NamedTuple):
    """A data set and the parameters of `SVC`, which several suites share."""

    data: DataSource
    parameters: Mapping[str, Any]
    peers: Sequence[str] = DENSE_PEERS

    @property
    def name(self) -> str:
        return format_case_title(self.data.name, self.parameters)


def add_cache_size(parameters: Mapping[str, Any], options: Namespace) -> dict[str, Any]:
    """Return the parameters, with --cache-size if that was given."""
    cache = {"cache_size": options.cache_size} if options.cache_size else {}
    return {**parameters, **cache}


def define_kernel_implementations(
    class_name: str,
    parameters: Mapping[str, Any],
    peers: Sequence[str],
    options: Namespace,
) -> list[Implementation]:
    """Return our counterpart of scikit-learn's `class_name`, followed by the peers'."""
    parameters = add_cache_size(parameters, options)
    return [
        define_subject(f"Dual{class_name}", **parameters),
        *(
            define_peer(peer, f"{PEER_MODULES[peer]}:{class_name}", **parameters)
            for peer in peers
        ),
    ]


def define_tall_data(row_count: int) -> DataSource:
    name = f"{row_count:,} x 54, float32"
    return define_generated_data(name, generate_tall_classification, row_count)


def define_many_class_data(class_count: int, rows_per_class: int) -> DataSource:
    name = f"{class_count:,} classes x {rows_per_class} rows"
    return define_generated_data(
        name, generate_many_classes, class_count, rows_per_class
    )


MAGIC04 = define_real_data("magic04", "standardized")
MINILM = define_real_data("debian_minilm", "float32")
PROBLEMS_BY_GROUP = {
    "first ten": [
        KernelProblem(define_real_data("svmguide1", "standardized"), {"C": 2.0}),
        KernelProblem(MAGIC04, {}),
        KernelProblem(MAGIC04, {"C": 100.0}),
        KernelProblem(MAGIC04, {"kernel": "poly", "coef0": 1.0}),
        KernelProblem(
            define_real_data("a9a", "dense"), {}, ("intelex", "aoclda", "scikit-learn")
        ),
        KernelProblem(define_real_data("a9a", "dense float32"), {}),
        KernelProblem(define_real_data("a9a"), {}, SPARSE_PEERS),
        KernelProblem(
            define_real_data("pendigits", "standardized"), {"C": 10.0}, SMALL_PAIR_PEERS
        ),
        KernelProblem(define_real_data("fashion20k", "pixels"), {"C": 10.0}),
        KernelProblem(
            define_real_data("reuters_r8", "tf-idf"), {"C": 10.0}, SPARSE_PEERS
        ),
    ],
    "other nine": [
        KernelProblem(MINILM, {"C": 10.0}, ("aoclda", "scikit-learn")),
        KernelProblem(
            define_real_data("debian_words", "tf-idf", 20_000),
            {"C": 10.0},
            SPARSE_PEERS,
        ),
        KernelProblem(define_many_class_data(100, 20), {}, ("scikit-learn", "aoclda")),
        KernelProblem(define_many_class_data(1000, 4), {}, ("scikit-learn",)),
        KernelProblem(
            MINILM.transform(merge_odd_classes, ", odd"),
            {"C": 10.0},
            ("aoclda", "intelex"),
        ),
        KernelProblem(
            define_real_data("a9a", "dense float32"),
            {"C": 100.0},
            ("aoclda", "intelex"),
        ),
        KernelProblem(MAGIC04, {"C": 100.0, "gamma": 2.0}, ("aoclda", "intelex")),
        KernelProblem(MAGIC04, {"C": 1e4}, ("aoclda",)),
        KernelProblem(define_tall_data(200_000), {}, ("aoclda",)),
    ],
}


@register_suite("kernel")
def build_kernel_cases(options: Namespace) -> Iterator[Case]:
    """DualSVC's fit and predict on nineteen cases."""
    for group, problems in PROBLEMS_BY_GROUP.items():
        for problem in problems:
            yield Case(
                problem.name,
                problem.data,
                define_kernel_implementations(
                    "SVC", problem.parameters, problem.peers, options
                ),
                probes=(time_fit, time_predict, collect_multipliers),
                check=check_kernel_classifier,
                group=group,
            )
