"""Partition a problem's variables into slices, whose gradients are updated lazily.

The free variables join whichever slice is being solved, and so change in every solve.
Their changes are applied to another slice only twice: before its solve, and at the end.
"""

import numpy as np

from ...._base.arrays import mark_run_starts
from ...._base.types import Array
from ...kernels.interface import KernelMatrix
from ...problem.dual import Dual


class SlicePartition:
    """The slices of one problem. Each holds only variables that are at a bound."""

    def __init__(self, problem: Dual, kernel: KernelMatrix, n_slices: int) -> None:
        self._problem, self._kernel = problem, kernel
        self._is_free = problem.get_free_mask()
        slice_of_variable = assign_slices(problem, n_slices)
        self._members = [
            np.flatnonzero((slice_of_variable == index) & ~self._is_free)
            for index in range(n_slices)
        ]
        # Row k holds the multipliers for which the gradients of slice k are correct.
        self._applied_coef = np.tile(problem.coef, (n_slices, 1))

    def prepare_slice(self, index: int) -> Array:
        """Update a slice's gradients. Return its variables, with the free ones."""
        self._update_gradients(index)
        is_selected = self._is_free.copy()
        is_selected[self._members[index]] = True
        return is_selected.nonzero()[0]

    def update_other_slices(self, index: int) -> None:
        """Apply the changes of the variables at a bound to all slices but `index`."""
        for other_index in range(len(self._members)):
            if other_index != index:
                self._update_gradients(other_index, ~self._is_free)

    def write_back(self, index: int, subproblem: Dual, variables: Array) -> None:
        """Store a slice's solution. Its variables at a bound become its members."""
        self._problem.write_back(subproblem, variables)
        self._is_free = self._problem.get_free_mask()
        self._members[index] = variables[~subproblem.get_free_mask()]
        self._applied_coef[index] = self._problem.coef

    def update_all_slices(self) -> None:
        for index in range(len(self._members)):
            self._update_gradients(index)

    def _update_gradients(self, index: int, is_included: Array | bool = True) -> None:
        """Apply the pending changes of the included multipliers to one slice."""
        problem, members = self._problem, self._members[index]
        change = (problem.coef - self._applied_coef[index]) * is_included
        (moved,) = (change != 0).nonzero()
        kernel = self._kernel.choose_for_update(
            len(members),
            problem.rows[moved],
            self._is_free[moved],
            int(self._is_free.sum()),
            int(np.count_nonzero(problem.coef)),
        )
        problem.gradient[members] -= problem.multiply_kernel(kernel, change, members)
        self._applied_coef[index, moved] = problem.coef[moved]


def assign_slices(problem: Dual, n_slices: int) -> Array:
    """Return each variable's slice, round-robin. Paired variables share a slice."""
    return mark_run_starts(problem.rows).cumsum() % n_slices
