"""The peak resident memory of large fits. Linux only."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..harness.data.dataset import Dataset
from ..harness.data.loading import define_real_data
from ..harness.definitions import (
    Case,
    Implementation,
    define_peer,
    define_subject,
    register_suite,
)
from ..harness.optimality import check_kernel_classifier, compute_scale_gamma
from ..harness.probes import (
    collect_multipliers,
    measure_fit_memory,
    measure_predict_memory,
)
from .kernel import define_many_class_data, define_tall_data

define_memory_case = partial(
    Case,
    probes=(measure_fit_memory, measure_predict_memory, collect_multipliers),
    check=check_kernel_classifier,
    counts_work=False,
    needs_new_process=True,
)


def _define_large_search(dataset: Dataset) -> list[Implementation]:
    gammas = np.array([0.25, 1, 4]) * compute_scale_gamma(dataset.X)
    return [define_subject("DualSVCCV", Cs=[0.1, 1, 10], gammas=gammas, n_jobs=2)]


@register_suite("memory")
def build_memory_cases(options: Namespace) -> Iterator[Case]:
    """The peak memory of 1,000 classes, of a large search and of a million rows."""
    subject = define_subject("DualSVC")
    data = define_many_class_data(1000, 4)
    peer = define_peer("SVC", "sklearn.svm:SVC")
    yield define_memory_case(data.name, data, [subject, peer])
    # The kernel matrix would take 3.6 GB in float32, which exceeds the cache.
    data = define_real_data("adult", "standardized", 30_000)
    yield define_memory_case(f"3 x 3 search, {data.name}", data, _define_large_search)
    data = define_tall_data(1_000_000)
    yield define_memory_case(data.name, data, [subject])
