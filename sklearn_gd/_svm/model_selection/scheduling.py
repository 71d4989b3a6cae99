"""Run the paths of a search in parallel, and divide the cache among them."""

import functools
import itertools
import math
import threading
from collections.abc import Callable

import numpy as np
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn import config_context, get_config
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed

from ..._base.model_selection.fold_errors import FoldErrors
from ..._base.parallel.pool import WorkerPool
from ..._base.progress import ProgressReporter, make_fit_counter
from ..._base.types import Array
from ..estimator.kernel_model import create_workers
from ..kernels.kernel_set import KernelSet
from ..solvers.interface import SolverContext
from .cv_results import ScoredFit
from .path import GridPath, GridPathResult, PathFitter, SplitRows

# Stored kernel matrices already use the cache, so the solvers' own column caches then
# get only its size divided by this.
STORED_KERNEL_CACHE_DIVISOR = 4


def evaluate_grid(
    fitter: PathFitter,
    grid: dict[str, Array],
    splits: list[SplitRows],
    progress: ProgressReporter | None,
) -> tuple[list[list[ScoredFit]], FoldErrors]:
    """Return the fits by candidate and fold, and their failures.

    C is the first key of `grid`. The candidates are in `ParameterGrid`'s order.
    """
    model, n_Cs = fitter.build_estimator(), len(fitter.Cs)
    axes = {name: axis.tolist() for name, axis in grid.items() if name != "C"}
    paths = [
        GridPath(dict(zip(axes, values, strict=True)), split, fold_index)
        for values in itertools.product(*axes.values())
        for fold_index, split in enumerate(splits)
    ]
    report_fit = make_fit_counter(progress, len(paths) * n_Cs)
    backend, _ = get_active_backend(prefer="threads")
    # Unlike joblib's threads, those of the package's pool stop on Ctrl-C.
    uses_threads = isinstance(backend, ThreadingBackend)
    fit_paths = _fit_paths_on_threads if uses_threads else _fit_paths_on_joblib
    with create_workers(model.kernel, model.n_jobs, model.device) as workers:
        context = model._build_context(workers, math.inf)
        results = fit_paths(fitter, paths, context, report_fit)
    errors = FoldErrors(fitter.error_score)
    for result in results:
        errors.merge_failures(result.errors)
    fits = [result.fits[index] for index in range(n_Cs) for result in results]
    by_candidate = [fits[batch] for batch in gen_batches(len(fits), len(splits))]
    return by_candidate, errors


def _fit_paths_on_threads(
    fitter: PathFitter,
    paths: list[GridPath],
    context: SolverContext,
    report_fit: Callable[[], None],
) -> list[GridPathResult]:
    """Fit the paths gamma by gamma, so that few kernel matrices exist at once."""
    gammas, config = [path.gamma for path in paths], get_config()
    n_threads, paths_per_gamma = context.workers.n_threads, gammas.count(gammas[0])
    # Each gamma's first path moves this many positions forward in the queue, so that
    # its matrix is ready when the other paths start.
    lookahead = 2 * (n_threads - 1)
    max_matrices = 1 + math.ceil((lookahead + n_threads - 1) / paths_per_gamma)
    kernel_context = _divide_cache(context, min(max_matrices, len(set(gammas))))
    shared_kernels = {gamma: _SharedKernels(gammas.count(gamma)) for gamma in gammas}
    results: dict[int, GridPathResult] = {}

    def fit_path(path_index: int) -> None:
        path = paths[path_index]
        prepare = functools.partial(fitter.prepare_kernels, path, kernel_context)
        with config_context(**config):  # scikit-learn's configuration is thread-local.
            kernels = shared_kernels[path.gamma].acquire_kernels(prepare)
            is_stored = kernels.working.has_stored_entries
            divisor = n_threads * (STORED_KERNEL_CACHE_DIVISOR if is_stored else 1)
            fit_context = _divide_cache(context, divisor)
            results[path_index] = fitter.fit_path(
                path, kernels, fit_context, report_fit
            )

    # Small gammas tend to be fast. They run last, so that the threads finish together.
    order, positions = np.argsort(gammas, kind="stable")[::-1], np.arange(len(paths))
    positions[::paths_per_gamma] -= lookahead + 1
    context.workers.map(fit_path, order[positions.argsort(kind="stable")].tolist())
    return [results[path_index] for path_index in range(len(paths))]


def _fit_paths_on_joblib(
    fitter: PathFitter,
    paths: list[GridPath],
    context: SolverContext,
    report_fit: Callable[[], None],
) -> list[GridPathResult]:
    """Fit each path as one single-threaded task of the active joblib back end."""
    backend, _ = get_active_backend()
    return_as = "generator" if backend.supports_return_generator else "list"
    n_jobs = context.workers.n_threads
    context = _divide_cache(context, n_jobs)._replace(workers=WorkerPool(1))
    calls = (delayed(_fit_isolated_path)(fitter, path, context) for path in paths)
    results = []
    for result in Parallel(n_jobs, return_as=return_as)(calls):
        results.append(result)
        for _ in result.fits:
            report_fit()
    return results


def _fit_isolated_path(
    fitter: PathFitter, path: GridPath, context: SolverContext
) -> GridPathResult:
    kernels = fitter.prepare_kernels(path, context)
    return fitter.fit_path(path, kernels, context, make_fit_counter(None, 0))


class _SharedKernels:
    """One gamma's matrices. The first path builds them, and the last releases them."""

    def __init__(self, n_paths: int) -> None:
        self._n_remaining_paths, self._lock = n_paths, threading.Lock()
        self._kernels: KernelSet | None = None

    def acquire_kernels(self, build: Callable[[], KernelSet]) -> KernelSet:
        with self._lock:
            kernels = self._kernels or build()
            self._n_remaining_paths -= 1
            self._kernels = kernels if self._n_remaining_paths else None
        return kernels


def _divide_cache(context: SolverContext, divisor: int) -> SolverContext:
    return context._replace(cache_bytes=context.cache_bytes / divisor)
