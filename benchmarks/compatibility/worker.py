"""Runs a list of jobs under one version of Tercet. Arguments: the source directory and the JSON file of jobs."""

import sys
import time
import traceback
from pathlib import Path

import tercet

from . import actions
from .jobs import Job, read_json, write_json
from .probes import probe_model

_ACTIONS = {
    "train": actions.train_model,
    "interrupt": actions.interrupt_training,
    "resume": actions.resume_training,
    "resume-finished": actions.resume_finished_training,
    "probe": probe_model,
}


def run_job(job: Job) -> None:
    print(f"== {job.action} {job.directory}", flush=True)
    start = time.monotonic()
    try:
        result = {"value": _ACTIONS[job.action](job)}
    except Exception:
        result = {"error": traceback.format_exc()}
    write_json(Path(job.result_path), result | {"seconds": round(time.monotonic() - start, 2)})


def main() -> None:
    source_directory, jobs_path = map(Path, sys.argv[1:])
    if not Path(tercet.__file__).is_relative_to(source_directory):
        sys.exit(f"tercet was imported from {tercet.__file__}, expected a path under {source_directory}.")
    for fields in read_json(jobs_path):
        run_job(Job(**fields))


if __name__ == "__main__":
    main()
