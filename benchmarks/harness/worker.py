"""Run jobs in a separate process, so that no other library's thread pool slows them.

Imports take seconds, so a worker is reused. Forking one for each job is no alternative:
scikit-learn-intelex starts its threads on import, and a fork would lose them.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .environment import REPOSITORY_ROOT
from .probes import Job

# Thread pools spin after their work. A worker polls its CPU time at this interval.
IDLE_POLL_SECONDS = 0.02
# Below this CPU load, no thread is spinning.
MAX_IDLE_LOAD = 0.05
# A pool that spins for over a second is not going to stop.
MAX_IDLE_POLLS = 50


class JobTimeoutError(Exception):
    """A fit exceeded its timeout."""


class JobFailedError(Exception):
    """A probe raised an exception, or the worker process ended."""


class WorkerProcess:
    """The runner's handle on a worker.

    The worker imports sklearn_gd from `checkout`, or from its interpreter's own
    packages if that is None.
    """

    def __init__(
        self,
        python: str,
        checkout: Path | None,
        environment_variables: Mapping[str, str],
    ) -> None:
        self._process: Any = subprocess.Popen(
            [python, "-m", __name__, str(checkout or "")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=REPOSITORY_ROOT,
            env={**os.environ, "PYTHONPATH": "", **environment_variables},
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run_job(self, job: Job) -> dict[str, Any]:
        """Return the merged values of the job's probes."""
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "job.pickle")
            with path.open("wb") as file:
                pickle.dump(job, file)
            try:
                with contextlib.suppress(BrokenPipeError):
                    print(path, file=self._process.stdin, flush=True)
                has_replied = bool(self._process.stdout.readline())
            except KeyboardInterrupt:
                self._process.kill()
                raise
            if has_replied:
                values, error = pickle.loads(path.read_bytes())
                if error:
                    raise JobFailedError(error)
                return values
        exit_status = self._process.wait()
        if exit_status == -signal.SIGALRM:
            raise JobTimeoutError
        raise JobFailedError(f"The worker ended with exit status {exit_status}.")

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.wait()
        self._process.stdout.close()


def _run_probes(path: Path) -> tuple[dict[str, Any], str | None]:
    """Return the probes' values, and the error message if one failed."""
    values: dict[str, Any] = {}
    try:
        with path.open("rb") as file:
            job = pickle.load(file)
        for probe in job.probes:
            values |= probe(job)
    except Exception as error:
        return {}, f"{type(error).__name__}: {error}"
    return values, None


def _wait_until_idle() -> None:
    for _ in range(MAX_IDLE_POLLS):
        start = time.process_time()
        time.sleep(IDLE_POLL_SECONDS)
        if time.process_time() - start < MAX_IDLE_LOAD * IDLE_POLL_SECONDS:
            return


def _serve_jobs(checkout: str) -> None:
    """Replace each job file named on standard input with its result, and reply."""
    # "python -m" put the repository first on the path, where it would shadow the
    # requested sklearn_gd. The `benchmarks` package is already imported.
    sys.path[:1] = [checkout] if checkout else []
    warnings.simplefilter("ignore")
    # What a library prints goes to standard error, so that it is not read as a reply.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    for line in sys.stdin:
        path = Path(line.rstrip("\n"))
        path.write_bytes(pickle.dumps(_run_probes(path)))
        _wait_until_idle()
        print("done", file=replies, flush=True)


if __name__ == "__main__":
    _serve_jobs(sys.argv[1])
