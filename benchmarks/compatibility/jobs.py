"""The unit of work that the main process passes to a worker process."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PLAN_FILE = "plan.json"


@dataclass(frozen=True)
class Job:
    """Paths are relative to the work directory."""

    action: str  # train, interrupt, resume, resume-finished or probe
    case: str
    commit: str | None  # that runs the job; None for the source tree under test
    api_format: int  # the model format that this version writes, which determines the available API
    result_path: str
    directory: str  # of the model that the job writes or probes
    dependency_directory: str | None = None
    input_directory: str | None = None  # of the model or interrupted run that the job starts from
    stage: str | None = None  # to interrupt


def read_json(path: Path) -> Any:
    return json.loads(path.read_text("utf-8"))


def write_json(path: Path, value: Any) -> None:
    """Write atomically. NumPy scalars and arrays are converted to lists and numbers."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_suffix(".partial")
    temporary_path.write_text(json.dumps(value, ensure_ascii=False, default=lambda array: array.tolist()), "utf-8")
    temporary_path.replace(path)
