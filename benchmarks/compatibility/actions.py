"""Training, interrupting and resuming a case through the public API of the imported version."""

import json
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import tercet

from .cases import CASES
from .jobs import PLAN_FILE, Job, read_json
from .renames import get_baseline_trainer, translate_keywords

_MAX_REMAINING_STEPS = 10  # of an interrupted stage; bounds the time that resuming takes


def train_model(job: Job) -> dict[str, Any]:
    _remove_outputs(job)
    with _record_steps() as steps:
        _call_trainer(job)
    return _summarize_training(job, steps)


def interrupt_training(job: Job) -> dict[str, Any]:
    """Raise SIGTERM during `job.stage`. The complete model in `job.input_directory` provides the step counts."""
    _remove_outputs(job)
    step_counts = {record["stage"]: record["step"] for record in _read_metrics(job.input_directory)}
    stages = list(step_counts)
    stage_end = sum(step_counts[stage] for stage in stages[: stages.index(job.stage) + 1])
    signal_step = stage_end - max(1, min(step_counts[job.stage] // 3, _MAX_REMAINING_STEPS))
    try:
        with _record_steps(signal_step):
            _call_trainer(job)
    except SystemExit as error:
        if error.code != 128 + signal.SIGTERM:
            raise
    if Path(job.directory).exists() or not Path(f"{job.directory}.checkpoint", f"{job.stage}.safetensors").exists():
        raise RuntimeError(f"SIGTERM at step {signal_step} did not interrupt stage {job.stage!r} of {job.case}.")
    return {"signal_step": signal_step}


def resume_training(job: Job) -> dict[str, Any]:
    """The step count distinguishes resuming from restarting, which can produce the same weights."""
    _remove_outputs(job)
    shutil.copytree(f"{job.input_directory}.checkpoint", f"{job.directory}.checkpoint")
    with _record_steps() as steps:
        _call_trainer(job, resume=True)
    return _summarize_training(job, steps)


def resume_finished_training(job: Job) -> dict[str, Any]:
    """Format 1 spaces and concept models have a different fingerprint, so for them the call raises `TercetError`."""
    _remove_outputs(job)
    shutil.copytree(job.input_directory, job.directory)
    initial_state, outcome = _read_file_states(job.directory), "returned"
    with _record_steps() as steps:
        try:
            _call_trainer(job, resume=True)
        except tercet.TercetError:
            model_format = read_json(Path(job.input_directory, "tercet.json"))["format"]
            if model_format > 1 or CASES[job.case].kind not in ("space", "concepts"):
                raise
            outcome = "rejected"
    is_modified = _read_file_states(job.directory) != initial_state
    if steps or is_modified:
        raise RuntimeError(f"resume=True on a complete model: step_count={len(steps)}, is_modified={is_modified}.")
    _remove_outputs(job)
    return {"outcome": outcome}


def reward_short_text(text: str) -> float:
    """The function's name enters the resume fingerprint of cached guides."""
    return -len(text) / 10


def _call_trainer(job: Job, **overrides: Any) -> None:
    case, dependency = CASES[job.case], job.dependency_directory
    options = translate_keywords(**case.options, seed=3, device="cpu", **overrides)
    if job.api_format >= 4 and case.kind != "words":
        options["precision"] = "float32"
    match case.kind:
        case "words":
            tercet.WordVectors.train(case.corpus, **options).save(job.directory)
        case "chat":
            tercet.train_chat(case.corpus, job.directory, **options)
        case "reinforced-chat":
            tercet.reinforce_chat(dependency, case.corpus, job.directory, **options)
        case "space":
            if job.commit is None and not overrides:  # a new run of the source tree, with the reference's defaults
                options = {"lexical": False, "wording": True} | options
            tercet.train_space(case.corpus, job.directory, **options)
        case "concepts":
            tercet.train_concepts(case.corpus, job.directory, space=dependency, **options)
        case "thinking":
            tercet.train_thinker(case.corpus, job.directory, space=dependency, **options)
        case "guide":
            tercet.reinforce_thinker(dependency, case.corpus, job.directory, reward=reward_short_text, **options)
        case "baseline":
            get_baseline_trainer()(case.corpus, job.directory, space=dependency, **options)
        case "plan":
            model = tercet.load(dependency)
            plan = model.plan(["Cy went to the market."], sentences=3, pins={-1: "Cy went home."}, plans=2, seed=3)
            model.outline(plan)  # stores a gist in each slot
            plan.save(Path(job.directory, PLAN_FILE))


@contextmanager
def _record_steps(signal_step: int | None = None) -> Iterator[list[int]]:
    """Yield a list that grows by one item per training step. Raise SIGTERM in this process at `signal_step`."""
    steps: list[int] = []

    def record_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if isinstance(optimizer, torch.optim.AdamW):  # every stage has one AdamW, and some also have Muon
            steps.append(len(steps) + 1)
            if len(steps) == signal_step:
                signal.raise_signal(signal.SIGTERM)

    with register_optimizer_step_post_hook(record_step):
        yield steps


def _summarize_training(job: Job, steps: list[int]) -> dict[str, Any]:
    """The losses also cover a stage whose weights are discarded because validation did not improve."""
    fields = ("stage", "step", "learning_rate", "loss", "validation_loss")
    metrics = [{name: record.get(name) for name in fields} for record in _read_metrics(job.directory)]
    return {"step_count": len(steps), "metrics": metrics}


def _read_metrics(directory: str) -> list[dict[str, Any]]:
    path = Path(directory, "metrics.jsonl")
    return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []


def _read_file_states(directory: str) -> dict[Path, tuple[int, bytes]]:
    paths = (path for path in Path(directory).rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


def _remove_outputs(job: Job) -> None:
    for directory in (job.directory, f"{job.directory}.checkpoint"):
        shutil.rmtree(directory, ignore_errors=True)
    Path(job.directory).parent.mkdir(parents=True, exist_ok=True)
