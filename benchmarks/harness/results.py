"""The results of a run, and their JSON format."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np

# Increase it when older files can no longer be read.
FORMAT_VERSION = 1


class Status(StrEnum):
    OK = "ok"
    NOT_CONVERGED = "not converged"
    TIMEOUT = "timeout"
    FAILED = "failed"


@dataclass
class Record:
    """The result of one implementation on one case."""

    suite: str
    case: str
    implementation: str
    role: str
    data: dict[str, Any]  # See `Dataset.describe`.
    parameters: dict[str, Any] = field(default_factory=dict)
    group: str = ""
    status: str = Status.OK
    message: str = ""  # The reason for a status other than OK.
    metrics: dict[str, Any] = field(default_factory=dict)
    timeout_seconds: float | None = None
    is_extrapolated: bool = False
    min_summary_seconds: float = 0.0


@dataclass
class Run:
    metadata: dict[str, Any]
    records: list[Record] = field(default_factory=list)


def _convert_to_json(value: Any) -> Any:
    """Return `value` in JSON's types. JSON has no infinity or NaN, so they are null."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, str | int | float | None) else repr(value)


def save_run(run: Run, path: Path) -> None:
    content = {"format_version": FORMAT_VERSION, **dataclasses.asdict(run)}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(_convert_to_json(content), indent=1) + "\n")


def load_run(path: Path) -> Run:
    try:
        content = json.loads(path.read_text())
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON ({error}); expected results.") from None
    version = content.get("format_version") if isinstance(content, dict) else None
    if version != FORMAT_VERSION:
        raise ValueError(
            f"{path} has format_version={version}; expected {FORMAT_VERSION}."
        )
    return Run(content["metadata"], [Record(**item) for item in content["records"]])
