"""The kernel matrix: its formulas, its back ends, and its caches."""
