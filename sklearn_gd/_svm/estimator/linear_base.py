"""The base class of the SVM estimators that store only feature weights."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._base.arrays import as_dense
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..kernels.cpu.backend import MIN_CHUNK_NS
from ..kernels.interface import KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..kernels.linear import LinearKernel
from ..kernels.points import convert_storage
from ..problem.formulations import Formulation
from ..solvers.interface import SolverContext
from ..training.kernel_factory import KernelParameters, build_kernels
from ..training.result import FitResult, WarmStart
from .attributes import build_diagnostics, build_sigmoid_attributes
from .base import BaseSVM
from .kernel_model import split_curves_by_problem
from .validation import replace_zero_weight_rows

_LINEAR_KERNEL_PARAMETERS = KernelParameters(
    kernel="linear", gamma=0.0, coef0=0.0, degree=1
)


class BaseLinearSVM(BaseSVM):
    """Fits the linear kernel, and keeps `coef_` in place of support vectors."""

    C: float
    fit_intercept: bool
    n_jobs: int | None
    classes_: Array
    _problem_nouns = "class", "classes"
    # The first three fields of a `WarmStart`, with sparse multipliers.
    _last: tuple[Any, float, bool]

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if not self.warm_start:
            state.pop("_last", None)
        return state

    def _set_classes(self, classes: Array) -> None:
        """Set `classes_`, and drop any multipliers that belong to other classes."""
        if not np.array_equal(classes, getattr(self, "classes_", ())):
            self.__dict__.pop("_last", None)
        self.classes_ = classes

    def _prepare_input(
        self, X: Any, sample_weight: Array, formulation: Formulation
    ) -> Any:
        return replace_zero_weight_rows(X, formulation.weights, "linear")

    def _create_workers(self) -> WorkerPool:
        return WorkerPool(self.n_jobs)

    def _build_context(self, workers: WorkerPool, n_rows: float) -> SolverContext:
        return SolverContext(workers)

    def _build_kernels(
        self,
        X: Any,
        sample_weight: Array,
        formulation: Formulation,
        workers: WorkerPool,
    ) -> tuple[KernelParameters, KernelSet]:
        may_shift = formulation.is_shift_invariant
        return _LINEAR_KERNEL_PARAMETERS, build_kernels(
            _LINEAR_KERNEL_PARAMETERS, X, workers, "cpu", may_shift
        )

    def _get_warm_start(
        self,
        formulation: Formulation,
        parameters: KernelParameters,
        kernel: KernelMatrix,
    ) -> WarmStart | None:
        if not (self.warm_start and hasattr(self, "_last")):
            return None
        coef, C, is_converged = self._last
        has_same_rows = coef.shape[1] == len(formulation.weights)
        return WarmStart(as_dense(coef), C, is_converged) if has_same_rows else None

    def _build_attributes(
        self,
        X: Any,
        formulation: Formulation,
        parameters: KernelParameters,
        linear: LinearKernel | None,
        result: FitResult,
    ) -> dict[str, Any]:
        assert linear is not None
        return _build_linear_attributes(result, linear)


def _build_linear_attributes(result: FitResult, kernel: LinearKernel) -> dict[str, Any]:
    multipliers = convert_storage(result.coef, as_sparse=True)
    weights = np.empty((len(result.coef), kernel.X.shape[1]), order="F")

    def compute_weights(problem_index: int) -> None:
        segment = slice(*multipliers.indptr[problem_index : problem_index + 2])
        rows, coef = (
            multipliers.indices[segment].astype(np.intp),
            multipliers.data[segment],
        )
        primal = result.primals.get(problem_index)
        weights[problem_index] = (
            primal.weights if primal else kernel.backend.sum_rows(rows, coef)
        )

    is_slow = multipliers.nnz * kernel.cpu_backend.row_cost_ns > MIN_CHUNK_NS
    workers = kernel.workers if is_slow else WorkerPool()
    workers.map(compute_weights, range(len(weights)))
    coef, intercepts = kernel.transform.restore_models(weights, result.intercepts)
    attributes = build_diagnostics(result) | build_sigmoid_attributes(result)
    curve_points = attributes.pop("_curves")
    return attributes | {
        # In Fortran order, as a product with sparse rows would otherwise copy it.
        "coef_": coef.toarray(order="F") if sparse.issparse(coef) else coef,
        "intercept_": intercepts,
        "kkt_curves_": split_curves_by_problem(
            curve_points, result.n_steps, result.gaps
        ),
        "n_iter_": int(result.n_steps.max()),
        # A plain tuple, so that a saved model names no private module.
        "_last": (multipliers, result.C, result.is_converged),
    }
