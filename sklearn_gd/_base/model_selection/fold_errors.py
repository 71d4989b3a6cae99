"""The handling of a fit or a scorer that fails in one fold, as `error_score` sets."""

import contextlib
import warnings
from collections.abc import Iterator
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from sklearn.exceptions import FitFailedWarning

from ..parallel.pool import TaskCancelled
from ..types import Array

FoldPhase = Literal["fit", "scoring"]
# A message lists at most this many folds, so that leave-one-out keeps it short.
_MAX_LISTED_FOLDS = 5


class SearchAborted(BaseException):
    """Wraps an error that must end the search, so that `FoldErrors` cannot catch it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


@contextlib.contextmanager
def unwrap_aborted() -> Iterator[None]:
    """Catch a `SearchAborted`, and raise the error that it wraps."""
    try:
        yield
    except SearchAborted as aborted:
        raise aborted.error from aborted.error.__cause__


class _FoldFailure(NamedTuple):
    fold_index: int
    phase: FoldPhase
    error: Exception


def check_error_score(error_score: Any) -> None:
    is_raise = isinstance(error_score, str) and error_score == "raise"
    if not (is_raise or isinstance(error_score, Real)):
        raise ValueError(
            f"error_score must be 'raise' or a number; got {error_score!r}."
        )


class FoldErrors:
    """Collects the failures of one search, from any thread."""

    def __init__(self, error_score: Any) -> None:
        self._should_raise = isinstance(error_score, str)
        self.error_score = np.nan if self._should_raise else float(error_score)
        self._failures: list[_FoldFailure] = []

    @contextlib.contextmanager
    def catch_failure(self, fold_index: int, phase: FoldPhase) -> Iterator[None]:
        """Record an exception or, if error_score="raise", abort the search with it."""
        try:
            yield
        except TaskCancelled:  # Another thread has ended the search.
            raise
        except Exception as error:
            if self._should_raise:
                error.add_note(f"The {phase} failed in fold {fold_index}.")
                raise SearchAborted(error) from None
            self._failures.append(_FoldFailure(fold_index, phase, error))

    def merge_failures(self, other: "FoldErrors") -> None:
        """Add the failures that were collected separately, as in another process."""
        self._failures += other._failures

    def report_failures(self, scores: Array, n_paths: int, stacklevel: int = 3) -> None:
        """Warn about the failures, or raise if no candidate can be selected.

        `scores` has shape (n_candidates, n_folds). Each fold has `n_paths` paths.
        """
        failures = sorted(self._failures, key=lambda failure: failure.fold_index)
        cause = failures[0].error if failures else None
        failed_fits = [failure for failure in failures if failure.phase == "fit"]
        failed_scores = [failure for failure in failures if failure.phase == "scoring"]
        if len(failed_fits) == n_paths * scores.shape[1]:
            raise ValueError(
                f"All the fits failed. {_describe_failures(failures)}"
            ) from cause
        is_nan = np.isnan(scores)
        folds = ", ".join(map(str, np.flatnonzero(is_nan.any(axis=0))))
        if is_nan.any(axis=1).all():
            advice = "Check that `scoring` is defined on those validation rows."
            reason = _describe_failures(failures) or advice
            raise ValueError(
                f"Every candidate's mean score is NaN, because of fold {folds} "
                f"(counted from 0). {reason}"
            ) from cause
        consequence = f"Those scores are set to error_score={self.error_score}."
        if failed_fits:
            message = f"{_describe_failures(failed_fits)} {consequence}"
            warnings.warn(message, FitFailedWarning, stacklevel=stacklevel)
        if failed_scores:
            message = (
                f"Scoring failed. {_describe_failures(failed_scores)} {consequence}"
            )
            warnings.warn(message, UserWarning, stacklevel=stacklevel)
        if is_nan.any():
            message = f"One or more of the test scores are non-finite, in fold {folds}."
            warnings.warn(message, UserWarning, stacklevel=stacklevel)


def _describe_failures(failures: list[_FoldFailure]) -> str:
    """Describe the first error of each fold."""
    first_failures: dict[int, _FoldFailure] = {}
    for failure in failures:
        first_failures.setdefault(failure.fold_index, failure)
    return " ".join(
        f"The {phase} in fold {fold_index} raised {error!r}."
        for fold_index, phase, error in list(first_failures.values())[
            :_MAX_LISTED_FOLDS
        ]
    )
