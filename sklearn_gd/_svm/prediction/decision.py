"""Evaluate a fitted model: weighted sums of kernel values, plus intercepts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ..._base.arrays import as_dense, count_rows, drop_unused_columns, take_columns
from ..._base.jit import simd
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array, Matrix
from ..kernels.builtin import BuiltinKernel
from ..kernels.cpu.tiles import ColumnWeights
from ..kernels.interface import FLOAT32, FLOAT64, DataKernel
from .multiclass import select_by_votes

# Sparse weights are converted to dense, which is faster, up to 64 MB of entries.
MAX_DENSE_WEIGHTS = 2**23
# Below this estimated cost, voting in float32 saves less than its error bounds cost.
MIN_SCREENING_COST_NS = 5e5
# This many rows fill one SIMD vector, and cost about the same in either precision.
SINGLE_VECTOR_ROWS = 16
# With a mean error above this, relative to a margin of 1, most rows would need float64.
MAX_SCREENING_ERROR = 0.7
# An entry's error is assumed to be at most this many times the largest in a sample.
SCREENING_SAFETY_FACTOR = 4.0
# The number of support vectors whose kernel values identify duplicates. A few suffice,
# as a false match only makes the error bound more conservative.
FINGERPRINT_SAMPLE_SIZE = 8
# The number of support vectors on which float32's error is measured: 1,024 entries.
SCREENING_SAMPLE_SIZE = 32
# Avoids 0 / 0 for a support vector whose kernel values are all zero.
MIN_ESTIMATED_ERROR = 1e-300
# A batch has about this many features or decision values, which is 8 MB.
PREDICTION_BATCH_ENTRIES = 2**20
# Voting and coupling hold about this many temporary arrays of decision values.
TEMPORARIES_PER_OUTPUT = 8


class Expansion:
    """A model's decision functions."""

    # Whether sparse input rows are converted to dense.
    densifies_input = False

    def compute_decisions(self, X: Any, workers: WorkerPool) -> Array:
        """Return an array of shape (n_problems, n_rows), in float64."""
        raise NotImplementedError

    def predict_classes(self, X: Any, workers: WorkerPool, n_classes: int) -> Array:
        """Return the index of the class with the most votes in each row."""
        return select_by_votes(self.compute_decisions(X, workers), n_classes)


class LinearExpansion(Expansion):
    """X @ coef.T + intercepts."""

    def __init__(self, coef: Matrix, intercepts: Array) -> None:
        self._intercepts = intercepts[:, None]
        coef, self._used_features = drop_unused_columns(coef)
        is_small = sparse.issparse(coef) and np.prod(coef.shape) <= MAX_DENSE_WEIGHTS
        self._transposed_coef = coef.T.toarray(order="C") if is_small else coef.T

    def compute_decisions(self, X: Matrix, workers: WorkerPool) -> Array:
        X = X if self._used_features is None else take_columns(X, self._used_features)
        return as_dense(X @ self._transposed_coef).T + self._intercepts


class KernelExpansion(Expansion):
    """Sums over `columns` of a kernel, which are the support vectors."""

    def __init__(
        self,
        kernel: DataKernel,
        columns: Array,
        weights: ColumnWeights,
        intercepts: Array,
    ) -> None:
        self._kernel, self._columns, self._weights = kernel, columns, weights
        self._intercepts = intercepts[:, None]

    def compute_decisions(self, X: Any, workers: WorkerPool) -> Array:
        sums = self._kernel.compute_sums_for_new_rows(
            X, self._columns, self._weights, workers
        )
        sums += self._intercepts
        return sums


