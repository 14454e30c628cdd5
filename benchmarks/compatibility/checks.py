"""The checks, and the jobs that each one requires."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .cases import CASES, FORMAT_COMMITS, LATEST_FORMAT
from .jobs import Job

_CHECKPOINT_FORMATS = (3, 4)
_PROBES_DIGEST = hashlib.sha256(Path(__file__).with_name("probes.py").read_bytes()).hexdigest()[:8]


@dataclass(frozen=True)
class Version:
    commit: str | None  # None for the source tree under test
    api_format: int
    directory: str  # for everything that this version writes

    @classmethod
    def from_commit(cls, commit: str) -> "Version":
        formats = {value: key for key, value in FORMAT_COMMITS.items()}
        return cls(commit, formats.get(commit, LATEST_FORMAT), f"commits/{commit}")

    def create_job(self, action: str, case: str, name: str, **fields: str | None) -> Job:
        """`name` is the path of the job's model under `self.directory`, unless `fields` has a `directory`."""
        suffix = f"probe-{_PROBES_DIGEST}" if action == "probe" else action
        fields = {"directory": f"{self.directory}/{name}"} | fields
        return Job(action, case, self.commit, self.api_format, f"{self.directory}/{name}.{suffix}.json", **fields)

    def create_training_jobs(self, case: str) -> list[Job]:
        """Return the jobs that train the dependencies of `case`, followed by its own."""
        dependency = CASES[case].dependency
        jobs = self.create_training_jobs(dependency) if dependency else []
        dependency_directory = jobs[-1].directory if jobs else None
        return [*jobs, self.create_job("train", case, f"models/{case}", dependency_directory=dependency_directory)]

    def create_probe_job(self, name: str, model: Job) -> Job:
        return self.create_job(
            "probe", model.case, name, directory=model.directory, dependency_directory=model.dependency_directory
        )


@dataclass(frozen=True)
class Check:
    name: str
    prerequisites: list[Job]
    expected: list[Job]  # run by the reference commit
    actual: list[Job]  # run by the source tree; compared pairwise with `expected`
    original: Job | None = None  # the probe by the commit that wrote the model

    @property
    def jobs(self) -> list[Job]:
        return [*self.prerequisites, *([self.original] if self.original else []), *self.expected, *self.actual]


def iter_checks(reference: Version, source: Version) -> Iterator[Check]:
    for model_format, commit in FORMAT_COMMITS.items():
        for case in CASES:
            yield from _iter_format_checks(case, Version.from_commit(commit), model_format, (reference, source))
    for case in CASES:
        prerequisites, sides = [], []
        for version in (reference, source):
            *dependencies, model = version.create_training_jobs(case)
            prerequisites += dependencies
            sides.append([model, version.create_probe_job(f"models/{case}", model)])
        yield Check(f"train/{case}", prerequisites, *sides)


def _iter_format_checks(
    case: str, writer: Version, model_format: int, versions: tuple[Version, Version]
) -> Iterator[Check]:
    *dependencies, model = training_jobs = writer.create_training_jobs(case)
    suffix, dependency_directory = f"format-{model_format}/{case}", model.dependency_directory

    def create_training_check(name: str, action: str, prerequisites: list[Job], **fields: str) -> Check:
        sides = []
        for version in versions:
            job = version.create_job(action, case, name, dependency_directory=dependency_directory, **fields)
            sides.append([job] if action == "resume-finished" else [job, version.create_probe_job(name, job)])
        return Check(name, prerequisites, *sides)

    if CASES[case].has_derive_check:
        yield create_training_check(f"derive/{suffix}", "train", dependencies)
    if model_format < CASES[case].first_format:
        return

    probes = [[version.create_probe_job(f"open/{suffix}", model)] for version in versions]
    yield Check(f"open/{suffix}", training_jobs, *probes, original=writer.create_probe_job(f"models/{case}", model))
    if CASES[case].kind not in ("words", "plan"):
        name = f"finished/{suffix}"
        yield create_training_check(name, "resume-finished", training_jobs, input_directory=model.directory)
    for stage in CASES[case].interrupted_stages if model_format in _CHECKPOINT_FORMATS else ():
        interruption = writer.create_job(
            "interrupt",
            case,
            f"interrupted/{case}/{stage}",
            dependency_directory=dependency_directory,
            input_directory=model.directory,
            stage=stage,
        )
        yield create_training_check(
            f"resume/{suffix}/{stage}", "resume", [*training_jobs, interruption], input_directory=interruption.directory
        )
