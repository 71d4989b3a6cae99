"""Count the joblib workers that share the machine with the calling one.

joblib does not pass that number to its workers.
"""

import functools
import multiprocessing
import multiprocessing.dummy
import os
import re
import threading
from pathlib import Path
from typing import NamedTuple

import joblib
from joblib.parallel import get_active_backend


class JoblibContext(NamedTuple):
    n_jobs: int | None  # From `parallel_config`.
    n_threads: int  # Worker threads in this process.
    n_processes: int


def get_joblib_context() -> JoblibContext:
    # With a preference for threads, joblib would report n_jobs=1.
    backend, n_jobs = get_active_backend(prefer=None, require=None)
    n_threads = n_processes = 1
    if backend.nesting_level:
        pool_thread_class = multiprocessing.dummy.DummyProcess
        if isinstance(threading.current_thread(), pool_thread_class):
            n_threads = sum(
                isinstance(thread, pool_thread_class)
                for thread in threading.enumerate()
            )
        name = multiprocessing.current_process().name
        if "PoolWorker" in name or name.startswith("LokyProcess"):
            n_processes = _count_worker_processes(os.getpid(), "PoolWorker" in name)
    return JoblibContext(n_jobs, n_threads, n_processes)


@functools.cache
def _count_worker_processes(pid: int, is_multiprocessing_pool: bool) -> int:
    """Count the parent's children that were started with this process's command."""
    command = _read_command(str(pid))
    try:
        children_files = Path(f"/proc/{os.getppid()}/task").glob("*/children")
        siblings = [
            child for path in children_files for child in path.read_text().split()
        ]
    except OSError:
        siblings = []
    if command and siblings:
        return max(sum(_read_command(child) == command for child in siblings), 1)
    # Without /proc, assume one pool worker per core. loky limits its workers' threads.
    return joblib.cpu_count() if is_multiprocessing_pool else 1


def _read_command(pid: str) -> bytes:
    """Return a process's command line, without the numbers that differ by worker."""
    try:
        return re.sub(rb"\d+", b"", Path("/proc", pid, "cmdline").read_bytes())
    except OSError:
        return b""
