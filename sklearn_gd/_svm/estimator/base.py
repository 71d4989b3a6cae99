"""The base class of all SVM estimators: from checked input to fitted attributes."""

import contextlib
import functools
import math
import warnings
from collections.abc import Iterator
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from ..._base.clock import compute_deadline
from ..._base.estimator import Estimator, rollback_on_error
from ..._base.parallel.pool import WorkerPool
from ..._base.progress import ProgressReporter, track_progress
from ..._base.types import Array
from ..kernels.interface import KernelMatrix
from ..kernels.kernel_set import KernelSet
from ..kernels.linear import LinearKernel
from ..problem.formulations import Formulation
from ..solvers.interface import Iterate, SolverContext, SolverOptions
from ..solvers.status import DualStatus
from ..training.calibration import CalibrationFolds
from ..training.fit import fit_formulation
from ..training.kernel_factory import KernelParameters
from ..training.result import FitResult, WarmStart
from .progress import ProgressObserver
from .validation import check_fit_parameters


class BaseSVM(Estimator):
    """The steps of any fit: validate, track progress, solve, warn if unconverged."""

    tol: float
    verbose: bool | int
    max_iter: int
    solver: str
    warm_start: bool
    max_time: float | None
    fit_status_: int
    # The progress bar's noun for a problem, in the singular and the plural.
    _problem_nouns = "pair", "pairs"

    def _check_parameters(self) -> None:
        check_fit_parameters(self)

    @contextlib.contextmanager
    def _manage_fit(
        self, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> Iterator[ProgressReporter | None]:
        """Check the parameters, track progress, and roll back if the fit fails."""
        self._check_parameters()
        with (
            rollback_on_error(self),
            track_progress(self, X, y, params, sample_weight=sample_weight) as progress,
        ):
            yield progress

    def _train(
        self,
        X: Any,
        sample_weight: Array,
        formulation: Formulation,
        C: float,
        progress: ProgressReporter | None,
        folds: CalibrationFolds | None = None,
    ) -> FitResult:
        """Solve the formulation's problems, and store the fitted attributes."""

        def build_interim_state(iterate: Iterate) -> dict[str, Any]:
            interim = FitResult(formulation, C, folds is not None)
            interim.record_iterate(formulation, iterate, self.solver)
            return self.__dict__ | build_attributes(interim)

        deadline, observer = compute_deadline(self.max_time), None
        if progress:
            n_problems = len(formulation.problem_sizes)
            observer = ProgressObserver(
                progress, n_problems, build_interim_state, self._problem_nouns
            )
        X = self._prepare_input(X, sample_weight, formulation)
        with self._create_workers() as workers:
            context = self._build_context(workers, len(sample_weight))
            context = context._replace(deadline=deadline, observer=observer)
            parameters, kernels = self._build_kernels(
                X, sample_weight, formulation, workers
            )
            build_attributes = functools.partial(
                self._build_attributes, X, formulation, parameters, kernels.linear
            )
            start = self._get_warm_start(formulation, parameters, kernels.float64)
            options = self._build_options()
            result = fit_formulation(
                formulation, C, kernels, options, context, start, folds
            )
            del kernels  # Free their copies of X before the support vectors are copied.
            self._set_fitted_attributes(build_attributes(result))
        return result

    def _set_fitted_attributes(self, attributes: dict[str, Any]) -> None:
        self.__dict__.pop("margin_width_", None)  # Only a linear kernel sets it.
        self.__dict__.update(attributes)

    def _build_options(self) -> SolverOptions:
        max_steps = math.inf if self.max_iter == -1 else self.max_iter
        return SolverOptions(float(self.tol), max_steps, self.solver)

    def _prepare_input(
        self, X: Any, sample_weight: Array, formulation: Formulation
    ) -> Any:
        """Return X as the kernel matrix takes it."""
        raise NotImplementedError

    def _create_workers(self) -> WorkerPool:
        raise NotImplementedError

    def _build_context(self, workers: WorkerPool, n_rows: float) -> SolverContext:
        raise NotImplementedError

    def _build_kernels(
        self,
        X: Any,
        sample_weight: Array,
        formulation: Formulation,
        workers: WorkerPool,
    ) -> tuple[KernelParameters, KernelSet]:
        raise NotImplementedError

    def _get_warm_start(
        self,
        formulation: Formulation,
        parameters: KernelParameters,
        kernel: KernelMatrix,
    ) -> WarmStart | None:
        """Return the last fit's multipliers, if they can belong to the same rows."""
        raise NotImplementedError

    def _build_attributes(
        self,
        X: Any,
        formulation: Formulation,
        parameters: KernelParameters,
        linear: LinearKernel | None,
        result: FitResult,
    ) -> dict[str, Any]:
        raise NotImplementedError

    def _warn_if_not_converged(
        self, result: FitResult, progress: ProgressReporter | None, stacklevel: int = 4
    ) -> None:
        if not result.is_converged and not (progress and progress.stop_requested):
            message = self._build_convergence_message(result)
            warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel)

    def _build_convergence_message(self, result: FitResult) -> str:
        if DualStatus.STOPPED in result.statuses:
            cause = "ran out of steps or time"
            remedy = f"Raise max_iter={self.max_iter} or max_time={self.max_time}"
            has_warm_start = "warm_start" in vars(self)
            remedy += ", or fit again with warm_start=True." if has_warm_start else "."
            if self.solver != "auto":
                remedy += " solver='auto' may need fewer steps."
        else:
            cause = "reached the limit of float64's precision"
            remedy = "Scale the features, or raise tol."
            if "C" in vars(self):
                remedy = "Scale the features, lower C, or raise tol."
        # Report the problem that is farthest from its tolerance.
        index = (result.gaps / result.tols).argmax()
        return (
            f"{type(self).__name__}'s solver {result.solver!r} {cause}, with the KKT "
            f"conditions violated by {result.gaps[index]:.3g} (tol_ is "
            f"{result.tols[index]:.3g}) and a duality gap of "
            f"{result.duality_gaps[index]:.3g}. {remedy}"
        )
