"""The clock that `max_time` is measured on. It is paused while Numba compiles."""

import contextlib
import math
import time
from collections.abc import Iterator

from .parallel.locks import create_fork_safe_lock


class _PausableClock:
    def __init__(self) -> None:
        self._lock = create_fork_safe_lock()
        self._n_pauses = 0  # Pauses can be nested, and can overlap between threads.
        self._paused_at = 0.0
        self._paused_seconds = 0.0  # The total length of the completed pauses.

    def get_time(self) -> float:
        """Return the monotonic time in seconds, excluding all pauses."""
        with self._lock:
            current_time = self._paused_at if self._n_pauses else time.monotonic()
            return current_time - self._paused_seconds

    @contextlib.contextmanager
    def pause(self) -> Iterator[None]:
        with self._lock:
            if not self._n_pauses:
                self._paused_at = time.monotonic()
            self._n_pauses += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_pauses -= 1
                if not self._n_pauses:
                    self._paused_seconds += time.monotonic() - self._paused_at


_CLOCK = _PausableClock()
get_time = _CLOCK.get_time
pause_clock = _CLOCK.pause


def compute_deadline(max_time: float | None) -> float:
    """Return the value of `get_time()` at which a fit that starts now must stop."""
    return get_time() + (max_time or math.inf)
