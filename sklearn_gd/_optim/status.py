"""The outcome of a solver's run."""

import enum


class Status(enum.Enum):
    """Why a run ended. Each value completes "The solver ..." in a warning."""

    CONVERGED = "converged"
    STOPPED = "was stopped by the validation loss or by a callback"
    DIVERGED = "diverged"
    STALLED = "stalled"
    TIME_LIMIT = "reached max_time"
    ITERATION_LIMIT = "reached max_iter"
    # An intermediate stage has ended, or another method is to take over.
    UNFINISHED = "has not finished"
