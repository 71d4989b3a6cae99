"""Report a fit's progress to a tqdm bar and to scikit-learn's callbacks."""

import contextlib
import importlib
import importlib.util
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from sklearn import config_context, get_config
from sklearn.utils.metadata_routing import MetadataRouter, process_routing

# Returns the fitted attributes of the current iterate. Only a callback calls it.
SnapshotFunction: TypeAlias = Callable[[], dict[str, Any]]

_BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"


class ProgressReporter:
    """The progress bar and the callbacks of one fit. Any thread may report to it."""

    def __init__(
        self, estimator: Any, X: Any, y: Any, metadata: dict[str, Any]
    ) -> None:
        self._estimator, self._data = estimator, {"X": X, "y": y}
        self._metadata = _route_metadata(estimator, metadata)
        self._config, self._lock = get_config(), threading.Lock()
        self._bar: Any = None
        self._root_context: Any = None
        self.stop_requested = False  # True once a callback has returned True.

    def begin_fit(self, task_name: str, max_tasks: int | None) -> None:
        """Open the bar, and begin a fit of up to `max_tasks` subtasks for callbacks."""
        estimator, self._task_name = self._estimator, task_name
        if estimator.verbose:
            # In a notebook without widgets, `tqdm.auto` would warn.
            has_widgets = importlib.util.find_spec("ipywidgets")
            tqdm = importlib.import_module("tqdm.auto" if has_widgets else "tqdm").tqdm
            name = type(estimator).__name__
            self._bar = tqdm(desc=name, total=1, miniters=0, bar_format=_BAR_FORMAT)
        if has_callbacks(estimator):
            self._root_context = estimator._init_callback_context(
                max_subtasks=max_tasks
            )
            self._call_hook(self._root_context, "on_fit_task_begin", None)

    def report_status(
        self,
        fraction: float,
        status_text: str,
        ends_task: bool,
        snapshot: SnapshotFunction | None = None,
    ) -> None:
        """Show the completed `fraction` and `status_text` on the bar.

        If `ends_task`, also notify the callbacks that a subtask has ended.
        """
        with self._lock:
            if self._bar is not None:
                self._bar.set_postfix_str(status_text, refresh=False)
                self._bar.update(max(min(fraction, 1) - self._bar.n, 0))
            if ends_task and self._root_context is not None:
                task = self._root_context.subcontext(task_name=self._task_name)
                self._call_hook(task, "on_fit_task_begin", None)
                self.stop_requested |= self._call_hook(
                    task, "on_fit_task_end", snapshot
                )

    def complete_bar(self) -> None:
        """Set the bar to 100%."""
        if self._bar is not None:
            self._bar.n = 1

    def end_fit(self) -> None:
        if self._root_context is not None:
            # `dict` gives an empty snapshot, as the estimator itself is now fitted.
            self._call_hook(self._root_context, "on_fit_task_end", dict)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        if has_callbacks(self._estimator):
            # scikit-learn tears callbacks down when a function with this decorator
            # returns.
            callback = importlib.import_module("sklearn.callback")
            callback.with_callbacks(lambda _: None)(self._estimator)

    def _call_hook(
        self, task: Any, hook: str, snapshot: SnapshotFunction | None
    ) -> Any:
        with config_context(**self._config):  # The configuration is thread-local.
            return getattr(task, f"call_{hook}")(
                estimator=self._estimator,
                metadata=self._metadata[hook],
                reconstruction_attributes=snapshot,
                **self._data,
            )


def make_fit_counter(
    progress: ProgressReporter | None, n_fits: int
) -> Callable[[], None]:
    """Begin a search of `n_fits` fits. Return a function to call after each one."""
    if progress is None:
        return lambda: None
    progress.begin_fit("fit", n_fits)
    counter = itertools.count(1)

    def count_fit() -> None:
        n_done = next(counter)
        progress.report_status(
            n_done / n_fits, f"{n_done}/{n_fits} fits", ends_task=True
        )

    return count_fit


@contextlib.contextmanager
def track_progress(
    estimator: Any,
    X: Any,
    y: Any,
    callback_metadata: dict[str, Any],
    **fit_metadata: Any,
) -> Iterator[ProgressReporter | None]:
    """Yield a fit's `ProgressReporter`, or None if it has neither bar nor callbacks.

    `callback_metadata` is for the callbacks only. `fit_metadata` is used by the fit
    itself, and callbacks may also request it.
    """
    if callback_metadata and not _routes_to_callbacks(estimator):
        raise TypeError(
            f"fit got the unexpected arguments {sorted(callback_metadata)}. Extra "
            "arguments are accepted only for callbacks, with "
            "enable_metadata_routing=True (scikit-learn 1.10 or later)."
        )
    if not (estimator.verbose or has_callbacks(estimator)):
        yield None
        return
    with contextlib.closing(
        ProgressReporter(estimator, X, y, fit_metadata | callback_metadata)
    ) as progress:
        yield progress
        progress.end_fit()


def has_callbacks(estimator: Any) -> bool:
    return bool(getattr(estimator, "_skl_callbacks", None))


def compute_log_progress(
    initial_error: float, current_error: float, tolerance: float
) -> float:
    """Return the fraction of the way from `initial_error` to `tolerance`, in logs."""
    if current_error <= tolerance:
        return 1.0
    if not 0 < tolerance < current_error < initial_error < math.inf:
        return 0.0
    return math.log(initial_error / current_error) / math.log(initial_error / tolerance)


def _routes_to_callbacks(estimator: Any) -> bool:
    return (
        has_callbacks(estimator)
        and get_config()["enable_metadata_routing"]
        and isinstance(estimator.get_metadata_routing(), MetadataRouter)
    )


def _route_metadata(estimator: Any, metadata: dict[str, Any]) -> Any:
    """Return the metadata for each of the callbacks' hooks."""
    if _routes_to_callbacks(estimator):
        return process_routing(estimator, "fit", **metadata)["callback"]
    weights = metadata["sample_weight"]
    unrouted = {} if weights is None else {"sample_weight": weights}
    return {"on_fit_task_begin": unrouted, "on_fit_task_end": unrouted}
