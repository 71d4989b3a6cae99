"""A lock for process-wide state that remains usable after a fork."""

import os
import threading
from collections.abc import Callable


def create_fork_safe_lock(
    after_fork_in_child: Callable[[], None] = lambda: None,
) -> "threading.RLock":
    """Return a lock that `os.fork` acquires first, and releases in both processes.

    Otherwise a child could inherit it from a thread that does not exist there. A fork
    acquires these locks in reverse order of creation, so create an outer lock after
    any lock that is acquired while it is held.
    """
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire,
            after_in_parent=lock.release,
            after_in_child=lock.release,
        )
        os.register_at_fork(after_in_child=after_fork_in_child)
    return lock