class BuiltinKernelExpansion(KernelExpansion):
    """A built-in kernel estimates its rounding errors, so it can vote in float32."""

    _kernel: BuiltinKernel

    def __init__(
        self,
        kernel: BuiltinKernel,
        columns: Array,
        weights: ColumnWeights,
        intercepts: Array,
    ) -> None:
        super().__init__(kernel, columns, weights, intercepts)
        self.densifies_input = not kernel.is_sparse

    def predict_classes(self, X: Any, workers: WorkerPool, n_classes: int) -> Array:
        """Vote in float32, and in float64 where rounding could change the class."""
        n_entries = (count_rows(X) - SINGLE_VECTOR_ROWS) * len(self._columns)
        is_expensive = n_entries * self._kernel.entry_cost_ns > MIN_SCREENING_COST_NS
        if not is_expensive or (kernel_float32 := self._kernel.float32) is self._kernel:
            return super().predict_classes(X, workers, n_classes)
        with np.errstate(over="ignore", invalid="ignore"):
            kernel_float32 = kernel_float32.with_rows(X, workers)
            errors = self._sensitivity, kernel_float32.estimate_entry_errors()
            if errors[0].mean(axis=0) @ errors[1].mean(axis=1) > MAX_SCREENING_ERROR:
                return super().predict_classes(X, workers, n_classes)
            sums = kernel_float32.compute_weighted_sums(
                np.arange(count_rows(X)), self._columns, self._weights
            )
            sums += self._intercepts
            classes = select_by_votes(sums, n_classes, errors)
        (uncertain_rows,) = (classes < 0).nonzero()
        if len(uncertain_rows):
            classes[uncertain_rows] = super().predict_classes(
                X[uncertain_rows], workers, n_classes
            )
        return classes

    @functools.cached_property
    def _sensitivity(self) -> Array:
        """The error of each output per unit error of the kernel values.

        Column 0 is for independent errors, which add in squares, and column 1 for equal
        ones. Support vectors with the same norm and the same kernel values against a
        sample may be duplicates with equal errors, so their weights are summed first.
        """
        sample = self._columns[:: 1 + len(self._columns) // FINGERPRINT_SAMPLE_SIZE]
        # The weights only need to differ from one another, as the cosines do.
        fingerprints = self._kernel.multiply_vector(
            self._columns, sample, np.cos(sample)
        )
        fingerprints = (fingerprints + self._kernel.right.squared_norms).astype(FLOAT32)
        values, bounds, outputs, n_outputs = self._weights
        values = abs(values) * np.sqrt(self._kernel.diagonal)
        squares, sums = np.zeros((2, n_outputs))
        for group in np.flatnonzero(np.diff(bounds)):
            start, end = bounds[group : group + 2]
            members = start + fingerprints[start:end].argsort()
            run_starts = np.flatnonzero(np.diff(fingerprints[members], prepend=np.inf))
            run_weights = np.add.reduceat(values[:, members], run_starts, axis=1)
            squares[outputs[group]] += np.square(run_weights).sum(axis=1)
            sums[outputs[group]] += run_weights.sum(axis=1)
        return np.column_stack([self._measure_error_ratio() * np.sqrt(squares), sums])

    def _measure_error_ratio(self) -> float:
        """Return the factor, at least 1, by which float32's errors exceed the estimate.

        It is large for dot products of equal terms, whose rounding errors are biased.
        """
        kernel, kernel_float32 = self._kernel, self._kernel.float32
        sample = self._columns[:: 1 + len(self._columns) // SCREENING_SAMPLE_SIZE]
        entries, entries_float32 = (
            matrix.compute_entries(sample, sample)[:, : len(sample)]
            for matrix in (kernel, kernel_float32)
        )
        row_errors = kernel_float32.estimate_entry_errors()[0, sample]
        estimates = np.sqrt(kernel.diagonal[sample, None]) * row_errors
        ratios = abs(entries - entries_float32) / (estimates + MIN_ESTIMATED_ERROR)
        return max(1.0, SCREENING_SAFETY_FACTOR * float(ratios.max(initial=0)))


class ExpansionCache(dict[str, Expansion]):
    """A model's expansions, by device. They are never saved."""

    # Comparing the support vectors takes as long as predicting a row, so it is skipped
    # until a caller has accessed `support_vectors_`, and so could have modified it.
    vectors_are_shared = False
    _contents: list[Any] | None = None

    def clear_if_edited(self, attributes: dict[str, Any]) -> None:
        """Discard the expansions if the fitted `attributes` have been modified."""
        names = ["intercept_"]
        if attributes["_coef"] is None:  # A linear model uses only read-only weights.
            names += ["dual_coef_", "n_support_", "support_"]
            names += ["support_vectors_"] if self.vectors_are_shared else []
        contents = [
            buffer for name in names for buffer in _get_buffers(attributes[name])
        ]
        if self._contents != contents:  # A bytearray compares without making a copy.
            self.clear()
            self._contents = [*map(bytearray, contents)]


def _get_buffers(array: Any) -> list[memoryview]:
    buffers = [array]
    if sparse.issparse(array):
        array = array.tocsr()
        buffers = [array.data, array.indices, array.indptr]
    return [np.ascontiguousarray(buffer).data for buffer in buffers]


def apply_in_batches(
    function: Callable[[Any], Array],
    X: Any,
    densifies_input: bool,
    n_outputs: int,
    workers: WorkerPool,
) -> Array:
    """Apply `function` to batches of rows, so that temporary arrays stay small."""
    row_count = count_rows(X)
    if row_count == 1:  # Avoid the overhead of setting up the threads.
        return function(X)
    row_size = X.size // max(row_count, 1) if hasattr(X, "size") else 1
    row_size = X.shape[1] if densifies_input else row_size
    output_size = TEMPORARIES_PER_OUTPUT * n_outputs
    if output_size < PREDICTION_BATCH_ENTRIES:
        min_batch_size = 1 + PREDICTION_BATCH_ENTRIES // max(row_size, output_size)
        batch_size = simd.pad_length(min_batch_size, FLOAT32.itemsize)
    else:  # With very many pairs of classes, memory allows only one vector of float64.
        batch_size = simd.pad_length(1, FLOAT64.itemsize)
    with workers:
        if row_count <= batch_size:
            return function(X)
        rows, starts = getattr(X, "iloc", X), range(0, row_count, batch_size)
        batches = workers.map(
            lambda start: function(rows[start : start + batch_size]), starts
        )
    return np.concatenate(batches)
