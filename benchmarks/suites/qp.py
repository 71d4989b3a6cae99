"""The QP solver against one cvxopt call on the whole dual problem."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from ..harness.data.dataset import Dataset
from ..harness.data.loading import define_real_data
from ..harness.definitions import Case, Implementation, define_subject, register_suite
from ..harness.optimality import check_kernel_classifier, compute_scale_gamma
from ..harness.probes import collect_multipliers, time_fit

# The dense problem takes about ten seconds at this size, and grows with its cube.
ROW_COUNT = 2000
# An interior-point solution has no multiplier exactly at a bound, so its KKT gap says
# nothing. The objectives are compared instead, to what `tol` implies.
LIMITS = {"objective_excess": 1e-4}


class DenseQPClassifier:
    """A binary RBF SVM, solved by one call to cvxopt."""

    def __init__(self, C: float) -> None:
        self.C = C

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        from cvxopt import matrix, solvers

        signs, row_count = 2.0 * y - 1, len(y)
        P = np.outer(signs, signs) * rbf_kernel(X, gamma=compute_scale_gamma(X))
        G = np.vstack([-np.eye(row_count), np.eye(row_count)])
        h = np.repeat([0.0, self.C], row_count)
        arguments = map(
            matrix, (P, -np.ones(row_count), G, h, signs[None], np.zeros(1))
        )
        solution = solvers.qp(*arguments, options={"show_progress": False})
        self.support_ = np.arange(row_count)
        self.dual_coef_ = (signs * np.ravel(solution["x"]))[None]
        return self


def _check_dual_objective(
    dataset: Dataset, parameters: Mapping[str, Any], outputs: Mapping[str, Any]
) -> dict[str, Any]:
    metrics = check_kernel_classifier(dataset, parameters, outputs)
    return metrics | {"objective": -metrics["dual_objective"]}


def _select_first_rows(dataset: Dataset) -> Dataset:
    return replace(dataset, X=dataset.X[:ROW_COUNT], y=dataset.y[:ROW_COUNT])


@register_suite("qp")
def build_qp_cases(options: Namespace) -> Iterator[Case]:
    """DualSVC(solver="qp") against one cvxopt call."""
    data = define_real_data("svmguide1", "standardized")
    data = data.transform(_select_first_rows, f", {ROW_COUNT:,} rows")
    subject = replace(define_subject("DualSVC", solver="qp", C=2.0), limits=LIMITS)
    peer = Implementation(
        "cvxopt",
        f"{__name__}:DenseQPClassifier",
        {"C": 2.0},
        limits=LIMITS | {"kkt_gap": np.inf},
    )
    probes = (time_fit, collect_multipliers)
    yield Case(data.name, data, [subject, peer], probes, _check_dual_objective)
