"""DualLinearSVC against the linear solvers with the same loss, at C=1."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from ..harness.data.dataset import define_generated_data, merge_odd_classes
from ..harness.data.generators import (
    generate_documents,
    generate_hashed_features,
    generate_multiclass_documents,
)
from ..harness.data.loading import define_real_data
from ..harness.definitions import (
    Case,
    Implementation,
    Role,
    define_peer,
    define_subject,
    register_suite,
)
from ..harness.optimality import check_linear_classifier
from ..harness.probes import collect_coefficients, measure_allocations, time_fit

# Our primal objective must be within the default `tol` of our dual objective.
SUBJECT_LIMITS = {"objective_excess": 1e-3}
# The peers penalize the intercept, which puts them up to 7e-3 above the optimum.
PEER_LIMITS = {"objective_excess": 1e-2}

DATA_SOURCES = [
    define_real_data("magic04", "standardized"),
    define_real_data("adult", "standardized"),
    define_real_data("a9a"),
    define_real_data("w8a"),
    define_real_data("sms_spam", "tf-idf"),
    define_real_data("reuters_r8", "tf-idf"),
    define_real_data("debian_words", "tf-idf"),
    define_generated_data(
        "documents, 100,000 x 50,000", generate_documents, 100_000, 50_000, 80
    ),
    define_real_data("debian_minilm").transform(merge_odd_classes, ", odd"),
    define_real_data("fashion20k", "pixels").transform(merge_odd_classes, ", odd"),
]


def define_linear_subject(loss: str) -> Implementation:
    return replace(define_subject("DualLinearSVC", loss=loss), limits=SUBJECT_LIMITS)


def _build_loss_cases(
    loss: str, power: int, other_peers: Sequence[Implementation] = ()
) -> Iterator[Case]:
    peers = [define_peer("LinearSVC", "sklearn.svm:LinearSVC", loss=loss), *other_peers]
    peers = [replace(peer, limits=PEER_LIMITS) for peer in peers]
    for data in DATA_SOURCES:
        yield Case(
            data.name,
            data,
            [define_linear_subject(loss), *peers],
            probes=(time_fit, collect_coefficients),
            check=partial(check_linear_classifier, power=power),
        )


@register_suite("hinge")
def build_hinge_cases(options: Namespace) -> Iterator[Case]:
    """DualLinearSVC with the hinge loss."""
    rehline = define_peer(
        "ReHLine", "rehline:plq_Ridge_Classifier", loss={"name": "svm"}
    )
    # Snap ML stops 0.1% to 40% above the optimum.
    snapml = define_peer("Snap ML", "snapml:SupportVectorMachine", fit_intercept=True)
    return _build_loss_cases("hinge", 1, [rehline, replace(snapml, role=Role.UNRANKED)])


@register_suite("squared-hinge")
def build_squared_hinge_cases(options: Namespace) -> Iterator[Case]:
    """DualLinearSVC with the squared hinge loss."""
    return _build_loss_cases("squared_hinge", 2)


@register_suite("linear-scaling")
def build_scaling_cases(options: Namespace) -> Iterator[Case]:
    """The time and memory of linear SVMs on hashed features and on many documents."""
    probes = (time_fit, measure_allocations)
    hashed = define_generated_data(
        "hashed, 1,000 x 2^24", generate_hashed_features, 1000, 2**24, 50
    )
    for subject, peer in [
        (
            define_subject("DualSVC", kernel="linear"),
            define_peer("SVC", "sklearn.svm:SVC", kernel="linear"),
        ),
        (
            define_subject("DualLinearSVC"),
            define_peer("LinearSVC", "sklearn.svm:LinearSVC"),
        ),
    ]:
        yield Case(f"{hashed.name}, {subject.name}", hashed, [subject, peer], probes)
    for row_count in (20_000, 200_000):
        name = f"{row_count:,} documents, 10 classes"
        data = define_generated_data(
            name, generate_multiclass_documents, row_count, 50_000, 10
        )
        yield Case(name, data, [define_subject("DualLinearSVC")], probes)
