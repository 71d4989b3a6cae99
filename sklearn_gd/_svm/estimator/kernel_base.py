"""The base class of the SVM estimators that take a `kernel`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import Tags

from ..._base.arrays import as_dense
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..kernels.linear import LinearKernel
from ..problem.formulations import Formulation
from ..solvers.interface import SolverContext
from ..training.cache_size import choose_cache_bytes
from ..training.kernel_factory import (
    KernelParameters,
    build_kernels,
    is_built_in,
    may_be_indefinite,
    resolve_kernel_parameters,
)
from ..training.precomputation import upcast_small_input
from ..training.result import FitResult, WarmStart
from .attributes import build_fitted_attributes
from .base import BaseSVM
from .kernel_model import KernelModel, create_workers
from .validation import check_kernel_svm_parameters, replace_zero_weight_rows


class BaseKernelSVM(BaseSVM, KernelModel):
    """A subclass checks y, builds a formulation, and converts decision values."""

    kernel: str | Callable[..., Any]
    degree: int
    gamma: str | float
    coef0: float
    shrinking: bool
    cache_size: float | None
    shape_fit_: tuple[int, ...]
    _C: float

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _check_parameters(self) -> None:
        check_kernel_svm_parameters(self)

    def _prepare_input(
        self, X: Any, sample_weight: Array, formulation: Formulation
    ) -> Any:
        X = replace_zero_weight_rows(X, sample_weight, self.kernel)
        return upcast_small_input(X, formulation) if is_built_in(self.kernel) else X

    def _create_workers(self) -> WorkerPool:
        return create_workers(self.kernel, self.n_jobs, self.device)

    def _build_context(self, workers: WorkerPool, n_rows: float) -> SolverContext:
        cache_bytes = choose_cache_bytes(self.cache_size, workers.n_threads, n_rows)
        return SolverContext(
            workers, cache_bytes=cache_bytes, shrinking=bool(self.shrinking)
        )

    def _build_kernels(
        self,
        X: Any,
        sample_weight: Array,
        formulation: Formulation,
        workers: WorkerPool,
    ) -> tuple[KernelParameters, KernelSet]:
        parameters = resolve_kernel_parameters(self, X, sample_weight)
        may_shift = formulation.is_shift_invariant
        return parameters, build_kernels(parameters, X, workers, self.device, may_shift)

    def _build_attributes(
        self,
        X: Any,
        formulation: Formulation,
        parameters: KernelParameters,
        linear: LinearKernel | None,
        result: FitResult,
    ) -> dict[str, Any]:
        return build_fitted_attributes(result, formulation, parameters, linear, X)

    def _get_warm_start(
        self,
        formulation: Formulation,
        parameters: KernelParameters,
        kernel: KernelMatrix,
    ) -> WarmStart | None:
        n_rows = len(formulation.weights)
        if not (
            self.warm_start
            and hasattr(self, "support_")
            and n_rows == self.shape_fit_[0]
        ):
            return None
        is_finished = not (self.fit_status_ and parameters == self._kernel)
        if is_finished and may_be_indefinite(parameters, kernel, formulation.weights):
            return None  # With several local optima, the start would bias the result.
        coef = np.zeros((formulation.n_layers, n_rows))
        coef[:, self.support_] = self._public_sign * as_dense(self.dual_coef_)
        return WarmStart(coef, self._C, is_finished)
