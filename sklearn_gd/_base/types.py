"""Aliases of the array types that appear in signatures."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# A two-dimensional NumPy array or a SciPy CSR matrix; SciPy ships no annotations.
Matrix: TypeAlias = Any
