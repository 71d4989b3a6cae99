"""The CPU's cost to compute, store and multiply kernel entries.

`n_values` is the mean number of values that a row of X stores.
"""

# Storing an entry and reading it back a few times.
STORE_ENTRY_NS = 3.0
# The same for entries that are read back in order, as those within one class are.
STORE_SEQUENTIAL_ENTRY_NS = 1.5
# The same for a store so large that it causes page faults and is read from main memory.
STORE_LARGE_ENTRY_NS = 8.0
# Reading an entry of a precomputed matrix.
PRECOMPUTED_ENTRY_NS = 1.0
# A callable's cost is unknown. A high estimate makes solvers request each entry once.
CALLABLE_ENTRY_NS = 50.0
# The overhead of one product through the weights w of a linear kernel.
LINEAR_PRODUCT_NS = 4e4


def estimate_entry_ns(n_values: float, is_sparse: bool, itemsize: int) -> float:
    """Estimate one entry of a built-in kernel: its formula, and a dot product."""
    float32_ns = 0.6 + n_values * (0.07 if is_sparse else 0.025)
    return float32_ns * itemsize / 4


def estimate_row_ns(n_values: float, is_sparse: bool) -> float:
    """Estimate the product of one row with a vector, which memory bandwidth limits."""
    return 5 + n_values * (1.0 if is_sparse else 0.4)


def estimate_outer_product_ns(n_values: float, is_sparse: bool) -> float:
    """Estimate adding one row's outer product to a scatter matrix."""
    row_ns = estimate_row_ns(n_values, is_sparse)
    return 3 * row_ns + n_values**2 * (1.0 if is_sparse else 0.03)
