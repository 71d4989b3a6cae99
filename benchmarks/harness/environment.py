"""Describe the hardware and the software that a run used."""

import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

REPOSITORY_ROOT = Path(__file__).resolve().parents[2]

# The distributions whose versions affect a result, as a regular expression.
_RELEVANT_DISTRIBUTIONS = (
    r"numpy|scipy|numba.*|llvmlite|scikit.learn.*|sklearn.gd|joblib|cvxopt|cupy.*"
    r"|aoclda|glum|rehline|snapml|skglm|celer"
)


def _read_command_output(*command: str | Path) -> str | None:
    """Return the command's standard output, or None if it is missing or fails."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, check=True, cwd=REPOSITORY_ROOT
        ).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None


def _get_processor_name() -> str:
    path = Path("/proc/cpuinfo")
    text = path.read_text() if path.exists() else ""
    names = re.findall(r"model name\s*: (.*)", text)
    return names[0] if names else platform.processor()


def describe_hardware() -> dict[str, Any]:
    import joblib

    return {
        "processor": _get_processor_name(),
        "core_count": joblib.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        "gpu": _read_command_output(
            "nvidia-smi", "--query-gpu=name", "--format=csv,noheader"
        ),
        "platform": platform.platform(),
        "thread_limits": {
            name: value
            for name, value in os.environ.items()
            if name.endswith("_NUM_THREADS")
        },
    }


def get_commit(checkout: Path) -> str | None:
    return _read_command_output(
        "git", "-C", checkout, "describe", "--always", "--dirty"
    )


def query_versions(python: str) -> dict[str, str]:
    """Return the versions of another interpreter and of its packages."""
    return json.loads(_read_command_output(python, "-m", __name__) or "{}")


def _list_versions() -> dict[str, str]:
    versions = {
        distribution.name: distribution.version
        for distribution in importlib.metadata.distributions()
        if re.fullmatch(_RELEVANT_DISTRIBUTIONS, distribution.name or "", re.IGNORECASE)
    }
    return {"python": platform.python_version(), **dict(sorted(versions.items()))}


if __name__ == "__main__":
    json.dump(_list_versions(), sys.stdout)
