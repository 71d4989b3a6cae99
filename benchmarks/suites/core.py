"""A short suite on generated data, to run before and after a change."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

from ..harness.data.dataset import define_generated_data, standardize_targets
from ..harness.data.generators import (
    generate_classification,
    generate_documents,
    generate_sparse_signal,
)
from ..harness.definitions import (
    Case,
    define_subject,
    format_constructor_call,
    register_suite,
)
from ..harness.optimality import (
    LeastSquaresCheck,
    check_kernel_classifier,
    check_lasso,
    check_linear_classifier,
)
from ..harness.probes import (
    collect_coefficients,
    collect_multipliers,
    time_fit,
    time_predict,
)
from .kernel import define_many_class_data
from .linear_svm import define_linear_subject

# Short fits need many runs for a stable minimum. The time budget limits the long ones.
MAX_RUNS = 100
# Half the default, as this suite is run after every change.
TIME_BUDGET_SECONDS = 1.5


@register_suite("core")
def build_core_cases(options: Namespace) -> Iterator[Case]:
    """The main solvers on generated data, without peers."""
    small, medium, large = (
        define_generated_data(f"{count:,} x 20", generate_classification, count, 20)
        for count in (200, 2000, 20_000)
    )
    documents = define_generated_data(
        "documents, 5,000 x 20,000", generate_documents, 5000, 20_000, 40
    )
    tall, wide = (
        define_generated_data(
            f"{shape[0]:,} x {shape[1]:,}", generate_sparse_signal, *shape, 20
        ).transform(standardize_targets)
        for shape in [(5000, 50), (200, 5000)]
    )
    kernel = (time_predict, collect_multipliers), check_kernel_classifier
    unchecked = (time_predict,), None
    linear = (collect_coefficients,)
    for data, subject, probes, check in [
        (small, define_subject("DualSVC"), *kernel),
        (medium, define_subject("DualSVC", C=100.0), *kernel),
        (large, define_subject("DualSVC"), *kernel),
        (documents, define_subject("DualSVC"), *kernel),
        (define_many_class_data(100, 20), define_subject("DualSVC"), *kernel),
        (medium, define_subject("DualSVCCV", Cs=3, gammas=3), *kernel),
        (medium, define_subject("DualNuSVC"), *unchecked),
        (tall, define_subject("DualSVR"), *unchecked),
        (tall, define_subject("DualOneClassSVM"), *unchecked),
        *(
            (
                data,
                define_linear_subject("squared_hinge"),
                linear,
                partial(check_linear_classifier, power=2),
            )
            for data in (large, documents)
        ),
        (tall, define_subject("GDRegressor"), linear, LeastSquaresCheck()),
        (
            wide,
            define_subject("GDRegressor", alpha=0.02, l1_ratio=1),
            linear,
            check_lasso,
        ),
    ]:
        yield Case(
            f"{format_constructor_call(subject.name, subject.parameters)}, {data.name}",
            data,
            [subject],
            probes=(time_fit, *probes),
            check=check,
            max_runs=MAX_RUNS,
            time_budget=TIME_BUDGET_SECONDS,
        )
