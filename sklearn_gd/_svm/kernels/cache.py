"""A least-recently-used cache of the columns of an expensive kernel."""

from typing import cast

import numpy as np

from ..._base.arrays import mark_run_starts
from ..._base.jit import simd
from ..._base.jit.decorators import allocating, compiled
from ..._base.types import Array
from ..cost_model.kernels import STORE_ENTRY_NS, STORE_LARGE_ENTRY_NS
from .cpu.panels import TILE_COLUMNS
from .cpu.tiles import MAX_CONCURRENT_COLUMNS
from .interface import KernelBlock, KernelMatrix

# If a smaller fraction of the columns fits, they are evicted before they are reused.
MIN_CACHED_FRACTION = 1 / 8
# The expected number of later requests for the column of a free variable.
FREE_COLUMN_REUSE = 3.0
# The same for any other column. A variable at a bound seldom moves again.
BOUNDED_COLUMN_REUSE = 0.15
# A larger store causes page faults, and is read back from main memory.
LARGE_STORE_BYTES = 2**27
# For cheap entries, such a store saves time only over the many rounds of a problem
# whose support vectors are mostly free. It stays empty until this fraction is free.
MIN_FREE_FRACTION = 0.7
# A task with fewer entries would cost less than waking a thread.
MIN_TASK_ENTRIES = 2**18
# Shorter contiguous reads would not reach the full memory bandwidth.
MIN_TASK_ROWS = 2048


def add_cache(
    kernel: KernelMatrix, rows: Array, max_bytes: float, reuse: float = 1
) -> KernelMatrix:
    """Return `kernel` with a cache for K[rows, rows], if that would save time.

    `reuse` is the expected number of requests for each column.
    """
    is_cheap = reuse * kernel.entry_cost_ns < STORE_ENTRY_NS or len(rows) < TILE_COLUMNS
    if is_cheap or not kernel.is_cacheable:
        return kernel
    rows = rows[mark_run_starts(rows)]  # Paired variables have the same column.
    capacity = int(min(max_bytes / (len(rows) * kernel.dtype.itemsize), len(rows)))
    if capacity < max(MIN_CACHED_FRACTION * len(rows), TILE_COLUMNS):
        return kernel
    try:
        store = simd.empty(capacity, len(rows), kernel.dtype)
    except MemoryError:  # The cache changes no result, so the fit continues without it.
        return kernel
    return CachedKernel(kernel, rows, store)


