"""The largest eigenvalue of a Hessian, which bounds the stable step size.

See Lanczos, "An iteration method for the solution of the eigenvalue problem of linear
differential and integral operators" (1950).
"""

from collections.abc import Callable

import numpy as np

from .._base.types import Array

# Before this step, a small error may only mean that the top eigenvector is not yet in
# the Krylov space, so `_EARLY_LANCZOS_TOL` applies in place of a looser `accuracy`.
_N_EARLY_STEPS = 3
# An error this small is unlikely to occur by chance.
_EARLY_LANCZOS_TOL = 1e-5
# The extreme eigenvalue converges first, usually in far fewer steps.
_MAX_LANCZOS_STEPS = 100


def estimate_largest_eigenvalue(
    multiply: Callable[[Array], Array], size: int, accuracy: float = 1e-5
) -> float:
    """Estimate the largest eigenvalue of a positive semidefinite matrix."""
    vector = np.random.default_rng(0).standard_normal(size)
    vector /= np.linalg.norm(vector)
    previous_vector = np.zeros(size)
    n_steps = min(size, _MAX_LANCZOS_STEPS)
    tridiagonal = np.zeros((n_steps + 1, n_steps + 1))
    off_diagonal = estimate = 0.0
    for k in range(n_steps):
        product = multiply(vector) - off_diagonal * previous_vector
        tridiagonal[k, k] = vector @ product
        product -= tridiagonal[k, k] * vector
        tridiagonal[k + 1, k] = off_diagonal = float(np.linalg.norm(product))
        eigenvalues, eigenvectors = np.linalg.eigh(tridiagonal[: k + 1, : k + 1])
        estimate = float(eigenvalues[-1])
        error = off_diagonal * abs(eigenvectors[-1, -1])
        if (
            error
            <= (accuracy if k >= _N_EARLY_STEPS else _EARLY_LANCZOS_TOL) * estimate
        ):
            break
        previous_vector, vector = vector, product / off_diagonal
    return estimate
