"""Limit BLAS to one thread while a `WorkerPool` is active, except in large calls."""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any

import scipy.linalg  # noqa: F401  (loads its BLAS, for threadpoolctl to find)
from threadpoolctl import ThreadpoolController

from .locks import create_fork_safe_lock

# BLAS threads busy-wait after a call, which slows the pool's threads. Only a call of
# at least this many multiplications makes up for that.
MIN_MULTIPLICATIONS_FOR_BLAS_THREADS = 4e9


class _BlasLimit:
    """One library's thread limit: the first pool lowers it, the last restores it."""

    def __init__(self, library: Any) -> None:
        self.get_n_threads = library.get_num_threads
        # The public method makes the calling thread the permanent owner of OpenBLAS's
        # limit, and ignores calls from every other thread.
        self.set_n_threads = getattr(
            library, "_real_set_num_threads", library.set_num_threads
        )
        self.pools: dict[Any, int] = {}  # Maps each pool to the thread that entered it.
        self.original_n_threads = 1

    def register_pool(self, pool: Any) -> int:
        if not self.pools:
            self.original_n_threads = self.get_n_threads()
        self.pools[pool] = threading.get_ident()
        self.set_n_threads(1)
        return self.original_n_threads

    def unregister_pool(self, pool: Any) -> None:
        del self.pools[pool]
        # A value other than 1 was set by the user in the meantime, and is kept.
        if not self.pools and self.get_n_threads() == 1:
            self.set_n_threads(self.original_n_threads)


class _ThreadLocalBlasLimit(threading.local, _BlasLimit):
    """MKL and OpenMP keep a limit for each thread."""


@functools.cache
def _get_limits() -> list[_BlasLimit]:
    limits = []
    for library in ThreadpoolController().select(user_api="blas").lib_controllers:
        api = library.internal_api
        threading_layer = getattr(library, "threading_layer", None)
        if threading_layer in ("disabled", "sequential"):  # As in cvxopt's BLAS.
            continue
        is_openmp = (api, threading_layer) == ("openblas", "openmp") and os.name != "nt"
        is_thread_local = is_openmp or api == "mkl"
        limits.append(
            (_ThreadLocalBlasLimit if is_thread_local else _BlasLimit)(library)
        )
    return limits


def _unregister_orphaned_pools() -> None:
    """Unregister the pools of the threads that do not exist in a forked child."""
    for limit in _get_limits() if _get_limits.cache_info().currsize else []:
        for pool, thread_id in list(limit.pools.items()):
            if thread_id != threading.get_ident():
                limit.unregister_pool(pool)


_LIMITS_LOCK = create_fork_safe_lock(after_fork_in_child=_unregister_orphaned_pools)


def limit_threads(pool: Any) -> int | None:
    """Limit BLAS to one thread. Return its original limit, or None if unknown."""
    with _LIMITS_LOCK:
        return max([limit.register_pool(pool) for limit in _get_limits()], default=None)


def restore_threads(pool: Any) -> None:
    """Undo `limit_threads`. The last active pool restores the original limit."""
    with _LIMITS_LOCK:
        for limit in _get_limits():
            limit.unregister_pool(pool)


def limit_helper_threads() -> None:
    """Set the thread-local limits of a new helper thread. They end with the thread."""
    for limit in _get_limits():
        if isinstance(limit, _ThreadLocalBlasLimit):
            limit.set_n_threads(1)


@contextlib.contextmanager
def allow_blas_threads(n_multiplications: float) -> Iterator[None]:
    """Let a large BLAS call use the pool's thread count, if no other pool is active."""
    if n_multiplications < MIN_MULTIPLICATIONS_FOR_BLAS_THREADS:
        yield
        return
    with _LIMITS_LOCK:
        this_thread_only = [threading.get_ident()]
        raised_limits = [
            limit
            for limit in _get_limits()
            if [*limit.pools.values()] == this_thread_only
        ]
        for limit in raised_limits:
            pool = next(iter(limit.pools))
            limit.set_n_threads(pool.n_threads)
    try:
        yield
    finally:
        for limit in raised_limits:
            limit.set_n_threads(1)
