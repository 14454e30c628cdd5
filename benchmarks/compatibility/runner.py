"""Runs jobs in one subprocess per version, and caches the results of commits."""

import dataclasses
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import filelock

from .cases import FORMAT_COMMITS
from .jobs import Job, read_json, write_json

REPOSITORY = Path(__file__).resolve().parents[2]

_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "NUMBA", "MKL", "OPENBLAS", "RAYON")},
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
}
_LOG_TAIL_LINES = 25


def resolve_commit(revision: str) -> str:
    command = ["git", "rev-parse", "--verify", "--short=7", f"{revision}^{{commit}}"]
    commit = subprocess.check_output(command, cwd=REPOSITORY, text=True).strip()
    return next((prefix for prefix in FORMAT_COMMITS.values() if commit.startswith(prefix)), commit)


class Runner:
    def __init__(self, work_directory: Path) -> None:
        self.work_directory = work_directory

    def read_result(self, job: Job) -> dict[str, Any]:
        """Return a dictionary with either a `value` or an `error`."""
        path = self.work_directory / job.result_path
        return read_json(path) if path.exists() else {"error": "The job has not run."}

    def populate_cache(self, jobs: list[Job]) -> None:
        """Run the jobs of commits that have no cached value. Earlier formats run first, and the reference last."""
        with filelock.FileLock(self.work_directory / "cache.lock"):
            self._write_fixtures()
            pending = [job for job in jobs if job.commit and "error" in self.read_result(job)]
            # Only the reference reads another commit's output, and only from its `models/` and `interrupted/`.
            is_input = {job: Path(job.result_path).parts[2] in ("models", "interrupted") for job in pending}
            for selection in (True, False):
                for commit in dict.fromkeys(job.commit for job in pending if is_input[job] == selection):
                    directory = self.work_directory / "commits" / commit
                    selected = [job for job in pending if job.commit == commit and is_input[job] == selection]
                    self.run_jobs(selected, _extract_source(commit, directory), directory)

    def run_jobs(self, jobs: list[Job], source_directory: Path, output_directory: Path) -> None:
        """If the worker process dies, record that as the error of its current job and run the remaining jobs."""
        log_path, jobs_path = output_directory / "worker.log", output_directory / "jobs.json"
        print(f"Running {len(jobs)} jobs with {source_directory}; log: {log_path}", file=sys.stderr)
        environment = {
            "PYTHONPATH": os.pathsep.join([str(source_directory), str(REPOSITORY)]),
            "TERCET_CACHE": str(output_directory / "cache"),
            "NUMBA_CACHE_DIR": str(self.work_directory / "numba" / _hash_kernel_sources(source_directory)),
        }
        for job in jobs:
            (self.work_directory / job.result_path).unlink(missing_ok=True)
        while jobs:
            write_json(jobs_path, list(map(dataclasses.asdict, jobs)))
            with log_path.open("a") as log:
                status = self._run_module("worker", [source_directory, jobs_path], environment, log)
            remaining = [job for job in jobs if not (self.work_directory / job.result_path).exists()]
            log_tail = "\n".join(log_path.read_text("utf-8", "replace").splitlines()[-_LOG_TAIL_LINES:])
            # Status 1 before the first result is an import error, which every other job would repeat.
            failed_count = len(remaining) if status == 1 and remaining == jobs else 1
            for job in remaining[:failed_count]:
                error = f"The worker process exited with status {status}:\n{log_tail}"
                write_json(self.work_directory / job.result_path, {"error": error})
            jobs = remaining[failed_count:]

    def _write_fixtures(self) -> None:
        marker = self.work_directory / "fixtures" / "complete"
        if not marker.exists():
            if status := self._run_module("fixtures", [], {"PYTHONPATH": str(REPOSITORY)}, sys.stderr):
                sys.exit(f"Writing the fixtures failed with status {status}.")
            marker.touch()

    def _run_module(self, name: str, arguments: list[Path], environment: dict[str, str], log: Any) -> int:
        command = [sys.executable, "-m", f"{__package__}.{name}", *arguments]
        environment = os.environ | _ENVIRONMENT | environment
        return subprocess.run(command, cwd=self.work_directory, env=environment, stdout=log, stderr=log).returncode


def _extract_source(commit: str, directory: Path) -> Path:
    if not (directory / "src").exists():
        directory.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=REPOSITORY)
        with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
            subprocess.run(["tar", "-x", "-C", temporary_directory], input=archive, check=True)
            shutil.move(Path(temporary_directory, "src"), directory)
    return directory / "src"


def _hash_kernel_sources(source_directory: Path) -> str:
    """Numba does not invalidate a cached kernel when a function that it inlines from another file changes."""
    sources = (path.read_bytes() for path in sorted(source_directory.rglob("*.py")))
    return hashlib.sha256(b"".join(source for source in sources if b"numba" in source)).hexdigest()[:12]
