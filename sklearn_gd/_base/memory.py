"""The memory that is still available to this process, as far as Linux reports it."""

import math
import re
from pathlib import Path

PROC_DIRECTORY = Path("/proc")
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
# The unit that /proc calls "kB".
_BYTES_PER_KIB = 1024
# cgroup v1 reports the absence of a limit as a number near 2**63.
_UNLIMITED_BYTES = 2**62
# Each resource limit in /proc/self/limits, with its usage in /proc/self/status.
_RESOURCE_LIMITS = {"Max address space": "VmSize:", "Max data size": "VmData:"}
# By controller, for cgroup v2 and v1: the limit's file, the usage's file, and the field
# of memory.stat that gives the reclaimable part of the usage.
_CGROUP_FIELDS = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def get_available_bytes(n_processes: int = 1) -> float:
    """Return the bytes left under the tightest limit, or infinity if none is known.

    The system's and the cgroup's memory are divided among `n_processes`.
    """
    meminfo = _read_text(PROC_DIRECTORY / "meminfo")
    system_bytes = _BYTES_PER_KIB * _parse_integer(meminfo, "MemAvailable:", math.inf)
    available = min(system_bytes, _get_cgroup_headroom()) / n_processes
    limits, status = (
        _read_text(PROC_DIRECTORY / "self/limits"),
        _read_text(PROC_DIRECTORY / "self/status"),
    )
    for limit, usage in _RESOURCE_LIMITS.items():
        used = _BYTES_PER_KIB * _parse_integer(status, usage, 0)
        available = min(available, _parse_integer(limits, limit, math.inf) - used)
    return max(available, 0)


def _get_cgroup_headroom() -> float:
    """Return the smallest limit minus usage, over the cgroup and its ancestors."""
    headroom = math.inf
    for line in _read_text(PROC_DIRECTORY / "self/cgroup").splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FIELDS:
            continue
        limit_file, usage_file, reclaimable_field = _CGROUP_FIELDS[controller]
        cgroup_path = Path(name.lstrip("/"))
        for ancestor in (cgroup_path, *cgroup_path.parents):
            directory = CGROUP_DIRECTORY / controller / ancestor
            limit = _parse_integer(_read_text(directory / limit_file), "", math.inf)
            if limit < _UNLIMITED_BYTES:
                used = _parse_integer(_read_text(directory / usage_file), "", 0)
                used -= _parse_integer(
                    _read_text(directory / "memory.stat"), reclaimable_field, 0
                )
                headroom = min(headroom, limit - used)
    return headroom


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _parse_integer(text: str, label: str, default: float) -> float:
    """Return the integer that follows `label` at the start of a line."""
    match = re.search(rf"^{label}[ \t]*(\d+)", text, re.MULTILINE)
    return float(match[1]) if match else default
