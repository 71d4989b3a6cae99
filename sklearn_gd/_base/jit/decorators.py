"""Compile functions with Numba, on first use and with a cache on disk."""

import contextlib
import functools
import gc
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import clock
from ..parallel.locks import create_fork_safe_lock
from .cache import CodeCache

# Initial values for variables that become arguments. Given a literal 0 or False, Numba
# would compile the callee once more, for that literal's type.
INDEX_ZERO: int = np.intp(0)  # type: ignore[assignment]
BOOL_FALSE: bool = np.bool_(False)  # type: ignore[assignment]

# Modules that define new operations for Numba. They are imported before it compiles.
EXTENSIONS: list[str] = []

# A fork waits for this lock, or the child would deadlock on Numba's own.
_COMPILER_LOCK = create_fork_safe_lock()

# A compilation that takes longer than this many seconds prints the notice.
NOTICE_DELAY = 1.0
NOTICE = (
    "sklearn_gd is compiling code for this machine, which later runs will reuse. "
    "To compile all of it ahead, run: python -m sklearn_gd.precompile"
)
# It is acquired by the first notice, and never released.
notice_lock = threading.Lock()


@contextlib.contextmanager
def mark_compilation() -> Iterator[None]:
    """Mark the compiler's work, which does not count towards `max_time`."""
    with _COMPILER_LOCK, clock.pause_clock():
        yield


class compiled:
    """Decorate a function to run as machine code, without the GIL.

    Numba takes a quarter of a second to import, so it is imported on the first call.
    """

    _is_inlined = _allocates = False

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._dispatcher: Any = None
        functools.update_wrapper(self, function)

    def __call__(self, *args: Any) -> Any:
        return (self._dispatcher or self._create_dispatcher())(*args)

    def __reduce__(self) -> str:
        """Pickle by name, so that a Dask worker uses its own compiled code."""
        return self._function.__qualname__

    @mark_compilation()
    def _create_dispatcher(self) -> Any:
        if self._dispatcher is None:
            self._cache = CodeCache(self._function)
            with _load_compiler() as internals:
                self._dispatcher = internals.make_entry_point(
                    self._function,
                    self._allocates,
                    self._cache,
                    self._guard_compilation,
                )
        return self._dispatcher

    @contextlib.contextmanager
    def _guard_compilation(self, signature: Any) -> Iterator[None]:
        """Surround the loading or the compilation of one signature."""
        with mark_compilation(), _load_compiler(), contextlib.ExitStack() as stack:
            if not self._cache.contains(signature):
                stack.enter_context(self._cache.lock(signature))
                stack.enter_context(_announce_if_slow())
                stack.enter_context(_pause_garbage_collector())
            yield

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Let another compiled function call this one."""
        with _load_compiler() as internals:
            # It is kept, as its type holds only a weak reference.
            self._callee = internals.make_callee(
                self._function, self._allocates, self._is_inlined
            )
        return self._callee._numba_type_


class inlined(compiled):
    """Decorate a function so short that calling it would cost as much as its work."""

    _is_inlined = True


class allocating(compiled):
    """Decorate a function that allocates arrays."""

    _allocates = True


@contextlib.contextmanager
def _load_compiler() -> Iterator[Any]:
    from . import numba_internals

    with numba_internals.enable_jit():
        for module in EXTENSIONS:
            importlib.import_module(module)
        yield numba_internals


@contextlib.contextmanager
def _announce_if_slow() -> Iterator[None]:
    timer = threading.Timer(NOTICE_DELAY, _print_notice)
    with contextlib.suppress(RuntimeError):  # The process may start no more threads.
        timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextlib.contextmanager
def _pause_garbage_collector() -> Iterator[None]:
    """Its passes over the compiler's many objects take a tenth of the compile time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _print_notice() -> None:
    if notice_lock.acquire(blocking=False):
        print(NOTICE, file=sys.stderr)
