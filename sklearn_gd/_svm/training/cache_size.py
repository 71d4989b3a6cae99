"""How many bytes of kernel entries a fit may store."""

from ..._base.memory import get_available_bytes
from ..._base.parallel.joblib_workers import get_joblib_context

# The default for each thread. It holds the float32 matrix of about 11,000 rows.
CACHE_BYTES_PER_THREAD = 512e6
# The default's limit, so that a machine with many cores does not fill its memory.
MAX_DEFAULT_CACHE_BYTES = 2e9
# The default leaves most of the available memory to X, its copies and the caller.
DEFAULT_CACHE_FRACTION = 0.3
# An explicit `cache_size` may take more, but must leave memory for the fit itself.
MAX_CACHE_FRACTION = 0.6
# Reading the memory limits takes a millisecond, which a small fit would notice. Up to
# this many rows, the whole kernel matrix takes at most 64 MiB in float32.
MAX_UNCHECKED_ROWS = 4096


def choose_cache_bytes(
    cache_size: float | None, n_threads: int, n_rows: float
) -> float:
    """Return the cache of one fit or search, within this joblib worker's memory."""
    _, n_worker_threads, n_processes = get_joblib_context()
    if cache_size is None:
        max_bytes = MAX_DEFAULT_CACHE_BYTES / (n_worker_threads * n_processes)
        requested = min(CACHE_BYTES_PER_THREAD * n_threads, max_bytes)
        fraction = DEFAULT_CACHE_FRACTION
    else:
        requested, fraction = cache_size * 1e6, MAX_CACHE_FRACTION
    if n_rows <= MAX_UNCHECKED_ROWS:
        return requested
    available = get_available_bytes(n_processes) / n_worker_threads
    return min(requested, fraction * available)
