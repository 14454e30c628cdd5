"""The accuracy of models on problems, by task, size and number of steps."""

import itertools
import os
import re
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Unpack

from tercet.corpus.document_settings import DocumentSettings
from tercet.corpus.files import Inputs, check_output_paths, describe_files, list_files
from tercet.corpus.problems import Problem, read_problems
from tercet.errors import InputError, SettingError
from tercet.keywords.reasoning import ReasoningEvaluateKeywords
from tercet.metrics.intervals import compute_wilson_interval
from tercet.progress import logger, track_progress
from tercet.reasoning.answerers import Answerer, Request, read_answerer_manifest
from tercet.reasoning.results import AccuracyRow, AnswerExample, ReasoningEvaluation
from tercet.reasoning.settings import ReasoningEvaluateSettings
from tercet.reasoning.tasks import TASK_EXTENSIONS
from tercet.storage import PathLike

_BATCH_SIZE = 100  # problems
_TOKEN = re.compile(r"\w+|\S")


def evaluate_reasoning(
    models: PathLike | Sequence[PathLike],
    data: Inputs,
    *,
    steps: int | Iterable[int | None] | None = None,
    plot: PathLike | None = None,
    force: bool = False,
    **options: Unpack[ReasoningEvaluateKeywords],
) -> ReasoningEvaluation:
    """Return a row for each of the directories `models`, each task and size in `data`, and each of `steps`.

    A model that has no steps gets one row for each size. `force` allows replacing the image file `plot`.
    """
    settings, step_counts = ReasoningEvaluateSettings.parse_keywords(options), _validate_steps(steps)
    directories = [models] if isinstance(models, str | os.PathLike) else list(models)
    if not directories:
        raise SettingError("No model was passed. Pass at least one directory.", "models")
    for directory in directories:
        read_answerer_manifest(directory)
    files = list_files(data)
    if plot:
        from tercet.figures import get_image_format  # imports matplotlib

        get_image_format(plot)
        check_output_paths(files, [plot], force)
    problems = read_problems(files, DocumentSettings(masking=False, encoding=settings.encoding))
    groups = _group_problems(problems, settings.limit)
    _check_prompts(itertools.chain(*groups), describe_files(files))
    for name in sorted({problem.task for problem in problems if problem.task}):
        if TASK_EXTENSIONS.find_extension(name) is None:
            logger.warning(
                f"The task '{name}' is unknown, so an answer must match the response. "
                "If it has a verifier, pass --extension FILE.py:NAME."
            )
    rows = [row for directory in directories for row in _evaluate_model(directory, groups, step_counts, settings)]
    if plot:
        from tercet.reasoning.plot import plot_accuracy

        plot_accuracy(rows, plot, force)
    return ReasoningEvaluation(rows, settings.given_length)


def is_correct_answer(problem: Problem, answer: str) -> bool:
    """Apply the verifier of the problem's task. Without one, compare with the response, ignoring case and spacing."""
    if problem.task and (task := TASK_EXTENSIONS.find_extension(problem.task)):
        return bool(task.verify_answer(" ".join(problem.prompt), answer))
    return _normalize_answer(answer) == _normalize_answer(" ".join(problem.response))


def _normalize_answer(text: str) -> list[str]:
    return _TOKEN.findall(unicodedata.normalize("NFC", text).casefold().strip().removesuffix("."))


def _validate_steps(steps: int | Iterable[int | None] | None) -> list[int | None]:
    step_counts = list(dict.fromkeys(steps)) if isinstance(steps, Iterable) else [steps]
    for count in step_counts:
        if count is not None and not (isinstance(count, int) and count >= 1):
            raise SettingError(f"--steps must be an integer of at least 1, not {count!r}.", "steps")
    return step_counts or [None]


def _group_problems(problems: list[Problem], limit: int | None) -> list[list[Problem]]:
    """Return the first `limit` problems of each task and size, ordered by task and by the numbers in the size."""
    groups = defaultdict[tuple[str, str], list[Problem]](list)
    for problem in problems:
        groups[problem.task or "", problem.size or ""].append(problem)
    keys = sorted(groups, key=lambda key: (key[0], list(map(float, re.findall("[0-9]+", key[1])))))
    return [groups[key][:limit] for key in keys]


def _check_prompts(problems: Iterable[Problem], source_name: str) -> None:
    for problem in problems:
        try:
            is_correct_answer(problem, "")
        except ValueError as error:
            raise InputError(
                f"In {source_name}, the prompt that begins {problem.prompt[0]!r} is not a {problem.task} problem: "
                f"{error}. Remove its `task` field, to compare answers with its response."
            ) from None


def _evaluate_model(
    directory: PathLike, groups: list[list[Problem]], step_counts: list[int | None], settings: ReasoningEvaluateSettings
) -> list[AccuracyRow]:
    answerer, name, rows = Answerer(directory, settings.device), os.fspath(directory), list[AccuracyRow]()
    runs = list(itertools.product(groups, step_counts if answerer.has_steps else [None]))
    answerer.generate_answers(Request([groups[0][0].prompt], 1, None, settings.seed))  # loads kernels, untimed
    with track_progress(name) as report_progress:
        for problems, steps in runs:
            start_time = time.perf_counter()
            answers = _generate_answers(answerer, problems, steps, settings)
            rows.append(_build_row(name, problems, answers, steps, time.perf_counter() - start_time))
            report_progress(len(rows) / len(runs))
    return rows


def _generate_answers(
    answerer: Answerer, problems: list[Problem], steps: int | None, settings: ReasoningEvaluateSettings
) -> list[str]:
    indices_by_length, answers = defaultdict[int | None, list[int]](list), dict[int, str]()
    for index, problem in enumerate(problems):
        indices_by_length[len(problem.response) if settings.given_length else None].append(index)
    for length, equal_indices in indices_by_length.items():
        for indices in itertools.batched(equal_indices, _BATCH_SIZE):
            seed = (settings.seed + indices[0]) % 2**32
            request = Request([problems[i].prompt for i in indices], length, steps, seed, settings.plans)
            answers |= zip(indices, answerer.generate_answers(request), strict=True)
    return [answers[index] for index in range(len(problems))]


def _build_row(
    name: str, problems: list[Problem], answers: list[str], steps: int | None, seconds: float
) -> AccuracyRow:
    results = list(map(is_correct_answer, problems, answers))
    examples = [
        AnswerExample(" ".join(problems[i].prompt), answers[i], " ".join(problems[i].response), results[i])
        for i in (results.index(result) for result in (True, False) if result in results)
    ]
    count, solved = len(results), sum(results)
    return AccuracyRow(
        model=name,
        task=problems[0].task,
        size=problems[0].size,
        steps=steps,
        count=count,
        solved=solved,
        accuracy=solved / count,
        interval=compute_wilson_interval(solved, count),
        seconds_per_problem=seconds / count,
        examples=examples,
    )
