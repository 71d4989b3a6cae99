"""Fit one problem at many values of alpha, and reuse work between them.

A ridge path comes from one eigendecomposition. A lasso path keeps its working set from
one alpha to the next, as does a Huber path on few rows. Any other path warm-starts a
single fit from the previous solution. That is also the fallback for a solution that
fails the optimality test of a single fit.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._base.types import Array
from .._optim.monitor import EvaluatedPoint
from .._optim.status import Status
from .data.dataset import Dataset, RFactor
from .fit import choose_preconditioner_for_solver, fit_single_target
from .null_model import fit_null_model
from .objective.objective import Objective, convert_to_model
from .objective.penalty import Penalty
from .preconditioning.coordinates import Coordinates
from .preconditioning.preconditioner import Preconditioner, build_preconditioner
from .preconditioning.problem import LinearProblem, make_problem
from .solvers import newton
from .solvers.batched_ridge import RidgeSolutions, solve_ridge_path
from .solvers.mean_shift import MeanShiftSolver, should_use_mean_shift
from .solvers.registry import REGRESSION_SOLVERS
from .solvers.settings import RegressionSettings
from .solvers.working_set import (
    FeatureWorkingSet,
    compute_absolute_tol,
    compute_kkt_violations,
    select_candidates,
)

# One product with X checks up to this number of alphas. A failure wastes the rest.
_MAX_ALPHA_BATCH = 32
# An alpha that fails on this number of working sets gets a single fit, which can use
# Newton steps.
_MAX_WORKING_SET_RETRIES = 20
# After this number of consecutive failures, the rest of a Huber path gets single fits.
_MAX_MEAN_SHIFT_FAILURES = 3

_PointFit = tuple[Array, bool]  # A point, and whether it meets `tol`.


class AlphaPath(NamedTuple):
    # Of shape (n_alphas, n_targets, 1 + n_features), with the intercept first.
    models: Array
    converged: Array  # Of shape (n_alphas,).


def solve_path(
    data: Dataset,
    settings: RegressionSettings,
    alphas: Array,
    on_fit_end: Callable[[], None],
) -> AlphaPath:
    """Fit with the penalty of `settings` times each of the descending `alphas`.

    `on_fit_end` is called after each fit of a target.
    """
    penalty, tol = settings.penalty, settings.stopping.tol
    l2 = alphas[-1] * penalty.min_l2
    preconditioner = build_preconditioner(
        choose_preconditioner_for_solver(data, settings, is_shared=True), data, l2
    )
    ridge_solutions = None
    is_ridge = settings.is_least_squares and not penalty.is_nonsmooth
    if is_ridge and preconditioner.is_whitening:
        compressed_data = preconditioner.compress(data)
        ridge_solutions = solve_ridge_path(
            compressed_data, preconditioner, penalty.l2_strengths, alphas, tol
        )

    models = np.empty((len(alphas), data.n_targets, 1 + data.n_features))
    converged = np.ones(len(alphas), bool)
    for target, target_data in enumerate(data.split_targets()):
        fitter = _PathFitter(
            target_data, preconditioner.select_target(target), settings, alphas
        )
        if ridge_solutions is not None:
            fits = fitter.accept_or_fit(ridge_solutions[target])
        else:
            fits = fitter.fit_from_null_model() if penalty.l1 else fitter.fit_all()
        for alpha_index, (point, is_optimal) in enumerate(fits):
            models[alpha_index, target] = point
            converged[alpha_index] &= is_optimal
            on_fit_end()
        models[:, target] = convert_to_model(models[:, target], target_data.shift)
    return AlphaPath(models, converged)


@dataclass
class _PathFitter:
    """The strategies for one target's path. Each yields one fit for each alpha."""

    data: Dataset
    preconditioner: Preconditioner
    settings: RegressionSettings
    alphas: Array

    def fit_from_null_model(self) -> Iterator[_PointFit]:
        """Yield exact zeros for each alpha at which the null model is optimal."""
        settings = self.settings
        null_model = fit_null_model(self.data, self.preconditioner, settings)
        n_null = (
            np.count_nonzero(self.alphas >= null_model.min_alpha) * null_model.converged
        )
        for alpha in self.alphas[:n_null]:
            fit = null_model.point, True
            if settings.loss.is_piecewise_linear:
                # Of many optimal intercepts, prefer the one that a single fit returns.
                point, is_optimal = self._fit_alpha(alpha, None)
                if is_optimal and not settings.penalty.compute_l1_term(point[1:]):
                    fit = point, True
            yield fit
        if n_null < len(self.alphas):
            yield from replace(self, alphas=self.alphas[n_null:]).fit_all()

    def fit_all(self) -> Iterator[_PointFit]:
        settings = self.settings
        if should_use_mean_shift(self.data, settings):
            return self.fit_by_mean_shift()
        if not settings.is_least_squares:
            return self.fit_sequentially()
        is_nonsmooth = settings.penalty.is_nonsmooth
        return self.fit_by_working_set() if is_nonsmooth else self.fit_by_projection()

    def fit_sequentially(self) -> Iterator[_PointFit]:
        point = None
        for alpha in self.alphas:
            point, is_optimal = self._fit_alpha(alpha, point)
            yield point, is_optimal

    def fit_by_mean_shift(self) -> Iterator[_PointFit]:
        """Solve Huber's problem as a lasso, and keep the solutions that pass."""
        settings, point, n_failures = self.settings, None, 0
        objective = Objective(self.data, settings.loss, settings.penalty)
        problem = make_problem(objective, self.preconditioner, is_robust=True)
        solver = MeanShiftSolver(problem, settings)
        tol = max(settings.stopping.tol, REGRESSION_SOLVERS[settings.solver].resolution)
        for alpha in self.alphas:
            penalty, is_optimal = settings.penalty.scale_strength(alpha), False
            if n_failures < _MAX_MEAN_SHIFT_FAILURES and (
                solved := solver.solve_penalty(penalty)
            ):
                solved = replace(solved, metric=self._make_metric(problem, penalty))
                loss = solved.objective.evaluate_loss(solved.start)
                if is_optimal := _is_optimal(solved, penalty, loss, tol):
                    point, n_failures = solved.start, 0
            if not is_optimal:
                point, is_optimal = self._fit_alpha(alpha, point)
                n_failures += 1
            assert point is not None
            yield point, is_optimal

    def _make_metric(self, problem: LinearProblem, penalty: Penalty) -> Coordinates:
        """Return the coordinates in which a single fit measures its gradient."""
        if penalty.is_nonsmooth:
            axes = self.preconditioner.compute_scales(penalty.l2_strengths)
        else:
            axes = self.preconditioner.compute_axes(self.data, penalty.l2_strengths)
        return replace(problem.metric, axes=axes)

    def fit_by_projection(self) -> Iterator[_PointFit]:
        """Start each ridge fit from the minimum in the span of earlier solutions."""
        columns, penalty = self.preconditioner.columns, self.settings.penalty
        loss = Objective(self.data, self.settings.loss, penalty.scale_strength(0.0))
        origin = np.append(columns.target_mean, np.zeros(self.data.n_features))
        negative_gradient = -columns.center_gradient(loss.evaluate(origin).gradient)
        basis = np.zeros((len(self.alphas), self.data.n_features))  # Orthonormal rows.
        # The Hessians of the loss and of the penalty, in that basis.
        hessians = np.zeros((2, len(basis), len(basis)))
        for k, alpha in enumerate(self.alphas):
            previous_basis = basis[:k]
            hessian = hessians[0, :k, :k] + alpha * hessians[1, :k, :k]
            weights = np.linalg.lstsq(hessian, previous_basis @ negative_gradient)[0]
            coef = weights @ previous_basis
            fit = self._fit_alpha(alpha, origin + np.append(-columns.mean @ coef, coef))
            yield fit
            direction = fit[0][1:]
            for _ in range(2):  # Gram-Schmidt, twice.
                direction = direction - previous_basis @ direction @ previous_basis
                direction /= np.linalg.norm(direction) or 1.0
            basis[k] = direction
            displacement = np.append(-columns.mean @ direction, direction)
            _, product = loss.multiply_hessian(displacement)
            products = np.array([product[1:], penalty.l2_strengths * direction])
            new_rows = products @ basis[: k + 1].T
            hessians[:, k, : k + 1] = hessians[:, : k + 1, k] = new_rows

    def accept_or_fit(self, ridge_solutions: RidgeSolutions) -> Iterator[_PointFit]:
        is_optimal = ridge_solutions.distances[-1] <= self.settings.stopping.tol
        for alpha_index, alpha in enumerate(self.alphas):
            yield (
                (ridge_solutions.points[alpha_index], True)
                if is_optimal[alpha_index]
                else self._fit_alpha(alpha, None)
            )

    def fit_by_working_set(self) -> Iterator[_PointFit]:
        """Solve batches of alphas on a working set, and keep the optimal solutions."""
        problem, stopping = self._make_in_memory_problem(), self.settings.stopping
        objective, columns = problem.objective, problem.columns
        penalties = [
            self.settings.penalty.scale_strength(alpha) for alpha in self.alphas
        ]
        working_set = FeatureWorkingSet(objective.data, columns)
        current = objective.evaluate_loss(problem.start)
        # With an R factor, one matrix product checks a whole batch.
        max_batch = _MAX_ALPHA_BATCH if isinstance(objective.data, RFactor) else 1
        n_done, batch_size, n_failures = 0, 1, 0
        while batch := penalties[n_done:][:batch_size]:
            coef = current.point[1:]
            gradient = columns.center_gradient(current.gradient)
            violations = compute_kkt_violations(batch[-1], columns, coef, gradient)
            has_grown = False
            if not working_set.contains_features(np.flatnonzero(violations > 0)):
                has_grown = working_set.add_features(
                    select_candidates(violations), coef
                )
            if n_failures >= (
                min(_MAX_WORKING_SET_RETRIES, stopping.max_iter) if has_grown else 1
            ):
                fit = self._fit_alpha(self.alphas[n_done], current.point)
                yield fit
                current = objective.evaluate_loss(fit[0])
                n_done += 1
                n_failures = 0
                continue

            working_set.set_start(coef, gradient)
            inner_tol = compute_absolute_tol(problem, current.point, stopping.tol)
            points = np.array(
                [working_set.solve_subproblem(penalty, inner_tol) for penalty in batch]
            )
            for penalty, current in zip(
                batch, objective.evaluate_losses(points), strict=True
            ):
                if not _is_optimal(problem, penalty, current, stopping.tol):
                    batch_size, n_failures = max(batch_size // 2, 1), n_failures + 1
                    break
                yield current.point, True
                n_done, n_failures = n_done + 1, 0
            else:
                batch_size = min(2 * batch_size, max_batch)

    def _make_in_memory_problem(self) -> LinearProblem:
        data = self.preconditioner.compress(self.data)
        if data.is_wide and not (data.is_sparse or isinstance(data, RFactor)):
            data = data.to_compressed(data.to_dense())
        objective = Objective(data, self.settings.loss, self.settings.penalty)
        return make_problem(objective, self.preconditioner)

    def _fit_alpha(self, alpha: float, start: Array | None) -> _PointFit:
        settings = self.settings.scale_strength(alpha)
        result = fit_single_target(self.data, self.preconditioner, settings, start)
        return result.point, result.status is Status.CONVERGED


def _is_optimal(
    problem: LinearProblem, penalty: Penalty, loss: EvaluatedPoint, tol: float
) -> bool:
    """Add `penalty` to `loss`, and apply the optimality test of a single fit."""
    problem = replace(problem, objective=replace(problem.objective, penalty=penalty))
    current = problem.objective.add_penalty(loss)
    if problem.compute_distance(current) > tol:
        return False
    if not penalty.is_nonsmooth:
        return True
    return (newton.estimate_remaining_distance(problem, current, tol) or 0.0) <= tol