class CachedKernel(KernelMatrix):
    """K[rows, rows], with the most recently used columns cached.

    A *position* is an index into `rows`. A *slot* is a row of `store`, and holds one
    column. Terms are added in the same order as in `tiles`, so no result changes.
    """

    entry_cost_ns = 0.0
    is_thread_safe = False

    def __init__(self, kernel: KernelMatrix, rows: Array, store: Array) -> None:
        capacity = len(store)
        self.kernel, self._rows, self.workers = kernel, rows, kernel.workers
        self.dtype, self.diagonal = kernel.dtype, kernel.diagonal
        self.block_size, self.backend_name = kernel.block_size, kernel.backend_name
        self._store = store
        self._position_of_row = np.empty(rows.max() + 1, np.intp)
        self._position_of_row[rows] = np.arange(len(rows))
        self._slot_of_position = np.full(len(rows), -1)
        self._position_of_slot = np.full(capacity, -1)
        self._last_fetch_of_slot = np.zeros(capacity, np.intp)
        self._n_fetches = self._max_bounded = 0

    @property
    def _is_deferred(self) -> bool:
        """Whether this is a large store of cheap entries that is still empty."""
        is_large = self._store.nbytes > LARGE_STORE_BYTES
        is_cheap = self.kernel.entry_cost_ns < STORE_LARGE_ENTRY_NS
        return is_large and is_cheap and self._slot_of_position.max() < 0

    def choose_for_update(
        self, n_rows: int, columns: Array, is_free: Array, n_free: int, n_support: int
    ) -> KernelMatrix:
        """Bypass the cache if its new columns would be evicted before their reuse."""
        if not len(columns):
            return self
        # A subproblem omits bounded variables, so keep the largest count so far.
        self._max_bounded = max(self._max_bounded, n_support - n_free)
        n_support = n_free + self._max_bounded
        if self._is_deferred and n_free <= MIN_FREE_FRACTION * n_support:
            return self.kernel
        reuse = BOUNDED_COLUMN_REUSE + FREE_COLUMN_REUSE * is_free.mean()
        is_beneficial = self._is_cache_beneficial(n_rows, columns, reuse, n_free)
        return self if is_beneficial else self.kernel

    def _is_cache_beneficial(
        self, n_rows: int, columns: Array, reuse: float, n_free: int
    ) -> bool:
        """Return True if a product saves more than caching its full columns costs."""
        capacity = len(self._store)
        miss_rate = float(np.mean(self._get_slots(columns) < 0))
        # Free variables are selected cyclically, and evict each other unless most fit.
        cached_fraction = min(capacity / max(n_free, 1), 1)
        n_later_hits = reuse * cached_fraction**2 if len(columns) <= capacity else 0
        n_saved_columns = n_rows / len(self._rows) + miss_rate * (n_later_hits - 1)
        return n_saved_columns * self.kernel.entry_cost_ns >= miss_rate * STORE_ENTRY_NS

    def _get_slots(self, columns: Array) -> Array:
        """Return each column's slot, or -1 if it is not cached."""
        return self._slot_of_position[self._position_of_row[columns]]

    def compute_entries(self, rows: Array, columns: Array) -> Array:
        slots, positions = self._get_slots(columns), self._position_of_row[rows]
        entries = simd.empty(len(columns), len(rows), self.dtype)
        (missing,) = (slots < 0).nonzero()
        if len(missing):
            self.kernel.write_columns(rows, columns[missing], entries, missing, 0)
        chunk_size = 1 + MIN_TASK_ENTRIES // len(rows)

        def gather_chunk(start: int) -> None:
            chunk = slice(start, start + chunk_size)
            _gather_entries(self._store, slots[chunk], positions, entries[chunk])

        self.workers.map(gather_chunk, range(0, len(columns), chunk_size))
        return entries

    def compute_block(self, rows: Array) -> Array | KernelBlock:
        n_stored = np.count_nonzero(self._get_slots(rows) >= 0)
        return (
            self.compute_entries(rows, rows)
            if 2 * n_stored > len(rows)
            else self.kernel.compute_block(rows)
        )

    def multiply_vector(self, rows: Array, columns: Array, vector: Array) -> Array:
        sums, vector = np.zeros(self._store.shape[1]), vector.astype(self.dtype)
        chunk_size = len(self._store) // TILE_COLUMNS * TILE_COLUMNS
        for start in range(0, len(columns), chunk_size):
            chunk = slice(start, start + chunk_size)
            slots = self._fetch_columns(columns[chunk])
            self._accumulate_columns(slots, vector[chunk], sums)
        return sums[self._position_of_row[rows]]

    def _accumulate_columns(self, slots: Array, vector: Array, sums: Array) -> None:
        chunk_size = simd.pad_length(
            max(MIN_TASK_ROWS, MIN_TASK_ENTRIES // len(slots)), 1
        )

        def add_chunk(start: int) -> None:
            _add_columns(
                self._store, slots, vector, start, sums[start : start + chunk_size]
            )

        self.workers.map(add_chunk, range(0, len(sums), chunk_size))

    def _fetch_columns(self, columns: Array) -> Array:
        """Return the columns' slots, computing those that are missing."""
        positions = self._position_of_row[columns]
        slots = self._slot_of_position[positions]
        self._n_fetches += 1
        self._last_fetch_of_slot[slots[slots >= 0]] = self._n_fetches
        (missing,) = (slots < 0).nonzero()
        if len(missing):
            oldest_first = self._last_fetch_of_slot.argsort(kind="stable")
            reused_slots = oldest_first[: len(missing)]
            evicted = self._position_of_slot[reused_slots]
            self._slot_of_position[evicted[evicted >= 0]] = -1
            self._position_of_slot[reused_slots] = positions[missing]
            self._last_fetch_of_slot[reused_slots] = self._n_fetches
            self._slot_of_position[positions[missing]] = slots[missing] = reused_slots
            self.kernel.write_columns(
                self._rows, columns[missing], self._store, reused_slots, 0
            )
        return slots


class FullyCachedKernel(CachedKernel):
    """A cache of all columns, computed at once so that symmetry halves the cost."""

    def __init__(self, kernel: KernelMatrix, rows: Array) -> None:
        # A plan chooses this class only for a back end whose blocks are in main memory.
        super().__init__(kernel, rows, cast(Array, kernel.compute_block(rows)))
        self._slot_of_position[:] = np.arange(len(rows))

    def compute_block(self, rows: Array) -> Array:
        is_all = np.array_equal(rows, self._rows)
        return self._store if is_all else self.compute_entries(rows, rows)


@compiled
def _gather_entries(store: Array, slots: Array, positions: Array, out: Array) -> None:
    for c in range(len(slots)):
        if slots[c] >= 0:
            column = store[slots[c]]
            for i in range(len(positions)):
                out[c, i] = column[np.uintp(positions[i])]
            for i in range(len(positions), out.shape[1]):
                out[c, i] = 0


@allocating
def _add_columns(
    store: Array, slots: Array, vector: Array, start: int, sums: Array
) -> None:
    """Add ``vector @ store[slots, start:]`` to `sums`, reading columns sequentially."""
    partial_sums = np.zeros(len(sums), store.dtype)
    for first in range(0, len(slots), MAX_CONCURRENT_COLUMNS):
        end = min(first + MAX_CONCURRENT_COLUMNS, len(slots))
        ends_tile = end % TILE_COLUMNS == 0 or end == len(slots)
        for offset in range(0, len(sums), simd.width(store)):
            total = simd.load(partial_sums, offset)
            for c in range(np.uintp(first), np.uintp(end)):
                column_offset = slots[c] * store.shape[1] + start
                total += vector[c] * simd.load(store, column_offset + offset)
            if ends_tile:
                simd.accumulate(sums, offset, total)
                total = simd.full(store, 0)
            simd.store(partial_sums, offset, total)
