"""A fitted kernel model: its derived attributes, saved state and predictions."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from ..._base.arrays import as_dense, as_read_only, count_rows
from ..._base.estimator import Estimator
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array
from ..._base.validation import CORRUPT_MODEL_MESSAGE, require_shape
from ..kernels.custom import CallableKernel, PrecomputedKernel
from ..kernels.interface import GPU_STREAMS
from ..prediction.decision import (
    BuiltinKernelExpansion,
    Expansion,
    ExpansionCache,
    KernelExpansion,
    LinearExpansion,
    apply_in_batches,
)
from ..prediction.multiclass import build_column_weights, get_public_sign
from ..training.kernel_factory import (
    KernelParameters,
    build_builtin_kernel,
    check_device,
)
from .validation import check_rows


def create_workers(kernel: Any, n_jobs: int | None, device: str) -> WorkerPool:
    # A user's function may not be safe to call from several threads.
    n_jobs = 1 if callable(kernel) and n_jobs is None else n_jobs
    return WorkerPool(n_jobs, GPU_STREAMS if device == "cuda" else math.inf)


def split_curves_by_problem(points: Array, steps: Array, gaps: Array) -> list[Array]:
    """Split `points`, rows of (problem index, steps, gap), into one curve per problem.

    Each curve ends at the problem's final `steps` and `gaps`.
    """
    final_points = np.column_stack([np.arange(len(steps)), steps, gaps])
    points = np.concatenate([points, final_points])
    points = points[np.lexsort((points[:, 1], points[:, 0]))]
    # Of several points with the same step count, keep the last.
    points = points[np.append((points[1:, :2] != points[:-1, :2]).any(axis=1), True)]
    offsets = points[:, 0].searchsorted(np.arange(len(steps) + 1))
    return [points[start:end, 1:] for start, end in itertools.pairwise(offsets)]


class KernelModel(Estimator):
    """Evaluates the model that `build_fitted_attributes` describes, on new rows."""

    n_jobs: int | None
    device: str
    dual_coef_: Any
    intercept_: Array
    kkt_violation_: Array
    n_features_in_: int
    n_iter_: Any
    n_support_: Array
    support_: Array
    _coef: Any
    _curves: Array
    _kernel: KernelParameters
    _prepared: ExpansionCache

    @property
    def coef_(self) -> Any:
        """The feature weights, for the linear kernel. They are read-only."""
        coef = getattr(self, "_coef", None)
        if coef is None:
            raise AttributeError(
                "coef_ is only available after a fit with kernel='linear'"
            )
        if sparse.issparse(coef):
            coef = type(coef)(coef)
            coef.data = as_read_only(coef.data)
            return coef
        return as_read_only(coef)

    @property
    def support_vectors_(self) -> Any:
        """The rows of X that are support vectors."""
        if "support_vectors_" not in self.__dict__:
            raise AttributeError("support_vectors_ is only available after a fit")
        self._prepared.vectors_are_shared = True
        return self.__dict__["support_vectors_"]

    @support_vectors_.setter
    def support_vectors_(self, vectors: Any) -> None:
        self.__dict__["support_vectors_"] = vectors
        if hasattr(self, "_prepared"):
            self._prepared.vectors_are_shared = True

    @property
    def kkt_curves_(self) -> list[Array]:
        """For each problem, rows of a step count and the KKT violation at that step."""
        steps = np.atleast_1d(self.n_iter_)
        return split_curves_by_problem(self._curves, steps, self.kkt_violation_)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {**state, "_prepared": {}} if "_prepared" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_prepared" in state:
            state = {**state, "_prepared": ExpansionCache()}
        super().__setstate__(state)

    def _migrate(self, saved_format: int) -> None:
        if saved_format < 2 and "kkt_curves_" in self.__dict__:
            curves = enumerate(self.__dict__.pop("kkt_curves_"))
            self._curves = np.vstack(
                [np.insert(curve, 0, index, axis=1) for index, curve in curves]
            )

    @property
    def _public_sign(self) -> float:
        """The factor between the problems' own signs and the public ones."""
        return get_public_sign(len(self.n_support_))

    def _export(self) -> Any:
        from ..._base import export  # `sklearn.svm` is slow to import.

        self._check_classes()
        return export.export_kernel_model(
            self, self._kernel, self._check_support_vectors()
        )

    def _check_classes(self) -> None:
        """Require one entry per class or pair, as compiled code checks no bounds."""
        if "classes_" not in self.__dict__:
            require_shape("n_support_", self.n_support_, 1)
            return
        n_classes = len(self.__dict__["classes_"])
        require_shape("n_support_", self.n_support_, n_classes)
        if len(self.__dict__.get("probA_", ())):
            require_shape("_has_weight", self.__dict__["_has_weight"], n_classes)
            for name in ("probA_", "probB_"):
                require_shape(name, self.__dict__[name], math.comb(n_classes, 2))

    def _check_support_vectors(self) -> Any:
        """Check the fitted arrays' shapes, and return the rows that the kernel needs.

        For the linear kernel, those are the feature weights.
        """
        kernel_name, counts = self._kernel["kernel"], self.n_support_
        n_problems = max(math.comb(len(counts), 2), 1)
        require_shape("intercept_", self.intercept_, n_problems)
        if kernel_name == "linear":
            return require_shape("coef_", self._coef, n_problems, self.n_features_in_)
        if counts.dtype.kind != "i" or counts.min() < 0:
            raise ValueError(
                f"{CORRUPT_MODEL_MESSAGE}: n_support_ must hold integers >= 0; "
                f"got {counts}."
            )
        n_vectors = int(counts.sum())
        require_shape("dual_coef_", self.dual_coef_, max(len(counts) - 1, 1), n_vectors)
        require_shape("support_", self.support_, n_vectors)
        if callable(kernel_name):
            rows = self.__dict__["_callable_rows"]
            require_shape("support vectors", range(count_rows(rows)), n_vectors)
            return rows
        if kernel_name == "precomputed":
            if not ((self.support_ >= 0) & (self.support_ < self.n_features_in_)).all():
                raise ValueError(
                    f"{CORRUPT_MODEL_MESSAGE}: support_ must be in "
                    f"[0, {self.n_features_in_}); got values from "
                    f"{self.support_.min()} to {self.support_.max()}."
                )
            return np.empty((0, 0))
        vectors = self.__dict__["support_vectors_"]
        return require_shape(
            "support_vectors_", vectors, n_vectors, self.n_features_in_
        )

    def _build_expansion(self) -> Expansion:
        vectors = self._check_support_vectors()
        kernel_name, intercepts = (
            self._kernel["kernel"],
            self._public_sign * self.intercept_,
        )
        if kernel_name == "linear":
            return LinearExpansion(self._public_sign * vectors, intercepts)
        weights = build_column_weights(
            self._public_sign * as_dense(self.dual_coef_), self.n_support_
        )
        if kernel_name == "precomputed":
            matrix = PrecomputedKernel(np.empty((0, 0)), WorkerPool())
            columns = self.support_.astype(np.intp)
            return KernelExpansion(matrix, columns, weights, intercepts)
        columns = np.arange(count_rows(vectors))
        if callable(kernel_name):
            function = CallableKernel(kernel_name, vectors, WorkerPool())
            return KernelExpansion(function, columns, weights, intercepts)
        kernel = build_builtin_kernel(self._kernel, vectors, WorkerPool(), self.device)
        return BuiltinKernelExpansion(kernel, columns, weights, intercepts)

    def _evaluate_in_batches(
        self, X: Any, function: Callable[[Expansion, Any, WorkerPool], Array]
    ) -> Array:
        """Check X, and call `function(expansion, rows, workers)` on each batch."""
        check_is_fitted(self, "_prepared")
        kernel_name = self._kernel["kernel"]
        X = check_rows(self, X, kernel_name, reset=False)
        workers = create_workers(kernel_name, self.n_jobs, self.device)
        self._check_classes()
        self._prepared.clear_if_edited(self.__dict__)
        if (expansion := self._prepared.get(self.device)) is None:
            check_device(self.device, kernel_name)
            expansion = self._prepared[self.device] = self._build_expansion()
        sizes = expansion.densifies_input, len(self.intercept_)
        return apply_in_batches(
            lambda rows: function(expansion, rows, workers), X, *sizes, workers
        )

    def _convert_decisions(self, X: Any, convert: Callable[[Array], Array]) -> Array:
        """Convert decision values, of shape (n_problems, n_rows), a batch at a time."""
        return self._evaluate_in_batches(
            X, lambda expansion, *batch: convert(expansion.compute_decisions(*batch))
        )
