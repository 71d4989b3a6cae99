"""The matrix of a built-in kernel, computed on a GPU that holds a copy of X."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import cupy
import cupy.cublas
import cupyx.scipy.sparse
import numpy as np
from scipy import sparse

from ..._base.jit import simd
from ..._base.parallel.pool import WorkerPool
from ..._base.types import Array, Matrix
from ..kernels.builtin import BuiltinKernel
from ..kernels.cpu.tiles import ColumnWeights
from ..kernels.formulas import KernelFormula
from ..kernels.interface import FLOAT32, FLOAT64, KernelBlock
from ..kernels.points import compute_squared_norms
from ..problem.dual import COEF, GRADIENT
from ..solvers.smo.decomposition import MAX_BLOCK_SIZE, MAX_SINGLE_BLOCK_RATIO
from ..solvers.smo.step import SCRATCH_ROWS, get_score_origin
from . import device, smo, tiles

# Dense products are so much faster here that only very sparse data stays sparse.
MAX_CUDA_SPARSE_DENSITY = 0.02
# Enough columns for an efficient product, and few enough to leave a tile many rows.
CUDA_TILE_COLUMNS = 4096
# The working set size on a device with almost no free memory.
MIN_CUDA_BLOCK_SIZE = 128
# The bytes per entry of the largest block for a working set, in float32 and float64.
BLOCK_ENTRY_BYTES = math.ceil((4 + 8) * MAX_SINGLE_BLOCK_RATIO**2)


class CudaPoints(NamedTuple):
    """Dense or CSR rows on the device. The host has a float64 copy of their norms."""

    matrix: Any
    device_norms: Any
    squared_norms: Array
    max_row_length: int


class CudaKernel(BuiltinKernel):
    """CuPy computes a tile of dot products, and a device kernel applies the formula."""

    backend_name = "cuda"
    left: CudaPoints
    right: CudaPoints

    @device.use_stream()
    def __init__(self, formula: KernelFormula, X: Matrix, workers: WorkerPool) -> None:
        self._tile_bytes = device.choose_tile_bytes()
        super().__init__(formula, X, workers)
        self._tile_bytes = device.choose_tile_bytes()  # X now uses device memory.
        # A round costs several launches and transfers, so use the largest that fits.
        max_bytes = device.TILES_PER_STREAM * self._tile_bytes
        size = min(math.isqrt(max_bytes // BLOCK_ENTRY_BYTES), MAX_BLOCK_SIZE)
        self.block_size = max(size, MIN_CUDA_BLOCK_SIZE)

    @device.use_stream()
    def _convert_to_float32(self) -> Self | None:
        return super()._convert_to_float32()

    @device.use_stream()
    def with_rows(self, X: Matrix, workers: WorkerPool) -> Self:
        return super().with_rows(X, workers)

    def _prefers_sparse(self, X: Matrix) -> bool:
        size = X.shape[0] * X.shape[1]
        # Converting X to dense and then to float32 needs almost three times its size.
        is_too_large = 3 * size * X.dtype.itemsize > device.get_free_bytes()
        return sparse.issparse(X) and (
            X.nnz < MAX_CUDA_SPARSE_DENSITY * size or is_too_large
        )

    def _load_on_device(self, X: Matrix) -> Any:
        if not (self.is_sparse or sparse.issparse(X)):
            return cupy.asarray(X)
        device_X = cupyx.scipy.sparse.csr_matrix(sparse.csr_matrix(X))
        return device_X if self.is_sparse else device_X.toarray()

    def _build_points(self, X: Any) -> CudaPoints:
        if self._center is not None:
            X = cupy.subtract(X, self._center, out=cupy.empty(X.shape, self.dtype))
        elif self.dtype == FLOAT32:
            X = X.astype(FLOAT32, copy=False)
        norms, max_row_length = np.zeros(X.shape[0]), X.shape[1]
        if self.is_sparse:
            host_X = X.get()
            norms = compute_squared_norms(host_X)
            max_row_length = int(np.diff(host_X.indptr).max(initial=0))
        elif not self._uses_differences:
            for chunk in self._split_range(0, len(norms), X.shape[1]):
                norms[chunk] = cupy.square(X[chunk], dtype=FLOAT64).sum(axis=1).get()
        return CudaPoints(X, cupy.asarray(norms, self.dtype), norms, max_row_length)

    @property
    def entry_cost_ns(self) -> float:  # type: ignore[override]
        value_ns = 2e-3 if self.is_sparse else 5e-5
        float32_ns = 0.003 + self.right.max_row_length * value_ns
        # The cap keeps solvers from adding a cache in main memory.
        return min(float32_ns * self.dtype.itemsize / 4, 0.03)

    @device.use_stream()
    def compute_block(self, rows: Array) -> KernelBlock:
        return CudaBlock(self._compute_device_entries(rows, rows))

    @device.use_stream()
    def compute_entries(self, rows: Array, columns: Array) -> Array:
        return _download_padded(self._compute_device_entries(rows, columns))

    def compute_weighted_sums(
        self, rows: Array, columns: Array, weights: ColumnWeights
    ) -> Array:
        sums = np.zeros((weights.n_outputs, len(rows)))
        if not len(columns):
            return sums
        height = max(min(len(columns), CUDA_TILE_COLUMNS), weights.n_outputs)
        for chunk in self._split_range(
            0, len(rows), max(height, self.left.max_row_length)
        ):
            self.workers.raise_if_cancelled()
            sums[:, chunk] = self._compute_chunk_sums(rows[chunk], columns, weights)
        return sums

    @device.use_stream()
    def _compute_chunk_sums(
        self, rows: Array, columns: Array, weights: ColumnWeights
    ) -> Array:
        x, row_norms = self._take_points(self.left, cupy.asarray(rows))
        device_columns, outputs = cupy.asarray(columns), cupy.asarray(weights.outputs)
        values = cupy.asarray(weights.values, FLOAT64, order="C")
        sums = cupy.zeros((weights.n_outputs, len(rows)))
        for group in range(len(weights.outputs)):
            first, end = weights.bounds[group : group + 2].tolist()
            for chunk in self._split_range(first, end, max(len(rows), x.shape[1])):
                z, column_norms = self._take_points(self.right, device_columns[chunk])
                tile = self._compute_dots(x, z), row_norms, column_norms
                sum_arguments = values, chunk.start, outputs[group], sums
                device.launch_kernel(
                    tiles.add_sums, self._device_formula, *tile, *sum_arguments
                )
                del z, tile  # The next tile can then reuse their memory.
        return sums.get()

    def _compute_device_entries(self, rows: Array, columns: Array) -> Any:
        x, row_norms = self._take_points(self.left, cupy.asarray(rows))
        device_columns = cupy.asarray(columns)
        values = cupy.empty((len(columns), len(rows)), self.dtype)
        for chunk in self._split_range(0, len(columns), x.shape[1]):
            z, column_norms = self._take_points(self.right, device_columns[chunk])
            tile = self._compute_dots(x, z)
            device.launch_kernel(
                tiles.fill_values, self._device_formula, tile, row_norms, column_norms
            )
            values[chunk] = tile
        return values

    def _take_points(self, points: CudaPoints, rows: Any) -> tuple[Any, Any]:
        matrix = points.matrix[rows].astype(self.dtype, copy=False)
        return matrix, points.device_norms[rows]

    def _compute_dots(self, x: Any, z: Any) -> Any:
        """Return z @ x.T in C order or, with differences, -|x - z|^2 / 2."""
        if self.is_sparse:
            return cupy.ascontiguousarray((x @ z.toarray().T).T)
        tile = cupy.empty((len(z), len(x)), self.dtype)
        if self._uses_differences:
            device.launch_kernel(
                tiles.fill_differences, cupy.ascontiguousarray(x.T), z, tile
            )
            return tile
        # Unlike `@`, this ignores CUPY_TF32, which would leave only three digits.
        return cupy.cublas.gemm("N", "T", z, x, out=tile)

    @property
    def _device_formula(self) -> KernelFormula:
        kind, gamma, coef0, degree = self.formula
        return KernelFormula(
            kind, self.dtype.type(gamma), self.dtype.type(coef0), degree
        )

    def _split_range(self, start: int, stop: int, width: int) -> Iterator[slice]:
        """Split a range into slices that each fill a tile of this `width`."""
        step = max(1, self._tile_bytes // (max(width, 1) * self.dtype.itemsize))
        return (
            slice(first, min(first + step, stop)) for first in range(start, stop, step)
        )

    @device.use_stream()
    def multiply_rows(self, rows: Array, w: Array) -> Array:
        out, weights = np.empty(len(rows)), cupy.asarray(w)
        for chunk, x in self._iterate_row_chunks(rows, self.left.max_row_length):
            out[chunk] = (x @ weights).get()
        return out

    @device.use_stream()
    def sum_rows(self, rows: Array, vector: Array) -> Array:
        w = cupy.zeros(self.left.matrix.shape[1])
        for chunk, x in self._iterate_row_chunks(rows, self.left.max_row_length):
            w += x.T @ cupy.asarray(vector[chunk])
        return w.get()

    @device.use_stream()
    def compute_scatter_matrix(self, rows: Array, weights: Array) -> Array:
        size = self.left.matrix.shape[1] + 1
        scatter = cupy.zeros((size, size))
        for chunk, x in self._iterate_row_chunks(rows, size):
            Z = cupy.ones((x.shape[0], size))
            Z[:, :-1] = x.toarray() if self.is_sparse else x
            scatter += (Z.T * cupy.asarray(weights[chunk])) @ Z
        return scatter.get()

    def _iterate_row_chunks(
        self, rows: Array, width: int
    ) -> Iterator[tuple[slice, Any]]:
        for chunk in self._split_range(0, len(rows), 2 * width):
            x = self.left.matrix[cupy.asarray(rows[chunk])]
            yield chunk, x.astype(FLOAT64, copy=False)


class CudaBlock:
    """A block that stays on the device, unless a Newton step reads its `matrix`."""

    def __init__(self, matrix: Any) -> None:
        self._device_matrix = matrix

    @property
    def matrix(self) -> Array:
        with device.use_stream():
            return _download_padded(self._device_matrix)

    @device.use_stream()
    def take_steps(self, state: Array, tol: float, max_steps: int) -> int:
        K, device_state = self._device_matrix, cupy.asarray(state)
        initial_coef = device_state[COEF].copy()
        scratch = cupy.empty((SCRATCH_ROWS, len(K)), K.dtype)
        n_steps = cupy.zeros(1, np.int64)
        arguments = get_score_origin(state, len(K)), float(tol), max_steps
        device.launch_kernel(
            smo.take_steps, K, device_state, *arguments, scratch, n_steps
        )
        change = device_state[COEF] - initial_coef
        device_state[GRADIENT] -= change @ K.astype(FLOAT64, copy=False)
        state[:2] = device_state[:2].get()
        return int(n_steps.get()[0])


def _download_padded(matrix: Any) -> Array:
    padded = simd.empty(len(matrix), matrix.shape[1], matrix.dtype)
    padded[:, : matrix.shape[1]], padded[:, matrix.shape[1] :] = matrix.get(), 0
    return padded
