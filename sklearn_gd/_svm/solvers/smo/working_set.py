"""Select the variables that a round of decomposition solves for."""

import numpy as np

from ...._base.types import Array
from ...problem.dual import Dual


def select_working_set(problem: Dual, size: int, retained: Array) -> Array:
    """Return the ascending indices of up to `size` variables.

    They are those in `retained`, and equal numbers of the variables with the highest
    gradients in I_up and the lowest gradients in I_low.
    """
    n_per_side = (size - len(retained)) // 2
    is_selected = np.zeros(len(problem), bool)
    is_selected[retained] = True
    for sign, bounds in ((1, problem.upper), (-1, problem.lower)):
        (candidates,) = ((problem.coef != bounds) & ~is_selected).nonzero()
        violators = _find_largest(sign * problem.gradient[candidates], n_per_side)
        is_selected[candidates[violators]] = True
    return is_selected.nonzero()[0]


def _find_largest(scores: Array, count: int) -> Array:
    """Return the indices of the `count` largest scores. Ties go to the lowest index."""
    if len(scores) <= count:
        return np.arange(len(scores))
    threshold = np.partition(scores, -count)[-count]
    (above,), (equal,) = (scores > threshold).nonzero(), (scores == threshold).nonzero()
    return np.concatenate([above, equal[: count - len(above)]])
