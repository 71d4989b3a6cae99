"""What a fit finds, and what the next fit can start from."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..._base.types import Array
from ..prediction.probability import UNCALIBRATED_SIGMOID
from ..problem.dual import Dual
from ..problem.formulations import Formulation
from ..solvers.driver import BatchResult
from ..solvers.interface import Iterate, PrimalModel
from ..solvers.status import DualStatus


class WarmStart(NamedTuple):
    """An earlier solution on the same number of rows."""

    coef: Array  # In the formulation's layout.
    C: float
    is_converged: bool = True
    # On a path of C: each batch's problems, with the errors of their gradients.
    solved_batches: Mapping[int, tuple[Dual, Array]] = {}


class FitResult:
    """The multipliers in the formulation's layout, and each problem's diagnostics."""

    def __init__(self, formulation: Formulation, C: float, has_sigmoids: bool) -> None:
        """Begin with no problem solved."""
        n_rows, n_problems = len(formulation.weights), len(formulation.problem_sizes)
        self.C = C
        self.coef = np.zeros((formulation.n_layers, n_rows))
        self.is_bounded = np.zeros(n_rows, bool)  # By row of X, in any problem.
        unknown = np.full(n_problems, np.nan)
        self.intercepts, self.objectives = unknown.copy(), unknown.copy()
        self.gaps, self.duality_gaps = unknown.copy(), unknown.copy()
        self.tols = unknown.copy()
        self.implied_parameters = unknown  # The C or the epsilon that nu implies.
        self.n_steps = np.zeros(n_problems, int)
        self.statuses = np.full(n_problems, DualStatus.STOPPED, np.int8)
        self.sigmoids = (
            np.tile(UNCALIBRATED_SIGMOID, (n_problems, 1)) if has_sigmoids else None
        )
        self.curves: list[Array] = []  # Rows of a problem's index, steps and gap.
        self.primals: dict[int, PrimalModel] = {}
        self.solvers: set[str] = set()
        self.solved_batches: dict[int, tuple[Dual, Array]] = {}  # See `WarmStart`.

    @property
    def solver(self) -> str:
        return "newton" if "newton" in self.solvers else min(self.solvers)

    @property
    def is_converged(self) -> bool:
        return not np.count_nonzero(self.statuses != DualStatus.CONVERGED.value)

    def record_batch(
        self,
        formulation: Formulation,
        indices: Array,
        problems: Dual,
        result: BatchResult,
    ) -> None:
        """Record the solved problems that have these `indices` in the fit."""
        self._record_multipliers(formulation, indices, problems)
        certificate = result.certificate
        self.intercepts[indices] = certificate.intercept + formulation.offset
        self.objectives[indices] = certificate.objective
        self.duality_gaps[indices] = certificate.duality_gap
        self.gaps[indices], self.tols[indices] = certificate.gap, result.tol
        self.n_steps[indices], self.statuses[indices] = result.n_steps, result.statuses
        self.primals |= {int(indices[k]): v for k, v in result.primals.items()}
        self.solvers |= result.solvers

    def record_iterate(
        self, formulation: Formulation, iterate: Iterate, solver: str
    ) -> None:
        """Record a single problem in the middle of its solve, with no certificate."""
        self._record_multipliers(formulation, np.zeros(1, np.intp), iterate.problem)
        self.intercepts[0] = iterate.intercept + formulation.offset
        self.solvers.add(solver)
        if iterate.weights is not None:
            self.primals[0] = PrimalModel(iterate.weights, iterate.intercept)

    def detach_warm_start(self) -> WarmStart:
        """Return the start of the next fit, which takes over `solved_batches`."""
        solved_batches, self.solved_batches = self.solved_batches, {}
        return WarmStart(self.coef, self.C, self.is_converged, solved_batches)

    def _record_multipliers(
        self, formulation: Formulation, indices: Array, problems: Dual
    ) -> None:
        (support,) = (problems.coef != 0).nonzero()
        rows, coef = problems.rows[support], problems.coef[support]
        layers = formulation.get_layer_indices(indices, problems)[support]
        if problems.has_paired_variables:
            np.add.at(self.coef, (layers, rows), coef)
            coef = self.coef[layers, rows]
        self.coef[layers, rows] = coef
        box_widths = (problems.upper - problems.lower)[support]
        self.is_bounded[rows[abs(coef) >= box_widths]] = True
        if formulation.nu is not None:
            implied = formulation.compute_implied_parameter(problems)
            self.implied_parameters[indices] = implied
