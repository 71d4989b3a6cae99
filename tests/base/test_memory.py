"""The memory available to a process, and the kernel cache size derived from it."""

import math
import subprocess
import sys

import joblib
import pytest
from svm_reference import assert_optimal, make_noisy_data

from sklearn_gd import DualSVC
from sklearn_gd._base import memory
from sklearn_gd._base.jit import simd
from sklearn_gd._svm.training import cache_size

MEMINFO = {"proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n"}
CGROUP_V2 = {
    "proc/self/cgroup": "0::/pod/task\n",
    "cgroup/pod/task/memory.max": "max\n",
    "cgroup/pod/memory.max": "5000\n",
    "cgroup/pod/memory.current": "3000\n",
    "cgroup/pod/memory.stat": "active_file 7\ninactive_file 1000\n",
}
CGROUP_V1 = {
    "proc/self/cgroup": "5:cpu:/\n4:memory:/docker/not_mounted\n",
    "cgroup/memory/memory.limit_in_bytes": "5000\n",
    "cgroup/memory/memory.usage_in_bytes": "1000\n",
}
ADDRESS_SPACE = {
    "proc/self/limits": "Max data size  unlimited\nMax address space  4096  8192\n",
    "proc/self/status": "VmSize:\t 3 kB\nVmData:\t 1 kB\n",
}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, math.inf),
        (MEMINFO, 4000 * 1024),
        (MEMINFO | CGROUP_V2, 1500),
        (MEMINFO | CGROUP_V1, 2000),
        (MEMINFO | ADDRESS_SPACE, 1024),  # This limit is per process.
    ],
)
def test_available_bytes_of_two_processes(files, expected, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(memory, "PROC_DIRECTORY", tmp_path / "proc")
    monkeypatch.setattr(memory, "CGROUP_DIRECTORY", tmp_path / "cgroup")
    assert memory.get_available_bytes(2) == expected


def test_workers_divide_the_cache(monkeypatch):
    monkeypatch.setattr(cache_size, "get_available_bytes", lambda n_processes: 1e9)
    single_worker_bytes = cache_size.choose_cache_bytes(None, 4, 10**5)
    assert 1e8 < single_worker_bytes < 5e8
    call = joblib.delayed(cache_size.choose_cache_bytes)(None, 4, 10**5)
    assert (
        joblib.Parallel(2, backend="threading")([call] * 2)
        == [single_worker_bytes / 2] * 2
    )
    assert cache_size.choose_cache_bytes(100, 4, 10**5) == 1e8
    assert cache_size.choose_cache_bytes(5000, 4, 10**5) < 1e9


ADDRESS_LIMIT_PROGRAM = """
import resource
from pathlib import Path
import numpy as np
from sklearn_gd import DualSVC

X = np.random.default_rng(0).normal(size=(12000, 120))
X[::2] += 0.4
y = np.arange(len(X)) % 2
expected = DualSVC(n_jobs=1).fit(X, y).dual_coef_
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 10**6, resource.RLIM_INFINITY))
for cache_size in (None, 2000):
    model = DualSVC(n_jobs=1, cache_size=cache_size).fit(X, y)
    print(np.array_equal(model.dual_coef_, expected))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="It limits the address space.")
def test_fit_runs_within_an_address_space_limit():
    output = subprocess.check_output([sys.executable, "-c", ADDRESS_LIMIT_PROGRAM])
    assert output.split() == [b"True", b"True"]


def test_fit_succeeds_if_full_kernel_matrix_cannot_be_allocated(monkeypatch):
    allocate, failed_row_counts = simd.empty, []

    def allocate_within_limit(n_rows, n_columns, *arguments):
        if n_rows * n_columns > 3100**2:  # The largest block of a working set.
            failed_row_counts.append(n_rows)
            raise MemoryError
        return allocate(n_rows, n_columns, *arguments)

    monkeypatch.setattr(simd, "empty", allocate_within_limit)
    X, y = make_noisy_data(4800, 60)
    model = DualSVC(C=10, gamma=0.05).fit(X, y)
    assert len(X) in failed_row_counts
    assert_optimal(model, X, y)
