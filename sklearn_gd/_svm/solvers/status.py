"""How the solve of a problem has ended."""

import enum

import numpy as np

from ..._base.types import Array


class DualStatus(enum.IntEnum):
    """The values are integers, so that arrays can hold them. They are unordered."""

    # The KKT conditions were verified to `tol`.
    CONVERGED = 0
    # `max_iter` or `max_time` was reached, or a callback asked to stop.
    STOPPED = 1
    # Rounding errors in float64 exceed `tol`.
    PRECISION_LIMIT = 2
    # No model meets the hard margin of C=inf.
    UNBOUNDED = 3
    # nu is too small for the classes to have a margin.
    NU_WITHOUT_MARGIN = 4
    # Rounding errors keep sum(|coef|) from the value that nu prescribes.
    NU_IMPRECISE = 5


_IS_FAILURE = np.isin([*DualStatus], [DualStatus.PRECISION_LIMIT, DualStatus.UNBOUNDED])


def has_failure(statuses: Array) -> bool:
    """Return True if some problem's multipliers may not be a usable model."""
    return bool(np.count_nonzero(_IS_FAILURE[statuses]))


class SolverBreakdownError(ValueError):
    """A method cannot continue from its current point, and has no result to return."""
